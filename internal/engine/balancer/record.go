package balancer

import (
	"math"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Record is a stored pair, keyed by Origin and Exit. The belief is not stored: Merge rebuilds it from these fields.
type Record struct {
	Origin  string              `json:"origin"`
	Exit    exit.ID             `json:"exit"`
	Removed environment.Removal `json:"removed,omitempty"`

	Score    float32      `json:"score"`
	Trials   uint32       `json:"trials"`
	Good     uint32       `json:"good,omitempty"`
	Streak   uint8        `json:"streak,omitempty"`
	Kind     outcome.Kind `json:"kind,omitempty"`
	Status   uint16       `json:"status,omitempty"`
	Seen     bool         `json:"seen,omitempty"`
	LastGood time.Time    `json:"last_good,omitzero"`
	LastBad  time.Time    `json:"last_bad,omitzero"`
	// Until is the end of an ejection or pause, which was set or lifted at Decided. A pause has Status 429 and Streak 0.
	Until   time.Time `json:"until,omitzero"`
	Decided time.Time `json:"decided,omitzero"`
	// Gap is a learned interval between attempts. It is only read: the rate limiter stores its rates with the origin.
	Gap time.Duration `json:"gap,omitempty"`

	New Trials `json:"new,omitzero"`
}

// Trials counts results.
type Trials struct {
	Good uint16 `json:"good,omitempty"`
	Bad  uint16 `json:"bad,omitempty"`
}

// IsExpired reports whether the record is too old to keep.
func (r *Record) IsExpired(now instant) bool {
	return now.Sub(max(outcome.At(r.LastGood), outcome.At(r.LastBad), outcome.At(r.Until))) > outcome.Lifetime
}

// Record returns the pair's stored form, and whether it is stored. A gateway's identity is not: its failure domain is.
func (p *Pair) Record() (Record, bool) {
	h := p.effectiveHistory()
	r := Record{
		Origin: p.Origin.Name, Exit: p.Exit.ID(), Score: h.score, Trials: h.trialCount, Good: h.goodCount, Streak: h.streak,
		Kind: h.kind, Status: h.status, Seen: h.seen, LastGood: h.LastSuccess.Time(), LastBad: h.lastBad.Time(),
		Until: p.Until.Time(), Decided: p.decidedAt.Time(),
	}
	if p.suspension == paused && p.throttled {
		r.Status = outcome.TooManyRequests
	}
	return r, !p.IsDropped && !p.Exit.IsEphemeral() && !p.IsUntried()
}

// Save is Record with the trials since the last Save.
func (p *Pair) Save() (Record, bool) {
	r, isStored := p.Record()
	r.New, p.unsavedTrials, p.unsaved = p.unsavedTrials, Trials{}, false
	return r, isStored
}

// Merge joins a record from a store or another node.
func (p *Pair) Merge(r *Record, now instant) {
	o, wasUntried, wasHealthy := p.Origin, p.IsUntried(), p.IsHealthy()
	lastGood, lastBad := outcome.At(r.LastGood), outcome.At(r.LastBad)
	// Each side may have evidence that the other lacks. New trials are added. Beyond
	// that, the side with more trials has seen more of the same history.
	p.addTrials(r.New, p.policy().Alpha)
	if r.Trials > p.trialCount || wasUntried {
		p.score, p.trialCount = r.Score, max(p.trialCount, r.Trials)
	}
	p.goodCount, p.seen = min(max(p.goodCount, r.Good), p.trialCount), p.seen || r.Seen
	switch latest := max(p.LastSuccess, p.lastBad); {
	case lastBad > latest && lastBad >= lastGood && p.IsFailing():
		p.streak, p.kind, p.status = max(p.streak, r.Streak), r.Kind, r.Status
	case max(lastGood, lastBad) > latest:
		p.streak, p.kind, p.status = r.Streak, r.Kind, r.Status
	}
	p.LastSuccess, p.lastBad = max(p.LastSuccess, lastGood), max(p.lastBad, lastBad)
	if p.decidedAt.Precedes(r.Decided) {
		p.Until, p.decidedAt, p.suspension = outcome.At(r.Until), outcome.At(r.Decided), ejected
		if r.Status == outcome.TooManyRequests && r.Streak == 0 {
			p.suspension, p.throttled = paused, true
		}
	}
	// A node that has not heard of an ejection may still succeed on the pair. The ejection stands, as it does for attempts in flight here.
	if p.IsEjected(now) && p.provisional == nil && (p.streak > 0 || p.lastBad.Add(outcome.StoredPrecision) >= p.decidedAt || r.Streak > 0) {
		p.streak, p.lastBad = max(p.streak, 1), max(p.lastBad, p.LastSuccess)
	}
	p.HasSeenPage = p.HasSeenPage || r.Seen && p.IsHealthy() && p.streak == 0
	p.unindexed = p.unindexed || wasUntried && p.trialCount > 0
	p.indexIfStored()
	if !p.IsUntried() && (wasUntried || wasHealthy != p.IsHealthy()) {
		p.setBelief(p.rebuildBelief(), max(p.LastSuccess, p.lastBad, 1))
		p.hazard = o.ensurePool(p.Exit.Pool()).hazard
	}
	o.LastSuccess = max(o.LastSuccess, lastGood)
	p.updateCounts()
	p.requeue(now)
	p.DropIfUnused()
}

// indexIfStored counts a stored pair as a first trial. If its exit is not listed yet, that waits until a candidate set takes the pair in.
func (p *Pair) indexIfStored() {
	if o := p.Origin; p.unindexed && p.Exit.InPool() {
		p.unindexed = false
		o.ensurePool(p.Exit.Pool()).firstTrials.Add(p.IsHealthy())
		o.addToGroups(p.Exit, p.IsHealthy())
		o.joinDomains(p, true, p.IsHealthy())
	}
}

// rebuildBelief approximates the belief from the history: the score is the success rate of the last few trials.
func (p *Pair) rebuildBelief() belief {
	const maxTrials, blockedIfFailing, blockedIfHalfOpen = 12, 0.95, 0.4
	b, trialCount := defaultQuality, float64(min(p.trialCount, maxTrials))
	for state := blockedState + 1; state < len(b); state++ {
		rate, score := float64(successRates[state]), float64(p.score)
		b[state] *= float32(math.Pow(rate, trialCount*score) * math.Pow(1-rate, trialCount*(1-score)))
	}
	b.normalize()
	if p.IsFailing() {
		b.setBlocked(blockedIfFailing)
	} else if p.lastBad > p.LastSuccess {
		b.setBlocked(blockedIfHalfOpen)
	}
	return b
}

// DomainRecord is a gateway's record on an origin, or a range's isolation. Other failure domains are rebuilt from their pairs.
type DomainRecord struct {
	Kind     exit.DomainKind `json:"kind"`
	Name     string          `json:"name"`
	Score    float64         `json:"score"`
	Trials   int             `json:"trials"`
	Isolated time.Time       `json:"isolated,omitzero"`
	Until    time.Time       `json:"until,omitzero"`
	Spared   []exit.ID       `json:"spared,omitempty"`
}

// DomainRecords returns the failure domains that are stored.
func (o *Origin) DomainRecords(now instant) (records []DomainRecord) {
	for _, key := range o.storedKeys {
		if d := o.domains[key]; d != nil && (key.Kind == exit.ByGateway || now.Sub(d.until) < outcome.Lifetime) {
			records = append(records, DomainRecord{key.Kind, key.Name, d.mean(), d.trialCount, d.isolatedAt.Time(), d.until.Time(), slices.Clone(d.exempt)})
		}
	}
	return records
}

// MergeDomain joins a record from a store or another node.
func (o *Origin) MergeDomain(r DomainRecord) {
	key := registry.DomainKey{Kind: r.Kind, Name: r.Name}
	d := o.ensureDomain(key, key.Kind == exit.ByGateway)
	if key.Kind == exit.ByGateway && r.Trials > d.trialCount {
		total := min(float64(r.Trials), 1/(1-ratioDecay))
		d.Ratio, d.trialCount = Ratio{float32(r.Score * total), float32(total)}, r.Trials
	}
	if d.isolatedAt.Precedes(r.Isolated) {
		o.isolateRange(key, outcome.At(r.Isolated), outcome.At(r.Until))
	}
	for _, id := range r.Spared {
		if outcome.At(r.Isolated).Add(outcome.StoredPrecision) > d.isolatedAt && !slices.Contains(d.exempt, id) {
			d.exempt = append(d.exempt, id)
		}
	}
}
