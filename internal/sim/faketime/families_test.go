package faketime_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/sim"
	"github.com/exitvane/exitvane/internal/sim/faketime"
)

var (
	familyNames    = flag.String("family", "", "comma-separated families of random worlds to run (default all)")
	worstCount     = flag.Int("worst", 0, "print this many of each family's worst worlds")
	useRoundRobin  = flag.Bool("round-robin", false, "run the families against round-robin instead of the engine; for scenarios, print its metrics too")
	recordBaseline = flag.Bool("record", false, "overwrite the families' baselines in testdata")
)

const (
	firstBaselineSeed = 2001
	// quickWorldCount is the default of -worlds. From fullWorldCount on, a required value has no tolerance.
	quickWorldCount, fullWorldCount = 8, 100
	// toleratedErrors is the tolerance for sampling error, in standard errors.
	toleratedErrors = 2
	poolLostPercent = 60
)

const (
	// poolLost is 100 in a world where over poolLostPercent of the exits were banned at once, and otherwise 0.
	poolLost sim.Metric = "pool_lost"
	// utilization is steady_per_s as a percentage of the scenario's own bound on it, which is its capacity.
	utilization sim.Metric = "utilization"
	// paidOrLost adds the lost requests to paid, so that losing a request saves nothing.
	paidOrLost sim.Metric = "paid_or_lost"
)

// A family is a generator of random worlds, with bounds on the means of their metrics.
// The first bound ranks the worlds for -worst.
type family struct {
	name     string
	generate func(random) *sim.Scenario
	bounds   []bound
}

// A bound limits the mean of one metric.
type bound struct {
	metric sim.Metric
	// direction is 1 if higher is better, -1 if lower is, and 0 if the metric is only printed.
	direction float64
	// limit is the required mean or, if isRelative, the allowed regression from the baseline.
	limit      float64
	isRelative bool
}

func atLeast(metric sim.Metric, limit float64) bound { return bound{metric, 1, limit, false} }
func atMost(metric sim.Metric, limit float64) bound  { return bound{metric, -1, limit, false} }
func printOnly(metric sim.Metric) bound              { return bound{metric: metric} }

func notBelowBaseline(metric sim.Metric, margin float64) bound { return bound{metric, 1, margin, true} }
func notAboveBaseline(metric sim.Metric, margin float64) bound {
	return bound{metric, -1, margin, true}
}

var deliversAsBaseline = notBelowBaseline(sim.Delivered, 1)

var families = []family{
	{"blocks", generateBlocks, []bound{atLeast(sim.Delivered, 97), printOnly(sim.Blocked)}},
	{"throttled", generateThrottled, []bound{atLeast(sim.Delivered, 97), notBelowBaseline(sim.PagesPerSecond, 0), printOnly(sim.Blocked)}},
	{"under-quota", generateUnderQuota, []bound{atLeast(sim.Delivered, 99.7), atMost(sim.Banned, 1)}},
	{"over-quota", generateOverQuota, []bound{atLeast(sim.Yield, 60), atMost(poolLost, 6), printOnly(sim.Banned)}},
	{"weighted-under", withWeightedCounter(generateUnderQuota), []bound{deliversAsBaseline, notAboveBaseline(sim.Banned, 1)}},
	{"weighted-over", withWeightedCounter(generateOverQuota), []bound{notBelowBaseline(sim.Yield, 1), printOnly(poolLost), printOnly(sim.Banned)}},
	{"quota-tunnels", generateQuotaInTunnels, []bound{notBelowBaseline(sim.Yield, 1), deliversAsBaseline, printOnly(sim.Banned)}},
	{"announced", generateAnnounced, []bound{notBelowBaseline(sim.Yield, 1), deliversAsBaseline, notAboveBaseline(sim.Banned, 1)}},
	{"waves", generateWaves, []bound{deliversAsBaseline, printOnly(sim.Blocked)}},
	{"waf", generateBroadCrawl, []bound{deliversAsBaseline, printOnly(sim.Blocked)}},
	{"gateways", generateGateways, []bound{deliversAsBaseline, printOnly(sim.Blocked)}},
	{"fallback", generateFallback, []bound{deliversAsBaseline, notAboveBaseline(sim.Paid, 1), notAboveBaseline(paidOrLost, 1)}},
	{"sessions", generateSessions, []bound{deliversAsBaseline, notAboveBaseline(sim.NeedlessMoves, 1), printOnly(sim.FlaggedExits)}},
	{"overload", generateOverload, []bound{notBelowBaseline(utilization, 1)}},
	{"opaque", generateOpaque, []bound{deliversAsBaseline}},
	{"keep-alive", generateKeepAlive, []bound{deliversAsBaseline}},
	{"feedback", generateFeedback, []bound{deliversAsBaseline}},
}

