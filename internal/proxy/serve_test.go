package proxy

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

func (fx *fixture) postFeedback(user, body string, header ...string) fullResponse {
	fx.t.Helper()
	header = append(header, "Content-Type", "application/json; charset=utf-8")
	return fx.doRequest(fx.newClient(user), http.MethodPost, "http://exitvane.internal/feedback", strings.NewReader(body), header...)
}

func TestRefusedRequestsReachNoExit(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.Access = access.Config{Ports: []int{80, 443}, ACL: []config.ACLRule{{Deny: []string{"*.denied.test"}}}}
	fx.config.IsOwn = func(host string, _ uint16) bool { return host == "own.test" }
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	for request, status := range map[string]int{
		"CONNECT shop.test:25 HTTP/1.0":                          http.StatusForbidden,
		"CONNECT shop.test HTTP/1.0":                             http.StatusBadRequest,
		"CONNECT shop.test:99999 HTTP/1.0":                       http.StatusBadRequest,
		"CONNECT " + fx.addr + " HTTP/1.0":                       http.StatusForbidden,
		"GET http://WWW.Denied.Test./ HTTP/1.0":                  http.StatusForbidden,
		"GET http://own.test/ HTTP/1.0":                          http.StatusForbidden,
		"GET ftp://shop.test/ HTTP/1.0":                          http.StatusBadRequest,
		"GET http://shop.test/ HTTP/1.0\r\nExitvane-Country: fr": http.StatusBadRequest,
		"GET http://exitvane.internal/ca.pem HTTP/1.0":           http.StatusNotFound,
	} {
		r := fx.dialProxy(request + "\r\n\r\n").readResponse()
		if r.StatusCode != status || !strings.HasPrefix(r.Header.Get("Proxy-Status"), "exitvane; error=") || strings.Count(r.body, "\n") != 1 {
			t.Errorf("%s: got %d %q %v, expected %d", request, r.StatusCode, r.body, r.Header, status)
		}
	}
	if x.AcceptedCount() > 0 {
		t.Errorf("the exit received %v", x.ReceivedRequests())
	}
}

func TestRequireSessionChallengesOnTheSameConnection(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.Access.RequireSession = true
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.startProxy(fx.StartExits(1)...)
	const connect = "CONNECT echo.test:7 HTTP/1.1\r\nHost: echo.test:7\r\n"
	w := fx.dialProxy(connect + "\r\n")
	r := w.readResponse()
	if fx.expectResponse(r, http.StatusProxyAuthRequired, "session"); r.Header.Get("Proxy-Authenticate") != `Basic realm="exitvane", charset="UTF-8"` {
		t.Errorf("%v", r.Header)
	}
	w.writeString(connect + "Proxy-Authorization: Basic c2Vzc2lvbi1hOg==\r\n\r\nhi") // session-a, with an empty password
	w.readHead(http.MethodConnect)
	w.expectInput("hi")
}

func TestSessionKeepsItsExitAndUserAgentHoweverItIsNamed(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.UserAgents = []string{"one", "two", "three"}
	shop := fx.AddSite("shop.test", nil)
	fx.startProxy(fx.StartExits(8)...)
	pin := fx.getURL("http://shop.test/", "Exitvane-Session", "my-cart")
	for range 5 {
		for _, url := range []string{"http://shop.test/", "https://shop.test/"} {
			fx.expectResponse(fx.doRequest(fx.newClient("session-my-cart"), http.MethodGet, url, nil), http.StatusOK, pin.body)
		}
	}
	agent := shop.Visits()[0].Header.Get("User-Agent")
	if !slices.Contains(fx.config.UserAgents, agent) || shop.Visits()[1].Header.Get("User-Agent") != agent || pin.Header.Get("Exitvane-Action") != "KEEP" {
		t.Errorf("user agent %q, then %v; response %v", agent, shop.Visits()[1].Header, pin.Header)
	}
	fx.ClearRecords()
	if fx.getURL("http://shop.test/", "User-Agent", "mine"); shop.Visits()[0].Header.Get("User-Agent") != "mine" {
		t.Error("rotating traffic lost its user agent")
	}
}

