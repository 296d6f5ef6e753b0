package proxy

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/h1/nethttp"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// echoHead is a raw site that responds with the request's head as it came.
func echoHead(c net.Conn, _ mocknet.Visit) {
	head := ""
	for in := bufio.NewReader(c); !strings.HasSuffix(head, "\r\n\r\n"); {
		line, err := in.ReadString('\n')
		if head += line; err != nil {
			return
		}
	}
	fmt.Fprintf(c, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(head), head)
}

func TestOriginSeesWhatTheClientSentLessHopByHopHeaders(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("shop.test", echoHead)
	fx.startProxy(fx.startSOCKSExit())
	for sent, expected := range map[string]string{
		"GET http://shop.test/a%2Fb|c?q=%zz& HTTP/1.1\r\nHost: 127.0.0.1\r\nProxy-Connection: keep-alive\r\nExitvane-Session: s\r\n" +
			"Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: Basic dTpw\r\nPragma: no-cache\r\nCookie: a\r\n\r\n": "GET /a%2Fb|c?q=%zz& HTTP/1.1\r\nHost: shop.test\r\nPragma: no-cache\r\nCookie: a\r\n\r\n",
		"GET http://Shop.Test.:81?q HTTP/1.0\r\nPragma: no-cache\r\nCache-Control: no-cache\r\n\r\n":             "GET /?q HTTP/1.1\r\nHost: Shop.Test.:81\r\nPragma: no-cache\r\nCache-Control: no-cache\r\n\r\n",
		"POST http://shop.test HTTP/1.1\r\nHost: shop.test\r\n\r\n":                                              "POST / HTTP/1.1\r\nHost: shop.test\r\n\r\n",
		"OPTIONS http://shop.test HTTP/1.1\r\nHost: shop.test\r\nMax-Forwards: 3\r\n\r\n":                        "OPTIONS * HTTP/1.1\r\nHost: shop.test\r\nMax-Forwards: 2\r\n\r\n",
		"GET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n":       "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n",
		"OPTIONS http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nMax-Forwards: 0\r\nAccept: text/plain\r\n\r\n": "Max-Forwards is 0, so the request ends at this proxy.\n",
	} {
		if got := fx.dialProxy(sent).readResponse().body; got != expected {
			t.Errorf("for %q\n got %q\nexpected %q", sent, got, expected)
		}
	}
}

func TestClientGetsTheOriginsResponseUnchanged(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("shop.test", respondWith("HTTP/1.1 302 Found\r\nLocation: /next|\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nConnection: close, X-Hop\r\n"+
		"X-Hop: 1\r\nExitvane-Action: forged\r\nTransfer-Encoding: chunked\r\n\r\n6\r\n<html>\r\n0\r\nSum: 7\r\n\r\n"))
	x := fx.startSOCKSExit()
	fx.startProxy(x)
	r := fx.getURL("http://shop.test/")
	fx.expectResponse(r, http.StatusFound, "<html>")
	if r.Header.Get("Exitvane-Attempt-Id") == "" || r.Trailer.Get("Sum") != "7" {
		t.Errorf("header %v, trailer %v", r.Header, r.Trailer)
	}
	r.Header.Del("Exitvane-Attempt-Id")
	expected := fmt.Sprintf("map[Exitvane-Attempts:[1] Exitvane-Exit:[%s] Location:[/next|] Set-Cookie:[a b]]", x.ID())
	if got := fmt.Sprint(r.Header); got != expected {
		t.Errorf("got %s\nexpected %s", got, expected)
	}
}

func TestRequestsOnOneConnectionRotateOverPooledConnections(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", nil)
	exits := fx.StartExits(3)
	fx.startProxy(exits...)
	w, seen := fx.dialProxy(""), map[string]bool{}
	for i := 0; i < 30 || len(seen) < len(exits) && i < 2000; i++ {
		w.writeString("GET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n")
		seen[w.readResponse().body] = true
	}
	for _, x := range exits {
		if !seen[x.Egress.String()] || x.AcceptedCount() > 1+int(fx.engine.Status().Hedges) {
			t.Errorf("%s: used %v, on %d connections", x.ID(), seen[x.Egress.String()], x.AcceptedCount())
		}
	}
}

