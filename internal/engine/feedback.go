package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Feedback is a client's report of a response that the proxy could not see.
// The attempt is named by Exit (with Session if it had one), Slot or Session.
type Feedback struct {
	// Request holds Origin, Target, Policy, User, Session, Slot and Site.
	Request
	Exit       exit.ID
	Status     int
	Blocked    bool
	RetryAfter time.Duration
	RateLimit  outcome.Announcement
}

// ReportFeedback records a client's report as a sample of the attempt that it names.
func (e *Engine) ReportFeedback(f Feedback) (api.Receipt, error) {
	now := e.lock()
	defer e.unlock()
	c := &Call{Request: f.Request}
	l := &Lease{engine: e, call: c}
	id, err := e.identifyExit(l, f.Exit, now)
	if err != nil {
		return api.Receipt{}, err
	}
	e.stats.sawResponse = true
	result := outcome.Outcome{Kind: outcome.Responded, Status: f.Status, Blocked: f.Blocked, RetryAfter: f.RetryAfter, RateLimit: f.RateLimit, Sent: true}
	if f.Blocked {
		result.Detail = "a block reported by the client"
	}
	receipt := api.Receipt{Exit: id, Origin: f.Origin, Verdict: result.Verdict(c.Policy), Action: api.Repin, State: api.StateUntried}
	x := e.registry.Lookup(id)
	if x == nil || !x.InPool() {
		return receipt, nil // The exit has left its pool, as a gateway's exit does when it is replaced.
	}
	o := e.useOrigin(f.Origin)
	o.signatures.RemoveExit(id)
	e.reconstructLease(l, o, x, now)
	sample := l.newSample(&result, outcome.FromClient, now)
	action := e.recordLateSample(l, sample, now)
	receipt.Verdict, receipt.State, receipt.Action = sample.Verdict, l.pair.State(now), cmp.Or(action, l.getRotatingAction(now))
	if l.failure != nil {
		receipt.Blamed, receipt.Because = l.failure.Cause.Describe()
	}
	return receipt, nil
}

// recordLateSample records the result of a reconstructed lease, which no retry follows.
func (e *Engine) recordLateSample(l *Lease, sample *outcome.Sample, now instant) api.Action {
	action := e.recordSample(l, sample, now).Action
	finishFailures(l.call, now)
	l.pair.DropIfUnused()
	e.markOriginChanged(l.call.origin, now)
	return action
}

// identifyExit finds the exit that a report is about, and gives the lease its pin or the start of its slot's window.
// The call gets the policy that the traffic had: the admin API cannot know which handler carried it.
func (e *Engine) identifyExit(l *Lease, id exit.ID, now instant) (exit.ID, error) {
	c := l.call
	switch {
	case c.Session != "":
		s, err := e.sessions.FindSession(api.SessionKey{User: c.User, Name: c.Session}, now)
		if err != nil {
			return "", err
		}
		p := s.FindPin(&c.Request)
		if p == nil || p.Exit == nil && id == "" {
			return "", fmt.Errorf("session %q has no exit for %s: %w", c.Session, c.Origin, ErrNotFound)
		}
		last := p.LastRequest()
		if last.Origin == c.Origin {
			c.Policy = last.Policy
		}
		// A client reports a 401 only if it expected to be logged in.
		c.session, c.HasCredentials, c.Pool, c.PoolBound, c.Country = s, true, last.Pool, last.PoolBound, last.Country
		if l.pin, l.generation, l.began = p, p.Generation, now; id == "" {
			id = p.ReportedExit().ID()
		}
	case id == "" && c.Slot != "":
		w := e.sticky.Peek(newStickyKey(&c.Request))
		if w == nil {
			return "", fmt.Errorf("slot %q has carried nothing to %s: %w", c.Slot, c.Origin, ErrNotFound)
		}
		id, l.began, c.Policy = w.exit.ID(), w.since, w.policy
	case id == "":
		return "", fmt.Errorf("the feedback names no attempt, slot or session: %w", ErrNotFound)
	}
	return id, nil
}

// reconstructLease fills in the lease for a result that arrives without one. It stands for the pair's last attempt.
func (e *Engine) reconstructLease(l *Lease, o *origin, x *registry.Exit, now instant) {
	c := l.call
	e.startCall(c, o, now)
	e.setPolicy(o, c.Policy)
	if l.pin == nil {
		c.Pool = x.Pool().Name()
	}
	e.prepareCall(c, now)
	l.pair, l.pool = o.EnsurePair(x), x.Pool()
	l.began, l.attempt = cmp.Or(max(l.began, l.pair.LastPick), now), o.Predict(l.pair, now)
	l.setPin(l.pin, l.generation)
}

// getRotatingAction returns what a client that names no session should do after its report.
func (l *Lease) getRotatingAction(now instant) api.Action {
	switch f := l.failure; {
	case f == nil, f.Cause == api.CauseForbiddenURL, f.Cause == api.CauseUnmetRule:
		return api.Keep
	case l.pair.IsEjected(now), l.pair.IsDropped && f.Cause == api.CausePairBlocked, !l.pair.Exit.KeepsAddress():
		return api.Repin
	}
	return api.RetrySame
}

// ProbeReport is a block that probes have confirmed, or a probe that has passed on an origin that has such blocks.
type ProbeReport struct {
	// Request holds Origin, Target, Policy and User.
	Request
	Exit exit.ID
	// Outcome is Responded, and for a block has Blocked set or a status in rotate_on.
	outcome.Outcome
	// Responses is how many of the client's responses are now known to have been this block.
	Responses int
}

// ReportProbe records a verdict as evidence of the same weight as a client's report.
func (e *Engine) ReportProbe(r ProbeReport) {
	now := e.lock()
	defer e.unlock()
	x := e.registry.Lookup(r.Exit)
	if x == nil || !x.InPool() {
		return
	}
	// The control has fetched the same URL meanwhile, so neither the URL nor an outage is in question.
	l := &Lease{engine: e, call: &Call{Request: r.Request}}
	l.call.Probe, l.call.Target = cmp.Or(r.Probe, new(ProbeRequest)), ""
	e.reconstructLease(l, e.useOrigin(r.Origin), x, now)
	sample := l.newSample(&r.Outcome, outcome.FromClient, now)
	if sample.Verdict.IsFailure() {
		e.countDetection(l, similarity.Detection{Responses: r.Responses}, now)
		sample.Repeats, l.attempt.Baseline = max(0, r.Responses-1), 0
	}
	e.recordLateSample(l, sample, now)
}
