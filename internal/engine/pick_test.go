package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func TestHealthyExitsTakeTurns(t *testing.T) {
	for name, kind := range map[string]func(*Request){"GET": func(*Request) {}, "POST": withPost, "tunnel": withTunnel} {
		withFixture(t, newUnrelatedExits(7), func(r *fixture) {
			hits := r.sendRequests(70, kind)
			for _, id := range r.ids {
				expectEqual(r, name+" hits", hits[id], 10)
			}
		}, noCanary)
	}
}

func TestOneOffHostsRotateToo(t *testing.T) {
	withFixture(t, newUnrelatedExits(5), func(r *fixture) {
		used := map[exit.ID]bool{}
		for i := range 5 {
			used[r.sendRequest(withOrigin(fmt.Sprint(i, ".test"))).lastExit()] = true
		}
		expectEqual(r, "exits used", len(used), 5)
	})
}

func TestSlowPairsGetLess(t *testing.T) {
	withFixture(t, newUnrelatedExits(5), func(r *fixture) {
		r.responses["*"] = outcome.Outcome{Kind: outcome.Responded, Status: 200, Latency: 100 * time.Millisecond}
		r.setOutcome(outcome.Outcome{Kind: outcome.Responded, Status: 200, Latency: time.Second}, r.ids[0])
		hits := r.sendRequests(1000)
		expectBetween(r, "hits on the slow exit", hits[r.ids[0]], 10, hits[r.ids[1]]/2)
	})
}

func TestAlphaWeighsNewEvidence(t *testing.T) {
	for _, alpha := range []float64{0.15, 0.5} {
		withFixture(t, newUnrelatedExits(2), func(r *fixture) {
			a := r.ids[0]
			r.setOutcome(forbidden, a)
			r.sendUntilExit(a)
			time.Sleep(time.Minute)
			r.setOutcome(ok, a)
			r.sendUntilExit(a)
			expectBetween(r, "error of the score", math.Abs(r.getCell(a).Score-(1-alpha*(1-alpha))), 0, 1e-6)
		}, fmt.Sprint("alpha ", alpha))
	}
}

func TestPriorRanksUntriedPairs(t *testing.T) {
	for setting, expected := range map[string][2]int{"prior 0.85": {50, 50}, "prior 0": {10, 40}} {
		withFixture(t, newUnrelatedExits(6), func(r *fixture) {
			exploredCount := 0
			for i := range 50 {
				exploredCount += len(r.sendRequests(2, withOrigin(fmt.Sprint("site", i, ".test")))) - 1
			}
			expectBetween(r, setting+": origins whose second request took another exit", exploredCount, expected[0], expected[1])
		}, setting)
	}
}

func TestLowScoreTakesAPairOutOfNormalRotation(t *testing.T) {
	for _, c := range []struct {
		settings []string
		expected api.PairState
	}{
		{[]string{"min_trials 4", "min_score 0.7"}, api.StateQuarantined},
		{[]string{"min_trials 9", "min_score 0.7"}, api.StateHealthy},
		{[]string{"min_trials 4", "min_score 0.5"}, api.StateHealthy},
	} {
		withFixture(t, newUnrelatedExits(2), func(r *fixture) {
			a := r.ids[0]
			r.setOutcome(forbidden, a)
			for range 4 {
				r.sendUntilExit(a)
				time.Sleep(time.Hour)
			}
			r.setOutcome(ok, a)
			r.sendUntilExit(a)
			expectEqual(r, fmt.Sprint(c.settings), r.getCell(a).State, c.expected)
			if c.expected == api.StateQuarantined {
				expectBetween(r, "hits in 20", r.sendRequests(20)[a], 0, 1)
			}
			r.sendRequests(100)
			expectEqual(r, "state once it has earned its score back", r.getCell(a).State, api.StateHealthy)
		}, c.settings...)
	}
}

