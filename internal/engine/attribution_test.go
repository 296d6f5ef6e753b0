package engine

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func TestBlockEjectsThePairAndNotTheExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		a := r.ids[0]
		r.responses[shop+" "+string(a)] = forbidden
		requestResult := r.sendUntilExit(a)
		expectEqual(r, "status", requestResult.outcome.Status, 200)
		expectEqual(r, "attempts", len(requestResult.exits), 2)
		expectEqual(r, "state", r.getCell(a).State, api.StateEjected)
		expectEqual(r, "hits while it is ejected", r.sendRequests(30)[a], 0)
		expectEqual(r, "hits on another origin", r.sendRequests(30, withOrigin("news.test"))[a], 10)
	})
}

func TestEjectionsGrowFromCooldownToQuarantineToTheirCap(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		a := r.ids[0]
		r.setOutcome(forbidden, a)
		for i, expected := range [][2]int{{7, 7}, {7, 7}, {100, 100}, {150, 200}, {187, 250}, {187, 250}} {
			r.sendUntilExit(a)
			rest := time.Until(r.getCell(a).Until)
			expectBetween(r, fmt.Sprint("rest ", i+1), rest, time.Duration(expected[0])*time.Second, time.Duration(expected[1])*time.Second)
			expectEqual(r, fmt.Sprint("burned after failure ", i+1), r.getCell(a).State == api.StateQuarantined, i >= 2)
			time.Sleep(rest)
		}
		r.setOutcome(ok, a)
		r.sendUntilExit(a)
		expectEqual(r, "state after a success", r.getCell(a).State, api.StateHealthy)
		expectEqual(r, "recoveries", len(r.Recoveries()), 1)
	}, "cooldown 7s", "failure_threshold 3", "quarantine 100s", "max_quarantine 250s")
}

func TestForbiddenURLDoesNotEjectAnyExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.warmUp()
		before := make([]api.Cell, len(r.ids))
		for i, id := range r.ids {
			before[i] = r.getCell(id)
		}
		r.refused = []string{"/private"}
		for range 10 {
			requestResult := r.sendRequest(withPath("/private"))
			expectEqual(r, "status", requestResult.outcome.Status, 403)
			expectBetween(r, "attempts", len(requestResult.exits), 2, 3)
		}
		for i, id := range r.ids {
			expectEqual(r, "the record", r.getCell(id), before[i])
		}
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Healthy)
	}, "retry_budget 3")
}

func TestForbiddenURLWithoutRetriesIsDismissedOnTheSecondExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		r.refused = []string{"/private"}
		first := r.sendRequest(withPath("/private"), withPost).lastExit()
		r.sendRequest(withPost)
		expectEqual(r, "state on the word of other traffic", r.getCell(first).State, api.StateEjected)
		for range 10 {
			r.sendRequest(withPath("/private"), withPost)
			r.sendRequest(withPost)
		}
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 6)
		expectEqual(r, "score of the first", r.getCell(first).Score, 1.0)
	})
}

func TestNoFailureIsAttributedBeforeAnOriginsFirstSuccess(t *testing.T) {
	withFixture(t, newUnrelatedExits(5), func(r *fixture) {
		r.responses["*"] = forbidden
		hits := map[exit.ID]int{}
		for range 10 {
			requestResult := r.sendRequest(withPath("/"))
			expectEqual(r, "the origin's response", requestResult.outcome.Status, 403)
			for _, id := range requestResult.exits {
				hits[id]++
			}
		}
		for _, id := range r.ids {
			expectBetween(r, "attempts on one exit", hits[id], 3, 5)
		}
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Refusing)
		r.setOutcome(ok, r.ids[0])
		r.sendUntilExit(r.ids[0], withPath("/"))
		expectBetween(r, "doubtful pairs", r.countState(api.StateHalfOpen), 3, 4)
		expectEqual(r, "burned pairs", r.countState(api.StateQuarantined), 0)
	})
}

