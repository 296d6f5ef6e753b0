package balancer

import "time"

// The tuned numbers of the model. A weight is the number of samples that a prior counts for.
var (
	// successRates has the success probability of each hidden state, and defaultQuality their prior for a pair that is not blocked.
	successRates   = belief{0.001, 0.25, 0.55, 0.8, 0.92, 0.997}
	defaultQuality = belief{0, 0.025, 0.025, 0.035, 0.06, 0.855}
)

// Estimator.
const (
	qualityWeight      = 2.0   // pairs
	driftRate          = 0.005 // probability that a pair's state is redrawn between two attempts
	rotatingDriftRate  = 0.02  // the same for a rotating gateway
	ratioDecay         = 0.95  // factor on the older samples of a Ratio, per sample
	poolWeight         = 3.0   // first trials
	persistencePrior   = 0.85  // probability that an unexpected failure starts a block
	persistenceWeight  = 2.0   // failures
	minPersistence     = 0.03
	lateRecoveryWeight = 0.3       // weight of a success after a full cooldown, as evidence that the failure was transient
	failureRateGain    = 0.05      // EWMA gain of the failure rate of healthy pairs, per attempt
	minSurvival        = 0.3       // floor on the probability that a pair has not been blocked since its last success
	blockHalfLife      = time.Hour // time after which half of all blocks have ended
)

// Attribution and circuit breaker.
const (
	ejectionThreshold = 0.5  // blocked probability from which a pair is ejected
	certainBlock      = 0.8  // the same if its last failure may be the URL's
	minForbiddenRate  = 0.01 // fraction of URLs that every exit is refused
	forbiddenRateGain = 0.02 // EWMA gain of that fraction, per request
	maxURLFactor      = 30.0 // cap on the likelihood ratio of one failure for "the URL is forbidden"
	opaqueURLFactor   = 2.2  // that ratio where the pair has never been seen to deliver a page
	urlLifetime       = 10 * time.Minute
	provisionalTime   = 30 * time.Second // how long an ejection waits for another exit's result for its URL
	maxControlDelay   = time.Minute      // a later success is no control for a failure, unless cooldown is longer

	breakerThreshold   = 4.0                    // expected successes that must fail in a row
	minOutageLatencies = 1.5                    // typical latencies that the run must last, as failures can return sooner than successes
	falseAlarmTime     = 500 * time.Millisecond // a breaker that closes sooner, on a pair that had not failed, saw a wave of blocks
)

// Picker.
const (
	explorationBurst  = 20.0            // failed explorations that an origin allows at once
	explorationReward = 0.5             // budget that a successful exploration earns
	enoughPairs       = 10.0            // healthy pairs from which that reward shrinks
	safeProbability   = 0.8             // from this success probability, exploration needs no budget
	matchingMargin    = 0.1             // a pair this far below the best success rate counts as equally good
	matchingGain      = 1.5             // factor on the probability that it is
	tieMargin         = 0.005           // success probabilities this close are a tie for the best pair
	lastAttemptMin    = 0.9             // success probability below which a last attempt prefers the fallback
	firstAttemptMin   = 0.5             // the same for an attempt that can be retried
	minFallbackProbes = 0.01            // fraction of requests that test a failing pool, whatever explore says
	panicThreshold    = 0.25            // success rate of attempts on ejected pairs from which they are not spaced
	panicInterval     = time.Second     // between such attempts otherwise
	maxSelectionDelay = 2 * time.Second // how long a request waits for a better exit than the best free one
)
