package proxy

import (
	"errors"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

// Install says that these proxies are those of the active config. Tunnels
// that they would not admit are closed, and inspected connections follow them.
func (s *Shared) Install(proxies []*Proxy) {
	s.installed.Store(&proxies)
	for t, admission := range s.listTunnels() {
		if s.isRevoked(admission) {
			t.Close()
		}
	}
}

// isRevoked reports whether no successor of an admission's proxy would let its client reach its target.
func (s *Shared) isRevoked(a *admission) bool {
	return !a.proxy.isActive() && !slices.ContainsFunc(a.proxy.findSuccessors(), func(p *Proxy) bool {
		_, denial := a.authorizeUnder(p)
		return denial == nil
	})
}

// findSuccessors returns the active proxies on the listener of p, which is not active, or all active ones if that has none.
func (p *Proxy) findSuccessors() []*Proxy {
	installed := p.shared.installed.Load()
	same := slices.DeleteFunc(slices.Clone(*installed), func(other *Proxy) bool { return other.config.Listener != p.config.Listener })
	if len(same) == 0 {
		return *installed
	}
	return same
}

func (p *Proxy) isActive() bool {
	installed := p.shared.installed.Load()
	return installed == nil || slices.Contains(*installed, p)
}

// findActive returns the proxy that replaces p in the active config. If that has
// several or none on p's listener, it returns p and false.
func (p *Proxy) findActive() (_ *Proxy, isCertain bool) {
	if p.isActive() {
		return p, true
	}
	if successors := p.findSuccessors(); len(successors) == 1 && successors[0].config.Listener == p.config.Listener {
		return successors[0], true
	}
	return p, false
}

// BeginConfigSwap marks the interval between the engine's taking a new config's pools
// and Install, during which the installed proxies may name pools that were removed.
func (s *Shared) BeginConfigSwap() (end func()) {
	s.configSwap.Lock()
	return s.configSwap.Unlock
}

// pickAcrossReloads picks an exit. If a reload has removed the request's pool, it
// continues in the pool that the active config gives such a request.
func (c *requestState) pickAcrossReloads() (*engine.Lease, error) {
	for tried := c.proxy; ; {
		lease, err := c.proxy.config.Engine.Pick(c.ctx, &c.Call)
		if rejection, ok := errors.AsType[*engine.Rejection](err); !ok || rejection.Cause != api.UnknownPool {
			return lease, err
		}
		c.proxy.shared.configSwap.RLock()
		successor, _ := c.proxy.findActive()
		c.proxy.shared.configSwap.RUnlock()
		if successor == tried || successor.authorizer.CheckPool(c.client.User, c.client.Pool) != nil {
			return nil, err
		}
		fresh := c.copyToProxy(successor).newEngineRequest()
		c.requestMu.Lock()
		c.Pool, c.PoolBound, c.Pools, c.Confined, c.Routed = fresh.Pool, fresh.PoolBound, fresh.Pools, fresh.Confined, fresh.Routed
		c.requestMu.Unlock()
		tried = successor
	}
}
