package ratelimit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
)

// originThrottle handles 429s that apply to all exits together. They show by
// hitting addresses that are idle and have worked since the 429s began, or all addresses in a row.
type originThrottle struct {
	rate     adaptiveRate
	nextTurn instant
	// No request starts before pausedUntil. If pausedRoute is not 0, that holds for its requests only.
	pausedUntil instant
	pausedRoute Key
	backoff     time.Duration

	// accepted holds the outcomes that were no 429. Its rate was last measured at sampleAt.
	accepted   requestLog
	sampleAt   instant
	lastServed *address
	// The present episode has had episodeCount 429s, from episodeAt to lastAt.
	episodeAt, lastAt instant
	episodeCount      int
	// row holds the addresses with a 429 since the last success, and rowRoute their requests' route if they had only one.
	row      []*address
	rowRoute Key
	// keepsRow is set after a 429 that was reported from a tunnel: the next tunnel that opens is no success.
	keepsRow bool
	// idleHit is the last idle address to get a 429, at idleHitAt. freshHitAt is when an address got one at its first request.
	idleHit               *address
	idleHitAt, freshHitAt instant
	// Until backgroundUntil, backgroundShare of the responses are taken to be 429s at any rate.
	backgroundShare float64
	backgroundUntil instant
}

// An episode of 429s ends after this long without one.
const episodeTimeout = 30 * time.Second

func (t *originThrottle) recordSuccess(attempt *Attempt, isOpaque bool, now instant) {
	if !attempt.isReconstructed {
		t.accepted.add(now)
		t.rate.successCount++
	}
	if isOpaque && t.keepsRow {
		t.keepsRow = false
	} else {
		t.lastServed, t.row, t.backoff = attempt.address, t.row[:0], 0
	}
}

// explainThrottle handles a 429 that no other limit explains.
func (l *Limiter) explainThrottle(attempt *Attempt, out *Outcome, now instant) Explanation {
	const minSampleCount, slack, minRowProbability = 12, 0.05, 1e-5
	t, a := &l.throttle, attempt.address
	if t.keepsRow = attempt.isReconstructed; t.keepsRow {
		t.accepted.remove(t.accepted.getLastTime()) // Its tunnel was counted when it opened.
	}
	if now.Sub(max(t.lastAt, t.pausedUntil)) > episodeTimeout {
		t.episodeAt, t.episodeCount, t.sampleAt, t.row = now, 0, now, nil
	}
	if t.lastAt, t.episodeCount = now, t.episodeCount+1; a != nil {
		a.hitCount++
	}
	t.rate.best = max(t.rate.best, measureRate(t.accepted, t.episodeAt, minSampleCount, now))
	// A ban for volume says nothing about the other addresses.
	u := l.suspicion
	mayBeBan := a != nil && (a.isPersistent || u != nil && u.isVerified && a.servedAt > u.blockedAt && u.countRequests(&a.meter, now) >= u.safeCount)
	isForAll := !mayBeBan && t.extendRow(attempt)
	switch {
	case mayBeBan && t.rate.get(now) == 0, l.quota != nil && l.quota.status == out.Status && !isForAll:
	case attempt.startedAt < t.rate.decreasedAt && t.rate.base > 0:
		return Explanation{Cause: OriginRate, Probability: 1}
	// Behind a rotating gateway, 429s that were there from the start are those of single addresses.
	case a == nil && t.accepted.countUntil(t.episodeAt) < 2*minSampleCount:
		return Explanation{}
	case now < t.backgroundUntil && math.Pow(t.backgroundShare+slack, float64(len(t.row))) > minRowProbability:
		return Explanation{}
	case isForAll:
		l.pauseOrigin(out.RetryAfter, now)
		return Explanation{Cause: OriginRate, Probability: 1}
	case len(t.row) <= 2 && t.rate.countFutileBlock(now):
		t.rate, t.backgroundUntil = adaptiveRate{decreasedAt: now}, now.Add(params.rateLifetime)
		t.backgroundShare = float64(t.episodeCount) / float64(t.episodeCount+t.accepted.countSince(t.episodeAt))
		l.Events = append(l.Events, api.Event{Kind: api.OriginThrottled, Reason: api.ThrottleLifted})
		return Explanation{}
	case l.isOriginWide(attempt, now):
		l.slowOrigin(now)
		return Explanation{Cause: OriginRate, Probability: 1}
	}
	return l.pauseAddress(attempt, out.RetryAfter, now)
}

// pauseAddress pauses an attempt's address after a 429. Several in a row are a ban, which no rate explains.
func (l *Limiter) pauseAddress(attempt *Attempt, retryAfter time.Duration, now instant) Explanation {
	a, pol := attempt.address, l.policy
	if a == nil {
		return Explanation{}
	} else if attempt.startedAt >= a.pausedUntil || a.throttleCount == 0 {
		a.throttleCount++
	}
	backoff := min(scaleDuration(pol.Backoff.Base, math.Exp2(float64(min(a.throttleCount-1, 20)))), pol.Backoff.Cap)
	a.pausedUntil = max(a.pausedUntil, now.Add(min(cmp.Or(retryAfter, backoff), pol.LongestBan())))
	if a.throttleCount >= 2*pol.FailureThreshold-1 {
		return Explanation{Until: a.pausedUntil}
	}
	return Explanation{Cause: AddressLimit, Probability: 1, Until: a.pausedUntil}
}

