package engine

import (
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// leasePinnedExit decides for a session's call, which leaves only by its pin.
func (e *Engine) leasePinnedExit(c *Call, now instant) (*Lease, call.Delay) {
	if c.session.IsDropped {
		c.session.Release()
		c.session = e.sessions.AcquireSession(&c.Request, now)
	}
	p := c.session.UsePin(&c.Request, c.origin.Name)
	if delay := e.preparePin(c, p, now); delay.IsBlocking() {
		return nil, delay
	}
	x := p.Exit
	p.RecordRequest(&c.Request, now)
	l := e.grantLease(c, &balancer.Choice{Exit: x, Set: c.findSet(x), Reason: api.PickPinned}, now)
	l.setPin(p, p.Generation)
	l.pinExpiresAt, l.pinSeed, l.unconfirmedPin = x.ExpiresAt, p.Seed(), p.UncommittedRecord()
	return l, call.Delay{}
}

// setPin makes the lease a session's. A session that has had soft blocks is not expected to succeed.
func (l *Lease) setPin(p *session.Pin, generation uint32) {
	if l.pin, l.generation = p, generation; p != nil && !p.IsExpectedToSucceed() {
		l.attempt.Predicted, l.attempt.Baseline = 0, 0
	}
}

// preparePin moves a pin that has become invalid, and says why the call cannot use it yet.
func (e *Engine) preparePin(c *Call, p *session.Pin, now instant) call.Delay {
	if until := p.NotBefore(c.Origin); until >= c.progress.DueAt {
		return call.Reject(api.SessionHeld, until.Sub(now), "session %q is held back from %s after a refusal", c.Session, c.Origin)
	} else if until > now {
		return call.Delay{Until: until, IsPrivate: true}
	}
	if delay := c.origin.admitCall(c, now); delay.IsBlocking() {
		return delay
	}
	resolution, isInvalid, delay := checkPin(c, p, now)
	if delay.IsBlocking() {
		return delay
	}
	if isInvalid {
		p.UnbindExit(resolution, now)
		e.stats.Actions[api.Repin]++
		c.repinned = true
	}
	if p.Exit == nil {
		if delay := e.assignPin(c, p, now); delay.IsBlocking() {
			return delay
		}
	}
	return c.origin.admitToExit(c, p.Exit, now)
}

// checkPin reports whether a pin has to leave its exit before the call may use it. delay rejects the call if the pin may not move.
func checkPin(c *Call, p *session.Pin, now instant) (resolution session.Resolution, isInvalid bool, delay call.Delay) {
	if p.Exit == nil {
		return resolution, false, delay
	}
	for _, set := range c.sets {
		p.RegenerateExit(set.Subset.Pool, now)
	}
	if resolution, isInvalid = p.CheckValidity(&c.Request, c.findSet(p.Exit) != nil, now); !isInvalid {
		return resolution, false, delay
	}
	if c.Policy.Affinity == policy.ByOperator {
		delay = call.Reject(api.SessionHeld, call.DefaultRetryAfter, "session %q cannot use its pin (%s), and with affinity manual only an operator can repin it", c.Session, resolution.Reason)
	}
	for _, set := range c.sets {
		if pool := set.Subset.Pool; pool.HasUnreadList && p.IsListed() && !p.Exit.InPool() {
			delay = call.Reject(api.SessionHeld, call.DefaultRetryAfter, "session %q waits for its exit: a list of pool %q has not been read since the start", c.Session, pool.Name())
		}
	}
	return resolution, true, delay
}

// selectPin chooses a session's next exit, or says why there is none.
func (e *Engine) selectPin(c *Call, placement balancer.Placement, now instant) (balancer.Choice, call.Delay) {
	const sampleSize = 32
	placement.Country = c.Country
	var q balancer.Query
	e.fillQuery(&q, c)
	choice := c.origin.PickPin(&q, placement, now)
	if choice.Set != nil {
		return choice, call.Delay{}
	}
	allRotate, anyTaken := true, false
	for _, set := range c.sets {
		exits := set.Subset.Exits
		for _, x := range exits[:min(len(exits), sampleSize)] {
			if x.IsValidating() {
				return choice, call.Delay{Until: now.Add(call.PollInterval)}
			}
			allRotate, anyTaken = allRotate && !x.KeepsAddress(), anyTaken || c.Policy.ExclusivePins && x.CountForeignPins(placement.Own) > 0
		}
	}
	switch {
	case allRotate:
		return choice, call.Reject(api.NoExit, 0, "pool %q has only rotating gateways, which cannot keep a session on one address", c.Pool)
	case anyTaken:
		return choice, rejectSharedAddress(c)
	}
	return choice, e.rejectExhausted(c, 0, now)
}

func rejectSharedAddress(c *Call) call.Delay {
	return call.Reject(api.NoExit, call.DefaultRetryAfter, "pool %q has no usable exit whose address is free of other sessions, and exclusive_pins is on", c.Pool)
}

// assignPin gives a pin an exit, or says why it cannot yet.
func (e *Engine) assignPin(c *Call, p *session.Pin, now instant) call.Delay {
	if c.Policy.ExclusivePins {
		e.sessions.DropExpired(now)
	}
	placement := balancer.Placement{Own: p.Session.Exits(), NeedsHealthy: p.NeedsHealthyExit()}
	placement.Previous, placement.Blocked, placement.Lost = p.Previous()
	choice, delay := e.selectPin(c, placement, now)
	if delay.IsBlocking() {
		return delay
	}
	if choice.Gateway != nil {
		choice.Exit, _ = choice.Gateway.GenerateExit(c.Country, now)
		if c.Policy.ExclusivePins && choice.Exit.CountForeignPins(placement.Own) > 0 {
			return rejectSharedAddress(c)
		}
		e.registry.HealthChecks.ScheduleCheck(choice.Exit, now)
	}
	p.BindExit(choice.Exit, &c.Request, now)
	return call.Delay{}
}

// newSessionInput collects what other traffic shows about a session's result.
func newSessionInput(l *Lease, sample *outcome.Sample, now instant) *session.Input {
	c, o, pair, x := l.call, l.call.origin, l.pair, l.pair.Exit
	// In an outage a session may move to test it. The interval doubles, so that a long outage moves few sessions.
	openedAt, mark := o.Breaker.OpenedAt, l.pin.Fingerprint(c.Policy)
	s := &session.Input{
		Sample: *sample, Call: &c.progress, Exit: x, Origin: o.Name,
		HasNoAlternative: len(c.sets) == 1 && len(c.sets[0].Subset.Exits) == 1 && !x.IsEphemeral(),
		PairBlocked:      pair.IsFailing() || mark != 0 && pair.BlocksOtherSession(mark), PairUntried: o.HasSeenPage && !pair.HasSeenPage,
		OriginDown: o.Breaker.IsOpen(), ProbeDue: now.Sub(max(o.repinnedAt, openedAt)) >= max(time.Second, o.repinnedAt.Sub(openedAt)),
		PairSucceededAt: pair.LastSuccess, OthersSucceededAt: o.LastSuccessWithout(x),
	}
	if previous, _, _ := l.pin.Previous(); o.FindPair(previous) != nil {
		s.PreviousSucceededAt = o.FindPair(previous).LastSuccess
	}
	return s
}

// recordSessionOutcome has the session decide on a result, applies the decision, and says whether to try again.
func (e *Engine) recordSessionOutcome(l *Lease, sample *outcome.Sample, now instant) (action api.Action, retry bool) {
	c, p, s := l.call, l.pin, newSessionInput(l, sample, now)
	if sample.Verdict == outcome.Good {
		c.session.RecordSuccess(&c.Request)
	}
	signal := p.ClassifyOutcome(s, now)
	action = api.Keep
	if l.isPinCurrent() {
		action = e.applyPinDecision(l, signal, s, now)
	} else if signal.IsFailure() {
		action = api.Repin // Another request of the session has moved it meanwhile.
	}
	if action == api.Keep && c.repinned {
		action = api.Repin
	}
	c.repinned = c.repinned || action == api.Repin

	// An exit that cannot be reached gets maxTries attempts, and as many again if the session moves.
	const maxTries = 4
	switch unreachable := signal == session.Unreachable || sample.Kind == outcome.ExitBusy; {
	case signal == session.Unreachable && p.IsInGrace(c.Policy, now):
		// The request waits with its session, and keeps its attempts for afterwards.
		c.notBefore, c.progress.FailoverCount = now.Add(call.DefaultRetryAfter), 0
		return action, c.notBefore < c.latestStart(now)
	case sample.Kind == outcome.Responded || sample.Kind == outcome.Tunneled || sample.Kind == outcome.Abandoned:
		return action, false
	case unreachable && action == api.Repin:
		return action, c.progress.FailoverCount < 2*maxTries
	case unreachable:
		c.notBefore = now.Add(c.Policy.Backoff.Base) // The next attempt waits for the checks of other exits.
		return action, c.progress.FailoverCount < maxTries
	case sample.Sent && (!c.Replayable || action == api.Repin):
		return action, false // A session's request is not replayed on another exit.
	}
	c.progress.SpentRetries++
	return action, c.progress.SpentRetries <= c.Policy.RetryBudget
}

func (e *Engine) applyPinDecision(l *Lease, signal session.Signal, s *session.Input, now instant) api.Action {
	// controlCount other exits are checked at once, to distinguish an unreachable exit from a network outage.
	const controlCount = 3
	c, p, x := l.call, l.pin, s.Exit
	isSoftBlock, mark := s.IsSoftBlock(signal), p.Fingerprint(c.Policy)
	resolution, counted := p.ApplySignal(signal, s, now)
	if !counted {
		return resolution.Action
	}
	e.stats.Actions[resolution.Action]++
	if isSoftBlock {
		l.pair.RecordSessionBlock(mark, now)
	}
	if resolution.Action == api.Repin {
		if c.origin.Breaker.IsOpen() {
			c.origin.repinnedAt = now
		}
		// The session moves at once, so that its next request does not wait for the choice.
		if e.prepareCall(c, now).Rejection == nil {
			e.assignPin(c, p, now)
		}
		return api.Repin
	}
	if s.Kind == outcome.ExitDenied {
		e.registry.HealthChecks.CheckCredentials(x, controlCount, now)
	}
	for i := 0; signal == session.Unreachable && i < len(c.sets); i++ {
		e.registry.HealthChecks.ExpediteChecks(c.sets[i].Subset, controlCount, func(other *registry.Exit) bool { return other.IsUsable() && other != x }, now)
	}
	// The session works on its new exit, which is the control for the block that it left.
	if block := p.TakePendingBlock(); block != nil && block.Exit.InPool() {
		if o := e.origins.Peek(block.Origin); o != nil {
			o.RecordConfirmedFailure(block.Exit, &block.Sample, now)
		}
	}
	return resolution.Action
}