func TestExploreIsTheFloorWhereExploringFails(t *testing.T) {
	for setting, expected := range map[string][2]int{"explore 0.05": {20, 45}, "explore 0.4": {190, 215}} {
		withFixture(t, newUnrelatedExits(300), func(r *fixture) {
			r.sendRequests(100)
			for _, id := range r.ids {
				if r.getCell(id).State != api.StateHealthy {
					r.setOutcome(forbidden, id)
				}
			}
			r.sendRequests(500)
			expectBetween(r, setting+": exits explored", r.getOrigin().Blocked, expected[0], expected[1]+20)
		}, setting)
	}
}

func TestRequestsThatCannotBeReplayedGoToHealthyPairs(t *testing.T) {
	withFixture(t, newUnrelatedExits(30), func(r *fixture) {
		r.sendRequest()
		expectEqual(r, "exits used while nothing has failed", len(r.sendRequests(5, withPost)), 5)
		for _, id := range r.ids {
			if r.getCell(id).State != api.StateHealthy {
				r.setOutcome(forbidden, id)
			}
		}
		r.sendRequest()
		for range 50 {
			expectEqual(r, "status", r.sendRequest(withPost).outcome.Status, 200)
		}
	})
}

func TestMaxConcurrentQueuesRotatingCallsButNotSessions(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		r.warmUp()
		first, done := r.acquireLease()
		defer done()
		_, done = r.acquireLease()
		defer done()
		expectEqual(r, "cause", r.sendRequest().rejection.Cause, api.TimedOut)
		expectEqual(r, "a session's wait", r.sendRequest(inSession("cart")).took, 10*time.Millisecond)
		time.AfterFunc(time.Second, func() { first.SetIdle(true) })
		expectEqual(r, "the wait for a tunnel to fall quiet", r.sendRequest().took, time.Second+10*time.Millisecond)
	}, "max_concurrent 2")
}

func TestQueueIsFairBetweenOrigins(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		r.warmUp()
		r.warmUp(withOrigin("news.test"))
		_, done := r.acquireLease()
		var mu sync.Mutex
		var order []string
		var calls sync.WaitGroup
		for _, origin := range append(slices.Repeat([]string{shop}, 20), "news.test") {
			c := r.newCall(withOrigin(origin))
			calls.Go(func() {
				defer r.FinishCall(c)
				if l, err := r.Pick(r.t.Context(), c); err == nil {
					mu.Lock()
					order = append(order, origin)
					mu.Unlock()
					time.Sleep(time.Millisecond)
					l.Report(ok)
					l.Release(0, 0)
				}
			})
			synctest.Wait()
		}
		done()
		calls.Wait()
		expectEqual(r, "served", len(order), 21)
		expectBetween(r, "the quiet origin's turn", slices.Index(order, "news.test"), 0, 2)
	}, "max_concurrent 1")
}

func TestFullQueuesShedFromTheLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, Limits{Queue: 5}, newUnrelatedExits(1), "max_concurrent 1")
		_, done := r.acquireLease()
		ctx, cancel := context.WithCancel(t.Context())
		errs := make(chan error, 7)
		for _, origin := range append(slices.Repeat([]string{shop}, 6), "news.test") {
			c := r.newCall(withOrigin(origin))
			go func() {
				_, err := r.Pick(ctx, c)
				r.FinishCall(c)
				errs <- err
			}()
			synctest.Wait()
		}
		expectEqual(r, "refused", r.Status().Refusals[api.QueueFull], 2)
		expectEqual(r, "waiting for the busy origin", r.getOrigin().Queued, 4)
		cancel()
		cancelled := 0
		for range 7 {
			if errors.Is(<-errs, context.Canceled) {
				cancelled++
			}
		}
		expectEqual(r, "cancelled", cancelled, 5)
		done()
		checkQuiescent(t, r.Engine)
	})
}

