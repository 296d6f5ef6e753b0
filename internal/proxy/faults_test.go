package proxy

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// repeatRequests makes requests until a condition holds. Each goes to an origin of its own, for which no exit is proven.
func (fx *fixture) repeatRequests(until string, holds func() bool, request func(host string)) {
	fx.t.Helper()
	i := 0
	fx.waitUntil(until, func() bool {
		i++
		request(fmt.Sprintf("s%d.shop.test", i))
		return holds()
	})
}

func (fx *fixture) repeatUntilFailure(request func(host string)) {
	fx.t.Helper()
	fx.repeatRequests("a failure is reported", func() bool { return fx.countFailures() > 0 }, request)
}

func TestFaultyExitIsPassedOverAndItsSocketClosed(t *testing.T) {
	for name, fault := range map[string]mocknet.Fault{
		"status 000": mocknet.Status000, "garbage": mocknet.Garbage, "407": mocknet.DenyLogin,
		"quota": mocknet.QuotaSpent, "threads": mocknet.TooManyThreads, "no route": mocknet.NoRoute,
		"close on accept": mocknet.CloseOnAccept, "close on request": mocknet.CloseOnRequest, "reset in tunnel": mocknet.ResetInTunnel,
		"hang on accept": mocknet.HangOnAccept, "hang on request": mocknet.HangOnRequest, "hang in tunnel": mocknet.HangInTunnel,
	} {
		for _, scheme := range []exit.Scheme{exit.HTTP, exit.SOCKS5} {
			t.Run(name+" "+string(scheme), func(t *testing.T) {
				t.Parallel()
				var clients sync.WaitGroup
				for _, protocol := range []string{"http", "https"} {
					clients.Go(func() { t.Run(protocol, func(t *testing.T) { checkFailover(t, scheme, fault, protocol) }) })
				}
				clients.Wait()
			})
		}
	}
}

func checkFailover(t *testing.T, scheme exit.Scheme, fault mocknet.Fault, protocol string) {
	fx := newFixture(t)
	fx.policy.ConnectTimeout = 1500 * time.Millisecond
	fx.AddSite("*.shop.test", nil)
	proxyErr, good := fx.StartExit(mocknet.ExitConfig{Scheme: scheme}), fx.StartExit(mocknet.ExitConfig{})
	proxyErr.SetFault(fault)
	fx.startProxy(proxyErr, good)
	fx.repeatUntilFailure(func(host string) {
		fx.expectResponse(fx.getURL(protocol+"://"+host+"/"), http.StatusOK, good.Egress.String())
	})
	fx.waitUntil("the socket is closed", func() bool { return proxyErr.OpenCount() == 0 })
}

func TestExitThatRefusesEveryTargetIsEjectedButOneWithABlocklistIsNot(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("*.shop.test", nil)
	rejection := mocknet.RespondWith(http.StatusForbidden, "")
	broken, filtering := fx.startSOCKSExit(), fx.startSOCKSExit()
	broken.SetFault(rejection)
	fx.startProxy(broken, filtering, fx.startSOCKSExit())
	fx.repeatRequests("the exit is ejected", func() bool {
		view, _ := fx.engine.Exit(broken.ID())
		return view.State == api.ExitStateEjected && strings.Contains(view.Reason, "refuses every target")
	}, func(host string) { fx.expectResponse(fx.getURL("http://"+host+"/"), http.StatusOK, "") })

	fx.repeatRequests("the other has worked", func() bool { return len(filtering.ReceivedRequests()) > 0 }, func(host string) { fx.getURL("http://www." + host + "/") })
	banks := []string{"a.bank.shop.test", "b.bank.shop.test", "c.bank.shop.test", "d.bank.shop.test"}
	filtering.SetFault(rejection.ForHosts(banks...))
	for _, bank := range slices.Repeat(banks, 10) {
		fx.expectResponse(fx.getURL("http://"+bank+"/"), http.StatusOK, "")
	}
	if view, _ := fx.engine.Exit(filtering.ID()); view.State == api.ExitStateEjected {
		t.Errorf("it is ejected: %s", view.Reason)
	}
}

