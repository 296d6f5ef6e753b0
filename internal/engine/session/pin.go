package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Pin binds a session to an exit. Other packages only read its fields.
type Pin struct {
	Session *Session
	// Exit is nil from a repin until a new one is available. Generation rises by one with each new exit.
	Exit       *registry.Exit
	Generation uint32

	pinState
	// origin is empty for the pin that serves all origins.
	origin string
	source Source
	// previous is the exit before the last repin, and wasPreviousLost that repin's IsExitLost.
	previous        *registry.Exit
	wasPreviousLost bool
	// pendingBlock caused the last repin, and stays unattributed until the new exit gives a result.
	pendingBlock *PendingBlock

	requestCount int
	byteCount    int64
	delays       []originDelay
	history      requestHistory
	// statusChangedAt is when softBlocks, demoted or repinnedForBlock last changed.
	lastSoftBlockAt, statusChangedAt instant
	lastPolicy                       *policy.Policy
	lastOrigin                       string
	// isUncommitted is set until the store has committed the pin.
	isUncommitted, isUnsaved bool
}

// PendingBlock is a block that caused a repin.
type PendingBlock struct {
	outcome.Sample
	Exit   *registry.Exit
	Origin string
}

// An originDelay delays a session's next request to one origin.
type originDelay struct {
	origin  string
	until   instant
	backoff time.Duration
}

// Previous returns the exit before the last repin, or nil, and whether the cause was soft blocks or the loss of the exit.
func (p *Pin) Previous() (x *registry.Exit, forBlocks, lost bool) {
	return p.previous, p.repinnedForBlock, p.wasPreviousLost
}

// NeedsHealthyExit reports whether the next exit must be known to work, to show whether the account itself is blocked.
func (p *Pin) NeedsHealthyExit() bool { return p.repinnedForBlock && !p.mayUseUntried }

// IsExpectedToSucceed reports whether the session has no unresolved block.
func (p *Pin) IsExpectedToSucceed() bool {
	return p.softBlocks == 0 && !p.repinnedForBlock && !p.demoted
}

// Seed changes only when the pin does. It is the same on every node, and after a restart.
func (p *Pin) Seed() uint64 { return uint64(p.Session.keyHash) + uint64(p.Generation) }

// LastRequest returns a request with the origin, policy and constraints of the last one.
func (p *Pin) LastRequest() call.Request {
	origin := cmp.Or(p.lastOrigin, p.Session.home.name())
	return call.Request{Origin: origin, Policy: p.lastPolicy, Pool: p.source.Pool, PoolBound: p.source.PoolBound, Country: p.source.Country}
}

// ReportedExit is the exit to which a client's report refers: the previous one, until the new pin has carried a request.
func (p *Pin) ReportedExit() *registry.Exit {
	if p.requestCount == 0 && p.previous != nil {
		return p.previous
	}
	return p.Exit
}

func (p *Pin) isHomeRequest(r *call.Request) bool {
	return p.origin != "" || p.Session.home.name() == getSite(r)
}

// NotBefore returns the earliest time for the session's next request to origin.
func (p *Pin) NotBefore(origin string) instant {
	if i := p.findDelayIndex(origin); i >= 0 {
		return p.delays[i].until
	}
	return 0
}

func (p *Pin) findDelayIndex(origin string) int {
	return slices.IndexFunc(p.delays, func(d originDelay) bool { return d.origin == origin })
}

// delayNextRequest delays the next request to the last origin by retryAfter or, if that is 0, by the backoff.
func (p *Pin) delayNextRequest(retryAfter time.Duration, now instant) {
	const maxDelayedOrigins = 8
	if p.findDelayIndex(p.lastOrigin) < 0 {
		p.delays = container.AppendBounded(p.delays, originDelay{origin: p.lastOrigin}, maxDelayedOrigins)
	}
	d := &p.delays[p.findDelayIndex(p.lastOrigin)]
	if d.until <= now {
		d.backoff = backoff.NextDelay(d.backoff, p.lastPolicy.Backoff, p.Session.table.env.Rand)
	}
	d.until = max(d.until, now.Add(min(cmp.Or(retryAfter, d.backoff), p.lastPolicy.MaxQuarantine)))
}

