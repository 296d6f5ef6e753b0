package engine

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/outcome"
)

const (
	// maxFailovers bounds the attempts of one request that are free because no origin saw them.
	maxFailovers = 32
	// maxSpeculativeAttempts bounds its hedges, its attempts on exits that have never responded, and its unlimited retries on a rotating gateway.
	maxSpeculativeAttempts = 8
	// hedgePollInterval is the time between two decisions on an overdue attempt.
	hedgePollInterval = 500 * time.Millisecond
)

// hedging is a lease's part in hedged attempts.
type hedging struct {
	connectDelay, responseDelay time.Duration
	// isHedge is set on a lease that runs beside a slow one. That one is hedged, and its retry is spent.
	isHedge, hedged bool
	// overdue is set once the response is late, and stalled once the exit is avoided for it.
	overdue, stalled bool
	// unverified is set while the exit of an overdue attempt has not replied to anything.
	unverified bool
}

// HedgeDelays returns how long connecting, and then the wait for a response, may take before AcquireHedge is worth calling; 0 means never.
func (l *Lease) HedgeDelays() (connect, response time.Duration) {
	return l.connectDelay, l.responseDelay
}

func (e *Engine) setHedgeDelays(l *Lease) {
	const defaultConnectDelay, minConnectDelay = 300 * time.Millisecond, 150 * time.Millisecond
	c := l.call
	l.connectDelay = min(max(cmp.Or(e.connectLatency.For(c.Tunnel).UpperBound(), defaultConnectDelay), minConnectDelay), c.Policy.ConnectTimeout/2)
	switch {
	case !c.progress.CanRetry():
	case c.origin.Latency.For(c.Tunnel).Mean() == 0:
		l.responseDelay = hedgePollInterval
	default:
		l.responseDelay = l.computeOverdueDelay()
	}
}

// computeOverdueDelay returns the wait from which a response is late. An exit that is known to respond gets twice as long.
func (l *Lease) computeOverdueDelay() time.Duration {
	const unknownOriginDelay, minKnownExitDelay, minNewExitDelay = 3 * time.Second, time.Second, 300 * time.Millisecond
	switch bound, x := l.call.origin.Latency.For(l.call.Tunnel).UpperBound(), l.pair.Exit; {
	case bound == 0:
		return min(unknownOriginDelay, l.call.Policy.RequestTimeout/2)
	case x.HasResponded && x.KeepsAddress():
		return max(2*bound, minKnownExitDelay)
	default:
		return max(bound, minNewExitDelay)
	}
}

// AcquireHedge asks, without waiting, for a second lease because l is slow. sent is whether l's request has gone
// out, in which case the hedge spends retry_budget. With no lease, again is when to ask once more, or 0 for never.
//
// A request that was sent is hedged only on evidence against the exit, so a slow URL reaches its origin once.
func (l *Lease) AcquireHedge(sent bool) (hedge *Lease, again time.Duration) {
	e := l.engine
	now := e.lock()
	defer e.unlock()
	c, x, age := l.call, l.pair.Exit, now.Sub(l.began)
	if c.Session != "" || c.finished || c.winner != nil || l.verdict != "" || c.progress.FailoverCount >= maxSpeculativeAttempts || sent && (l.hedged || !c.progress.CanRetry()) {
		return nil, 0
	}
	if delay := l.computeOverdueDelay(); sent && age < delay {
		return nil, min(delay-age, hedgePollInterval)
	}
	if !x.KeepsAddress() && !l.idle {
		// One silent address must not hold a permit of the whole gateway, or a few would leave none for their hedges.
		l.setPermitHeld(false)
	}
	// A tunnel has sent only a TLS hello, which is no request.
	if sent && !c.Tunnel && !l.isExitStalled(now) {
		return nil, hedgePollInterval
	}
	c.excludeExit(x)
	c.progress.WaitingSince = now
	if e.prepareCall(c, now).IsBlocking() || c.origin.Breaker.IsOpen() || c.origin.admitCall(c, now).IsBlocking() {
		return nil, max(hedgePollInterval, age/2)
	}
	var choice balancer.Choice
	if e.selectExit(c, &choice, true, now).IsBlocking() || sent && !admitRetry(c, now) {
		return nil, max(hedgePollInterval, age/2)
	}
	if hedge = e.grantLease(c, &choice, now); sent {
		c.progress.SpentRetries++
		l.hedged, hedge.isHedge = true, true
	} else {
		c.progress.FailoverCount++
	}
	l.markStalled(now)
	e.stats.Hedges++
	return hedge, 0
}

// isExitStalled reports whether there is evidence that the exit, and not a slow URL, keeps an overdue request from its response.
func (l *Lease) isExitStalled(now instant) bool {
	const frequentRate, priorRate = 0.6, 0.3
	e, c, x := l.engine, l.call, l.pair.Exit
	// An exit that has never responded gets a check of its own. No check can reach the same address of a rotating gateway.
	if l.overdue, l.unverified = true, !c.Inspected && !x.HasResponded && x.KeepsAddress(); l.unverified {
		l.markStalled(now)
		maxSilence := min(c.Policy.ConnectTimeout, c.Policy.RequestTimeout/4)
		if e.newExitStalls.Estimate(priorRate, 1) >= frequentRate {
			maxSilence = min(maxSilence, hedgePollInterval)
		}
		silence := e.registry.HealthChecks.MeasureSilence(x, now)
		if l.unverified = !x.IsResponsive; l.unverified {
			return silence >= maxSilence
		}
	}
	return c.origin.IsStalled(l.pair, l.began, l.sticky != nil)
}

// markStalled keeps new traffic off the exit until it carries something or the attempt ends.
func (l *Lease) markStalled(now instant) {
	l.pair.Exit.RecordHedge(!l.stalled, now)
	l.stalled = true
}

// recordTiming learns from an attempt that has ended how long connecting takes, and whether overdue attempts get a response.
func (l *Lease) recordTiming(sample *outcome.Sample) {
	e, c := l.engine, l.call
	if l.stalled {
		l.pair.Exit.RecordHedgedAttemptEnd()
	} else if sample.Connect > 0 && sample.Verdict != outcome.ExitFailed {
		e.connectLatency.For(c.Tunnel).Add(sample.Connect)
	}
	if !l.overdue {
		return
	}
	// Clients often time out first, and behind a rotating gateway nothing else shows that some addresses hang.
	isClientTimeout := sample.Kind == outcome.Abandoned && c.winner == nil && !l.isHedge && !l.pair.Exit.KeepsAddress() &&
		sample.Ended.Sub(l.began) >= c.Policy.RequestTimeout/4
	switch isStall := sample.Kind == outcome.NoResponse || isClientTimeout; {
	case !isStall && sample.Kind != outcome.Responded:
	case l.unverified:
		e.newExitStalls.Add(isStall)
	default:
		c.origin.Stalls.Add(isStall)
	}
}
