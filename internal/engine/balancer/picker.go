package balancer

import (
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Query asks for an exit for one attempt.
type Query struct {
	// Sets are those that the request may use, the fallbacks' last.
	Sets   []*CandidateSet
	Policy *policy.Policy
	// Excluded holds exits that the request may not use. Filter, if set, accepts the others that it may use.
	Excluded []*registry.Exit
	Filter   func(*registry.Exit) bool
	// Delay, if set, returns until when a rate limit holds an exit back, or 0. busy means until one of its attempts ends.
	Delay func(*registry.Exit) (until instant, busy bool)
	// Avoid is used only if no other exit is free. Freed has just released a permit.
	Avoid, Freed *registry.Exit
	// FailedVia, if set, is an exit whose front proxy has failed. All exits behind that proxy are excluded.
	FailedVia *registry.Exit
	// LastFailure is the request's latest failure, or nil.
	LastFailure            *Failure
	WaitingSince, Deadline instant
	// IsRetry is whether the request has spent an attempt, and CanRetry whether another can follow this one.
	IsRetry, CanRetry, Tunnel bool
	// Hedge takes only a promising exit that is free at once. Contended is whether any request waits for a permit.
	Hedge, Contended bool
}

// Choice is an exit, or what to wait for. With neither, no exit is left.
type Choice struct {
	Exit *registry.Exit
	// Gateway replaces Exit where a new pin should be a fresh identity.
	Gateway *registry.Gateway
	Set     *CandidateSet
	Reason  api.PickReason
	// RetryAt is when to pick again. Busy asks for that also when a permit is released. Limited is set if a rate limit held an exit back.
	Busy, Limited bool
	// Exhausted is set if all exits are ejected or down. The first that was seen returns at ReturnsAt.
	Exhausted          bool
	RetryAt, ReturnsAt instant
	// estimate is the success probability, and score what ranks the choice within its set.
	estimate, score float64
}

// ShouldWait reports whether the request should pick again later.
func (c *Choice) ShouldWait() bool { return c.RetryAt != 0 || c.Busy }

// keepBetter replaces c by other if c is empty or scores less by over margin, and reports whether it did.
func (c *Choice) keepBetter(other Choice, margin float64) bool {
	isBetter := c.Set == nil || other.score > c.score+margin
	if isBetter {
		*c = other
	}
	return isBetter
}

const (
	// scanLimit bounds the pairs that a pick reads from one queue.
	scanLimit = 32
	// pollInterval is how soon to pick again when no event will announce the end of a wait.
	pollInterval = 100 * time.Millisecond
)

// A search is the working memory of one pick.
type search struct {
	Query
	origin *Origin
	now    instant
	// exploit is set if the attempt cannot afford to fail. required is the success probability below which it prefers a fallback.
	exploit  bool
	required float64
	// wait accumulates why exits were not available.
	wait Choice
}

// Pick chooses an exit for rotating traffic.
func (o *Origin) Pick(q *Query, now instant) Choice {
	const maxRetriableAge, maxUnretriable = time.Minute, 100
	s := search{Query: *q, origin: o, now: now, required: lastAttemptMin}
	if q.CanRetry {
		s.required = firstAttemptMin
	}
	// A request that cannot be retried explores only if nothing has failed, or no other kind arrives.
	othersExplore := now.Sub(o.retriableAt) < maxRetriableAge && o.unretriableCount < maxUnretriable
	s.exploit = q.IsRetry || q.Hedge || q.Filter != nil || !q.CanRetry && (o.hasFailed || o.FailingCount > 0) && othersExplore
	if until := s.awaitControl(); until > now {
		return Choice{RetryAt: until}
	}
	if o.Breaker.IsOpen() {
		if probe := s.selectOutageProbe(); probe.Exit != nil {
			return probe
		}
	}
	switch best := s.selectFromSets(); {
	case best.Exit != nil || best.ShouldWait() || q.Hedge || q.Filter != nil:
		return best
	case !s.wait.ShouldWait():
		return s.selectInPanic()
	case s.wait.Limited:
	case now.Sub(max(q.WaitingSince, o.Breaker.ClosedAt)) >= panicInterval || s.wait.Busy && o.areEjectionsNeedless():
		// The pairs that are waited for may hang, or be too few.
		if choice := s.selectInPanic(); choice.Exit != nil && choice.Exit.IsUsable() {
			return choice
		}
	}
	return s.wait
}

// PickExit returns x if the attempt of q can start on it now, and otherwise what to wait for. It ignores an ejection of the pair.
func (o *Origin) PickExit(q *Query, x *registry.Exit, reason api.PickReason, now instant) Choice {
	s := search{Query: *q, origin: o, now: now}
	for _, set := range q.Sets {
		if (reason != api.PickCanary || !s.isDisfavored(x) && !set.hasCheaperPairs(x)) && s.isFree(set, x) {
			return Choice{Exit: x, Set: set, Reason: reason}
		}
	}
	return s.wait
}

// awaitControl returns until when a last attempt should wait for other traffic to show whether the origin works, and through which exit.
func (s *search) awaitControl() instant {
	const maxArrivalGap = 250 * time.Millisecond
	o, f := s.origin, s.LastFailure
	if f == nil || s.Hedge || s.CanRetry || o.controlAt > f.Began || o.Breaker.IsOpen() || o.LastSuccess != 0 && o.Breaker.missedSuccesses < 0.5 {
		return 0
	}
	limit := f.Ended.Add(min(max(maxSelectionDelay, o.Latency.For(s.Tunnel).UpperBound()), s.Policy.RequestTimeout/4))
	switch {
	case o.InFlight > 0:
		return min(limit, s.now.Add(pollInterval))
	case o.arrivalGap > maxArrivalGap || o.LastSuccess == 0:
		return 0
	}
	return min(limit, max(o.idleAt(0), f.Ended.Add(o.arrivalGap)))
}

// selectFromSets returns the choice of the first set that is good enough, or else the best of all.
// It returns a wait only if that is better than a fallback.
func (s *search) selectFromSets() (best Choice) {
	for i, set := range s.Sets {
		hasFallback := i < len(s.Sets)-1
		choice, attainable := s.selectFromSet(set, hasFallback)
		if hasFallback && !s.CanRetry {
			// The best of many unreliable pairs owes its estimate to luck.
			attainable = min(attainable, 1-s.origin.ensurePool(set.Subset.Pool).failureRate/2)
			choice.estimate = min(choice.estimate, attainable)
		}
		if choice.Exit != nil && choice.estimate >= best.estimate {
			if best = choice; i > 0 && !isExploration(choice.Reason) {
				best.Reason = api.PickFallback
			}
		}
		// A request waits for its own pool for half of its time.
		fallbackAt := s.WaitingSince.Add(min(s.Deadline.Sub(s.WaitingSince), time.Minute) / 2)
		switch isGoodEnough := attainable >= s.required || isExploration(choice.Reason) || choice.Reason == api.PickEarlyProbe; {
		case !hasFallback, isGoodEnough && choice.Exit != nil:
			return best
		case isGoodEnough && !s.Hedge && (s.wait.Busy && s.now < fallbackAt || s.wait.RetryAt != 0 && s.wait.RetryAt < fallbackAt):
			s.waitUntil(fallbackAt)
			return s.wait
		}
		set.probes.isBypassed = set.probes.isBypassed || !s.IsRetry
	}
	return best
}

// selectFromSet returns the choice within one set, and the best success probability that waiting for it could give.
func (s *search) selectFromSet(set *CandidateSet, hasFallback bool) (choice Choice, attainable float64) {
	if s.exploit {
		return s.selectBest(set)
	}
	if choice = s.selectExploration(set, hasFallback); choice.Exit != nil {
		return choice, choice.estimate
	}
	for _, q := range set.rotation {
		if choice, attainable = s.takeTurn(set, q); choice.Exit != nil && (!hasFallback || attainable >= s.required) {
			return choice, attainable
		}
	}
	return s.selectBest(set)
}

// takeTurn is round-robin with probability matching: a pair takes its turn with the probability that it is about as good as the best.
func (s *search) takeTurn(set *CandidateSet, q *pairQueue) (choice Choice, attainable float64) {
	const nearlyCertain, minSpeed = 0.95, 0.3
	for index, p := range q.scan {
		if !s.isEligible(set, p.Exit) || s.checkAvailable(p.Exit, p) != 0 || s.isDisfavored(p.Exit) || p.pendingCount > 0 && p.Exit.KeepsAddress() {
			continue
		}
		b, speed := p.computeBelief(s.now), s.relativeSpeed(p)
		rate, share := b.successProbability(), speed*max(speed, minSpeed)
		if rate < nearlyCertain && !p.inconclusive {
			if attainable == 0 {
				attainable = set.findBestRate()
			}
			// A pair that may be blocked gets its retest, if it was as good as the best before.
			if p.awaitsRetest {
				b.setBlocked(0)
			}
			share *= matchingGain * b.probabilityAbove(attainable-matchingMargin)
		}
		if share >= 1 || set.randomFloat() < share {
			set.rotateQueue(q, index)
			return Choice{Exit: p.Exit, Set: set, Reason: api.PickRoundRobin, estimate: rate}, max(rate, attainable)
		}
	}
	return Choice{}, 0
}

// findBestRate returns the highest success rate among the recent and the next pairs.
func (set *CandidateSet) findBestRate() (bestRate float64) {
	for _, p := range set.recent {
		if p != nil && p.IsHealthy() {
			bestRate = max(bestRate, p.belief.successProbability())
		}
	}
	for p := range set.scanRotation {
		bestRate = max(bestRate, p.belief.successProbability())
	}
	return bestRate
}

// selectBest returns the available exit with the highest score in a bounded sample. It returns none if a short wait is likely to give a better one.
func (s *search) selectBest(set *CandidateSet) (best Choice, attainable float64) {
	const thoroughSteps, scansPerWait = 4096, 4
	consider := func(p *Pair) (availableAt instant) {
		if p == nil || p.IsDropped || p.IsEjected(s.now) || !s.isEligible(set, p.Exit) {
			return outcome.MaxInstant
		}
		estimate := s.origin.Predict(p, s.now).Predicted
		if availableAt = s.checkAvailable(p.Exit, p); availableAt == outcome.MaxInstant || availableAt < s.Deadline {
			attainable = max(attainable, estimate)
		}
		if availableAt == 0 {
			best.keepBetter(s.scoreExit(set, p.Exit, p, estimate), tieMargin)
		}
		return availableAt
	}
	for _, q := range set.rotation {
		// If nothing is available, the next pick starts at the pair that is due first, or past all if none is due soon.
		skipCount, dueAt, isDueSoon := 0, s.now.Add(time.Second), false
		for index, p := range q.scan {
			if availableAt := consider(p); availableAt < dueAt {
				skipCount, dueAt, isDueSoon = index, availableAt, true
			} else if !isDueSoon {
				skipCount = index + 1
			}
			if best.score >= 1-2*tieMargin {
				break
			}
		}
		if !isDueSoon && skipCount < q.Len() && q.Len() > scanLimit {
			// The pairs beyond the scan are due at similar times, so a long rate limit needs few scans.
			wait := max(s.wait.RetryAt.Sub(s.now), 0) / time.Duration(scansPerWait*(1+q.Len()/scanLimit))
			s.waitUntil(s.now.Add(min(max(wait, pollInterval/10), time.Second)))
		}
		set.rotateQueue(q, skipCount*toCount(best.Exit == nil))
	}
	for _, p := range set.recent {
		consider(p)
	}
	consider(s.origin.pairs[s.Freed]) // In a large pool that is full, the one free permit is beyond the scan.
	if best.score < lastAttemptMin || s.LastFailure != nil && set.hasSourcePrices() {
		isThorough := best.Exit == nil && (!s.wait.ShouldWait() || set.missCount < len(set.Subset.Exits))
		if other := s.findOutOfRotation(set, max(2*scanLimit, thoroughSteps*toCount(isThorough)), false); other.Exit != nil {
			attainable = max(attainable, other.estimate)
			best.keepBetter(other, tieMargin)
		}
	}
	if set.Subset.ResumeAt > s.now {
		s.waitUntil(set.Subset.ResumeAt)
	}
	switch waitEnd := s.WaitingSince.Add(min(maxSelectionDelay, s.Deadline.Sub(s.WaitingSince)/2)); {
	case best.Exit == nil, best.estimate < attainable/2 && (s.Hedge || s.wait.Limited && !s.CanRetry):
		return Choice{}, attainable
	case !s.Hedge && s.wait.ShouldWait() && s.now < waitEnd && best.estimate < attainable-(1-s.required)/2:
		s.waitUntil(waitEnd)
		return Choice{}, attainable
	}
	return best, attainable
}
