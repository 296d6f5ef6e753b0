package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h2"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/workerpool"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Route says where a connection leads, and so which requests may share it.
type Route struct {
	Exit *exit.Exit
	// Target is the origin's host:port.
	Target string
	// TLS has us speak TLS with the origin, under ServerName or else the target's host.
	TLS        bool
	ServerName string
	// Tunnel forbids handing the request to the exit, which would route it by its Host.
	Tunnel bool
	// Upgrade asks for HTTP/1.1 from end to end, so that the connection can change protocol.
	Upgrade bool
	// Owner keeps connections to an origin apart, such as those of two sessions.
	Owner string
	// Roots verifies the origin and an https exit; nil means the system's roots.
	Roots *x509.CertPool
	// DialFilter is for a local exit. As part of the route, it keeps a connection from serving under other rules.
	DialFilter DialFilter
	// ByteBudget, if set, is charged the bytes that TakeTraffic counts.
	ByteBudget ByteBudget
	// SkipVerify accepts any certificate from the origin. It is only for requests that carry no secret.
	SkipVerify bool
	// Client, if set, has the TLS and HTTP/2 parameters to send in place of Go's.
	Client *ClientProfile
	// fingerprint stands for Client in a pool key.
	fingerprint string
}

// isForwardable reports whether the exit could take the request itself, with no tunnel, and isForwarded whether it does.
func (r Route) isForwardable() bool { return speaksHTTP(r.Exit) && !r.TLS && !r.Tunnel }
func (r Route) isForwarded() bool   { return r.isForwardable() && !r.Upgrade }

// isShareable excludes a rotating gateway, whose every connection is meant to have a new address.
func (r Route) isShareable() bool { return r.TLS && !r.Upgrade && !r.Exit.Rotating }

// transport is a connection along a route.
type transport struct {
	route Route
	// IsForwarded is whether the exit parses the requests, and so may respond to them itself.
	IsForwarded bool
	wire        meteredConn
	// h2 is nil for HTTP/1. streamCount counts its streams that are out of the pool, whose lock guards it.
	h2          *h2.ClientConn
	streamCount int
}

// Conn carries one request at a time: it is an HTTP/1 connection, or one stream on an
// HTTP/2 connection. It belongs to one goroutine, except for Abort.
type Conn struct {
	*transport
	in     h1.Reader
	stream *h2.ClientStream

	method                   string
	keepAlive, isLastRequest bool
	// needsHTTP1 is set if the origin has declined the stream with HTTP_1_1_REQUIRED.
	needsHTTP1         bool
	responseCount      int
	uploading, aborted atomic.Bool
	// idleSince is when the connection was last pooled; zero for a fresh one.
	idleSince time.Time
}

// Dial opens a connection along route, by deadline unless that is zero. Its error is an *Error.
func Dial(ctx context.Context, route Route, deadline time.Time) (*Conn, error) {
	c, err := dialRoute(ctx, route, deadline, route.isForwarded(), !route.Upgrade, new(h2.Budget))
	// Many exits allow CONNECT only to port 443, yet pass an upgrade on.
	if err != nil && route.Upgrade && route.isForwardable() && AsError(err).Kind == outcome.TargetRefused {
		return dialRoute(ctx, route, deadline, true, false, nil)
	}
	return c, err
}

func dialRoute(ctx context.Context, route Route, deadline time.Time, forwarded, offerH2 bool, budget *h2.Budget) (_ *Conn, err error) {
	d := Dialer{Roots: route.Roots, Deadline: deadline, DialFilter: route.DialFilter}
	c := &Conn{transport: &transport{route: route, IsForwarded: forwarded}}
	c.wire.budget, c.in.Source = route.ByteBudget, &c.wire
	switch {
	case forwarded:
		c.wire.Conn, err = d.connectExit(ctx, route.Exit, route.Target, nil)
	case route.TLS:
		c.wire.Conn, err = d.dialTLS(ctx, route, offerH2)
	default:
		c.wire.Conn, err = d.OpenTunnel(ctx, route.Exit, route.Target)
	}
	if err != nil {
		return nil, err
	}
	if secure, ok := c.wire.Conn.(*tlsConn); ok && secure.ConnectionState().NegotiatedProtocol == "h2" {
		c.h2, c.stream = h2.NewClientConn(&c.wire, cmp.Or(route.Client, new(ClientProfile)).preface, budget)
	}
	return c, nil
}

// IsHTTP2 reports whether c is a stream of an HTTP/2 connection.
func (c *Conn) IsHTTP2() bool { return c.stream != nil }

var bodilessMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

