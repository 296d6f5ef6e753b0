package upstream

import (
	"cmp"
	"net"
	"sync/atomic"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
)

// A ByteBudget limits the bytes that pass through a connection. It must be comparable.
type ByteBudget interface {
	// Consume may block for a moment. After an error the bytes do not pass.
	Consume(byteCount int) *h1.ProxyError
}

// WithBudget returns conn limited by budget, or unchanged if budget is nil.
// A read or write that exceeds the budget fails with the budget's error.
func WithBudget(conn net.Conn, budget ByteBudget) net.Conn {
	if budget == nil {
		return conn
	}
	return &meteredConn{Conn: conn, budget: budget}
}

// meteredConn counts a connection's bytes, and charges them to budget unless that is nil.
type meteredConn struct {
	net.Conn
	budget         ByteBudget
	sent, received atomic.Int64
	// stopped is set once a write has been refused, so that the read which fails next returns the true cause.
	stopped atomic.Pointer[h1.ProxyError]
}

func (c *meteredConn) consumeBudget(byteCount int) *h1.ProxyError {
	if c.budget == nil {
		return nil
	}
	return c.budget.Consume(byteCount)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if stopped := cmp.Or(c.stopped.Load(), c.consumeBudget(n)); stopped != nil {
		return 0, stopped
	}
	c.received.Add(int64(n))
	return n, err
}

func (c *meteredConn) Write(p []byte) (int, error) {
	if stopped := c.consumeBudget(len(p)); stopped != nil {
		c.stopped.Store(stopped)
		// The close wakes the reader that waits for the response.
		netx.Abort(c.Conn)
		return 0, stopped
	}
	n, err := c.Conn.Write(p)
	c.sent.Add(int64(n))
	return n, err
}

// Close does not wait to send a TLS alert.
func (c *meteredConn) Close() error {
	netx.Abort(c.Conn)
	return nil
}

func (c *meteredConn) NetConn() net.Conn { return c.Conn }
func (c *meteredConn) CloseWrite() error { return netx.CloseWrite(c.Conn) }