func TestExitsThatDifferOnlyInPasswordAreApart(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("*.shop.test", nil)
	x := fx.StartExit(mocknet.ExitConfig{User: "u", Password: "right"})
	right, wrong := x.Spec(), x.Spec()
	wrong.Password = "wrong"
	fx.startProxy()
	fx.engine.SetExits("main", []exit.Exit{right, wrong})
	for i := 0; fx.countFailures() == 0 && i < 500; i++ {
		r := fx.getURL(fmt.Sprintf("http://s%d.shop.test/", i))
		if fx.expectResponse(r, http.StatusOK, ""); r.Header.Get("Exitvane-Exit") != string(right.ID()) {
			t.Fatalf("served by %v", r.Header)
		}
	}
	if view, _ := fx.engine.Exit(wrong.ID()); view.State != api.ExitStateEjected {
		t.Errorf("the wrong password is %s", view.State)
	}
}

// newDownExit cannot be reached, yet keeps its port, which another test's exit could otherwise get.
func (fx *fixture) newDownExit() *mocknet.Exit {
	x := fx.startSOCKSExit()
	x.SetFault(mocknet.CloseOnAccept)
	return x
}

func TestNoUsableExitIs503AndNever407(t *testing.T) {
	fx := newParallelFixture(t)
	exits := []*mocknet.Exit{fx.StartExit(mocknet.ExitConfig{}), fx.newDownExit()}
	exits[0].SetFault(mocknet.DenyLogin)
	fx.policy.RequestTimeout = 3 * time.Second
	fx.startProxy(exits...)
	for _, request := range []string{"GET http://shop.test/", "CONNECT shop.test:443"} {
		r := fx.dialProxy(request + " HTTP/1.1\r\nHost: shop.test\r\n\r\n").readResponse()
		fx.expectResponse(r, http.StatusServiceUnavailable, "exit")
		if r.Header.Get("Proxy-Authenticate") != "" || r.Header.Get("Retry-After") == "" || !strings.HasPrefix(r.Header.Get("Proxy-Status"), "exitvane; error=") {
			t.Errorf("%s: %v", request, r.Header)
		}
	}
}

func TestOriginsOwn407IsNotPassedOnAsOurs(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Status(http.StatusProxyAuthRequired))
	fx.startProxy(fx.startSOCKSExit())
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusBadGateway, "407")
}

func TestOrigins407ToAPOSTIsSentOnceAndChargesNoExit(t *testing.T) {
	for _, scheme := range []exit.Scheme{exit.HTTP, exit.SOCKS5} {
		fx := newFixture(t)
		shop := fx.AddSite("shop.test", mocknet.Status(http.StatusProxyAuthRequired))
		exits := make([]*mocknet.Exit, 40)
		for i := range exits {
			exits[i] = fx.StartExit(mocknet.ExitConfig{Scheme: scheme})
		}
		fx.startProxy(exits...)
		fx.expectResponse(fx.sendRequest(http.MethodPost, "http://shop.test/", "order"), http.StatusBadGateway, "407")
		if visits := len(shop.Visits()); visits != 1 {
			t.Errorf("through %s exits the POST was sent %d times", scheme, visits)
		}
		fx.expectNoFailures()
		fx.expectNoExitEjected()
	}
}

func TestExitThatRefusesCONNECTStillServesPlainHTTP(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	x := fx.StartExit(mocknet.ExitConfig{})
	x.SetFault(mocknet.RefuseConnect)
	fx.startProxy(x)
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, "Welcome")
	// An upgrade tries CONNECT first, and then the plain way.
	fx.expectResponse(fx.getURL("http://shop.test/", "Connection", "Upgrade", "Upgrade", "websocket"), http.StatusOK, "Welcome")
	fx.expectNoFailures()
}

