package balancer

import (
	"cmp"
	"math"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// isExploration reports whether an attempt spends the exploration budget.
func isExploration(r api.PickReason) bool {
	return r == api.PickExploreUntried || r == api.PickExploreHalfOpen
}

func (r *results) hasBudget() bool { return r.spentBudget+1 <= explorationBurst }

func (r *results) refillBudget(amount float64) {
	r.spentBudget = min(max(r.spentBudget-amount, 0), 2*explorationBurst)
}

// recordExploration counts the result of an attempt outside the rotation.
func (o *Origin) recordExploration(attempt *Attempt, success bool) {
	switch {
	case attempt.reason == api.PickPanic:
		o.panicResults.Add(success)
	case attempt.reason == api.PickEarlyProbe && success:
		for _, set := range o.CandidateSets {
			set.probes = earlyProbes{isBypassed: true} // Others may have recovered too.
		}
	case isExploration(attempt.reason) && success:
		// One more healthy pair is worth the less, the more there are.
		o.refillBudget(1 - attempt.Predicted + explorationReward*min(1, enoughPairs/float64(o.HealthyCount+1)))
	case isExploration(attempt.reason):
		o.refillBudget(-attempt.Predicted)
	}
}

// selectExploration returns an exit outside the rotation if one is due for a trial.
func (s *search) selectExploration(set *CandidateSet, hasFallback bool) Choice {
	o, exits, stepCount := s.origin, set.Subset.Exits, 2*scanLimit
	// While a fallback carries the traffic, a cooldown or quarantine may be cut short, as each request that the pool could serve costs money.
	if hasFallback && set.probes.isBypassed && s.now >= set.probes.dueAt && s.CanRetry && !s.Tunnel && s.Policy.FailureThreshold > 1 {
		set.probes = newEarlyProbes(max(min(set.probes.gap*9/8, s.Policy.Cooldown), time.Second/4), s.now)
		if choice := s.findPanicChoice([]*CandidateSet{set}, api.PickEarlyProbe); choice.Exit != nil && choice.Exit.IsUsable() {
			return choice
		}
	}
	// Where a search is unlikely to pay, a pick looks at one exit, so that each gets the turn that round-robin would give it.
	if !o.hasBudget() || set.missCount >= len(exits) {
		if stepCount = 1; len(exits) == 0 || !s.isOutOfRotation(set, exits[set.next%len(exits)], true) {
			set.next++
			return Choice{}
		}
	}
	choice := s.findOutOfRotation(set, stepCount, true)
	switch x := choice.Exit; {
	case x == nil, choice.Reason == api.PickEarlyProbe:
		return choice
	case !o.hasBudget() && choice.estimate < safeProbability:
		return Choice{}
	case o.pairs[x] != nil:
		choice.Reason = api.PickExploreHalfOpen
		return choice
	}
	share := 2 * choice.estimate
	if choice.Exit.EstimateReachability(s.now) < 1 || set.hasCheaperPairs(choice.Exit) {
		share = 0 // Its health check, or a cheaper exit, costs less.
	}
	if choice.Reason = api.PickExploreUntried; share < 1 && set.randomFloat() >= max(share, s.Policy.Explore) {
		return Choice{}
	}
	return choice
}

// isOutOfRotation reports whether x is outside the rotation and may be used: it is untried, half-open or due for an early probe.
func (s *search) isOutOfRotation(set *CandidateSet, x *registry.Exit, exploring bool) bool {
	o := s.origin
	switch p := o.pairs[x]; {
	case !x.IsUsable() || p != nil && p.isQueued || o.IsolatedUntil(x, s.now) != 0:
		return false
	case p == nil:
		return true
	case p.IsEjected(s.now):
		return !s.exploit && s.isEarlyProbeDue(set, p)
	case exploring:
		// A pair below min_score gets at most the share explore.
		return p.inFlight == 0 && p.pendingCount == 0 && o.LastSuccess != 0 && (!p.hasLowScore() || float64(o.attemptCount-p.pickIndex)*s.Policy.Explore >= 1)
	}
	return true
}

// earlyProbes spaces the attempts that cut an ejection short. gap grows with each, until one succeeds.
type earlyProbes struct {
	dueAt instant
	gap   time.Duration
	// isBypassed is whether a first attempt has gone on to a fallback since the last.
	isBypassed bool
}

func newEarlyProbes(gap time.Duration, now instant) earlyProbes {
	return earlyProbes{dueAt: now.Add(gap), gap: gap}
}

// isEarlyProbeDue cuts a first ejection short when most pairs are ejected, or when such failures have proved transient.
// Otherwise an origin that fails now and then for everyone would eject one exit after another.
func (s *search) isEarlyProbeDue(set *CandidateSet, p *Pair) bool {
	const minEjected, minShrinkage, healthyPerEjected = 3, 2, 8
	o, mayBeURL := s.origin, p.provisional != nil && p.provisional.Source == outcome.FromAttempt && p.streak == 0
	switch {
	case !p.awaitsRetest && !mayBeURL, p.suspension != ejected, p.LastPick > p.decidedAt, s.now.Sub(p.decidedAt) < time.Second, s.Policy.FailureThreshold == 1:
		return false
	case o.FailingCount >= minEjected && o.isScarce() && s.now >= set.probes.dueAt, o.blockProbability() < ejectionThreshold:
		return true
	}
	// Server errors, and forbidden URLs where no retry can expose them, must not shrink a pool until its other exits exceed a quota.
	hasShrunk := o.FailingCount >= max(minShrinkage, o.HealthyCount/healthyPerEjected)
	return hasShrunk && !s.Tunnel && (mayBeURL && !s.CanRetry || p.kind == outcome.Responded && !p.WasRefused())
}

// findOutOfRotation returns an available exit outside the rotation: of a few, the first that is about as good as the best.
func (s *search) findOutOfRotation(set *CandidateSet, stepCount int, exploring bool) (best Choice) {
	o, subset, g := s.origin, set.Subset, s.origin.findReferenceGroup()
	margin, sampleSize, goodEnough := matchingMargin/2, 8, o.ensurePool(subset.Pool).firstTrials.Estimate(s.Policy.Prior, poolWeight)
	switch {
	case s.exploit || !s.CanRetry:
		margin = tieMargin
	case g != nil && set.randomFloat() < max(s.Policy.Explore, g.irrelevanceProbability()):
		g, goodEnough = nil, 0 // An exit that other origins block must be able to clear its record.
	}
	// Where exits differ by their prices or their records, the whole sample is compared.
	if set.hasSourcePrices() {
		goodEnough, sampleSize = math.Inf(1), scanLimit
	} else if g != nil {
		goodEnough = math.Inf(1)
	}
	// scan leaves next after the chosen exit, so that the exits that it has only compared keep their turn.
	scan := func(exits []*registry.Exit, next *int) {
		sampleCount, busyCount := 0, 0
		for index, x := range scanExits(exits, *next, stepCount) {
			if sampleCount == 0 {
				*next = index + 1
			}
			if !s.isOutOfRotation(set, x, exploring) {
				set.missCount += toCount(next == &set.next && sampleCount == 0)
				continue
			}
			if set.missCount = 0; !s.isFree(set, x) {
				busyCount++
			} else if sampleCount++; best.keepBetter(s.scoreExit(set, x, o.pairs[x], o.Estimate(x, s.now)), margin) {
				*next = index + 1
			}
			if sampleCount == sampleSize || busyCount == scanLimit || sampleCount > 0 && best.score >= goodEnough-margin {
				return
			}
		}
	}
	// New origins start at successive exits, so that hosts with one request rotate too.
	if !set.started {
		set.next, set.nextReached = subset.Cursor, subset.Cursor
	}
	if subset.Pool.HasManyDeadExits(s.now) {
		scan(subset.Reached, &set.nextReached)
	}
	if best.Exit == nil {
		scan(subset.Exits, &set.next)
	}
	if g != nil {
		scan(g.topExits, new(int(set.random.Uint64()%maxTopExits)))
	}
	if !set.started {
		set.started = true
		set.advanceSubset(set.next)
	}
	if p := o.pairs[best.Exit]; p != nil && p.IsEjected(s.now) {
		// Probes that need no spacing must not lengthen the gap of those that do.
		if best.Reason = api.PickEarlyProbe; s.now >= set.probes.dueAt {
			set.probes = newEarlyProbes(max(min(2*set.probes.gap, s.Policy.Quarantine), time.Second), s.now)
		}
	}
	return best
}

// selectOutageProbe returns the exit for a probe of the open breaker, or none to leave it to the rotation. What looks like an outage
// may be a block of the exits in use, so of three probes one takes a pair that worked last, and one an exit outside the rotation.
func (s *search) selectOutageProbe() (choice Choice) {
	switch first := s.Sets[0]; s.origin.Breaker.probeCount % 3 {
	case 0:
		for _, p := range first.recent {
			if p != nil && !p.IsDropped && p.IsHealthy() && p.LastFailure < p.LastSuccess && p.inFlight == 0 && s.isFree(first, p.Exit) {
				choice.keepBetter(Choice{Exit: p.Exit, Set: first, score: float64(p.LastSuccess - s.now)}, 0)
			}
		}
	case 2:
		if len(s.Sets) > 1 {
			choice, _ = s.selectBest(s.Sets[len(s.Sets)-1])
		}
		if choice.Exit == nil {
			choice = s.findPanicChoice(s.Sets, api.PickOutageProbe)
		}
	}
	if choice.Exit == nil || !choice.Exit.IsUsable() {
		return Choice{}
	}
	return Choice{Exit: choice.Exit, Set: choice.Set, Reason: api.PickOutageProbe}
}

// areEjectionsNeedless reports whether a good part of the attempts on ejected pairs can be expected to succeed.
func (o *Origin) areEjectionsNeedless() bool {
	return o.panicResults.Estimate(0, 1) >= panicThreshold || o.blockProbability() < ejectionThreshold
}

// selectInPanic gives a few requests the least bad exit when all are ejected or down.
// Otherwise a pool that has recovered would stay unused until its ejections end.
func (s *search) selectInPanic() Choice {
	const maxFailovers = 2 // A request whose exit turned out to be dead may go on to a few more.
	choice, first := s.findPanicChoice(s.Sets, api.PickPanic), s.Sets[0]
	isTooSoon := s.now.Sub(first.panicAt) < panicInterval && (len(s.Excluded) == 0 || len(s.Excluded) > maxFailovers)
	switch {
	case choice.Exit != nil && choice.Exit.IsUsable() && s.origin.areEjectionsNeedless():
		return choice
	case s.IsRetry:
		return Choice{} // The client gets the response that the request already has.
	case choice.ShouldWait() || isTooSoon:
		choice.Exit = nil
	case choice.Exit != nil:
		first.panicAt = s.now
	}
	choice.Exhausted, choice.Limited = true, s.wait.Limited
	return choice
}

// findPanicChoice compares a sample of each set's exits outside the rotation, whatever their state.
func (s *search) findPanicChoice(sets []*CandidateSet, reason api.PickReason) (best Choice) {
	var retryAt, firstReturn instant
	o := s.origin
	for _, set := range sets {
		for _, x := range scanExits(set.Subset.Exits, int(set.random.Uint64()>>33), 2*scanLimit) {
			if x.IsValidating() {
				retryAt = s.now.Add(pollInterval)
			}
			_, returnsAt := x.Ejection()
			p, rank := o.pairs[x], o.Estimate(x, s.now)
			if returnsAt = max(returnsAt, o.IsolatedUntil(x, s.now)); p != nil {
				returnsAt = max(returnsAt, p.Until)
				rank *= min(s.now.Sub(p.LastPick).Minutes(), 1) // No one pair gets all the tries.
			}
			if returnsAt > s.now {
				firstReturn = min(cmp.Or(firstReturn, returnsAt), returnsAt)
			}
			switch {
			case x.Health == outcome.Busy || x.IsExcluded() || s.isExcluded(x) || p != nil && p.inFlight > 0 || s.checkAvailable(x, p) != 0:
			case reason == api.PickEarlyProbe && p != nil && p.IsEjected(s.now) && p.suspension != ejected:
			case !x.IsUsable():
				best.keepBetter(Choice{Exit: x, Set: set, score: set.randomFloat()/float64(1+x.CheckFailures) - 1}, 0)
			case p == nil || !p.isQueued || returnsAt > s.now:
				best.keepBetter(Choice{Exit: x, Set: set, estimate: rank, score: rank}, 0)
			}
		}
	}
	best.Reason, best.RetryAt, best.ReturnsAt = reason, retryAt, firstReturn
	return best
}
