package proxy

import (
	"bufio"
	"crypto/tls"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h1/nethttp"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/frontend"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more can run at once than there are cores. The command line still wins.
	_ = flag.Set("test.parallel", "12")
	goleak.VerifyTestMain(m)
}

// fixture is a proxy with a real engine on a loopback port, and a mock network behind it.
// Change its config and policy before start.
type fixture struct {
	*mocknet.World
	t      testing.TB
	config Config
	policy *policy.Policy
	engine *engine.Engine
	shared *Shared
	proxy  *Proxy
	addr   string
	logs   *observer.ObservedLogs
	// served, if set, gets the record of each request.
	served chan Served
}

func newFixture(t testing.TB) *fixture {
	core, logs := observer.New(zap.InfoLevel)
	fx := &fixture{World: mocknettest.New(t), t: t, policy: policy.Default(), engine: engine.New(engine.Config{}), shared: NewShared(), logs: logs}
	fx.config = Config{Engine: fx.engine, Accounts: new(usage.Accounts), Pools: []string{"main"}, Policy: fx.policy, Roots: fx.Roots(), Logger: zap.New(core)}
	return fx
}

func newParallelFixture(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t)
}

// startProxy serves HTTP/1, HTTP/2 and SOCKS5. When the test ends, it checks that no permit has leaked.
func (fx *fixture) startProxy(exits ...*mocknet.Exit) {
	var pools []engine.Pool
	for _, name := range fx.config.Pools {
		pools = append(pools, engine.Pool{Name: name, Policy: fx.policy, Listed: true})
	}
	fx.engine.SetPools(pools)
	fx.setExits("main", exits...)
	var err error
	fx.proxy, err = New(fx.shared, fx.config)
	fx.mustSucceed(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fx.mustSucceed(err)
	fx.addr = listener.Addr().String()
	server := &http.Server{
		Handler: fx, Protocols: new(http.Protocols), ErrorLog: log.New(panicDetector{fx.t}, "", 0),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	var conns sync.Map
	http1 := &h1.Server{
		Handler: fx.serveRequest, MaxHeadSize: h1.MaxHeadSize,
		OnPanic: func(value any) { fx.t.Errorf("panic: %v\n%s", value, debug.Stack()) },
		OnState: func(conn net.Conn, state http.ConnState) {
			if conns.Store(conn, nil); state == http.StateHijacked || state == http.StateClosed {
				conns.Delete(conn)
			}
		},
	}
	go server.Serve(frontend.Listen(listener, http1, true)) //nolint:errcheck // it ends with Close
	fx.t.Cleanup(func() {
		defer fx.engine.Close()
		server.Close()
		for conn := range conns.Range {
			conn.(net.Conn).Close()
		}
		fx.shared.Close()
		fx.waitUntilReleased()
	})
}

// panicDetector fails a test in which the server has caught a panic.
type panicDetector struct{ t testing.TB }

func (w panicDetector) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "panic") {
		w.t.Errorf("%s", line)
	}
	return len(line), nil
}

func (fx *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if IsProxyRequest(r) {
		nethttp.CallHandler(fx.serveRequest, w, r)
	} else {
		w.WriteHeader(http.StatusTeapot)
	}
}

func (fx *fixture) serveRequest(w h1.ResponseWriter, r *h1.Request) {
	if fx.served == nil {
		fx.proxy.Serve(w, r, nil)
		return
	}
	var served Served
	fx.proxy.Serve(w, r, &served)
	fx.served <- served
}

func (fx *fixture) setExits(pool string, exits ...*mocknet.Exit) {
	var specs []exit.Exit
	for _, x := range exits {
		specs = append(specs, x.Spec())
	}
	fx.engine.SetExits(pool, specs)
}

func (fx *fixture) mustSucceed(err error) {
	fx.t.Helper()
	if err != nil {
		fx.t.Fatal(err)
	}
}

func (fx *fixture) waitUntil(what string, holds func() bool) {
	fx.t.Helper()
	mocknettest.WaitUntil(fx.t, what, holds)
}

func (fx *fixture) waitUntilReleased() {
	fx.t.Helper()
	fx.waitUntil("every permit and tunnel is freed", func() bool { return fx.countActive() == 0 && fx.shared.TunnelCount() == 0 })
}

func (fx *fixture) countActive() (n int) {
	for x := range fx.engine.Exits() {
		n += x.Active
	}
	return n
}

// countFailures is how many attempts have been reported as bad.
func (fx *fixture) countFailures() uint64 {
	v := fx.engine.Status().Verdicts
	return v[outcome.Blocked] + v[outcome.Throttled] + v[outcome.Failed] + v[outcome.ExitFailed]
}

func (fx *fixture) expectNoFailures() {
	fx.t.Helper()
	if fx.countFailures() > 0 {
		fx.t.Errorf("a failure was recorded: %v", fx.engine.Status().Verdicts)
	}
}

// newClient logs in as user, which may be "" or hold a password, and trusts the proxy's CA.
func (fx *fixture) newClient(user string) *http.Client {
	proxy := url.URL{Scheme: "http", Host: fx.addr}
	if name, password, _ := strings.Cut(user, ":"); name != "" {
		proxy.User = url.UserPassword(name, password)
	}
	return fx.newClientAt(proxy.String())
}

func (fx *fixture) newClientAt(proxyURL string) *http.Client {
	var trust [][]byte
	if fx.proxy.certificates != nil {
		pem, err := fx.proxy.certificates.RootPEM()
		fx.mustSucceed(err)
		trust = append(trust, pem)
	}
	client := fx.NewClient(proxyURL, trust...)
	fx.t.Cleanup(client.CloseIdleConnections)
	return client
}

// fullResponse is a response with its body.
type fullResponse struct {
	*http.Response
	body string
}

