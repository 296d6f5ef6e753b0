package ratelimit

import (
	"cmp"
	"math"
	"math/bits"

	"github.com/exitvane/exitvane/internal/exit"
)

// canary tracks the address that runs a few requests ahead of the others, so that it meets a quota first and alone.
type canary struct {
	address     *address
	appointedAt instant
	// credit is the number of requests that it is owed.
	credit float64
	// sequence counts the origin's requests. The mean number of them between two uses of an address is poolSize.
	sequence, reuseCount int
	poolSize             float64
	// The present period began at periodAt, and ends at the sequence periodEnd, which is 0 before the head start.
	periodAt  instant
	periodEnd int
	// Each address has had about steadyRate requests a second for steadyCount periods.
	steadyRate  float64
	steadyCount uint
}

// Canary names the exit that should get the next request.
type Canary struct {
	Exit exit.ID
	// Due is set if it should. Recheck is set if it was blocked, so the request must be one that can be retried.
	Due, Recheck bool
	// Avoid is set if it had the last request and no search needs it, so that successive requests still change exits.
	Avoid bool
}

// Canary returns the exit that is owed the next request.
func (l *Limiter) Canary(now instant) Canary {
	c := &l.canary
	if !l.isLearning() {
		return Canary{}
	} else if a := l.findRecheck(now); a != nil {
		return Canary{Exit: a.exit.ID, Due: true, Recheck: a.blockCount > 0 || l.findBannedMeter(a) != nil}
	} else if c.address == nil || c.address.blockCount > 0 {
		return Canary{}
	}
	turn := Canary{Exit: c.address.exit.ID, Due: c.credit >= 1}
	switch q := l.quota; {
	case q != nil:
		// Without a window the followers will run out, so its search does not wait for that.
		turn.Due = turn.Due || !q.hasWindow || l.wasSaturated(max(params.pollInterval, q.followerInterval), now)
	case l.isCanaryNeeded():
		turn.Due = turn.Due || l.wasSaturated(params.pollInterval, now)
	case c.periodEnd != 0 && c.address.sequence == c.sequence:
		turn.Due, turn.Avoid = false, true
	}
	return turn
}

// isCanaryNeeded reports whether the followers' limits depend on the canary.
func (l *Limiter) isCanaryNeeded() bool {
	return l.quota != nil || l.suspicion != nil && l.suspicion.isVerified
}

// countCanaryTurn gives the canary its credit for a request through an address.
func (l *Limiter) countCanaryTurn(a *address, r *Request, now instant) {
	const maxSampleCount = 64
	c := &l.canary
	if a == c.address {
		if c.credit = max(c.credit-1, -params.maxHeadStart); a.exit.Pinned {
			l.appointCanary(now)
		}
	}
	if r.Sticky || c.address != nil && a.exit.Pool != c.address.exit.Pool {
		return
	}
	previous := a.sequence
	if c.sequence++; previous != 0 {
		c.reuseCount = min(c.reuseCount+1, maxSampleCount)
		c.poolSize += (float64(c.sequence-previous) - c.poolSize) / max(float64(c.reuseCount), min(c.poolSize, float64(c.sequence)/4))
	}
	// The first addresses to be reused are those of retries, which say little about the pool.
	if a.sequence = c.sequence; previous == 0 || c.address == nil || c.poolSize < params.minCanaryPool || c.reuseCount < min(len(l.addresses)/2, maxSampleCount/4) {
		return
	}
	if c.periodEnd == 0 && c.reuseCount < maxSampleCount {
		c.poolSize = max(c.poolSize, float64(c.sequence-c.reuseCount))
	}
	if c.credit = min(c.credit+1/c.poolSize, params.maxHeadStart); c.sequence >= c.periodEnd {
		l.beginLeadPeriod(now)
	}
}

// refundTurn takes back a request that was not served, so that the canary keeps its lead in served requests.
func (c *canary) refundTurn(a *address) {
	if c.credit -= 1 / max(c.poolSize, 1); a == c.address {
		c.credit++
	}
}