func TestSessionGetsItsBlockWithoutARetry(t *testing.T) {
	fx := newParallelFixture(t)
	fx.served = make(chan Served, 1)
	shop := fx.AddSite("shop.test", mocknet.Status(http.StatusForbidden))
	fx.startProxy(fx.StartExits(3)...)
	r := fx.getURL("http://shop.test/", "Exitvane-Session", "cart")
	fx.expectResponse(r, http.StatusForbidden, "")
	expected := Served{Session: "cart", Origin: "shop.test", Exit: shop.Visits()[0].Exit.ID(), Attempts: 1, Verdict: outcome.Blocked, Action: api.RetrySame}
	if got := <-fx.served; got != expected || len(shop.Visits()) != 1 || r.Header.Get("Exitvane-Action") != "RETRY_SAME" {
		t.Errorf("served %+v after %d visits, with %v", got, len(shop.Visits()), r.Header)
	}
}

func TestSelectorsNarrowTheChoice(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.Pools = []string{"main", "spare"}
	fx.AddSite("shop.test", nil)
	german, spare := fx.StartExit(mocknet.ExitConfig{Country: "de"}), fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy()
	labelled := german.Spec()
	labelled.Country = "de"
	fx.engine.SetExits("main", []exit.Exit{labelled, fx.StartExits(1)[0].Spec(), fx.StartExits(1)[0].Spec()})
	fx.setExits("spare", spare)
	for range 5 {
		fx.expectResponse(fx.getURL("http://shop.test/", "Exitvane-Country", "DE"), http.StatusOK, german.Egress.String())
		fx.expectResponse(fx.doRequest(fx.newClient("pool-spare"), http.MethodGet, "https://shop.test/", nil), http.StatusOK, spare.Egress.String())
	}
}

func TestAttemptIDIsPrivateToItsUserAndReachesItsPair(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.Access.Users = []config.User{{Name: "ann", Password: "a"}, {Name: "bob", Password: "b"}}
	fx.AddSite("shop.test", nil)
	fx.startProxy(fx.StartExits(3)...)
	r := fx.doRequest(fx.newClient("ann:a"), http.MethodGet, "http://shop.test/", nil)
	id, used := r.Header.Get("Exitvane-Attempt-Id"), r.Header.Get("Exitvane-Exit")
	report := func(id, url string) string { return fmt.Sprintf(`{"attempt": %q, "url": %q, "status": 403}`, id, url) }

	fx.expectResponse(fx.postFeedback("", report(id, "")), http.StatusProxyAuthRequired, "")
	fx.expectResponse(fx.postFeedback("bob:b", report(id, "")), http.StatusNotFound, "unknown")
	fx.expectResponse(fx.postFeedback("ann:a", report(id[4:], "")), http.StatusNotFound, "unknown")
	fx.expectResponse(fx.postFeedback("ann:a", report(id, "https://other.test/")), http.StatusBadRequest, "other.test")
	fx.expectResponse(fx.postFeedback("ann:a", report(id, "https://shop.test/100%")), http.StatusOK, fmt.Sprintf(`"exit":%q,"origin":"shop.test","verdict":"blocked"`, used))
}

func TestSlotFeedbackWorksThroughATunnelToo(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", nil)
	fx.startProxy(fx.StartExits(3)...)
	before := fx.doRequest(fx.newClient("slot-7"), http.MethodGet, "https://shop.test/", nil).body
	w, _ := fx.openTunnel("exitvane.internal:80")
	const body = `{"slot": "7", "url": "https://shop.test/a", "blocked": true, "retry_after": "30"}`
	request := "POST /feedback HTTP/1.1\r\nHost: exitvane.internal\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	fx.expectResponse(fx.roundTrip(w, fmt.Sprintf(request, len(body), body)), http.StatusOK, `"action"`)
	if after := fx.doRequest(fx.newClient("slot-7"), http.MethodGet, "https://shop.test/", nil).body; after == before {
		t.Errorf("the slot stayed on %s", before)
	}
}

