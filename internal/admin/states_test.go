package admin_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

const neverTried = "203.0.113.16:8080"

// runWithIsolatedRange has shop and news keep badRange away for an hour, with none of its exits tried.
func runWithIsolatedRange(t *testing.T, test func(*server)) {
	runWithServer(t, engine.Pool{}, slices.Concat(admintest.NewExitRange("203.0.113.1", 16, 0), admintest.NewExitRange("198.51.100.1", 1, 0)), func(s *server) {
		s.Isolate(shop, badRange)
		s.Isolate(news, badRange)
		test(s)
	})
}

func TestEveryViewShowsAnExitIsolatedWithItsRange(t *testing.T) {
	runWithIsolatedRange(t, func(s *server) {
		for route, expected := range map[string]int{
			"matrix?exit=" + neverTried: 2, "matrix?exit=" + neverTried + "&origin=" + shop: 1, "matrix?range=" + badRange + "&origin=" + shop: 16,
		} {
			cells := listItems[api.Cell](s, route)
			assertEqual(s, route, len(cells), expected)
			for _, c := range cells {
				assertEqual(s, "its state", string(c.State)+": "+c.Reason, "resting: its range is isolated")
			}
		}
		assertEqual(s, "the range's row", listItems[analysis.DomainCell](s, "matrix?by=range&origin="+shop)[0].States, analysis.StateCounts{Ejected: 16})
		assertEqual(s, "the map's cell", requestJSON[admin.Heatmap](s, "GET", "heatmap?q="+neverTried).Items[0].Cells[0].State, api.StateEjected)
		time.Sleep(time.Hour)
		assertEqual(s, "cells after the isolation", len(listItems[api.Cell](s, "matrix")), 0)
	})
}

func TestPairAloneIsReleasedFromItsRangeOnEveryNode(t *testing.T) {
	runWithIsolatedRange(t, func(s *server) {
		s.assertEffect("matrix/release?origin="+shop+"&exit="+neverTried, true, neverTried+" on "+shop+" is released")
		s.assertEffect("matrix/release?origin="+shop+"&exit="+neverTried, false, "no cooldown to end")
		s.assertError("POST", "matrix/release?origin="+shop, "", 400, "both")
		s.assertError("POST", "matrix/release?origin=never.example&exit="+good, "", 404, "never.example")
		assertEqual(s, "pairs that still rest", len(listItems[api.Cell](s, "matrix?state=resting")), 31)

		other := admintest.New(s.t, engine.Pool{}, admintest.NewExitRange("203.0.113.1", 16, 0))
		for records := range s.Engine.ExportRecords() {
			other.Engine.MergeRecords(records)
		}
		assertEqual(s, "those on another node", len(slices.Collect(other.Engine.Cells("", ""))), 31)

		s.requireOK("POST", "exits/"+good+"/disable")
		s.Crawl(shop, 5, time.Second, admintest.RespondWith(200))
		assertEqual(s, "the requests that it has carried", listItems[api.Cell](s, "matrix?origin="+shop+"&exit="+neverTried)[0].Good, 5)

		s.assertEffect("exits/203.0.113.1:8080/release", true, "the cooldown of 2 pairs")
	})
}

func TestQuarantinedPairShowsItsReleaseUntilItFailsAgain(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		pair := "?origin=" + news + "&exit=" + blockedEverywhere
		before := listItems[api.Cell](s, "matrix"+pair)[0]
		assertEqual(s, "the state before", before.State, api.StateQuarantined)
		assertEqual(s, "the response", requestJSON[admin.ControlledPair](s, "POST", "matrix/release"+pair).State, api.StateHalfOpen)
		after := listItems[api.Cell](s, "matrix"+pair)[0]
		if !after.Until.IsZero() || after.Trials != before.Trials || !strings.Contains(after.Reason, "released") {
			s.t.Errorf("after its release the pair is %+v", after)
		}
		assertEqual(s, "the exit elsewhere", listItems[api.Cell](s, "matrix?origin="+blog+"&exit="+blockedEverywhere)[0].State, api.StateQuarantined)
		s.Crawl(news, 200, time.Second, withDeadExit(admintest.BlockExits(blockedEverywhere)))
		assertEqual(s, "the state after its next trial", listItems[api.Cell](s, "matrix"+pair)[0].State, api.StateQuarantined)
	})
}

