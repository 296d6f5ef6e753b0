package ratelimit

import (
	"math"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/policy"
)

// A learnedQuota is a confirmed quota, and the spacing that its posterior implies.
type learnedQuota struct {
	posterior posterior
	level     int
	// The ban that found it came with status, after count requests from since on, blockedInterval apart.
	since            instant
	count, safeCount int
	status           int
	blockedInterval  time.Duration
	// shorter holds the quotas with shorter windows that were found before it, for all nodes together.
	shorter []policy.Quota
	// imported is the record that it was loaded from, until it changes.
	imported *LimitRecord

	// Spacing applies to the last lookback requests of a meter.
	lookback int
	// followerInterval is safe by itself, and guardedInterval while the canary is ahead and working.
	followerInterval, guardedInterval, canaryInterval time.Duration
	// failedInterval is the longest at which a canary was banned.
	failedInterval time.Duration
	// hasWindow is set once the origin's counter is known to reset, and isSettled if no faster rate is worth a trial.
	hasWindow, isSettled bool
	// plannedTotal is the canary's request count at the last update.
	plannedTotal int

	// A retest tries a rate that the posterior rules out, in case the origin has raised its limit.
	retestAt, retestingSince instant
	retestBackoff            time.Duration
}

func (l *Limiter) addQuotaDelay(d *Delay, q *learnedQuota, m *meter, now instant) {
	for _, quota := range q.shorter {
		d.extend(l.getQuotaStart(m.log, quota, now), api.AtQuota, now)
	}
	c, interval, burst := l.canary.address, q.followerInterval, 0
	// A follower's own run may have begun a little before that of the first ban.
	since := q.since.Add(-time.Duration(q.count) * q.blockedInterval / 4)
	switch {
	case m == c.getMeter(q.level):
		interval = q.canaryInterval
	case (!q.hasWindow || !q.isSettled && q.imported == nil) && m.log.countSince(since) < q.safeCount:
		return // Until the rate is settled, it may use the rest of its first count at once.
	case c != nil && c.blockCount == 0:
		interval = q.guardedInterval
	}
	if q.hasWindow && !l.wasSaturated(time.Duration(q.lookback)*interval, now) {
		burst = q.safeCount / 2
	}
	if d.extend(m.log.getNextStart(interval, q.lookback, burst, now), api.AtQuota, now) {
		d.Provisional = !q.isSettled
	}
}

// confirmQuota turns a suspicion into the quota.
func (l *Limiter) confirmQuota(u *suspicion, now instant) {
	const maxShorterCount = 2
	q := &learnedQuota{
		posterior: newPosterior(u.traces, u.blockedAt.Sub(u.since)), level: u.suspect.level,
		since: u.since, count: u.count, safeCount: u.safeCount, status: u.banned[len(u.banned)-1].status, blockedInterval: u.getInterval(),
	}
	if len(q.posterior) == 0 {
		return
	}
	if p := l.quota; p != nil && p.hasWindow && p.level == q.level && p.lookback < q.count {
		q.shorter = append(p.shorter, policy.Quota{Count: p.lookback * l.nodeCount, Window: time.Duration(p.lookback) * p.guardedInterval})
		q.shorter = q.shorter[max(0, len(q.shorter)-maxShorterCount):]
	}
	// A canary that went beyond the first ban's count has shown that the counter resets.
	q.hasWindow = u.wasPassed
	for _, m := range u.banned {
		l.beginBan(m)
	}
	l.quota = q
	q.raiseSafeCount()
	l.planQuota(now)
	l.raiseLimitEvent(now)
}

// raiseSafeCount lets the followers use as much of the count as the posterior allows.
func (q *learnedQuota) raiseSafeCount() {
	margin := 1
	if q.status == StatusInferred { // Counts inside tunnels are not exact, and block probes add to them.
		margin += getTolerance(q.count)
	}
	q.safeCount = max(q.safeCount, min(q.posterior.getSafeCount(params.followerRisk), q.count)-margin)
}

