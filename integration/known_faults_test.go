package integration_test

// Each test here is a fault that another rotating proxy has shipped.

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// newFixture is a fixture for a test that makes its own exits. It has no proxy until start.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	w := mocknettest.New(t)
	return &fixture{T: t, world: w, site: w.AddSite("shop.test", nil), other: w.AddSite("news.test", nil), caFile: mocknettest.WriteCAFile(t, w)}
}

// startProxy runs a Caddy with a list of exits and further lines for the handler.
func (s *fixture) startProxy(list string, config ...string) {
	s.Helper()
	c := harness.New(s)
	c.Start(harness.FormatSite("", "exits "+c.WriteFile("proxies.txt", list)+"\n"+s.expandConfig(strings.Join(config, "\n"))))
	s.proxy, s.admin = c.Addr, c.AdminAddr
}

func TestLinesThatDifferOnlyInThePasswordAreSeparateExits(t *testing.T) {
	s := newFixture(t)
	gateway := s.world.StartGateway(mocknet.GatewayConfig{User: "buyer", Password: "pass-{id}"})
	var list string
	for i := range 3 {
		list += fmt.Sprintf("%s:buyer:pass-1000000%d\n", gateway.Addr(), i)
	}
	s.startProxy(list)
	seen := map[string]int{}
	for _, response := range s.fetchPages("", s.site, 12) {
		seen[response.Body]++
	}
	if len(seen) != 3 {
		t.Fatalf("three lines gave the addresses %v", seen)
	}
	banned := gateway.Addresses()[0]
	s.site.BanIf(forbidden, func(v mocknet.Visit) bool { return v.Egress == banned })
	clear(seen)
	for _, response := range s.fetchPages("", s.site, 20) {
		s.expectStatus(response, http.StatusOK)
		seen[response.Body]++
	}
	// The rate limiter may recheck a blocked address once, to tell a quota from a stray failure.
	if blockCount := countBlocks(s.site); len(seen) != 2 || blockCount < 1 || blockCount > 2 {
		t.Fatalf("with one of three blocked, %d attempts were refused and the others served %v", countBlocks(s.site), seen)
	}
}

func TestCredentialsReachTheExitAsTheyWereMeant(t *testing.T) {
	s := newFixture(t)
	s.exits = []*mocknet.Exit{
		s.world.StartExit(mocknet.ExitConfig{User: "u", Password: "p@ss"}),
		s.world.StartExit(mocknet.ExitConfig{User: "u", Password: "a:b"}),
		s.world.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5, User: "name@example.com", Password: "pw"}),
	}
	s.startProxy(fmt.Sprintf("http://u:p%%40ss@%s\n%s:u:a:b\nsocks5://name@example.com:pw@%s\n", s.exits[0].Addr(), s.exits[1].Addr(), s.exits[2].Addr()))
	for _, scheme := range []string{"http", "https"} {
		served := map[*mocknet.Exit]bool{}
		harness.WaitUntil(t, "each exit to carry "+scheme, func() bool {
			served[s.findExit(s.get("", s.newPageURL(scheme, s.site)))] = true
			return len(served) == len(s.exits)
		})
	}
	for _, x := range s.exits {
		for _, actual := range x.ReceivedRequests() {
			if actual.User != x.User || actual.Password != x.Password {
				t.Errorf("%s came with %q and %q, expected %q and %q", actual.Method, actual.User, actual.Password, x.User, x.Password)
			}
		}
	}
}

func TestConnectToAnIPv6LiteralReachesTheExitIntact(t *testing.T) {
	s := newFixture(t)
	const target = "[2001:db8::1]:8443" // A mock exit dials nothing.
	s.world.AddSite("2001:db8::1", nil)
	s.exits = []*mocknet.Exit{s.world.StartExit(mocknet.ExitConfig{}), s.world.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5})}
	s.startProxy(mocknet.FormatList(s.exits...))
	served := map[*mocknet.Exit]bool{}
	harness.WaitUntil(t, "each exit to carry a tunnel", func() bool {
		served[s.findExit(s.get("", "https://"+target+"/"))] = true
		return len(served) == len(s.exits)
	})
	for _, x := range s.exits {
		if actual := x.ReceivedRequests()[0].Target; actual != target {
			t.Errorf("the %s exit was asked for %s", x.Scheme, actual)
		}
	}
}

