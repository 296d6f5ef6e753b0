// Package frontend sorts a listener's connections by their first bytes. It serves those of
// HTTP/1 proxy clients and SOCKS5 clients itself, and leaves all others to a net/http server.
package frontend

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/socks5"
	"github.com/exitvane/exitvane/internal/netx/workerpool"
	"github.com/exitvane/exitvane/internal/proxy/socks"
)

// maxMethodLength is the longest method that Caddy accepts.
const maxMethodLength = 32

// Listener is a net.Listener for the connections that it does not serve itself. Close also closes each of the others as soon as it is idle.
type Listener struct {
	*netx.RelayListener
	server      *h1.Server
	servesSOCKS bool
	drained     chan struct{}
}

// Listen starts to accept from inner. Close shuts server down, which therefore must serve no other listener.
func Listen(inner net.Listener, server *h1.Server, servesSOCKS bool) *Listener {
	l := &Listener{netx.NewRelayListener(inner.Addr(), inner.Close), server, servesSOCKS, make(chan struct{})}
	go l.acceptConns(inner)
	return l
}

func (l *Listener) acceptConns(inner net.Listener) {
	defer close(l.drained)
	defer l.server.Shutdown()
	for {
		conn, err := inner.Accept()
		if err == nil {
			c := l.server.NewConn(conn)
			workerpool.Go(func() { l.serveConn(c) })
		} else if !l.DeliverConn(nil, err, nil) || errors.Is(err, net.ErrClosed) {
			return
		}
	}
}

// Drained is closed once the listener is, and all connections that it serves have ended or become tunnels.
func (l *Listener) Drained() <-chan struct{} { return l.drained }

// tlsStater is a TLS connection, or a listener wrapper's wrapper of one.
type tlsStater interface{ ConnectionState() tls.ConnectionState }

func (l *Listener) serveConn(c *h1.Conn) {
	if secure, ok := c.NetConn().(*tls.Conn); ok {
		_ = secure.SetWriteDeadline(time.Now().Add(time.Minute))
		// net/http gets the same error from a second call of Handshake, and reports it.
		if secure.Handshake() != nil || !slices.Contains([]string{"", "http/1.0", "http/1.1"}, secure.ConnectionState().NegotiatedProtocol) {
			l.divertConn(c)
			return
		}
	}
	for needed := 1; ; {
		buffered, err := c.Peek(needed)
		if err != nil {
			c.Close()
			return
		}
		if stater, ok := c.NetConn().(tlsStater); ok {
			c.TLS = new(stater.ConnectionState())
		}
		isProxy, decided := classifyRequest(buffered)
		switch {
		case buffered[0] == socks5.Version && l.servesSOCKS && c.TLS == nil:
			socks.Serve(c, l.server.Handler, socks.HandshakeTimeout)
		case isProxy:
			c.Serve()
		case decided:
			l.divertConn(c)
		default:
			needed = len(buffered) + 1
			continue
		}
		return
	}
}

// classifyRequest reports whether prefix begins a CONNECT or a request in absolute form, and whether it is long enough to tell.
func classifyRequest(prefix []byte) (isProxy, decided bool) {
	method, target, _ := bytes.Cut(bytes.TrimPrefix(prefix, []byte("\r\n")), []byte(" "))
	switch {
	case len(method) > maxMethodLength || len(method) > 1 && !httpguts.ValidHeaderFieldName(string(method)):
		return false, true
	case len(target) == 0:
		return false, false
	}
	return string(method) == http.MethodConnect || target[0] != '/' && target[0] != '*', true
}

// divertConn hands a connection to the net/http server.
func (l *Listener) divertConn(c *h1.Conn) {
	inner, buffered := c.Detach()
	conn := netx.WithPrefix(inner, buffered)
	if stater, ok := inner.(tlsStater); ok && conn != inner {
		conn = tlsConn{conn, stater}
	}
	if !l.DeliverConn(conn, nil, nil) {
		_ = conn.Close()
	}
}

// tlsConn keeps the TLS state of a wrapped connection visible to Caddy.
type tlsConn struct {
	net.Conn
	tlsStater
}
