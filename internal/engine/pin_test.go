package engine

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// listPins sends a request for each of n sessions, and gives the exit that each left by.
func (r *fixture) listPins(n int) []exit.ID {
	ids := make([]exit.ID, n)
	for i := range ids {
		ids[i] = r.sendRequest(inSession(fmt.Sprint("account", i))).lastExit()
	}
	return ids
}

func countDistinct(ids []exit.ID) int { return len(slices.Compact(slices.Sorted(slices.Values(ids)))) }

// restartWithExits is a new engine with all that r would have stored, and other exits.
func (r *fixture) restartWithExits(exits []exit.Exit) *fixture {
	next := newFixture(r.t, Limits{}, nil)
	next.SetPools(nil)
	for records := range r.ExportRecords() {
		next.MergeRecords(records)
	}
	next.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true}})
	next.SetExits("main", exits)
	return next
}

// newExitsWithSharedAddress makes exits of which each two share an egress address.
func newExitsWithSharedAddress(n int) []exit.Exit {
	exits := newUnrelatedExits(n)
	for i := range exits {
		exits[i].Egress = netip.AddrFrom4([4]byte{198, 18, byte(i / 2), 1})
	}
	return exits
}

func withLogin(exits []exit.Exit, password string) []exit.Exit {
	exits = slices.Clone(exits)
	for i := range exits {
		exits[i].User, exits[i].Password = "ann", password
	}
	return exits
}

func expectRejection(r *fixture, got requestResult, words string) {
	r.t.Helper()
	if got.rejection == nil || !strings.Contains(got.rejection.Reason, words) {
		r.t.Errorf("expected a rejection with %q, got %v after %v", words, got.rejection, got.exits)
	}
}

func TestSessionsThatMoveGetTheFreeExits(t *testing.T) {
	for name, rotating := range map[string]int{"alone": 0, "beside rotating traffic": 100} {
		for first := 0; first < 20; first += 4 {
			t.Run(fmt.Sprint(name, first), func(t *testing.T) {
				withFixture(t, newUnrelatedExits(24), func(r *fixture) {
					r.sendRequests(rotating)
					before := r.listPins(20)
					expectEqual(r, "exits for 20 sessions", countDistinct(before), 20)
					banned := before[first : first+4]
					r.setOutcome(forbidden, banned...)
					var after []exit.ID
					for range 4 {
						after = r.listPins(20)
					}
					expectEqual(r, "exits for all, then and now", countDistinct(slices.Concat(before, after)), 24)
					expectEqual(r, "exits that work", countDistinct(slices.Concat(after, banned)), 24)
				}, "min_hold 0")
			})
		}
	}
}

func TestSessionsSpreadEvenlyOnceEveryExitIsShared(t *testing.T) {
	withFixture(t, newUnrelatedExits(40), func(r *fixture) {
		counts := map[exit.ID]int{}
		for _, id := range r.listPins(120) {
			counts[id]++
		}
		expectBetween(r, "the most pins on an exit", slices.Max(slices.Collect(maps.Values(counts))), 3, 3)
	})
}

func TestExclusivePinsNeverShareAnAddress(t *testing.T) {
	withFixture(t, newExitsWithSharedAddress(6), func(r *fixture) {
		addresses := map[netip.Addr]bool{}
		for _, id := range r.listPins(3) {
			addresses[r.getExit(id).Egress] = true
		}
		expectEqual(r, "addresses", len(addresses), 3)
		expectRejection(r, r.sendRequest(inSession("late")), "exclusive_pins")
		expectEqual(r, "rotating traffic", r.sendRequest().outcome, ok)
		time.Sleep(time.Minute)
		expectEqual(r, "once the others have expired", r.sendRequest(inSession("late")).outcome, ok)
	}, "exclusive_pins", "session_idle 1m")
}

func TestExclusivePinsFindTheLastFreeExitOfALargePool(t *testing.T) {
	withFixture(t, newUnrelatedExits(1000), func(r *fixture) {
		expectEqual(r, "exits", countDistinct(r.listPins(1000)), 1000)
		expectRejection(r, r.sendRequest(inSession("late")), "exclusive_pins")
	}, "exclusive_pins")
}

