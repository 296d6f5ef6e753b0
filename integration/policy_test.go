package integration_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// expectAttempts has a site refuse a request on every exit, and counts how often it arrives.
func (s *fixture) expectAttempts(site *mocknet.Site, method string, expected int) {
	s.Helper()
	defer site.StartOutage(forbidden)()
	before := countBlocks(site)
	response := s.sendRequest(s.newClient(""), method, s.newPageURL("http", site), "")
	s.expectStatus(response, http.StatusForbidden)
	actual, told := countBlocks(site)-before, response.Header.Get("Exitvane-Attempts")
	if actual != expected || told != strconv.Itoa(expected) {
		s.Fatalf("%s %s: expected %d attempts, the site saw %d and the response says %s", method, site.Host, expected, actual, told)
	}
}

// expectBlock has the first exit get a response that must count as a block.
func (s *fixture) expectBlock(site *mocknet.Site, how http.Handler) {
	s.Helper()
	site.Ban(how, s.exits[0])
	if s.findExit(s.fetchUntilBlocked(site)) == s.exits[0] {
		s.Fatal("the response came by the banned exit")
	}
}

// expectNoBlock has the first exit get a response that must reach the client as it is.
func (s *fixture) expectNoBlock(site *mocknet.Site, how http.Handler, status int) {
	s.Helper()
	site.Ban(how, s.exits[0])
	response := s.fetchUntilBlocked(site)
	s.expectStatus(response, status)
	if actual := response.Header.Get("Exitvane-Exit"); actual != string(s.exits[0].ID()) {
		s.Fatalf("expected the response that came by %s, got that of %s", s.exits[0].ID(), actual)
	}
}

// expectFirstExitInUse checks whether a site is still reached by the first exit.
func (s *fixture) expectFirstExitInUse(site *mocknet.Site, expected bool) {
	s.Helper()
	if n := countValues(s.findExits(s.fetchPages("", site, 60)))[s.exits[0]]; n > 0 != expected {
		s.Fatalf("%d of 60 requests to %s left by the first exit; expected it in use: %t", n, site.Host, expected)
	}
}

func TestPolicyDecidesWhatIsRetried(t *testing.T) {
	runCases(t,
		testCase{name: "one retry by default", exits: 6, run: func(s *fixture) { s.expectAttempts(s.site, http.MethodGet, 2) }},
		testCase{name: "retry_budget 0", exits: 6, policy: "retry_budget 0", run: func(s *fixture) { s.expectAttempts(s.site, http.MethodGet, 1) }},
		testCase{name: "retry_budget 3", exits: 6, policy: "retry_budget 3", run: func(s *fixture) { s.expectAttempts(s.site, http.MethodGet, 4) }},
		testCase{name: "a POST is sent once by default", exits: 3, run: func(s *fixture) { s.expectAttempts(s.site, http.MethodPost, 1) }},
		testCase{name: "retry_methods replaces the list", exits: 3, policy: "retry_methods PUT", run: func(s *fixture) {
			s.expectAttempts(s.site, http.MethodPut, 2)
			s.expectAttempts(s.other, http.MethodGet, 1)
		}},
		testCase{name: "rotate_on replaces the statuses", exits: 3, policy: "rotate_on 418", run: func(s *fixture) {
			s.expectBlock(s.site, mocknet.Status(http.StatusTeapot))
			s.expectNoBlock(s.other, forbidden, http.StatusForbidden)
		}},
		testCase{name: "rotate_on takes a class", exits: 3, policy: "rotate_on 5xx", run: func(s *fixture) {
			s.expectBlock(s.site, mocknet.Status(http.StatusInsufficientStorage))
		}},
	)
}

func TestPolicyDecidesTheDurationAndScopeOfAnEjection(t *testing.T) {
	runCases(t,
		testCase{name: "cooldown", exits: 3, policy: "cooldown 4m", run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectEjection(s.exits[0], api.StateEjected, 4*time.Minute)
			s.fetchPages("", s.site, 40)
			if n := countBlocks(s.site); n != 1 {
				s.Fatalf("the resting exit was tried %d times", n)
			}
		}},
		testCase{name: "a cooldown ends", exits: 2, policy: "cooldown 200ms", run: func(s *fixture) {
			lift := s.site.Ban(forbidden, s.exits[0])
			s.fetchUntilBlocked(s.site)
			lift()
			began := time.Now()
			harness.WaitUntil(s, "the exit to be used again", func() bool { return countValues(s.findExits(s.fetchPages("", s.site, 5)))[s.exits[0]] > 0 })
			if took := time.Since(began); took > 20*time.Second {
				s.Fatalf("the exit came back after %s", took)
			}
		}},
		testCase{name: "quarantine", exits: 3, policy: "failure_threshold 1\nquarantine 11m", run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectEjection(s.exits[0], api.StateQuarantined, 11*time.Minute)
		}},
		testCase{name: "failure_threshold", exits: 2, policy: "failure_threshold 3\ncooldown 0s", run: func(s *fixture) {
			s.site.Ban(forbidden, s.exits[0])
			harness.WaitUntil(s, "the quarantine", func() bool {
				s.fetchPages("", s.site, 10)
				return time.Until(s.getCell(s.exits[0]).Until) > time.Minute
			})
			if n := countBlocks(s.site); n != 3 {
				s.Fatalf("the quarantine began after %d failures", n)
			}
		}},
		testCase{name: "a ban holds for one origin by default", exits: 3, run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectFirstExitInUse(s.other, true)
		}},
		testCase{name: "ban_scope exit", exits: 3, policy: "ban_scope exit", run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectFirstExitInUse(s.other, false)
		}},
	)
}

