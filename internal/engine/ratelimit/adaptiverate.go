package ratelimit

import "time"

// An adaptiveRate follows a limit that rejects the excess. Between two blocks the origin
// had nothing to spare, so what it served then is its rate. The rate is set a little
// below that, and grows with each success until the next block.
type adaptiveRate struct {
	// base is the rate at decreasedAt, in requests a second; 0 is no limit.
	base         float64
	decreasedAt  instant
	successCount int
	// confidence counts the measurements in a row that agreed. Each slows the growth.
	confidence int
	// best is the highest rate that was measured, and futileCount counts the blocks that came well below it.
	best        float64
	futileCount int
}

// get returns the rate in force, or 0.
func (r *adaptiveRate) get(now instant) float64 {
	if r.base == 0 {
		return 0
	}
	return r.computeGrownRate(now)
}

func (r *adaptiveRate) computeGrownRate(now instant) float64 {
	// Without confidence the rate doubles after doublingCount successes.
	const doublingCount, maxGrowth = 250, 8
	progress := float64(r.successCount) / float64(int(doublingCount)<<r.confidence)
	if growth := 1 + progress/3 + progress*progress*2/3; growth < maxGrowth && now.Sub(r.decreasedAt) <= params.rateLifetime {
		return r.base * growth
	}
	return 0
}

// decrease lowers the rate after a block. measured is 0 if it is too soon to tell.
func (r *adaptiveRate) decrease(measured float64, now instant) {
	const agreement, maxConfidence, minFactor, calmCount, minRate = 0.85, 4, 0.8, 20, 1.0 / 30
	switch rate := r.get(now); {
	case rate == 0:
		*r = adaptiveRate{base: params.rateMargin * measured, best: measured / 2}
	case measured == 0:
		r.base = params.blindDecrease * rate
	default:
		if r.confidence = min(r.confidence+1, maxConfidence); min(measured, r.base) < agreement*max(measured, r.base) {
			r.confidence = 0
		}
		base := params.rateMargin * min(measured, rate)
		if r.successCount >= calmCount {
			// Demand may have been short for a part of the measurement.
			base, r.futileCount = max(base, minFactor*r.base), 0
		}
		r.base, r.best = base, max(r.best, measured)
	}
	r.base, r.decreasedAt, r.successCount = max(r.base, minRate), now, 0
}

// countFutileBlock counts a block, and reports whether blocks go on well below a rate that was served.
func (r *adaptiveRate) countFutileBlock(now instant) bool {
	const maxFutileCount = 3
	if rate := r.get(now); rate > 0 && rate < params.futileRatio*r.best {
		r.futileCount++
	}
	return r.futileCount >= maxFutileCount
}

// measureRate returns the requests a second in a log since a time, or 0 if they are fewer than minCount or span under a second.
func measureRate(log requestLog, since instant, minCount int, now instant) float64 {
	if count := log.countSince(since); count >= minCount && now.Sub(since) >= time.Second {
		return float64(count) / now.Sub(since).Seconds()
	}
	return 0
}