func TestPOSTRefusedWith407MovesOnWithItsWholeBody(t *testing.T) {
	for _, size := range []int{100, 3 * MaxReplayBody} {
		fx := newFixture(t)
		shop := fx.AddSite("*.shop.test", echoBody)
		exits := fx.StartExits(2)
		// A mock exit reads a body before it refuses; Squid does not.
		proxyErr := exits[0].Spec()
		refused := startRejectingExit(t, &proxyErr)
		fx.startProxy()
		fx.engine.SetExits("main", []exit.Exit{proxyErr, exits[1].Spec()})
		body, posts := strings.Repeat("b", size), 0
		for ; !refused.Load() && posts < 100; posts++ {
			fx.expectResponse(fx.sendRequest(http.MethodPost, fmt.Sprintf("http://s%d.shop.test/", posts), body), http.StatusOK, body)
		}
		if !refused.Load() || len(shop.Visits()) != posts {
			t.Errorf("refused %v; %d visits for %d posts", refused.Load(), len(shop.Visits()), posts)
		}
	}
}

// startRejectingExit points x at a server that responds with 407 without waiting for a request's body.
func startRejectingExit(t *testing.T, x *exit.Exit) *atomic.Bool {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	addr := listener.Addr().(*net.TCPAddr)
	x.Host, x.Port = addr.IP.String(), uint16(addr.Port)
	var refused atomic.Bool
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			refused.Store(true)
			respondWith("HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")(conn, mocknet.Visit{})
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	return &refused
}

func TestPOSTIsNeverSentTwice(t *testing.T) {
	for name, fault := range map[string]mocknet.Fault{"own 503": mocknet.NoRoute, "close": mocknet.CloseOnRequest, "hang": mocknet.HangOnRequest} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.RequestTimeout = 2 * time.Second
			exits := fx.StartExits(2)
			exits[0].SetFault(fault)
			exits[1].SetFault(fault)
			fx.startProxy(exits...)
			r := fx.sendRequest(http.MethodPost, "http://shop.test/", "order")
			if sent := len(exits[0].ReceivedRequests()) + len(exits[1].ReceivedRequests()); sent != 1 || r.StatusCode < 502 || !strings.Contains(r.body, "may have reached") {
				t.Errorf("sent %d times; got %d %q", sent, r.StatusCode, r.body)
			}
		})
	}
}

func TestStaleConnectionIsRedialledWithoutAFailure(t *testing.T) {
	fx := newParallelFixture(t)
	shop := fx.AddSite("shop.test", mocknet.Page)
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, "Welcome")
	fx.waitUntil("the exit has closed the idle connection", func() bool { x.CloseIdle(); return x.OpenCount() == 0 })
	fx.expectResponse(fx.sendRequest(http.MethodPost, "http://shop.test/", "order"), http.StatusOK, "Welcome")

	x.SetFault(mocknet.CloseOnReuse)
	for range 3 {
		r := fx.getURL("http://shop.test/")
		if fx.expectResponse(r, http.StatusOK, "Welcome"); r.Header.Get("Exitvane-Attempts") != "1" {
			t.Errorf("%v", r.Header)
		}
	}
	fx.ClearRecords()
	time.Sleep(100 * time.Millisecond) // The POST takes the idle connection only then.
	fx.sendRequest(http.MethodPost, "http://shop.test/", "order")
	if len(x.ReceivedRequests()) > 1 || len(shop.Visits()) > 1 {
		t.Errorf("the POST was sent again: %v", x.ReceivedRequests())
	}
	fx.expectNoFailures()
}

func TestPageCutBeforeAnyOfItIsDeliveredIsFetchedAgain(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("*.shop.test", mocknet.Page)
	exits := fx.StartExits(2)
	exits[0].SetFault(mocknet.CutAfter(10))
	fx.startProxy(exits...)
	fx.repeatUntilFailure(func(host string) { fx.expectResponse(fx.getURL("http://"+host+"/"), http.StatusOK, "Welcome") })
}

