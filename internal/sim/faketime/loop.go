package faketime

import (
	"time"

	"github.com/exitvane/exitvane/internal/engine"
)

// epoch is the wall-clock time at which every simulation starts.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// A loop is a discrete-event scheduler, and the engine's clock. It runs events on one
// thread in order of time and then of scheduling, so a run never depends on Go's scheduler.
type loop struct {
	now time.Duration
	// events is a binary min-heap. container/heap would cost a tenth of a run.
	events   []heapEntry
	sequence uint64
	// ready holds the callbacks that run before any event.
	ready          []func()
	idleCoroutines []*coroutine
}

type event struct{ run func() }

type heapEntry struct {
	at       time.Duration
	sequence uint64
	event    *event
}

func (a heapEntry) isBefore(b heapEntry) bool {
	return a.at < b.at || a.at == b.at && a.sequence < b.sequence
}

// cancel keeps the event from running. The event may be nil, or have run already.
func (e *event) cancel() {
	if e != nil {
		e.run = nil
	}
}

func (l *loop) scheduleAfter(delay time.Duration, run func()) *event {
	l.sequence++
	entry, index := heapEntry{l.now + max(delay, 0), l.sequence, &event{run}}, len(l.events)
	l.events = append(l.events, entry)
	for parent := (index - 1) / 2; index > 0 && entry.isBefore(l.events[parent]); index, parent = parent, (parent-1)/2 {
		l.events[index] = l.events[parent]
	}
	l.events[index] = entry
	return entry.event
}

func (l *loop) popEvent() heapEntry {
	count := len(l.events) - 1
	first, last, index := l.events[0], l.events[count], 0
	for child := 1; child < count; index, child = child, 2*child+1 {
		if child+1 < count && l.events[child+1].isBefore(l.events[child]) {
			child++
		}
		if last.isBefore(l.events[child]) {
			break
		}
		l.events[index] = l.events[child]
	}
	l.events[index], l.events = last, l.events[:count]
	return first
}

// post runs a callback as soon as the current one has returned.
func (l *loop) post(run func()) { l.ready = append(l.ready, run) }

// runNextEvent runs the ready callbacks, or else the next event. There must be one: every wait has a timeout.
func (l *loop) runNextEvent() {
	if len(l.ready) > 0 {
		for i := 0; i < len(l.ready); i++ { //nolint:intrange // Callbacks append to l.ready.
			l.ready[i]()
		}
		l.ready = l.ready[:0]
		return
	}
	next := l.popEvent()
	if run := next.event.run; run != nil {
		l.now, next.event.run = next.at, nil
		run()
	}
}

func (l *loop) Now() time.Time                  { return epoch.Add(l.now) }
func (l *loop) Since(t time.Time) time.Duration { return l.now - t.Sub(epoch) }

func (l *loop) AfterFunc(delay time.Duration, run func()) engine.Timer {
	return &timer{loop: l, run: run, pending: l.scheduleAfter(delay, run)}
}

type timer struct {
	loop    *loop
	run     func()
	pending *event
}

func (t *timer) Stop() (wasPending bool) {
	wasPending = t.pending.run != nil
	t.pending.cancel()
	return wasPending
}

func (t *timer) Reset(delay time.Duration) (wasPending bool) {
	wasPending = t.Stop()
	t.pending = t.loop.scheduleAfter(delay, t.run)
	return wasPending
}
