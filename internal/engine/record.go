package engine

import (
	"cmp"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// recordAttempt is the entry point for the outcome of a lease.
func (e *Engine) recordAttempt(l *Lease, result *outcome.Outcome, now instant) Next {
	c, o := l.call, l.call.origin
	if l.wasCutShort(result, now) {
		*result = outcome.Outcome{Sent: result.Sent, Final: true}
	}
	sample := l.newSample(result, outcome.FromAttempt, now)
	var inferred *similarity.Result
	if sample.Signature != nil || c.suspicion != nil {
		inferred = new(e.observeAttemptSignature(l, sample, now))
	}
	l.recordTiming(sample)
	if c.waitTime > 0 && c.winner == nil {
		c.recordClientWait(sample.Kind == outcome.Abandoned, now)
	}
	next := e.recordSample(l, sample, now)
	l.verdict, l.status, l.duration = sample.Verdict, sample.Status, now.Sub(l.began)
	next.Retry = (next.Retry || inferred != nil && inferred.Suspicion != nil) && !sample.Final && !c.finished && c.winner == nil
	if o.EndAttempt(&l.attempt); inferred != nil {
		e.applyDetections(l, inferred, now)
	}
	if c.finished {
		finishFailures(c, now)
	}
	e.markOriginChanged(o, now)
	return next
}

// newSample is small enough to be inlined, so that the sample is built in place on its caller's stack.
func (l *Lease) newSample(result *outcome.Outcome, source outcome.Source, now instant) *outcome.Sample {
	sample := &outcome.Sample{Outcome: *result, Source: source, Ended: now}
	l.completeSample(sample)
	return sample
}

func (l *Lease) completeSample(s *outcome.Sample) {
	c := l.call
	s.Verdict, s.Policy, s.Target, s.Pinned, s.Began = s.Outcome.Verdict(c.Policy), c.Policy, c.progress.URL, l.pin != nil, l.began
}

// recordSample passes a result to the rate limiter, the balancer and the session, and says how its call should go on.
func (e *Engine) recordSample(l *Lease, sample *outcome.Sample, now instant) Next {
	c, o, x := l.call, l.call.origin, l.pair.Exit
	limit := o.reportToLimiter(l, sample, now)
	if sample.Source == outcome.FromAttempt && (sample.Kind == outcome.Responded || sample.Kind == outcome.Tunneled) {
		x.RecordSuccess(sample.Began, now)
		e.relayedErrors = relayedErrors{}
	}
	e.countSample(l, sample, now)
	o.SetGroupName(sample.WAF)
	o.requirements.recordSample(sample)
	e.updateBlockStreak(x, o, sample)

	next := Next{Verdict: sample.Verdict, Withheld: sample.Withheld}
	switch {
	case sample.Kind == outcome.FrontProxyFailed:
		l.setCause(sample, api.CauseFrontProxyDown)
		c.failedVia, c.progress.FailoverCount = x, c.progress.FailoverCount+1
		return Next{Verdict: outcome.Neutral, Retry: l.pin == nil && c.progress.FailoverCount < maxFailovers}
	case sample.Verdict == outcome.ExitFailed:
		next.Retry = e.recordExitFailure(l, sample, now)
	case sample.Verdict.IsFailure():
		next.Retry = e.recordFailure(l, sample, limit, now)
	case sample.Verdict == outcome.Good:
		if sample.Source == outcome.FromAttempt && l.pair.TruncatesBodies() {
			l.deferredSuccess = new(*sample)
		} else {
			o.RecordSuccess(&l.attempt, sample, c.Tunnel, now)
		}
		l.pool.SetExhausted(false)
		recordDelivery(c, x, now)
	default:
		o.RecordNeutral(&l.attempt, sample, now)
		if sample.Kind == outcome.Responded && !sample.Withheld && (sample.Pinned || sample.Status < outcome.FirstServerError) {
			recordDelivery(c, x, now)
		}
	}
	if sample.Pinned {
		next.Action, next.Retry = e.recordSessionOutcome(l, sample, now)
	}
	return next
}

// A blockStreak counts the URLs in a row for which an exit was blocked, whatever that is attributed to. The last was target on origin.
type blockStreak struct {
	count  int
	origin string
	target outcome.Target
}

func (e *Engine) updateBlockStreak(x *registry.Exit, o *origin, sample *outcome.Sample) {
	switch {
	case sample.Verdict == outcome.Blocked && !x.IsEphemeral():
		if streak := e.blockStreaks[x.ID()]; streak.target != sample.Target || streak.origin != o.Name || sample.Target == 0 {
			e.blockStreaks[x.ID()] = blockStreak{streak.count + 1, o.Name, sample.Target}
		}
	case sample.Verdict == outcome.Good && sample.Kind == outcome.Responded && len(e.blockStreaks) > 0 && e.blockStreaks[x.ID()].origin == o.Name:
		delete(e.blockStreaks, x.ID())
	}
}

// setCause attributes a failure that needs no control.
func (l *Lease) setCause(sample *outcome.Sample, cause api.FailureCause) {
	l.failure = &balancer.Failure{Sample: *sample, Pair: l.pair, Cause: cause}
}

// recordDelivery notes that x has given the call its response.
func recordDelivery(c *Call, x *registry.Exit, now instant) {
	o := c.origin
	if o.exhausted = false; o.slowStartLimit > 0 && len(o.queues) > 0 {
		o.slowStartLimit++
	} else {
		o.slowStartLimit = 0
	}
	if c.winner == nil && c.progress.SpentRetries > 0 {
		o.retryResults.Add(true)
		if c.retryPayer != nil {
			c.retryPayer.Retries.Refund()
		}
	}
	c.winner = cmp.Or(c.winner, x)
	finishFailures(c, now)
}

// finishFailures tells the balancer that the call makes no more attempts.
func finishFailures(c *Call, now instant) {
	if len(c.failures) > 0 && c.winner == nil && c.progress.SpentRetries > 1 {
		c.origin.retryResults.Add(false)
	}
	for _, f := range c.failures {
		c.origin.FinishFailure(f, c.winner != nil, now)
	}
	c.failures = nil
}

// recordFailure handles a failure beyond the exit, and says whether a rotating call should be retried.
func (e *Engine) recordFailure(l *Lease, sample *outcome.Sample, limit limitExplanation, now instant) (retry bool) {
	const certainty = 0.95
	c, o, x := l.call, l.call.origin, l.pair.Exit
	wasOpen := o.Breaker.IsOpen()
	switch {
	case sample.Pinned:
		l.setCause(sample, api.CauseSessionPending)
		if l.isPinCurrent() && sample.Verdict != outcome.Throttled {
			o.CountTowardsOutage(&l.attempt, sample, 1-limit.probability, now)
		}
	case limit.probability >= certainty:
		l.setCause(sample, limit.cause)
	case o.requirements.isUnverified(sample):
		l.setCause(sample, api.CauseUnmetRule)
	default:
		l.failure = o.RecordFailure(&l.attempt, sample, 1-limit.probability, now)
		c.failures = append(c.failures, l.failure)
	}
	if !wasOpen && o.Breaker.IsOpen() {
		o.slowStartLimit = initialSlowStartLimit
	}
	if sample.Pinned {
		return false // The session decides.
	}
	if limit.probability < 0.5 || limit.cause == api.CauseQuotaBan || limit.probability < certainty && sample.Verdict != outcome.Throttled {
		c.excludeExit(x)
	}
	// An exit that has never responded to anyone is more likely broken than blocked, and nothing was sent.
	broken := !sample.Sent && sample.IsCutOff() && !x.HasResponded && c.progress.FailoverCount < maxSpeculativeAttempts
	if broken || sample.Kind == outcome.FalseCertificate && c.progress.FailoverCount == 0 {
		c.progress.FailoverCount++
		return true
	}
	return e.spendRetry(l, now)
}

// spendRetry counts a failed attempt against retry_budget, and says whether another may follow.
func (e *Engine) spendRetry(l *Lease, now instant) bool {
	c, pol := l.call, l.call.Policy
	if l.hedged {
		return c.progress.SpentRetries <= pol.RetryBudget
	}
	c.progress.SpentRetries++
	// A rotating gateway never runs out of exits to try.
	endless := !l.pair.Exit.KeepsAddress() && pol.RetryBudget == policy.Unlimited && c.progress.SpentRetries >= maxSpeculativeAttempts
	if c.progress.SpentRetries > pol.RetryBudget || l.failure.Sent && !c.Replayable || endless || len(c.failures) > 1 && c.origin.IsRetryFutile(l.failure, now) {
		return false
	}
	if pol.RetryBackoff {
		c.backoff = backoff.NextDelay(c.backoff, pol.Backoff, e.env.Rand)
		c.notBefore = now.Add(c.backoff)
	}
	return c.notBefore < c.progress.DueAt
}

// relayedErrors counts how often exits' errors have been attributed to one URL since any exit last carried a request.
type relayedErrors struct {
	count  int
	target outcome.Target
}

// recordExitFailure handles an attempt that never got past its exit. The next attempt is free.
func (e *Engine) recordExitFailure(l *Lease, sample *outcome.Sample, now instant) (retry bool) {
	// One URL must not drain the pool with responses that look like an exit's own errors. A provider that really fails does so for the next URL too.
	const maxRelayExits = 3
	c, x, relayed := l.call, l.pair.Exit, &e.relayedErrors
	c.progress.FailoverCount++
	if sample.Kind != outcome.ExitBusy {
		c.progress.Excluded = append(c.progress.Excluded, x)
	}
	if sample.Status != 0 && !c.Tunnel && !sample.Pinned && x.HasResponded {
		c.relayExits = append(c.relayExits, x)
		if len(c.relayExits) == maxRelayExits && relayed.count < maxRelayExits && (relayed.count == 0 || relayed.target == sample.Target) {
			*relayed = relayedErrors{relayed.count + 1, sample.Target}
			l.setCause(sample, api.CauseRelayedError)
			for _, relayExit := range c.relayExits {
				relayExit.RevertFailure(now)
			}
			return false
		}
	}
	if sample.Kind == outcome.ExitBusy {
		l.setCause(sample, api.CauseExitThrottled)
		x.RecordBusy(sample, now)
	} else {
		l.setCause(sample, api.CauseExitDown)
		x.RecordFailure(sample, now)
	}
	return c.progress.FailoverCount < maxFailovers
}

// recordTruncation counts a cut-off body as a failure of its pair.
func (e *Engine) recordTruncation(l *Lease, now instant) {
	o, x := l.call.origin, l.pair.Exit
	sample := l.newSample(&outcome.Outcome{Kind: outcome.Truncated, Status: l.status, Sent: true}, outcome.FromBody, now)
	l.deferredSuccess, l.verdict = nil, sample.Verdict
	e.retractCounts(l, api.Counts{Delivered: 1}, now)
	o.recordRecentFailure(sample, x)
	x.CountVerdict(sample.Verdict)
	if l.pin != nil || o.IsDropped || !x.InPool() {
		l.setCause(sample, api.CauseSessionPending)
		return
	}
	// The response's head has counted as a success of its URL, so bodies have keys of their own. A tunnel has no URL.
	if sample.Target &^= 1; l.call.Tunnel {
		sample.Target = 0
	}
	attempt := o.Predict(o.EnsurePair(x), now)
	l.failure = o.RecordFailure(&attempt, sample, 1, now)
	o.FinishFailure(l.failure, false, now)
	e.markOriginChanged(o, now)
}