func TestSessionKeepsItsPinWithoutAnAlternativeExit(t *testing.T) {
	runWithServer(t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 2, 0), func(s *server) {
		s.requireOK("POST", "exits/198.51.100.2:8080/disable")
		s.sendSessionRequest("", "cart", admintest.RespondWith(200))
		before := s.requireOK("GET", "sessions/cart")
		s.assertError("POST", "sessions/cart/repin", "", 409, "no other exit")
		assertEqual(s, "the session", s.requireOK("GET", "sessions/cart"), before)
	})
}

func TestRepinIsRetainedAfterLaterDecisions(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.sendSessionRequest("", "cart", admintest.RespondWith(200))
		from := requestJSON[api.Session](s, "GET", "sessions/cart").Exit
		to := requestJSON[api.Session](s, "POST", "sessions/cart/repin").Exit
		for range 20 {
			s.sendSessionRequest("", "cart", admintest.RespondWith(503))
			time.Sleep(time.Minute)
			s.sendSessionRequest("", "cart", admintest.RespondWith(200))
		}
		decisions := requestJSON[api.Session](s, "GET", "sessions/cart").Decisions
		if d := decisions[0]; d.Action != api.Repin || d.From != from || d.To != to || d.Reason != "repinned by an operator" || len(decisions) != 12 {
			s.t.Errorf("the decisions are %+v", decisions)
		}
	})
}

func TestExitsThatFailEverywhereStayListedOnceDisabled(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		before := listItems[analysis.FailingExit](s, "reports/drop")
		for _, u := range before {
			s.requireOK("POST", "exits/"+string(u.Exit)+"/disable")
		}
		time.Sleep(3 * time.Hour)
		after, exits := listItems[analysis.FailingExit](s, "reports/drop"), listItems[admin.Exit](s, "exits?drop=true&state=disabled")
		if len(before) != 2 || len(after) != 2 || len(exits) != 2 {
			s.t.Fatalf("the list was %+v and is %+v; the exits are %+v", before, after, exits)
		}
		for i, u := range before {
			assertEqual(s, "the reason", after[i].Reason, u.Reason)
			assertEqual(s, "the reason under exits", exits[i].DropReason, u.Reason)
		}
		assertEqual(s, "the finding's level", s.requireFinding("reports/findings", analysis.KindFailingExits, "Disabled").Level, api.Info)

		restarted := admintest.New(s.t, engine.Pool{}, admintest.NewExitRange("100.64.0.1", 1, 0))
		for records := range s.Engine.ExportRecords() {
			restarted.Engine.MergeRecords(records)
		}
		view, _ := restarted.Engine.Exit(dead)
		assertEqual(s, "the fault after a restart", strings.Contains(view.Fault, "connection refused"), true)
	})
}

func TestExitThatRejectsCredentialsStaysListedUntilItWorks(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 20, time.Second/10, func(x *exit.Exit) outcome.Outcome {
			if x.ID() == good {
				return outcome.Outcome{Kind: outcome.ExitDenied, Detail: "407"}
			}
			return admintest.RespondWith(200)(x)
		})
		time.Sleep(time.Hour)
		assertEqual(s, "its state once it connects", requestJSON[admin.Probe](s, "POST", "exits/"+good+"/probe").Exit.State, api.ExitReachable)
		if drop := listItems[analysis.FailingExit](s, "reports/drop"); len(drop) != 1 || drop[0].Reason != "has never worked: 407" {
			s.t.Errorf("to drop: %+v", drop)
		}
		s.Crawl(shop, 50, time.Second, admintest.RespondWith(200))
		assertEqual(s, "exits to drop once it works", len(listItems[analysis.FailingExit](s, "reports/drop")), 0)
	})
}