func TestBadFeedbackIsRefusedWithItsCause(t *testing.T) {
	fx := newParallelFixture(t)
	fx.startProxy(fx.StartExits(1)...)
	const good = `{"slot": "a", "url": "https://shop.test/", "status": 403}`
	fx.expectResponse(fx.postFeedback("", good), http.StatusNotFound, "slot")
	fx.expectResponse(fx.postFeedback("", good, "Origin", "https://page.test"), http.StatusForbidden, "Origin")
	fx.expectResponse(fx.sendRequest(http.MethodPost, "http://exitvane.internal/feedback", good, "Content-Type", "text/plain"), http.StatusUnsupportedMediaType, "application/json")
	fx.expectResponse(fx.getURL("http://exitvane.internal/feedback"), http.StatusMethodNotAllowed, "POST")
	fx.expectResponse(fx.postFeedback("", good+strings.Repeat(" ", MaxFeedback)), http.StatusRequestEntityTooLarge, "limited")
	for body, cause := range map[string]string{
		`[]`:                                "JSON object",
		good + good:                         "one JSON object",
		`{"sesion": "a"}`:                   "sesion",
		`{"status": "403"}`:                 "status cannot be",
		`{"slot": "a", "session": "b"}`:     "exactly one",
		`{"slot": "a", "status": 403}`:      "url",
		`{"slot": "a", "url": "shop.test"}`: "needs a status",
		`{"slot": "a", "url": "shop.test", "status": 42}`:       "42",
		`{"slot": "a", "url": "http://", "status": 403}`:        "url is not valid",
		`{"slot": "a", "url": "shop.test", "retry_after": "x"}`: "retry_after",
	} {
		fx.expectResponse(fx.postFeedback("", body), http.StatusBadRequest, cause)
	}
}

func TestResolveFollowsOriginBlocks(t *testing.T) {
	fx := newParallelFixture(t)
	strict := policy.Default()
	fx.config.Issuer, fx.config.Inspects = mocknet.NewIssuer(), access.Pattern("*.api.shop.example").Match
	fx.config.Origins = []Origin{
		{Hosts: []string{"Shop.Example", "*.shop.example"}, Policy: strict},
		{Hosts: []string{"*.api.shop.example"}},
	}
	fx.startProxy()
	for url, expected := range map[string]engine.Request{
		"http://a.b.shop.example./p?q":     {Origin: "shop.example", Target: "/p?q", Policy: strict, Site: "shop.example"},
		"https://v1.api.shop.example/p":    {Origin: "*.api.shop.example", Target: "/p", Policy: fx.policy, Site: "shop.example"},
		"http://shop.example/p#top":        {Origin: "shop.example", Target: "/p", Policy: strict, Site: "shop.example"},
		"v1.api.shop.example/?to=http://a": {Origin: "*.api.shop.example", Target: "/?to=http://a", Policy: fx.policy, Site: "shop.example"},
		"www.other.co.uk":                  {Origin: "www.other.co.uk", Target: "www.other.co.uk:443", Policy: fx.policy, Site: "other.co.uk", Tunnel: true},
	} {
		expected.Pool, expected.User, expected.Session, expected.Replayable = "main", "ann", "cart", true
		expected.Pools = []string{"main"}
		if got, err := fx.proxy.ResolveRequest(url, access.Client{Session: "cart", User: "ann"}); err != nil || !reflect.DeepEqual(got, expected) {
			t.Errorf("%s: got %+v, %v\nexpected %+v", url, got, err, expected)
		}
	}
	fx.config.Origins[1].Hosts = []string{"shop.example"}
	if _, err := New(fx.shared, fx.config); err == nil || !strings.Contains(err.Error(), "already in origin") {
		t.Errorf("a host in two blocks gave %v", err)
	}
}

func TestHTTP2OverTLSIsAProxyRequestOnlyForAnotherHost(t *testing.T) {
	for host, expected := range map[string]bool{"proxy.example": false, "Proxy.Example:8443": false, "shop.example": true} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Host, r.ProtoMajor, r.TLS = host, 2, &tls.ConnectionState{ServerName: "proxy.example"}
		if IsProxyRequest(r) != expected {
			t.Errorf("%s: got %v", host, !expected)
		}
	}
}

func TestGatewaySessionIsToldWhenItsPinExpires(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", nil)
	gateway := fx.StartGateway(mocknet.GatewayConfig{User: "u-{id}", Password: "p", Lifetime: time.Hour})
	fx.startProxy()
	fx.engine.SetPools([]engine.Pool{{Name: "main", Policy: fx.policy, Gateways: []exit.Gateway{gateway.Spec()}}})
	r := fx.getURL("http://shop.test/", "Exitvane-Session", "cart")
	expires, err := http.ParseTime(r.Header.Get("Exitvane-Pin-Expires"))
	if left := time.Until(expires); err != nil || left < 30*time.Minute || left > time.Hour {
		t.Errorf("%v, %v", r.Header, err)
	}
}
