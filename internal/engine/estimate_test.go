package engine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
)

// crawlBehindWAF has every exit meet some sites that refuse the first half of the pool, and whose responses name a WAF, or none.
func (r *fixture) crawlBehindWAF(guard string, sites int) {
	good, refused := ok, forbidden
	good.WAF, refused.WAF = guard, guard
	r.setOutcome(good, r.ids...)
	r.setOutcome(refused, r.ids[:len(r.ids)/2]...)
	for i := range sites {
		r.sendRequests(10*len(r.ids), withOrigin(fmt.Sprint("seen", i, ".test")))
	}
}

func TestFirstRequestToANewSiteAvoidsWhatItsWAFBans(t *testing.T) {
	for _, guard := range []string{"cloudflare", ""} {
		for _, budget := range []string{"retry_budget 1", "retry_budget 0"} {
			withFixture(t, newUnrelatedExits(20), func(r *fixture) {
				r.crawlBehindWAF(guard, 2)
				good := 0
				for i := range 500 {
					good += r.countDelivered(1, withOrigin(fmt.Sprint("new", i, ".test")))
				}
				expectBetween(r, fmt.Sprintf("delivered of 500, with guard %q and %s", guard, budget), good, 491, 500)
			}, budget)
		}
	}
}

func TestEvidenceFromOtherSitesEjectsNoPairAndCostsNoShare(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		r.crawlBehindWAF("cloudflare", 5)
		clear(r.responses)
		r.sendRequest()
		expectEqual(r, "resting on a new site", r.countState(api.StateEjected)+r.countState(api.StateQuarantined), 0)
		r.sendRequests(100)
		for id, hits := range r.sendRequests(200) {
			expectEqual(r, "hits of "+string(id), hits, 10)
		}
	}, noCanary)
}

func TestWAFThatBansTheSameExitsIsNamedAndOutlastsARestart(t *testing.T) {
	exits := newUnrelatedExits(20)
	for _, guard := range []string{"cloudflare", ""} {
		withFixture(t, exits, func(r *fixture) {
			r.crawlBehindWAF(guard, 6)
			next := r.restartEngine(time.Second, exits)
			for i := range 6 {
				next.sendRequest(withOrigin(fmt.Sprint("seen", i, ".test")))
			}
			for _, e := range []*fixture{r, next} {
				guards := e.WAFGroups()
				if len(guards) != 1 {
					t.Fatalf("guards: %+v", guards)
				}
				expectEqual(r, "name", guards[0].Name, guard)
				expectBetween(r, "sites", guards[0].Origins, 5, 6)
				expectBetween(r, "banned exits", len(guards[0].Banned), 8, 10)
				expectEqual(r, "only those are named", slices.ContainsFunc(guards[0].Banned, func(id exit.ID) bool { return slices.Contains(r.ids[10:], id) }), false)
			}
		})
	}
}

func TestExplainGivesTheEstimateAndItsBasis(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		cold := r.ExplainRequest(r.newCall().Request)
		expectEqual(r, "odds at first", cold.SuccessProbability, r.policy.Prior)
		expectEqual(r, "their basis", cold.Basis, "the setting prior, as nothing is known")
		r.crawlBehindWAF("cloudflare", 3)
		taught := r.ExplainRequest(r.newCall(withPost).Request)
		expectBetween(r, "odds on a new site", taught.SuccessProbability, 0.85, 1)
		expectEqual(r, "their basis", taught.Basis, "its record on other origins")
	}, "explore 0")
}

func TestBestExitsAreNotEjectedForRareBlocks(t *testing.T) {
	withFixture(t, newUnrelatedExits(20), func(r *fixture) {
		rng, hits := rand.New(rand.NewPCG(1, 2)), map[exit.ID]int{}
		for n := range 3000 {
			for i, id := range r.ids {
				r.setOutcome(ok, id)
				if refusals := []float64{0.03, 0.6}[min(1, i/5)]; rng.Float64() < refusals {
					r.setOutcome(forbidden, id)
				}
			}
			if first := r.sendRequest().exits; n >= 2000 {
				hits[first[0]]++
			}
		}
		best := 0
		for _, id := range r.ids[:5] {
			best += hits[id]
		}
		expectBetween(r, "first attempts of the last 1000 on the best five", best, 850, 1000)
		expectBetween(r, "the busiest", slices.Max(slices.Collect(maps.Values(hits))), 170, 340)
	})
}
