package engine

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// An origin joins each package's state for one site.
type origin struct {
	*balancer.Origin
	limiter      ratelimit.Limiter
	signatures   similarity.Detector
	history      usage.History
	requirements requirements
	// retryResults is how often retries have delivered.
	retryResults   balancer.Ratio
	recentFailures []api.Failure

	queues        []*queue
	clientTimeout ratelimit.ClientTimeout
	callCount     int
	// slowStartLimit caps the attempts in flight after an outage or a pause, and grows with each success; 0 is no cap.
	slowStartLimit int
	// pausedUntil is the end of an operator's pause, which was set or lifted at switchedAt.
	pausedUntil, switchedAt instant
	// lastUsed is the same on all nodes. repinnedAt is when a session last moved during an outage.
	lastUsed, repinnedAt            instant
	diagnosis                       api.Diagnosis
	diagnosedAt, diagnosisCheckedAt instant
	// exhausted is set from a rejection for lack of exits until the next success.
	exhausted, unsaved bool
}

const initialSlowStartLimit = 1

func (e *Engine) newOrigin(name string) *origin {
	o := &origin{Origin: e.pairs.NewOrigin(name), diagnosis: api.Unknown}
	o.limiter.Configure(e.env.Defaults, e.env.NodeCount)
	return o
}

func (e *Engine) setPolicy(o *origin, pol *policy.Policy) {
	o.SetPolicy(pol)
	o.limiter.Configure(o.Policy(), e.env.NodeCount)
}

// useOrigin is ensureOrigin, and counts a use, which keeps the origin from being evicted.
func (e *Engine) useOrigin(name string) *origin {
	if o := e.origins.Use(name); o != nil {
		return o
	}
	return e.ensureOrigin(name)
}

func (e *Engine) ensureOrigin(name string) *origin {
	o := e.origins.Peek(name)
	if o == nil {
		if e.origins.IsFull() {
			e.evictOrigin(nil)
		}
		o = e.newOrigin(strings.Clone(name)) // name may be a part of a whole request line.
		e.origins.Add(o.Name, o)
	}
	return o
}

// markOriginChanged must follow every change to an origin. It raises events, and serves the queues.
func (e *Engine) markOriginChanged(o *origin, now instant) {
	e.raiseLimitEvents(o, now)
	o.updateDiagnosis(now)
	e.originChanges.MarkChanged(o, &o.unsaved)
	if len(o.queues) > 0 {
		e.queues.serveOrigin(o, now)
	}
}

// isIdle reports whether forgetting the origin would disturb no request and lift no operator's pause.
func (o *origin) isIdle(now instant) bool { return o.callCount == 0 && o.pausedUntil <= now }

// evictOrigin forgets the least used origin other than keep, and reports whether there was one.
func (e *Engine) evictOrigin(keep *balancer.Origin) bool {
	name, o, found := e.origins.FindVictim(func(o *origin) bool { return o.Origin != keep && o.isIdle(e.latest) })
	if found {
		o.Drop()
		e.removeOrigin(name)
	}
	return found
}

func (e *Engine) removeOrigin(name string) {
	e.origins.Delete(name)
	e.originChanges.Remove(OriginRecord{Origin: name, Removed: Evicted}, Evicted)
}

func (e *Engine) sweepOrigin(o *origin, now instant) {
	o.Advance(now)
	o.limiter.Sweep(now)
	switch {
	case !o.isIdle(now):
	case o.PairCount() == 0 && now.Sub(o.lastUsed) > outcome.Lifetime:
		o.Drop()
		e.removeOrigin(o.Name)
	default:
		o.Sweep(e.registry)
	}
}

// matchOrigins yields the origin of a name, or all for "".
func (e *Engine) matchOrigins(name string) iter.Seq[*origin] {
	if name == "" {
		return e.origins.Values()
	}
	return func(yield func(*origin) bool) {
		if o := e.origins.Peek(name); o != nil {
			yield(o)
		}
	}
}

