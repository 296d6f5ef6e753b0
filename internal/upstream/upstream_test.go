package upstream

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/outcome"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func getExitSpec(x *mocknet.Exit) *exit.Exit { return new(x.Spec()) }

func TestEverySchemeFetchesWithAwkwardCredentials(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	w.AddSite("192.0.2.7", nil)
	for _, scheme := range exit.Schemes {
		config, host := mocknet.ExitConfig{Scheme: scheme, User: "name@example.com", Password: "p@ss:a:b"}, "shop.test"
		if scheme == exit.SOCKS4 || scheme == exit.SOCKS4A {
			config.Password = ""
		}
		if scheme == exit.SOCKS4 {
			host = "192.0.2.7"
		}
		x := w.StartExit(config)
		for _, url := range []string{"http://" + host + "/", "https://" + host + "/"} {
			page, err := Dialer{Roots: w.Roots()}.Fetch(t.Context(), getExitSpec(x), url)
			if err != nil || page.Status != http.StatusOK || string(page.Body) != x.Egress.String() {
				t.Errorf("%s through %s: %+v, %v", url, scheme, page, err)
			}
		}
		for _, got := range x.ReceivedRequests() {
			if got.User != config.User || got.Password != config.Password || got.Host != host {
				t.Errorf("the %s exit received %+v", scheme, got)
			}
		}
	}
}

func TestIPv6LiteralReachesTheExitIntact(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("2001:db8::1", nil)
	for _, scheme := range []exit.Scheme{exit.HTTP, exit.SOCKS5} {
		x := w.StartExit(mocknet.ExitConfig{Scheme: scheme})
		conn, err := Dialer{}.OpenTunnel(t.Context(), getExitSpec(x), "[2001:db8::1]:443")
		if err != nil {
			t.Fatal(err)
		}
		conn.Close()
		if got := x.ReceivedRequests()[0].Target; got != "[2001:db8::1]:443" {
			t.Errorf("the %s exit was asked for %s", scheme, got)
		}
	}
}

func TestFailuresNameWhoFailedAndWhetherAnythingWasSent(t *testing.T) {
	const plain, secure = "http://shop.test/", "https://shop.test/"
	for _, c := range []struct {
		name   string
		scheme exit.Scheme
		fault  mocknet.Fault
		url    string
		kind   outcome.Kind
		sent   bool
	}{
		{"407", exit.HTTP, mocknet.DenyLogin, plain, outcome.ExitDenied, false},
		{"407 to CONNECT", exit.HTTP, mocknet.DenyLogin, secure, outcome.ExitDenied, false},
		{"SOCKS5 login", exit.SOCKS5, mocknet.DenyLogin, plain, outcome.ExitDenied, false},
		{"SOCKS4 user", exit.SOCKS4A, mocknet.DenyLogin, plain, outcome.ExitDenied, false},
		{"quota", exit.HTTP, mocknet.QuotaSpent, secure, outcome.ExitDenied, false},
		{"threads", exit.HTTP, mocknet.TooManyThreads, secure, outcome.ExitBusy, false},
		{"refused CONNECT", exit.HTTP, mocknet.RefuseConnect, secure, outcome.TargetRefused, false},
		{"refused by SOCKS5", exit.SOCKS5, mocknet.TargetForbidden, plain, outcome.TargetRefused, false},
		{"Squid's error may follow delivery", exit.HTTP, mocknet.NoRoute, plain, outcome.TargetRefused, true},
		{"000 to CONNECT", exit.HTTP, mocknet.Status000, secure, outcome.ExitUnreachable, false},
		{"000", exit.HTTP, mocknet.Status000, plain, outcome.Reset, true},
		{"garbage to CONNECT", exit.HTTP, mocknet.Garbage, secure, outcome.ExitUnreachable, false},
		{"garbage for SOCKS5", exit.SOCKS5, mocknet.Garbage, plain, outcome.ExitUnreachable, false},
		{"garbage for SOCKS4", exit.SOCKS4A, mocknet.Garbage, plain, outcome.ExitUnreachable, false},
		{"close after CONNECT", exit.HTTP, mocknet.CloseOnRequest, secure, outcome.Reset, false},
		{"close after the request", exit.HTTP, mocknet.CloseOnRequest, plain, outcome.Reset, true},
		{"reset in TLS", exit.HTTP, mocknet.ResetInTunnel, secure, outcome.Reset, false},
		{"cut body", exit.HTTP, mocknet.CutAfter(3), plain, outcome.Reset, true},
		{"false certificate", exit.HTTP, mocknet.FalseCertificate, secure, outcome.FalseCertificate, false},
		{"hang in TLS with the exit", exit.HTTPS, mocknet.HangOnAccept, plain, outcome.ExitUnreachable, false},
		{"hang in the SOCKS5 greeting", exit.SOCKS5, mocknet.HangOnAccept, plain, outcome.ExitUnreachable, false},
		{"hang after CONNECT", exit.HTTP, mocknet.HangOnRequest, secure, outcome.NoResponse, false},
		{"hang after the request", exit.HTTP, mocknet.HangOnRequest, plain, outcome.NoResponse, true},
		{"hang in the tunnel", exit.HTTP, mocknet.HangInTunnel, secure, outcome.NoResponse, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			w := mocknettest.New(t)
			w.AddSite("shop.test", nil)
			x := w.StartExit(mocknet.ExitConfig{Scheme: c.scheme, User: "secret-user"})
			x.SetFault(c.fault)
			limit := 20 * time.Second
			if strings.HasPrefix(c.name, "hang") {
				limit = 700 * time.Millisecond
			}
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			_, err := Dialer{Roots: w.Roots()}.Fetch(ctx, getExitSpec(x), c.url)
			if err == nil {
				t.Fatal("no error")
			}
			if e := AsError(err); e.Kind != c.kind || e.Sent != c.sent || strings.Contains(e.Detail, "secret") {
				t.Errorf("got %+v, expected kind %v and sent %v", *e, c.kind, c.sent)
			}
			mocknettest.WaitUntil(t, "the socket is closed", func() bool { return x.OpenCount() == 0 })
		})
	}
}