// CheckValidity reports whether the pin must move before r may use it. inPools is whether one of r's pools contains its exit.
func (p *Pin) CheckValidity(r *call.Request, inPools bool, now instant) (resolution Resolution, isInvalid bool) {
	x, pol := p.Exit, r.Policy
	resolution.Action, resolution.IsExitLost = api.Repin, !inPools || x.IsExcluded()
	manual := pol.Affinity == policy.ByOperator
	switch {
	case x.IsExpired(now):
		resolution.Reason = "expired"
	case !x.InPool():
		resolution.Reason = "the exit left the pool"
	case x.IsDisabled:
		resolution.Reason = "the exit was disabled"
	case x.Health == outcome.BadCertificate:
		resolution.Reason = "the exit presented a false certificate"
	case x.DriftedAt > p.since:
		resolution.Reason = "the exit's country or ASN drifted"
	case r.Country != "" && x.Country != r.Country:
		resolution.Reason = "the exit is not in the country asked for"
	case pol.Affinity == policy.ByTimer && (p.requestCount >= pol.MaxSessionRequests || now.Sub(p.since) >= pol.MaxSessionAge || p.byteCount >= pol.MaxSessionBytes):
		resolution.Reason, resolution.isRoutine = "timer", true
	case !inPools:
		resolution.Reason = "the exit is not in the pool any more, or the pool's budget is spent"
	case pol.ExclusivePins && !manual && x.CountForeignPins(p.Session.Exits()) > 0:
		resolution.Reason = "another session has the exit's address, and exclusive_pins is on"
	case p.isReviewDue(pol, now) && p.softBlocks > 0 && !p.demoted && !manual:
		// A demoted session stays: moving it would only show the account from another address.
		resolution.Reason = "max_hold reached with soft blocks on record"
	}
	return resolution, resolution.Reason != ""
}

// RegenerateExit recreates the ephemeral exit of a pin from a store or another node, if pool has its gateway.
func (p *Pin) RegenerateExit(pool *registry.Pool, now instant) {
	if p.source.Gateway == "" || p.Exit == nil || p.Exit.InPool() || p.Exit.IsExpired(now) {
		return
	}
	if x := pool.RegenerateExit(p.Exit.ID(), p.source.Login, p.source.Token, p.source.Country, p.since, now); x != nil {
		p.source.Gateway = x.Listed.Gateway
		p.setExit(x)
	}
}

// IsListed reports whether the pin's exit comes from a list rather than a gateway.
func (p *Pin) IsListed() bool { return p.source.Gateway == "" }

// BindExit assigns a new exit to the pin.
func (p *Pin) BindExit(x *registry.Exit, r *call.Request, now instant) {
	p.setExit(x)
	p.logRepinTarget()
	p.since, p.requestCount, p.byteCount, p.isUncommitted = now, 0, 0, p.Session.table.env.Saving
	p.source = Source{r.Pool, r.PoolBound, r.Country, x.Listed.Gateway, x.GatewayLogin, x.Token}
	p.Generation++
	p.markUnsaved()
}

// RecordRequest counts a request that uses the pin.
func (p *Pin) RecordRequest(r *call.Request, now instant) {
	if p.isReviewDue(r.Policy, now) {
		p.reviewedAt = now
		p.logDecision(Resolution{Action: api.Keep, Reason: "max_hold reached, and the pin is kept"}, now)
	}
	if p.demoted && p.isHomeRequest(r) {
		p.delayNextRequest(0, now)
	}
	p.source.Pool, p.source.PoolBound, p.source.Country = r.Pool, r.PoolBound, r.Country
	p.requestCount++
}

// AddBytes counts bytes, if generation is still the pin's.
func (p *Pin) AddBytes(generation uint32, bytes int64) {
	if p.Generation == generation {
		p.byteCount += bytes
	}
}

