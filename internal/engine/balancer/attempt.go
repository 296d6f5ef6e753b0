package balancer

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// An Attempt is what the balancer knew when one try of a request began.
type Attempt struct {
	Pair *Pair
	// Predicted is the success probability, and Baseline the same by attributed results alone.
	Predicted, Baseline float64
	// hazard is the pool's cumulative hazard at the start.
	hazard float64
	reason api.PickReason
	// followsFailure is whether the pair's previous attempt failed, whatever the cause.
	followsFailure bool
}

// BeginAttempt counts an attempt on x, and moves its pair to the back of the rotation.
func (o *Origin) BeginAttempt(x *registry.Exit, reason api.PickReason, now instant) Attempt {
	p := o.EnsurePair(x)
	attempt := o.Predict(p, now)
	attempt.reason, attempt.followsFailure = reason, p.LastFailure > p.LastSuccess && x.KeepsAddress()
	o.InFlight++
	o.attemptCount++
	p.inFlight++
	p.LastPick, p.pickIndex = now, o.attemptCount
	if isExploration(reason) {
		o.refillBudget(attempt.Predicted - 1) // It pays its expected cost now, and the rest with its result.
	}
	if b := &o.Breaker; b.IsOpen() {
		b.probeCount++
		b.probedAt, b.arrivalCount, b.probeDelay = now, 0, backoff.NextDelay(b.probeDelay, o.Policy().Backoff, o.table.env.Rand)
	}
	p.requeue(now)
	return attempt
}

// EndAttempt counts the end of an attempt. Call it after recording the result.
func (o *Origin) EndAttempt(attempt *Attempt) {
	o.InFlight--
	attempt.Pair.inFlight--
	attempt.Pair.DropIfUnused()
}

// RecordSuccess applies a good result to its pair, and uses it as the control for pending failures.
func (o *Origin) RecordSuccess(attempt *Attempt, sample *outcome.Sample, tunnel bool, now instant) {
	const latencyGain, maxLatencyGrowth = 0.3, 3
	p := attempt.Pair
	if seconds := float32(sample.Latency) / float32(time.Second); seconds > 0 {
		p.latency = cmp.Or(p.latency, seconds)
		p.latency += latencyGain * (min(seconds, maxLatencyGrowth*p.latency+0.05) - p.latency)
		o.Latency.For(tunnel).Add(sample.Latency)
	}
	if p.Exit != o.lastExit {
		o.otherSucceededAt = o.LastSuccess
	}
	o.LastSuccess, o.lastExit, p.confirmedAt = now, p.Exit, max(p.confirmedAt, sample.Began)
	o.recordExploration(attempt, true)
	if sample.Source == outcome.FromTunnel && sample.Varied && p.IsEjected(now) {
		o.panicResults.Add(true)
	}
	o.recordControl(p, sample, now)
	// An exchange inside TLS may be a block page. It only refreshes a healthy pair, and only if its size varies as pages do.
	if hidden := sample.Source == outcome.FromTunnel && sample.Kind == outcome.Tunneled; !hidden || sample.Varied && p.IsHealthy() {
		p.commitSuccess(attempt, sample, now)
	}
	if o.isScarce() {
		p.Exit.ReservedAt = now
	}
}

// commitSuccess enters a success into the pair's belief and history, unless an ejection outranks it.
func (p *Pair) commitSuccess(attempt *Attempt, sample *outcome.Sample, now instant) {
	o, pol, seen := p.Origin, sample.Policy, sample.Kind == outcome.Responded
	// An open tunnel proves the route. It does not refute a block that was seen in a response.
	last := p.effectiveHistory()
	refutes := seen || last.streak == 0 || last.kind != outcome.Responded || now >= last.lastBad.Add(pol.MaxQuarantine).Add(pol.Quarantine)
	if p.IsDropped || p.Until > now && (sample.Began < p.decidedAt || !refutes) {
		return
	}
	p.commitProvisional(now)
	if refutes && p.streak > 0 {
		p.recordRecovery(now)
	}
	p.observeResponse(attempt, now)
	pool := o.ensurePool(p.Exit.Pool())
	if pool.failureRate *= 1 - failureRateGain; refutes {
		if p.awaitsRetest && p.streak > 0 && p.Until <= sample.Began {
			o.recordRetestSuccess(p.belief, lateRecoveryWeight)
		} else if p.awaitsRetest {
			o.recordRetestSuccess(p.belief, 1)
		}
		if p.trialCount == 0 {
			pool.firstTrials.Add(true)
			o.addToGroups(p.Exit, true)
		}
		o.addToDomains(p, true, now)
		p.addTrials(Trials{Good: 1}, pol.Alpha)
		p.awaitsRetest, p.streak, p.unsavedTrials.Good = false, 0, addSaturating(p.unsavedTrials.Good, 1)
	}
	p.LastSuccess, p.blockedSession, p.inconclusive, p.throttled = max(now, p.lastBad+1), 0, false, false
	if seen {
		p.seen, p.HasSeenPage, o.HasSeenPage = true, true, true
	}
	if p.Until > now {
		p.suspend(notSuspended, 0, now)
	} else if p.isQueued != p.isInRotation() {
		p.requeue(now)
	}
	p.markChanged()
	for _, set := range o.CandidateSets {
		set.recordSuccess(p)
	}
}

func (p *Pair) recordRecovery(now instant) {
	const maxRecoveries = 1000
	o, blockedAt := p.Origin, cmp.Or(instant(0).Add(time.Duration(p.blockedSince)*time.Second), p.lastBad)
	recovery := api.Recovery{Exit: p.Exit.ID(), Origin: o.Name, Blocked: blockedAt.Time(), Recovered: now.Time()}
	o.table.Recoveries = container.AppendBounded(o.table.Recoveries, recovery, maxRecoveries)
	o.raiseEvent(api.PairRecovered, p.Exit.ID(), "it works again", 0, now)
	if p.Exit.Health == outcome.Banned {
		p.Exit.EndEjection("it carried a request", now)
	}
}

// RecordNeutral handles a result that is not scored, such as a 404. The pair joins the rotation:
// as an untried or half-open pair it would be explored again and again.
func (o *Origin) RecordNeutral(attempt *Attempt, sample *outcome.Sample, now instant) {
	p, responded := attempt.Pair, sample.Kind == outcome.Responded
	if isExploration(attempt.reason) {
		o.refillBudget(1 - attempt.Predicted)
	}
	if responded && !sample.Withheld && !sample.Pinned && sample.Status < outcome.FirstServerError {
		if o.recordControl(p, sample, now); !p.IsDropped && !p.IsEjected(now) {
			p.observeResponse(attempt, now)
		}
	}
	if !p.inconclusive && (p.IsUntried() || responded && !p.IsHealthy()) {
		p.inconclusive = true
		p.requeue(now)
	}
}