func TestOneSessionsPinsShareAnExclusiveAddress(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		for _, origin := range []string{"a.test", "b.test", "c.test"} {
			expectEqual(r, origin, r.sendRequest(inSession("ann"), withOrigin(origin)).outcome, ok)
		}
		expectEqual(r, "another session", r.sendRequest(inSession("bob")).outcome, ok)
	}, "exclusive_pins", "sticky_by_host")
}

func TestExclusivePinsTakeEachPortOfAGatewayOnce(t *testing.T) {
	withFixture(t, nil, func(r *fixture) {
		r.SetPools([]Pool{{Name: "main", Policy: r.policy, Gateways: []exit.Gateway{{Template: newUnrelatedExits(1)[0], LastPort: 83}}}})
		expectEqual(r, "ports", countDistinct(r.listPins(4)), 4)
		expectRejection(r, r.sendRequest(inSession("late")), "exclusive_pins")
	}, "exclusive_pins")
}

func TestOnlyAnOperatorMovesASessionUnderManualAffinity(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.warmUp()
		pin := r.listPins(1)[0]
		for _, fault := range []outcome.Outcome{forbidden, dead} {
			r.setOutcome(fault, pin)
			for range 6 {
				r.sendRequests(4)
				got := r.sendRequest(inSession("account0"))
				expectEqual(r, "the exit", got.lastExit(), pin)
				expectEqual(r, "the action", got.next.Action, api.RetrySame)
				time.Sleep(time.Minute)
			}
		}
		r.SetExits("main", slices.DeleteFunc(newUnrelatedExits(4), func(x exit.Exit) bool { return x.ID() == pin }))
		expectRejection(r, r.sendRequest(inSession("account0")), "only an operator")
		expectEqual(r, "repinning", r.RepinSession(api.SessionKey{Name: "account0"}), nil)
		expectEqual(r, "afterwards", r.sendRequest(inSession("account0")).outcome, ok)
	}, "affinity manual", "min_hold 0")
}

func TestASessionWaitsOutPinGraceBeforeItMoves(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.warmUp()
		pin := r.listPins(1)[0]
		failFor := func(d time.Duration) {
			r.setOutcome(dead, pin)
			for began := time.Now(); time.Since(began) < d; r.sendRequests(4) {
				expectEqual(r, "the exit", countDistinct(append(r.sendRequest(inSession("account0")).exits, pin)), 1)
			}
		}
		failFor(30 * time.Second)
		r.setOutcome(ok, pin)
		expectEqual(r, "the exit that is back", r.listPins(1)[0], pin)

		failFor(50 * time.Second)
		r.sendRequests(4)
		moved := r.sendRequest(inSession("account0"))
		expectEqual(r, "the request during which the grace ends", moved.outcome, ok)
		expectEqual(r, "its action", moved.next.Action, api.Repin)
	}, "pin_grace 1m")
}

func TestASessionWhoseExitIsLostKeepsItsAddressIfItCan(t *testing.T) {
	exits := newExitsWithSharedAddress(100)
	for name, lose := range map[string]func(*fixture, exit.ID){
		"dead": func(r *fixture, id exit.ID) { r.setOutcome(dead, id) },
		"unlisted": func(r *fixture, id exit.ID) {
			r.SetExits("main", slices.DeleteFunc(slices.Clone(exits), func(x exit.Exit) bool { return x.ID() == id }))
		},
		"banned": func(r *fixture, id exit.ID) { r.setOutcome(forbidden, id) },
	} {
		t.Run(name, func(t *testing.T) {
			withFixture(t, exits, func(r *fixture) {
				pin := r.listPins(1)[0]
				address := r.getExit(pin).Egress
				lose(r, pin)
				now := pin
				for range 4 {
					r.sendRequests(2)
					now = r.listPins(1)[0]
				}
				expectEqual(r, "it has moved", now != pin, true)
				expectEqual(r, "it has kept its address", r.getExit(now).Egress == address, name != "banned")
			}, "min_hold 0", "exclusive_pins")
		})
	}
}

