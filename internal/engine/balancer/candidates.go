package balancer

import (
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/registry"
)

// CandidateSet holds one origin's pairs with the exits of one subset, in queues, so that a pick reads only a few.
type CandidateSet struct {
	Subset *registry.Subset

	origin *Origin
	epoch  uint32
	// rotation has one queue of healthy pairs for each price tier, cheapest first. A scan of the subset finds the others.
	rotation []*pairQueue
	// The scans of all exits and of reached exits continue at next and nextReached, once started.
	// missCount counts the steps since the first of them met an exit outside the rotation.
	next, nextReached, missCount int
	started, isSnapshot          bool
	// recent is a ring of the pairs that succeeded last. The latest is before recentIndex.
	recent      [8]*Pair
	recentIndex uint8
	random      rand.PCG
	// panicAt is when a request last took an ejected pair because no other was left.
	panicAt instant
	probes  earlyProbes
}

// EnsureCandidateSet returns the origin's set for subset. After a list has changed, that takes one pass over the subset.
func (o *Origin) EnsureCandidateSet(subset *registry.Subset, now instant) *CandidateSet {
	index := slices.IndexFunc(o.CandidateSets, func(set *CandidateSet) bool { return set.Subset == subset })
	if index < 0 {
		random := *rand.NewPCG(uint64(subset.Cursor), uint64(o.table.TriedCount))
		index, o.CandidateSets = len(o.CandidateSets), append(o.CandidateSets, &CandidateSet{Subset: subset, origin: o, epoch: subset.Epoch - 1, random: random})
	}
	set := o.CandidateSets[index]
	if set.epoch == subset.Epoch {
		return set
	}
	set.epoch, set.rotation, set.missCount = subset.Epoch, nil, 0
	for i := 0; len(o.pairs) > 0 && i < len(subset.Exits); i++ {
		if p := o.pairs[subset.Exits[i]]; p != nil {
			if p.indexIfStored(); p.isInRotation() && !p.IsEjected(now) {
				set.addPair(p)
			} else {
				p.dequeue()
			}
		}
	}
	return set
}

// Snapshot returns a copy for a dry run: a pick in it predicts the next real pick, and changes nothing else.
func (set *CandidateSet) Snapshot() *CandidateSet {
	snapshot := *set
	snapshot.isSnapshot = true
	return &snapshot
}

// advanceSubset moves the index at which the subset's next new origin or pin starts.
func (set *CandidateSet) advanceSubset(next int) {
	if subset := set.Subset; !set.isSnapshot {
		subset.Cursor = max(next, subset.Cursor+1) % max(len(subset.Exits), 1)
	}
}

// randomFloat returns a number in [0, 1).
func (set *CandidateSet) randomFloat() float64 { return float64(set.random.Uint64()>>11) / (1 << 53) }

// ListUpcoming returns up to count exits that are next in the rotation, other than chosen.
func (set *CandidateSet) ListUpcoming(chosen *registry.Exit, count int) (exits []*registry.Exit) {
	for p := range set.scanRotation {
		exits = append(exits, p.Exit)
	}
	for _, x := range scanExits(set.Subset.Exits, set.next, scanLimit) {
		if set.origin.pairs[x] == nil && x.IsUsable() {
			exits = append(exits, x)
		}
	}
	exits = slices.DeleteFunc(exits, func(x *registry.Exit) bool { return x == chosen })
	return exits[:min(count, len(exits))]
}

// scanExits yields up to count exits with their indexes, from start on and wrapping around.
func scanExits(exits []*registry.Exit, start, count int) iter.Seq2[int, *registry.Exit] {
	return func(yield func(int, *registry.Exit) bool) {
		for step := range min(count, len(exits)) {
			if index := (start + step) % len(exits); !yield(index, exits[index]) {
				return
			}
		}
	}
}