func TestPermissiveOriginLeavesTheExitsThatAStrictOneNeeds(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		for _, id := range r.ids[1:] {
			r.responses[shop+" "+string(id)] = forbidden
		}
		r.sendRequests(150)
		r.warmUp(withOrigin("news.test"))
		for range 20 {
			_, done := r.acquireLease(withOrigin("news.test"))
			defer done()
		}
		expectEqual(r, "slots taken on the scarce exit", r.getExit(r.ids[0]).Active, 2)
	})
}

func addFallbackPool(r *fixture) exit.ID {
	spare := exit.Exit{Scheme: exit.HTTP, Host: "spare.test", Port: 80}
	r.SetPools([]Pool{{Name: "main", Fallback: "spare", Policy: r.policy, Listed: true}, {Name: "spare", Policy: r.policy, Listed: true}})
	r.SetExits("spare", []exit.Exit{spare})
	return spare.ID()
}

func TestFallbackServesOnlyWhileThePoolHasNothing(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		spare := addFallbackPool(r)
		expectEqual(r, "hits on the fallback", r.sendRequests(20)[spare], 0)
		r.setOutcome(forbidden, r.ids...)
		r.sendRequests(5)
		expectEqual(r, "hits while the pool is banned", r.sendRequests(20)[spare], 20)
		expectEqual(r, "hits for another origin", r.sendRequests(1, withOrigin("news.test"), func(*Request) { r.setOutcome(ok, r.ids...) })[spare], 0)
		time.Sleep(31 * time.Second)
		expectEqual(r, "hits once the cooldowns are over", r.sendRequests(20)[spare], 0)
	})
}

func TestFallbackIsNotUsedWhenOffOrWhenTheClientChoseThePool(t *testing.T) {
	for setting, change := range map[string]func(*Request){"fallback off": func(*Request) {}, "fallback on": func(r *Request) { r.PoolBound = true }} {
		withFixture(t, newUnrelatedExits(2), func(r *fixture) {
			spare := addFallbackPool(r)
			r.setOutcome(dead, r.ids...)
			expectEqual(r, setting, r.sendRequests(5, change)[spare], 0)
		}, setting)
	}
}

func TestExhaustionIsRejectedWithItsReasonAndLoggedOnce(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied, Detail: "407"}, r.ids...)
		r.sendRequests(5)
		r.sendRequests(5, withOrigin("news.test"))
		refusal := r.sendRequest().rejection
		expectEqual(r, "reason", refusal.Reason, `pool "main" has no usable exit (0 of 3); one says: 407`)
		expectBetween(r, "retry after", refusal.RetryAfter, time.Second, 30*time.Second)
		expectEqual(r, "events", r.countEvents(api.PoolExhausted), 1)

		r.setOutcome(ok, r.ids[1])
		time.Sleep(time.Second)
		expectEqual(r, "the trickle finds the exit that is back", r.sendRequest().lastExit(), r.ids[1])
	})
}

func TestUnknownPoolAndCountryAreErrors(t *testing.T) {
	exits := newUnrelatedExits(4)
	exits[0].Country, exits[1].Country = "de", "de"
	withFixture(t, exits, func(r *fixture) {
		in := func(country string) func(*Request) { return func(r *Request) { r.Country = country } }
		expectEqual(r, "pool", r.sendRequest(func(r *Request) { r.Pool = "other" }).rejection.Cause, api.UnknownPool)
		expectEqual(r, "country", r.sendRequest(in("fr")).rejection.Cause, api.UnknownCountry)
		hits := r.sendRequests(10, in("de"))
		expectEqual(r, "hits in the country", [2]int{hits[r.ids[0]], hits[r.ids[1]]}, [2]int{5, 5})
		r.setOutcome(dead, r.ids[:2]...)
		expectEqual(r, "with the country's exits dead", r.sendRequest(in("de")).rejection.Cause, api.NoExit)
	})
}