func (fx *fixture) doRequest(client *http.Client, method, url string, body io.Reader, header ...string) fullResponse {
	fx.t.Helper()
	request, err := http.NewRequest(method, url, body)
	fx.mustSucceed(err)
	for i := 1; i < len(header); i += 2 {
		request.Header.Add(header[i-1], header[i])
	}
	response, err := client.Do(request)
	fx.mustSucceed(err)
	return fx.readFullResponse(response)
}

func (fx *fixture) readFullResponse(response *http.Response) fullResponse {
	fx.t.Helper()
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	fx.mustSucceed(err)
	return fullResponse{response, string(data)}
}

// sendRequest uses a connection of its own.
func (fx *fixture) sendRequest(method, url, body string, header ...string) fullResponse {
	fx.t.Helper()
	client := fx.newClient("")
	defer client.CloseIdleConnections()
	return fx.doRequest(client, method, url, strings.NewReader(body), header...)
}

func (fx *fixture) getURL(url string, header ...string) fullResponse {
	fx.t.Helper()
	return fx.sendRequest(http.MethodGet, url, "", header...)
}

func (fx *fixture) expectResponse(r fullResponse, status int, text string) {
	fx.t.Helper()
	if r.StatusCode != status || !strings.Contains(r.body, text) {
		fx.t.Fatalf("got %d %.200q (%v), expected %d with %.200q", r.StatusCode, r.body, r.Header, status, text)
	}
}

// rawClient is a client that writes its own bytes.
type rawClient struct {
	*net.TCPConn
	fx *fixture
	in *bufio.Reader
}

func (fx *fixture) dialProxy(text string) *rawClient {
	fx.t.Helper()
	conn, err := net.Dial("tcp", fx.addr)
	fx.mustSucceed(err)
	fx.t.Cleanup(func() { conn.Close() })
	fx.mustSucceed(conn.SetDeadline(time.Now().Add(30 * time.Second)))
	w := &rawClient{conn.(*net.TCPConn), fx, bufio.NewReader(conn)}
	w.writeString(text)
	return w
}

func (w *rawClient) Read(p []byte) (int, error) { return w.in.Read(p) }

func (w *rawClient) writeString(text string) {
	w.fx.t.Helper()
	_, err := io.WriteString(w, text)
	w.fx.mustSucceed(err)
}

func (w *rawClient) readHead(method string) *http.Response {
	w.fx.t.Helper()
	response, err := http.ReadResponse(w.in, &http.Request{Method: method})
	w.fx.mustSucceed(err)
	return response
}

func (w *rawClient) readResponse() fullResponse {
	return w.fx.readFullResponse(w.readHead(http.MethodGet))
}

func (w *rawClient) expectInput(text string) {
	w.fx.t.Helper()
	w.fx.expectInput(w.in, text)
}

func (fx *fixture) expectInput(r io.Reader, text string) {
	fx.t.Helper()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(r, got); err != nil || string(got) != text {
		fx.t.Fatalf("received %.100q, %v; expected %.100q", got, err, text)
	}
}

// readUntilClose reads until the proxy closes the connection.
func (w *rawClient) readUntilClose() string {
	w.fx.t.Helper()
	data, err := io.ReadAll(w.in)
	if timeout, ok := err.(net.Error); ok && timeout.Timeout() { //nolint:errorlint // it is not wrapped
		w.fx.t.Fatal("the connection stayed open")
	}
	return string(data)
}

// openTunnel opens a tunnel as Python does: HTTP/1.0, with no Host.
func (fx *fixture) openTunnel(target string, fields ...string) (*rawClient, http.Header) {
	fx.t.Helper()
	w := fx.dialProxy("CONNECT " + target + " HTTP/1.0\r\n" + strings.Join(append(fields, "\r\n"), "\r\n"))
	response := w.readHead(http.MethodConnect)
	if response.StatusCode != http.StatusOK {
		fx.t.Fatalf("CONNECT got %s: %s", response.Status, response.Header.Get("Proxy-Status"))
	}
	return w, response.Header
}

// getInside makes a GET over TLS in a tunnel.
func (fx *fixture) getInside(tunnel net.Conn, host string) (fullResponse, error) {
	conn := tls.Client(tunnel, &tls.Config{ServerName: host, RootCAs: fx.Roots()})
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: "+host+"\r\n\r\n"); err != nil {
		return fullResponse{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return fullResponse{}, err
	}
	return fx.readFullResponse(response), nil
}

// matchFirstExit covers the exit that comes first, whichever the engine picks.
func matchFirstExit() func(mocknet.Visit) bool {
	var first atomic.Pointer[mocknet.Exit]
	return func(v mocknet.Visit) bool {
		first.CompareAndSwap(nil, v.Exit)
		return first.Load() == v.Exit
	}
}

// echoBody responds with the request's body.
var echoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(body)
})

// respondWith is a raw site that reads a request's head and responds with fixed bytes.
func respondWith(response string) func(net.Conn, mocknet.Visit) {
	return func(c net.Conn, _ mocknet.Visit) {
		if _, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			_, _ = io.WriteString(c, response)
		}
	}
}

func (fx *fixture) startSOCKSExit() *mocknet.Exit {
	return fx.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5})
}

// expectUsage checks that the engine was told of a payload's bytes, with little more for headers.
func (fx *fixture) expectUsage(payload int) {
	fx.t.Helper()
	counted := 0
	for _, usage := range fx.engine.ReportUsage(usage.ByPool, usage.Filter{}) {
		counted += int(usage.BytesSent + usage.BytesReceived)
	}
	if counted < payload || counted > payload+payload/100+1000 {
		fx.t.Errorf("%d bytes were counted for a payload of %d", counted, payload)
	}
}
