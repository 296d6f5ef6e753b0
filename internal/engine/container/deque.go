// Package container holds the engine's general data structures. None is safe
// for concurrent use.
package container

import "slices"

// Deque is a first-in, first-out queue on a ring. The zero value is empty.
type Deque[T any] struct {
	ring       []T // its length is 0 or a power of two
	head, size int
}

// Len is the number of items.
func (d *Deque[T]) Len() int { return d.size }

// At returns the i-th item from the front.
func (d *Deque[T]) At(i int) T { return *d.getSlot(i) }

func (d *Deque[T]) getSlot(i int) *T { return &d.ring[(d.head+i)&(len(d.ring)-1)] }

// Push adds an item at the back.
func (d *Deque[T]) Push(item T) {
	if d.size == len(d.ring) {
		grown := make([]T, max(2, 2*d.size))
		for i := range d.size {
			grown[i] = d.At(i)
		}
		d.ring, d.head = grown, 0
	}
	*d.getSlot(d.size) = item
	d.size++
}

// Pop removes the item at the front.
func (d *Deque[T]) Pop() T {
	var zero T
	item := d.ring[d.head]
	d.ring[d.head] = zero
	d.head = (d.head + 1) & (len(d.ring) - 1)
	d.size--
	return item
}

// Retain removes the items that keep rejects, and keeps the order of the rest.
func (d *Deque[T]) Retain(keep func(T) bool) {
	for range d.size {
		if item := d.Pop(); keep(item) {
			d.Push(item)
		}
	}
}

// AppendBounded appends an item to a slice that holds the last limit items, oldest first.
func AppendBounded[T any](items []T, item T, limit int) []T {
	return append(slices.Delete(items, 0, max(0, len(items)+1-limit)), item)
}
