package ratelimit

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// counterKind is an algorithm by which an origin counts requests.
type counterKind uint8

const (
	slidingWindow      counterKind = iota
	fixedWindow                    // aligned to the clock
	firstRequestWindow             // opened by a request
	weightedWindows                // HAProxy's and Cloudflare's estimate from two windows
	leakyBucket
)

// The priors. Windows are in seconds; uncommonShare of the mass is spread evenly over their logarithm.
var (
	kindPriors   = [...]float64{slidingWindow: 0.2, fixedWindow: 0.2, firstRequestWindow: 0.2, weightedWindows: 0.15, leakyBucket: 0.25}
	lagPriors    = [][2]float64{{0, 0.75}, {0.3, 0.08}, {0.8, 0.08}, {1.5, 0.08}, {30, 0.01}}
	windowPriors = [][2]float64{
		{1, 5}, {2, 1}, {5, 6}, {10, 14}, {15, 1}, {20, 3}, {30, 7}, {60, 24}, {120, 5}, {300, 7}, {600, 7},
		{900, 2}, {1800, 1}, {3600, 6}, {21600, 1}, {86400, 2},
	}
)

const (
	uncommonWindowPrior = 0.4 // for each step, on the scale of windowPriors
	windowStep          = 1.08
	// minLikelihood is that of a ban at a load which the same address had already survived.
	minLikelihood = 0.03
)

// newTrace returns what a meter had sent when its ban began. The last entry is the blocked request.
func newTrace(m *meter) requestLog {
	log := m.log[:m.log.findAfter(m.firstBlockAt)]
	return append(slices.Clone(log), logEntry{m.firstBlockAt, log.getTotal() + 1})
}

// A hypothesis is one counter that the origin may use, with the bounds on its limit that the evidence gives.
type hypothesis struct {
	kind        counterKind
	window, lag time.Duration
	// leakRate is in requests a second, for a leaky bucket.
	leakRate float64
	// servedLoad is the highest load that was served, and bannedLoad the lowest that was banned.
	servedLoad, bannedLoad float64
	// prior includes the likelihood of each ban by itself; weight also that of all evidence together.
	prior, weight float64
	// cursor follows the canary.
	cursor cursor
}

// A cursor is a counter's state part of the way through a log.
type cursor struct {
	meter       *meter
	last        logEntry
	windowStart instant
	level, peak float64
}

// replay advances a cursor over a log's entries up to index end, and returns the highest load so far.
func (h *hypothesis) replay(c *cursor, log requestLog, end int) float64 {
	start := end
	for start > 0 && log[start-1].total > c.last.total {
		start--
	}
	for _, entry := range log[start:end] {
		age := entry.at.Sub(c.windowStart)
		switch {
		case h.kind == slidingWindow:
			c.windowStart = entry.at.Add(-h.window) + 1
		case h.kind == fixedWindow:
			c.windowStart = entry.at - entry.at%instant(h.window)
		case h.kind == weightedWindows && age >= h.window && age < 2*h.window:
			c.windowStart = c.windowStart.Add(h.window)
		case age >= h.window:
			c.windowStart = entry.at
		}
		if h.kind == leakyBucket {
			c.level = max(0, c.level+float64(entry.total-c.last.total-1)-h.leakRate*entry.at.Sub(c.last.at).Seconds()) + 1
		} else {
			earlierCount := log.countUntil(c.windowStart - 1)
			c.level = float64(entry.total - earlierCount)
			if h.kind == weightedWindows {
				overlap := 1 - float64(entry.at-c.windowStart)/float64(h.window)
				c.level += overlap * float64(earlierCount-log.countUntil(c.windowStart.Add(-h.window)-1))
			}
		}
		c.last, c.peak = entry, max(c.peak, c.level)
	}
	return c.peak
}

// addTrace narrows the bounds by a ban, and returns its likelihood by itself: the increase in load that it followed.
func (h *hypothesis) addTrace(log requestLog) float64 {
	c, last := cursor{}, len(log)-1
	served := h.replay(&c, log, min(last, log.findAfter(log[max(last-1, 0)].at.Add(-h.lag))))
	banned := h.replay(&c, log, log.findAfter(log[last].at.Add(-h.lag)))
	h.servedLoad, h.bannedLoad = max(h.servedLoad, served), min(h.bannedLoad, banned)
	return min(max(banned-served, minLikelihood), 1)
}

// getFit returns the likelihood of the bounds, which is below 1 if a load was served above one that was banned.
func (h *hypothesis) getFit() float64 {
	deviation := 0.6 + 0.025*h.bannedLoad
	if h.kind == leakyBucket {
		deviation *= 2 // An error in leakRate accumulates.
	}
	excess := max(0, h.servedLoad-h.bannedLoad+0.5) / deviation
	return math.Exp(-excess * excess / 2)
}

func (h *hypothesis) getCount() float64 {
	return max(min(h.servedLoad, h.bannedLoad-1), h.bannedLoad/2, 0.5)
}

// getInterval returns the shortest even spacing that the counter allows, with a margin.
func (h *hypothesis) getInterval() time.Duration {
	if h.kind == leakyBucket {
		return toInterval(h.leakRate / params.spacingMargin)
	}
	return scaleDuration(h.window, params.spacingMargin/h.getCount())
}

// A posterior holds hypotheses in order of their intervals, with weights that sum to 1.
type posterior []hypothesis