func TestExitThatTruncatesDeliveredBodiesLosesItsTraffic(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, strings.Repeat("x", 200_000)))
	exits := fx.StartExits(4)
	exits[0].SetFault(mocknet.CutAfter(150_000))
	fx.startProxy(exits...)
	truncatedCount := 0
	for i := range 100 {
		response := fx.dialProxy(fmt.Sprintf("GET http://shop.test/%d HTTP/1.0\r\n\r\n", i)).readHead(http.MethodGet)
		if _, err := io.Copy(io.Discard, response.Body); err != nil {
			truncatedCount++
		}
	}
	if truncatedCount > 10 {
		t.Errorf("%d of 100 responses were truncated; round-robin gives 25", truncatedCount)
	}
}

func TestTricklingExitStillDelivers(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	x := fx.StartExit(mocknet.ExitConfig{})
	x.SetFault(mocknet.Trickle(3 * time.Millisecond))
	fx.startProxy(x)
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, "Welcome to shop.test. Your address is "+x.Egress.String())
}

func TestRequestTimeoutIsNamedWithWhetherTheRequestWasSent(t *testing.T) {
	for scheme, expected := range map[exit.Scheme]string{exit.HTTP: "was sent", exit.SOCKS5: "was not sent"} {
		t.Run(expected, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.RequestTimeout, fx.policy.ConnectTimeout = 700*time.Millisecond, time.Hour
			x := fx.StartExit(mocknet.ExitConfig{Scheme: scheme})
			x.SetFault(mocknet.HangOnRequest)
			fx.startProxy(x)
			fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusGatewayTimeout, "request_timeout (700ms); the request "+expected)
		})
	}
}

func TestConnectTimeoutEndsAHungTunnelSetUp(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout, fx.policy.ConnectTimeout, fx.policy.RetryBudget = time.Hour, 200*time.Millisecond, 0
	x := fx.StartExit(mocknet.ExitConfig{})
	x.SetFault(mocknet.HangOnRequest)
	fx.startProxy(x)
	fx.expectResponse(fx.dialProxy("CONNECT shop.test:443 HTTP/1.0\r\n\r\n").readResponse(), http.StatusGatewayTimeout, "connect_timeout")
}

func TestUploadProgressPausesTheClockButAStallDoesNot(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout = time.Second
	fx.AddSite("shop.test", echoBody)
	fx.startProxy(fx.startSOCKSExit())
	const head = "POST http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 30\r\n\r\n"
	stalled, slow := fx.dialProxy(head+"x"), fx.dialProxy(head)
	for range 30 {
		time.Sleep(50 * time.Millisecond)
		slow.writeString("x")
	}
	fx.expectResponse(slow.readResponse(), http.StatusOK, strings.Repeat("x", 30))
	fx.expectResponse(stalled.readResponse(), http.StatusRequestTimeout, "request_timeout")
	fx.expectNoFailures()
}

func TestIdleTimeoutCutsASilentBodyAndAClientThatDoesNotRead(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.IdleTimeout = 300 * time.Millisecond
	fx.AddRawSite("silent.test", func(c net.Conn, v mocknet.Visit) {
		respondWith("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart")(c, v)
		_, _ = io.Copy(io.Discard, c)
	})
	fx.AddRawSite("endless.test", respondEndlessly)
	fx.startProxy(fx.startSOCKSExit())
	if got := fx.dialProxy("GET http://silent.test/ HTTP/1.1\r\nHost: x\r\n\r\n").readUntilClose(); !strings.HasSuffix(got, "\r\n\r\npart") {
		t.Errorf("got %q", got)
	}
	fx.dialProxy("GET http://endless.test/ HTTP/1.1\r\nHost: x\r\n\r\n").readHead(http.MethodGet)
	fx.waitUntilReleased()
}

func respondEndlessly(c net.Conn, _ mocknet.Visit) {
	block := []byte("HTTP/1.1 200 OK\r\n\r\n" + strings.Repeat("x", 1<<16))
	for err := error(nil); err == nil; {
		_, err = c.Write(block)
	}
}

