package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// A Tunnel is a tunnel's lease, which treats each exchange in it as a request.
type Tunnel struct {
	*Lease
	// The engine's lock guards the rest. admittedAt is when the last request was let through.
	requestCount int
	policy       *policy.Policy
	admittedAt   instant
	// credential is that of the last cleartext request, which the next is taken to share.
	credential uint64
	reused     bool
}

// Exchange is a request in a tunnel, with its response.
type Exchange struct {
	// Outcome is Responded in cleartext, and Tunneled inside TLS.
	outcome.Outcome
	// Target, HasCredentials and Credential are those of a Request, in cleartext.
	Target         string
	HasCredentials bool
	Credential     uint64
	// RequestSize is set inside TLS, where TicketBytes of the response's size may be session tickets.
	RequestSize, TicketBytes int
}

// AdmitRequest waits until the tunnel's next request may go, and counts it. pol is the policy
// in force for it. The error is a *Rejection or the context's.
func (t *Tunnel) AdmitRequest(ctx context.Context, pol *policy.Policy) error {
	e, c := t.engine, t.newCall(pol)
	if c == nil {
		return nil
	}
	defer e.FinishCall(c)
	l, err := e.queues.awaitLease(ctx, c)
	if err == nil {
		now := e.lock()
		defer e.unlock()
		// Inside TLS the end of a response shows only with the next request, so an exchange is never in flight.
		t.admittedAt, l.verdict = now, outcome.Good
		e.stats.countVerdict(outcome.Good)
		e.addLeaseCounts(l, api.Counts{Attempts: 1, Opaque: 1}, now)
		c.origin.limiter.Report(&l.limitAttempt, ratelimit.Outcome{}, now)
		c.origin.EndAttempt(&l.attempt)
	}
	return err
}

// newCall returns nil for a request that need not wait. The tunnel's opening stands for its first.
func (t *Tunnel) newCall(pol *policy.Policy) *Call {
	e := t.engine
	now := e.lock()
	defer e.unlock()
	t.requestCount++
	if t.policy = pol; t.requestCount == 1 {
		t.admittedAt = now
		return nil
	}
	if !t.pair.Exit.InPool() { // The exit has left its list, so no limit applies to the tunnel.
		e.stats.addCounts(e.useOrigin(t.call.Origin), api.Counts{Requests: 1, Attempts: 1, Opaque: 1}, now)
		return nil
	}
	c := &Call{Request: t.call.Request, tunnel: t.Lease}
	c.Policy, c.Replayable, c.Deadline, c.Credential = pol, false, now.Add(pol.RequestTimeout).Time(), t.credential
	return c
}

// leaseWithoutPermit lets a request in a tunnel, or a probe, go by x when the origin and the pair allow it.
func (e *Engine) leaseWithoutPermit(c *Call, x *registry.Exit, set *balancer.CandidateSet, now instant) (*Lease, call.Delay) {
	o := c.origin
	if delay := o.admitCall(c, now); delay.IsBlocking() {
		return nil, delay
	}
	if !x.InPool() {
		return nil, call.Reject(api.NoExit, 0, "the exit has left its pool")
	}
	// A ban is left to the tunnel's end, which takes the client to another exit.
	if !o.limiter.Status(newLimiterExit(x), now).Banned {
		if delay := o.admitToExit(c, x, now); delay.Rejection != nil || delay.Until != 0 {
			return nil, delay
		}
	}
	if c.tunnel != nil && c.tunnel.pin != nil {
		if notBefore := c.tunnel.pin.NotBefore(c.Origin); notBefore >= c.progress.DueAt {
			return nil, o.rejectHeld(fmt.Sprintf("takes no more requests from %s for now", x.ID()), notBefore, now)
		} else if notBefore > now {
			return nil, call.Delay{Until: notBefore, IsPrivate: true}
		}
	}
	l := e.grantLease(c, &balancer.Choice{Exit: x, Set: set, Reason: api.PickInTunnel}, now)
	l.setPermitHeld(false)
	return l, call.Delay{}
}

// ReportExchange records an exchange that has ended, and returns its verdict.
func (t *Tunnel) ReportExchange(exchange Exchange) outcome.Verdict {
	e, x := t.engine, t.pair.Exit
	now := e.lock()
	defer e.unlock()
	// A size is too weak a sign to move a session.
	if t.pin != nil && exchange.Kind == outcome.Tunneled || !x.InPool() {
		return outcome.Neutral
	}
	o, c := e.ensureOrigin(t.call.Origin), &Call{Request: t.call.Request, session: t.call.session, finished: true}
	if exchange.Kind == outcome.Responded {
		c.Target, c.HasCredentials, c.Credential = exchange.Target, exchange.HasCredentials, exchange.Credential
		t.credential = exchange.Credential
		e.stats.sawResponse = true
	}
	c.Policy, c.Replayable = cmp.Or(t.policy, c.Policy), false
	l := &Lease{engine: e, call: c, pin: t.pin, generation: t.generation}
	e.reconstructLease(l, o, x, now)
	l.pool, l.began = t.pool, max(t.admittedAt, t.began)
	sample := l.newSample(&exchange.Outcome, outcome.FromTunnel, now)
	inferred := observeSignature(l, sample, similarity.Sample{RequestSize: exchange.RequestSize, TicketBytes: exchange.TicketBytes, Reused: t.reused}, now)
	t.reused = true
	// The tunnel's opening has stood for its first exchange, and for all that TLS shows of it.
	if exchange.Kind == outcome.Responded || t.requestCount > 1 {
		e.recordSample(l, sample, now)
	} else {
		o.reportToLimiter(l, sample, now)
	}
	finishFailures(c, now)
	l.pair.DropIfUnused()
	e.applyDetections(l, &inferred, now)
	e.markOriginChanged(o, now)
	return sample.Verdict
}

// IsBlocked reports whether the pair of a rotating tunnel has been ejected for a block since the tunnel
// opened, or is banned under a quota. A pair that was already ejected when picked does not count: no better exit is left.
func (t *Tunnel) IsBlocked() bool {
	now := t.engine.lock()
	defer t.engine.unlock()
	return t.pin == nil && (!t.wasEjected && t.isPairBlocked(now) || t.call.origin.limiter.Status(newLimiterExit(t.pair.Exit), now).Banned)
}
