package engine

import (
	"maps"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// This file connects package ratelimit to the rest of the engine.

func newLimiterExit(x *registry.Exit) ratelimit.Exit {
	address, prefix, network := x.RateLimitKeys()
	limited := ratelimit.Exit{ID: x.ID(), Keys: [...]ratelimit.Key{address, prefix, network}, Pinned: x.PinCount > 0, Ephemeral: x.IsEphemeral()}
	if pool := x.Pool(); pool != nil {
		limited.Pool = pool.Name()
	}
	return limited
}

func (c *Call) limiterRequest() ratelimit.Request {
	r := ratelimit.Request{
		Handler: c.Handler, Policy: c.Policy, Credential: c.Credential, Deadline: c.progress.DueAt,
		Retry: c.progress.SpentRetries > 0, Sticky: c.Session != "" || c.Slot != "" || c.tunnel != nil, Probe: c.Probe != nil,
	}
	if !c.Tunnel {
		r.Target = c.Target
	} else if c.User != "" || c.Session != "" {
		// A tunnel hides its credential, so its client stands in for it.
		r.Credential += ratelimit.HashName(c.User + ":" + c.Session)
	}
	return r
}

// convertDelay turns the limiter's delay into a wait, or into a rejection if it ends after the call's deadline.
func (o *origin) convertDelay(c *Call, d ratelimit.Delay, now instant) call.Delay {
	if d.Until != 0 && !c.dryRun {
		o.limiter.MarkSaturated(now)
	}
	if d.Until >= c.progress.DueAt && !d.Provisional {
		return o.rejectHeld(d.Reason.Describe(o.limiter.Rate(c.Policy, now)), d.Until, now)
	}
	return call.Delay{Until: d.Until, NeedsPermit: d.Busy, IsPrivate: d.PerRequest}
}

// admitWithinLimits applies the limits that hold whichever exit is used.
func (o *origin) admitWithinLimits(c *Call, now instant) call.Delay {
	return o.convertDelay(c, o.limiter.OriginDelay(new(c.limiterRequest()), now), now)
}

// admitToExit applies the limits of x to a call that can use no other exit.
func (o *origin) admitToExit(c *Call, x *registry.Exit, now instant) call.Delay {
	delay := o.convertDelay(c, o.limiter.ExitDelay(new(newLimiterExit(x)), new(c.limiterRequest()), now), now)
	if delay.IsPrivate = delay.ShouldWait(); delay.Rejection != nil && c.Session != "" {
		delay.Rejection.Cause = api.SessionHeld
	}
	return delay
}

// newExitDelayFunc returns the picker's view of the limits on single exits, or nil if there are none.
func (o *origin) newExitDelayFunc(c *Call, now instant) func(*registry.Exit) (instant, bool) {
	if c.exitDelay = (ratelimit.Delay{}); !o.limiter.LimitsExits() {
		return nil
	}
	r := c.limiterRequest()
	r.Probe = r.Probe || o.Breaker.IsOpen() // An open breaker bypasses the canary, so its probes must not wait for a search.
	return func(x *registry.Exit) (instant, bool) {
		d := o.limiter.ExitDelay(new(newLimiterExit(x)), new(r), now) // &r would move r to the heap.
		if d.Provisional {
			d.Until = min(d.Until, c.progress.DueAt-1)
		}
		if d.Until != 0 && (c.exitDelay.Until == 0 || d.Until < c.exitDelay.Until) {
			c.exitDelay = d
		}
		return d.Until, d.Busy
	}
}

// hasSameCandidates reports whether two calls of one queue choose among the same exits, under the same limits.
func (c *Call) hasSameCandidates(other *Call) bool {
	isUnconstrained := func(c *Call) bool {
		return c.Session == "" && c.Slot == "" && c.tunnel == nil && c.Probe == nil && len(c.progress.Excluded) == 0
	}
	return isUnconstrained(c) && isUnconstrained(other) && c.Policy == other.Policy && c.progress.CanRetry() == other.progress.CanRetry()
}

// explainWait turns the picker's wait into a delay. isPrivate is whether the call waits for one exit of its own.
func (o *origin) explainWait(c *Call, choice *balancer.Choice, isPrivate bool, now instant) call.Delay {
	d := ratelimit.Delay{Until: choice.RetryAt, Busy: choice.Busy, Provisional: choice.Busy, Reason: api.PauseRequested, PerRequest: isPrivate}
	if !choice.Limited && (d.Until < c.progress.DueAt || d.Busy) {
		return call.Delay{Until: d.Until, NeedsPermit: d.Busy, IsPrivate: isPrivate}
	}
	if choice.Limited {
		d.Reason, d.PerRequest = c.exitDelay.Reason, isPrivate || c.exitDelay.PerRequest
	}
	return o.convertDelay(c, d, now)
}

// selectWithCanary gives the canary its turn, and otherwise asks the picker. A retry takes the canary only rather than wait, and a last attempt never.
func (e *Engine) selectWithCanary(c *Call, q *balancer.Query, now instant) balancer.Choice {
	o := c.origin
	canary := o.limiter.Canary(now)
	// A blocked request in a tunnel cannot be retried, so tunnels recheck only while other requests depend on it.
	isTooRisky := canary.Recheck && (!q.CanRetry && c.Policy.RetryBudget > 0 || c.Tunnel && !o.limiter.IsSearching() && !o.limiter.HasLimit(now))
	if canary.Avoid && q.Avoid == nil {
		q.Avoid = e.registry.Lookup(canary.Exit)
	}
	if !canary.Due || o.Breaker.IsOpen() || q.Hedge || c.Probe != nil || isTooRisky {
		return o.Pick(q, now)
	}
	x := e.registry.Lookup(canary.Exit)
	if x == nil || !x.IsUsable() || !canary.Recheck && o.FindPair(x) != nil && o.FindPair(x).IsEjected(now) {
		if !c.dryRun {
			o.limiter.SkipCanary(now)
		}
		return o.Pick(q, now)
	}
	if q.IsRetry || !q.CanRetry && c.Policy.RetryBudget > 0 {
		if choice := o.Pick(q, now); !choice.Limited || choice.Exit != nil || q.IsRetry && !q.CanRetry {
			return choice
		}
	}
	choice := o.PickExit(q, x, api.PickCanary, now)
	if choice.Exit != nil && choice.Set == c.sets[0] {
		return choice
	}
	if choice.Exit == nil && !choice.ShouldWait() && len(q.Excluded) == 0 && c.findSet(x) != nil && !c.dryRun && !o.limiter.IsSearching() {
		o.limiter.SkipCanary(now) // It is isolated, reserved, or dearer than others.
	}
	return o.Pick(q, now)
}

func (o *origin) beginLimitedAttempt(l *Lease, now instant) {
	o.limiter.Begin(&l.limitAttempt, new(newLimiterExit(l.pair.Exit)), new(l.call.limiterRequest()), now)
}

// minReliableProbability is the expected success rate below which a pair's blocks raise no suspicion of a quota.
const minReliableProbability = 0.75

// limitExplanation is the probability that a rate limit caused a failure.
type limitExplanation struct {
	cause       api.FailureCause
	probability float64
}

// reportToLimiter passes a sample to the rate limiter, and suspends the pair if that says so.
func (o *origin) reportToLimiter(l *Lease, sample *outcome.Sample, now instant) limitExplanation {
	c := l.call
	if sample.Source != outcome.FromAttempt {
		// A report is about a tunnel, and must find the bucket that the client's next tunnel will use.
		report := Call{Request: c.Request}
		report.Tunnel = true
		l.limitAttempt = o.limiter.Reconstruct(new(newLimiterExit(l.pair.Exit)), new(report.limiterRequest()), sample.Repeats, now)
	}
	result := ratelimit.Outcome{Status: sample.Status, RetryAfter: sample.RetryAfter, Announcement: sample.RateLimit, Pinned: sample.Pinned}
	result.HasHeaders = sample.Kind == outcome.Responded && sample.Source != outcome.FromClient
	result.Unreliable = l.attempt.Pair != nil && l.attempt.Baseline < minReliableProbability
	switch {
	case l.isUnused, sample.Verdict == outcome.ExitFailed, sample.Verdict != outcome.Good && sample.Kind != outcome.Responded && !sample.Sent:
		result.Result = ratelimit.Unsent
	case sample.Withheld && sample.Kind != outcome.Tunneled, sample.Kind == outcome.FalseCertificate:
	case sample.Withheld && sample.Source == outcome.FromTunnel && l.pair.IsEjected(now):
		// No detection is reported for a pair that is ejected already.
		result.Result, result.Status = ratelimit.Blocked, ratelimit.StatusInferred
	case sample.Kind == outcome.Tunneled && sample.Source == outcome.FromTunnel && (sample.Withheld || !sample.Varied):
		result.Result = ratelimit.Unvaried
	case sample.Kind == outcome.Tunneled && !sample.Varied:
		result.Result = ratelimit.Opened
	case sample.Verdict == outcome.Failed && o.Breaker.IsOpen() && !o.limiter.HasLimit(now): // An outage is no evidence of a quota.
	case sample.Verdict.IsFailure():
		result.Result = ratelimit.Blocked
		result.Repeated = sample.Pinned || len(c.failures) > 0 || o.ForbiddenProbability(sample.Target, now) > 0.5
	case sample.Kind == outcome.Tunneled:
		result.Result = ratelimit.Varied
	case sample.Kind == outcome.Responded:
		result.Result = ratelimit.Served
	}
	if sample.Source == outcome.FromSignature || sample.Source == outcome.FromClient && c.Probe != nil {
		result.Status = ratelimit.StatusInferred
	}
	explanation := o.limiter.Report(&l.limitAttempt, result, now)
	cause := api.CausePairThrottled
	switch explanation.Cause {
	case ratelimit.None:
	case ratelimit.Quota:
		if cause = api.CauseQuotaBan; !sample.Pinned {
			block := *sample
			if block.Kind == outcome.Tunneled {
				block.Kind, block.Detail = outcome.Responded, "an inferred block"
			}
			l.pair.Ban(&block, explanation.Until, now)
		}
	case ratelimit.OriginRate:
		cause = api.CauseOriginThrottled
	case ratelimit.Announced:
		sample.Verdict, sample.RetryAfter = outcome.Throttled, max(sample.RetryAfter, sample.RateLimit.Reset)
		fallthrough
	default:
		if explanation.Until > now && !sample.Pinned && l.pair.Exit.KeepsAddress() {
			l.pair.Pause(explanation.Until, now)
		}
	}
	return limitExplanation{cause, explanation.Probability}
}

func (e *Engine) raiseLimitEvents(o *origin, now instant) {
	for _, event := range o.limiter.Events {
		event.Origin = o.Name
		e.env.RaiseEvent(event, now)
	}
	o.limiter.Events = nil
}

// learnedRate returns the learned cap of x in requests a second, or 0.
func (o *origin) learnedRate(x *registry.Exit, now instant) float64 {
	if rate := o.limiter.Status(newLimiterExit(x), now).Rate; rate < float64(o.Policy().ExitRate) || o.Policy().ExitRate == 0 {
		return rate
	}
	return 0
}

// newLimitView describes the origin's limits, if any is known. Its supply is the exits of the
// first pool, without those that the origin blocks whatever they send.
func (o *origin) newLimitView(now instant) (api.Limit, bool) {
	if !o.limiter.HasLimit(now) {
		return api.Limit{}, false
	}
	exits := map[*registry.Exit]bool{}
	for p := range o.Pairs() {
		exits[p.Exit] = !p.IsFailing() || o.limiter.Status(newLimiterExit(p.Exit), now).Banned
	}
	// Untried exits count where all that were tried have worked.
	if sets := o.CandidateSets; len(sets) > 0 && !slices.Contains(slices.Collect(maps.Values(exits)), false) {
		for _, x := range sets[0].Subset.Exits {
			exits[x] = true
		}
	}
	var supply []ratelimit.Exit
	for x, works := range exits {
		if works && x.IsUsable() && x.KeepsAddress() {
			supply = append(supply, newLimiterExit(x))
		}
	}
	return o.limiter.View(o.Name, supply, now), true
}