// countRunLengths returns the lengths of the runs in n requests.
func countRunLengths(r *fixture, n int, changes ...func(*Request)) (lengths []int) {
	var last exit.ID
	for range n {
		if id := r.sendRequest(changes...).lastExit(); id != last {
			lengths, last = append(lengths, 0), id
		}
		lengths[len(lengths)-1]++
	}
	return lengths
}

func TestRunEndsAtWhicheverLimitComesFirst(t *testing.T) {
	for setting, expected := range map[string]string{
		"sticky_by_host off":    "[5 5 2]",
		"max_session_age 35ms":  "[4 4 4]",
		"max_session_bytes 3kB": "[3 3 3 3]",
	} {
		withFixture(t, newUnrelatedExits(5), func(r *fixture) {
			expectEqual(r, setting, fmt.Sprint(countRunLengths(r, 12)), expected)
		}, "max_session_requests 5", setting)
	}
}

func TestStickyByHostKeepsARunForEachOrigin(t *testing.T) {
	for setting, same := range map[string]bool{"sticky_by_host on": false, "sticky_by_host off": true} {
		withFixture(t, newUnrelatedExits(5), func(r *fixture) {
			first := r.sendRequest().lastExit()
			expectEqual(r, setting+": another origin has the same exit", r.sendRequest(withOrigin("news.test")).lastExit() == first, same)
			expectEqual(r, setting+": the run goes on", r.sendRequest().lastExit(), first)
		}, "max_session_requests 10", setting)
	}
}

func TestFailureEndsARun(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		first := r.sendRequest().lastExit()
		r.setOutcome(forbidden, first)
		second := r.sendRequest().lastExit()
		expectEqual(r, "hits on the retry's exit", r.sendRequests(5)[second], 5)
	}, "max_session_requests 10")
}

func TestSlowConnectIsHedgedAndItsExitAvoided(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.responses["*"] = outcome.Outcome{Kind: outcome.Tunneled, Connect: 200 * time.Millisecond}
		r.sendRequests(40, withTunnel)
		slow, done := r.acquireLease(withTunnel)
		defer done()
		connect, _ := slow.HedgeDelays()
		expectBetween(r, "delay", connect, 600*time.Millisecond, 700*time.Millisecond)
		time.Sleep(connect)
		hedge, _ := slow.AcquireHedge(false)
		expectEqual(r, "the hedge has the same exit", hedge.ExitID() == slow.ExitID(), false)
		hedge.Report(outcome.Outcome{Kind: outcome.Tunneled})
		hedge.Release(0, 0)
		expectEqual(r, "hits on the exit that hangs", r.sendRequests(10, withTunnel)[slow.ExitID()], 0)
	}, "retry_budget 0")
}

func TestExitsThatStayInAListKeepTheirRecord(t *testing.T) {
	exits := newUnrelatedExits(4)
	withFixture(t, exits[:3], func(r *fixture) {
		r.setOutcome(forbidden, r.ids[0])
		r.sendRequests(9)
		r.SetExits("main", []exit.Exit{exits[3], exits[1], exits[0]})
		hits := r.sendRequests(20)
		expectEqual(r, "hits", [4]int{hits[r.ids[0]], hits[r.ids[2]], hits[r.ids[1]] + hits[exits[3].ID()]}, [4]int{0, 0, 20})
		expectBetween(r, "hits on the new exit", hits[exits[3].ID()], 8, 11)
		expectEqual(r, "exits", r.Status().Exits, 3)
	})
}

