package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// checkCountsMatchCells compares an origin's counts with its cells.
func (r *fixture) checkCountsMatchCells() {
	r.t.Helper()
	view := r.getOrigin()
	expectEqual(r, "proven count", view.Healthy, r.countState(api.StateHealthy))
	expectEqual(r, "blocked count", view.Blocked, r.countState(api.StateEjected)+r.countState(api.StateQuarantined)+r.countState(api.StateHalfOpen))
}

func TestTruncatedBodiesCountAgainstThePair(t *testing.T) {
	for name, change := range map[string]func(*Request){"plain": func(*Request) {}, "tunnel": withTunnel} {
		withFixture(t, newUnrelatedExits(4), func(r *fixture) {
			truncatedCount := 0
			for range 600 {
				l, release := r.acquireLease(change)
				l.Report(r.getResponse(l.call, l.ExitID()))
				if l.ExitID() == r.ids[0] {
					l.ReportTruncation()
					truncatedCount++
				}
				release()
				time.Sleep(100 * time.Millisecond)
			}
			cell := r.getCell(r.ids[0])
			expectEqual(r, name+": state", cell.State, api.StateQuarantined)
			expectEqual(r, name+": reason", cell.Reason, "truncated body")
			expectEqual(r, name+": truncated responses", truncatedCount, 2)
			expectEqual(r, name+": proven pairs", r.countState(api.StateHealthy), 3)
		})
	}
}

func TestURLThatIsTruncatedOnEveryExitEjectsNone(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.warmUp()
		for range 8 {
			l, release := r.acquireLease(withPath("/broken"))
			l.Report(ok)
			l.ReportTruncation()
			release()
			r.sendRequest()
		}
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 4)
	})
}

func TestExitsThatABrowserReportsShowAsBlocked(t *testing.T) {
	for _, urlCount := range []int{1, 5} {
		withFixture(t, newUnrelatedExits(15), func(r *fixture) {
			r.warmUp(withTunnel)
			for i, id := range r.ids[:5] {
				if _, err := r.ReportFeedback(Feedback{Request: r.newCall(withPath(fmt.Sprint("/", i%urlCount))).Request, Exit: id, Blocked: true}); err != nil {
					t.Fatal(err)
				}
			}
			r.sendRequests(20, withTunnel)
			view := r.getOrigin()
			expectEqual(r, "diagnosis", view.Diagnosis, api.Blocking)
			expectEqual(r, "blocked pairs", view.Blocked, 5)
			expectEqual(r, "score", r.getCell(r.ids[0]).Score, 0.85)
			r.checkCountsMatchCells()
		})
	}
}

func TestReportsOfForbiddenURLsOpenNoBreakerAndEjectNoPair(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.sendRequests(100)
		// A crawler reports several URLs in a row, and only then their retries.
		for round := range 2 {
			for i := range 5 {
				report := Feedback{Request: r.newCall(withPath(fmt.Sprint("/private/", i))).Request, Exit: r.ids[5*round+i], Status: 403}
				if _, err := r.ReportFeedback(report); err != nil {
					t.Fatal(err)
				}
			}
		}
		expectEqual(r, "origin_down events", r.countEvents(api.OriginDown), 0)
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 10)
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Healthy)
		expectBetween(r, "time of the next request", r.sendRequest().took, 0, 10*time.Millisecond)
	})
}

func TestPairBelowMinScoreIsCountedAndExplained(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.warmUp()
		r.MergeRecords(Records{Pairs: []PairRecord{{Origin: shop, Exit: r.ids[0], Score: 0.5, Trials: 50, Good: 25, Seen: true, LastGood: time.Now()}}})
		cell := r.getCell(r.ids[0])
		expectEqual(r, "state", cell.State, api.StateQuarantined)
		expectEqual(r, "reason", cell.Reason, "its score is below min_score; it returns after 4 good trials in a row")
		r.checkCountsMatchCells()
		for range 4 {
			expectEqual(r, "state before a trial", r.getCell(r.ids[0]).State, api.StateQuarantined)
			r.sendUntilExit(r.ids[0])
		}
		expectEqual(r, "state after four good trials", r.getCell(r.ids[0]).State, api.StateHealthy)
	})
}

func TestControlsReturnWhatTheyChanged(t *testing.T) {
	withFixture(t, newUnrelatedExits(8), func(r *fixture) {
		r.setOutcome(forbidden, r.ids[:3]...)
		r.sendRequests(30)
		changed, _ := r.ReleasePair(shop, r.ids[0])
		expectEqual(r, "first release of a pair", changed, true)
		changed, _ = r.ReleasePair(shop, r.ids[0])
		expectEqual(r, "second release of a pair", changed, false)
		released, _ := r.ReleaseExit(r.ids[1])
		expectEqual(r, "release of an exit", released, api.Released{Pairs: 1})
		released, _ = r.ReleaseOrigin(shop)
		expectEqual(r, "release of the origin", released, api.Released{Pairs: 1})
		released, _ = r.ReleaseOrigin(shop)
		expectEqual(r, "second release of the origin", released, api.Released{})
		for _, expected := range []bool{true, false} {
			changed, _ = r.SetDisabled(r.ids[4], true)
			expectEqual(r, "disabling changes the exit", changed, expected)
		}
	})
}

func TestCheaperExitsGetTheTrafficWhileTheyWork(t *testing.T) {
	for _, size := range [][2]int{{10, 10}, {8, 12}, {30, 30}, {5, 45}, {45, 5}, {100, 900}} {
		exits, isCheap := newUnrelatedExits(size[0]+size[1]), map[exit.ID]bool{}
		for i := range exits {
			exits[i].Price = exit.Price{PerGB: 9, IsSet: true}
			if i < size[0] {
				exits[i].Price.PerGB, isCheap[exits[i].ID()] = 1, true
			}
		}
		withFixture(t, exits, func(r *fixture) {
			cheapCount := 0
			for id, count := range r.sendRequests(200) {
				if isCheap[id] {
					cheapCount += count
				}
			}
			expectBetween(r, fmt.Sprint("cheap requests of 200 among ", size), cheapCount, 170, 200)
			r.setOutcome(forbidden, r.ids[:size[0]]...)
			expectBetween(r, fmt.Sprint("delivered of 500 with the cheap exits blocked, among ", size), r.countDelivered(500), 500, 500)
		})
	}
}

func TestCheapExitsOverflowToExpensiveOnesWhenFull(t *testing.T) {
	exits := newUnrelatedExits(4)
	for i := range exits {
		exits[i].Price = exit.Price{PerGB: float64(1 + i/2*8), IsSet: true}
	}
	withFixture(t, exits, func(r *fixture) {
		r.sendRequests(20)
		start := time.Now()
		for range 16 {
			_, release := r.acquireLease()
			defer release()
		}
		expectEqual(r, "time to lease every permit", time.Since(start), 0)
	})
}

func TestFrontProxyFailureEjectsNothing(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = outcome.Outcome{Kind: outcome.FrontProxyFailed}
		expectEqual(r, "attempts when all exits share the front", len(r.sendRequest().exits), 1)
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 3)
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Healthy)
	})
}

func TestLoneExitGetsOneAttemptForEachRequest(t *testing.T) {
	for _, failure := range []outcome.Outcome{forbidden, broken} {
		withFixture(t, newUnrelatedExits(1), func(r *fixture) {
			for range 3 {
				r.sendRequests(5)
				r.setOutcome(failure, r.ids...)
				expectEqual(r, "attempts", len(r.sendRequest().exits), 1)
				r.setOutcome(ok, r.ids...)
			}
		})
	}
}
