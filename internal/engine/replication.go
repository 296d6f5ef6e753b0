package engine

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/replicated"
)

// The record types of the packages below.
type (
	ExitRecord    = registry.Record
	PairRecord    = balancer.Record
	DomainRecord  = balancer.DomainRecord
	Trials        = balancer.Trials
	SessionRecord = session.Record
	UsageRecord   = usage.Record
	Removal       = environment.Removal
)

// The reasons for a removal.
const Evicted, Forgotten = environment.Evicted, environment.Forgotten

// Records is state on its way to or from a store. It holds no credentials. The JSON names are part of the state format.
//
// A record holds totals, which MergeRecords joins idempotently. Some also hold a New part: this node's own evidence
// since its last DrainChanges, which MergeRecords adds. A store passes New to each other node at most once and never keeps it.
type Records struct {
	Exits    []ExitRecord    `json:"exits,omitempty"`
	Origins  []OriginRecord  `json:"origins,omitempty"`
	Pairs    []PairRecord    `json:"pairs,omitempty"`
	Sessions []SessionRecord `json:"sessions,omitempty"`
	Usage    []UsageRecord   `json:"usage,omitempty"`
	// Registers are stored for the engine's callers.
	Registers []replicated.Record `json:"registers,omitempty"`
}

// Len returns the number of records.
func (r *Records) Len() int {
	return len(r.Exits) + len(r.Origins) + len(r.Pairs) + len(r.Sessions) + len(r.Usage) + len(r.Registers)
}

// OriginRecord is a stored origin, keyed by Origin.
type OriginRecord struct {
	Origin   string    `json:"origin"`
	Removed  Removal   `json:"removed,omitempty"`
	LastUsed time.Time `json:"last_used,omitzero"`
	LastGood time.Time `json:"last_good,omitzero"`
	// Rate is the learned cap for all nodes together, set at Throttled. No request goes before Resume.
	Rate      float64   `json:"rate,omitempty"`
	Throttled time.Time `json:"throttled,omitzero"`
	Resume    time.Time `json:"resume,omitzero"`
	// Paused is the end of an operator's pause, set or lifted at Switched.
	Paused         time.Time      `json:"paused,omitzero"`
	Switched       time.Time      `json:"switched,omitzero"`
	Hours          []api.Bucket   `json:"hours,omitempty"`
	FailureDomains []DomainRecord `json:"classes,omitempty"`
	Shapes         []api.Shape    `json:"shapes,omitempty"`
	// WAF is the name of the origin's WAF group.
	WAF    string            `json:"guard,omitempty"`
	Limits *ratelimit.Record `json:"limits,omitempty"`
}

// IsExpired reports whether the record is too old to keep.
func (r *OriginRecord) IsExpired(now instant) bool {
	return now.Sub(max(outcome.At(r.LastUsed), outcome.At(r.Paused))) > outcome.Lifetime
}

func (o *origin) newRecord(now instant) (OriginRecord, bool) {
	limits := o.limiter.Export(now)
	return OriginRecord{
		Origin: o.Name, LastUsed: o.lastUsed.Time(), LastGood: o.LastSuccess.Time(), Paused: o.pausedUntil.TimeIfFuture(now), Switched: o.switchedAt.Time(),
		Rate: limits.Rate, Throttled: limits.Throttled, Resume: limits.Resume, Limits: limits.Limits,
		Hours: o.history.Hours(now), FailureDomains: o.DomainRecords(now), Shapes: o.signatures.ListStored(), WAF: o.GroupName(),
	}, !o.IsDropped
}

// PinStore makes a new pin durable, and the only one of its generation.
type PinStore interface {
	// CommitPin stores a pin and returns it, unless the store already holds one of the same or a later generation,
	// which it returns instead. If the store cannot be reached, it returns the pin as given, without much delay.
	CommitPin(ctx context.Context, pin SessionRecord) SessionRecord
}

// Registers returns the table that is saved and shared with the engine's state.
func (e *Engine) Registers() *replicated.Table { return &e.registers }

// SetPinStore makes every new pin go through store before its first request, and turns on the tracking of changes for DrainChanges. nil turns both off.
func (e *Engine) SetPinStore(store PinStore) {
	e.withLock(func(instant) { e.pinStore, e.env.Saving = store, store != nil })
}

// confirmPin passes a new pin through the pin store, and reports whether the lease may be used. If another node's pin has won, it releases the lease.
func (e *Engine) confirmPin(ctx context.Context, l *Lease) bool {
	var store PinStore
	e.withLock(func(instant) { store = e.pinStore })
	stored := *l.unconfirmedPin
	if store != nil {
		stored = store.CommitPin(ctx, stored)
	}
	if ctx.Err() == nil {
		if e.CommitPin(stored); stored.Exit == l.unconfirmedPin.Exit {
			return true
		}
	}
	e.withLock(func(instant) { l.call.lastLease = l.previous })
	l.call.attemptCount.Add(-1)
	l.Release(0, 0)
	return false
}

// CommitPin adopts the pin store's result for a pin that DrainChanges returned as unconfirmed.
func (e *Engine) CommitPin(r SessionRecord) {
	e.withLock(func(instant) { e.sessions.CommitPin(&r) })
}

// DrainChanges returns what this node has changed since the last DrainChanges, removals first. What came in by MergeRecords is not repeated.
func (e *Engine) DrainChanges() Records {
	r := Records{
		Exits: drainChanges(e, &e.registry.Changes, ignoreTime((*registry.Exit).TakeRecord)),
		Origins: drainChanges(e, &e.originChanges, func(o *origin, now instant) (OriginRecord, bool) {
			o.unsaved = false
			return o.newRecord(now)
		}),
		Pairs:     drainChanges(e, &e.pairs.Changes, ignoreTime((*balancer.Pair).Save)),
		Sessions:  drainChanges(e, &e.sessions.Changes, ignoreTime((*session.Pin).TakeRecord)),
		Registers: e.registers.DrainChanges(),
	}
	e.withLock(func(instant) { r.Usage = e.usage.DrainChanges() })
	return r
}

