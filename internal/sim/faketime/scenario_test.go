package faketime_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/exitvane/exitvane/internal/sim"
	"github.com/exitvane/exitvane/internal/sim/faketime"
)

var (
	seeds        = flag.Uint64("seeds", 3, "number of seeds for each scenario")
	firstSeed    = flag.Uint64("first-seed", 0, "the first seed (default 1, or 2001 for TestWorldFamilies)")
	worldCount   = flag.Uint64("worlds", 0, "number of random worlds for each family or property")
	logEvents    = flag.Bool("narrate", false, "log the engine's events, and each lost request")
	trace        = flag.Bool("trace", false, "log each attempt too")
	printMetrics = flag.Bool("figures", false, "print each scenario's mean metrics")
	withSlow     = flag.Bool("slow", false, "run the slow scenarios too")
	files        = flag.String("files", "", "run the files that match this pattern, in place of the project's")
)

const (
	// A scenario of longScenario seconds or more runs with one seed.
	longScenario = 3600
	// deliveredTolerance is in percentage points.
	deliveredTolerance = 0.5
)

// slowScenarios run only with -slow.
var slowScenarios = []string{
	"quota-day-sliding", "quota-day-leaky", "quota-day-two-windows", "quota-day-late-counter", "quota-day-renewed-bans", "quota-day-halved", "quota-day-doubled",
}

func loadScenarios(t *testing.T) (all []*sim.Scenario) {
	t.Helper()
	patterns := []string{"../../../integration/arena/scenarios/*.json", "../scenarios/*.json"}
	if *files != "" {
		patterns = []string{*files}
	}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no scenario matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			s, err := sim.Load(path)
			if err != nil {
				t.Fatal(err)
			}
			all = append(all, s)
		}
	}
	return all
}

// TestScenarios checks each scenario's bounds on the means over its seeds.
func TestScenarios(t *testing.T) {
	for _, s := range loadScenarios(t) {
		if slices.Contains(slowScenarios, s.Name) && !*withSlow {
			continue
		}
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			means := computeMeanMetrics(t, s, faketime.Options{LogEvents: *logEvents || *trace, Trace: *trace})
			if limit, found := s.AtLeast[sim.Delivered]; found {
				s.AtLeast[sim.Delivered] = limit - deliveredTolerance
			}
			for _, violation := range s.FindViolations(means) {
				t.Error(violation)
			}
			if *printMetrics {
				fmt.Printf("%-28s %s\n", s.Name, means)
			}
			if *useRoundRobin {
				fmt.Printf("%-28s %s\n", s.Name+" (round-robin)", computeMeanMetrics(t, s, faketime.Options{RoundRobin: true}))
			}
		})
	}
}

func computeMeanMetrics(t *testing.T, s *sim.Scenario, o faketime.Options) sim.Metrics {
	seedCount, means := *seeds, sim.Metrics{}
	if s.Seconds >= longScenario {
		seedCount = 1
	}
	for i := range seedCount {
		o.Seed = cmp.Or(*firstSeed, 1) + i
		for name, value := range faketime.Run(t, s, o) {
			means[name] += value
		}
	}
	for name := range means {
		means[name] /= float64(seedCount)
	}
	return means
}

func TestSameSeedGivesSameMetrics(t *testing.T) {
	// These have queues, hedges, checks, sessions, gateways and feedback between them.
	varied := []string{"limits", "rough", "sessions", "network", "gateway-sticky", "feedback-slots", "outage", "tiers"}
	for _, s := range loadScenarios(t) {
		if !slices.Contains(varied, s.Name) && !*withSlow {
			continue
		}
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			run := func(seed uint64) sim.Metrics { return faketime.Run(t, s, faketime.Options{Seed: seed}) }
			first, again, other := run(cmp.Or(*firstSeed, 1)), run(cmp.Or(*firstSeed, 1)), run(cmp.Or(*firstSeed, 1)+1)
			if !maps.Equal(first, again) {
				t.Errorf("one seed gave\n%s, and then\n%s", first, again)
			}
			if slices.Contains(varied, s.Name) && maps.Equal(first, other) {
				t.Errorf("two seeds both gave %s", first)
			}
		})
	}
}

// listSeeds returns the seeds that -first-seed and -worlds select, with the given defaults.
func listSeeds(defaultFirst, defaultCount uint64) (seeds []uint64) {
	for offset := range cmp.Or(*worldCount, defaultCount) {
		seeds = append(seeds, cmp.Or(*firstSeed, defaultFirst)+offset)
	}
	return seeds
}

// In these worlds an exit that drops requests has a run of resets, while the canary is a slow exit.
func TestResetsOfAFlakyExitDoNotStallTheOrigin(t *testing.T) {
	s, err := sim.Load("../../../integration/arena/scenarios/rough.json")
	if err != nil {
		t.Fatal(err)
	}
	for _, seed := range []uint64{5, 40, 113} {
		if delivered := faketime.Run(t, s, faketime.Options{Seed: seed})[sim.Delivered]; delivered < 98 {
			t.Errorf("seed %d: delivered %.2f%%, expected at least 98%%", seed, delivered)
		}
	}
}