// beginLeadPeriod renews the canary's lead. A steady rate that has been served for a time can exceed only quotas
// with longer windows, so the lead is renewed after 1, 3, 7 and so on periods, and whenever the rate changes.
func (l *Limiter) beginLeadPeriod(now instant) {
	const steadyTolerance, minPeriodSeconds = 0.1, 5
	c, lead := &l.canary, 1.0
	rate := l.getDemand(c.periodAt, now) / c.poolSize
	if c.periodEnd == 0 {
		// At a high rate the canary must be ahead by the time that a counter may lag.
		// After a suspicion that was passed, that head start itself may have been over a quota.
		if c.credit = 0; l.passed == nil {
			lead = min(max(params.headStartTime*rate, lead), params.maxHeadStart)
		}
		if l.reportedAt != 0 {
			lead += params.opaqueHeadStart
		}
	}
	if c.periodEnd == 0 || math.Abs(rate-c.steadyRate) > steadyTolerance*c.steadyRate {
		c.steadyRate, c.steadyCount = rate, 0
	}
	c.periodAt, c.periodEnd, c.steadyCount = now, c.sequence+int(max(params.leadPeriod, minPeriodSeconds*rate)*c.poolSize), c.steadyCount+1
	// An origin that shows its limit by other means needs no canary, and one that blocks at random would hide its ban.
	if bits.OnesCount(c.steadyCount) == 1 && !l.noise.isHigh() && l.getSource(now) == "" && l.throttle.rate.get(now)+l.getExitRate(now) == 0 {
		// A network's count varies by as much as it has members, so each of them adds a request to its lead.
		if c.credit += lead; l.suspicion == nil {
			l.recheckSiblings(c.address.meters[len(c.address.meters)-1], c.address)
		}
	}
}

func (a *address) canBeCanary(now instant) bool {
	return a.isWorking() && !a.exit.Pinned && !a.exit.Ephemeral && !a.isUnreliable && a.skippedUntil <= now && !a.meters[len(a.meters)-1].isPersistent
}

// considerCanary makes an address that was just served the canary, if there is none.
// In a cluster the lowest key wins, since the nodes must agree for the canary to be ahead.
func (l *Limiter) considerCanary(a *address, now instant) {
	current := l.canary.address
	if a == current && a.isUnreliable && !l.isCanaryNeeded() {
		l.setCanary(nil, now)
	}
	isBetter := current == nil || l.nodeCount > 1 && a.key < current.key && !l.isCanaryNeeded() ||
		now.Sub(current.lastStartAt) > params.recoveryTimeout && a.exit.Pool != current.exit.Pool
	if isBetter && a.canBeCanary(now) {
		l.setCanary(a, now)
	}
}

// appointCanary replaces the canary with the address that is nearest to the limit.
func (l *Limiter) appointCanary(now instant) {
	level, since, maxCount := addressLevel, now.Add(-params.demandSpan), math.MaxInt/4
	q, u := l.quota, l.suspicion
	if u != nil {
		// A canary that is served before it is blocked shows that there is no outage.
		level, since, maxCount = u.suspect.level, u.since, u.safeCount
	} else if q != nil {
		if level, since = q.level, now.Add(-l.getLongestWindow()); !q.hasWindow && q.status == StatusInferred {
			maxCount = q.safeCount // An address beyond it may have a ban that has not shown yet.
		}
	}
	var best *address
	bestCount := 0
	for _, a := range l.addresses {
		m, count := a.getMeter(level), 0
		if m == nil || !a.canBeCanary(now) {
			continue
		} else if l.nodeCount == 1 {
			count = m.log.countSince(max(since, m.recoveredAt))
			if count = min(count, 2*maxCount-count); q != nil && !q.hasWindow {
				// The turns that it must wait for a recent burst delay its trial as much as missing requests do.
				count -= int(max(m.log.getNextStart(q.canaryInterval, q.lookback, 1, now), now).Sub(now) / max(q.canaryInterval, 1))
			} else if u != nil && a.servedAt > u.blockedAt {
				count += 2 * getTolerance(u.count) // No wave has hit it.
			}
		}
		if best == nil || cmp.Or(cmp.Compare(count, bestCount), cmp.Compare(best.key, a.key)) > 0 {
			best, bestCount = a, count
		}
	}
	l.setCanary(best, now)
}

func (l *Limiter) setCanary(a *address, now instant) {
	c := &l.canary
	if c.address, c.appointedAt, c.credit, c.periodEnd = a, now, 0, 0; l.quota != nil {
		l.planQuota(now)
	}
}

// SkipCanary reports that the exit that Canary named is down, disabled or removed.
func (l *Limiter) SkipCanary(now instant) {
	if a := l.findRecheck(now); a != nil {
		a.skippedUntil = now.Add(params.demandSpan)
	} else if a := l.canary.address; a != nil {
		a.skippedUntil = now.Add(params.demandSpan)
		l.appointCanary(now)
	}
}

// replaceIdleCanary replaces a canary that the waiting requests cannot use, as it is in another pool or has no tunnel.
func (l *Limiter) replaceIdleCanary(now instant) {
	a, since := l.canary.address, now.Add(-params.canaryIdleTimeout)
	if max(l.saturatedSince, l.canary.appointedAt) > since {
		return
	} else if a == nil {
		l.appointCanary(now)
	} else if a.inFlight == 0 && a.lastStartAt < since && l.ExitDelay(&a.exit, &Request{Policy: l.policy}, since).IsZero() {
		a.skippedUntil = now.Add(params.recoveryTimeout)
		l.appointCanary(now)
	}
}
