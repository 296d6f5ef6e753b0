package proxy

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/exitvane/exitvane/internal/h2"
	"github.com/exitvane/exitvane/internal/upstream"
)

// Shared is the part of the proxy that outlives config reloads. Make one for the process.
type Shared struct {
	conns  *upstream.Pool
	ids    *attemptIDCodec
	prober *prober
	// These hold what is left of maxScanBytes and maxReplayBytes.
	scanBudget, replayBudget *semaphore.Weighted
	// h2Budget bounds the request bodies that inspected HTTP/2 clients have sent ahead.
	h2Budget h2.Budget
	// installed are the proxies of the active config.
	installed atomic.Pointer[[]*Proxy]
	// ctx ends with Close. Connects that go on after their request run under it.
	ctx    context.Context
	cancel context.CancelFunc

	// outdatedAfter is the idle timeout of a tunnel whose pair is quarantined, or whose session has moved.
	outdatedAfter time.Duration

	// configSwap is held while the engine's pools and the installed proxies may disagree.
	configSwap sync.RWMutex

	mu      sync.Mutex
	tunnels map[drainable]*admission
}

// drainable is a client connection that has been hijacked from the HTTP server.
type drainable interface {
	// CloseIfIdle closes it unless that could lose a response.
	CloseIfIdle()
	Close()
}

// NewShared starts nothing.
func NewShared() *Shared {
	s := &Shared{conns: upstream.NewPool(), ids: newAttemptIDCodec(), prober: newProber(), outdatedAfter: 30 * time.Second, tunnels: map[drainable]*admission{}}
	s.scanBudget = semaphore.NewWeighted(maxScanBytes)
	s.replayBudget = semaphore.NewWeighted(maxReplayBytes)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// TunnelCount is the number of open tunnels, inspected ones and upgrades included.
func (s *Shared) TunnelCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.tunnels)
}

// Drain closes each tunnel as soon as it is idle and returns when none is left.
// If ctx ends first, it closes the rest and returns the context's error.
func (s *Shared) Drain(ctx context.Context) error {
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for s.forEachTunnel(drainable.CloseIfIdle); s.TunnelCount() > 0; s.forEachTunnel(drainable.CloseIfIdle) {
		select {
		case <-tick.C:
		case <-ctx.Done():
			s.forEachTunnel(drainable.Close)
			return ctx.Err()
		}
	}
	return nil
}

// Close ends all tunnels, idle connections and connects at once.
func (s *Shared) Close() {
	s.cancel()
	s.forEachTunnel(drainable.Close)
	s.conns.Close()
}

func (s *Shared) listTunnels() map[drainable]*admission {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.tunnels)
}

func (s *Shared) forEachTunnel(f func(drainable)) {
	for t := range s.listTunnels() {
		f(t)
	}
}

func (s *Shared) registerTunnel(t drainable, admission *admission) {
	s.mu.Lock()
	s.tunnels[t] = admission
	s.mu.Unlock()
	// Close or Install may have run since the client was admitted.
	if s.ctx.Err() != nil || s.isRevoked(admission) {
		t.Close()
	}
}

func (s *Shared) unregisterTunnel(t drainable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.tunnels, t)
}

// CloseIdleConnections closes the pooled connections to exits that carry no request.
func (s *Shared) CloseIdleConnections() { s.conns.CloseIdle(0) }
