package container

import (
	"container/heap"
	"slices"

	"github.com/exitvane/exitvane/internal/outcome"
)

// Timeline orders items by when they are due. To reschedule an item, add it again:
// entries whose time is no longer the item's own are skipped.
type Timeline[T any] struct {
	// Due returns an item's current time, or 0 if it has none.
	Due     func(T) outcome.Instant
	entries entryHeap[T]
}

type entry[T any] struct {
	at   outcome.Instant
	item T
}

type entryHeap[T any] []entry[T]

func (h entryHeap[T]) Len() int           { return len(h) }
func (h entryHeap[T]) Less(i, j int) bool { return h[i].at < h[j].at }
func (h entryHeap[T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }

func (h *entryHeap[T]) Push(x any) {
	e, _ := x.(entry[T])
	*h = append(*h, e)
}

// Pop returns nil: Timeline reads the first entry before it removes it.
func (h *entryHeap[T]) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}

// Add schedules an item for its current time.
func (t *Timeline[T]) Add(item T) { heap.Push(&t.entries, entry[T]{t.Due(item), item}) }

// Next is when the first item is due, or 0 if there is none.
func (t *Timeline[T]) Next() outcome.Instant {
	for len(t.entries) > 0 {
		if first := t.entries[0]; first.at == t.Due(first.item) {
			return first.at
		}
		heap.Pop(&t.entries)
	}
	return 0
}

// PopDue removes and returns an item that is due. The caller gives it a new time, or none.
func (t *Timeline[T]) PopDue(now outcome.Instant) (item T, ok bool) {
	if len(t.entries) == 0 || t.entries[0].at > now {
		return item, false
	}
	if next := t.Next(); next == 0 || next > now {
		return item, false
	}
	item = t.entries[0].item
	heap.Pop(&t.entries)
	return item, true
}