func TestNeutralResponsesAreNoFailures(t *testing.T) {
	for _, status := range []int{401, 404, 500} {
		withFixture(t, newUnrelatedExits(3), func(r *fixture) {
			r.responses["*"] = outcome.Outcome{Kind: outcome.Responded, Status: status, Sent: true}
			hits := r.sendRequests(9)
			for _, id := range r.ids {
				expectEqual(r, "hits", hits[id], 3)
			}
			expectEqual(r, "pairs", r.Status().Pairs, 0)
		})
	}
}

func TestRotateOnDecidesWhatIsAFailure(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.setOutcome(forbidden, r.ids[0])
		r.setOutcome(outcome.Outcome{Kind: outcome.Responded, Status: 418, Sent: true}, r.ids[1])
		expectEqual(r, "a 403 is passed on", r.sendUntilExit(r.ids[0]).lastExit(), r.ids[0])
		r.sendRequests(6)
		expectEqual(r, "state after a 418", r.getCell(r.ids[1]).State, api.StateEjected)
	}, "rotate_on 418")
}

func TestRetryBudgetBoundsAttemptsEachOnAnotherExit(t *testing.T) {
	for _, budget := range []int{0, 1, 3} {
		withFixture(t, newUnrelatedExits(9), func(r *fixture) {
			r.responses["*"] = forbidden
			expectEqual(r, "exits tried", len(r.sendRequests(1)), budget+1)
		}, fmt.Sprint("retry_budget ", budget))
	}
}

func TestUnsuccessfulRetriesAreLimited(t *testing.T) {
	withFixture(t, newUnrelatedExits(9), func(r *fixture) {
		r.responses["*"] = forbidden
		attempts := 0
		for _, n := range r.sendRequests(400) {
			attempts += n
		}
		expectBetween(r, "attempts", attempts, 420, 560)
	})
}

func TestDeadExitIsEjectedForAllOriginsAndSpendsNoRetry(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.setOutcome(dead, r.ids[:3]...)
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied}, r.ids[3:5]...)
		for range 10 {
			expectEqual(r, "status", r.sendRequest(withPost).outcome.Status, 200)
		}
		expectEqual(r, "exits used by another origin", len(r.sendRequests(10, withOrigin("news.test"))), 1)
		expectEqual(r, "state", r.getExit(r.ids[0]).State, api.ExitStateEjected)
		expectEqual(r, "pairs", r.Status().Pairs, 2)
	}, "retry_budget 0")
}

func TestSentRequestThatCannotBeReplayedIsNotRetried(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.responses["*"] = broken
		expectEqual(r, "attempts", len(r.sendRequest(withPost).exits), 1)
	})
}

func TestFailuresInFlightCountOnce(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.warmUp()
		a := r.ids[0]
		var inFlight []*Lease
		for range 8 {
			l, done := r.acquireLease(withPost)
			defer done()
			if l.ExitID() == a {
				inFlight = append(inFlight, l)
			} else {
				l.Release(0, 0)
			}
		}
		time.Sleep(time.Millisecond)
		for _, l := range inFlight {
			l.Report(forbidden)
			r.FinishCall(l.call)
		}
		r.sendRequest()
		expectBetween(r, "attempts in flight", len(inFlight), 3, 4)
		expectEqual(r, "streak", r.getCell(a).Streak, 1)
	})
}

func TestOutageDelaysRequestsAndEjectsNoPair(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = broken
		r.sendRequests(15)
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Down)
		expectBetween(r, "the wait for a turn in the trickle", r.sendRequest().took, 200*time.Millisecond, time.Second)
		delete(r.responses, "*")
		expectEqual(r, "status", r.sendRequest().outcome.Status, 200)
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Healthy)
		expectEqual(r, "proven pairs", r.countState(api.StateHealthy), 6)
		expectEqual(r, "events", [2]int{r.countEvents(api.OriginDown), r.countEvents(api.OriginRecovered)}, [2]int{1, 1})
	})
}