func TestNoRequestFollowsAGETWithABodyOnAnExitsConnection(t *testing.T) {
	fx := newParallelFixture(t)
	var connCount atomic.Int32
	fx.AddRawSite("shop.test", func(conn net.Conn, _ mocknet.Visit) {
		connCount.Add(1)
		for in := bufio.NewReader(conn); skipHead(in) == nil; {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		}
	})
	fx.startProxy(fx.startSOCKSExit())
	for _, body := range []string{"", "GET /smuggled HTTP/1.1\r\nX: ", ""} {
		fx.expectResponse(fx.sendRequest(http.MethodGet, "http://shop.test/", body), http.StatusOK, "")
	}
	if connCount.Load() != 2 {
		t.Errorf("the origin got %d connections, expected 2", connCount.Load())
	}
}

func TestHeadKeepsItsLengthAndTheConnection(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, "12345"))
	fx.startProxy(fx.StartExits(1)...)
	w := fx.dialProxy("HEAD http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\nGET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	if head := w.readHead(http.MethodHead); head.ContentLength != 5 {
		t.Errorf("HEAD got length %d", head.ContentLength)
	}
	fx.expectResponse(w.readResponse(), http.StatusOK, "12345")
}

func TestBodiesStreamBothWaysEvenAsHTML(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("shop.test", func(c net.Conn, _ mocknet.Visit) {
		r, err := http.ReadRequest(bufio.NewReader(c))
		if err != nil {
			return
		}
		_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")
		_, _ = io.Copy(c, r.Body)
		_, _ = io.WriteString(c, r.Trailer.Get("Sum"))
	})
	fx.startProxy(fx.startSOCKSExit())
	w := fx.dialProxy("POST http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n3\r\none\r\n")
	response := w.readHead(http.MethodPost)
	fx.expectInput(response.Body, "one")
	w.writeString("3\r\ntwo\r\n")
	fx.expectInput(response.Body, "two")
	w.writeString("0\r\nSum: 7\r\n\r\n")
	fx.expectResponse(fx.readFullResponse(response), http.StatusOK, "7")
}

func TestLargeBodiesArriveWholeAndAreCounted(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", echoBody)
	fx.startProxy(fx.StartExits(1)...)
	body := strings.Repeat("0123456789abcdef", 3<<16)
	if got := fx.sendRequest(http.MethodPost, "http://shop.test/", body, "Expect", "100-continue"); got.body != body {
		t.Errorf("got %d with %d bytes of %d", got.StatusCode, len(got.body), len(body))
	}
	fx.waitUntilReleased()
	fx.expectUsage(2 * len(body))
}

func TestTruncatedBodyStaysVisiblyTruncated(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RetryBudget = 0
	part := strings.Repeat("x", 100_000)
	fx.AddRawSite("sized.test", respondWith("HTTP/1.1 200 OK\r\nContent-Length: 200000\r\n\r\n"+part))
	fx.AddRawSite("chunked.test", respondWith(fmt.Sprintf("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n", len(part), part)))
	fx.startProxy(fx.startSOCKSExit())
	for _, line := range []string{"http://sized.test/ HTTP/1.1", "http://chunked.test/ HTTP/1.1", "http://chunked.test/ HTTP/1.0"} {
		response, err := http.ReadResponse(fx.dialProxy("GET "+line+"\r\nHost: x\r\n\r\n").in, nil)
		if err == nil {
			_, err = io.ReadAll(response.Body)
		}
		if err == nil {
			t.Errorf("%s seemed whole", line)
		}
	}
}