// recordQuotaBan updates the quota with a persistent run of blocks. It reports whether the quota predicted that.
func (l *Limiter) recordQuotaBan(m *meter, now instant) (isExpected bool) {
	const minExpectedProbability = 0.1
	q, canary := l.quota, l.canary.address.getMeter(m.level)
	switch {
	case m.status != q.status && q.status != 0:
		return false
	case m == canary && q.retestingSince != 0:
		isExpected = true
	case m != canary && (q.guardedInterval < q.followerInterval || q.isSettled && canary != nil && canary.servedAt > m.firstBlockAt):
		return false // The canary has survived more.
	default:
		atLimit, justReached := q.posterior.addBan(newTrace(m))
		if atLimit == 0 {
			return false
		}
		if q.raiseSafeCount(); m == canary && m.firstBlockAt >= l.canary.appointedAt {
			q.failedInterval = max(q.failedInterval, q.canaryInterval)
		}
		// After a long run, the ban may also be that of a second, longer window.
		isExpected = justReached >= minExpectedProbability || !q.isSettled || m.log.countSince(max(q.since, m.recoveredAt)) <= 2*q.count
	}
	l.beginBan(m)
	l.scheduleRetest(now)
	l.reviseQuota(now)
	return isExpected
}

func (l *Limiter) recordCanarySuccess(m *meter, now instant) {
	// A retest lasts long enough to span a whole fixed window. The posterior is updated this often in each window.
	const retestWindowCount, updatesPerWindow, minFit = 2.5, 16, 1e-3
	q, total := l.quota, m.log.getTotal()
	if q.retestingSince != 0 {
		if count := int(retestWindowCount*params.retestStep*float64(q.lookback)) + 1; m.log.countSince(q.retestingSince) > count {
			achieved := max(m.log.getLastTime().Sub(m.log.getTimeOf(total-count))/time.Duration(count), q.canaryInterval)
			mode := q.posterior.findMode(q.guardedInterval)
			q.posterior = posterior{newKnownHypothesis(max(mode.getCount(), float64(mode.window)/float64(achieved)), mode.window, mode.lag, 1)}
			q.retestAt, q.retestingSince, q.retestBackoff, q.failedInterval = now, 0, 0, 0
			l.reviseQuota(now)
		}
		return
	}
	if change := total - q.plannedTotal; change >= 0 && change < q.lookback/updatesPerWindow {
		return
	}
	if q.plannedTotal = total; q.posterior.addSurvival(m) < minFit {
		l.dropQuota()
		l.raiseLimitEvent(now)
		return
	}
	hadWindow, interval := q.hasWindow, q.guardedInterval
	q.hasWindow = hadWindow || m.log.countBetween(max(q.since, m.recoveredAt), m.servedAt.Add(-params.counterLag)) > q.count+1
	if l.planQuota(now); q.hasWindow != hadWindow {
		q.imported = nil
		l.raiseLimitEvent(now)
	} else if math.Abs(float64(q.guardedInterval)/float64(interval)-1) > params.spacingMargin-1 {
		q.imported, l.revisedAt = nil, now
	}
}

func (l *Limiter) dropQuota() {
	for _, m := range l.bans.meters {
		m.blockRun = blockRun{}
	}
	l.quota, l.suspicion, l.bans.meters = nil, nil, nil
}

// reviseQuota marks the stored record as changed, and plans again.
func (l *Limiter) reviseQuota(now instant) {
	l.quota.imported, l.revisedAt = nil, now
	l.planQuota(now)
}

// planQuota derives the spacing of canary and followers from the posterior.
func (l *Limiter) planQuota(now instant) {
	// Below smallPoolSize addresses, the followers' risk shrinks in proportion.
	const minWeight, smallPoolSize, maxCaution, maxUncertainty = 0.002, 8, 1.6, 2.5
	q, p, poolSize := l.quota, l.quota.posterior, l.countWorkingMeters(l.quota.level)
	q.lookback = 1
	for i := range p {
		if p[i].weight > minWeight {
			q.lookback = max(q.lookback, int(math.Ceil(p[i].getCount())))
		}
	}
	q.followerInterval = p.getSafeInterval(params.followerRisk)
	if q.guardedInterval = q.followerInterval; !q.hasWindow {
		if q.canaryInterval <= q.failedInterval || p.getSafeInterval(0.98) > q.canaryInterval {
			q.canaryInterval = l.chooseWindowTrial(poolSize)
		}
		return
	}
	// Whatever the posterior says, a rate that has failed is not tried again.
	shortest := scaleDuration(q.failedInterval, params.canaryLead)
	likely := max(p.getSafeInterval(params.guardedRisk*min(poolSize/smallPoolSize, 1)), shortest)
	trial := l.chooseRateTrial(likely, max(shortest, scaleDuration(likely, 1/params.maxTrialGain)), poolSize)
	// A faster trial would leave open whether the present one is only filling a large bucket.
	isUncertain := q.canaryInterval > q.failedInterval && q.followerInterval > scaleDuration(q.canaryInterval, maxUncertainty)
	if isUncertain {
		trial = max(trial, q.canaryInterval)
		likely = max(likely, scaleDuration(trial, params.canaryLead))
	}
	q.isSettled, q.canaryInterval = likely < scaleDuration(trial, params.canaryLead), likely
	if isUncertain || l.wasSaturated(time.Duration(q.lookback)*likely, now) {
		if q.canaryInterval = trial; q.retestAt == 0 {
			l.scheduleRetest(now)
		} else if q.isSettled && now >= q.retestAt && q.retestingSince == 0 {
			q.retestingSince = now
		}
	}
	if q.retestingSince != 0 {
		q.canaryInterval = scaleDuration(likely, 1/params.retestStep)
	}
	// Followers stay a little behind the canary, even where the posterior is certain.
	q.followerInterval = min(max(q.followerInterval, scaleDuration(likely, params.spacingMargin)), scaleDuration(likely, maxCaution))
	q.guardedInterval = q.followerInterval
	if c := l.canary.address.getMeter(q.level); c != nil && c.log.countBetween(l.canary.appointedAt, c.servedAt.Add(-params.counterLag)) >= getTolerance(q.lookback) {
		lead := params.canaryLead
		if q.status == StatusInferred {
			lead += params.opaqueLead / float64(q.lookback)
		}
		q.guardedInterval = min(q.followerInterval, max(likely, scaleDuration(q.canaryInterval, lead)))
	}
}

