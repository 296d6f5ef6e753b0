package engine

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func withSlot(name string) func(*Request) { return func(r *Request) { r.Slot = name } }

func (r *fixture) sendReport(status int, changes ...func(*Request)) api.Receipt {
	r.t.Helper()
	receipt, err := r.ReportFeedback(Feedback{Request: r.newCall(changes...).Request, Status: status})
	if err != nil {
		r.t.Fatal(err)
	}
	return receipt
}

func TestSlotKeepsItsExitUntilAReportedBlockEjectsThePair(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		slot := withSlot("a")
		l, done := r.acquireLease(withTunnel, slot)
		defer done()
		l.Report(outcome.Outcome{Kind: outcome.Tunneled})
		id := l.ExitID()
		expectEqual(r, "hits", r.sendRequests(5, withTunnel, slot)[id], 5)
		receipt := r.sendReport(403, slot)
		expectEqual(r, "receipt", receipt, api.Receipt{
			Exit: id, Origin: shop, Verdict: outcome.Blocked, Action: api.Repin, State: api.StateEjected, Blamed: "pair", Because: receipt.Because,
		})
		r.sendReport(403, slot)
		expectEqual(r, "streak after a second late report", r.getCell(id).Streak, 1)
		expectEqual(r, "its tunnel is outdated", l.IsOutdated(), true)
		expectEqual(r, "hits after the report", r.sendRequests(5, withTunnel, slot)[id], 0)
	})
}

func TestSlotMovesAtMaxSessionAge(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		first := r.sendRequest(withTunnel, withSlot("a")).lastExit()
		time.Sleep(5 * time.Minute)
		expectEqual(r, "the same exit", r.sendRequest(withTunnel, withSlot("a")).lastExit() == first, false)
	})
}

func TestTunnelNeverOutweighsAReportedBlock(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		id := r.sendRequest(withTunnel, withSlot("a")).lastExit()
		r.sendReport(403, withSlot("a"))
		score := r.getCell(id).Score
		time.Sleep(time.Minute)
		r.sendUntilExit(id, withTunnel)
		expectEqual(r, "score", r.getCell(id).Score, score)
		if _, err := r.ReportFeedback(Feedback{Request: r.newCall().Request, Exit: id, Blocked: true}); err != nil {
			t.Fatal(err)
		}
		expectEqual(r, "state after a second report", r.getCell(id).State, api.StateQuarantined)
	})
}

func TestReportsOfOneForbiddenURLDoNotDrainThePool(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		for i := range 12 {
			slot := withSlot(fmt.Sprint(i))
			r.sendRequest(withTunnel, slot)
			r.sendReport(403, slot, withPath("/private"))
		}
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 6)
	})
}

func TestFeedbackDrivesASession(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		l, done := r.acquireLease(withTunnel, cart)
		defer done()
		l.Report(outcome.Outcome{Kind: outcome.Tunneled})
		time.Sleep(6 * time.Minute)
		expectEqual(r, "first", r.sendReport(403, cart).Action, api.RetrySame)
		r.sendRequest(withTunnel, cart)
		expectEqual(r, "second, with a working tunnel between", r.sendReport(403, cart).Action, api.Repin)
		expectEqual(r, "its tunnel is outdated", l.IsOutdated(), true)
		expectEqual(r, "a late report", r.sendReport(403, cart).Exit, l.ExitID())
		r.sendRequest(withTunnel, cart)
		expectEqual(r, "on the new exit", r.sendReport(403, cart).Action, api.Demote)
	})
}

func TestFeedbackForAnUnknownOrAnotherUsersNameIsAnError(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.sendRequest(cart)
		r.sendRequest(withSlot("a"))
		for _, name := range []func(*Request){cart, withSlot("a")} {
			_, err := r.ReportFeedback(Feedback{Request: r.newCall(name, func(r *Request) { r.User = "ann" }).Request, Status: 403})
			expectEqual(r, "not found", errors.Is(err, ErrNotFound), true)
		}
		receipt, _ := r.ReportFeedback(Feedback{Request: r.newCall().Request, Exit: exit.ID("gone:1"), Status: 403})
		expectEqual(r, "for an exit that has gone", receipt.Action, api.Repin)
	})
}

func TestReportedBansTakeExitsOutOfUseThoughTheirTunnelsWork(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		refusals := 0
		for i := range 2000 {
			slot, status := withSlot(fmt.Sprint(i)), 200
			if slices.Contains(r.ids[:10], r.sendRequest(withTunnel, slot).lastExit()) {
				status = 403
				refusals++
			}
			r.sendReport(status, slot)
		}
		expectEqual(r, "refusals", refusals, 10)
	})
}

func TestBlocksReportedForOneURLAreLearned(t *testing.T) {
	withFixture(t, newUnrelatedExits(8), func(r *fixture) {
		for i := range 40 {
			if slot := withSlot(fmt.Sprint(i)); slices.Contains(r.ids[:4], r.sendRequest(withTunnel, slot).lastExit()) {
				r.sendReport(403, slot, withPath("/"))
			}
		}
		expectEqual(r, "resting pairs", r.countState(api.StateEjected), 4)
	})
}
