package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
)

// runAllQueries calls every query, and explains a request.
func (r *fixture) runAllQueries(request Request) {
	r.ExplainRequest(request)
	r.Status()
	r.ReportAffinity()
	r.ReportUsage(usage.ByExit, usage.Filter{})
	r.WAFGroups()
	_, _ = r.Origin(request.Origin) // The origin may be unknown.
	_, _, _ = slices.Collect(r.Origins()), slices.Collect(r.Exits()), slices.Collect(r.Sessions())
	_, _ = slices.Collect(r.Cells("", "")), slices.Collect(r.Limits(""))
}

func TestQueriesChangeNoDecision(t *testing.T) {
	for seed := range uint64(5) {
		var usedExits [2][]exit.ID
		for run, withQueries := range []bool{false, true} {
			withFixture(t, newRangedExits(3, 6), func(r *fixture) {
				rng := rand.New(rand.NewPCG(seed, 0))
				drawRequest := func() func(*Request) {
					kinds := []func(*Request){withOrigin(shop), withPost, withTunnel, withSlot("1"), inSession(fmt.Sprint(rng.IntN(4))), withOrigin(fmt.Sprint(rng.IntN(9), ".test"))}
					return kinds[rng.IntN(len(kinds))]
				}
				for range 300 {
					if rng.IntN(40) == 0 {
						clear(r.responses)
						r.setOutcome(forbidden, r.ids[:rng.IntN(9)]...)
						r.setOutcome(newThrottledOutcome(time.Second), r.ids[rng.IntN(len(r.ids))])
					}
					time.Sleep(time.Duration(rng.IntN(2000)) * time.Millisecond)
					if explained := r.newCall(drawRequest()).Request; withQueries {
						r.runAllQueries(explained)
					}
					usedExits[run] = append(usedExits[run], r.sendRequest(drawRequest()).exits...)
				}
			})
		}
		if !slices.Equal(usedExits[0], usedExits[1]) {
			t.Errorf("seed %d: the queries changed the exits of the attempts", seed)
		}
	}
}
