package engine

import (
	"fmt"
	"iter"
	"runtime"
	"slices"

	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
)

// readClock returns the time. The lock must be held.
func (e *Engine) readClock() instant {
	e.latest = e.startInstant + instant(e.clock.Since(e.startedAt))
	return e.latest
}

// lock takes the lock and returns the time.
func (e *Engine) lock() instant {
	e.mu.Lock()
	return e.readClock()
}

// unlock releases the lock, and then delivers the events that were raised under it.
func (e *Engine) unlock() {
	if e.env.PendingEvents == nil {
		e.mu.Unlock()
		return
	}
	events, subscribers := e.env.PendingEvents, e.subscribers
	e.env.PendingEvents = nil
	e.mu.Unlock()
	for _, event := range events {
		for _, notify := range subscribers {
			(*notify)(event)
		}
	}
}

func (e *Engine) withLock(f func(now instant)) {
	now := e.lock()
	defer e.unlock()
	f(now)
}

// applyChange is withLock for a change that may end any request's wait.
func (e *Engine) applyChange(f func(now instant)) {
	e.withLock(func(now instant) {
		f(now)
		e.queues.serveAll(now)
	})
}

// withExit runs f under the lock, if the exit is in a pool.
func (e *Engine) withExit(id exit.ID, f func(*registry.Exit, instant)) error {
	now := e.lock()
	defer e.unlock()
	x, err := e.registry.FindInPool(id)
	if err == nil {
		f(x, now)
	}
	return err
}

// withOrigin runs f under the lock, if the origin is known.
func (e *Engine) withOrigin(name string, f func(*origin, instant)) error {
	now := e.lock()
	defer e.unlock()
	o := e.origins.Peek(name)
	if o == nil {
		return fmt.Errorf("origin %q: %w", name, ErrNotFound)
	}
	f(o, now)
	return nil
}

// batchSize is how many items a long iteration handles for each hold of the lock.
const batchSize = 256

// convertEach converts items under the lock, a batch at a time, and yields the results outside it.
// items may range over the engine's maps, which may change between batches.
func convertEach[T, V any](e *Engine, items iter.Seq[T], convert func(T, instant) (V, bool)) iter.Seq[V] {
	return func(yield func(V) bool) {
		var batch []V
		yieldBatch := func() bool {
			defer e.lock()
			e.unlock()
			runtime.Gosched() // sync.Mutex is not fair: let the waiters run.
			return !slices.ContainsFunc(batch, func(value V) bool { return !yield(value) })
		}
		e.lock()
		defer e.unlock()
		count := 0
		for item := range items {
			if value, keep := convert(item, e.latest); keep {
				batch = append(batch, value)
			}
			if count++; count%batchSize == 0 {
				if !yieldBatch() {
					return
				}
				batch = batch[:0]
			}
		}
		if len(batch) > 0 {
			yieldBatch()
		}
	}
}

// keepItem is the conversion that changes nothing.
func keepItem[T any](item T, _ instant) (T, bool) { return item, true }

// visitAll is convertEach for a visit that yields nothing.
func visitAll[T any](e *Engine, items iter.Seq[T], visit func(T, instant)) {
	convertEach(e, items, func(item T, now instant) (none struct{}, keep bool) {
		visit(item, now)
		return none, false
	})(nil)
}
