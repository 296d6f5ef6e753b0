package engine

import (
	"cmp"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/outcome"
)

// stats counts traffic since the start of the process.
type stats struct {
	// Only the Counts, Verdicts, Actions, Refusals, Hedges and Active of Status are kept here.
	api.Status
	// goodCount counts the most frequent verdict without a map lookup.
	goodCount   uint64
	tunnelCount int
	// sawResponse is set once there has been anything but opaque tunnels.
	sawResponse bool
}

// minOpaqueTunnels is how many tunnels, with nothing else, show that a user sends only those.
const minOpaqueTunnels = 10

func (s *stats) addCounts(o *origin, counts api.Counts, now instant) {
	s.Counts.Add(counts)
	o.history.AddCounts(counts, now)
}

// countRequest also raises the OpaqueTraffic event, at most once.
func (e *Engine) countRequest(c *Call, now instant) {
	s := &e.stats
	if s.addCounts(c.origin, api.Counts{Requests: 1}, now); !c.Tunnel {
		s.sawResponse = true
	} else if s.tunnelCount++; s.tunnelCount == minOpaqueTunnels && !s.sawResponse {
		e.env.RaiseEvent(api.Event{Kind: api.OpaqueTraffic, Reason: api.OpaqueTrafficReason}, now)
	}
}

// countRejection leaves out a call that has a response from the origin: the client gets that.
func (e *Engine) countRejection(c *Call, r *Rejection) {
	if r != nil && c.progress.SpentRetries == 0 && c.Probe == nil {
		e.stats.Refusals[r.Cause]++
	}
}

func (e *Engine) countSample(l *Lease, sample *outcome.Sample, now instant) {
	x := l.pair.Exit
	if sample.Verdict.IsFailure() && sample.Verdict != outcome.ExitFailed {
		l.call.origin.recordRecentFailure(sample, x)
	}
	if sample.Source == outcome.FromAttempt || sample.Verdict.IsFailure() {
		x.CountVerdict(sample.Verdict)
	}
	var counts api.Counts
	if sample.Verdict.IsRefusal() || sample.Kind == outcome.Reset && sample.Sent {
		counts.Blocked = 1
	}
	isPage := sample.Kind == outcome.Responded && !sample.Verdict.IsFailure() && !sample.Withheld
	switch {
	case l.call.Probe != nil && sample.Source == outcome.FromAttempt:
		e.stats.addCounts(l.call.origin, api.Counts{Attempts: 1}, now)
		l.addUsage(&api.Usage{Requests: 1, Probes: 1})
		return
	case l.isUnused:
		e.stats.Counts.Retract(l.call.origin.history.RetractCounts(api.Counts{Requests: 1}, now))
		return
	case sample.Source == outcome.FromSignature || l.call.Probe != nil:
		return
	case sample.Source == outcome.FromAttempt:
		counts.Attempts = 1
		e.stats.countVerdict(sample.Verdict)
		if l.call.winner == nil && isPage {
			counts.Delivered = 1
		} else if l.call.winner == nil && sample.Kind == outcome.Tunneled {
			counts.Opaque = 1
		}
	case sample.Kind == outcome.Responded:
		// Its request has been counted already, and most likely as opaque.
		if revealed := e.retractCounts(l, api.Counts{Opaque: 1}, now).Opaque; isPage {
			counts.Delivered = revealed
		} else if revealed == 0 {
			e.retractCounts(l, api.Counts{Delivered: 1}, now)
		}
	}
	e.addLeaseCounts(l, counts, now)
}

func (s *stats) countVerdict(v outcome.Verdict) {
	if v == outcome.Good {
		s.goodCount++
	} else {
		s.Verdicts[v]++
	}
}

// countDetection corrects the counts for responses that have turned out to be blocks.
func (e *Engine) countDetection(l *Lease, found similarity.Detection, now instant) {
	if found.Signature.IsEncrypted() {
		e.retractCounts(l, api.Counts{Opaque: uint64(found.Responses)}, now)
	} else {
		e.retractCounts(l, api.Counts{Delivered: uint64(found.Delivered)}, now)
	}
	e.addLeaseCounts(l, api.Counts{Blocked: uint64(found.Responses)}, now)
}

func (e *Engine) addLeaseCounts(l *Lease, counts api.Counts, now instant) {
	e.stats.addCounts(l.call.origin, counts, now)
	l.addUsage(&api.Usage{Requests: counts.Attempts, Delivered: counts.Delivered, Opaque: counts.Opaque, Blocked: counts.Blocked})
}

// retractCounts subtracts requests that were counted as delivered or opaque, up to the number in the origin's last hour.
func (e *Engine) retractCounts(l *Lease, counts api.Counts, now instant) (retracted api.Counts) {
	retracted = l.call.origin.history.RetractCounts(counts, now)
	e.stats.Counts.Retract(retracted)
	e.usage.RetractRequests(l.openUsage(), retracted, now)
	return retracted
}

func (l *Lease) countBytes(sent, received int64) {
	byteCount, x := sent+received, l.pair.Exit
	if byteCount <= 0 {
		return
	}
	u := api.Usage{BytesSent: uint64(sent), BytesReceived: uint64(received), Cost: l.pool.ComputeCost(x.Listed, byteCount)}
	if l.verdict.IsRefusal() {
		u.BlockedCost = u.Cost
	}
	l.addUsage(&u)
	if l.sticky != nil && l.sticky.exit == x {
		l.sticky.byteCount += byteCount
	}
	if l.pin != nil {
		l.pin.AddBytes(l.generation, byteCount)
	}
}

// openUsage returns the handle of the lease's counters.
func (l *Lease) openUsage() usage.Handle {
	if x := l.pair.Exit; l.usage == (usage.Handle{}) {
		l.usage = l.engine.usage.OpenHandle(usage.Key{
			Pool: l.pool.Name(), Origin: l.call.Origin, User: l.call.User,
			Cohort: x.Listed.Cohort, Exit: string(cmp.Or(x.Listed.Gateway, x.ID())),
		})
	}
	return l.usage
}

// addUsage counts the lease's traffic in every dimension and against its pool's budgets. The lock must be held.
func (l *Lease) addUsage(u *api.Usage) {
	if u.Bytes() == 0 || !l.pool.HasBudget() {
		l.engine.usage.AddUsage(l.openUsage(), u, l.engine.latest)
		return
	}
	now := l.engine.readClock()
	l.engine.usage.AddUsage(l.openUsage(), u, now)
	l.pool.UpdateBudgets(now)
}

// RecordSaving counts a request that the cache or an asset rule served without an exit. user is "" for no login.
// saved holds CacheHits or AssetsDenied, BytesSaved and CostSaved.
func (e *Engine) RecordSaving(pool, origin, user string, saved api.Usage) {
	now := e.lock()
	defer e.unlock()
	e.usage.AddUsage(e.usage.OpenHandle(usage.Key{Pool: pool, Origin: origin, User: user, Cohort: usage.NoExit, Exit: usage.NoExit}), &saved, now)
}

// ChargeUser adds bytes, which may be 0, to each of a user's budgets, and returns their state.
func (e *Engine) ChargeUser(user string, budgets usage.Budgets, bytes uint64) []api.Budget {
	now := e.lock()
	defer e.unlock()
	return e.usage.ChargeUser(user, budgets, bytes, now)
}

func (e *Engine) updateBudgets(now instant) {
	for _, p := range e.registry.Pools() {
		p.UpdateBudgets(now)
	}
}