func TestPingLogsInButNamesNoTarget(t *testing.T) {
	w := mocknettest.New(t)
	x := w.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5, User: "u", Password: "right"})
	if err := (Dialer{}).Ping(t.Context(), getExitSpec(x)); err != nil || len(x.ReceivedRequests()) > 0 {
		t.Errorf("error %v; the exit received %v", err, x.ReceivedRequests())
	}
	wrong := getExitSpec(x)
	wrong.Password = "wrong"
	if err := (Dialer{}).Ping(t.Context(), wrong); err == nil || AsError(err).Kind != outcome.ExitDenied {
		t.Errorf("with a wrong password: %v", err)
	}
	x.Kill()
	if err := (Dialer{}).Ping(t.Context(), getExitSpec(x)); err == nil || AsError(err).Kind != outcome.ExitUnreachable {
		t.Errorf("with the exit down: %v", err)
	}
}

func TestPingVerifiesAnHTTPSExitAgainstTheDialersRoots(t *testing.T) {
	w := mocknettest.New(t)
	x := getExitSpec(w.StartExit(mocknet.ExitConfig{Scheme: exit.HTTPS}))
	if err := (Dialer{Roots: w.Roots()}).Ping(t.Context(), x); err != nil {
		t.Errorf("with its CA: %v", err)
	}
	if err := (Dialer{}).Ping(t.Context(), x); err == nil || AsError(err).Kind != outcome.ExitUnreachable {
		t.Errorf("without its CA: %v", err)
	}
}

func TestLocalFaultsAreAttributedToNoExit(t *testing.T) {
	for _, err := range []error{
		&net.OpError{Op: "dial", Err: os.NewSyscallError("socket", syscall.EMFILE)},
		&net.DNSError{Err: "dial udp: socket: " + syscall.EMFILE.Error(), Name: "gate.test"},
	} {
		if e := newError(outcome.ExitUnreachable, "connecting", err); e.Kind != outcome.Abandoned || !e.Local {
			t.Errorf("%v gave %+v", err, *e)
		}
	}
	w := mocknettest.New(t)
	x := w.StartExit(mocknet.ExitConfig{})
	x.SetFault(mocknet.HangOnRequest)
	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := (Dialer{}).Fetch(ctx, getExitSpec(x), "https://shop.test/")
		failed <- err
	}()
	mocknettest.WaitUntil(t, "the exit has the CONNECT", func() bool { return len(x.ReceivedRequests()) > 0 })
	cancel()
	if e := AsError(<-failed); e.Kind != outcome.Abandoned {
		t.Errorf("a cancelled fetch gave %+v", *e)
	}
}

func TestFetchReadsABoundedBody(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("big.test", mocknet.HTML(http.StatusOK, strings.Repeat("x", 3*MaxFetch)))
	page, err := (Dialer{}).Fetch(t.Context(), getExitSpec(w.StartExit(mocknet.ExitConfig{})), "http://big.test/")
	if err != nil || len(page.Body) != MaxFetch {
		t.Fatalf("%v, %v", page, err)
	}
}