// TestWorldFamilies prints each family's means beside the baseline's, and fails if one misses its bound.
func TestWorldFamilies(t *testing.T) {
	seeds := listSeeds(firstBaselineSeed, quickWorldCount)
	fmt.Printf("seeds %d to %d\n%-14s %-15s %8s %7s %9s  %s\n", seeds[0], seeds[len(seeds)-1], "family", "metric", "mean", "stderr", "baseline", "required")
	for _, f := range selectFamilies(t) {
		t.Run(f.name, func(t *testing.T) {
			results := baseline{}
			for _, seed := range seeds {
				results[seed] = f.runWorld(t, seed, len(seeds) == 1)
			}
			if *recordBaseline {
				f.saveBaseline(t, results)
			}
			recorded := f.loadBaseline(t)
			for _, b := range f.bounds {
				f.checkBound(t, b, seeds, results, recorded)
			}
			f.printWorstWorlds(results, recorded)
		})
	}
}

func selectFamilies(t *testing.T) (selected []family) {
	t.Helper()
	if *familyNames == "" {
		return families
	}
	for name := range strings.SplitSeq(*familyNames, ",") {
		index := slices.IndexFunc(families, func(f family) bool { return f.name == name })
		if index < 0 {
			t.Fatalf("-family: unknown family %q", name)
		}
		selected = append(selected, families[index])
	}
	return selected
}

func (f family) runWorld(t *testing.T, seed uint64, printScenario bool) sim.Metrics {
	const generatorStream = 7
	scenario := f.generate(random{rand.New(rand.NewPCG(seed, generatorStream))})
	scenario.Name = fmt.Sprint(f.name, "/", seed)
	if printScenario {
		text, _ := json.Marshal(scenario)
		fmt.Printf("%s\n", text)
	}
	metrics := faketime.Run(t, scenario, faketime.Options{Seed: seed, RoundRobin: *useRoundRobin, LogEvents: *logEvents || *trace, Trace: *trace})
	if metrics[sim.BannedAtOnce] > poolLostPercent {
		metrics[poolLost] = 100
	}
	if capacity := scenario.AtLeast[sim.SteadyPages]; capacity > 0 {
		metrics[utilization] = 100 * metrics[sim.SteadyPages] / capacity
	}
	return metrics
}

// checkBound prints one row of the table. The bound is exact for fullWorldCount worlds, unless
// it is relative to a baseline of other seeds; otherwise it is widened by the sampling error.
func (f family) checkBound(t *testing.T, b bound, seeds []uint64, results, recorded baseline) {
	t.Helper()
	isPaired, baselineSeeds := recorded.hasSeeds(seeds), seeds
	if !isPaired {
		baselineSeeds = slices.Sorted(maps.Keys(recorded))
	}
	values, baselineValues := results.getValues(b.metric, seeds), recorded.getValues(b.metric, baselineSeeds)
	mean, standardError := computeMean(values)
	baselineMean, baselineError := computeMean(baselineValues)
	row := fmt.Sprintf("%-14s %-15s %8.2f %7.2f %9.2f", f.name, b.metric, mean, standardError, baselineMean)
	if b.direction == 0 || *useRoundRobin {
		fmt.Println(row)
		return
	}
	required, samplingError := b.limit, standardError
	if b.isRelative {
		required, samplingError = baselineMean-b.direction*b.limit, math.Hypot(standardError, baselineError)
	}
	if b.isRelative && isPaired {
		for i := range values {
			values[i] -= baselineValues[i]
		}
		_, samplingError = computeMean(values)
	}
	if len(seeds) >= fullWorldCount && (isPaired || !b.isRelative) {
		samplingError = 0
	}
	const roundingError = 0.005 // of the baseline's two decimals
	verdict := "ok"
	switch shortfall := b.direction*(required-mean) - roundingError; {
	case shortfall > toleratedErrors*samplingError:
		verdict = "MISS"
		t.Errorf("mean %s is %.2f; required %.2f", b.metric, mean, required)
	case shortfall > 0:
		verdict = "within sampling error"
	}
	fmt.Printf("%s  %s %.2f  %s\n", row, map[float64]string{1: ">=", -1: "<="}[b.direction], required, verdict)
}

// printWorstWorlds ranks by the difference from the baseline, or by the value where a seed has none.
func (f family) printWorstWorlds(results, recorded baseline) {
	b := f.bounds[0]
	getScore := func(seed uint64) float64 { return b.direction * (results[seed][b.metric] - recorded[seed][b.metric]) }
	seeds := slices.Sorted(maps.Keys(results))
	slices.SortStableFunc(seeds, func(x, y uint64) int { return cmp.Compare(getScore(x), getScore(y)) })
	for _, seed := range seeds[:min(*worstCount, len(seeds))] {
		fmt.Printf("  seed %d: %s\n", seed, results[seed])
		if recorded[seed] != nil {
			fmt.Printf("   baseline: %s\n", recorded[seed])
		}
	}
}