// extendRow adds a 429 to those since the last success, and reports whether nothing gets through any more.
func (t *originThrottle) extendRow(attempt *Attempt) bool {
	// The short row must include the address that worked last.
	const longRow, shortRow = 8, 3
	if route := getRouteKey(attempt.credential, attempt.target); len(t.row) == 0 {
		t.rowRoute = route
	} else if t.rowRoute != route {
		t.rowRoute = 0
	}
	if a := attempt.address; len(t.row) < longRow && (a == nil || !slices.Contains(t.row, a)) {
		t.row = append(t.row, a)
	}
	return len(t.row) >= longRow || len(t.row) >= shortRow && len(t.accepted) > 0 && slices.Contains(t.row, t.lastServed)
}

// hasWorked reports whether an address with one 429 has been served since the 429s began. Any other may be banned.
func (t *originThrottle) hasWorked(a *address) bool {
	return a == nil || a.servedAt > t.episodeAt && a.hitCount == 1
}

// isOriginWide reports whether a 429 hit an address whose own load cannot explain it, and not for the first time.
func (l *Limiter) isOriginWide(attempt *Attempt, now instant) bool {
	const confirmationWindow = 5 * time.Second
	t, a := &l.throttle, attempt.address
	if a != nil && a.servedAt == 0 {
		t.freshHitAt = now
	}
	// Idle is well below the mean rate of an address. In a large pool only retries reuse an address, and never after a long gap.
	idleGap := toInterval(max(t.measureRecentRate(now)/(2*max(l.canary.poolSize, 1)), 1))
	isThrottled, isIdle := t.rate.get(now) > 0, attempt.gap == 0 || attempt.gap >= idleGap || now.Sub(t.freshHitAt) < time.Second
	if !t.hasWorked(a) || !isThrottled && !isIdle {
		return false
	}
	isConfirmed := now.Sub(t.idleHitAt) < confirmationWindow && (a == nil || a != t.idleHit)
	t.idleHit, t.idleHitAt = a, now
	return isConfirmed || isThrottled
}

// measureRecentRate returns the rate of the accepted requests of the last seconds, or of a longer time if those are few.
func (t *originThrottle) measureRecentRate(now instant) float64 {
	const minCount, fullCount, span, minSpan = 4, 24, 6 * time.Second, 100 * time.Millisecond
	log := t.accepted
	if count := log.countSince(now.Add(-span)); count >= fullCount {
		return log.getRate(log.getTimeOf(log.getTotal()-count+1), minSpan, now)
	} else if log.getTotal() >= minCount {
		return log.getRate(now.Add(-episodeTimeout), minSpan, now)
	}
	return 0
}

// slowOrigin lowers the origin's rate, and ends the pauses that its 429s put on single addresses.
func (l *Limiter) slowOrigin(now instant) {
	const minCount, recoveryTurns = 4, 3
	t := &l.throttle
	measured := measureRate(t.accepted, t.sampleAt, minCount, now)
	if measured > 0 {
		t.sampleAt = now
	}
	if t.rate.get(now) == 0 {
		measured = max(measured, params.blindDecrease*t.measureRecentRate(now))
	}
	// Without a success since the last decrease, another would have nothing to go by.
	if t.rate.get(now)+measured > 0 && (t.rate.successCount > 0 || t.rate.base == 0) && slices.ContainsFunc(t.row, t.hasWorked) {
		t.rate.decrease(measured, now)
		t.rate.base = max(t.rate.base, params.blindDecrease*measureRate(t.accepted, t.episodeAt, minCount, now))
		t.nextTurn = now.Add(min(recoveryTurns*toInterval(t.rate.base), time.Second))
	}
	for _, a := range append(t.row, t.idleHit) {
		if a != nil {
			a.pausedUntil, a.throttleCount = 0, 0
		}
	}
	l.discardEvidence()
	hold, until := l.Hold(now)
	l.Events = append(l.Events, api.Event{Kind: api.OriginThrottled, Reason: api.DescribeThrottle(hold), Until: until.Time()})
}

// pauseOrigin pauses all exits. If the 429s were for one credential and route, other requests go on.
func (l *Limiter) pauseOrigin(retryAfter time.Duration, now instant) {
	t, pol := &l.throttle, l.policy
	t.backoff = min(max(2*t.backoff, pol.Backoff.Base), pol.Backoff.Cap)
	if t.pausedUntil > now && t.pausedRoute != t.rowRoute {
		t.rowRoute = 0
	}
	t.pausedUntil, t.pausedRoute = now.Add(min(cmp.Or(retryAfter, t.backoff), pol.MaxQuarantine)), t.rowRoute
	isLifted := now < t.backgroundUntil && t.rate.get(now) == 0
	if l.slowOrigin(now); isLifted {
		t.rate = adaptiveRate{decreasedAt: now} // Where 429s come at any rate, a row of them measures none.
	}
	t.row = t.row[:0]
}