// newSkippedExitCase is a test case in which one of two exits has a fault that no client may notice.
func newSkippedExitCase(name, scheme string, fault mocknet.Fault) testCase {
	return testCase{name: name + " on " + scheme, exits: 2, policy: "connect_timeout 2s", run: func(s *fixture) {
		broken := s.exits[0]
		broken.SetFault(fault)
		harness.WaitUntil(s, "the fault to be met and charged", func() bool {
			if s.findExit(s.get("", s.newPageURL(scheme, s.site))) == broken {
				s.Fatal("the broken exit served")
			}
			var view api.Exit
			s.getAdminJSON("exits/"+string(broken.ID()), &view)
			return view.Bad > 0 || view.State == api.ExitStateEjected
		})
		harness.WaitUntil(s, "the sockets to the broken exit to be closed", func() bool { return broken.OpenCount() == 0 })
	}}
}

func TestExitThatSendsInvalidHTTPOrRefusesConnectIsSkippedAndClosed(t *testing.T) {
	runCases(t,
		newSkippedExitCase("status 000", "http", mocknet.Status000),
		newSkippedExitCase("status 000", "https", mocknet.Status000),
		newSkippedExitCase("refusal with the socket kept open", "https", mocknet.RefuseConnect),
	)
}

func TestExitThatAcceptsAndThenClosesOrHangsHasFailed(t *testing.T) {
	runCases(t,
		newSkippedExitCase("close", "http", mocknet.CloseOnAccept),
		newSkippedExitCase("close", "https", mocknet.CloseOnAccept),
		newSkippedExitCase("hang", "http", mocknet.HangOnRequest),
		newSkippedExitCase("hang", "https", mocknet.HangOnRequest),
		newSkippedExitCase("hang in the tunnel", "https", mocknet.HangInTunnel),
	)
}

func TestLongPollThroughANewExitIsSentOnce(t *testing.T) {
	// The poll is overdue after 3 s, and would be hedged 1 s later if its exit ignored the check.
	runCases(t, testCase{name: "http", exits: 2, policy: "connect_timeout 1s\nrequest_timeout 9s", run: func(s *fixture) {
		s.setSiteHandler(func(http.ResponseWriter, *http.Request) { time.Sleep(5500 * time.Millisecond) })
		s.expectStatus(s.get("", s.newPageURL("http", s.site)), http.StatusOK)
		if visitCount := len(s.site.Visits()); visitCount != 1 {
			s.Errorf("the site got %d requests, expected 1", visitCount)
		}
	}})
}

func TestNoUsableExitIsA503WithTheReasonAndNeverA407(t *testing.T) {
	unusable := func(name, reason string, breakExit func(*mocknet.Exit)) testCase {
		return testCase{name: name, exits: 2, run: func(s *fixture) {
			for _, x := range s.exits {
				breakExit(x)
			}
			_, tunnel := s.openTunnel(s.site.Host + ":443")
			for _, response := range append(s.fetchPages("", s.site, 2), tunnel) {
				s.expectStatus(response, http.StatusServiceUnavailable)
				if h := response.Header; !strings.Contains(h.Get("Proxy-Status"), reason) || h.Get("Retry-After") == "" || h.Get("Proxy-Authenticate") != "" {
					s.Fatalf("expected Retry-After and a reason with %q, got %v", reason, h)
				}
			}
		}}
	}
	runCases(t,
		unusable("dead", "refused", (*mocknet.Exit).Kill),
		unusable("wrong password", "407", func(x *mocknet.Exit) { x.SetFault(mocknet.DenyLogin) }),
	)
}

