package balancer

import (
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Breaker is an origin's circuit breaker. It opens on a run of failures, each weighted by its predicted success.
type Breaker struct {
	// The present run began with an attempt on firstExit, from runBegan to runNoticed.
	missedSuccesses      float64
	failureCount         int
	runBegan, runNoticed instant
	firstExit            *registry.Exit
	hasServerError       bool
	spansExits           bool

	// OpenedAt is 0 while the breaker is closed. The last outage lasted from outageStart to outageEnd.
	OpenedAt, outageStart, ClosedAt instant
	// The last of probeCount probes was at probedAt, and arrivalCount requests have arrived since.
	probeCount, arrivalCount int
	probedAt                 instant
	probeDelay               time.Duration
	// NotBefore is the origin's own Retry-After.
	NotBefore instant
}

// IsOpen reports whether the origin is taken to be down.
func (b *Breaker) IsOpen() bool { return b.OpenedAt != 0 }

// coversSample reports whether an attempt overlapped an outage.
func (b *Breaker) coversSample(sample *outcome.Sample) bool {
	return b.IsOpen() && sample.Ended >= b.runNoticed || sample.Ended >= b.outageStart && sample.Began < b.ClosedAt
}

// NextProbe returns when a request may next test the origin. The interval follows backoff, capped at a tenth of
// the outage so far and at half of request_timeout. While requests queue up it is a quarter, and at most a second.
func (b *Breaker) NextProbe(pol *policy.Policy) instant {
	const queuedArrivals = 5
	age := b.probedAt.Sub(b.OpenedAt)
	interval := min(b.probeDelay, max(pol.Backoff.Base, age/10), pol.RequestTimeout/2)
	if b.arrivalCount >= queuedArrivals {
		interval = min(interval, age/4, time.Second)
	}
	return max(b.probedAt.Add(interval), b.NotBefore)
}

// AdmitRetry returns when a retry may pass the open breaker. New requests are the probes, so that a request keeps its last
// attempt for the origin's return. It reports false once a lone client, which sends no new request meanwhile, has waited enough.
func (o *Origin) AdmitRetry(arrivedAt instant, pol *policy.Policy, now instant) (notBefore instant, ok bool) {
	const maxLoneWait = time.Second
	idleAt := o.idleAt(pol.Backoff.Base)
	if o.arrivedAt > arrivedAt {
		return max(o.Breaker.NextProbe(pol), idleAt), true
	}
	giveUpAt := min(idleAt, arrivedAt.Add(maxLoneWait))
	return giveUpAt, now < giveUpAt
}

// CountTowardsOutage adds a failure to the present run. responsibility is the probability that neither its URL nor a limit caused it.
func (o *Origin) CountTowardsOutage(attempt *Attempt, sample *outcome.Sample, responsibility float64, now instant) {
	b, x := &o.Breaker, attempt.Pair.Exit
	switch {
	case sample.Source == outcome.FromClient && sample.Verdict.IsRefusal() && !sample.Pinned, sample.Source == outcome.FromSignature, sample.Source == outcome.FromBody:
		return // Clients report blocks and not successes, so a run of reports is no run of failures.
	case sample.Source == outcome.FromClient:
		o.reportedAt, o.tunnelCount = now, 0
	}
	if !b.IsOpen() && sample.Kind != outcome.FalseCertificate && sample.Began >= b.ClosedAt && responsibility > 0 {
		if b.failureCount == 0 {
			b.runBegan, b.runNoticed, b.firstExit = sample.Began, now, x
		}
		b.failureCount++
		b.hasServerError = b.hasServerError || !sample.Verdict.IsRefusal()
		b.spansExits = b.spansExits || x != b.firstExit
		// A block explains a pair's repeated failures as well as an outage does, until the run is longer than the rotation.
		if o.LastSuccess != 0 && (!attempt.followsFailure || b.failureCount > o.HealthyCount) {
			b.missedSuccesses += attempt.Baseline * responsibility * (1 - min(2*o.forbiddenRate, 0.8))
		}
		latency := max(o.Latency.For(false).typical, o.Latency.For(true).typical)
		if b.missedSuccesses >= breakerThreshold && (b.spansExits || o.HealthyCount <= 1) &&
			now.Sub(b.runBegan).Seconds() > minOutageLatencies*latency.Seconds() {
			b.OpenedAt, b.probedAt, b.probeDelay, b.probeCount, b.arrivalCount = now, now, sample.Policy.Backoff.Base, 0, 0
			o.dismissProvisional(func(f *Failure) bool { return f.Ended >= b.runNoticed }, api.CauseOutage, now)
			o.raiseEvent(api.OriginDown, "", api.DescribeOutage(b.failureCount, &sample.Outcome), 0, now)
		}
	}
	if b.IsOpen() && sample.RetryAfter > 0 {
		b.NotBefore = max(b.NotBefore, now.Add(sample.PauseDuration(0)))
	}
}

// endFailureRun closes the breaker for a response on p whose attempt began at began, and returns the probability that the
// run was an outage. isControl is false if the attempt was already under way when the run began.
func (o *Origin) endFailureRun(p *Pair, began, now instant) (outageProbability float64, isControl bool) {
	// A short run was an outage with a probability that grows by outageSlope for each missed success beyond outageOnset.
	const outageOnset, outageSlope, maxOutageProbability = 1.5, 0.4, 0.6
	b := &o.Breaker
	if b.failureCount == 0 || began < b.runBegan {
		return 0, b.failureCount == 0
	}
	// If an exit that failed in the run now works, the origin has changed. Otherwise the exits may differ.
	hadFailed := p.LastFailure >= b.runNoticed && p.Exit.KeepsAddress()
	outageProbability = min(max(b.missedSuccesses-outageOnset, 0)*outageSlope, maxOutageProbability)
	if !b.hasServerError {
		outageProbability /= 2 // A run of refusals is more often a wave of blocks.
	}
	if hadFailed && b.spansExits {
		outageProbability = 0.9
	}
	if b.IsOpen() {
		o.raiseEvent(api.OriginRecovered, "", api.DescribeRecovery(now.Sub(b.OpenedAt)), 0, now)
	}
	if b.IsOpen() && (hadFailed || now.Sub(b.OpenedAt) > falseAlarmTime) || hadFailed && b.spansExits {
		b.outageStart, b.ClosedAt, o.spentBudget = b.runNoticed, now, 0
	}
	*b = Breaker{outageStart: b.outageStart, ClosedAt: b.ClosedAt}
	return outageProbability, true
}
