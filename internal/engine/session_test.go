package engine

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

var cart = inSession("cart")

// withSession runs a test on a session whose pin is older than min_hold.
func withSession(t *testing.T, test func(r *fixture, pin exit.ID), settings ...string) {
	t.Helper()
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		time.Sleep(6 * time.Minute)
		test(r, pin)
	}, settings...)
}

// listActions sends a session's requests, and returns what each led to.
func (r *fixture) listActions(n int, changes ...func(*Request)) string {
	var actions []api.Action
	for range n {
		requestResult := r.sendRequest(append(changes, cart)...)
		expectEqual(r, "attempts", len(requestResult.exits), 1)
		actions = append(actions, requestResult.next.Action)
	}
	return fmt.Sprint(actions)
}

func TestSuccessKeepsThePinHoweverSlowAndCancelsASoftBlock(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		for range 5 {
			r.setOutcome(forbidden, pin)
			expectEqual(r, "a lone 403", r.listActions(1), "[RETRY_SAME]")
			r.setOutcome(outcome.Outcome{Kind: outcome.Responded, Status: 200, Latency: 15 * time.Second}, pin)
			expectEqual(r, "a slow success", r.listActions(1), "[KEEP]")
		}
		expectEqual(r, "pin", r.getSession("cart").Exit, pin)
	})
}

func TestServerErrorsAndLostResponsesRetrySameAfterTheBackoff(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(broken, pin)
		expectEqual(r, "503s", r.listActions(3), "[RETRY_SAME RETRY_SAME RETRY_SAME]")
		r.setOutcome(outcome.Outcome{Kind: outcome.NoResponse, Sent: true}, pin)
		requestResult := r.sendRequest(cart)
		expectEqual(r, "a lost response", fmt.Sprint(requestResult.next.Action, requestResult.exits), fmt.Sprint(api.RetrySame, []exit.ID{pin, pin}))
		expectBetween(r, "the hold", requestResult.took, 250*time.Millisecond, 20*time.Second)
		expectEqual(r, "another origin's wait", r.sendRequest(cart, withOrigin("news.test"), withPost).took, 10*time.Millisecond)
	})
}

func Test429NeverRepinsAndASecondDemotesUntilTheBackoffHasPassed(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(newThrottledOutcome(3*time.Second), pin)
		expectEqual(r, "429s", r.listActions(3), "[RETRY_SAME DEMOTE DEMOTE]")
		expectEqual(r, "demoted", r.getSession("cart").Demoted, true)
		r.setOutcome(ok, pin)
		requestResult := r.sendRequest(cart)
		expectEqual(r, "wait", requestResult.took, 3*time.Second+10*time.Millisecond)
		expectEqual(r, "exit", requestResult.lastExit(), pin)
		expectEqual(r, "demoted", r.getSession("cart").Demoted, false)
		time.Sleep(time.Minute)
		r.setOutcome(newThrottledOutcome(0), pin)
		expectEqual(r, "a 429 a minute later", r.listActions(1), "[RETRY_SAME]")
	})
}

func TestSoftBlocksRepinOnceAndCountAgainstTheOldPair(t *testing.T) {
	for name, block := range map[string]outcome.Outcome{
		"403":       forbidden,
		"challenge": {Kind: outcome.Responded, Status: 200, Blocked: true, Sent: true},
		"401":       {Kind: outcome.Responded, Status: 401, Sent: true},
	} {
		withSession(t, func(r *fixture, pin exit.ID) {
			r.setOutcome(block, pin)
			expectEqual(r, name, r.listActions(4, withPost, func(r *Request) { r.HasCredentials = true }), "[RETRY_SAME REPIN KEEP KEEP]")
			expectEqual(r, name+": the old pair", r.getCell(pin).State, api.StateEjected)
			expectEqual(r, name+": repins", r.ReportAffinity().Repins, 1)
			expectEqual(r, name+": failure rate after", r.ReportAffinity().FailureRateAfter, 0.0)
		})
	}
}

func Test401WithoutCredentialsIsNoSoftBlock(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(outcome.Outcome{Kind: outcome.Responded, Status: 401, Sent: true}, pin)
		expectEqual(r, "actions", r.listActions(3), "[KEEP KEEP KEEP]")
	})
}

func TestMaxSoftBlocksSetsTheRepinThreshold(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(forbidden, pin)
		expectEqual(r, "actions", r.listActions(4), "[RETRY_SAME RETRY_SAME REPIN KEEP]")
	}, "max_soft_blocks 3")
}

