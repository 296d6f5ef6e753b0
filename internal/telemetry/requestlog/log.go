package requestlog

import (
	"iter"
	"slices"
	"sync"
	"time"
)

const (
	// Capacity is the most records that a log holds.
	Capacity = 10_000
	// evictionBatchSize is how many records a full log drops at once, which spreads the cost of choosing them.
	evictionBatchSize = Capacity / 10
	// retriedWeight is how many times less a request matters if a retry delivered it.
	retriedWeight = 100
)

// Log is safe for concurrent use.
type Log struct {
	mu         sync.Mutex
	lastNumber uint64
	// records is oldest first. It is appended to or replaced, never changed, so readers need not hold the lock.
	records []*Request
}

// New makes an empty log.
func New() *Log {
	// Numbers start from the clock, so that one from before a restart names no other request.
	return &Log{lastNumber: uint64(time.Now().UnixMicro())}
}

// Add keeps a request, without the values of its query.
func (l *Log) Add(r Request) {
	r.redactSecrets()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.records) == Capacity {
		l.records = evictBatch(l.records)
	}
	l.lastNumber++
	r.Number = l.lastNumber
	l.records = append(l.records, &r)
}

// All yields the records that there are now, the oldest first.
func (l *Log) All() iter.Seq[Request] {
	l.mu.Lock()
	records := l.records
	l.mu.Unlock()
	return func(yield func(Request) bool) {
		for _, r := range records {
			if !yield(*r) {
				return
			}
		}
	}
}

// An evictionGroup is the records that compete with each other first.
type evictionGroup struct {
	origin, user string
	failed       bool
}

// evictBatch drops the batch of records that are of the least value. A record counts as
// older the more newer ones its group has, by their square: a busy origin then
// flushes its own records long before it touches the few of a quiet one, and
// yet it finds room in a log that is full of old single failures.
func evictBatch(records []*Request) []*Request {
	newest := records[len(records)-1].Number
	counts := map[evictionGroup]float64{}
	staleness := make([]float64, len(records))
	for i, r := range slices.Backward(records) {
		group := evictionGroup{r.Origin, r.User, r.Failed}
		counts[group]++
		staleness[i] = float64(newest-r.Number) * counts[group] * counts[group]
		if !r.Failed {
			staleness[i] *= retriedWeight
		}
	}
	limit := slices.Sorted(slices.Values(staleness))[len(records)-evictionBatchSize]
	kept := make([]*Request, 0, Capacity)
	for i, r := range records {
		if staleness[i] < limit {
			kept = append(kept, r)
		}
	}
	return kept
}