func drainChanges[T, R any](e *Engine, changes *environment.Changes[T, R], save func(T, instant) (R, bool)) (records []R) {
	var changed []T
	e.withLock(func(instant) { changed, records = changes.Take() })
	return slices.AppendSeq(slices.Grow(records, len(changed)), convertEach(e, slices.Values(changed), save))
}

func ignoreTime[T, R any](convert func(T) (R, bool)) func(T, instant) (R, bool) {
	return func(item T, _ instant) (R, bool) { return convert(item) }
}

// ExportRecords yields all state in batches, without New parts.
func (e *Engine) ExportRecords() iter.Seq[Records] {
	pins := func(yield func(SessionRecord) bool) {
		for s := range e.sessions.All() {
			if slices.ContainsFunc(s.Records(), func(r SessionRecord) bool { return !yield(r) }) {
				return
			}
		}
	}
	return func(yield func(Records) bool) {
		var b Records
		_ = exportRecords(yield, &b, &b.Exits, convertEach(e, e.registry.Exits(), ignoreTime((*registry.Exit).Record))) &&
			exportRecords(yield, &b, &b.Origins, convertEach(e, e.origins.Values(), (*origin).newRecord)) &&
			exportRecords(yield, &b, &b.Pairs, convertEach(e, e.matchPairs("", ""), ignoreTime((*balancer.Pair).Record))) &&
			exportRecords(yield, &b, &b.Sessions, convertEach(e, pins, keepItem)) &&
			exportRecords(yield, &b, &b.Usage, convertEach(e, e.usage.Records(), keepItem)) &&
			exportRecords(yield, &b, &b.Registers, slices.Values(e.registers.ExportRecords())) &&
			b.Len() > 0 && yield(b)
	}
}

// exportRecords appends records to field, which is a part of batch, and yields batch whenever it is full.
// It reports whether the consumer takes more.
func exportRecords[R any](yield func(Records) bool, batch *Records, field *[]R, records iter.Seq[R]) bool {
	for record := range records {
		if *field = append(*field, record); len(*field) == batchSize {
			if !yield(*batch) {
				return false
			}
			*batch = Records{}
		}
	}
	return true
}

// MergeRecords joins records from a store or another node, before or after SetPools and SetExits.
// Records that have expired are dropped, and come back from DrainChanges as Evicted.
func (e *Engine) MergeRecords(r Records) {
	e.registers.MergeRecords(r.Registers)
	mergeRecords(e, r.Exits, func(r *ExitRecord, now instant) {
		if r.Removed == 0 {
			e.registry.GetOrAddExit(r.Exit).MergeRecord(r, now)
		}
	})
	mergeRecords(e, r.Origins, e.mergeOrigin)
	mergeRecords(e, r.Pairs, e.mergePair)
	mergeRecords(e, r.Sessions, e.sessions.MergeRecord)
	mergeRecords(e, r.Usage, e.usage.MergeRecord)
	e.applyChange(e.updateBudgets)
}

func mergeRecords[R any](e *Engine, records []R, merge func(*R, instant)) {
	visitAll(e, slices.Values(records), func(record R, now instant) { merge(&record, now) })
}

func (e *Engine) mergeOrigin(r *OriginRecord, now instant) {
	if r.Removed != 0 {
		return
	}
	if r.IsExpired(now) && e.origins.Peek(r.Origin) == nil {
		e.removeOrigin(r.Origin)
		return
	}
	o := e.ensureOrigin(r.Origin)
	o.lastUsed = max(o.lastUsed, outcome.At(r.LastUsed))
	o.LastSuccess = max(o.LastSuccess, outcome.At(r.LastGood))
	o.SetGroupName(r.WAF)
	o.history.RestoreHours(r.Hours)
	if len(r.Shapes) > 0 {
		e.releasePairs(o, o.signatures.Merge(r.Shapes), now)
	}
	for _, domain := range r.FailureDomains {
		o.MergeDomain(domain)
	}
	if o.switchedAt.Precedes(r.Switched) {
		o.pausedUntil, o.switchedAt = outcome.At(r.Paused), outcome.At(r.Switched)
	}
	o.limiter.Configure(o.Policy(), e.env.NodeCount)
	o.limiter.Import(ratelimit.State{Rate: r.Rate, Throttled: r.Throttled, Resume: r.Resume, Limits: r.Limits}, now)
	o.updateDiagnosis(now)
}

func (e *Engine) mergePair(r *PairRecord, now instant) {
	var p *balancer.Pair
	if o := e.origins.Peek(r.Origin); o != nil {
		p = o.FindPair(e.registry.Lookup(r.Exit))
	}
	switch {
	case r.Removed == Forgotten && p != nil:
		p.Drop(environment.Unrecorded)
	case r.Removed != 0:
	case p == nil && r.IsExpired(now):
		e.pairs.Changes.Remove(PairRecord{Origin: r.Origin, Exit: r.Exit, Removed: Evicted}, Evicted)
	default:
		o := e.ensureOrigin(r.Origin)
		o.EnsurePair(e.registry.GetOrAddExit(r.Exit)).Merge(r, now)
		if r.Gap > 0 {
			o.limiter.ImportExitInterval(r.Exit, r.Gap, r.Decided)
		}
		o.updateDiagnosis(now)
	}
}