func TestMinHoldKeepsANewPinUnlessOtherTrafficQuarantinesThePair(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		r.setOutcome(forbidden, pin)
		expectEqual(r, "alone", r.listActions(3), "[RETRY_SAME RETRY_SAME RETRY_SAME]")
		r.sendUntilExit(pin)
		expectEqual(r, "with other traffic", r.listActions(2), "[REPIN KEEP]")
	})
}

func TestOtherTrafficAloneNeverMovesAPin(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(forbidden, pin)
		r.sendUntilExit(pin)
		r.setOutcome(ok, pin)
		expectEqual(r, "exit", r.sendRequest(cart).lastExit(), pin)
	})
}

func TestBlockThatFollowsARepinDemotesTheSessionAndEjectsNothing(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.responses["*"] = forbidden
		expectEqual(r, "actions", r.listActions(5), "[RETRY_SAME REPIN DEMOTE DEMOTE DEMOTE]")
		second := r.getSession("cart").Exit
		expectEqual(r, "the old pair", r.getCell(pin).State, api.StateHealthy)
		delete(r.responses, "*")
		requestResult := r.sendRequest(cart)
		expectBetween(r, "the hold", requestResult.took, 250*time.Millisecond, 20*time.Second)
		expectEqual(r, "exit", requestResult.lastExit(), second)
		expectEqual(r, "demoted after a success", r.getSession("cart").Demoted, false)
		expectEqual(r, "wait after a success", r.sendRequest(cart).took, 10*time.Millisecond)
	})
}

func TestDemotionEndsWhenTheNewPairIsQuarantinedToo(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(forbidden, pin)
		r.listActions(2)
		second := r.getSession("cart").Exit
		r.setOutcome(forbidden, second)
		expectEqual(r, "before other traffic", r.listActions(1), "[DEMOTE]")
		r.sendRequests(10)
		expectEqual(r, "after it", r.listActions(2), "[REPIN KEEP]")
	})
}

func TestOperatorRestoresRepinsAndDeletes(t *testing.T) {
	withSession(t, func(r *fixture, _ exit.ID) {
		key := api.SessionKey{Name: "cart"}
		r.responses["*"] = forbidden
		r.listActions(3)
		before := r.getSession("cart").Exit
		if err := errors.Join(r.RestoreSession(key), r.RepinSession(key)); err != nil {
			t.Fatal(err)
		}
		v := r.getSession("cart")
		expectEqual(r, "demoted, or on the same exit", v.Demoted || v.Exit == before || v.Exit == "", false)
		expectEqual(r, "deleted", r.DeleteSession(key), nil)
		expectEqual(r, "deleted again", errors.Is(r.DeleteSession(key), ErrNotFound), true)
	})
}

func TestUnreachableExitRepinsAtOnceWhileOthersCanBeReached(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		pin := r.sendRequest(cart).lastExit()
		r.setOutcome(dead, pin)
		time.AfterFunc(50*time.Millisecond, func() {
			r.runChecks(func(c Check) outcome.CheckResult {
				if c.Exit.ID() == pin {
					return failChecks(c)
				}
				return outcome.CheckResult{}
			})
		})
		requestResult := r.sendRequest(cart, withPost)
		expectEqual(r, "attempts", len(requestResult.exits), 3)
		expectEqual(r, "second try", requestResult.exits[1], pin)
		expectEqual(r, "result", fmt.Sprint(requestResult.outcome.Status, requestResult.next.Action), fmt.Sprint(200, api.Repin))
	})
}

func TestLocalNetworkOutageMovesNoSession(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.responses["*"] = dead
		for range 5 {
			r.sendRequest(cart)
			r.runChecks(failChecks)
		}
		delete(r.responses, "*")
		expectEqual(r, "exit", r.sendRequest(cart).lastExit(), pin)
	})
}

