package balancer

import (
	"cmp"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// isEligible reports whether the request may use x, now or after a wait.
func (s *search) isEligible(set *CandidateSet, x *registry.Exit) bool {
	return x.IsUsable() && !s.isExcluded(x) && set.Subset.Matches(x) && s.origin.IsolatedUntil(x, s.now) == 0 && (s.Filter == nil || s.Filter(x))
}

func (s *search) isExcluded(x *registry.Exit) bool {
	return slices.Contains(s.Excluded, x) || s.FailedVia != nil && x.Listed.Via == s.FailedVia.Listed.Via
}

// isFree reports whether the request may use x now.
func (s *search) isFree(set *CandidateSet, x *registry.Exit) bool {
	return s.isEligible(set, x) && s.checkAvailable(x, s.origin.pairs[x]) == 0
}

// checkAvailable returns 0 if x can take an attempt now, and otherwise when it may. p is its pair, or nil.
func (s *search) checkAvailable(x *registry.Exit, p *Pair) (availableAt instant) {
	// A pair that is known to fail, or has not worked since an outage, gets one attempt at a time.
	busy := !x.HasFreePermit() || p != nil && p.inFlight > 0 && x.KeepsAddress() &&
		(p.IsFailing() || p.throttled || p.hasLowScore() || p.LastSuccess != 0 && p.LastSuccess < s.origin.Breaker.ClosedAt)
	if p != nil && p.suspension == paused {
		availableAt = p.Until
	}
	if s.Delay != nil {
		until, limitBusy := s.Delay(x)
		s.wait.Limited = s.wait.Limited || until > s.now
		availableAt, busy = max(availableAt, until), busy || limitBusy
	}
	switch {
	case availableAt > s.now:
		s.waitUntil(availableAt)
		return availableAt
	case busy:
		s.wait.Busy = true
		return outcome.MaxInstant
	}
	return 0
}

func (s *search) waitUntil(until instant) { s.wait.RetryAt = min(cmp.Or(s.wait.RetryAt, until), until) }

// isDisfavored reports whether x should be used only if no other exit is free. Besides a stalled exit, that is one that
// an origin with few working exits needs, while it is half full or any request waits for a permit.
func (s *search) isDisfavored(x *registry.Exit) bool {
	const reservationTime = 10 * time.Second
	reserved := s.now.Sub(x.ReservedAt) <= reservationTime && !s.origin.isScarce() && (s.Contended || 2*x.ActivePermits >= x.MaxPermits())
	return reserved || x == s.Avoid || x.IsStalled()
}

// relativeSpeed returns 1 for a pair of typical latency, and less in proportion for a slow one.
func (s *search) relativeSpeed(p *Pair) float64 {
	const slowFactor, jitterSeconds = 1.5, 0.02
	typicalSeconds := float64(s.origin.Latency.For(s.Tunnel).typical) / float64(time.Second)
	return min(1, (slowFactor*typicalSeconds+jitterSeconds)/float64(p.latency))
}

// scoreExit returns the choice of x, whose pair is p or nil. Each penalty is in units of success probability.
func (s *search) scoreExit(set *CandidateSet, x *registry.Exit, p *Pair, estimate float64) Choice {
	const loadPenalty, latencyPenalty, disfavorPenalty, unverifiedPenalty, tierPenalty, providerBonus = 0.004, 0.08, 0.15, 0.1, 0.012, 0.2
	score := estimate - loadPenalty*float64(x.ActivePermits)
	if p != nil {
		score -= latencyPenalty * (1 - s.relativeSpeed(p))
	}
	if isUnverified := p == nil && !x.HasResponded; s.isDisfavored(x) || isUnverified && x.ActivePermits > 0 {
		score -= disfavorPenalty
	} else if isUnverified && s.exploit {
		score -= unverifiedPenalty * estimate
	}
	switch tier := set.priceTier(x); {
	case s.LastFailure != nil && set.hasSourcePrices() && tier != set.priceTier(s.LastFailure.Pair.Exit):
		// A site tends to block a provider as a whole, and the cheapest one carries nearly all first attempts.
		score += providerBonus
	case p == nil && !s.exploit:
		score -= tierPenalty * float64(tier-set.priceTier(set.Subset.Exits[0]))
	case set.hasCheaperPairs(x):
		score -= 2 * tierPenalty
	}
	return Choice{Exit: x, Set: set, Reason: api.PickBestEstimate, estimate: estimate, score: score}
}
