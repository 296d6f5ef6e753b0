package limits_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The site of these benchmarks allows each of 15 exits 40 requests a minute.
const steadyExitCount, steadyLimit, steadyDuration = 15, 40, 2 * time.Minute

func newSteadyCase() limitCase {
	tr := stickTable(steadyLimit, time.Minute)
	tr.exitCount = steadyExitCount
	return tr
}

// Round-robin causes no ban, loss or wait at 75% of a limit, so exitvane must not either.
func BenchmarkSteadyCrawlUnderTheLimit(b *testing.B) {
	const load, maxLatency = 0.75, time.Second
	for b.Loop() {
		c := newSteadyCase().prepare(b)
		client := c.caddy.NewClient("", nil)
		var requests sync.WaitGroup
		var delayedCount atomic.Int64
		ticker := time.NewTicker(time.Duration(float64(time.Second) / (load * c.rate * steadyExitCount)))
		for end := time.Now().Add(steadyDuration); (<-ticker.C).Before(end); {
			requests.Go(func() {
				start := time.Now()
				if c.fetchPage(b.Context(), client); time.Since(start) > maxLatency {
					delayedCount.Add(1)
				}
			})
		}
		requests.Wait()
		lostCount, banned := c.sent.Load()-c.pages.Load(), c.defence.banned()
		b.ReportMetric(float64(c.sent.Load()), "requests")
		if lostCount > 0 || delayedCount.Load() > 0 || len(banned) > 0 {
			b.Errorf("%d requests lost, %d delayed over %v, exits banned: %v; expected none", lostCount, delayedCount.Load(), maxLatency, banned)
		}
	}
}

// HAProxy's weighted counter overestimates bursts, so a quota at its limit holds only with even spacing.
func BenchmarkConfiguredQuotaAtTheLimit(b *testing.B) {
	for b.Loop() {
		tr := newSteadyCase()
		tr.policy, tr.workers = "exit_quota 40/60s", 1
		c := tr.prepare(b)
		c.start()
		time.Sleep(steadyDuration)
		c.stop()
		yield := float64(c.pages.Load()) / (c.rate * steadyExitCount * steadyDuration.Seconds())
		b.ReportMetric(100*yield, "%yield")
		if banned := c.defence.banned(); len(banned) > 0 || yield < minYield {
			b.Errorf("yield %.0f%%, exits banned: %v; expected at least %.0f%% and none", 100*yield, banned, 100*minYield)
		}
	}
}
