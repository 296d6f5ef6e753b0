// Package faketime runs a scenario of package sim against the engine, or
// against round-robin, with no sockets and no waiting. It uses only what the
// engine exports, and drives it as package proxy does.
package faketime

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/sim"
)

// startupDelay is the time from the proxy's start to the first request, as in the arena.
const startupDelay = time.Second

// The driver's random streams are distinct from those of package sim.
const (
	engineStream = 100 + iota
	networkStream
)

// Options says how a scenario is run.
type Options struct {
	Seed uint64
	// RoundRobin runs the baseline in place of the engine.
	RoundRobin bool
	// LogEvents logs the engine's events and each lost request. Trace logs each attempt too.
	LogEvents, Trace bool
	// Before gets the engine ahead of the first request, and After behind the last.
	Before, After func(*engine.Engine)
}

// A simulation is one run of a scenario.
type simulation struct {
	*loop
	Options
	t      *testing.T
	world  *sim.World
	policy *policy.Policy
	// transport is how requests travel.
	transport transport
	// pendingCount counts the clients, requests and connects that have yet to end.
	pendingCount int
}

// Run runs a scenario and returns its metrics, which are always the same for one seed.
// It fails the test if the engine still holds anything at the end.
func Run(t *testing.T, s *sim.Scenario, o Options) sim.Metrics {
	t.Helper()
	pol, err := parsePolicy(s.Policy)
	if err != nil {
		t.Fatalf("%s: %v", s.Name, err)
	}
	transport, err := parseTransport(s)
	if err != nil {
		t.Fatalf("%s: %v", s.Name, err)
	}
	r := &simulation{loop: &loop{}, Options: o, t: t, world: sim.New(s, o.Seed), policy: pol, transport: transport}
	defer r.stopCoroutines()
	return r.execute()
}

func (r *simulation) execute() sim.Metrics {
	r.world.SetStartTime(epoch.Add(startupDelay))
	network := newNetwork(r)
	var p proxy
	if r.RoundRobin {
		p = newRoundRobin(network)
	} else {
		p = newEngineProxy(network)
	}
	r.startClients(p)
	for r.pendingCount > 0 {
		r.runNextEvent()
		p.pollChecks()
	}
	metrics := r.world.ComputeMetrics()
	maps.Copy(metrics, p.stop())
	return metrics
}

// getSeconds is the time as the world counts it.
func (r *simulation) getSeconds() float64 { return (r.now - startupDelay).Seconds() }

// scheduleAt schedules something for a time as the world counts it.
func (r *simulation) scheduleAt(seconds float64, f func()) {
	r.scheduleAfter(startupDelay+sim.Duration(seconds)-r.now, f)
}

func (r *simulation) newRandomSource(stream uint64) rand.Source { return rand.NewPCG(r.Seed, stream) }

func (r *simulation) log(format string, args ...any) {
	fmt.Fprintf(r.t.Output(), "%10.3f %s\n", r.getSeconds(), fmt.Sprintf(format, args...))
}

// parsePolicy is the default policy with some lines of a Caddyfile's policy block.
func parsePolicy(lines []string) (*policy.Policy, error) {
	overrides := policy.Overrides{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, " ")
		field, err := policy.LookupField(name)
		if err != nil {
			return nil, err
		}
		if overrides[field.Name], err = field.FromWords(strings.Fields(value)); err != nil {
			return nil, err
		}
	}
	return policy.Default().WithOverrides(overrides)
}

// A transport is how a request gets through an exit.
type transport int

const (
	forwarded transport = iota // in the clear
	inspected                  // in a tunnel of the proxy's own
	opaque                     // in the client's tunnel
)

func parseTransport(s *sim.Scenario) (transport, error) {
	for _, line := range s.Handler {
		if line != "inspect" {
			return 0, fmt.Errorf("of the handler's lines fake time knows only inspect, not %q", line)
		}
	}
	switch {
	case !s.HTTPS:
		return forwarded, nil
	case len(s.Handler) > 0:
		return inspected, nil
	}
	return opaque, nil
}
