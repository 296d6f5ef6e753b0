package ratelimit

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/policy"
)

// params holds the tuned numbers of the package. They were chosen by their mean
// results over the families of random worlds in internal/sim/faketime.
var params = struct {
	// Spacing.
	timerTolerance  time.Duration // how early a request may start to make up for a late timer
	maxSpacingDelay time.Duration // an idle address bursts instead of waiting longer than this
	spacingMargin   float64       // factor on every interval, for jitter between exit and origin
	pollInterval    time.Duration // how often a provisional delay is evaluated again
	demandSpan      time.Duration // demand is measured over this time, and one delayed request shows for so long that it is unmet

	// Canary.
	maxHeadStart      float64       // requests
	opaqueHeadStart   float64       // more requests inside tunnels, where a ban shows late
	headStartTime     float64       // seconds
	leadPeriod        float64       // rounds of the pool; the canary gets at most one more request in each period
	minCanaryPool     float64       // addresses in rotation
	canaryIdleTimeout time.Duration // a canary that others wait for is replaced after this long

	// Detecting a quota.
	counterLag      time.Duration // how late an origin may notice an excess
	falseBanRisk    float64       // probability that a random block is followed by enough others to pass for a ban
	falseQuotaRisk  float64       // probability that random bans pass for a quota, times the size of the pool
	exitFaultFactor float64       // how much more often a run without a status is random
	drainSurplus    float64       // how much faster than the crawl a backlog is sent
	maxNoise        float64       // above this share of random blocks no quota is looked for
	waveLength      float64       // so many early blocks close together are a wave or an outage
	waveDecay       float64       // factor on their count at each success
	minBanShare     float64       // share of unexplained blocks that is always assumed to be bans
	stallTimeout    time.Duration // how long followers wait for a canary or a recheck that has no outcome

	// Finding its rate.
	followerRisk   float64 // probability that the followers' rate is over the quota
	guardedRisk    float64 // the same, while the canary is ahead of them
	canaryLead     float64 // the canary's rate relative to the followers' while it guards them
	opaqueLead     float64 // more requests in each window inside tunnels, where its ban shows late
	searchBanShare float64 // share of the pool that the search for a window should cost
	maxOverload    float64 // a window over this many times the run that was banned is less likely
	maxTrialGain   float64 // largest factor between the followers' rate and a trial's
	retestStep     float64 // factor on the rate in a retest
	retestBanShare float64 // share of the pool that retests may keep banned

	// Limits that reject the excess without a ban.
	recoveryTimeout   time.Duration // a success this soon after a block shows that it was no ban
	thresholdEvidence float64       // log-likelihood ratio from which blocks depend on load
	rateMargin        float64       // factor on a measured rate
	blindDecrease     float64       // factor on the rate when none could be measured
	futileRatio       float64       // blocks below this share of a served rate do not depend on the rate
	rateLifetime      time.Duration // a learned rate is dropped after this long without a block

	// Announced limits.
	defaultReset  time.Duration // when the origin names none
	maxReset      time.Duration
	resetRounding time.Duration // how far two responses of one window can differ on its end
}{
	timerTolerance: 20 * time.Millisecond, maxSpacingDelay: 2 * time.Second, spacingMargin: 1.02,
	pollInterval: 250 * time.Millisecond, demandSpan: time.Minute,

	opaqueHeadStart: 2, maxHeadStart: 16, headStartTime: 0.75, leadPeriod: 8, minCanaryPool: 3.5, canaryIdleTimeout: 500 * time.Millisecond,

	counterLag: 1500 * time.Millisecond, falseBanRisk: 0.01, falseQuotaRisk: 0.05, exitFaultFactor: 2, drainSurplus: 0.06, maxNoise: 0.12, minBanShare: 0.12, stallTimeout: 3 * time.Second,
	waveLength: 2.9, waveDecay: 0.85,

	followerRisk: 0.03, guardedRisk: 0.33, canaryLead: 1.08, opaqueLead: 5, searchBanShare: 0.25, maxOverload: 8, maxTrialGain: 2.2,
	retestStep: 1.2, retestBanShare: 0.04,

	recoveryTimeout: 10 * time.Second, thresholdEvidence: 9, rateMargin: 0.97, blindDecrease: 0.85, futileRatio: 0.93, rateLifetime: 10 * time.Minute,

	defaultReset: time.Minute, maxReset: 25 * time.Hour, resetRounding: 2 * time.Second,
}

func scaleDuration(d time.Duration, factor float64) time.Duration {
	return time.Duration(float64(d) * factor)
}

// toInterval returns the time between requests at a rate a second. A rate of 0 is no limit.
func toInterval(rate float64) time.Duration {
	if rate == 0 {
		return 0
	}
	return scaleDuration(time.Second, 1/rate)
}

// getLowerRate returns the stricter of two rates, where 0 is no limit.
func getLowerRate(a, b float64) float64 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

func (l *Limiter) getNodeRate(rate policy.Rate) float64 { return float64(rate) / float64(l.nodeCount) }
