package proxy

import (
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h2"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/proxy/intercept"
	"github.com/exitvane/exitvane/internal/tunnel"
	"github.com/exitvane/exitvane/internal/upstream"
)

// How long a client may be silent before it is taken to be waiting for the server's greeting. On the web's ports that is far less likely.
const (
	greetingTimeout    = 300 * time.Millisecond
	webGreetingTimeout = 3 * time.Second
)

// requestLinePattern is how a cleartext HTTP/1 request begins.
var requestLinePattern = regexp.MustCompile(`^[A-Z]+ \S+ HTTP/1\.[01]\r?\n`)

// inspection is a CONNECT that ends at this proxy, which serves the requests inside it one by one.
type inspection struct {
	admission
	downstream *tunnel.Client
	// connect is the request that opened the tunnel, kept only for an access log.
	connect *h1.Request
	// idleSince is when the last request ended, and nil while one runs.
	idleSince atomic.Pointer[time.Time]
}

// inspectTunnel responds with 200 at once: there is no exit to wait for until a request comes.
func (a *admission) inspectTunnel(w h1.ResponseWriter, r *h1.Request) {
	a.describeOrigin()
	downstream := a.hijackClient(w, r, newConnectResponse(h1.Header{{Name: "Exitvane-Attempts", Value: "0"}}))
	if downstream == nil {
		return
	}
	if r.Major > 1 {
		defer addDeadlineSupport(downstream)()
	}
	in := &inspection{admission: *a, downstream: downstream}
	if a.proxy.config.LogInside != nil {
		in.connect = r
	}
	in.setIdle(true)
	a.proxy.shared.registerTunnel(in, &in.admission)
	if downstream.HoldsHandler {
		in.serveTunnel()
	} else {
		go in.serveTunnel()
	}
}

// addDeadlineSupport puts a pipe in front of an HTTP/2 or HTTP/3 stream. wait returns once the pipe has been closed and the stream is no longer in use.
func addDeadlineSupport(client *tunnel.Client) (wait func()) {
	var copies sync.WaitGroup
	inner, outer := net.Pipe()
	for destination, source := range map[net.Conn]net.Conn{outer: client.Conn, client.Conn: outer} {
		copies.Go(func() {
			_, _ = io.Copy(destination, source)
			_ = destination.Close()
		})
	}
	client.Conn = inner
	return copies.Wait
}

func (in *inspection) serveTunnel() {
	// After an upgrade the connection outlasts this function, and is registered as a tunnel of its own.
	defer in.proxy.shared.unregisterTunnel(in)
	req, a := in.waitForFirstBytes()
	first := in.downstream.BufferedInput
	isTLS := tlswire.BeginsHandshake(first) && in.proxy.certificates != nil
	if isTLS || requestLinePattern.Match(first) || in.target.host == OwnHost {
		if a != nil {
			req.discardUnused(a)
		}
		if in.downstream.BufferedInput = nil; isTLS {
			in.serveTLS(first)
		} else {
			in.serveHTTP1(netx.WithPrefix(in.downstream.Conn, first), nil)
		}
		return
	}
	// Anything else is relayed opaquely, like any tunnel.
	if a == nil && len(first) > 0 {
		req, a = in.openTunnel()
	}
	if in.proxy.shared.unregisterTunnel(in); a == nil {
		in.Close()
	} else {
		req.startRelay(in.downstream, a)
	}
}

func (in *inspection) openTunnel() (*tunnelRequest, *upstreamAttempt) {
	req := in.newTunnelRequest(in.proxy.shared.ctx)
	a, proxyErr := req.runAttempts()
	if proxyErr != nil {
		req.finishRequest()
	}
	return req, a
}

// waitForFirstBytes leaves the client's first bytes in downstream.BufferedInput. If they are slow to come it
// opens a tunnel and reads both ends; it returns that tunnel unless the client has left.
func (in *inspection) waitForFirstBytes() (*tunnelRequest, *upstreamAttempt) {
	timeout, conn := greetingTimeout, in.downstream.Conn
	if in.target.port == 80 || in.target.port == 443 {
		timeout = webGreetingTimeout
	}
	defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // a closed connection shows in its next use
	_ = conn.SetReadDeadline(time.Now().Add(timeout))
	if len(in.downstream.BufferedInput) > 0 || !netx.IsTimeout(in.readClient()) || in.target.host == OwnHost {
		return nil, nil
	}
	req, a := in.openTunnel()
	_ = conn.SetReadDeadline(time.Now().Add(req.Policy.IdleTimeout))
	if a == nil {
		_ = in.readClient()
	} else if greeted := in.readClientOrExit(a); !greeted && len(in.downstream.BufferedInput) == 0 {
		req.discardUnused(a)
		return nil, nil
	}
	return req, a
}

func (in *inspection) readClient() (err error) {
	in.downstream.BufferedInput, err = netx.ReadAvailable(in.downstream.Conn)
	return err
}

// readClientOrExit waits for the client or the exit, and reports whether the exit sent bytes.
func (in *inspection) readClientOrExit(a *upstreamAttempt) (greeted bool) {
	a.lease.SetIdle(true)
	defer a.lease.SetIdle(false)
	greeting := make(chan []byte)
	go func() {
		data, _ := netx.ReadAvailable(a.tunnelConn)
		if len(data) > 0 {
			_ = in.downstream.Conn.SetReadDeadline(netx.PastDeadline)
		}
		greeting <- data
	}()
	_ = in.readClient()
	_ = a.tunnelConn.SetReadDeadline(netx.PastDeadline)
	data := <-greeting
	_ = a.tunnelConn.SetReadDeadline(time.Time{})
	a.tunnelConn = netx.WithPrefix(a.tunnelConn, data)
	return len(data) > 0
}