// roundTrip makes a GET on a pooled connection or a new one, and gives that to the pool.
func roundTrip(t *testing.T, pool *Pool, route Route, path string) string {
	t.Helper()
	c := pool.Take(route, false)
	if c == nil {
		var err error
		if c, err = pool.Dial(t.Context(), route, time.Time{}); err != nil {
			t.Fatal(err)
		}
	}
	defer pool.Put(c)
	if err := c.Send(h1.Request{Method: http.MethodGet, Host: "shop.test", Target: path}); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Receive(time.Time{}); err != nil {
		t.Fatal(err)
	}
	body, err := io.ReadAll(bodyReader{conn: c})
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestConnectionsAreSharedOnlyAlongOneRoute(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	for _, c := range []struct {
		name                string
		secure, rotating    bool
		owners              []string
		expectedConnections int
	}{
		{"forwarded requests share", false, false, []string{"a", "b", "a"}, 1},
		{"owners do not share TLS", true, false, []string{"a", "b", "a", "b"}, 2},
		{"a rotating gateway is dialled each time", false, true, []string{"", "", ""}, 3},
	} {
		pool := NewPool()
		x := w.StartExit(mocknet.ExitConfig{})
		route := Route{Exit: getExitSpec(x), Target: "shop.test:443", TLS: c.secure, Roots: w.Roots()}
		route.Exit.Rotating = c.rotating
		for _, route.Owner = range c.owners {
			roundTrip(t, pool, route, "/")
		}
		if x.AcceptedCount() != c.expectedConnections {
			t.Errorf("%s: %d connections", c.name, x.AcceptedCount())
		}
		pool.Close()
		mocknettest.WaitUntil(t, "closing the pool closes them", func() bool { return x.OpenCount() == 0 })
	}
}

func TestHTTP2OriginGetsThePathByteForByteAndNoAddedHeader(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto, " ", r.RequestURI, " ", r.Header)
	}))
	pool := NewPool()
	defer pool.Close()
	route := Route{Exit: getExitSpec(w.StartExit(mocknet.ExitConfig{})), Target: "shop.test:443", TLS: true, Roots: w.Roots()}
	for _, path := range []string{"/a%2Fb|c?q=%zz&", "//double//"} {
		if got, expected := roundTrip(t, pool, route, path), "HTTP/2.0 "+path+" map[]"; got != expected {
			t.Errorf("got %q, expected %q", got, expected)
		}
	}
}

// newIdleConn is a connection that needs no socket.
func newIdleConn(route Route) *Conn {
	proxyEnd, exitEnd := net.Pipe()
	exitEnd.Close()
	c := &Conn{transport: &transport{route: route}}
	c.wire.Conn = proxyEnd
	return c
}

func TestConnectionIsNotValidatedWhileItsExitMayBeClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool()
		defer pool.Close()
		route := Route{Exit: &exit.Exit{Scheme: exit.HTTP}}
		put := func(responses int) *Conn {
			c := newIdleConn(route)
			c.IsForwarded, c.responseCount = true, responses
			pool.Put(c)
			return c
		}
		reused, usedOnce := put(2), put(1)
		if c, _ := pool.takeCandidate(route, true); c != reused {
			t.Error("the connection that has been kept alive before was not the one given")
		}
		if c, _ := pool.takeCandidate(route, true); c != nil {
			t.Error("a connection was given just after its first response")
		}
		time.Sleep(closeDelay)
		if c, _ := pool.takeCandidate(route, true); c != usedOnce {
			t.Error("a connection that stayed open was not given")
		}
	})
}

func TestPoolIsBoundedAndIdleConnectionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool()
		busy := Route{Exit: &exit.Exit{Scheme: exit.HTTP}}
		for range 2 * maxIdleConnsPerRoute {
			pool.Put(newIdleConn(busy))
		}
		if pool.idleCount != maxIdleConnsPerRoute {
			t.Errorf("one route keeps %d", pool.idleCount)
		}
		var conns []*Conn
		for range 3 * maxIdleConns {
			conns = append(conns, newIdleConn(Route{Exit: &exit.Exit{Scheme: exit.HTTP}}))
			pool.Put(conns[len(conns)-1])
		}
		if pool.idleCount != maxIdleConns {
			t.Errorf("the pool keeps %d", pool.idleCount)
		}
		time.Sleep(recentIdleTime)
		if pool.Take(conns[len(conns)-1].route, true) != nil {
			t.Error("a connection that may have timed out was returned as validated")
		}
		time.Sleep(2 * maxIdleTime)
		synctest.Wait()
		for _, c := range conns {
			if !c.aborted.Load() {
				t.Fatal("a connection outlived maxIdleTime")
			}
		}
	})
}

func TestDialDeadlineDoesNotLimitTheResponseToAFetch(t *testing.T) {
	w := mocknettest.New(t)
	deadline := time.Now().Add(2 * time.Second)
	w.AddSite("shop.test", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(time.Until(deadline) + 50*time.Millisecond)
	}))
	if _, err := (Dialer{Deadline: deadline}).Fetch(t.Context(), getExitSpec(w.StartExit(mocknet.ExitConfig{})), "http://shop.test/"); err != nil {
		t.Error(err)
	}
}