// ApplySignal decides on an observation and updates the pin. After a Repin the pin has no exit.
// counted is false for a soft block that is concurrent with the last one.
func (p *Pin) ApplySignal(signal Signal, s *Input, now instant) (r Resolution, counted bool) {
	isSoftBlock, origin, wasDemoted := s.IsSoftBlock(signal), s.Origin, p.demoted
	if isSoftBlock && s.Began < p.lastSoftBlockAt {
		return Resolution{Action: api.RetrySame}, false // Concurrent requests count as one soft block.
	}
	before, statistics := p.pinState, &p.Session.table.Statistics
	r, p.lastOrigin = p.decideAction(signal, s, s.Policy, now), origin
	if p.softBlocks != before.softBlocks || p.demoted != before.demoted || p.repinnedForBlock != before.repinnedForBlock {
		p.markStatusChanged(now)
	}
	if r.Action == api.Repin && s.Policy.Affinity == policy.ByOperator {
		r = Resolution{Action: api.RetrySame, Reason: r.Reason + ", but affinity is manual", shouldDelay: r.isBlockRepin}
	}
	if isSoftBlock && p.softBlocks > 0 {
		p.lastSoftBlockAt = now
		statistics.softBlocks++
	}
	if s.isHome && signal != NoSignal {
		statistics.recordRequest(&p.history, r.Action != api.Keep)
	}
	p.markUnsaved()
	switch {
	case r.Action == api.Repin:
		p.UnbindExit(r, now)
		if r.isBlockRepin {
			p.pendingBlock = &PendingBlock{s.Sample, s.Exit, s.Origin}
		}
		return r, true
	case r.shouldDelay:
		p.delayNextRequest(s.RetryAfter, now)
		if r.Action == api.Demote && signal == Throttle {
			p.throttledUntil = p.NotBefore(origin)
		}
	case r.Action == api.Keep && signal != NoSignal && !p.demoted:
		p.delays = slices.DeleteFunc(p.delays, func(d originDelay) bool { return d.origin == origin && (d.until <= now || wasDemoted) })
	}
	if signal != NoSignal {
		p.logDecision(r, now)
	}
	if p.demoted && !wasDemoted {
		p.pendingBlock = nil // The block has followed the account, so the previous pair is not at fault.
		p.raiseEvent(api.SessionDemoted, r.Reason, now)
	} else if wasDemoted && !p.demoted {
		p.raiseEvent(api.SessionRestored, "it works again", now)
	}
	return r, true
}

// TakePendingBlock returns the block that caused the last repin, once the new exit has succeeded. Otherwise it returns nil.
func (p *Pin) TakePendingBlock() (block *PendingBlock) {
	if !p.repinnedForBlock {
		block, p.pendingBlock = p.pendingBlock, nil
	}
	return block
}

// UnbindExit removes the pin from its exit.
func (p *Pin) UnbindExit(r Resolution, now instant) {
	p.Session.table.Statistics.recordRepin(p, r.isBlockRepin, now)
	p.logDecision(r, now)
	if !r.isRoutine {
		p.raiseEvent(api.SessionRepinned, r.Reason, now)
	}
	p.previous, p.wasPreviousLost, p.pendingBlock, p.delays = p.Exit, r.IsExitLost, nil, nil
	p.resetForRepin(r.isBlockRepin, now)
	p.setExit(nil)
}

// ClearDemotion ends a demotion, and clears the soft blocks and delays.
func (p *Pin) ClearDemotion(now instant) {
	const reason = "restored by an operator"
	p.pinState, p.delays, p.pendingBlock = pinState{since: p.since, reviewedAt: p.reviewedAt, hasSucceeded: p.hasSucceeded}, nil, nil
	p.markStatusChanged(now)
	p.logDecision(Resolution{Action: api.Keep, Reason: reason}, now)
	p.raiseEvent(api.SessionRestored, reason, now)
	p.markUnsaved()
}

func (p *Pin) setExit(x *registry.Exit) {
	registry.MovePin(p.Exit, x)
	p.Exit = x
}

func (p *Pin) exitID() exit.ID {
	if p.Exit == nil {
		return ""
	}
	return p.Exit.ID()
}

// markStatusChanged makes the pin's status supersede every one that this node has seen, whatever other nodes' clocks say.
func (p *Pin) markStatusChanged(now instant) {
	p.statusChangedAt = max(now, p.statusChangedAt+1, p.since+1)
}

func (p *Pin) markUnsaved() { p.Session.table.Changes.MarkChanged(p, &p.isUnsaved) }

func (p *Pin) raiseEvent(kind api.EventKind, reason string, now instant) {
	key := p.Session.key
	p.Session.table.env.RaiseEvent(api.Event{Kind: kind, User: key.User, Session: key.Name, Exit: p.exitID(), Origin: p.lastOrigin, Reason: reason}, now)
}