func TestFloodOfHostsAndNamesIsBoundedAndEvictsNoBusyEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, Limits{Origins: 50, Sessions: 50, Pairs: 40, Slots: 10}, newUnrelatedExits(5))
		r.warmUp()
		pin := r.sendRequest(inSession("cart")).lastExit()
		r.sendRequest(inSession("cart"))
		for i := range 2000 {
			name := fmt.Sprint("n", i)
			r.sendRequest(withOrigin(name+".test"), inSession(name))
			r.sendRequest(withOrigin(name+".example"), func(r *Request) { r.Slot = name })
		}
		s := r.Status()
		expectBetween(r, "origins", s.Origins, 1, 50)
		expectBetween(r, "pairs", s.Pairs, 1, 40)
		expectEqual(r, "sessions", s.Sessions, 50)
		expectEqual(r, "slots", r.sticky.Len(), 10)
		expectEqual(r, "the busy origin's pairs", r.countState(api.StateHealthy), 5)
		expectEqual(r, "the busy session's pin", r.getSession("cart").Exit, pin)
		checkQuiescent(t, r.Engine)
	})
}

func TestOldEvidenceExpires(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.warmUp()
		time.Sleep(outcome.Lifetime - time.Hour)
		expectEqual(r, "pairs", r.Status().Pairs, 3)
		time.Sleep(2 * time.Hour)
		expectEqual(r, "pairs and origins", r.Status().Pairs+r.Status().Origins, 0)
	})
}

func TestExplainChangesNothingAndNamesTheNextExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.ExplainRequest(r.newCall().Request)
		expectEqual(r, "origins", r.Status().Origins, 0)
		r.warmUp()
		expectEqual(r, "exit", r.ExplainRequest(r.newCall().Request).Exit, r.sendRequest().lastExit())
		pin := r.sendRequest(inSession("cart")).lastExit()
		expectEqual(r, "a session's exit", r.ExplainRequest(r.newCall(inSession("cart")).Request).Exit, pin)
	})
}

func TestOperatorReleasesDisablesAndForgets(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		a := r.ids[0]
		r.setOutcome(forbidden, a)
		r.sendUntilExit(a)
		r.setOutcome(ok, a)
		if err := errors.Join(getError(r.ReleaseExit(a)), getError(r.SetDisabled(r.ids[1], true))); err != nil {
			t.Fatal(err)
		}
		expectEqual(r, "trials after a release", r.getCell(a).Trials, 1)
		hits := r.sendRequests(20)
		expectBetween(r, "hits on the released exit", hits[a], 8, 11)
		expectEqual(r, "hits on the disabled exit", hits[r.ids[1]], 0)
		expectEqual(r, "cells forgotten", r.ForgetPairs(shop, a), 1)
		expectEqual(r, "state", r.getCell(a).State, api.StateUntried)
		expectEqual(r, "an unknown exit", errors.Is(getError(r.ReleaseExit("none:1")), ErrNotFound), true)
	})
}

func TestOpaqueOnlyTrafficRaisesOneEvent(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.sendRequests(50, withTunnel)
		expectEqual(r, "events", r.countEvents(api.OpaqueTraffic), 1)
		expectEqual(r, "status", r.Status().OpaqueOnly, true)
		expectEqual(r, "only tunnels have succeeded", r.getCell(r.ids[0]).TunnelOnly, true)
		r.sendRequest()
		expectEqual(r, "status after a plain request", r.Status().OpaqueOnly, false)
	})
}

func TestRunEndsOnTimeWhenOriginsAlternate(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		alternate := func(request *Request) { request.Origin = []string{shop, "news.test"}[r.urls%2] }
		expectEqual(r, "runs", fmt.Sprint(countRunLengths(r, 27, alternate)), "[3 3 3 3 3 3 3 3 3]")
	}, "max_session_requests 3")
}

func TestBanWithRetryAfterIsNotProbedWhileTheFallbackServes(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		spare := addFallbackPool(r)
		r.sendRequests(6)
		r.setOutcome(outcome.Outcome{Kind: outcome.Responded, Status: 403, RetryAfter: time.Hour, Sent: true}, r.ids...)
		r.sendRequests(20)
		for range 60 {
			time.Sleep(time.Second)
			expectEqual(r, "attempts beside the fallback's", fmt.Sprint(r.sendRequest().exits), fmt.Sprint([]exit.ID{spare}))
		}
	})
}
