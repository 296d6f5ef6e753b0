package netx

import (
	"net"
	"sync"
)

// RelayListener is a net.Listener for connections that another goroutine has accepted.
type RelayListener struct {
	addr     net.Addr
	accepted chan acceptResult
	closed   chan struct{}
	close    func() error
}

type acceptResult struct {
	conn net.Conn
	err  error
}

// NewRelayListener returns a listener whose first Close calls onClose.
func NewRelayListener(addr net.Addr, onClose func() error) *RelayListener {
	closed := make(chan struct{})
	return &RelayListener{addr, make(chan acceptResult), closed, sync.OnceValue(func() error {
		close(closed)
		return onClose()
	})}
}

// DeliverConn waits for an Accept to return conn and err, until the listener or cancel is closed.
// Errors are delivered too, so that the server's backoff paces the goroutine that accepts.
func (l *RelayListener) DeliverConn(conn net.Conn, err error, cancel <-chan struct{}) (delivered bool) {
	select {
	case l.accepted <- acceptResult{conn, err}:
		return true
	case <-l.closed:
	case <-cancel:
	}
	return false
}

func (l *RelayListener) Accept() (net.Conn, error) {
	select {
	case result := <-l.accepted:
		return result.conn, result.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *RelayListener) Close() error   { return l.close() }
func (l *RelayListener) Addr() net.Addr { return l.addr }