func TestBlocksAreRetriedOnAnotherExit(t *testing.T) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, _ = io.WriteString(zip, "<html><script>window._cf_chl_opt={};</script></html>")
	zip.Close()
	for name, ban := range map[string]http.Handler{
		"403":       mocknet.Status(http.StatusForbidden),
		"challenge": mocknet.Challenge,
		"compressed challenge": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/html")
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(packed.Bytes())
		}),
		"the handler's block_if": mocknet.Status(http.StatusOK, "X-Bot", "yes"),
		"the origin's block_if":  mocknet.HTML(http.StatusOK, "<p>unusual traffic"),
		"reset":                  mocknet.Reset,
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.config.Blocks.BlockIf = []blockrule.Rule{{Header: &blockrule.HeaderRule{Name: "X-Bot"}}}
			fx.config.Origins = []Origin{{Hosts: []string{"shop.test", "*.shop.test"}, Blocks: classify.Config{BlockIf: []blockrule.Rule{{Body: "unusual traffic"}}}}}
			fx.AddSite("www.shop.test", mocknet.Page).BanIf(ban, matchFirstExit())
			fx.startProxy(fx.StartExits(2)...)
			r := fx.getURL("http://www.shop.test/")
			fx.expectResponse(r, http.StatusOK, "Welcome")
			if _, err := fx.engine.Origin("shop.test"); err != nil || r.Header.Get("Exitvane-Attempts") != "2" {
				t.Errorf("origin: %v; header %v", err, r.Header)
			}
		})
	}
}

func TestOutOfAttemptsTheClientGetsTheLastRealResponse(t *testing.T) {
	for _, size := range []int{10, 500_000} {
		for _, exits := range []int{1, 2} {
			t.Run(fmt.Sprint(size, " bytes, ", exits, " exits"), func(t *testing.T) {
				fx := newParallelFixture(t)
				page := strings.Repeat("n", size) + "o"
				shop := fx.AddSite("shop.test", nil)
				shop.StartOutage(mocknet.Reset)
				shop.BanIf(mocknet.HTML(http.StatusForbidden, page), matchFirstExit())
				fx.startProxy(fx.StartExits(exits)...)
				fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusForbidden, page)
			})
		}
	}
}

func TestOnlyRetryMethodsWithSmallBodiesAreSentAgain(t *testing.T) {
	for _, c := range []struct {
		name, method string
		listed       []string
		size, status int
	}{
		{"POST by default", http.MethodPost, nil, 10, http.StatusServiceUnavailable},
		{"POST when listed", http.MethodPost, []string{"POST"}, MaxReplayBody, http.StatusOK},
		{"POST too large", http.MethodPost, []string{"POST"}, MaxReplayBody + 1, http.StatusServiceUnavailable},
		{"GET when not listed", http.MethodGet, []string{"POST"}, 0, http.StatusServiceUnavailable},
	} {
		t.Run(c.name, func(t *testing.T) {
			fx := newParallelFixture(t)
			if c.listed != nil {
				fx.policy.RetryMethods = c.listed
			}
			shop := fx.AddSite("shop.test", echoBody)
			shop.BanIf(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				w.WriteHeader(http.StatusServiceUnavailable)
			}), matchFirstExit())
			fx.startProxy(fx.StartExits(2)...)
			body := strings.Repeat("b", c.size)
			r := fx.sendRequest(c.method, "http://shop.test/", body)
			if r.StatusCode != c.status || c.status == http.StatusOK && r.body != body || c.status != http.StatusOK && len(shop.Visits()) != 1 {
				t.Errorf("got %d with %d bytes after %d visits", r.StatusCode, len(r.body), len(shop.Visits()))
			}
		})
	}
}

func TestWebSocketUpgradesThroughAnyExit(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("chat.test", upgradingEcho)
	for _, x := range []*mocknet.Exit{fx.StartExit(mocknet.ExitConfig{}), fx.startSOCKSExit()} {
		if fx.proxy == nil {
			fx.startProxy()
		}
		fx.setExits("main", x)
		w := fx.dialProxy("GET http://chat.test/ws HTTP/1.1\r\nHost: chat.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n")
		response := w.readHead(http.MethodGet)
		if response.StatusCode != http.StatusSwitchingProtocols || response.Header.Get("Upgrade") != "websocket" || response.Header.Get("Exitvane-Exit") != string(x.ID()) {
			t.Fatalf("got %s %v", response.Status, response.Header)
		}
		w.expectInput("welcome")
		w.writeString("ping")
		w.expectInput("ping")
		w.Close()
		fx.waitUntilReleased()
	}
}

