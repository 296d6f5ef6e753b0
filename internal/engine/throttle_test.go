package engine

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/outcome"
)

func Test429PausesThePairForRetryAfterAndIsNoBan(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		a := r.ids[0]
		r.warmUp()
		r.setOutcome(newThrottledOutcome(5*time.Second), a)
		expectEqual(r, "status", r.sendUntilExit(a).outcome.Status, 200)
		r.setOutcome(ok, a)
		cell := r.getCell(a)
		expectEqual(r, "state", cell.State, api.StatePaused)
		expectEqual(r, "score", cell.Score, 1.0)
		expectBetween(r, "pause", time.Until(cell.Until), 4900*time.Millisecond, 5*time.Second)
		expectEqual(r, "hits in the pause", r.sendRequests(400)[a], 0)
		time.Sleep(time.Second)
		r.sendUntilExit(a)
		expectEqual(r, "state after the pause", r.getCell(a).State, api.StateHealthy)
	})
}

func TestRetryAfterIsCappedOnlyByAMaxQuarantineThatWasWritten(t *testing.T) {
	for setting, expected := range map[string]time.Duration{"max_quarantine 15m": 15 * time.Minute, "cooldown 30s": 24 * time.Hour} {
		withFixture(t, newUnrelatedExits(3), func(r *fixture) {
			r.warmUp()
			r.setOutcome(newThrottledOutcome(24*time.Hour), r.ids[0])
			r.sendUntilExit(r.ids[0])
			expectBetween(r, "pause under "+setting, time.Until(r.getCell(r.ids[0]).Until), expected-time.Minute, expected)
		}, setting)
	}
}

func Test429AtAnyRateIsABan(t *testing.T) {
	for setting, expected := range map[string]int{"failure_threshold 2": 3, "failure_threshold 1": 1} {
		withFixture(t, newUnrelatedExits(3), func(r *fixture) {
			a := r.ids[0]
			r.setOutcome(newThrottledOutcome(time.Second), a)
			expectEqual(r, setting+": hits", r.sendRequests(2000)[a], expected)
			expectEqual(r, setting+": streak", r.getCell(a).Streak, 1)
		}, setting)
	}
}

func Test429OnAllExitsPausesTheOriginAndEjectsNoPair(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = newThrottledOutcome(time.Minute)
		attempts := 0
		for _, n := range r.sendRequests(20) {
			attempts += n
		}
		expectBetween(r, "attempts", attempts, 3, 4)
		expectEqual(r, "cause", r.sendRequest().rejection.Cause, api.OriginHeld)
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.RateLimited)
		expectEqual(r, "healthy or paused pairs", r.countState(api.StateHealthy)+r.countState(api.StatePaused), 10)
		delete(r.responses, "*")
		time.Sleep(50 * time.Second)
		requestResult := r.sendRequest()
		expectEqual(r, "status", requestResult.outcome.Status, 200)
		expectBetween(r, "wait", requestResult.took, 9*time.Second, 11*time.Second)
	})
}

func TestRateAndExitRateAreCapsThatNodesShare(t *testing.T) {
	for _, c := range []struct {
		setting string
		nodes   int
		seconds float64
	}{{"rate 5/s", 1, 10}, {"rate 5/s", 2, 20}, {"exit_rate 1/s", 1, 24}, {"exit_rate 2/s", 2, 24}} {
		withFixture(t, newUnrelatedExits(2), func(r *fixture) {
			r.SetNodes(c.nodes)
			began := time.Now()
			r.sendRequests(50)
			expectBetween(r, c.setting, time.Since(began).Seconds(), c.seconds-0.5, c.seconds+0.5)
		}, c.setting)
	}
}

func TestBusyExitIsWaitedForAndEjectsNoPair(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		c := r.newCall()
		defer r.FinishCall(c)
		l, _ := r.Pick(r.t.Context(), c)
		expectEqual(r, "retry", l.Report(outcome.Outcome{Kind: outcome.ExitBusy, RetryAfter: 2 * time.Second}).Retry, true)
		l.Release(0, 0)
		requestResult := r.sendRequest()
		expectBetween(r, "wait", requestResult.took, 2*time.Second, 2100*time.Millisecond)
		expectEqual(r, "score", r.getCell(r.ids[0]).Score, 1.0)
	})
}

func TestRetryBackoffSpacesAttempts(t *testing.T) {
	withFixture(t, newUnrelatedExits(5), func(r *fixture) {
		r.responses["*"] = forbidden
		expectBetween(r, "time for three attempts", r.sendRequest().took, 2*time.Second, 2200*time.Millisecond)
	}, "retry_backoff on", "retry_budget 2", "backoff 1s 1s")
}

func TestPausedOriginWaitsUntilItIsResumed(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		if err := r.PauseOrigin(shop, time.Hour); err != nil {
			t.Fatal(err)
		}
		expectEqual(r, "cause", r.sendRequest().rejection.Cause, api.OriginHeld)
		time.AfterFunc(3*time.Second, func() { _ = r.PauseOrigin(shop, 0) })
		expectBetween(r, "wait", r.sendRequest().took, 3*time.Second, 3100*time.Millisecond)
	})
}

func TestBudgetWarnsStopsAndRenews(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true, PricePerGB: 2, Budgets: usage.Budgets{Day: 10_000}}})
		r.sendRequests(7)
		expectEqual(r, "warnings at 70%", r.countEvents(api.BudgetWarning), 0)
		r.sendRequests(3)
		expectEqual(r, "warnings", r.countEvents(api.BudgetWarning), 1)
		expectEqual(r, "reason", r.sendRequest().rejection.Reason, `pool "main" has spent its budget of 10 kB a day`)
		for _, v := range r.ReportUsage(usage.ByPool, usage.Filter{}) {
			expectBetween(r, "cost", v.Cost, 0.0000199, 0.0000201)
		}
		time.Sleep(24 * time.Hour)
		expectEqual(r, "status on the next day", r.sendRequest().outcome.Status, 200)
	})
}
