package balancer

import (
	"cmp"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// suspension is the reason why a pair is out of use until some time.
type suspension uint8

const (
	notSuspended suspension = iota
	ejected                 // a cooldown or a quarantine
	banned                  // an ejection whose end the origin has named
	overQuota               // an ejection whose end a quota implies
	paused                  // after a 429
)

// Pair is one exit on one origin. There can be millions, so its size matters.
type Pair struct {
	Exit   *registry.Exit
	Origin *Origin
	history
	// Until is the end of the suspension, which was set or lifted at decidedAt.
	Until, decidedAt instant
	// LastPick is the start of the last attempt, and LastFailure the end of the last failure of any cause.
	LastPick, LastFailure instant

	// belief is zero until the first evidence. It was last updated at updatedAt.
	belief    belief
	updatedAt instant
	// hazard is the pool's cumulative hazard at the start of the last successful attempt, which is confirmedAt.
	hazard      float64
	confirmedAt instant
	// provisional is the failure that ejects the pair while its URL is still in question.
	provisional  *Failure
	latency      float32 // seconds, EWMA
	blockedSince uint32  // the start of the streak, in Unix seconds
	// generation invalidates the pair's queue entries. pickIndex is the origin's attempt count at the last pick.
	generation, pickIndex  uint32
	exitIndex              int32 // in Table.pairsByExit
	unsavedTrials          Trials
	inFlight, pendingCount uint16
	// blockedSession marks the first session to reach max_soft_blocks here since the last success.
	blockedSession uint16
	suspension     suspension
	// HasSeenPage is set if the pair is known to deliver pages, and not only to open tunnels. No result changes a pair that IsDropped.
	HasSeenPage, IsDropped bool
	// awaitsRetest is set from a failure that is in doubt until the next result, which shows whether it persisted.
	awaitsRetest bool
	// inconclusive marks a pair that is not healthy, and whose last result was neutral. throttled is set from a 429 to the next success.
	inconclusive, throttled bool
	// unindexed marks a stored pair that the estimates do not count yet. isQueued is whether a rotation holds it.
	unindexed, isQueued, unsaved                 bool
	countedHealthy, countedFailing, countedTried bool
}

// IsUntried reports whether the pair has no evidence.
func (p *Pair) IsUntried() bool {
	return p.LastSuccess == 0 && p.lastBad == 0 && !p.throttled && p.provisional == nil
}

// IsHealthy reports whether the last evidence was a success.
func (p *Pair) IsHealthy() bool { return p.LastSuccess > p.lastBad && p.provisional == nil }

// IsFailing reports whether the pair has not succeeded since it was ejected.
func (p *Pair) IsFailing() bool { return p.provisional != nil || p.streak > 0 && !p.IsHealthy() }

// IsEjected reports whether the pair is in a cooldown or a quarantine.
func (p *Pair) IsEjected(now instant) bool { return p.Until > now && p.suspension != paused }

// IsExpired reports whether the pair's evidence is too old to keep.
func (p *Pair) IsExpired(now instant) bool {
	return p.inFlight == 0 && now.Sub(max(p.LastSuccess, p.lastBad, p.LastPick, p.Until)) > outcome.Lifetime
}

// hasLowScore reports whether min_score keeps the pair out of the rotation.
func (p *Pair) hasLowScore() bool { return p.isBelowMinScore(p.policy()) && p.Exit.KeepsAddress() }

// isInRotation reports whether the pair takes regular turns when it is not suspended.
func (p *Pair) isInRotation() bool {
	return p.inconclusive || p.IsHealthy() && !p.hasLowScore() || !p.Exit.KeepsAddress()
}

// TruncatesBodies reports whether the pair's last failure was a truncated body. Its successes then count only once complete.
func (p *Pair) TruncatesBodies() bool {
	return p.kind == outcome.Truncated || p.provisional != nil && p.provisional.Kind == outcome.Truncated
}

// WasRefused reports whether the last failure was a refusal by the origin, as opposed to a server error, a timeout or a reset.
func (p *Pair) WasRefused() bool {
	h := p.effectiveHistory()
	return h.kind == outcome.Responded && h.status/100 != 5
}

// RecordSessionBlock counts a session's soft block. session is not 0 if that session has reached max_soft_blocks.
func (p *Pair) RecordSessionBlock(session uint16, now instant) {
	p.LastFailure, p.blockedSession = now, cmp.Or(p.blockedSession, session)
}

// BlocksOtherSession reports whether a session other than the given one has reached max_soft_blocks since the last success.
func (p *Pair) BlocksOtherSession(session uint16) bool {
	return p.blockedSession != 0 && p.blockedSession != session
}

// policy returns the policy of the origin's last request, or before any, that of the exit's pool.
func (p *Pair) policy() *policy.Policy {
	if p.Origin.policy != nil {
		return p.Origin.policy
	}
	return p.Exit.Policy()
}

// Pause suspends the pair after a 429. It is no failure of the pair.
func (p *Pair) Pause(until, now instant) {
	if p.IsDropped || p.IsEjected(now) || until <= p.Until {
		return
	}
	if p.Until <= now {
		p.Origin.raiseEvent(api.PairPaused, p.Exit.ID(), "429: paused for "+api.FormatDuration(until.Sub(now)), until, now)
	}
	p.throttled = true
	p.suspend(paused, until, now)
}

// Ban ejects the pair until the end of a ban for exceeding a quota. That says nothing of the exit's quality or of its range.
func (p *Pair) Ban(sample *outcome.Sample, until, now instant) {
	if p.IsDropped {
		return
	}
	if p.commitProvisional(now); p.streak == 0 {
		p.streak, p.blockedSince = 1, uint32(sample.Ended.Time().Unix())
		p.Origin.raiseEvent(api.PairEjected, p.Exit.ID(), sample.Describe()+", over the site's quota", until, now)
	}
	p.kind, p.status, p.lastBad, p.awaitsRetest = sample.Kind, uint16(sample.Status), max(now, p.LastSuccess), false
	p.suspend(overQuota, until, now)
}

func (p *Pair) suspend(reason suspension, until, now instant) {
	p.Until, p.suspension, p.decidedAt = until, reason, now
	p.requeue(now)
	p.markChanged()
}

// markChanged ends every change to the stored fields.
func (p *Pair) markChanged() {
	if p.updateCounts(); !p.unsaved && !p.IsDropped && !p.Exit.IsEphemeral() {
		p.Origin.table.Changes.MarkChanged(p, &p.unsaved)
	}
}

func (p *Pair) updateCounts() {
	update := func(count *int, counted *bool, included bool) {
		*count, *counted = *count+toCount(included)-toCount(*counted), included
	}
	update(&p.Origin.table.TriedCount, &p.countedTried, !p.IsDropped && !p.IsUntried())
	update(&p.Origin.HealthyCount, &p.countedHealthy, !p.IsDropped && p.IsHealthy())
	update(&p.Origin.FailingCount, &p.countedFailing, !p.IsDropped && p.IsFailing())
}
