package balancer

import (
	"iter"
	"math"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// deriveState is the only function that maps a pair to one of the six states.
func (p *Pair) deriveState(now instant) (api.PairState, api.StateReason) {
	h, pol := p.effectiveHistory(), p.policy()
	healthy := h.LastSuccess > h.lastBad
	failsRepeatedly, scoresLow := !healthy && int(h.streak) >= pol.FailureThreshold, h.isBelowMinScore(pol) && p.Exit.KeepsAddress()
	switch {
	case (scoresLow || !healthy && h.streak > 0) && p.Until == 0 && p.decidedAt > max(h.LastSuccess, h.lastBad):
		return api.StateHalfOpen, api.ByRelease
	case failsRepeatedly:
		return api.StateQuarantined, api.ByFailure
	case scoresLow:
		return api.StateQuarantined, api.ByLowScore
	case p.IsEjected(now):
		return api.StateEjected, api.ByFailure
	case p.Origin.IsolatedUntil(p.Exit, now) != 0:
		return api.StateEjected, api.ByIsolation
	case p.Until > now:
		return api.StatePaused, api.ByRateLimit
	case healthy:
		return api.StateHealthy, api.ByDefault
	case p.IsUntried():
		return api.StateUntried, api.ByDefault
	case p.throttled:
		return api.StateHalfOpen, api.ByRateLimit
	}
	return api.StateHalfOpen, api.ByFailure
}

// State returns the pair's state.
func (p *Pair) State(now instant) api.PairState {
	state, _ := p.deriveState(now)
	return state
}

// CountPairs counts the tried pairs of exits that are in a pool, as their cells show them.
func (o *Origin) CountPairs(now instant) (tried, healthy, blocked int) {
	for _, p := range o.pairs {
		if !p.IsUntried() && p.Exit.InPool() {
			state, reason := p.deriveState(now)
			tried, healthy, blocked = tried+1, healthy+toCount(state == api.StateHealthy), blocked+toCount(reason.IsBlock())
		}
	}
	return tried, healthy, blocked
}

// Cell describes x on this origin, and reports whether it has evidence there or is isolated with its range.
func (o *Origin) Cell(x *registry.Exit, now instant) (api.Cell, bool) {
	p, isolatedUntil := o.pairs[x], o.IsolatedUntil(x, now)
	if p == nil || p.IsUntried() {
		cell := api.Cell{Exit: x.ID(), Origin: o.Name, State: api.StateEjected, Until: isolatedUntil.Time(), FailureDomains: x.DomainNames()}
		cell.Reason = api.ByIsolation.Describe("", 0, o.Policy())
		return cell, isolatedUntil != 0
	}
	h := p.effectiveHistory()
	state, reason := p.deriveState(now)
	failure := outcome.Outcome{Kind: h.kind, Status: int(h.status)}
	return api.Cell{
		Exit: x.ID(), Origin: o.Name, FailureDomains: x.DomainNames(), State: state, Reason: reason.Describe(failure.Describe(), float64(h.score), p.policy()),
		Score: math.Round(float64(h.score)*1e6) / 1e6, Trials: int(h.trialCount), Good: int(h.goodCount), Streak: int(h.streak),
		IsTried: true, IsBlocked: reason.IsBlock(), TunnelOnly: h.goodCount > 0 && !h.seen, Until: max(p.Until, isolatedUntil).TimeIfFuture(now),
		LastGood: h.LastSuccess.Time(), LastBad: h.lastBad.Time(), LatencyMS: math.Round(float64(p.latency)*1e6) / 1e3,
	}, x.InPool()
}

// Exits yields, once each, the exits that may have a Cell.
func (o *Origin) Exits(exits *registry.Registry) iter.Seq[*registry.Exit] {
	return func(yield func(*registry.Exit) bool) {
		for x := range o.pairs {
			if !yield(x) {
				return
			}
		}
		for _, key := range slices.Clone(o.storedKeys) {
			for x := range exits.ExitsInRange(key) {
				if o.pairs[x] == nil && !yield(x) {
					return
				}
			}
		}
	}
}

// DomainViews yields the failure domains that have a record.
func (o *Origin) DomainViews(now instant) iter.Seq[api.Domain] {
	return func(yield func(api.Domain) bool) {
		for key, d := range o.domains {
			if !yield(api.Domain{Kind: key.Kind, Name: key.Name, Score: d.mean(), Trials: d.trialCount, Isolated: d.until.TimeIfFuture(now)}) {
				return
			}
		}
	}
}

// DescribeBasis says which evidence the estimate for x comes from.
func (o *Origin) DescribeBasis(x *registry.Exit) string {
	basis := api.Basis{HasPoolRecord: o.ensurePool(x.Pool()).firstTrials != Ratio{}}
	if p, g := o.pairs[x], o.findReferenceGroup(); p != nil && !p.IsUntried() {
		basis.IsTried, basis.TrialCount = true, int(p.effectiveHistory().trialCount)
	} else if g != nil && !x.IsEphemeral() {
		basis.UsesOtherOrigins, basis.GroupName = true, g.name
		_, basis.HasExitRecord = g.exits[x]
	}
	return basis.String()
}

// Views describes the groups that block exits. If there is none, all origins count as one group without a name.
func (gs *Groups) Views() (views []api.WAFGroup) {
	const minFailures, maxSuccessRate = 1.5, 0.25
	for _, g := range append(slices.Clone(gs.all), &gs.global) {
		view := api.WAFGroup{Name: g.name, Origins: g.originCount, Tried: len(g.exits)}
		for x, record := range g.exits {
			if record.total-record.successes >= minFailures && record.mean() <= maxSuccessRate && x.InPool() {
				view.Banned = append(view.Banned, x.ID())
			}
		}
		if slices.Sort(view.Banned); len(view.Banned) > 0 && (g != &gs.global || len(views) == 0) {
			views = append(views, view)
		}
	}
	return views
}