func TestClientDisconnectReleasesItsPermitAndRecordsNoFailure(t *testing.T) {
	for name, request := range map[string]string{
		"waiting":     "GET http://dumb.test/ HTTP/1.1\r\nHost: x\r\n\r\n",
		"uploading":   "POST http://dumb.test/ HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\npart",
		"downloading": "GET http://endless.test/ HTTP/1.1\r\nHost: x\r\n\r\n",
		"tunnelling":  "CONNECT dumb.test:80 HTTP/1.0\r\n\r\nhello",
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.RequestTimeout = time.Hour
			dumb := fx.AddRawSite("dumb.test", func(c net.Conn, _ mocknet.Visit) { _, _ = io.Copy(io.Discard, c) })
			loud := fx.AddRawSite("endless.test", respondEndlessly)
			x := fx.startSOCKSExit()
			fx.startProxy(x)
			w := fx.dialProxy(request)
			fx.waitUntil("the site is reached", func() bool { return len(dumb.Visits())+len(loud.Visits()) > 0 })
			w.Close()
			fx.shared.conns.Close()
			fx.waitUntilReleased()
			fx.waitUntil("the exit's socket is closed", func() bool { return x.OpenCount() == 0 })
			fx.expectNoFailures()
		})
	}
}

func TestStalledRequestIsHedgedAndTheLoserCountsAsFailed(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout = 8 * time.Second // An exit that ignores its check is hedged after a quarter of this.
	shop := fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(3)...)
	shop.BanIf(mocknet.Silence, matchFirstExit())
	fx.expectResponse(fx.dialProxy("GET http://shop.test/ HTTP/1.1\r\nHost: x\r\n\r\n").readResponse(), http.StatusOK, "Welcome")
	if fx.countFailures() == 0 {
		t.Error("the silent pair has no recorded failure")
	}
	fx.waitUntilReleased()
}

func TestRefusedHedgeWaitsForItsSlowSibling(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout = 8 * time.Second
	shop := fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(3)...)
	before := fx.countFailures()
	shop.StartOutage(mocknet.Status(http.StatusForbidden))
	shop.BanIf(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for fx.countFailures() == before && r.Context().Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		_, _ = io.WriteString(w, "slow but true")
	}), matchFirstExit())
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, "slow but true")
}

func TestHungConnectIsHedgedAndContinuesUntilItTimesOut(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout, fx.policy.ConnectTimeout = time.Hour, time.Hour
	fx.AddSite("*.shop.test", nil)
	exits := fx.StartExits(2)
	hung := exits[0]
	hung.SetFault(mocknet.HangOnRequest)
	fx.startProxy(exits...)
	fx.repeatRequests("the hung exit is tried", func() bool { return len(hung.ReceivedRequests()) > 0 },
		func(host string) {
			fx.expectResponse(fx.getURL("https://"+host+"/"), http.StatusOK, exits[1].Egress.String())
		})
	if view, _ := fx.engine.Exit(hung.ID()); hung.OpenCount() == 0 || view.Active == 0 {
		t.Fatalf("the connect did not run on: %+v", view)
	}
	before := fx.countFailures()
	hung.Kill()
	fx.waitUntil("its end is reported", func() bool { return fx.countFailures() > before })
}

func TestTrafficFindsAnExitThatReturns(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout = time.Second
	fx.AddSite("shop.test", nil)
	exits := []*mocknet.Exit{fx.newDownExit(), fx.newDownExit()}
	fx.startProxy(exits...)
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusServiceUnavailable, "")
	exits[1].SetFault(mocknet.Healthy)
	fx.waitUntil("a request is delivered", func() bool { return fx.getURL("http://shop.test/").StatusCode == http.StatusOK })
}

func TestOriginsRetryAfterReachesTheEngine(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Status(http.StatusTooManyRequests, "Retry-After", "600"))
	fx.startProxy(fx.StartExits(1)...)
	fx.expectResponse(fx.getURL("http://shop.test/", "Exitvane-Session", "cart"), http.StatusTooManyRequests, "")
	view, err := fx.engine.Session(api.SessionKey{Name: "cart"})
	if err != nil || time.Until(view.Pins[0].HeldUntil) < 5*time.Minute {
		t.Errorf("%+v, %v", view, err)
	}
}