func TestFallbackPoolIsUsedOnlyWhenAllowedAndNeeded(t *testing.T) {
	withSpare := func(name string) (global, config string) {
		return "pool " + name + " {\nexit {exit1}\n}", "exit {exit0}\nfallback " + name
	}
	on := testCase{name: "on", exits: 2, run: func(s *fixture) {
		if n := countValues(s.findExits(s.fetchPages("", s.site, 20)))[s.exits[1]]; n > 0 {
			s.Fatalf("the fallback carried %d requests while the pool worked", n)
		}
		s.expectBlock(s.site, forbidden)
		s.expectFirstExitInUse(s.site, false)
		if s.findExit(s.get("", s.newPageURL("http", s.other))) != s.exits[0] {
			s.Fatal("another origin went to the fallback too")
		}
	}}
	off := testCase{name: "off", exits: 2, policy: "fallback off", run: func(s *fixture) {
		s.exits[0].Kill()
		s.expectStatus(s.get("", s.newPageURL("http", s.site)), http.StatusServiceUnavailable)
		if actual := s.exits[1].ReceivedRequests(); len(actual) > 0 {
			s.Fatalf("the fallback was used: %+v", actual)
		}
	}}
	on.global, on.config = withSpare("spare")
	off.global, off.config = withSpare("unused")
	runCases(t, on, off)
}

func TestPoliciesAreChosenByNameAndByOrigin(t *testing.T) {
	runCases(t,
		testCase{
			name: "named", exits: 6, global: "policy stubborn {\nretry_budget 2\n}", config: "policy stubborn",
			run: func(s *fixture) { s.expectAttempts(s.site, http.MethodGet, 3) },
		},
		testCase{
			name: "a block overrides a name and keeps the rest", exits: 6,
			global: "policy puts {\nretry_budget 2\nretry_methods PUT\n}", config: "policy puts {\nretry_budget 3\n}",
			run: func(s *fixture) { s.expectAttempts(s.site, http.MethodPut, 4) },
		},
		testCase{
			name: "an origin overrides the handler and inherits the rest", exits: 6,
			policy: "retry_budget 2\nretry_methods PUT", config: "origin {host} {\npolicy {\nretry_budget 3\n}\n}",
			run: func(s *fixture) {
				s.expectAttempts(s.site, http.MethodPut, 4)
				s.expectAttempts(s.other, http.MethodPut, 3)
			},
		},
		testCase{
			name: "the hosts of an origin block share their evidence", exits: 3,
			config: "origin {host} {other} {\npolicy one-strike\n}",
			run: func(s *fixture) {
				s.expectBlock(s.other, forbidden)
				s.expectEjection(s.exits[0], api.StateQuarantined, 5*time.Minute)
				s.expectFirstExitInUse(s.site, false)
			},
		},
		testCase{name: "balanced by its other name", exits: 3, config: "policy rotation-policy-balanced", run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectEjection(s.exits[0], api.StateEjected, 30*time.Second)
		}},
		testCase{name: "one-strike", exits: 5, config: "policy one-strike", run: func(s *fixture) {
			s.expectBlock(s.site, mocknet.Status(http.StatusInternalServerError))
			s.expectEjection(s.exits[0], api.StateQuarantined, 5*time.Minute)
			s.expectAttempts(s.other, http.MethodGet, 5)
		}},
		testCase{name: "cautious", exits: 3, config: "policy cautious", run: func(s *fixture) {
			s.expectBlock(s.site, forbidden)
			s.expectEjection(s.exits[0], api.StateQuarantined, 15*time.Minute)
			s.expectFirstExitInUse(s.other, false)
		}},
	)
}

func TestBlockIfTurnsAResponseIntoABlock(t *testing.T) {
	rule := func(text string, status int, how http.Handler) testCase {
		return testCase{name: text, exits: 3, config: "origin {host} {\nblock_if " + text + "\n}", run: func(s *fixture) {
			s.expectBlock(s.site, how)
			s.expectNoBlock(s.other, how, status)
		}}
	}
	runCases(t,
		rule("status 418", http.StatusTeapot, mocknet.Status(http.StatusTeapot)),
		rule("header X-Shield deny", http.StatusOK, mocknet.Status(http.StatusOK, "X-Shield", "deny")),
		rule(`body "unusual traffic"`, http.StatusOK, mocknet.HTML(http.StatusOK, "<p>We see unusual traffic.</p>")),
		rule("redirect /verify", http.StatusFound, mocknet.Status(http.StatusFound, "Location", "/verify?next=1")),
		testCase{name: "a rule of the handler holds everywhere", exits: 3, config: "block_if status 418", run: func(s *fixture) {
			s.expectBlock(s.site, mocknet.Status(http.StatusTeapot))
			s.expectBlock(s.other, mocknet.Status(http.StatusTeapot))
		}},
		testCase{name: "a vendor's challenge needs no rule", exits: 3, run: func(s *fixture) { s.expectBlock(s.site, mocknet.Challenge) }},
	)
}
