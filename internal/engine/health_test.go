package engine

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

func failChecks(Check) outcome.CheckResult {
	return outcome.CheckResult{Health: outcome.Unreachable, Detail: "refused"}
}

func TestChecksComeAtTheirIntervalAndTrafficCountsAsOne(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		checks := func(traffic bool) (n int) {
			for range 100 {
				time.Sleep(time.Second)
				if traffic {
					r.sendRequest()
				}
				n += len(r.runChecks(passCheck))
			}
			return n
		}
		expectBetween(r, "checks of an idle exit", checks(false), 8, 13)
		expectEqual(r, "state", r.getExit(r.ids[0]).State, api.ExitReachable)
		expectEqual(r, "checks of a busy exit", checks(true), 0)
	}, "health_interval 10s")
}

func TestStartupValidationKeepsUncheckedExitsUnused(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		time.AfterFunc(time.Second, func() {
			r.runChecks(func(c Check) outcome.CheckResult {
				if c.Exit.ID() == r.ids[0] {
					return outcome.CheckResult{}
				}
				return outcome.CheckResult{Health: outcome.Unresponsive}
			})
		})
		expectBetween(r, "the first request's wait", r.sendRequest().took, time.Second, 1200*time.Millisecond)
		expectEqual(r, "hits on the exit that passed", r.sendRequests(10)[r.ids[0]], 10)
	}, "startup_validation on", "probe_url http://probe.test/")
}

func TestDeadExitStaysOutWhileItsCheckFailsAndReturnsWhenItPasses(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		a := r.ids[0]
		onlyA := func(c Check) outcome.CheckResult {
			if c.Exit.ID() == a {
				return failChecks(c)
			}
			return outcome.CheckResult{}
		}
		for range 600 {
			r.runChecks(onlyA)
			time.Sleep(time.Second)
			expectEqual(r, "hits", r.sendRequests(1)[a], 0)
		}
		time.Sleep(40 * time.Second)
		r.runChecks(passCheck)
		r.sendUntilExit(a)
	})
}

func TestCheckThatOnlyConnectsDoesNotClearARefusedPassword(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		a := r.ids[0]
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied}, a)
		r.sendUntilExit(a)
		time.Sleep(2 * time.Second)
		r.runChecks(passCheck)
		expectEqual(r, "state", r.getExit(a).State, api.ExitStateEjected)
		r.setOutcome(ok, a)
		time.Sleep(30 * time.Second)
		r.sendUntilExit(a)
	})
}

func TestAllExitsReturnWithTheNetwork(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = dead
		r.sendRequests(3)
		expectEqual(r, "network down", r.Status().NetworkDown, true)
		delete(r.responses, "*")
		time.Sleep(time.Second)
		expectEqual(r, "exits in use", len(r.sendRequests(21)), 20)
		expectEqual(r, "network down", r.Status().NetworkDown, false)
	}, noCanary)
}

func TestBrokenProbeSiteDoesNotStopTraffic(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.runChecks(passCheck)
		for range 5 {
			time.Sleep(40 * time.Second)
			r.runChecks(func(Check) outcome.CheckResult {
				return outcome.CheckResult{Health: outcome.Unresponsive, Detail: "status 500"}
			})
			for range 20 {
				expectEqual(r, "status", r.sendRequest().outcome.Status, 200)
			}
		}
		expectEqual(r, "exits in use", len(r.sendRequests(20)), 10)
	}, "probe_url http://probe.test/")
}

func TestSessionsRequestDoesNotClearAProbeThatFailsForItsExitAlone(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		for range 3 {
			time.Sleep(2 * time.Second)
			r.runChecks(func(c Check) outcome.CheckResult {
				if c.Exit.ID() == pin {
					return outcome.CheckResult{Health: outcome.Unresponsive}
				}
				return outcome.CheckResult{}
			})
			r.sendRequest(cart)
			expectEqual(r, "state", r.getExit(pin).State, api.ExitStateEjected)
		}
	}, "probe_url http://probe.test/", "health_interval 1s")
}