func TestOutageWithRetryAfterIsNotTestedSooner(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = outcome.Outcome{Kind: outcome.Responded, Status: 503, RetryAfter: time.Minute, Sent: true}
		r.sendRequests(15)
		requestResult := r.sendRequest()
		expectEqual(r, "cause", requestResult.rejection.Cause, api.OriginHeld)
		expectBetween(r, "retry after", requestResult.rejection.RetryAfter, 55*time.Second, time.Minute)
	})
}

func TestBackoffSpacesTheProbes(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		r.responses["*"] = broken
		r.sendRequests(15)
		expectBetween(r, "the wait", r.sendRequest().took, time.Second, 4*time.Second)
	}, "backoff 2s 2s")
}

func TestFalseCertificateQuarantinesAndNamesTheExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.setOutcome(outcome.Outcome{Kind: outcome.FalseCertificate}, r.ids[0])
		expectEqual(r, "status", r.sendUntilExit(r.ids[0]).outcome.Status, 200)
		r.runChecks(passCheck)
		v := r.getExit(r.ids[0])
		expectEqual(r, "state", v.State, api.ExitStateEjected)
		expectEqual(r, "reason", v.Reason, "it presented a false certificate for shop.test, where other exits show the true one")
	})
}

func TestOriginsOwnBadCertificateEjectsNothing(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		r.responses["*"] = outcome.Outcome{Kind: outcome.FalseCertificate}
		r.sendRequests(5)
		expectEqual(r, "healthy or unchecked exits", r.Status().Pools[0].States[api.ExitStateEjected], 0)
		expectEqual(r, "pairs", r.Status().Pairs, 0)
	})
}

func TestExitThatTimesOutForTwoOriginsIsEjected(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		a := r.ids[0]
		r.warmUp()
		r.setOutcome(outcome.Outcome{Kind: outcome.NoResponse, Sent: true}, a)
		r.sendUntilExit(a)
		expectEqual(r, "after one origin", r.getExit(a).State, api.ExitHealthy)
		r.sendUntilExit(a, withOrigin("news.test"))
		expectEqual(r, "after two", r.getExit(a).State, api.ExitStateEjected)
	})
}

func TestBanScopeExitEjectsItEverywhere(t *testing.T) {
	withFixture(t, newUnrelatedExits(3), func(r *fixture) {
		a := r.ids[0]
		r.responses[shop+" "+string(a)] = forbidden
		r.sendUntilExit(a)
		r.runChecks(passCheck)
		expectEqual(r, "hits on another origin", r.sendRequests(9, withOrigin("news.test"))[a], 0)
		time.Sleep(31 * time.Second)
		r.sendUntilExit(a, withOrigin("news.test"))
	}, "ban_scope exit")
}

func newRangedExits(ranges, each int) (exits []exit.Exit) {
	for i := range ranges * each {
		exits = append(exits, exit.Exit{Scheme: exit.HTTP, Host: fmt.Sprintf("10.0.%d.%d", i/each, 1+i%each), Port: 80})
	}
	return exits
}

func TestRangeIsIsolatedAfterThreeBlocks(t *testing.T) {
	for setting, expected := range map[string]int{"isolate_range 30% 60s": 3, "isolate_range off 60s": 20} {
		withFixture(t, newRangedExits(2, 20), func(r *fixture) {
			banned := r.ids[:20]
			if slices.Contains(banned, r.sendRequest().lastExit()) {
				banned = r.ids[20:]
			}
			r.setOutcome(forbidden, banned...)
			hits, tried := r.sendRequests(1500), 0
			for _, id := range banned {
				tried += min(hits[id], 1)
			}
			expectEqual(r, setting+": banned exits tried", tried, expected)
		}, setting)
	}
}

func TestMembersThatWorkStayInAnIsolatedRange(t *testing.T) {
	withFixture(t, newRangedExits(1, 8), func(r *fixture) {
		r.warmUp()
		r.setOutcome(forbidden, r.ids[:4]...)
		r.sendRequests(20)
		expectEqual(r, "isolations", r.countEvents(api.RangeIsolated), 1)
		expectEqual(r, "exits in use", len(r.sendRequests(12)), 4)
	}, noCanary)
}

