package mocknet_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/sim"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var get = mocknettest.Get

func TestSitesSeeTheExitOverEveryScheme(t *testing.T) {
	w := mocknettest.New(t)
	shop := w.AddSite("*.shop.test", nil)
	for _, scheme := range []exit.Scheme{exit.HTTP, exit.HTTPS, exit.SOCKS5} {
		x := w.StartExit(mocknet.ExitConfig{Scheme: scheme, User: "u@x", Password: "p:w"})
		for url, proto := range map[string]string{"http://www.shop.test/a%2Fb?c": "HTTP/1.1", "https://www.shop.test/a%2Fb?c": "HTTP/2.0"} {
			_, body := get(t, w.NewClient(x.URL()), url)
			visits := shop.Visits()
			v := visits[len(visits)-1]
			if body != x.Egress.String() || v.Exit != x || v.Proto != proto || v.URI != "/a%2Fb?c" || v.Header.Get("Proxy-Authorization") != "" {
				t.Errorf("%s by %s: body %q, visit %+v", url, scheme, body, v)
			}
		}
		if got := x.ReceivedRequests(); len(got) != 2 || got[0].User != "u@x" || got[0].Password != "p:w" || got[0].Host != "www.shop.test" {
			t.Errorf("%s received %+v", scheme, got)
		}
		if _, err := w.NewClient(strings.Replace(x.URL(), "p%3Aw", "wrong", 1)).Get("https://www.shop.test/"); err == nil {
			t.Errorf("%s took a wrong password", scheme)
		}
	}
}

func serveRawConn(t *testing.T, x *mocknet.Exit, sent string) string {
	t.Helper()
	c, err := net.Dial("tcp", x.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	fmt.Fprint(c, sent)
	_ = c.(*net.TCPConn).CloseWrite()
	got, _ := io.ReadAll(c)
	return string(got)
}

func TestRawSitesGetEarlyBytesAndHalfClose(t *testing.T) {
	w := mocknettest.New(t)
	w.AddRawSite("echo.test", mocknet.EchoBytes)
	w.AddRawSite("203.0.113.9", mocknet.EchoBytes)
	for _, c := range []struct {
		scheme         exit.Scheme
		sent, expected string
	}{
		{exit.SOCKS4, "\x04\x01\x00\x07\xcb\x00\x71\x09\x00hi", "\x00\x5a\x00\x00\x00\x00\x00\x00hi"},
		{exit.SOCKS4A, "\x04\x01\x00\x07\x00\x00\x00\x01\x00echo.test\x00hi", "\x00\x5a\x00\x00\x00\x00\x00\x00hi"},
		{exit.HTTP, "CONNECT echo.test:7 HTTP/1.0\r\n\r\nhi", "HTTP/1.1 200 Connection established\r\n\r\nhi"},
		{exit.HTTP, "GET http://echo.test/| HTTP/1.1\r\nHost: echo.test\r\n\r\n", "GET /| HTTP/1.1\r\nHost: echo.test\r\n\r\n"},
	} {
		if got := serveRawConn(t, w.StartExit(mocknet.ExitConfig{Scheme: c.scheme}), c.sent); got != c.expected {
			t.Errorf("%s: %q gave %q", c.scheme, c.sent, got)
		}
	}
}

func TestExitsReachNothingButTheirWorldsSites(t *testing.T) {
	w, other := mocknettest.New(t), mocknettest.New(t)
	outside := other.AddSite("outside.test", nil)
	response, _ := get(t, w.NewClient(w.StartExits(1)[0].URL()), "http://"+outside.Listen())
	if response.StatusCode != http.StatusServiceUnavailable || len(outside.Visits()) != 0 {
		t.Errorf("status %d, %d visits", response.StatusCode, len(outside.Visits()))
	}
}

func TestEachFaultSpoilsRequestsUntilItIsLifted(t *testing.T) {
	faults := map[string]mocknet.Fault{
		"hang on accept": mocknet.HangOnAccept, "close on accept": mocknet.CloseOnAccept, "hang": mocknet.HangOnRequest,
		"close": mocknet.CloseOnRequest, "hang in tunnel": mocknet.HangInTunnel, "reset": mocknet.ResetInTunnel,
		"garbage": mocknet.Garbage, "000": mocknet.Status000, "407": mocknet.DenyLogin, "quota": mocknet.QuotaSpent,
		"cut": mocknet.CutAfter(3), "stall": mocknet.StallAfter(3), "trickle": mocknet.Trickle(time.Second), "delay": mocknet.Delay(time.Minute),
	}
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for _, scheme := range []exit.Scheme{exit.HTTP, exit.SOCKS5} {
				for _, url := range []string{"http://shop.test", "https://shop.test"} {
					x := w.StartExit(mocknet.ExitConfig{Scheme: scheme})
					x.SetFault(fault)
					client := w.NewClient(x.URL())
					client.Timeout = 50 * time.Millisecond
					if response, err := client.Get(url); err == nil {
						if _, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
							t.Errorf("%s by %s was served", url, scheme)
						}
					}
					x.SetFault(mocknet.Healthy)
					if _, body := get(t, w.NewClient(x.URL()), url); body != x.Egress.String() {
						t.Errorf("%s by %s afterwards: %q", url, scheme, body)
					}
				}
			}
		})
	}
}