func TestHardEvidenceRepinsWhateverMinHoldSays(t *testing.T) {
	exits := newUnrelatedExits(4)
	probe := func(r *fixture, result outcome.CheckResult) {
		time.Sleep(40 * time.Second)
		r.runChecks(func(Check) outcome.CheckResult { return result })
	}
	for name, c := range map[string]struct {
		happen func(*fixture, exit.ID)
		moves  bool
	}{
		"country drifts": {func(r *fixture, _ exit.ID) { probe(r, outcome.CheckResult{Country: "fr", ASN: 1}) }, true},
		"ASN drifts":     {func(r *fixture, _ exit.ID) { probe(r, outcome.CheckResult{Country: "de", ASN: 2}) }, true},
		"nothing drifts": {func(r *fixture, _ exit.ID) { probe(r, outcome.CheckResult{Country: "de", ASN: 1}) }, false},
		"it is disabled": {func(r *fixture, pin exit.ID) { _ = getError(r.SetDisabled(pin, true)) }, true},
		"it leaves the pool": {func(r *fixture, pin exit.ID) {
			var rest []exit.Exit
			for _, x := range exits {
				if x.ID() != pin {
					rest = append(rest, x)
				}
			}
			r.SetExits("main", rest)
		}, true},
	} {
		withFixture(t, exits, func(r *fixture) {
			pin := r.sendRequest(cart).lastExit()
			probe(r, outcome.CheckResult{Country: "de", ASN: 1})
			r.sendRequest(cart)
			c.happen(r, pin)
			requestResult := r.sendRequest(cart)
			expectEqual(r, name+": moved", requestResult.lastExit() != pin, c.moves)
			expectEqual(r, name+": REPIN", requestResult.next.Action == api.Repin, c.moves)
		}, "probe_url http://probe.test/")
	}
}

func TestAtMaxHoldOnlyACleanPinStays(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		time.Sleep(2 * time.Hour)
		expectEqual(r, "a clean pin", r.sendRequest(cart).lastExit(), pin)
		r.setOutcome(forbidden, pin)
		r.sendRequest(cart)
		r.setOutcome(ok, pin)
		time.Sleep(2 * time.Hour)
		expectEqual(r, "a pin with a soft block stays", r.sendRequest(cart).lastExit() == pin, false)
	})
}

func TestOnlyTheHomeSiteMovesASession(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.sendRequest(cart, func(r *Request) { r.HasCredentials = true })
		r.responses["tracker.test "+string(pin)] = forbidden
		expectEqual(r, "hits on the pin", r.sendRequests(20, cart, withOrigin("tracker.test"))[pin], 20)
		expectEqual(r, "home", r.getSession("cart").Home, shop)
	})
}

func TestSiteThatOnlyRefusesIsNotHomeBeforeTheLogin(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.responses["tracker.test "+string(pin)] = forbidden
		expectEqual(r, "hits on the pin", r.sendRequests(20, cart, withOrigin("tracker.test"))[pin], 20)
	})
}

func TestNewPinPrefersTheSameCountryAndThenTheSameASN(t *testing.T) {
	exits := newUnrelatedExits(9)
	for i := range exits {
		exits[i].Country, exits[i].ASN = []string{"de", "fr", "us"}[i/3], uint32(1+i/3*2+i%3/2)
	}
	withFixture(t, exits, func(r *fixture) {
		r.warmUp()
		for i := range 20 {
			key := api.SessionKey{Name: fmt.Sprint("s", i)}
			old := r.getExit(r.sendRequest(inSession(key.Name)).lastExit())
			if err := r.RepinSession(key); err != nil {
				t.Fatal(err)
			}
			next := r.getExit(r.getSession(key.Name).Exit)
			expectEqual(r, "country", next.Country, old.Country)
			if old.ASN%2 == 1 { // Those have a second exit.
				expectEqual(r, "ASN", next.ASN, old.ASN)
			}
			_ = r.DeleteSession(key)
		}
	})
}

func TestSessionsSpreadAndCountryBindsThroughARepin(t *testing.T) {
	exits := newUnrelatedExits(8)
	exits[0].Country, exits[1].Country = "de", "de"
	withFixture(t, exits, func(r *fixture) {
		r.sendRequest(cart, func(r *Request) { r.Country = "de" })
		for i := range 7 {
			r.sendRequest(inSession(fmt.Sprint("s", i)))
		}
		for v := range r.Exits() {
			expectEqual(r, "pins", v.Pins, 1)
		}
		for range 3 {
			_ = r.RepinSession(api.SessionKey{Name: "cart"})
			expectEqual(r, "country", r.getExit(r.sendRequest(cart).lastExit()).Country, "de")
		}
	})
}