func (in *inspection) serveTLS(first []byte) {
	conn, err := in.acceptTLS(first)
	switch state := new(conn.ConnectionState()); {
	case err != nil:
		in.Close()
	case state.NegotiatedProtocol == "h2":
		server := &h2.Server{
			Handler: in.serveInnerRequest, OnPanic: in.proxy.logPanic, OnIdleChange: in.setIdle,
			OnPreface: func(preface h2.Preface) { in.target.profile = in.target.profile.WithPreface(preface) },
			Budget:    &in.proxy.shared.h2Budget, IdleTimeout: in.settings.Policy.IdleTimeout, RemoteAddr: in.peer, TLS: state,
		}
		server.ServeConn(conn)
	default:
		in.serveHTTP1(conn, state)
	}
}

// acceptTLS completes the client's handshake, and records its ClientHello and server name in the target.
func (in *inspection) acceptTLS(first []byte) (*intercept.Conn, error) {
	p, t, raw := in.proxy, &in.target, in.downstream.Conn
	_ = raw.SetDeadline(time.Now().Add(in.settings.Policy.RequestTimeout))
	defer raw.SetDeadline(time.Time{}) //nolint:errcheck // a closed connection shows in its next use
	hello, certificateSent := intercept.CompleteHello(raw, first), false
	t.secure, t.profile = true, upstream.ParseClientHello(hello)
	// With HTTP/1.1 the client writes the request that it would send directly, which no translation can reproduce.
	prefersHTTP1 := p.shared.conns.PrefersHTTP1(t.hostPort(), t.profile)
	conn := intercept.NewConn(netx.WithPrefix(raw, hello), prefersHTTP1, func(info *tls.ClientHelloInfo) (*tls.Certificate, error) {
		t.serverName, _ = access.NormalizeHost(info.ServerName)
		certificate, err := p.certificates.Get(cmp.Or(t.serverName, t.host))
		if certificateSent = err == nil; !certificateSent {
			p.sampledLogger.Error("cannot sign a certificate for an inspected origin", zap.String("host", t.host), zap.Error(err))
		}
		return certificate, err
	})
	err := conn.Handshake()
	if err != nil && certificateSent && !netx.IsTimeout(err) {
		p.logDistrust(in.peer, t.host, err)
	}
	return conn, err
}

func (in *inspection) serveHTTP1(conn net.Conn, state *tls.ConnectionState) {
	timeout := in.settings.Policy.IdleTimeout
	server := &h1.Server{
		Handler: in.serveInnerRequest, OnPanic: in.proxy.logPanic,
		OnState:     func(_ net.Conn, s http.ConnState) { in.setIdle(s != http.StateActive && s != http.StateHijacked) },
		MaxHeadSize: h1.MaxHeadSize, HeadTimeout: timeout, IdleTimeout: timeout, WriteTimeout: timeout,
	}
	client := server.NewConn(conn)
	client.TLS = state
	client.Serve()
}

// serveInnerRequest serves a request under the active config, and sends it to the CONNECT's
// target whatever its Host says: that is the target which was permitted.
func (in *inspection) serveInnerRequest(w h1.ResponseWriter, r *h1.Request) {
	p, isCertain := in.proxy.findActive()
	a := in.copyToProxy(p)
	var denial *h1.ProxyError
	if a.served = nil; p != in.proxy {
		a.client, denial = in.authorizeUnder(p)
		denial = cmp.Or(denial, p.rejectOwnListener(a.target))
	}
	// The connection then closes, so that the active config applies to the client's next one.
	if !isCertain || denial != nil || !p.isInspected(a.target.host) {
		w.DisableKeepAlive()
	}
	if p.config.LogInside == nil {
		a.dispatchInnerRequest(w, r, denial)
		return
	}
	// The copy keeps a on the stack where there is no log.
	logged := *a
	// A tunnel from before the log was turned on has not retained its CONNECT.
	p.config.LogInside(cmp.Or(in.connect, r), w, r, func(w h1.ResponseWriter, served *Served) {
		logged.served = served
		logged.dispatchInnerRequest(w, r, denial)
	})
}

// dispatchInnerRequest serves r, unless denial has rejected the tunnel's client.
func (a *admission) dispatchInnerRequest(w h1.ResponseWriter, r *h1.Request, denial *h1.ProxyError) {
	var selectorErr *h1.ProxyError
	a.client, selectorErr = a.proxy.authorizer.ApplySelectors(a.client, r.Header)
	a.describeClient()
	if denial = cmp.Or(denial, selectorErr); denial == nil && r.Method == http.MethodConnect {
		denial = h1.NewClientError(http.StatusNotImplemented, "CONNECT cannot be used inside an inspected tunnel.")
	}
	if denial != nil {
		denial.WriteResponse(w)
		return
	}
	t := &a.target
	t.authority, t.path = cmp.Or(r.Host, t.authority), extractPath(r)
	named, _ := newTarget(t.authority, upstream.DefaultPort(t.secure))
	t.inspected, t.fronted = true, named.host != t.host || named.port != t.port
	a.serveRequest(w, r)
}

func (in *inspection) setIdle(isIdle bool) {
	if in.idleSince.Store(nil); isIdle {
		in.idleSince.Store(new(time.Now()))
	}
}

func (in *inspection) CloseIfIdle() {
	if since := in.idleSince.Load(); since != nil && time.Since(*since) >= tunnel.IdleAfter {
		in.Close()
	}
}

func (in *inspection) Close() { netx.Abort(in.downstream.Conn) }