func TestANewPasswordKeepsAnExitsRecordAndItsPins(t *testing.T) {
	exits := newUnrelatedExits(24)
	withFixture(t, withLogin(exits, "old"), func(r *fixture) {
		before := r.listPins(20)
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied}, "*")
		r.sendRequests(30)
		delete(r.responses, "*")
		for _, password := range []string{"new", "new", "newer", "old", "last"} {
			r.SetExits("main", withLogin(exits, password))
			expectEqual(r, "pins are kept with "+password, slices.Equal(r.listPins(20), before), true)
			lease, release := r.acquireLease(inSession("account0"))
			expectEqual(r, "the password in use", lease.Exit().Password, password)
			expectEqual(r, "the exit by its new id", r.getExit(lease.Exit().ID()).ID, before[0])
			release()
		}
		expectEqual(r, "the pair", r.getCell(before[0]).State, api.StateHealthy)
		for _, password := range []string{"last", "changed while it was down"} {
			expectEqual(r, "pins are kept through a restart", slices.Equal(r.restartWithExits(withLogin(exits, password)).listPins(20), before), true)
		}
	})
}

func TestExitsThatOnlyTheirPasswordsTellApartAreNotMatched(t *testing.T) {
	gate := newUnrelatedExits(1)
	for _, change := range [][2][]string{{{"a", "b"}, {"c"}}, {{"a"}, {"b", "c"}}, {{"a", "b"}, {"b", "c"}}} {
		var lists [2][]exit.Exit
		for i, passwords := range change {
			for _, password := range passwords {
				lists[i] = append(lists[i], withLogin(gate, password)...)
			}
		}
		withFixture(t, lists[0], func(r *fixture) {
			r.SetExits("main", lists[1])
			for _, x := range lists[1] {
				expectEqual(r, fmt.Sprint("the id in ", change), r.getExit(x.ID()).ID, x.ID())
			}
		})
	}
}

func TestAGatewaysNewPasswordKeepsEachSessionsIdentity(t *testing.T) {
	withFixture(t, nil, func(r *fixture) {
		var users []string
		for _, password := range []string{"old", "new"} {
			template := exit.Exit{Host: "gate.test", Port: 7000, User: "ann-{id}", Password: password}
			r.SetPools([]Pool{{Name: "main", Policy: r.policy, Gateways: []exit.Gateway{{Template: template, Lifetime: time.Hour}}}})
			lease, release := r.acquireLease(inSession("ann"))
			expectEqual(r, "the password in use", lease.Exit().Password, password)
			users = append(users, lease.Exit().User)
			release()
		}
		expectEqual(r, "the identity", users[1], users[0])
	})
}

func TestASessionDoesNotLeaveAnExitThatAnUnreadListMayHold(t *testing.T) {
	exits := newUnrelatedExits(8)
	withFixture(t, exits[:4], func(r *fixture) {
		pin := r.listPins(1)[0]
		next := r.restartWithExits(exits[4:])
		next.SetUnread("main", true)
		expectRejection(next, next.sendRequest(inSession("account0")), "has not been read")
		expectEqual(next, "rotating traffic", next.sendRequest().outcome, ok)
		next.SetExits("main", exits)
		next.SetUnread("main", false)
		expectEqual(next, "the pin", next.listPins(1)[0], pin)
	})
}

func TestARoutedOriginIsNeverASessionsHome(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		r.sendRequest(inSession("ann"))
		r.sendRequests(20, inSession("ann"), withOrigin("cdn.test"), func(r *Request) { r.Routed = true })
		expectEqual(r, "home", r.getSession("ann").Home, shop)
	})
}

func TestSessionsWaitForOneProvidersNewPasswordThoughAnothersExitsWork(t *testing.T) {
	exits := newUnrelatedExits(8)
	withFixture(t, withLogin(exits[:4], "old"), func(r *fixture) {
		before := r.listPins(4)
		r.SetExits("main", slices.Concat(withLogin(exits[:4], "old"), withLogin(exits[4:], "another seller's")))
		r.setOutcome(outcome.Outcome{Kind: outcome.ExitDenied}, before...)
		for range 10 {
			r.sendRequests(4)
			expectEqual(r, "pins are kept", slices.Equal(r.listPins(4), before), true)
			time.Sleep(time.Minute)
		}
		time.Sleep(6 * time.Minute)
		r.sendRequests(4)
		expectEqual(r, "when no new password has come", r.sendRequest(inSession("account0")).outcome, ok)
	})
}