// matchPairs yields the pairs of an origin, of an exit, or of both, and nil for each origin that lacks the exit. An empty filter matches all.
func (e *Engine) matchPairs(name string, id exit.ID) iter.Seq[*balancer.Pair] {
	return func(yield func(*balancer.Pair) bool) {
		for o := range e.matchOrigins(name) {
			pairs := o.Pairs()
			if id != "" {
				pairs = slices.Values([]*balancer.Pair{o.FindPair(e.registry.Lookup(id))})
			}
			for p := range pairs {
				if !yield(p) {
					return
				}
			}
		}
	}
}

// admitCall says whether the origin as a whole takes another attempt now.
func (o *origin) admitCall(c *Call, now instant) call.Delay {
	const maxSlowStartWait = time.Second // One slow response must not delay the other requests.
	if o.pausedUntil > now {
		return call.Delay{Until: o.pausedUntil} // An operator may resume at any moment, so the request waits as long as it can.
	}
	if delay := o.admitWithinLimits(c, now); delay.IsBlocking() {
		return delay
	}
	var until instant
	switch b := &o.Breaker; {
	case !b.IsOpen():
		if o.slowStartLimit > 0 && o.InFlight >= o.slowStartLimit {
			until = c.progress.WaitingSince.Add(maxSlowStartWait)
		}
	case b.NotBefore >= c.progress.DueAt:
		return o.rejectHeld("is down and asked for a pause", b.NotBefore, now)
	case c.progress.SpentRetries == 0 || b.NotBefore > now:
		until = b.NextProbe(c.Policy)
	default:
		var keepsWaiting bool
		if until, keepsWaiting = o.AdmitRetry(c.progress.ArrivedAt, c.Policy, now); !keepsWaiting {
			return o.rejectHeld("fails on every exit", b.NextProbe(c.Policy), now)
		}
	}
	if until <= now {
		return call.Delay{}
	}
	return call.Delay{Until: until}
}

func (o *origin) rejectHeld(reason string, until, now instant) call.Delay {
	return call.Reject(api.OriginHeld, max(until.Sub(now), call.DefaultRetryAfter), "%s %s", o.Name, reason)
}

// describeHold says why the origin's requests wait, if they do, and until when.
func (o *origin) describeHold(now instant) (reason string, until instant) {
	switch {
	case o.pausedUntil > now:
		return "is paused by an operator", o.pausedUntil
	case o.Breaker.IsOpen():
		return "fails on every exit, and is tested by a trickle", o.Breaker.NextProbe(o.Policy())
	}
	return o.limiter.Hold(now)
}

// requirements tracks whether an origin's block_unless rules can be met. A mistyped or outdated rule fails on every exit alike.
type requirements struct {
	// metUnder is the policy of the last response that met the rules. A reload, which may change them, brings a new one.
	metUnder *policy.Policy
	// missCount counts the responses that have failed since. The latest failed rule, at missedAt.
	missCount int
	rule      string
	missedAt  instant
}

// maxMissCount misses in a row are more than blocks explain: with four exits in five blocked, they come once in 35 times.
const maxMissCount = 16

func (r *requirements) recordSample(sample *outcome.Sample) {
	switch sample.Requirement {
	case outcome.Met:
		*r = requirements{metUnder: sample.Policy}
	case outcome.Missed:
		r.missCount, r.rule, r.missedAt = r.missCount+1, sample.Detail, sample.Ended
	}
}

// isUnverified reports whether a response failed a rule that no exit is known to meet.
func (r *requirements) isUnverified(sample *outcome.Sample) bool {
	return sample.Requirement == outcome.Missed && (r.metUnder != sample.Policy || r.missCount >= maxMissCount)
}

func (r *requirements) findUnmet(now instant) api.UnmetRule {
	// A rule that has never been met is named sooner, as its author is likely to be watching.
	const newRuleMissCount, maxAge = 4, time.Hour
	if now.Sub(r.missedAt) <= maxAge && (r.missCount >= maxMissCount || r.metUnder == nil && r.missCount >= newRuleMissCount) {
		return api.UnmetRule{Rule: r.rule, Responses: r.missCount}
	}
	return api.UnmetRule{}
}