func TestRefusedConnectLeavesTheSocketOpenForPlainRequests(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	x := w.StartExits(1)[0]
	x.SetFault(mocknet.RefuseConnect)
	got := serveRawConn(t, x, "CONNECT shop.test:80 HTTP/1.1\r\n\r\nGET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	if !strings.HasPrefix(got, "HTTP/1.1 403") || !strings.HasSuffix(got, x.Egress.String()) {
		t.Errorf("got %q", got)
	}
	mocknettest.WaitUntil(t, "the exit has seen the close", func() bool { return x.OpenCount() == 0 })
}

func TestFalseCertificateFailsVerificationForItsHostsOnly(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("*.test", nil)
	x := w.StartExits(1)[0]
	x.SetFault(mocknet.FalseCertificate.ForHosts("bank.test"))
	_, err := w.NewClient(x.URL()).Get("https://bank.test")
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
		t.Errorf("error %v", err)
	}
	get(t, w.NewClient(x.URL()), "https://shop.test")
}

func TestExitsDieReturnAndCloseIdleConnections(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	x := w.StartExits(1)[0]
	x.Kill()
	if _, err := w.NewClient(x.URL()).Get("http://shop.test"); err == nil {
		t.Fatal("a dead exit served")
	}
	x.Revive()
	c, err := net.Dial("tcp", x.Addr())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	fmt.Fprint(c, "HEAD http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	if line, _ := bufio.NewReader(c).ReadString('\n'); !strings.Contains(line, "200") {
		t.Fatalf("revived exit responded with %q", line)
	}
	mocknettest.WaitUntil(t, "the idle connection is closed", func() bool { x.CloseIdle(); return x.OpenCount() == 0 })
}

func TestBansMeetOnlyTheirExitsAndLift(t *testing.T) {
	w := mocknettest.New(t)
	shop, xs := w.AddSite("shop.test", nil), w.StartExits(2)
	lift := shop.BanRange(mocknet.Status(403), exit.Range(xs[0].Egress))
	for i, expected := range []int{403, 200} {
		if response, _ := get(t, w.NewClient(xs[i].URL()), "https://shop.test"); response.StatusCode != expected {
			t.Errorf("exit %d: status %d, expected %d", i, response.StatusCode, expected)
		}
	}
	lift()
	shop.Ban(mocknet.Reset, xs[1])
	for _, url := range []string{"http://shop.test", "https://shop.test"} {
		if response, _ := get(t, w.NewClient(xs[0].URL()), url); response.StatusCode != http.StatusOK {
			t.Errorf("after the lift: status %d", response.StatusCode)
		}
		if _, err := w.NewClient(xs[1].URL()).Get(url); err == nil {
			t.Errorf("%s was not reset", url)
		}
	}
}

func TestSimulatedSitesApplyTheirModel(t *testing.T) {
	w := mocknettest.New(t)
	exits := w.StartExits(2)
	model := sim.New(&sim.Scenario{Exits: sim.ExitConfig{Count: 2}, Origins: []sim.OriginConfig{
		{Host: "quota.test", Quota: &sim.Quota{Hits: 2, Window: 1000}, BanAs: "429"},
		{Host: "reset.test", FixedBans: []sim.FixedBan{{First: 1, Last: 1}}, BanAs: sim.Reset},
	}}, 1)
	w.AddSimulatedSites(model, func(v mocknet.Visit) int { return slices.Index(exits, v.Exit) })
	var statuses []int
	for _, i := range []int{0, 0, 0, 1} {
		response, _ := get(t, w.NewClient(exits[i].URL()), "http://quota.test/item")
		statuses = append(statuses, response.StatusCode)
	}
	if expected := []int{200, 200, 429, 200}; !slices.Equal(statuses, expected) {
		t.Errorf("statuses %v, expected %v", statuses, expected)
	}
	get(t, w.NewClient(exits[0].URL()), "https://reset.test/")
	if _, err := w.NewClient(exits[1].URL()).Get("https://reset.test/"); err == nil {
		t.Error("the banned exit was not reset")
	}
}

func TestGatewayKeepsAnAddressPerIdentity(t *testing.T) {
	w := mocknettest.New(t)
	shop := w.AddSite("shop.test", nil)
	see := func(e exit.Exit) (netip.Addr, string) {
		t.Helper()
		if response, _ := get(t, w.NewClient(fmt.Sprintf("http://%s:%s@%s", e.User, e.Password, e.Addr())), "http://shop.test"); response.StatusCode != http.StatusOK {
			t.Fatalf("user %s: status %d", e.User, response.StatusCode)
		}
		v := shop.Visits()[len(shop.Visits())-1]
		return v.Egress, v.Country
	}
	same := func(a, b exit.Exit) bool {
		first, _ := see(a)
		second, _ := see(b)
		return first == second
	}
	const id = exit.FirstToken
	byID := w.StartGateway(mocknet.GatewayConfig{User: "u-cc-{COUNTRY}-sessid-{id}", Password: "p"}).Spec()
	byPort := w.StartGateway(mocknet.GatewayConfig{Ports: 3}).Spec()
	for _, g := range []exit.Gateway{byID, byPort} {
		if !same(g.GenerateExit(id, ""), g.GenerateExit(id, "")) || same(g.GenerateExit(id, ""), g.GenerateExit(id+1, "")) {
			t.Errorf("%s does not keep one address per identity", g.ID())
		}
	}
	if _, country := see(byID.GenerateExit(id, "de")); country != "de" {
		t.Errorf("country %q", country)
	}
	for _, config := range []mocknet.GatewayConfig{{Rotating: true}, {User: "{id}", Lifetime: time.Nanosecond}} {
		if e := w.StartGateway(config).Spec().GenerateExit(id, ""); same(e, e) {
			t.Errorf("%+v kept its address", config)
		}
	}
}
