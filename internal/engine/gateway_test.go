package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func withGateway(t *testing.T, g exit.Gateway, test func(r *fixture), settings ...string) {
	t.Helper()
	g.Template.Scheme, g.Template.Host, g.Template.Port = exit.HTTP, "gate.test", 7000
	withFixture(t, nil, func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Gateways: []exit.Gateway{g}}})
		test(r)
	}, settings...)
}

var sticky = exit.Gateway{Template: exit.Exit{User: "u-{country}-{id}"}, Identities: 4, Lifetime: 10 * time.Minute}

func TestQuarantinedIdentityIsReplacedAndItsGatewayRemembers(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		burned := r.sendRequest().lastExit()
		r.setOutcome(forbidden, burned)
		r.sendUntilExit(burned)
		hits := r.sendRequests(40)
		expectEqual(r, "identities in use", len(hits), 4)
		expectEqual(r, "hits on the burned one", hits[burned], 0)
		class := r.getOrigin().FailureDomains[0]
		expectEqual(r, "the gateway's trials", class.Trials, 6)
		expectBetween(r, "its score", class.Score, 0.7, 0.9)
	})
}

func TestIdentitiesEndWithTheirLifetime(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		old := r.sendRequests(8)
		l, done := r.acquireLease(cart)
		done()
		expires, _ := l.Pin()
		expectBetween(r, "time to expiry", time.Until(expires), 10*time.Minute, 10*time.Minute)
		expectEqual(r, "the session has an identity of its own", old[l.ExitID()], 0)
		time.Sleep(10 * time.Minute)
		for id := range r.sendRequests(8) {
			expectEqual(r, "hits before", old[id], 0)
		}
		requestResult := r.sendRequest(cart)
		expectEqual(r, "moved", requestResult.lastExit() != l.ExitID() && requestResult.next.Action == api.Repin, true)
		expectEqual(r, "reason", r.getSession("cart").Decisions[0].Reason, "expired")
		expectEqual(r, "exits", r.Status().Exits, 5)
		expectEqual(r, "blocked pairs", r.getOrigin().Blocked, 0)
	})
}

func TestGatewayGeneratesExitsInTheRequestedCountry(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		for _, session := range []string{"", "cart"} {
			l, done := r.acquireLease(inSession(session), func(r *Request) { r.Country = "de" })
			expectEqual(r, "user", l.Exit().User[:5], "u-de-")
			done()
		}
	})
}

func TestFaultOfAWholeGatewayMovesNoSession(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		r.responses["*"] = dead
		r.sendRequests(3, cart)
		r.sendRequests(3)
		r.sendRequests(3, cart)
		delete(r.responses, "*")
		expectEqual(r, "exit", r.sendRequest(cart).lastExit(), pin)
		expectBetween(r, "exits", r.Status().Exits, 5, 5)
	})
}

func TestPortRangeGivesSessionsPortsOfTheirOwnUntilItRunsOut(t *testing.T) {
	withGateway(t, exit.Gateway{LastPort: 7005}, func(r *fixture) {
		used := r.sendRequests(9)
		expectEqual(r, "ports for rotating traffic", len(used), 3)
		for i := range 3 {
			id := r.sendRequest(inSession(fmt.Sprint("s", i))).lastExit()
			expectEqual(r, "other users of the port", used[id], 0)
			used[id]++
		}
		expectEqual(r, "a fourth session", r.sendRequest(inSession("s3")).outcome.Status, 200)
	})
}

func TestRotatingGatewayIsNeverEjectedForABlock(t *testing.T) {
	withGateway(t, exit.Gateway{Template: exit.Exit{Rotating: true}}, func(r *fixture) {
		id := r.sendRequest().lastExit()
		for i := range 30 {
			c := r.newCall()
			for _, outcome := range []outcome.Outcome{[]outcome.Outcome{forbidden, newThrottledOutcome(time.Hour)}[i%2], ok} {
				l, err := r.Pick(r.t.Context(), c)
				if err != nil {
					t.Fatal(err)
				}
				l.Report(outcome)
				l.Release(0, 0)
			}
			r.FinishCall(c)
		}
		expectEqual(r, "state", r.getCell(id).State, api.StateHealthy)
		expectBetween(r, "trials", r.getCell(id).Trials, 46, 61)
		expectEqual(r, "a session", r.sendRequest(cart).rejection.Cause, api.NoExit)
	})
}

func TestOnlyPinnedIdentitiesAreProbed(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		r.sendRequests(8)
		pin := r.sendRequest(cart).lastExit()
		time.Sleep(time.Minute)
		checks := r.runChecks(passCheck)
		expectEqual(r, "checks", len(checks), 1)
		expectEqual(r, "probed", checks[0].Exit.ID() == pin && !checks[0].ConnectOnly, true)
	}, "probe_url http://probe.test/")
}

func TestLoneSessionLeavesAnIdentityThatReachesNothing(t *testing.T) {
	withGateway(t, sticky, func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		r.setOutcome(outcome.Outcome{Kind: outcome.TargetRefused}, pin)
		expectEqual(r, "exit at first", r.sendRequest(cart).lastExit(), pin)
		time.Sleep(31 * time.Second)
		expectEqual(r, "status after half a minute", r.sendRequest(cart).outcome.Status, 200)
	})
}

func TestUnlimitedRetriesOnARotatingGatewayEnd(t *testing.T) {
	withGateway(t, exit.Gateway{Template: exit.Exit{Rotating: true}}, func(r *fixture) {
		r.sendRequest()
		r.refused = []string{"/private"}
		expectEqual(r, "attempts", len(r.sendRequest(withPath("/private")).exits), 8)
	}, "retry_budget unlimited")
}