func TestRequestsOnOneClientConnectionRotate(t *testing.T) {
	s := newFixture(t)
	s.exits = s.world.StartExits(3)
	s.startProxy(mocknet.FormatList(s.exits...))
	client, dials := s.newClient(""), 0
	transport := client.Transport.(*http.Transport)
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		dials++
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	transport.MaxConnsPerHost = 1
	used := map[*mocknet.Exit]bool{}
	for range 9 {
		used[s.findExit(s.sendRequest(client, http.MethodGet, s.newPageURL("http", s.site), ""))] = true
	}
	if dials != 1 || len(used) != 3 {
		t.Fatalf("9 requests on %d connections used %d of 3 exits", dials, len(used))
	}
}

func TestRedirectReachesTheClientUnchanged(t *testing.T) {
	s := newFixture(t)
	const location = "http://news.test/a%2Fb?to=%7Ex&y"
	s.setSiteHandler(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", location)
		w.Header().Set("Set-Cookie", "seen=1")
		w.WriteHeader(http.StatusFound)
		_, _ = io.WriteString(w, "moved")
	})
	s.startProxy(mocknet.FormatList(s.world.StartExits(2)...))
	actual := s.get("", "http://shop.test/")
	if actual.Status != http.StatusFound || actual.Header.Get("Location") != location || actual.Header.Get("Set-Cookie") != "seen=1" || actual.Body != "moved" {
		t.Errorf("the client got %+v", actual)
	}
	if asked, followed := len(s.site.Visits()), len(s.other.Visits()); asked != 1 || followed != 0 {
		t.Errorf("the page was fetched %d times and its new place %d times", asked, followed)
	}
}

func TestTrafficFindsAnExitThatReturnsAfterAllWereDown(t *testing.T) {
	s := newFixture(t)
	s.exits = s.world.StartExits(5)
	s.startProxy(mocknet.FormatList(s.exits...))
	s.fetchPages("", s.site, 10)
	for _, x := range s.exits {
		x.Kill()
	}
	for _, response := range s.fetchPages("", s.site, 3) {
		s.expectStatus(response, http.StatusServiceUnavailable)
	}
	s.exits[3].Revive()
	began := time.Now()
	harness.WaitUntil(t, "a request to succeed", func() bool { return s.get("", s.newPageURL("http", s.site)).Status == http.StatusOK })
	// Half of health_interval and of cooldown, so neither explains a pass.
	if took := time.Since(began); took > 15*time.Second {
		t.Fatalf("the exit was found after %s", took)
	}
}

func TestExitThatRefusesConnectPassesItsCheckAndServesHTTP(t *testing.T) {
	s := newFixture(t)
	s.exits = s.world.StartExits(1)
	s.exits[0].SetFault(mocknet.RefuseConnect)
	s.startProxy(mocknet.FormatList(s.exits...), "policy {\nstartup_validation on\nprobe_url http://{other}/ip\n}")
	s.findExit(s.get("", s.newPageURL("http", s.site)))
	probe := s.sendRequest(harness.Direct, http.MethodPost, "http://"+s.admin+admin.Prefix+"exits/"+url.PathEscape(string(s.exits[0].ID()))+"/probe", "")
	s.expectStatus(probe, http.StatusOK, `"passed":true`)
	if len(s.other.Visits()) == 0 {
		t.Fatal("probe_url was never fetched")
	}
}

func TestSiteAddressWithAHostWorksOrIsRefusedWithTheCorrection(t *testing.T) {
	s := newFixture(t)
	s.exits = s.world.StartExits(1)
	list := mocknettest.WriteListFile(t, s.exits...)
	for _, address := range []string{"localhost", "http://localhost", "127.0.0.1", "http://127.0.0.1"} {
		c := harness.New(t)
		config := "{\nskip_install_trust\nauto_https disable_redirects\n}\n" + address + ":{$PORT} {\nbind 127.0.0.1\nexitvane {\nexits " + list + "\n}\n}\n"
		if out := c.Validate(config); out.Status != 0 {
			if !strings.Contains(out.Stderr, "bind") {
				t.Errorf("%s is refused without the cure: %s", address, out.Stderr)
			}
			continue
		}
		c.Start(config)
		s.proxy = c.Addr
		s.findExit(s.get("", s.newPageURL("http", s.site)))
		s.findExit(s.get("", s.newPageURL("https", s.site)))
	}
}
