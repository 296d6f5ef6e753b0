package upstream

import (
	"context"
	"time"
)

// originProtocol is what an origin was last seen to speak inside TLS. The zero value stands for an unknown origin.
type originProtocol struct {
	selectedHTTP1 bool
	// needsHTTP1 marks an origin that has sent HTTP_1_1_REQUIRED. It is never cleared: one path may need it while others do not.
	needsHTTP1 bool
	// streamLimit is the origin's SETTINGS_MAX_CONCURRENT_STREAMS, or 0.
	streamLimit int
}

// protocolKey includes the client's fingerprint, since an origin selects from what the client offers.
type protocolKey struct{ target, fingerprint string }

// findProtocol needs the lock, as does any use of its result.
func (p *Pool) findProtocol(route Route) *originProtocol {
	key := protocolKey{target: route.Target}
	if route.Client != nil {
		key.fingerprint = route.Client.fingerprint
	}
	known, found := p.protocols.Get(key)
	if !found {
		known = new(originProtocol)
		p.protocols.Add(key, known)
	}
	return known
}

// PrefersHTTP1 reports whether the origin at target is known to speak only HTTP/1.1 with such a client.
func (p *Pool) PrefersHTTP1(target string, client *ClientProfile) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.findProtocol(Route{Target: target, Client: client})
	return known.selectedHTTP1 || known.needsHTTP1
}

// pendingDial has its err set before done is closed.
type pendingDial struct {
	done         chan struct{}
	err          error
	requestCount int
}

// Dial is the function of that name, for a connection that will be Put. Concurrent
// requests wait for the first one's dial, so as to share the connection that it opens.
func (p *Pool) Dial(ctx context.Context, route Route, deadline time.Time) (*Conn, error) {
	if !route.TLS {
		return Dial(ctx, route, deadline)
	}
	for {
		pending, isOwner, offerH2 := p.joinDial(route)
		if isOwner {
			return p.runDial(ctx, route, pending, offerH2, deadline)
		}
		began := time.Now()
		if <-pending.done; pending.err != nil {
			// A dial of its own would have failed likewise, but would have no time left to find out.
			return nil, new(*AsError(pending.err))
		}
		if c := p.Take(route, true); c != nil {
			c.idleSince = time.Time{} // A new connection is not stale, so a failure on it is reported.
			return c, nil
		}
		if !deadline.IsZero() {
			deadline = deadline.Add(time.Since(began))
		}
	}
}

// joinDial returns the dial to wait for, or with isOwner the one to run. That is nil if no request may wait for it.
func (p *Pool) joinDial(route Route) (_ *pendingDial, isOwner, offerH2 bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.findProtocol(route)
	if known.selectedHTTP1 || known.needsHTTP1 || !route.isShareable() {
		return nil, true, !route.Upgrade && !known.needsHTTP1
	}
	conns := p.findOrAddRoute(route)
	if conns.dial == nil || conns.dial.requestCount == known.streamLimit {
		conns.dial = &pendingDial{done: make(chan struct{})}
	}
	conns.dial.requestCount++
	return conns.dial, conns.dial.requestCount == 1, true
}

// finishDial needs the lock.
func (p *Pool) finishDial(route Route, pending *pendingDial, err error) {
	if pending == nil {
		return
	}
	if conns := p.findOrAddRoute(route); conns.dial == pending {
		conns.dial = nil
	}
	pending.err = err
	close(pending.done)
}

func (p *Pool) runDial(ctx context.Context, route Route, pending *pendingDial, offerH2 bool, deadline time.Time) (c *Conn, err error) {
	// Another dial may have ended since the caller looked for a connection.
	if pending != nil {
		c = p.Take(route, true)
	}
	isNew := c == nil
	if isNew {
		c, err = dialRoute(ctx, route, deadline, false, offerH2, &p.h2Budget)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if isNew && err == nil && offerH2 {
		p.findProtocol(route).selectedHTTP1 = !c.IsHTTP2()
	}
	if !isNew || err != nil || !c.IsHTTP2() {
		p.finishDial(route, pending, err)
		return c, err
	}
	p.countStream(c.transport)
	// A stream beyond the origin's limit would be refused, so the other requests wait to learn it.
	go func() {
		limit, isKnown := c.h2.WaitForSettings()
		p.mu.Lock()
		defer p.mu.Unlock()
		if isKnown {
			p.findProtocol(route).streamLimit = limit
		}
		p.finishDial(route, pending, nil)
	}()
	return c, nil
}
