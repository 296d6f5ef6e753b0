package ratelimit

import (
	"cmp"
	"math"
	"math/bits"
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// thresholds finds the limits on one address that reject the excess without a ban:
// its concurrency and its rate. Each shows as a load above which blocks are much more
// frequent. A block counts only once its address has worked again, so bans never do.
type thresholds struct {
	byConcurrency, byRate histogram
	// firstUseStatus is that of the last block of an address that had sent nothing. No rate explains such a status.
	firstUseStatus int
	// blockRowCount counts the origin's blocks since its last success.
	blockRowCount int

	// concurrency is the limit, or 0. From retestAt on, the canary may have one more attempt open.
	concurrency   int
	retestAt      instant
	retestBackoff time.Duration

	// rate is that of each address, which the origin enforces with rateStatus.
	rate       adaptiveRate
	rateStatus int
}

// A histogram counts recent outcomes by load, lowest first.
type histogram [24]counts

type counts struct{ served, blocked float32 }

func (c counts) getBlockedShare() float64 { return float64(c.blocked / max(c.served+c.blocked, 1)) }

// getLogLikelihood returns that of the outcomes at their own share of blocks.
func (c counts) getLogLikelihood() (sum float64) {
	for _, count := range [2]float32{c.served, c.blocked} {
		if count > 0 {
			sum += float64(count) * math.Log(float64(count/(c.served+c.blocked)))
		}
	}
	return sum
}

// add decays each bucket by itself, so the evidence above an enforced limit stays.
func (h *histogram) add(bucket int, isServed bool) {
	const memory = 64 // outcomes
	c := &h[min(bucket, len(h)-1)]
	if c.served+c.blocked >= memory {
		*c = counts{c.served / 2, c.blocked / 2}
	}
	if isServed {
		c.served++
	} else {
		c.blocked++
	}
}

// findThreshold returns the lowest bucket from which blocks are frequent, and the log-likelihood ratio for that, or 0.
func (h *histogram) findThreshold() (bucket int, evidence float64) {
	const minShare, minRatio = 0.2, 4
	var all, below counts
	for _, c := range h {
		all = counts{all.served + c.served, all.blocked + c.blocked}
	}
	for i, c := range h {
		above := counts{all.served - below.served, all.blocked - below.blocked}
		if above.getBlockedShare() >= max(minShare, minRatio*below.getBlockedShare()) {
			if ratio := below.getLogLikelihood() + above.getLogLikelihood() - all.getLogLikelihood(); ratio > evidence {
				bucket, evidence = i, ratio
			}
		}
		below = counts{below.served + c.served, below.blocked + c.blocked}
	}
	return bucket, evidence
}

// Rate buckets are half an octave wide, from longestGap down.
const longestGap = 16 * time.Second

func getRateBucket(gap time.Duration) int {
	ratio := longestGap.Seconds() / max(gap, time.Millisecond).Seconds()
	return max(bits.Len64(uint64(ratio*ratio))-1, 0)
}

// A blockHistory holds the loads of an address's blocks since its last success.
type blockHistory struct {
	pending []loadSample
	// The last ended at lastAt. Its concurrency may have caused it, unless that is 0.
	lastAt      instant
	concurrency int
}

// A loadSample holds the buckets of an attempt's load.
type loadSample struct{ concurrency, rate int }

func (l *Limiter) ensureThresholds() *thresholds {
	if l.threshold == nil {
		l.threshold = &thresholds{}
	}
	return l.threshold
}

// getLearnedRate returns the learned rate of each address, or 0.
func (l *Limiter) getLearnedRate(now instant) float64 {
	if l.threshold == nil {
		return 0
	}
	return l.threshold.rate.get(now)
}

func (l *Limiter) recordThresholdSuccess(attempt *Attempt, now instant) {
	t, blocks := l.ensureThresholds(), &attempt.address.blocks
	t.blockRowCount, t.rate.successCount = 0, t.rate.successCount+1
	t.byConcurrency.add(attempt.concurrency-1, true)
	t.byRate.add(getRateBucket(attempt.gap), true)
	for _, sample := range blocks.pending {
		if now.Sub(blocks.lastAt) <= params.recoveryTimeout {
			t.byConcurrency.add(sample.concurrency, false)
			t.byRate.add(sample.rate, false)
		}
	}
	if len(blocks.pending) > 0 || t.concurrency > 0 && attempt.concurrency > t.concurrency {
		blocks.pending = nil
		l.updateConcurrency(now)
	}
}

func (l *Limiter) updateConcurrency(now instant) {
	// Close requests also overlap, so the rate has to explain the blocks clearly better.
	const ratePreference, firstRetestDelay = 0.7, 30 * time.Second
	t := l.threshold
	limit, evidence := t.byConcurrency.findThreshold()
	required := params.thresholdEvidence
	if t.concurrency > 0 {
		required /= 2
	} else if _, rateEvidence := t.byRate.findThreshold(); rateEvidence > 0 {
		required = max(required, ratePreference*rateEvidence)
	}
	if evidence < required || l.policy.ExitConcurrent != policy.Learned {
		limit = 0
	}
	if limit == t.concurrency {
		return
	}
	t.concurrency, t.retestAt, t.retestBackoff = limit, now, firstRetestDelay
	if limit > 0 {
		t.rate = adaptiveRate{}
		l.discardEvidence()
	}
	l.raiseLimitEvent(now)
}

// getConcurrencyLimit returns how many attempts an address may have open on this node.
func (l *Limiter) getConcurrencyLimit(a *address, pol *policy.Policy, now instant) int {
	// After a block an address stays below that concurrency for this long, while evidence is gathered.
	const cautionTime = 2 * time.Second
	switch t := l.threshold; {
	case pol.ExitConcurrent != policy.Learned:
		return pol.ExitConcurrent / l.nodeCount
	case t != nil && t.concurrency > 0 && a == l.canary.address && now >= t.retestAt:
		return t.concurrency + 1
	case t != nil && t.concurrency > 0:
		return t.concurrency
	case a.blocks.concurrency > 0 && now.Sub(a.blocks.lastAt) < cautionTime:
		return a.blocks.concurrency - 1
	}
	return policy.Unlimited
}

// explainByThreshold records a block, and returns the probability that the address's concurrency or rate caused it.
func (l *Limiter) explainByThreshold(attempt *Attempt, out *Outcome, now instant) Explanation {
	// A row of more than maxRowCount blocks may be an outage. A concurrency that was served minProvenCount times is an unlikely cause.
	const maxPendingCount, maxRowCount, minProvenCount, maxRetestBackoff, priorProbability = 4, 8, 12, time.Hour, 0.7
	t, a := l.ensureThresholds(), attempt.address
	// Attempts can overtake each other, so one that started later may have taken this one's place.
	concurrency, previous := max(attempt.concurrency, a.openCount), a.blocks
	if t.blockRowCount++; attempt.gap > time.Hour && concurrency == 1 && !out.Repeated {
		t.firstUseStatus = out.Status
	}
	if !out.Repeated && len(previous.pending) < maxPendingCount && (t.blockRowCount <= maxRowCount || concurrency > 1 && out.Status != outcome.TooManyRequests) {
		a.blocks.pending = append(a.blocks.pending, loadSample{concurrency - 1, getRateBucket(attempt.gap)})
	}
	isUnproven := concurrency > 1 && t.byConcurrency[min(concurrency, len(t.byConcurrency))-1].served < minProvenCount
	if a.blocks.lastAt, a.blocks.concurrency = now, 0; isUnproven && out.Status != t.firstUseStatus && l.policy.ExitConcurrent == policy.Learned {
		a.blocks.concurrency = concurrency
	}
	switch {
	case t.concurrency > 0 && concurrency > t.concurrency:
		if now >= t.retestAt && a == l.canary.address {
			t.retestAt, t.retestBackoff = now.Add(t.retestBackoff), min(2*t.retestBackoff, maxRetestBackoff)
		}
	case len(previous.pending) < 2 && a.servedAt != 0 && l.explainByRate(attempt, out, previous.lastAt, now):
		if out.Status == outcome.TooManyRequests {
			a.throttleCount = 0
			return l.pauseAddress(attempt, out.RetryAfter, now)
		}
	case a.blocks.concurrency > 0 && a.inFlight > 0:
		return Explanation{Cause: AddressLimit, Probability: priorProbability}
	default:
		return Explanation{}
	}
	return Explanation{Cause: AddressLimit, Probability: 1}
}

// explainByRate reports whether the address's rate explains a block, and if so lowers the rate of every address.
// The address's previous block ended at previousAt.
func (l *Limiter) explainByRate(attempt *Attempt, out *Outcome, previousAt, now instant) bool {
	// A gap of idleIntervals intervals would have left room for the request.
	const minCount, idleIntervals = 2, 1.5
	t, log := l.threshold, attempt.address.log
	if t.rate.get(now) == 0 {
		bucket, evidence := t.byRate.findThreshold()
		if _, concurrencyEvidence := t.byConcurrency.findThreshold(); evidence < max(params.thresholdEvidence, concurrencyEvidence) ||
			getRateBucket(attempt.gap) < bucket || l.throttle.rate.get(now) > 0 || out.Repeated || out.Status == t.firstUseStatus {
			return false
		}
		// The threshold's gap is safe for a limit without a burst. With a burst, only a measurement tells the rate.
		rate := math.Exp2(float64(bucket)/2) / longestGap.Seconds()
		t.rate.decrease(cmp.Or(measureRate(log, cmp.Or(previousAt, now), minCount, now), rate), now)
		t.rateStatus = out.Status
		l.discardEvidence()
		return true
	}
	since, isIdle := t.rate.decreasedAt, attempt.gap > toInterval(t.rate.base/idleIntervals)
	if out.Status != t.rateStatus || attempt.startedAt < since {
		return out.Status == t.rateStatus
	} else if isIdle && !out.Repeated {
		t.rate.futileCount++
	}
	if t.rate.countFutileBlock(now) {
		t.rate, t.byRate = adaptiveRate{}, histogram{}
		return false
	} else if !isIdle && !out.Repeated && log.countBetween(since, attempt.startedAt) > 0 {
		t.rate.decrease(measureRate(log, since, 2*minCount, now), now)
	}
	return !isIdle
}
