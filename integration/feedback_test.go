package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
)

const feedbackURL = "http://exitvane.internal/feedback"

// A feedbackRoute posts a report in the name of ann or bob.
type feedbackRoute func(s *fixture, user, report string) harness.Response

func reportByProxyPort(s *fixture, user, report string) harness.Response {
	return s.sendRequest(s.newClient(user+":"+user+"-pass"), http.MethodPost, feedbackURL, report, "Content-Type", "application/json")
}

func reportByAdminAPI(s *fixture, user, report string) harness.Response {
	return s.sendRequest(harness.Direct, http.MethodPost, "http://"+s.admin+admin.Prefix+"feedback?user="+user, report, "Content-Type", "application/json")
}

// sendReport is feedback on a new page of the first site. verdict holds JSON members.
func (s *fixture) sendReport(kind, name, verdict string) string {
	return fmt.Sprintf(`{%q: %q, "url": %q, %s}`, kind, name, s.newPageURL("https", s.site), verdict)
}

func (s *fixture) expectReceipt(response harness.Response, id exit.ID, action api.Action) {
	s.Helper()
	s.expectStatus(response, http.StatusOK)
	var receipt api.Receipt
	if s.expectNoError(json.Unmarshal([]byte(response.Body), &receipt)); receipt.Exit != id || receipt.Action != action {
		s.Fatalf("expected %s on %s, got %s", action, id, response.Body)
	}
}

// openTunnelsAs opens n tunnels as ann with a suffix to her name, and counts them by exit.
func (s *fixture) openTunnelsAs(suffix string, n int) map[*mocknet.Exit]int {
	s.Helper()
	exits := make([]*mocknet.Exit, n)
	for i := range exits {
		exits[i] = s.findExit(s.get("ann"+suffix+":ann-pass", s.newPageURL("https", s.site)))
	}
	return countValues(exits)
}

