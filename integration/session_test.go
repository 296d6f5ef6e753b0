package integration_test

import (
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// findPinnedExit asks both sites over HTTP and HTTPS, and returns the one exit that all of it left by.
func (s *fixture) findPinnedExit(login string) *mocknet.Exit {
	s.Helper()
	var exits []*mocknet.Exit
	for _, scheme := range []string{"http", "https", "http", "https"} {
		for _, site := range []*mocknet.Site{s.site, s.other} {
			exits = append(exits, s.findExit(s.get(login, s.newPageURL(scheme, site))))
		}
	}
	s.expectStickyWindows(exits, len(exits))
	return exits[0]
}

func (s *fixture) expectAction(response harness.Response, expected api.Action) {
	s.Helper()
	if actual := response.Header.Get("Exitvane-Action"); actual != string(expected) {
		s.Fatalf("expected the action %s, got %q with status %d", expected, actual, response.Status)
	}
}

const twoUsers = "basic_auth ann ann-pass\nbasic_auth bob bob-pass"

func TestSessionsAreNamedByUserOrHeader(t *testing.T) {
	runCases(t,
		testCase{name: "by proxy user", exits: 4, run: func(s *fixture) {
			if s.findPinnedExit("session-my-cart-1") == s.findPinnedExit("session-my-cart-2") {
				s.Fatal("two sessions share an exit while others have no pin")
			}
		}},
		testCase{name: "by header", exits: 4, run: func(s *fixture) {
			pin := s.findPinnedExit("session-by-header")
			for range 4 {
				plain := s.get("", s.newPageURL("http", s.site), "Exitvane-Session", "by-header")
				_, tunnel := s.openTunnel(s.site.Host+":443", "Exitvane-Session: by-header")
				if actual := tunnel.Header.Get("Exitvane-Exit"); s.findExit(plain) != pin || actual != string(pin.ID()) {
					s.Fatalf("expected the pin %s, got %s and a tunnel by %s", pin.ID(), s.findExit(plain).ID(), actual)
				}
				s.expectAction(plain, api.Keep)
				s.expectAction(tunnel, api.Keep)
			}
			for _, visit := range s.site.Visits() {
				if visit.Header.Get("Exitvane-Session")+visit.Header.Get("Proxy-Authorization") != "" {
					s.Fatalf("the site was told the session: %v", visit.Header)
				}
			}
		}},
		testCase{name: "by each request of a connection", exits: 4, run: func(s *fixture) {
			pins, client := map[string]*mocknet.Exit{"left": s.findPinnedExit("session-left"), "right": s.findPinnedExit("session-right")}, s.newClient("")
			for _, name := range []string{"left", "right", "right", "left"} {
				login := "Basic " + base64.StdEncoding.EncodeToString([]byte("session-"+name+":"))
				if s.findExit(s.sendRequest(client, http.MethodGet, s.newPageURL("http", s.site), "", "Proxy-Authorization", login)) != pins[name] {
					s.Fatalf("session %s left by another exit than its pin", name)
				}
			}
		}},
		testCase{name: "parallel first requests get one pin", exits: 8, run: func(s *fixture) {
			s.sendBurst("session-stampede", 100)
			var exits []*mocknet.Exit
			for _, visit := range s.site.Visits() {
				exits = append(exits, visit.Exit)
			}
			s.expectStickyWindows(exits, 100)
		}},
		testCase{name: "names are private to each user", exits: 4, config: twoUsers, run: func(s *fixture) {
			anns, bobs := s.findPinnedExit("ann-session-cart:ann-pass"), s.findPinnedExit("bob-session-cart:bob-pass")
			var view api.Session
			if s.getAdminJSON("sessions/cart?user=bob", &view); anns == bobs || view.Exit != bobs.ID() {
				s.Fatalf("ann's pin is %s and bob's %s; the API gives bob %s", anns.ID(), bobs.ID(), view.Exit)
			}
			s.expectStatus(s.get("ann-session-cart:bob-pass", s.newPageURL("http", s.site)), http.StatusProxyAuthRequired)
		}},
		testCase{name: "require_session", exits: 2, config: "require_session", run: func(s *fixture) {
			_, tunnel := s.openTunnel(s.site.Host + ":443")
			for _, response := range []harness.Response{s.get("", s.newPageURL("http", s.site)), s.get("country-de", s.newPageURL("http", s.site)), tunnel} {
				if s.expectStatus(response, http.StatusProxyAuthRequired); response.Header.Get("Proxy-Authenticate") == "" {
					s.Fatal("the 407 does not ask for credentials")
				}
			}
			s.findPinnedExit("session-required")
			s.expectStatus(s.get("slot-1", s.newPageURL("https", s.site)), http.StatusOK)
		}},
	)
}

func TestSelectorsBindASession(t *testing.T) {
	const countries = "exit {exit0} {\ncountry de\n}\nexit {exit1} {\ncountry de\n}\n" +
		"exit {exit2} {\ncountry us\n}\nexit {exit3} {\ncountry us\n}"
	runCases(t,
		testCase{name: "country", exits: 4, config: countries, run: func(s *fixture) {
			exits := append(s.findExits(s.fetchPages("country-US", s.site, 8)), s.findPinnedExit("session-us-shopper-country-us"))
			for range 4 {
				exits = append(exits, s.findExit(s.get("", s.newPageURL("http", s.site), "Exitvane-Country", "us")))
			}
			if used := countValues(exits); used[s.exits[0]]+used[s.exits[1]] > 0 {
				s.Fatal("traffic for us left by de")
			}
			s.expectStatus(s.get("session-fr-country-fr", s.newPageURL("http", s.site)), http.StatusBadRequest, `"fr"`)
		}},
		testCase{name: "country holds through a repin", exits: 4, config: countries, run: func(s *fixture) {
			const login = "session-mover-country-de"
			s.fetchPages("", s.site, 8)
			first := s.findPinnedExit(login)
			first.Kill()
			second := s.findPinnedExit(login)
			if !slices.Contains(s.exits[:2], first) || !slices.Contains(s.exits[:2], second) {
				s.Fatalf("the pins were %s and %s, not both in de", first.ID(), second.ID())
			}
			second.Kill()
			s.expectStatus(s.get(login, s.newPageURL("http", s.site)), http.StatusServiceUnavailable)
		}},
		testCase{
			name: "pool", exits: 3, config: "pool cheap dear",
			global: "pool cheap {\nexit {exit0}\n}\npool dear {\nexit {exit1}\n}\npool secret {\nexit {exit2}\n}",
			run: func(s *fixture) {
				byHeader := s.findExit(s.get("", s.newPageURL("http", s.site), "Exitvane-Pool", "dear"))
				if s.findPinnedExit("session-plain") != s.exits[0] || s.findPinnedExit("session-rich-pool-dear") != s.exits[1] || byHeader != s.exits[1] {
					s.Fatal("traffic left by another pool than it chose")
				}
				for _, pool := range []string{"secret", "missing"} {
					s.expectStatus(s.get("pool-"+pool, s.newPageURL("http", s.site)), http.StatusBadRequest, pool, "cheap, dear")
				}
			},
		},
	)
}

func TestSessionsMoveOnlyAsThePolicySays(t *testing.T) {
	agents := filepath.Join(t.TempDir(), "agents.txt")
	if err := os.WriteFile(agents, []byte("Agent/1\nAgent/2\nAgent/3\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	runCases(t,
		testCase{name: "the run limits do not apply by default", exits: 4, policy: "max_session_requests 2\nmax_session_age 1ms", run: func(s *fixture) {
			s.findPinnedExit("session-steady")
		}},
		testCase{name: "affinity timer by requests", exits: 4, policy: "affinity timer\nmax_session_requests 3", run: func(s *fixture) {
			s.expectStickyWindows(s.findExits(s.fetchPages("session-counted", s.site, 12)), 3)
		}},
		testCase{name: "affinity timer by age", exits: 4, policy: "affinity timer\nmax_session_requests unlimited\nmax_session_age 700ms", run: func(s *fixture) {
			s.expectMoveAfter("session-timed", 700*time.Millisecond)
		}},
		testCase{name: "sticky_by_host moves one origin's pin", exits: 4, policy: "sticky_by_host on\nmin_hold 0s\nmax_soft_blocks 1", run: func(s *fixture) {
			_, _, before := s.fetchAlternately("session-split", 1)
			s.site.Ban(forbidden, before[0])
			s.expectAction(s.get("session-split", s.newPageURL("http", s.site)), api.Repin)
			if _, _, after := s.fetchAlternately("session-split", 1); after[1] != before[1] {
				s.Fatal("the other origin's pin moved too")
			}
		}},
		testCase{name: "max_soft_blocks", exits: 4, policy: "min_hold 0s\nmax_soft_blocks 3\nbackoff 1ms 5ms", run: func(s *fixture) {
			s.site.Ban(forbidden, s.findExit(s.get("session-blocked", s.newPageURL("http", s.site))))
			for _, expected := range []api.Action{api.RetrySame, api.RetrySame, api.Repin, api.Keep} {
				s.expectAction(s.get("session-blocked", s.newPageURL("http", s.site)), expected)
			}
		}},
		testCase{name: "min_hold", exits: 4, policy: "backoff 1ms 5ms", run: func(s *fixture) {
			s.site.Ban(forbidden, s.findExit(s.get("session-young", s.newPageURL("http", s.site))))
			for _, response := range s.fetchPages("session-young", s.site, 4) {
				s.expectStatus(response, http.StatusForbidden)
				s.expectAction(response, api.RetrySame)
			}
		}},
		testCase{name: "user_agents", exits: 4, config: "user_agents " + agents, policy: "affinity timer\nmax_session_requests 3", run: func(s *fixture) {
			s.fetchPages("session-dressed", s.site, 9)
			s.get("", s.newPageURL("http", s.site), "User-Agent", "Mine/1")
			var seen []string
			for _, visit := range s.site.Visits() {
				seen = append(seen, visit.Header.Get("User-Agent"))
			}
			counts := countValues(seen)
			if len(slices.Compact(slices.Clone(seen))) != 4 || counts["Mine/1"] != 1 || counts["Agent/1"]+counts["Agent/2"]+counts["Agent/3"] != 9 {
				s.Fatalf("expected a listed agent for each of three pins, then the client's own, got %q", seen)
			}
		}},
	)
}
