package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
)

func TestARequestDoesNotWaitForeverOnAFullExit(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.warmUp()
		r.setOutcome(forbidden, r.ids[0])
		r.sendUntilExit(r.ids[0])
		r.setOutcome(ok, r.ids[0])
		defer r.takeAllPermits()()
		got := r.sendRequest()
		expectEqual(r, "the exit", got.lastExit(), r.ids[0])
		expectBetween(r, "the wait", got.took, time.Second, 2*time.Second)
	})
}

func TestAttemptsOnAnEjectedPairDoNotExtendItsEjection(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.warmUp()
		r.setOutcome(forbidden, r.ids[0])
		r.sendUntilExit(r.ids[0])
		before := r.getCell(r.ids[0])
		for range 5 {
			time.AfterFunc(2*time.Second, r.takeAllPermits())
			expectEqual(r, "attempts of a request that found the working exit full", fmt.Sprint(r.sendRequest().exits), fmt.Sprint(r.ids))
		}
		after := r.getCell(r.ids[0])
		expectEqual(r, "the end of the rest", after.Until, before.Until)
		expectEqual(r, "the streak", after.Streak, 1)
	})
}

func TestEjectedPairsCarryTheTrafficForAsLongAsTheyWork(t *testing.T) {
	withFixture(t, newUnrelatedExits(4), func(r *fixture) {
		opened := func(report bool) (n int) {
			for i := range 100 {
				if r.sendRequest(withTunnel, withSlot("1")).rejection != nil {
					continue
				}
				n++
				if report {
					r.sendReport(403, withSlot("1"), withPath(fmt.Sprint("/", i)))
				}
			}
			return n
		}
		expectBetween(r, "tunnels of 100 while each is reported as refused", opened(true), 4, 8)
		expectEqual(r, "resting pairs", r.countState(api.StateEjected), 4)
		time.Sleep(time.Second)
		opened(false)
		time.Sleep(time.Second)
		expectEqual(r, "tunnels of 100 once no more is reported", opened(false), 100)
	})
}