func newFeedbackCases(post feedbackRoute) []testCase {
	const annLogin = "Proxy-Authorization: Basic YW5uOmFubi1wYXNz"
	cases := []testCase{
		{name: "by attempt", exits: 3, run: func(s *fixture) {
			s.openTunnelsAs("", 6)
			_, tunnel := s.openTunnel(s.site.Host+":443", annLogin)
			blocked, report := exit.ID(tunnel.Header.Get("Exitvane-Exit")), s.sendReport("attempt", tunnel.Header.Get("Exitvane-Attempt-Id"), `"status": 403`)
			s.expectStatus(post(s, "bob", report), http.StatusNotFound)
			s.expectReceipt(post(s, "ann", report), blocked, api.Repin)
			for x, n := range s.openTunnelsAs("", 12) {
				if x.ID() == blocked {
					s.Fatalf("%d tunnels left by the exit that was reported", n)
				}
			}
		}},
		{name: "by slot", exits: 3, run: func(s *fixture) {
			s.openTunnelsAs("", 6)
			first := s.findExit(s.get("ann-slot-7:ann-pass", s.newPageURL("https", s.site)))
			s.expectReceipt(post(s, "ann", s.sendReport("slot", "7", `"status": 200`)), first.ID(), api.Keep)
			if n := s.openTunnelsAs("-slot-7", 5)[first]; n != 5 {
				s.Fatalf("the slot kept its exit for %d of 5 tunnels", n)
			}
			s.expectStatus(post(s, "bob", s.sendReport("slot", "7", `"blocked": true`)), http.StatusNotFound)
			s.expectReceipt(post(s, "ann", s.sendReport("slot", "7", `"blocked": true`)), first.ID(), api.Repin)
			if n := s.openTunnelsAs("-slot-7", 3)[first] + s.openTunnelsAs("", 12)[first]; n > 0 {
				s.Fatalf("%d tunnels left by the exit that was reported", n)
			}
		}},
		{name: "by session", exits: 3, run: func(s *fixture) {
			pin := s.findExit(s.get("ann-session-shopper:ann-pass", s.newPageURL("https", s.site)))
			s.expectStatus(post(s, "bob", s.sendReport("session", "shopper", `"status": 403`)), http.StatusNotFound)
			s.expectReceipt(post(s, "ann", s.sendReport("session", "shopper", `"status": 200`)), pin.ID(), api.Keep)
			s.expectReceipt(post(s, "ann", s.sendReport("session", "shopper", `"status": 403`)), pin.ID(), api.RetrySame)
			if s.openTunnelsAs("-session-shopper", 1)[pin] != 1 {
				s.Fatal("one soft block moved the session")
			}
			s.expectReceipt(post(s, "ann", s.sendReport("session", "shopper", `"status": 403`)), pin.ID(), api.Repin)
			if s.openTunnelsAs("-session-shopper", 3)[pin] != 0 {
				s.Fatal("the session stayed after REPIN")
			}
		}},
		{name: "retry_after holds a session", exits: 2, run: func(s *fixture) {
			pin, began := s.findExit(s.get("ann-session-hasty:ann-pass", s.newPageURL("https", s.site))), time.Now()
			s.expectReceipt(post(s, "ann", s.sendReport("session", "hasty", `"status": 429, "retry_after": 1`)), pin.ID(), api.RetrySame)
			if stayed := s.openTunnelsAs("-session-hasty", 1)[pin] == 1; !stayed || time.Since(began) < time.Second {
				s.Fatalf("the next tunnel came after %s; on the same exit: %t", time.Since(began), stayed)
			}
		}},
		{name: "a bad report is explained", exits: 1, run: func(s *fixture) {
			s.expectStatus(post(s, "ann", `{"slot": "1", "session": "1", "url": "https://a.test/", "status": 403}`), http.StatusBadRequest, "exactly one")
			s.expectStatus(post(s, "ann", `{"slot": "1", "url": "https://a.test/"}`), http.StatusBadRequest, "status")
			s.expectStatus(post(s, "ann", strings.Repeat(" ", 20_000)), http.StatusRequestEntityTooLarge)
		}},
	}
	for i := range cases {
		cases[i].config, cases[i].policy = twoUsers, "min_hold 0s\nbackoff 1ms 5ms"
	}
	return cases
}

func TestFeedbackOnTheProxyPortSteersTunnels(t *testing.T) {
	runCases(t, append(newFeedbackCases(reportByProxyPort), testCase{name: "no web page can send it", exits: 1, run: func(s *fixture) {
		s.get("slot-page", s.newPageURL("https", s.site))
		report := s.sendReport("slot", "page", `"status": 403`)
		s.expectStatus(s.sendRequest(s.newClient(""), http.MethodPost, feedbackURL, report, "Content-Type", "text/plain"), http.StatusUnsupportedMediaType)
		s.expectStatus(s.sendRequest(s.newClient(""), http.MethodPost, feedbackURL, report, "Content-Type", "application/json", "Origin", "https://a.test"), http.StatusForbidden)
		if cell := s.getCell(s.exits[0]); cell.State != api.StateHealthy {
			s.Fatalf("a refused report changed the pair: %+v", cell)
		}
	}})...)
}

func TestFeedbackOnTheAdminAPISteersTunnels(t *testing.T) {
	runCases(t, newFeedbackCases(reportByAdminAPI)...)
}

func TestAdminFeedbackFollowsThePolicyOfTheHandlerThatCarriedTheSession(t *testing.T) {
	handler := func(session, policy string, expected api.Action) testCase {
		return testCase{name: session, exits: 2, config: twoUsers, policy: "min_hold 0s\n" + policy, run: func(s *fixture) {
			pin := s.findExit(s.get("ann-session-"+session+":ann-pass", s.newPageURL("https", s.site)))
			s.expectReceipt(reportByAdminAPI(s, "ann", s.sendReport("session", session, `"status": 403`)), pin.ID(), expected)
		}}
	}
	runCases(t, handler("patient", "max_soft_blocks 2", api.RetrySame), handler("nervous", "max_soft_blocks 1", api.Repin))
}
