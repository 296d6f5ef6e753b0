package engine

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

func TestChecksOfManyDeadExitsGrowRareAndStillFindThoseThatReturn(t *testing.T) {
	const exits = 5000
	withFixture(t, newUnrelatedExits(exits), func(r *fixture) {
		run := func(seconds int, result func(Check) outcome.CheckResult) (checks int) {
			for range seconds {
				for round := r.runChecks(result); len(round) > 0; round = r.runChecks(result) {
					checks += len(round)
				}
				time.Sleep(time.Second)
			}
			return checks
		}
		oneWorks := func(c Check) outcome.CheckResult {
			if c.Exit.ID() == r.ids[0] {
				return passCheck(c)
			}
			return failChecks(c)
		}
		// With a check at every doubling and then at every health_interval, these would be 30,000 and 50,000.
		expectBetween(r, "checks in the first minute", run(60, oneWorks), exits, 2*exits)
		expectBetween(r, "checks in the next five", run(300, oneWorks), 2*exits, 4*exits)
		run(300, passCheck)
		expectEqual(r, "exits in use again", r.Status().Pools[0].States[api.ExitReachable], exits)
	})
}