func TestRangeComesFromEgressAndFromADialAddressOnlyIfItCarriesOneExit(t *testing.T) {
	exits := []exit.Exit{
		{Host: "10.0.0.1", Port: 1},
		{Host: "10.0.1.1", Port: 1},
		{Host: "10.0.1.1", Port: 2, Egress: netip.MustParseAddr("2001:db8:1:2::1")},
	}
	withFixture(t, exits, func(r *fixture) {
		for i, expected := range []string{"10.0.0.0/24", "", "2001:db8:1::/48"} {
			expectEqual(r, "range", r.getExit(r.ids[i]).FailureDomains[exit.ByRange], expected)
		}
		r.runChecks(func(Check) outcome.CheckResult {
			return outcome.CheckResult{Egress: netip.MustParseAddr("198.51.100.7")}
		})
		expectEqual(r, "range after a probe", r.getExit(r.ids[0]).FailureDomains[exit.ByRange], "198.51.100.0/24")
	})
}

func TestExplorationGoesWhereTheFailureDomainsHaveWorked(t *testing.T) {
	for name, label := range map[string]func(*exit.Exit, int){
		"cohort": func(x *exit.Exit, half int) { x.Cohort = fmt.Sprint(half) },
		"asn":    func(x *exit.Exit, half int) { x.ASN = uint32(64500 + half) },
	} {
		exits := newUnrelatedExits(400)
		for i := range exits {
			label(&exits[i], i/200)
		}
		withFixture(t, exits, func(r *fixture) {
			r.setOutcome(forbidden, r.ids[:200]...)
			r.sendRequests(150)
			expectBetween(r, name+": blocked pairs", r.getOrigin().Blocked, 1, 6)
			expectBetween(r, name+": proven pairs", r.getOrigin().Healthy, 130, 150)
		})
	}
}

func TestOutageTooShortForTheBreakerEjectsNoPair(t *testing.T) {
	for exits := 2; exits <= 5; exits++ {
		withFixture(t, newUnrelatedExits(exits), func(r *fixture) {
			r.warmUp(withPath("/"))
			r.responses["*"] = broken
			r.sendRequests(2, withPath("/"))
			delete(r.responses, "*")
			expectEqual(r, "exits in use", len(r.sendRequests(4*exits, withPath("/"))), exits)
			for _, id := range r.ids {
				expectEqual(r, "score", r.getCell(id).Score, 1.0)
			}
		})
	}
}

func TestBreakerOpensForOneURLOnTwoExits(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.warmUp(withPath("/"))
		r.responses["*"] = broken
		r.sendRequests(5, withPath("/"))
		expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Down)
	})
}

func TestPairsThatARetryShowedBannedKeepTheirCooldown(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		r.setOutcome(forbidden, r.ids[:3]...)
		r.sendRequests(12)
		expectEqual(r, "exits used in the next 20 s", len(r.sendRequests(2000)), 3)
	})
}

func TestURLWhoseResponseLooksLikeAnExitsErrorDoesNotDrainThePool(t *testing.T) {
	for _, fault := range []outcome.Outcome{{Kind: outcome.ExitDenied, Status: 407}, {Kind: outcome.ExitBusy, Status: 429, Sent: true}} {
		withFixture(t, newUnrelatedExits(12), func(r *fixture) {
			r.warmUp()
			for range 5 {
				r.responses["*"] = fault
				expectEqual(r, "attempts", len(r.sendRequest().exits), 3)
				delete(r.responses, "*")
				expectEqual(r, "exits in use", len(r.sendRequests(12)), 12)
			}
		}, noCanary)
	}
}

func TestProviderThatFailsForEveryURLIsLeftForTheFallback(t *testing.T) {
	withFixture(t, newUnrelatedExits(12), func(r *fixture) {
		spare := addFallbackPool(r)
		r.warmUp()
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied, Status: 407}, r.ids...)
		r.sendRequest()
		expectEqual(r, "exit of the second request", r.sendRequest().lastExit(), spare)
	})
}
