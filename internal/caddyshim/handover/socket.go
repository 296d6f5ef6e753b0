// Package handover passes a port from one HTTP server to the next without
// failing a request. Two things fail some when the old server simply shuts
// down: closing its socket resets the connections in the accept queue, and
// net/http drops any request that it reads from then on.
package handover

import (
	"errors"
	"net"
	"sync/atomic"

	"github.com/exitvane/exitvane/internal/netx"
)

// Socket is a listener that outlives the servers that accept from it.
type Socket struct {
	listener net.Listener
	// current is nil once the socket is closed.
	current atomic.Pointer[Generation]
}

// NewSocket takes ownership of a listener.
func NewSocket(l net.Listener) *Socket {
	s := &Socket{listener: l}
	// Nothing accepts from this generation, so connections wait for the first that begins.
	s.current.Store(s.NewGeneration(nil))
	go func() {
		for conn, err := l.Accept(); !errors.Is(err, net.ErrClosed); conn, err = l.Accept() {
			s.deliverConn(netx.Wrap(conn), err)
		}
	}()
	return s
}

func (s *Socket) deliverConn(conn net.Conn, err error) {
	for g := s.current.Load(); g != nil; g = s.current.Load() {
		if g.DeliverConn(conn, err, g.ended) {
			return
		}
		<-g.ended
	}
	netx.Abort(conn)
}

// Close closes the listener. Call it once, after closing every Generation.
func (s *Socket) Close() error {
	close(s.current.Swap(nil).ended)
	return s.listener.Close()
}

// Generation is one server's listener. It gets connections from its Begin until the
// next generation's, and otherwise waits. Closing it leaves the socket open.
type Generation struct {
	*netx.RelayListener
	socket *Socket
	ended  chan struct{}
}

// NewGeneration makes a generation that has not begun. release is called when it is first closed.
func (s *Socket) NewGeneration(release func() error) *Generation {
	return &Generation{netx.NewRelayListener(s.listener.Addr(), release), s, make(chan struct{})}
}

// Begin ends the current generation and starts this one. Call it once.
func (g *Generation) Begin() {
	if previous := g.socket.current.Swap(g); previous != nil {
		close(previous.ended)
	}
}
