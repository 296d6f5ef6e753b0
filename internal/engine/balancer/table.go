// Package balancer estimates how likely each exit is to work on each origin, and picks exits by that estimate.
//
// It has four parts: the estimator (estimator.go), failure attribution (attribution.go), the circuit
// breaker (breaker.go) and the picker (picker.go). The caller serializes all calls.
package balancer

import (
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

type instant = outcome.Instant

// Table holds the state that all origins share.
type Table struct {
	Changes environment.Changes[*Pair, Record]
	Groups  Groups
	// TriedCount is the number of pairs that have evidence.
	TriedCount int
	// Recoveries holds the latest recoveries, oldest first.
	Recoveries []api.Recovery

	env                 *environment.Environment
	pairsByExit         map[*registry.Exit][]*Pair
	pairCount, maxPairs int
	// evictOrigin drops an origin other than keep, and reports whether there was one.
	evictOrigin func(keep *Origin) bool
}

// NewTable returns a table of at most maxPairs pairs.
func NewTable(env *environment.Environment, maxPairs int, evictOrigin func(keep *Origin) bool) *Table {
	return &Table{
		Changes: environment.Changes[*Pair, Record]{Environment: env, IsRemoved: func(p *Pair) bool { return p.IsDropped }},
		env:     env, maxPairs: maxPairs, evictOrigin: evictOrigin, pairsByExit: map[*registry.Exit][]*Pair{},
	}
}

// HasPairs reports whether x has a pair on any origin.
func (t *Table) HasPairs(x *registry.Exit) bool { return t.pairsByExit[x] != nil }

// OnExitRetired drops the pairs of an ephemeral exit that has been removed.
func (t *Table) OnExitRetired(x *registry.Exit) {
	for _, p := range slices.Clone(t.pairsByExit[x]) {
		p.Drop(environment.Evicted)
	}
}

// EnsurePair returns the pair of x, which it creates if necessary. A full table evicts other origins first, and then any pair of o.
func (o *Origin) EnsurePair(x *registry.Exit) *Pair {
	if p := o.pairs[x]; p != nil {
		return p
	}
	t := o.table
	for t.pairCount >= t.maxPairs && t.evictOrigin(o) {
	}
	for _, victim := range o.pairs {
		if t.pairCount < t.maxPairs {
			break
		}
		victim.Drop(environment.Evicted)
	}
	p := &Pair{Exit: x, Origin: o, history: history{score: 1}, exitIndex: int32(len(t.pairsByExit[x]))}
	o.pairs[x], t.pairsByExit[x] = p, append(t.pairsByExit[x], p)
	t.pairCount++
	return p
}

// Drop forgets the pair.
func (p *Pair) Drop(reason environment.Removal) {
	if p.IsDropped {
		return
	}
	o, t := p.Origin, p.Origin.table
	if !p.Exit.IsEphemeral() && (!p.IsUntried() || reason == environment.Forgotten) {
		t.Changes.Remove(Record{Origin: o.Name, Exit: p.Exit.ID(), Removed: reason}, reason)
	}
	p.setBelief(belief{}, 0)
	p.IsDropped = true
	p.dequeue()
	p.updateCounts()
	delete(o.pairs, p.Exit)
	t.pairCount--
	pairs := t.pairsByExit[p.Exit]
	last := len(pairs) - 1
	pairs[p.exitIndex], pairs[last].exitIndex = pairs[last], p.exitIndex
	if t.pairsByExit[p.Exit] = slices.Delete(pairs, last, last+1); last == 0 {
		delete(t.pairsByExit, p.Exit)
	}
}

// DropIfUnused forgets a pair that holds no information, so that its exit is explored again.
func (p *Pair) DropIfUnused() {
	if p.updatedAt == 0 && p.IsUntried() && p.inFlight == 0 && p.pendingCount == 0 && !p.inconclusive {
		p.Drop(environment.Unrecorded)
	}
}
