package engine

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// openTunnelAndReport opens a tunnel in a slot, and reports what a URL got in it.
func (r *fixture) openTunnelAndReport(status int, url string) api.Receipt {
	r.sendRequest(withTunnel, withSlot("1"))
	return r.sendReport(status, withSlot("1"), withPath(url))
}

func TestReportedFailuresOnAllExitsCountAgainstTheOrigin(t *testing.T) {
	for status, expected := range map[int]api.Diagnosis{503: api.Down, 429: api.RateLimited} {
		withFixture(t, newUnrelatedExits(20), func(r *fixture) {
			r.warmUp(withTunnel)
			for i := 0; i < 20 && r.getOrigin().Diagnosis != expected; i++ {
				r.openTunnelAndReport(status, fmt.Sprint("/", i))
			}
			expectEqual(r, fmt.Sprint("diagnosis after reports of ", status), r.getOrigin().Diagnosis, expected)
			expectEqual(r, "blocked pairs", r.getOrigin().Blocked, 0)
		})
	}
}

func TestReportsOfAForbiddenURLIsolateNoRange(t *testing.T) {
	withFixture(t, newRangedExits(1, 12), func(r *fixture) {
		r.sendRequest()
		for _, id := range r.ids {
			if r.getCell(id).State == api.StateHealthy {
				continue
			}
			if _, err := r.ReportFeedback(Feedback{Request: r.newCall(withPath("/private")).Request, Exit: id, Status: 403}); err != nil {
				t.Fatal(err)
			}
		}
		expectEqual(r, "isolations", r.countEvents(api.RangeIsolated), 0)
		for _, class := range r.getOrigin().FailureDomains {
			expectEqual(r, "the range's isolation", class.Isolated, time.Time{})
		}
		expectEqual(r, "exits in use", len(r.sendRequests(24)), 12)
	})
}

func TestReportedBlocksKeepASessionWhereThereIsNoOtherExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		for range 5 {
			r.sendRequest(cart, withTunnel)
			expectEqual(r, "action", r.sendReport(403, cart).Action, api.RetrySame)
		}
	}, "min_hold 0s")
}

func TestExitWhoseResponsesShowNothingGetsNoMoreThanItsTurn(t *testing.T) {
	for name, outcome := range map[string]outcome.Outcome{"451": {Kind: outcome.Responded, Status: 451}, "500": {Kind: outcome.Responded, Status: 500}, "client leaves": {}} {
		for _, exits := range []int{10, 100} {
			withFixture(t, newUnrelatedExits(exits), func(r *fixture) {
				r.setOutcome(outcome, r.ids[0])
				expectBetween(r, fmt.Sprint(name, ", of ", exits), r.sendRequests(10 * exits)[r.ids[0]], 1, 11)
			})
		}
	}
}

func TestDiagnosisWithoutFreshEvidenceExpires(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = broken
		r.sendRequests(12)
		time.Sleep(time.Minute)
		expectEqual(r, "after a minute", r.getOrigin().Diagnosis, api.Down)
		time.Sleep(4 * time.Minute)
		expectEqual(r, "after five", r.getOrigin().Diagnosis, api.Unknown)
		r.sendRequest()
		expectEqual(r, "once it fails again", r.getOrigin().Diagnosis, api.Down)
	})
}

func TestStoredScoresAreJudgedByTheUsersPolicy(t *testing.T) {
	exits := newUnrelatedExits(2)
	withFixture(t, exits, func(r *fixture) {
		r.MergeRecords(Records{Pairs: []PairRecord{{Origin: shop, Exit: r.ids[0], Score: 0.3, Trials: 20, Good: 8, Seen: true, LastGood: time.Now()}}})
		next := r.restartEngine(time.Second, exits)
		expectEqual(r, "state", next.getCell(r.ids[0]).State, api.StateHealthy)
		next.sendRequests(5)
		expectEqual(r, "state after traffic", next.getCell(r.ids[0]).State, api.StateHealthy)
	}, "min_score 0")
}

func TestExplainNamesTheExitThatTheNextRequestGets(t *testing.T) {
	withFixture(t, newRangedExits(2, 5), func(r *fixture) {
		r.setOutcome(forbidden, r.ids[:3]...)
		for i := range 300 {
			kind := []func(*Request){withOrigin(shop), withSlot("7"), inSession(strconv.Itoa(i % 4))}[i%3]
			explained := r.ExplainRequest(r.newCall(kind).Request)
			if first := r.sendRequest(kind).exits[0]; explained.Exit != first || !strings.Contains(explained.Reason, string(first)) {
				t.Fatalf("request %d went by %s, but: %s", i, first, explained.Reason)
			}
		}
	})
}

func TestAttemptLogHasEachPickReasonAndAttribution(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.warmUp()
		c := r.newCall()
		for _, outcome := range []outcome.Outcome{dead, forbidden, ok} {
			l, err := r.Pick(r.t.Context(), c)
			if err != nil {
				t.Fatal(err)
			}
			l.Report(outcome)
			l.Release(0, 0)
		}
		r.FinishCall(c)
		var got []string
		for _, a := range r.ListAttempts(c) {
			got = append(got, fmt.Sprint(a.Result, ": ", a.Blamed))
		}
		expectEqual(r, "attempts", strings.Join(got, ", "), "the exit cannot be reached: exit, status 403: pair, status 200: ")
		expectEqual(r, "the retry's reason", r.ListAttempts(c)[2].Why, api.PickBestEstimate.String())
	})
}
