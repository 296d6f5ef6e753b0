package balancer

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

// Origin is the balancer's state for one origin.
type Origin struct {
	Name    string
	Breaker Breaker
	Latency Latencies
	// CandidateSets has the sets that the origin's requests have used.
	CandidateSets []*CandidateSet
	// HealthyCount and FailingCount are the pairs whose last evidence was a success, and an ejection.
	HealthyCount, FailingCount int
	// InFlight counts the attempts that have not ended.
	InFlight  int
	IsDropped bool

	table *Table
	// policy is that of the last request, or nil before any.
	policy       *policy.Policy
	pairs        map[*registry.Exit]*Pair
	attemptCount uint32
	arrivedAt    instant
	arrivalGap   time.Duration // EWMA
	// retriableAt is when a request last arrived that can afford a failed first attempt. unretriableCount counts the others since.
	retriableAt      instant
	unretriableCount int

	results
	estimator
	attribution
}

// results sums up how an origin's attempts have ended.
type results struct {
	// LastSuccess was on lastExit. otherSucceededAt is the last success on any other exit.
	LastSuccess, otherSucceededAt instant
	lastExit                      *registry.Exit
	// HasSeenPage is set once a good response, and not only an open tunnel, has been observed.
	HasSeenPage, hasFailed bool
	// spentBudget is the used part of a token bucket of failed explorations. Each request refills the share explore.
	spentBudget float64
	// panicResults is how attempts on ejected pairs have gone when no other pair was left.
	panicResults Ratio
}

// NewOrigin returns the state of an origin without pairs.
func (t *Table) NewOrigin(name string) *Origin {
	return &Origin{table: t, Name: name, pairs: map[*registry.Exit]*Pair{}, estimator: estimator{quality: defaultQuality}}
}

// Policy returns the policy of the last request.
func (o *Origin) Policy() *policy.Policy { return cmp.Or(o.policy, o.table.env.Defaults) }

// SetPolicy sets the policy in force. The first one rebuilds the queues, as it decides which stored scores are below min_score.
func (o *Origin) SetPolicy(pol *policy.Policy) {
	for i := 0; o.policy == nil && i < len(o.CandidateSets); i++ {
		o.CandidateSets[i].epoch--
	}
	o.policy = pol
}

// PairCount returns the number of pairs in memory.
func (o *Origin) PairCount() int { return len(o.pairs) }

// Pairs yields the pairs in no order.
func (o *Origin) Pairs() iter.Seq[*Pair] { return maps.Values(o.pairs) }

// FindPair returns the pair of x, or nil.
func (o *Origin) FindPair(x *registry.Exit) *Pair { return o.pairs[x] }

// LastSuccessWithout returns when the origin last worked through an exit other than x, or 0 if another has failed since.
func (o *Origin) LastSuccessWithout(x *registry.Exit) instant {
	switch b := &o.Breaker; {
	case b.firstExit != nil && (b.firstExit != x || b.spansExits):
		return 0
	case x == o.lastExit:
		return o.otherSucceededAt
	}
	return o.LastSuccess
}

// isScarce reports whether at least two thirds of the tried exits are blocked.
func (o *Origin) isScarce() bool { return o.FailingCount > 0 && o.FailingCount >= 2*o.HealthyCount }

// RecordArrival counts a new request. retriable is whether it can afford a failed first attempt.
func (o *Origin) RecordArrival(retriable bool, now instant) {
	const gainDivisor, maxGap = 8, time.Minute
	if gap := min(now.Sub(o.arrivedAt), maxGap); o.arrivedAt != 0 {
		o.arrivalGap = cmp.Or(o.arrivalGap, gap)
		o.arrivalGap += (gap - o.arrivalGap) / gainDivisor
	}
	o.arrivedAt = now
	if o.unretriableCount++; retriable {
		o.retriableAt, o.unretriableCount = now, 0
	}
	o.Breaker.arrivalCount++
	o.refillBudget(max(o.Policy().Explore, minFallbackProbes*float64(toCount(len(o.CandidateSets) > 1))))
}

// idleAt returns when the absence of new requests shows that the clients have stopped sending.
func (o *Origin) idleAt(minGap time.Duration) instant {
	const gapCount = 3
	return o.arrivedAt.Add(max(gapCount*o.arrivalGap, minGap))
}

// Advance commits the provisional failures whose time is up.
func (o *Origin) Advance(now instant) {
	for len(o.provisional) > 0 && now.Sub(o.provisional[0].Pair.decidedAt) >= provisionalTime {
		o.provisional[0].Pair.commitProvisional(now)
	}
}

// ReleaseExit ends the ejection, pause or isolation of x on this origin, and reports whether that changed its state.
func (o *Origin) ReleaseExit(x *registry.Exit, now instant) (changed bool) {
	before, _ := o.Cell(x, now)
	if d := o.findIsolatedRange(x, now); d != nil {
		d.exempt = append(d.exempt, x.ID())
	}
	if p := o.pairs[x]; p != nil && (p.Until > now || before.State == api.StateQuarantined) {
		p.commitProvisional(now)
		p.suspend(notSuspended, 0, now)
		o.spentBudget = 0
	}
	after, _ := o.Cell(x, now)
	return after != before
}

// Sweep forgets the state of pools and failure domains that no longer exist. No request may be using the origin.
func (o *Origin) Sweep(exits *registry.Registry) {
	maps.DeleteFunc(o.domains, func(key registry.DomainKey, _ *domain) bool { return exits.IsDomainGone(key) })
	o.pools = slices.DeleteFunc(o.pools, func(p *poolState) bool { return p.pool == nil || p.pool.IsRemoved() })
	o.CandidateSets = slices.DeleteFunc(o.CandidateSets, func(set *CandidateSet) bool { return set.Subset.Pool.IsRemoved() })
}

// Reset forgets what was learned from pairs that have been dropped.
func (o *Origin) Reset(now instant) {
	o.dismissPending(func(*Failure) bool { return true }, api.CauseUnexplained, now)
	o.results, o.estimator, o.attribution, o.Breaker = results{}, estimator{quality: defaultQuality}, attribution{}, Breaker{}
}

// Drop forgets the origin with all its pairs.
func (o *Origin) Drop() {
	o.CandidateSets, o.IsDropped = nil, true
	for _, p := range o.pairs {
		p.Drop(environment.Evicted)
	}
}

// raiseEvent raises an event of the origin. id is empty unless it concerns one pair.
func (o *Origin) raiseEvent(kind api.EventKind, id exit.ID, reason string, until, now instant) {
	o.table.env.RaiseEvent(api.Event{Kind: kind, Exit: id, Origin: o.Name, Reason: reason, Until: until.TimeIfFuture(now)}, now)
}
