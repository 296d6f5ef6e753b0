package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Dialer opens connections through exits. The zero value is ready to use.
type Dialer struct {
	// Roots verifies origins and https exits; nil means the system's roots.
	Roots *x509.CertPool
	// Deadline bounds each dial as a whole, as does the context's deadline.
	Deadline time.Time
	// DialFilter, if set, limits where a local exit may connect.
	DialFilter DialFilter
}

// Ping connects to an exit and goes as far as is possible without naming a target: the
// TLS handshake of an https exit, the greeting and login of SOCKS5. Its error is an *Error.
func (d Dialer) Ping(ctx context.Context, x *exit.Exit) error {
	if x.Scheme == exit.Local {
		return checkLocalAddress(x)
	}
	conn, err := d.connectExit(ctx, x, "", nil)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// invalidHost cannot exist (RFC 2606), so a request for it reaches no site.
const invalidHost = "exitvane.invalid"

// TestLogin is Ping, but also sends an HTTP exit the login. Any response but a denial counts as acceptance, and silence as Abandoned.
func (d Dialer) TestLogin(ctx context.Context, x *exit.Exit) error {
	if !speaksHTTP(x) {
		return d.Ping(ctx, x)
	}
	conn, err := d.OpenTunnel(ctx, x, invalidHost+":443")
	if err == nil {
		_ = conn.Close()
	} else if kind := AsError(err).Kind; kind == outcome.ExitDenied || kind == outcome.ExitUnreachable {
		return err
	} else if kind == outcome.NoResponse || kind == outcome.Abandoned {
		return &Error{Kind: outcome.Abandoned, Detail: "the exit did not respond to a CONNECT"}
	}
	return nil
}

// OpenTunnel opens a byte stream to target, a host:port. Its error is an *Error.
func (d Dialer) OpenTunnel(ctx context.Context, x *exit.Exit, target string) (net.Conn, error) {
	return d.connectExit(ctx, x, target, func(ctx context.Context, conn net.Conn) (net.Conn, error) {
		return requestTunnel(ctx, conn, x, target)
	})
}

// connectExit connects and logs in to x and then runs setUp, unless that is nil, all within the deadline.
// Only a local exit needs the target, which it dials itself.
func (d Dialer) connectExit(ctx context.Context, x *exit.Exit, target string, setUp func(context.Context, net.Conn) (net.Conn, error)) (net.Conn, error) {
	if !d.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, d.Deadline)
		defer cancel()
	}
	plain, err := d.dialTCP(ctx, x, target)
	if err != nil {
		return nil, err
	}
	tcp := netx.Wrap(plain)
	stop := context.AfterFunc(ctx, func() { _ = tcp.SetDeadline(netx.PastDeadline) })
	conn, err := d.logIn(tcp, x)
	if err == nil && setUp != nil {
		conn, err = setUp(ctx, conn)
	}
	if !stop() && (err == nil || errors.Is(ctx.Err(), context.Canceled)) {
		err = WrapIOError("setting up the connection", ctx.Err())
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return conn, nil
}

func (d Dialer) dialTCP(ctx context.Context, x *exit.Exit, target string) (net.Conn, error) {
	if x.Scheme == exit.Local {
		return d.dialLocal(ctx, x, target)
	}
	if x.FrontProxy() != nil {
		return d.dialVia(ctx, x)
	}
	// Keep-alive costs four system calls, so only tunnels that become idle turn it on.
	dialer := net.Dialer{KeepAlive: -1}
	// Not DialTCP: it binds first, even to no address, and then no local port serves two exits.
	conn, err := dialer.DialContext(ctx, "tcp", x.Addr())
	if err != nil {
		return nil, newError(outcome.ExitUnreachable, "connecting to the exit", err)
	}
	return conn, nil
}

// logIn does what a scheme needs before a target is named. No failure here can be the target's.
func (d Dialer) logIn(conn net.Conn, x *exit.Exit) (net.Conn, error) {
	switch x.Scheme {
	case exit.HTTPS:
		secure := tls.Client(conn, &tls.Config{ServerName: x.Host, RootCAs: d.Roots})
		if err := secure.Handshake(); err != nil {
			return nil, newError(outcome.ExitUnreachable, "TLS with the exit", err)
		}
		return secure, nil
	case exit.SOCKS5, exit.SOCKS5H:
		return conn, negotiateSOCKS5(conn, x)
	}
	return conn, nil
}

// requestTunnel asks the exit at the end of conn to connect to target.
func requestTunnel(ctx context.Context, conn net.Conn, x *exit.Exit, target string) (net.Conn, error) {
	switch x.Scheme {
	case exit.Local:
		return conn, nil
	case exit.SOCKS5, exit.SOCKS5H:
		return conn, connectSOCKS5(conn, target)
	case exit.SOCKS4, exit.SOCKS4A:
		return conn, connectSOCKS4(ctx, conn, x, target)
	}
	return connectHTTP(conn, x, target)
}

func speaksHTTP(x *exit.Exit) bool { return x.Scheme == exit.HTTP || x.Scheme == exit.HTTPS }

func connectHTTP(conn net.Conn, x *exit.Exit, target string) (net.Conn, error) {
	in := h1.Reader{Source: conn}
	defer in.Release()
	request := append(in.BorrowBuffer(), "CONNECT "...)
	request = append(append(request, target...), " HTTP/1.1\r\n"...)
	request = h1.AppendField(request, "Host", target)
	request = append(appendLogin(request, x), "\r\n"...)
	if _, err := conn.Write(request); err != nil {
		return nil, WrapIOError("sending CONNECT", err)
	}
	reply, err := in.ReadResponse(http.MethodConnect)
	if err != nil {
		return nil, wrapReplyError("waiting for the reply to CONNECT", err)
	}
	if reply.Status/100 != http.StatusOK/100 {
		return nil, newConnectError(reply)
	}
	return netx.WithPrefix(conn, in.Buffered()), nil
}

// wrapReplyError distinguishes an exit that speaks another protocol from one that timed out or closed.
func wrapReplyError(step string, err error) *Error {
	if _, ok := errors.AsType[protocolError](err); ok {
		return newError(outcome.ExitUnreachable, step, err)
	}
	return WrapIOError(step, err)
}

func appendLogin(b []byte, x *exit.Exit) []byte {
	if x.User == "" && x.Password == "" {
		return b
	}
	b = append(b, "Proxy-Authorization: Basic "...)
	b = base64.StdEncoding.AppendEncode(b, []byte(x.User+":"+x.Password))
	return append(b, "\r\n"...)
}
