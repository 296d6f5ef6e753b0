package handover

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// idleInterval is how long no request must begin for the clients to count as gone.
	idleInterval = 200 * time.Millisecond
	// maxDrainTime bounds the wait, as some connections never send a request.
	maxDrainTime = 2 * time.Second
)

// Clients follows the connections of the servers that are to be replaced.
// The zero value is ready to use.
type Clients struct {
	// newConns holds the connections that have not sent their first request.
	newConns sync.Map
	changes  atomic.Uint64
	draining atomic.Bool
}

// ObserveConnState is an http.Server's ConnState hook.
func (c *Clients) ObserveConnState(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		c.newConns.Store(conn, nil)
	} else {
		c.newConns.Delete(conn)
	}
	if state != http.StateClosed {
		c.changes.Add(1)
	}
}

// IsDraining reports whether responses should ask their clients to connect anew.
func (c *Clients) IsDraining() bool { return c.draining.Load() }

// WaitUntilIdle returns once no client is about to send a request, or it has waited
// long enough. Call it after the servers' generations have ended, and before they shut down.
func (c *Clients) WaitUntilIdle() {
	c.draining.Store(true)
	deadline := time.Now().Add(maxDrainTime)
	for seen := uint64(0); (c.changes.Load() != seen || c.hasNewConns()) && time.Now().Before(deadline); time.Sleep(idleInterval) {
		seen = c.changes.Load()
	}
}

func (c *Clients) hasNewConns() bool {
	for range c.newConns.Range {
		return true
	}
	return false
}