// chooseWindowTrial returns the canary's interval while the window is unknown. One that is too short costs a ban, and one
// that is too long costs time. So a trial passes with a probability of 1/n while the search can afford n more bans.
func (l *Limiter) chooseWindowTrial(poolSize float64) time.Duration {
	const minProbability, maxProbability, maxFactor, timeCost = 0.15, 0.6, 1.3, 0.2
	p, bannedCount := l.quota.posterior, float64(len(l.bans.meters))
	affordableCount := min(max(params.searchBanShare*(poolSize+bannedCount)-bannedCount, 1/maxProbability), 1/minProbability)
	shortest := max(p.getSafeInterval(1-1/affordableCount), scaleDuration(l.quota.failedInterval, maxFactor))
	// A slightly longer interval may be much likelier to pass.
	best, _ := p.findBest(func(h *hypothesis, probability float64) float64 {
		if factor := float64(h.getInterval()) / float64(shortest); factor <= maxFactor {
			return probability - timeCost*math.Log(max(factor, 1))
		}
		return math.Inf(-1)
	})
	return max(best.getInterval(), shortest)
}

// chooseRateTrial returns the interval, of at least shortest, with the highest expected gain over current, or current if none gains.
func (l *Limiter) chooseRateTrial(current, shortest time.Duration, poolSize float64) time.Duration {
	// A ban loses one meter's throughput, or less if it is short. One of unknown length may not cost the last canary and follower.
	const horizonWindows, minCost, reservedCount = 10, 0.1, 2
	q, cost, excluded := l.quota, 1/max(poolSize-reservedCount, 0.1), 0.0
	if horizon := horizonWindows * time.Duration(q.lookback) * q.followerInterval; l.bans.upperBound > 0 {
		cost = min(cost, 1) * min(max(float64(l.bans.upperBound)/float64(horizon), minCost), 1)
	}
	best, gain := q.posterior.findBest(func(h *hypothesis, probability float64) float64 {
		if h.getInterval() <= q.failedInterval {
			excluded = probability
		}
		return (probability-excluded)*(float64(current)/float64(max(h.getInterval(), shortest))-1) - (1-probability+excluded)*cost
	})
	if gain <= 0 {
		return current
	}
	return max(best.getInterval(), shortest)
}

// scheduleRetest ends a retest, and sets the next so late that retests keep few meters banned.
func (l *Limiter) scheduleRetest(now instant) {
	const minWindowCount, minBackoff, maxBackoff = 10, 2 * time.Minute, 2 * time.Hour
	q := l.quota
	affordable := scaleDuration(max(l.bans.upperBound, 2*l.bans.lowerBound), 1/(params.retestBanShare*l.countWorkingMeters(q.level)))
	if q.retestingSince != 0 {
		q.retestBackoff = min(2*q.retestBackoff, maxBackoff)
	}
	window := time.Duration(q.lookback) * q.posterior.getSafeInterval(params.guardedRisk)
	q.retestBackoff = max(q.retestBackoff, affordable, minWindowCount*window, minBackoff)
	q.retestAt, q.retestingSince = now.Add(q.retestBackoff), 0
}
