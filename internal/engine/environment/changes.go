package environment

import "slices"

// Removal marks a record that is to be deleted from the store.
type Removal uint8

// The reasons for a removal.
const (
	// Unrecorded removals do not concern the store.
	Unrecorded Removal = iota
	// Evicted records left this node's memory. MergeRecords ignores them.
	Evicted
	// Forgotten records were deleted by an operator. MergeRecords deletes them too.
	Forgotten
)

const (
	// maxRemovals bounds a list of evictions while nobody takes it. One that is
	// lost leaves a record behind in the store, where it expires.
	maxRemovals = 100_000
	// minCompactionLength is the length below which a list of changes is not compacted.
	minCompactionLength = 1024
)

// Changes lists the items of one kind that have changed since they were last
// saved, and the records R of those that were removed.
type Changes[T, R any] struct {
	Environment *Environment
	// IsRemoved reports whether an item has been removed since it changed.
	IsRemoved func(T) bool
	items     []T
	removed   []R
}

// MarkChanged lists an item, unless its own flag says that it is listed. Removed items
// are deleted whenever the list is full, which bounds it by the number of live items.
func (c *Changes[T, R]) MarkChanged(item T, listed *bool) {
	if *listed || !c.Environment.Saving {
		return
	}
	if n := len(c.items); n >= minCompactionLength && n == cap(c.items) {
		c.items = slices.Grow(slices.DeleteFunc(c.items, c.IsRemoved), n/2)
	}
	c.items, *listed = append(c.items, item), true
}

// Remove lists a record to delete.
func (c *Changes[T, R]) Remove(record R, why Removal) {
	if c.Environment.Saving && (why == Forgotten || why == Evicted && len(c.removed) < maxRemovals) {
		c.removed = append(c.removed, record)
	}
}

// Take empties both lists. The caller clears each item's flag as it saves the item.
func (c *Changes[T, R]) Take() (changed []T, removed []R) {
	changed, removed = c.items, c.removed
	c.items, c.removed = nil, nil
	return changed, removed
}
