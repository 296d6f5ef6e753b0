package usage

import (
	"iter"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Record is a stored counter, keyed by By and Name.
type Record struct {
	By      Dimension           `json:"by"`
	Name    string              `json:"name"`
	Removed environment.Removal `json:"removed,omitempty"`

	Total api.Usage `json:"total"`
	// Spent is the bytes counted against a budget in the period that began at Period.
	Spent  uint64    `json:"spent,omitempty"`
	Period time.Time `json:"period,omitzero"`

	// New is the part of Total that this node added since its last DrainChanges.
	New api.Usage `json:"new,omitzero"`
}

func (c *counter) newRecord() Record {
	r := Record{By: c.by, Name: c.name, Total: c.total}
	if c.budget != nil {
		r.Spent, r.Period = c.budget.spent, c.budget.start.Time()
	}
	return r
}

// Records yields every counter that is not empty, without its New part.
func (t *Table) Records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		t.flushBuffers()
		for _, counters := range t.counters {
			for _, c := range counters {
				if r := c.newRecord(); (r.Spent > 0 || r.Total != api.Usage{}) && !yield(r) {
					return
				}
			}
		}
	}
}

// DrainChanges returns the removals and changes since the last call. The pools come first:
// a store that gets only a prefix then has no dimension whose sum exceeds the total.
func (t *Table) DrainChanges() []Record {
	t.flushBuffers()
	changed, records := t.changes.Take()
	for _, c := range changed {
		r := c.newRecord()
		r.New, c.shared, c.isUnsaved = c.total.Subtract(c.shared), c.total, false
		switch {
		case c.by == ByPool:
			records = slices.Insert(records, 0, r)
		case !c.isEvicted:
			records = append(records, r)
		}
	}
	return records
}

// MergeRecord joins a record from a store or another node.
func (t *Table) MergeRecord(r *Record, now outcome.Instant) {
	if r.Removed != 0 {
		return
	}
	t.advanceTo(now)
	c := t.ensureCounter(r.By, r.Name)
	// What this node has not shared yet cannot be part of another node's total.
	unshared := c.total.Subtract(c.shared)
	c.shared.Add(&r.New)
	c.shared.Add(new(r.Total.Subtract(c.shared)))
	c.total = c.shared
	c.total.Add(&unshared)
	t.evictIfExpired(c)

	switch start := outcome.At(r.Period); {
	case r.By == ByPool && r.Spent > 0:
		t.migratePoolBudget(r)
	case c.budget == nil:
	case start > c.budget.start:
		c.budget.start, c.budget.spent = start, r.Spent
	case start == c.budget.start:
		c.budget.spent = max(c.budget.spent+r.New.Bytes(), r.Spent)
	}
}

// migratePoolBudget reads a pool record that holds its own budget counter, for a period that it
// does not name. Those bytes belong to each current period that began no later than r.Period.
func (t *Table) migratePoolBudget(r *Record) {
	for i, c := range t.ensurePoolBudgets(r.Name) {
		if t.chargeBudget(c, i, 0); c.budget.start <= outcome.At(r.Period) && r.Spent > c.budget.spent {
			c.budget.spent = r.Spent
			t.changes.MarkChanged(c, &c.isUnsaved)
		}
	}
}