func TestParallelFirstRequestsGetOnePin(t *testing.T) {
	withFixture(t, newUnrelatedExits(50), func(r *fixture) {
		var used sync.Map
		var calls sync.WaitGroup
		for range 100 {
			c := r.newCall(cart)
			calls.Go(func() {
				defer r.FinishCall(c)
				if l, err := r.Pick(r.t.Context(), c); err == nil {
					used.Store(l.ExitID(), true)
					time.Sleep(time.Second)
					l.Release(0, 0)
				}
			})
		}
		calls.Wait()
		exits := 0
		for range used.Range {
			exits++
		}
		expectEqual(r, "exits", exits, 1)
		expectEqual(r, "requests", r.Status().Counts.Attempts, 100)
	})
}

func TestNamesArePrivateToTheirUserAndExpire(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		ann := r.sendRequest(cart, func(r *Request) { r.User = "ann" }).lastExit()
		expectEqual(r, "the same exit for another user", r.sendRequest(cart).lastExit() == ann, false)
		time.Sleep(50 * time.Minute)
		r.sendRequest(cart)
		time.Sleep(50 * time.Minute)
		expectEqual(r, "sessions", r.Status().Sessions, 1)
	}, "session_idle 1h")
}

func TestTimerAffinityRotatesAtTheSessionLimits(t *testing.T) {
	for setting, expected := range map[string]string{"affinity timer": "[3 3 2]", "affinity evidence": "[8]"} {
		withFixture(t, newUnrelatedExits(4), func(r *fixture) {
			expectEqual(r, setting, fmt.Sprint(countRunLengths(r, 8, cart)), expected)
			expectEqual(r, setting+": rotates over all exits", len(r.sendRequests(12, cart)) == 4, setting == "affinity timer")
		}, setting, "max_session_requests 3")
	}
}

func TestStickyByHostGivesASessionAPinForEachOrigin(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		first, second := r.sendRequest(cart).lastExit(), r.sendRequest(cart, withOrigin("news.test")).lastExit()
		expectEqual(r, "one pin for both", first == second, false)
		expectEqual(r, "the pins hold", [2]exit.ID{r.sendRequest(cart).lastExit(), r.sendRequest(cart, withOrigin("news.test")).lastExit()}, [2]exit.ID{first, second})
	}, "sticky_by_host on")
}

func TestResetIsASoftBlockOnlyWhileOtherExitsWork(t *testing.T) {
	reset := outcome.Outcome{Kind: outcome.Reset, Sent: true}
	withSession(t, func(r *fixture, pin exit.ID) {
		r.responses["*"] = reset
		expectEqual(r, "hits on the pin while the origin may be down", r.sendRequests(2, cart)[pin], 4)
		expectEqual(r, "soft blocks", r.getSession("cart").SoftBlocks, 0)
		delete(r.responses, "*")
		r.setOutcome(reset, pin)
		r.sendRequests(2)
		expectEqual(r, "actions", r.listActions(3, withPost), "[RETRY_SAME REPIN KEEP]")
	})
}

func TestLoneSessionLeavesAnExitThatKeepsResetting(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.setOutcome(outcome.Outcome{Kind: outcome.Reset, Sent: true}, pin)
		began := time.Now()
		for r.sendRequest(cart, withPost).lastExit() == pin && time.Since(began) < time.Hour {
			time.Sleep(time.Second)
		}
		expectBetween(r, "time to the move", time.Since(began), 30*time.Second, 2*time.Minute)
	})
}

func TestThirdPartyThatHangsMovesNoSession(t *testing.T) {
	withSession(t, func(r *fixture, pin exit.ID) {
		r.responses["tracker.test "+string(pin)] = outcome.Outcome{Kind: outcome.NoResponse}
		for range 3 {
			r.sendRequest(cart, withOrigin("tracker.test"), withTunnel)
			r.sendRequest()
		}
		expectEqual(r, "pin", r.getSession("cart").Exit, pin)
	})
}

func TestSessionsEscapeABanOfAllTheirExits(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		round := func() (delivered int) {
			for i := 13; i >= 0; i-- {
				if r.sendRequest(inSession(fmt.Sprint(i))).outcome.Status == 200 {
					delivered++
				}
			}
			return delivered
		}
		round()
		for v := range r.Sessions() {
			r.setOutcome(forbidden, v.Exit)
		}
		for range 5 {
			round()
		}
		expectEqual(r, "it looked like an outage", r.countEvents(api.OriginDown) > 0, true)
		expectEqual(r, "delivered", round(), 14)
	}, "min_hold 0s")
}

func TestSessionStaysWhereThereIsNoOtherExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		r.responses["*"] = forbidden
		expectEqual(r, "actions", r.listActions(3), "[RETRY_SAME RETRY_SAME RETRY_SAME]")
	}, "min_hold 0s")
}
