package faketime_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/exitvane/exitvane/internal/sim"
	"github.com/exitvane/exitvane/internal/sim/faketime"
)

// propertyWorldCount is the default of -worlds for the property tests.
const propertyWorldCount = 60

// random draws the parts of a random world.
type random struct{ *rand.Rand }

func (d random) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d random) uniform(lower, upper float64) float64 {
	return math.Round(100*(lower+d.Float64()*(upper-lower))) / 100
}

// uniformOrZero is uniform with probability 1/n, and otherwise 0.
func (d random) uniformOrZero(n int, lower, upper float64) float64 {
	if !d.oneIn(n) {
		return 0
	}
	return d.uniform(lower, upper)
}

func oneOf[T any](d random, choices ...T) T { return choices[d.IntN(len(choices))] }

// forEachWorld runs a check in each random world. One that fails is printed, so that it can be kept as a scenario.
func forEachWorld(t *testing.T, draw func(random) *sim.Scenario, check func(t *testing.T, s *sim.Scenario, seed uint64)) {
	for _, seed := range listSeeds(1, propertyWorldCount) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s := draw(random{rand.New(rand.NewPCG(seed, 0))})
			check(t, s, seed)
			if t.Failed() {
				text, _ := json.Marshal(s)
				t.Logf("the world: %s", text)
			}
		})
	}
}

func runEngine(t *testing.T, s *sim.Scenario, seed uint64) sim.Metrics {
	return faketime.Run(t, s, faketime.Options{Seed: seed, LogEvents: *logEvents || *trace, Trace: *trace})
}

// generateFaultyWorld has faulty exits and hostile sites, and more than enough exits for its traffic.
func generateFaultyWorld(d random) *sim.Scenario {
	s := &sim.Scenario{
		Seconds: 70, Warmup: 30, Rate: oneOf(d, 5.0, 10, 20, 40),
		Exits: sim.ExitConfig{
			Count: oneOf(d, 8, 12, 20, 40, 100, 300), PerSubnet: oneOf(d, 0, 0, 4, 10), LatencyMS: oneOf(d, 20, 50, 200),
			Dead: d.uniformOrZero(3, 0.05, 0.3), Stalled: d.uniformOrZero(5, 0.05, 0.15), BadAuth: d.uniformOrZero(5, 0.05, 0.15),
			Flaky: d.uniformOrZero(4, 0.05, 0.3), Spread: d.uniformOrZero(3, 2, 5),
		},
	}
	for i := range oneOf(d, 1, 1, 2, 3) {
		site := sim.OriginConfig{
			Host: fmt.Sprintf("site%d.test", i), Share: d.uniform(1, 3), URLs: oneOf(d, 0, 0, 1, 50),
			BanAs: oneOf[sim.BlockStyle](d, "", "", sim.Challenge, sim.Reset, "429", "503"),
			Noise: d.uniformOrZero(3, 0.01, 0.1), Forbidden: d.uniformOrZero(3, 0.02, 0.3), Missing: d.uniformOrZero(3, 0.02, 0.2),
		}
		switch d.IntN(6) {
		case 0:
			site.Banned = d.uniform(0.1, 0.7)
		case 1:
			site.Banned, site.BanFrom = d.uniform(0.1, 0.7), d.uniform(2, 20)
		case 2:
			site.BannedSubnets = d.uniform(0.1, 0.5)
		case 3:
			site.Suspicion = [2]float64{d.uniform(0.01, 0.3), d.uniform(0.3, 0.9)}
		case 4:
			site.RandomBans = &sim.RandomBans{PerHit: d.uniform(0.01, 0.03), Ban: d.uniform(2, 10)}
		}
		s.Origins = append(s.Origins, site)
	}
	return s
}

func TestNoWorldIsWorseThanWithRoundRobin(t *testing.T) {
	forEachWorld(t, generateFaultyWorld, requireRoundRobinDelivery)
}

// generateInterruptedWorld has a site that takes everything, but for two short times in the warm-up.
func generateInterruptedWorld(d random) *sim.Scenario {
	first, length := d.uniform(10, 50), oneOf(d, 0.3, 1, 3, 10)
	second := first + length + d.uniform(2, 20)
	return &sim.Scenario{
		Seconds: 150, Warmup: 100, Rate: oneOf(d, 2.0, 5, 20),
		Exits: sim.ExitConfig{Count: oneOf(d, 6, 12, 40, 100), PerSubnet: oneOf(d, 0, 4), LatencyMS: oneOf(d, 20, 200)},
		Origins: []sim.OriginConfig{{
			Host: "shop.test", Share: 1, Forbidden: d.uniformOrZero(3, 0.02, 0.2), Outage: sim.Interval{second, second + length},
			Banned: 1, BanFrom: first, BanUntil: first + length, BanAs: oneOf[sim.BlockStyle](d, "", "429", "503", sim.Reset),
		}},
	}
}

func TestDeliveryRecoversAfterShortInterruptions(t *testing.T) {
	forEachWorld(t, generateInterruptedWorld, requireRoundRobinDelivery)
}

func requireRoundRobinDelivery(t *testing.T, s *sim.Scenario, seed uint64) {
	ours := runEngine(t, s, seed)[sim.Delivered]
	theirs := faketime.Run(t, s, faketime.Options{Seed: seed, RoundRobin: true})[sim.Delivered]
	// Two runs draw different random numbers, so even equal algorithms differ by a few standard errors.
	requests, lost := s.Rate*(s.Seconds-s.Warmup), 1-theirs/100
	tolerance := 100 * 3 * math.Sqrt(2*max(lost*(1-lost), 1/requests)/requests)
	if ours < theirs-tolerance {
		t.Errorf("delivered %.1f%%, and round-robin %.1f%%", ours, theirs)
	}
}

// generateOverloadedWorld asks for several times what its exits, or its rate, can carry.
func generateOverloadedWorld(d random) *sim.Scenario {
	const slots = 4 // the default max_concurrent
	s := &sim.Scenario{
		Seconds: 80, Warmup: 40, ClientTimeout: oneOf(d, 10.0, 30, 60),
		Exits:   sim.ExitConfig{Count: oneOf(d, 2, 5, 10)},
		Origins: []sim.OriginConfig{{Host: "shop.test", Share: 1, LatencyMS: oneOf(d, 800, 1000, 2000)}},
	}
	capacity := float64(s.Exits.Count*slots) * 1000 / float64(s.Origins[0].LatencyMS)
	if d.oneIn(2) {
		capacity = math.Ceil(capacity * d.uniform(0.1, 0.5))
		s.Policy = []string{fmt.Sprintf("rate %g/s", capacity)}
	}
	if d.oneIn(2) {
		s.Rate = capacity * d.uniform(1.5, 10)
	} else {
		s.Workers = int(capacity * d.uniform(5, 40))
	}
	s.AtLeast = sim.Metrics{sim.SteadyPages: 0.9 * capacity}
	return s
}

func TestOverloadKeepsDeliveryAtCapacity(t *testing.T) {
	forEachWorld(t, generateOverloadedWorld, func(t *testing.T, s *sim.Scenario, seed uint64) {
		for _, miss := range s.FindViolations(runEngine(t, s, seed)) {
			t.Error(miss)
		}
	})
}