// Send writes the head of r, whose Target is a path, and starts on its body, which goes on while the response
// is awaited. It adds only the exit's login, and Host and the framing if r.Header lacks them. A body that is
// a *bytes.Buffer is written together with the head, so it must be small. Its error is an *Error.
func (c *Conn) Send(r h1.Request) error {
	c.method, c.keepAlive = r.Method, false
	if c.IsHTTP2() {
		c.stream.Send(r)
		return nil
	}
	r.Header = h2.TranslateToHTTP1(r.Header, r.Metadata)
	// A recipient that ignores the body of a GET or the like would take it for the next request, which may be another user's.
	c.isLastRequest = r.Header.HasToken("Connection", "close") || r.ContentLength != 0 && slices.Contains(bodilessMethods, r.Method)
	var forwarder *exit.Exit
	if c.IsForwarded {
		forwarder = c.route.Exit
	}
	message := appendHead(c.in.BorrowBuffer(), &r, forwarder)
	if content, ok := r.Body.(*bytes.Buffer); ok {
		message, r.Body = append(message, content.Bytes()...), nil
	}
	if len(message) > maxInlineWrite {
		c.startUpload(bytes.Clone(message), r.Body, r.ContentLength)
	} else if n, err := c.wire.Write(message); err != nil {
		e := c.wrapExchangeError("sending the request", err)
		e.Sent = n > 0
		return e
	} else if r.Body != nil {
		c.startUpload(nil, r.Body, r.ContentLength)
	}
	return nil
}

// maxInlineWrite is how many bytes fit an empty socket buffer. A longer write can block, beyond the reach of Receive's deadline.
const maxInlineWrite = 16 << 10

// startUpload writes head and then body on another goroutine. It leaves a failure
// for Receive to find: an origin may respond and close without reading.
func (c *Conn) startUpload(head []byte, body io.Reader, length int64) {
	c.uploading.Store(true)
	workerpool.Go(func() {
		var err error
		if head != nil {
			_, err = c.wire.Write(head)
		}
		if err == nil && body != nil {
			err = writeBody(&c.wire, body, length)
		}
		c.uploading.Store(err != nil)
	})
}

// Receive waits for the head of the response. Its error is an *Error; after a timeout it may be called again.
func (c *Conn) Receive(deadline time.Time) (response *h1.Response, err error) {
	if c.IsHTTP2() {
		response, err = c.stream.Receive(deadline)
	} else {
		_ = c.wire.SetReadDeadline(deadline)
		response, err = c.in.ReadResponse(c.method)
	}
	if err != nil {
		c.needsHTTP1 = errors.Is(err, h2.ErrHTTP1Required)
		return nil, c.wrapExchangeError("waiting for the response", err)
	}
	c.responseCount++
	c.keepAlive = !c.isLastRequest && response.KeepsAlive() && !c.in.Body.EndsConnection() && response.Status != http.StatusSwitchingProtocols
	return response, nil
}

func (c *Conn) wrapExchangeError(step string, err error) *Error {
	e := WrapIOError(step, err)
	switch {
	case errors.Is(err, h2.ErrHeaderTooLarge):
	case errors.Is(err, h2.ErrUnprocessed):
		e.Stale = true
	case e.Kind != outcome.Reset || c.idleSince.IsZero():
		e.Sent = true
	case c.IsHTTP2():
		e.Sent, e.Stale = true, c.h2.IsClosed()
	default:
		e.Sent, e.Stale = true, c.wire.received.Load() == 0
	}
	return e
}

// ReadBody returns io.EOF along with the body's last bytes where it can. With
// a deadline that has passed it returns only what is buffered; after a timeout
// it may be called again.
func (c *Conn) ReadBody(p []byte, deadline time.Time) (int, error) {
	if c.IsHTTP2() {
		return c.stream.ReadBody(p, deadline)
	}
	_ = c.wire.SetReadDeadline(deadline)
	return c.in.ReadBody(p)
}

// Trailer returns the response's trailer, once ReadBody has returned io.EOF.
func (c *Conn) Trailer() h1.Header {
	if c.IsHTTP2() {
		return c.stream.Trailer()
	}
	return c.in.Body.Trailer
}

// TakeTraffic returns the bytes that have passed since it was last called. The streams
// of a connection have one exit, origin and owner, so any of them may count its bytes.
func (c *Conn) TakeTraffic() (sent, received int64) {
	return c.wire.sent.Swap(0), c.wire.received.Swap(0)
}

// Hijack hands over the connection after a 101.
func (c *Conn) Hijack() net.Conn {
	defer c.in.Release()
	_ = c.wire.SetReadDeadline(time.Time{})
	return netx.WithPrefix(WithBudget(c.wire.Conn, c.wire.budget), c.in.Buffered())
}

// Abort makes all calls fail, pending ones too. Any goroutine may call it; the owner must still Close.
func (c *Conn) Abort() {
	c.aborted.Store(true)
	if c.IsHTTP2() {
		c.stream.Close()
	} else {
		netx.Abort(c.wire.Conn)
	}
}

// Close ends the connection. One that came from a Pool is Put instead, since others may share it.
func (c *Conn) Close() {
	c.Abort()
	if c.IsHTTP2() {
		c.h2.Close()
	}
	c.in.Release()
}

// isReusable reports whether both request and response have ended cleanly.
func (c *Conn) isReusable() bool {
	if c.route.Exit.Rotating || c.route.Upgrade {
		return false
	}
	if c.IsHTTP2() {
		return c.h2.IsUsable()
	}
	unused := c.method == ""
	ended := c.keepAlive && c.in.Body.Done() && len(c.in.Buffered()) == 0 && !c.uploading.Load()
	return !c.aborted.Load() && (unused || ended)
}
