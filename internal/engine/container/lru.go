package container

import "iter"

// LRU is a segmented least-recently-used map. Items that were used only once
// are evicted first, so a flood of distinct keys evicts no item that is in regular use.
type LRU[K comparable, V any] struct {
	limit int
	nodes map[K]*node[K, V]
	// probation and protected are the heads of two circular lists, most recent first.
	probation, protected node[K, V]
	protectedCount       int
}

type node[K comparable, V any] struct {
	prev, next *node[K, V]
	key        K
	value      V
	protected  bool
}

// NewLRU returns a map that is full at limit items.
func NewLRU[K comparable, V any](limit int) *LRU[K, V] {
	l := &LRU[K, V]{limit: limit, nodes: map[K]*node[K, V]{}}
	for _, head := range []*node[K, V]{&l.probation, &l.protected} {
		head.prev, head.next = head, head
	}
	return l
}

// Len is the number of items.
func (l *LRU[K, V]) Len() int { return len(l.nodes) }

// IsFull reports whether an item should be deleted before another is added.
func (l *LRU[K, V]) IsFull() bool { return len(l.nodes) >= l.limit }

// Peek returns an item, or the zero value, without counting a use.
func (l *LRU[K, V]) Peek(key K) (value V) {
	if n := l.nodes[key]; n != nil {
		value = n.value
	}
	return value
}

// Use returns an item, or the zero value, and counts a use.
func (l *LRU[K, V]) Use(key K) (value V) {
	if first := l.protected.next; first.protected && first.key == key {
		return first.value
	}
	n := l.nodes[key]
	if n == nil {
		return value
	}
	l.moveToFront(n, true)
	// A fifth of limit is left to new items, or all would be evicted before their second use.
	if l.protectedCount > l.limit-l.limit/5 {
		l.moveToFront(l.protected.prev, false)
	}
	return n.value
}

// Add inserts an item under a key that is not in use.
func (l *LRU[K, V]) Add(key K, value V) {
	n := &node[K, V]{key: key, value: value}
	n.prev, n.next = n, n
	l.nodes[key] = n
	l.moveToFront(n, false)
}

// Delete removes an item.
func (l *LRU[K, V]) Delete(key K) {
	if n := l.nodes[key]; n != nil {
		l.unlink(n)
		delete(l.nodes, key)
	}
}

// FindVictim returns the item to evict, among those that idle accepts. It tests
// at most 16, and those that it skips count as used.
func (l *LRU[K, V]) FindVictim(idle func(V) bool) (key K, value V, ok bool) {
	for range min(len(l.nodes), 16) {
		n := l.probation.prev
		if n == &l.probation {
			n = l.protected.prev
		}
		if idle(n.value) {
			return n.key, n.value, true
		}
		l.Use(n.key)
	}
	return key, value, false
}

// Values yields the items in no order. The map may change meanwhile, as a Go map may.
func (l *LRU[K, V]) Values() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, n := range l.nodes {
			if !yield(n.value) {
				return
			}
		}
	}
}

func (l *LRU[K, V]) unlink(n *node[K, V]) {
	n.prev.next, n.next.prev = n.next, n.prev
	if n.protected {
		l.protectedCount--
	}
}

func (l *LRU[K, V]) moveToFront(n *node[K, V], protected bool) {
	l.unlink(n)
	head := &l.probation
	if n.protected = protected; protected {
		head = &l.protected
		l.protectedCount++
	}
	n.prev, n.next = head, head.next
	head.next.prev, head.next = n, n
}
