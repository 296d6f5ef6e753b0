package faketime_test

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/sim"
)

// A baseline holds a family's recorded metrics by seed, so that a run is compared world by world.
type baseline map[uint64]sim.Metrics

func (f family) baselinePath() string { return filepath.Join("testdata", f.name+".json") }

func (f family) loadBaseline(t *testing.T) (recorded baseline) {
	t.Helper()
	data, err := os.ReadFile(f.baselinePath())
	if err == nil {
		err = json.Unmarshal(data, &recorded)
	}
	if err != nil {
		t.Fatalf("family %s has no baseline; write one with -record: %v", f.name, err)
	}
	return recorded
}

// saveBaseline writes one line for each seed, with the metrics that the family shows.
func (f family) saveBaseline(t *testing.T, results baseline) {
	t.Helper()
	var lines []string
	for _, seed := range slices.Sorted(maps.Keys(results)) {
		rounded := sim.Metrics{}
		for _, b := range f.bounds {
			rounded[b.metric] = math.Round(100*results.getValues(b.metric, []uint64{seed})[0]) / 100
		}
		line, err := json.Marshal(rounded)
		if err != nil {
			t.Fatalf("family %s, seed %d: %v", f.name, seed, err)
		}
		lines = append(lines, `"`+strconv.FormatUint(seed, 10)+`":`+string(line))
	}
	if err := os.WriteFile(f.baselinePath(), []byte("{\n"+strings.Join(lines, ",\n")+"\n}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

// getValues returns one metric of the given seeds.
func (b baseline) getValues(metric sim.Metric, seeds []uint64) (values []float64) {
	for _, seed := range seeds {
		value := b[seed][metric]
		if metric == paidOrLost {
			value = b[seed][sim.Paid] + 100 - b[seed][sim.Delivered]
		}
		values = append(values, value)
	}
	return values
}

func (b baseline) hasSeeds(seeds []uint64) bool {
	return !slices.ContainsFunc(seeds, func(seed uint64) bool { return b[seed] == nil })
}

// computeMean returns the mean of values and its standard error.
func computeMean(values []float64) (mean, standardError float64) {
	count, sumOfSquares := float64(len(values)), 0.0
	for _, value := range values {
		mean += value
	}
	mean /= count
	for _, value := range values {
		sumOfSquares += (value - mean) * (value - mean)
	}
	return mean, math.Sqrt(sumOfSquares / max(count-1, 1) / count)
}
