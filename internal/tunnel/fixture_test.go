package tunnel

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/netx"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testPrefixSize = 32 << 10

// A fixture opens tunnels to one server, and is their Observer and Handshake.
type fixture struct {
	*testing.T
	server  string
	blocked atomic.Bool
	admit   func(context.Context) error
	// urlCount makes each URL a new one. HTTP/2 compresses a repeated request to the size of an acknowledgement.
	urlCount atomic.Int32

	mu                        sync.Mutex
	exchanges                 []Exchange
	requestCount, tunnelCount int
	openTunnels               sync.WaitGroup
}

func newFixture(t *testing.T, server string) *fixture {
	f := &fixture{T: t, server: server}
	t.Cleanup(f.openTunnels.Wait)
	return f
}

func (*fixture) AddBytes(_, _ int64)          {}
func (*fixture) SetIdle(bool)                 {}
func (*fixture) IsOutdated() bool             { return false }
func (*fixture) Release(_, _ int64)           {}
func (*fixture) RecordClientData([]byte) bool { return true }
func (f *fixture) IsBlocked() bool            { return f.blocked.Load() }

func (f *fixture) AdmitRequest(ctx context.Context) error {
	f.mu.Lock()
	f.requestCount++
	f.mu.Unlock()
	if f.admit != nil {
		return f.admit(ctx)
	}
	return nil
}

func (f *fixture) ObserveExchange(x Exchange) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.exchanges = append(f.exchanges, x)
}

func (*fixture) AwaitServerData(source *netx.Source) ([]byte, error) { return source.Read() }

func (f *fixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// openTunnel returns the client's end of a new tunnel.
func (f *fixture) openTunnel() *net.TCPConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.requireNoError(err)
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	f.requireNoError(err)
	f.requireNoError(client.SetDeadline(time.Now().Add(time.Minute)))
	accepted, err := listener.Accept()
	f.requireNoError(err)
	exit, err := net.Dial("tcp", f.server)
	f.requireNoError(err)
	f.mu.Lock()
	f.tunnelCount++
	f.mu.Unlock()
	f.openTunnels.Add(1)
	t := New(&Client{Conn: netx.Wrap(accepted), IsSpliceable: true}, netx.Wrap(exit), f, Config{
		IdleTimeout: time.Minute, OutdatedAfter: time.Minute, Port: 443, BodyPrefixSize: testPrefixSize, Done: func(*Tunnel) { f.openTunnels.Done() },
	})
	t.RelayBytes(f)
	f.Cleanup(func() {
		client.Close()
		t.Close()
	})
	return client.(*net.TCPConn)
}

func (f *fixture) waitForExchanges(count int) (exchanges []Exchange) {
	f.Helper()
	mocknettest.WaitUntil(f, "the exchanges to be observed", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		exchanges = slices.Clone(f.exchanges)
		return len(exchanges) >= count
	})
	return exchanges
}

func (f *fixture) readCounts() (requests, tunnels int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requestCount, f.tunnelCount
}

// sizedHandler responds to /N with N bytes.
var sizedHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	size, _ := strconv.Atoi(r.URL.Path[1:])
	_, _ = io.WriteString(w, strings.Repeat("x", size))
})

type protocolVersions struct {
	tls   uint16
	http2 bool
}

var allVersions = map[string]protocolVersions{
	"TLS 1.2": {tls.VersionTLS12, false}, "TLS 1.3": {tls.VersionTLS13, false},
	"HTTP2 on TLS 1.2": {tls.VersionTLS12, true}, "HTTP2 on TLS 1.3": {tls.VersionTLS13, true},
}

// newTLSFixture starts a TLS server, and returns a client that reaches it by tunnels and always offers HTTP/2.
func newTLSFixture(t *testing.T, versions protocolVersions, handler http.Handler) (*fixture, *http.Client) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = versions.http2, &tls.Config{MaxVersion: versions.tls}
	server.StartTLS()
	t.Cleanup(server.Close)
	f, client := newFixture(t, server.Listener.Addr().String()), server.Client()
	transport := client.Transport.(*http.Transport)
	transport.ForceAttemptHTTP2 = true
	transport.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return f.openTunnel(), nil }
	return f, client
}

func (f *fixture) fetchBytes(client *http.Client, size int) {
	f.Helper()
	response, err := client.Get("https://example.com/" + strconv.Itoa(size) + "?" + strings.Repeat("z", 30) + strconv.Itoa(int(f.urlCount.Add(1))))
	f.requireNoError(err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || len(body) != size {
		f.Fatalf("got %d bytes of %d: %v", len(body), size, err)
	}
}

// startServer serves one connection at a time, and returns its address.
func startServer(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serve(conn)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}
