package engine

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func TestPoolsShareARotatingGatewayThroughARename(t *testing.T) {
	withFixture(t, nil, func(r *fixture) {
		gateways := []exit.Gateway{{Template: exit.Exit{Scheme: exit.HTTP, Host: "gate.test", Port: 1, Rotating: true}}}
		for _, names := range [][]string{{"main"}, {"renamed"}, {"renamed", "second"}, {"second"}} {
			var pools []Pool
			for _, name := range names {
				pools = append(pools, Pool{Name: name, Policy: r.policy, Gateways: gateways})
			}
			r.SetPools(pools)
			for _, name := range names {
				expectEqual(r, fmt.Sprint(name, " of ", names), r.sendRequest(func(q *Request) { q.Pool = name }).next.Verdict, outcome.Good)
			}
		}
	})
}

func TestExitInTwoPoolsHasTheLowerMaxConcurrentWhicheverListChanges(t *testing.T) {
	exits := newUnrelatedExits(1)
	withFixture(t, exits, func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true}, {Name: "other", Policy: newPolicy(t, "max_concurrent 1"), Listed: true}})
		for _, changed := range []string{"other", "main", "other"} {
			r.SetExits(changed, exits)
			_, done := r.acquireLease()
			expectEqual(r, "a second request, after a change to "+changed, r.sendRequest().rejection.Cause, api.TimedOut)
			done()
		}
	})
}

func TestSessionsChoiceOfPoolBindsOnlyWhereItsHandlerHasThatPool(t *testing.T) {
	exits := newUnrelatedExits(2)
	withFixture(t, exits[:1], func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true}, {Name: "premium", Policy: r.policy, Listed: true}})
		r.SetExits("premium", exits[1:])
		by := func(pools ...string) func(*Request) { return func(q *Request) { q.Pools = pools } }
		r.sendRequest(cart, func(q *Request) { q.Pool, q.PoolBound = "premium", true })
		expectEqual(r, "by a handler with both", r.sendRequest(cart, by("main", "premium")).lastExit(), exits[1].ID())
		expectEqual(r, "by a handler without premium", r.sendRequest(cart, by("main")).lastExit(), exits[0].ID())
	})
}

func TestMostAttemptsAndAllPinsGoToExitsThatPassedACheck(t *testing.T) {
	withFixture(t, newUnrelatedExits(10_000), func(r *fixture) {
		reachable := map[exit.ID]bool{}
		for i, check := range slices.Concat(r.DueChecks(1000), r.DueChecks(1000), r.DueChecks(300)) {
			if i%10 == 0 { // The others are silent, and their checks have yet to end.
				reachable[check.Exit.ID()] = true
				r.ReportCheck(check, outcome.CheckResult{})
			}
		}
		time.Sleep(time.Second)
		for i := range 30 {
			expectEqual(r, "a pin is reachable", reachable[r.sendRequest(inSession(strconv.Itoa(i))).lastExit()], true)
		}
		unchecked := 0
		for id, hits := range r.sendRequests(1000) {
			if !reachable[id] {
				unchecked += hits
			}
		}
		expectBetween(r, "attempts on unchecked exits", unchecked, 0, 300)
	})
}

func TestForgottenOriginIsLearnedAsFromColdAndFindsTheFallback(t *testing.T) {
	exits := newUnrelatedExits(12)
	withFixture(t, exits[:10], func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Fallback: "paid", Policy: r.policy, Listed: true}, {Name: "paid", Policy: r.policy, Listed: true}})
		r.SetExits("paid", exits[10:])
		r.warmUp()
		r.setOutcome(forbidden, r.ids...)
		r.sendRequests(100)
		r.ForgetPairs(shop, "")
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Unknown)
		expectBetween(r, "delivered of 200", r.countDelivered(200), 195, 200)
	})
}

// countDelivered sends n requests, and counts those that got a good response.
func (r *fixture) countDelivered(n int, changes ...func(*Request)) (good int) {
	for range n {
		if r.sendRequest(changes...).next.Verdict == outcome.Good {
			good++
		}
	}
	return good
}

func TestAnotherPoolsTrafficGivesNoExitMoreTurns(t *testing.T) {
	exits := newUnrelatedExits(11)
	withFixture(t, exits[:9], func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true}, {Name: "other", Policy: r.policy, Listed: true}})
		r.SetExits("other", exits[9:])
		turns := map[exit.ID]int{}
		for range 100 {
			turns[r.sendRequest().lastExit()]++
			r.sendRequest(func(r *Request) { r.Pool = "other" })
		}
		for _, id := range r.ids {
			expectBetween(r, "turns", turns[id], 8, 22)
		}
	})
}
