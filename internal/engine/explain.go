package engine

import (
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
)

// ExplainRequest returns where a request would go now, and why. It runs the picker, and commits nothing.
func (e *Engine) ExplainRequest(r Request) api.Explanation {
	now := e.lock()
	defer e.unlock()
	x := api.Explanation{Origin: r.Origin, Session: r.Session, Candidates: []api.Cell{}}
	o := e.origins.Peek(r.Origin)
	isNew := o == nil
	if isNew {
		o = e.newOrigin(r.Origin)
		e.setPolicy(o, r.Policy)
	}
	x.AddOrigin(new(o.newView(now)), isNew)

	c := &Call{Request: r, dryRun: true}
	e.startCall(c, o, now)
	c.Replayable = true
	c.session, _ = e.sessions.FindSession(api.SessionKey{User: r.User, Name: r.Session}, now) // A new session has no pin.
	delay := e.prepareCall(c, now)
	for i, set := range c.sets {
		c.sets[i] = set.Snapshot()
	}
	if x.Pool = c.Pool; !delay.IsBlocking() {
		delay = e.explainChoice(&x, c, now)
	}
	if hold, until := o.describeHold(now); delay.Rejection == nil {
		x.AddDelay(hold, until.Sub(now), delay.ShouldWait())
	} else {
		x.SetRejection(delay.Rejection.Reason)
	}
	return x
}

func (e *Engine) explainChoice(x *api.Explanation, c *Call, now instant) (delay call.Delay) {
	const maxUpcoming = 4
	for _, p := range appendPools(nil, e.registry.Pool(c.Pool), &c.Request) {
		x.AddPool(p.Name(), p.AllExits.UsableCount, len(p.AllExits.Exits), p.IsBudgetExhausted())
	}
	var choice balancer.Choice
	if c.Session == "" {
		delay = e.selectExit(c, &choice, false, now)
	} else {
		choice, delay = e.explainPin(x, c, now)
	}
	if delay.IsBlocking() {
		return delay
	}
	if x.Pool = choice.Set.Subset.Pool.Name(); choice.Gateway != nil {
		x.SetGateway(choice.Gateway.DomainKey.Name, choice.Reason)
		return delay
	}
	o, candidates := c.origin, []*registry.Exit{choice.Exit}
	if choice.Reason != api.PickPinned {
		candidates = append(candidates, choice.Set.ListUpcoming(choice.Exit, maxUpcoming)...)
	}
	x.SetExit(choice.Exit.ID(), choice.Reason, o.Estimate(choice.Exit, now), o.DescribeBasis(choice.Exit))
	for _, candidate := range candidates {
		cell, exists := o.Cell(candidate, now)
		if !exists {
			cell = api.Cell{Exit: candidate.ID(), Origin: o.Name, Score: o.Estimate(candidate, now), State: api.StateUntried}
		}
		x.Candidates = append(x.Candidates, cell)
	}
	return delay
}

// explainPin returns the session's pin if that stays, and otherwise the exit that it would get.
func (e *Engine) explainPin(x *api.Explanation, c *Call, now instant) (balancer.Choice, call.Delay) {
	placement := balancer.Placement{Own: c.session.Exits()}
	var p *session.Pin
	if c.session != nil {
		p = c.session.FindPin(&c.Request)
	}
	if p == nil || p.Exit == nil {
		x.AddNewPin("", "")
		return e.selectPin(c, placement, now)
	}
	resolution, isInvalid, delay := checkPin(c, p, now)
	if delay.IsBlocking() {
		return balancer.Choice{}, delay
	}
	if isInvalid {
		x.AddNewPin(p.Exit.ID(), resolution.Reason)
		placement.Previous, placement.Lost = p.Exit, resolution.IsExitLost
		return e.selectPin(c, placement, now)
	}
	p.ExplainState(x, c.Policy.MaxSoftBlocks, now)
	return balancer.Choice{Exit: p.Exit, Set: c.findSet(p.Exit), Reason: api.PickPinned}, delay
}