// scanRotation yields the next pairs of each price tier.
func (set *CandidateSet) scanRotation(yield func(*Pair) bool) {
	for _, q := range set.rotation {
		for _, p := range q.scan {
			if !yield(p) {
				return
			}
		}
	}
}

// priceTier maps the price of x to a number that grows by one for about every 20%: its binary exponent and the next two bits.
func (set *CandidateSet) priceTier(x *registry.Exit) int {
	const minPrice, ignoredBits = 0.01, 50
	return int(math.Float64bits(max(set.Subset.Pool.PricePerGB(x.Listed), minPrice)) >> ignoredBits)
}

// hasSourcePrices tells by a sample of two exits whether prices may differ within the set.
func (set *CandidateSet) hasSourcePrices() bool {
	exits := set.Subset.Exits
	return len(exits) > 0 && (exits[0].Listed.Price.IsSet || exits[set.next%len(exits)].Listed.Price.IsSet)
}

// hasCheaperPairs reports whether the rotation has pairs in a lower price tier than x.
func (set *CandidateSet) hasCheaperPairs(x *registry.Exit) bool {
	return slices.ContainsFunc(set.rotation, func(q *pairQueue) bool { return q.Len() > 0 && q.priceTier < set.priceTier(x) })
}

func (set *CandidateSet) recordSuccess(p *Pair) {
	if set.recent[int(set.recentIndex-1)%len(set.recent)] != p && set.Subset.Matches(p.Exit) {
		set.recent[int(set.recentIndex)%len(set.recent)] = p
		set.recentIndex++
	}
}

// requeue moves the pair to the back of the rotation in every set that lists its exit, or out of it, as its state calls for.
func (p *Pair) requeue(now instant) {
	if p.dequeue(); !p.IsDropped && p.isInRotation() && !p.IsEjected(now) {
		for _, set := range p.Origin.CandidateSets {
			if set.epoch == set.Subset.Epoch && set.Subset.Contains(p.Exit) {
				set.addPair(p)
			}
		}
	}
}

func (p *Pair) dequeue() { p.generation, p.isQueued = p.generation+1, false }

func (set *CandidateSet) addPair(p *Pair) {
	const slack = 8
	tier := set.priceTier(p.Exit)
	index, found := slices.BinarySearchFunc(set.rotation, tier, func(q *pairQueue, tier int) int { return q.priceTier - tier })
	if !found {
		set.rotation = slices.Insert(set.rotation, index, &pairQueue{priceTier: tier})
	}
	q := set.rotation[index]
	if q.Len() >= q.compactAt {
		q.Retain(queueEntry.isValid)
		q.compactAt = 2*q.Len() + slack
	}
	q.Push(queueEntry{p, p.generation})
	p.isQueued = true
}

// A pairQueue holds pairs, least recently used first. A pair moves by being added again, which invalidates its old entry.
type pairQueue struct {
	container.Deque[queueEntry]
	priceTier, compactAt int
}

type queueEntry struct {
	pair       *Pair
	generation uint32
}

func (e queueEntry) isValid() bool { return e.generation == e.pair.generation }

// scan yields up to scanLimit pairs with their indexes.
func (q *pairQueue) scan(yield func(int, *Pair) bool) {
	for index, count := 0, 0; index < q.Len() && count < scanLimit; index++ {
		if entry := q.At(index); entry.isValid() && entry.pair.Exit.IsUsable() {
			if count++; !yield(index, entry.pair) {
				return
			}
		}
	}
}

// rotateQueue moves count entries of q to the back, and removes invalid entries and unusable exits from the front.
func (set *CandidateSet) rotateQueue(q *pairQueue, count int) {
	for ; !set.isSnapshot && q.Len() > 0; count-- {
		entry := q.At(0)
		if entry.isValid() && !entry.pair.Exit.IsUsable() {
			entry.pair.dequeue()
		}
		if entry.isValid() && count <= 0 {
			return
		}
		if q.Pop(); entry.isValid() {
			q.Push(entry)
		}
	}
}