// newPosterior returns the hypotheses for the bans of one suspicion, the first of which followed a run of requests that lasted span.
func newPosterior(traces []requestLog, span time.Duration) (p posterior) {
	const shortestFactor, longestFactor = 0.25, 40
	windows := slices.Clone(windowPriors)
	for window := max(shortestFactor*span.Seconds(), 0.1); window < max(longestFactor*span.Seconds(), 60); window *= windowStep {
		windows = append(windows, [2]float64{window, uncommonWindowPrior})
	}
	for kind, kindPrior := range kindPriors {
		for _, window := range windows {
			for _, lag := range lagPriors {
				h := hypothesis{
					kind: counterKind(kind), window: scaleDuration(time.Second, window[0]), lag: scaleDuration(time.Second, lag[0]),
					prior: kindPrior * window[1] * lag[1] * min(1, params.maxOverload*max(span.Seconds(), 0.5)/window[0]), bannedLoad: math.Inf(1),
				}
				if h.lag >= min(h.window, span*3/4) && h.lag > 0 {
					continue
				}
				if h.kind == leakyBucket {
					h.fitLeakRate(traces[0])
				}
				for _, t := range traces {
					h.prior *= h.addTrace(t)
				}
				if h.bannedLoad > 1 {
					p = append(p, h)
				}
			}
		}
	}
	p.update()
	return p
}

// newKnownHypothesis returns a sliding window that serves exactly count requests.
func newKnownHypothesis(count float64, window, lag time.Duration, prior float64) hypothesis {
	return hypothesis{window: window, lag: lag, servedLoad: count, bannedLoad: count + 1, prior: prior, weight: prior}
}

// fitLeakRate chooses the rate at which a bucket that drains in one window overflows at the end of a trace.
func (h *hypothesis) fitLeakRate(log requestLog) {
	log = log[:max(1, log.findAfter(log.getLastTime().Add(-h.lag)))]
	for _, entry := range log {
		h.leakRate = max(h.leakRate, (float64(log.getTotal()-entry.total)+0.5)/(h.window+log.getLastTime().Sub(entry.at)).Seconds())
	}
}

// update recomputes the weights, and returns the best fit. It drops hypotheses that are refuted, unless all are.
func (p *posterior) update() (bestFit float64) {
	const minWeight = 1e-7
	total := 0.0
	for i := range *p {
		h := &(*p)[i]
		fit := h.getFit()
		h.weight = h.prior * max(fit, 1e-100)
		total, bestFit = total+h.weight, max(bestFit, fit)
	}
	for i := range *p {
		(*p)[i].weight /= total
	}
	*p = slices.DeleteFunc(*p, func(h hypothesis) bool { return h.weight < minWeight })
	slices.SortStableFunc(*p, func(a, b hypothesis) int { return cmp.Compare(a.getInterval(), b.getInterval()) })
	return bestFit
}

// addBan updates the posterior if it can explain a ban. It returns the probability
// that the load was at the limit, and the probability that the load had just reached it.
func (p *posterior) addBan(t requestLog) (atLimit, justReached float64) {
	const minProbability = 0.005
	updated := slices.Clone(*p)
	for i := range updated {
		h := &updated[i]
		previousFit, likelihood := h.getFit(), h.addTrace(t)
		h.prior *= likelihood
		probability := h.weight * h.getFit() / max(previousFit, 1e-100)
		atLimit, justReached = atLimit+probability, justReached+probability*likelihood
	}
	if atLimit < minProbability {
		return 0, 0
	}
	*p = updated
	p.update()
	return atLimit, justReached
}

// addSurvival updates the posterior with what the canary had sent when it was last served, and returns the best fit.
func (p *posterior) addSurvival(m *meter) float64 {
	for i := range *p {
		h := &(*p)[i]
		if h.cursor.meter != m {
			h.cursor = cursor{meter: m}
		}
		h.servedLoad = max(h.servedLoad, h.replay(&h.cursor, m.log, m.log.findAfter(m.servedAt.Add(-h.lag))))
	}
	return p.update()
}

// limitWindow makes the hypotheses with a window over maxWindow unlikely.
func (p *posterior) limitWindow(maxWindow time.Duration) {
	const likelihood = 1e-3
	for i := range *p {
		if h := &(*p)[i]; h.window > maxWindow {
			h.prior *= likelihood
		}
	}
	p.update()
}

// getSafeInterval returns the shortest interval that is over the limit with at most this probability.
func (p posterior) getSafeInterval(risk float64) time.Duration {
	index := len(p) - 1
	for ; index > 0 && risk >= p[index].weight; index-- {
		risk -= p[index].weight
	}
	return p[index].getInterval()
}

// getSafeCount returns the largest burst that is over the limit with at most this probability.
// A leaky bucket is left out, since it has been seen to take the whole burst.
func (p posterior) getSafeCount(risk float64) int {
	byCount := slices.SortedFunc(slices.Values(p), func(a, b hypothesis) int { return cmp.Compare(a.getCount(), b.getCount()) })
	for _, h := range byCount {
		if h.kind != leakyBucket || h.lag > 0 {
			if risk -= h.weight; risk < 0 {
				return int(h.getCount())
			}
		}
	}
	return 0
}

// findBest returns the hypothesis with the highest score. probability is that its interval is within the limit.
func (p posterior) findBest(getScore func(h *hypothesis, probability float64) float64) (best *hypothesis, bestScore float64) {
	probability := 0.0
	for i := range p {
		probability += p[i].weight
		if score := getScore(&p[i], probability); best == nil || score > bestScore {
			best, bestScore = &p[i], score
		}
	}
	return best, bestScore
}

// findMode returns the likeliest hypothesis whose interval is near the given one.
func (p posterior) findMode(interval time.Duration) *hypothesis {
	const sharpness = 8
	mode, _ := p.findBest(func(h *hypothesis, _ float64) float64 {
		return math.Log(h.weight) - sharpness*math.Abs(math.Log(float64(h.getInterval())/float64(interval)))
	})
	return mode
}
