package faketime

import (
	"context"
	"iter"
	"time"
)

// A coroutine runs one engine call after another, each of which may suspend it.
type coroutine struct {
	call  func()
	next  func() (hasReturned, ok bool)
	yield func(hasReturned bool) bool
	stop  func()
}

func (l *loop) takeCoroutine() *coroutine {
	if last := len(l.idleCoroutines) - 1; last >= 0 {
		c := l.idleCoroutines[last]
		l.idleCoroutines = l.idleCoroutines[:last]
		return c
	}
	c := &coroutine{}
	c.next, c.stop = iter.Pull(func(yield func(bool) bool) {
		c.yield = yield
		for running := true; running; running = yield(true) {
			c.call()
		}
	})
	return c
}

func (l *loop) stopCoroutines() {
	for _, c := range l.idleCoroutines {
		c.stop()
	}
}

// A waiter is the context of engine calls that may block, one at a time. It implements engine.Coroutine.
type waiter struct {
	loop                               *loop
	coroutine                          *coroutine
	onReturn                           func()
	isSuspended, hasResult, isCanceled bool
}

// await runs call, which uses w as its context, and posts onReturn when it has returned.
func (w *waiter) await(call, onReturn func()) {
	w.coroutine, w.onReturn, w.hasResult = w.loop.takeCoroutine(), onReturn, false
	w.coroutine.call = call
	w.switchToCoroutine()
}

func (w *waiter) switchToCoroutine() {
	if hasReturned, _ := w.coroutine.next(); hasReturned {
		w.loop.idleCoroutines = append(w.loop.idleCoroutines, w.coroutine)
		w.loop.post(w.onReturn)
	}
}

func (w *waiter) wake() {
	if w.isSuspended {
		w.isSuspended = false
		w.loop.post(w.switchToCoroutine)
	}
}

func (w *waiter) cancel() {
	w.isCanceled = true
	w.wake()
}

func (w *waiter) Suspend() {
	if !w.isCanceled {
		w.isSuspended = true
		w.coroutine.yield(false)
	}
}

func (w *waiter) Resume() {
	w.hasResult = true
	w.wake()
}

// Done is nil once there is a result, since a select would choose between the two at random.
func (w *waiter) Done() <-chan struct{} {
	if !w.isCanceled || w.hasResult {
		return nil
	}
	done := make(chan struct{})
	close(done)
	return done
}

func (w *waiter) Err() error {
	if w.isCanceled {
		return context.Canceled
	}
	return nil
}

func (*waiter) Deadline() (deadline time.Time, ok bool) { return deadline, false }
func (*waiter) Value(any) any                           { return nil }