// upgradingEcho switches protocols, greets in the same write, and then echoes.
var upgradingEcho = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nwelcome", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered.Reader)
})

func TestAbsoluteHTTPSURLIsFetchedOverTLS(t *testing.T) {
	fx := newParallelFixture(t)
	shop := fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(1)...)
	fx.expectResponse(fx.dialProxy("GET https://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n").readResponse(), http.StatusOK, "Welcome")
	if v := shop.Visits()[0]; v.Port != 443 || v.Proto != "HTTP/2.0" {
		t.Errorf("the site saw %+v", v)
	}
}

// newHTTP2Client speaks HTTP/2 to the proxy, whatever the URL.
func (fx *fixture) newHTTP2Client() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", fx.addr) }
	transport.Protocols.SetUnencryptedHTTP2(true)
	fx.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestHTTP2ClientsAreProxiedButOwnSiteIsNot(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", echoBody)
	fx.startProxy(fx.StartExits(1)...)
	client := fx.newHTTP2Client()
	fx.expectResponse(fx.doRequest(client, http.MethodPost, "http://shop.test/", strings.NewReader("hello")), http.StatusOK, "hello")
	fx.expectResponse(fx.doRequest(client, http.MethodGet, "http://"+fx.addr+"/", nil), http.StatusTeapot, "")
	fx.expectResponse(fx.dialProxy("GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n").readResponse(), http.StatusTeapot, "")
}

func TestHTTP2MethodThatIsNotATokenReachesNoExit(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", echoBody)
	fx.startProxy(fx.StartExits(1)...)
	for method, expected := range map[string]int{"PURGE": http.StatusOK, "GET http://other.test/?": http.StatusBadRequest, "GET\t": http.StatusBadRequest} {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Method, request.Host, request.ProtoMajor, request.RemoteAddr = method, "shop.test", 2, "127.0.0.1:1"
		recorder := httptest.NewRecorder()
		if nethttp.CallHandler(fx.serveRequest, recorder, request); recorder.Code != expected {
			t.Errorf("method %q got status %d, expected %d", method, recorder.Code, expected)
		}
	}
	if attempts := fx.engine.Status().Counts.Attempts; attempts != 1 {
		t.Errorf("%d attempts were made, expected 1", attempts)
	}
}

// spentBudgetStore reports 90% of each budget as used.
type spentBudgetStore struct{}

func (spentBudgetStore) Nodes() int           { return 1 }
func (spentBudgetStore) Sync(context.Context) {}
func (spentBudgetStore) Charge(_ string, budgets usage.Budgets, _ uint64) []api.Budget {
	return []api.Budget{{Bytes: budgets.Month, Used: budgets.Month / 10 * 9}}
}

func TestLoggedWebSocketDoesNotDelayItsUsersRequestsNearTheBudget(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("chat.test", upgradingEcho)
	fx.AddSite("shop.test", nil)
	fx.policy.RequestTimeout = time.Hour
	fx.config.Accounts.Store = spentBudgetStore{}
	fx.config.Limits = map[string]usage.Limits{"": {Budgets: usage.Budgets{Month: 500_000}}}
	fx.config.HoldTunnels, fx.served = true, make(chan Served, 2)
	fx.startProxy(fx.StartExits(1)...)
	w := fx.dialProxy("GET http://chat.test/ws HTTP/1.1\r\nHost: chat.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	w.readHead(http.MethodGet)
	message := strings.Repeat("x", 20_000)
	w.writeString(message)
	w.expectInput("welcome" + message)
	fx.expectResponse(fx.dialProxy("GET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n").readResponse(), http.StatusOK, "")
}
