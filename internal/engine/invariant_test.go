package engine

import "testing"

// checkCounts compares the counts that the engine maintains with fresh ones.
func checkCounts(t *testing.T, e *Engine) {
	t.Helper()
	e.lock()
	defer e.unlock()
	triedCount := 0
	for o := range e.origins.Values() {
		healthyCount, failingCount := 0, 0
		for p := range o.Pairs() {
			if !p.IsUntried() {
				triedCount++
			}
			if p.IsHealthy() {
				healthyCount++
			}
			if p.IsFailing() {
				failingCount++
			}
		}
		if healthyCount != o.HealthyCount || failingCount != o.FailingCount {
			t.Errorf("%s counts %d healthy and %d failing pairs, and has %d and %d", o.Name, o.HealthyCount, o.FailingCount, healthyCount, failingCount)
		}
	}
	if triedCount != e.pairs.TriedCount {
		t.Errorf("the engine counts %d tried pairs and has %d", e.pairs.TriedCount, triedCount)
	}
}

// checkQuiescent is checkCounts for an engine with no call in flight: nothing may still be held.
func checkQuiescent(t *testing.T, e *Engine) {
	t.Helper()
	checkCounts(t, e)
	e.lock()
	defer e.unlock()
	if e.stats.Active != 0 || e.queues.waiting != 0 || len(e.queues.all) != 0 {
		t.Errorf("%d leases are active and %d calls wait in %d queues", e.stats.Active, e.queues.waiting, len(e.queues.all))
	}
	for x := range e.registry.Exits() {
		if x.ActivePermits != 0 || x.IsStalled() {
			t.Errorf("%s has %d active attempts, or a stalled one", x.ID(), x.ActivePermits)
		}
	}
	for o := range e.origins.Values() {
		if o.callCount != 0 || o.InFlight != 0 {
			t.Errorf("%s has %d calls and %d attempts in flight", o.Name, o.callCount, o.InFlight)
		}
	}
}
