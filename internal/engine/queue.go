package engine

import (
	"cmp"
	"container/list"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Each kind of call has queues of its own, so that one kind never blocks another. Lower kinds are served first.
type queueKind uint8

const (
	retryQueue queueKind = iota
	// Requests in tunnels have their exits already, and must not wait behind calls that need a permit.
	tunnelQueue
	firstAttemptQueue
	sessionQueue
	// A privateQueue holds one call that waits for a reason of its own.
	privateQueue
)

// A tenant has queues of its own, so that it never waits for another's backlog or rate.
type tenant struct{ handler, user string }

// queueKey identifies the calls of an origin that share a queue.
type queueKey struct {
	kind   queueKind
	set    *balancer.CandidateSet
	tenant tenant
}

func newQueueKey(c *Call) queueKey {
	key := queueKey{kind: firstAttemptQueue, tenant: tenant{c.Handler, c.User}}
	if len(c.sets) > 0 {
		key.set = c.sets[0]
	}
	switch {
	case c.tunnel != nil:
		key.kind = tunnelQueue
	case c.Session != "":
		key.kind = sessionQueue
	case c.progress.SpentRetries > 0:
		key.kind = retryQueue
	}
	return key
}

// A queue holds waiters in order of arrival. It exists while it has any.
type queue struct {
	queueKey
	origin  *origin
	waiters list.List
	// id orders queues by age, and turn by when they were last served.
	id, turn    int
	dueAt       instant
	needsPermit bool
	delay       ratelimit.QueueDelay
}

// A waiter is one Pick that could not be decided at once. It may move between queues.
type waiter struct {
	call *Call
	// queue is nil once the wait has ended. aheadCount is its length when the waiter joined.
	queue      *queue
	element    *list.Element
	aheadCount int
	timeout    Timer
	// coroutine is nil unless the caller is one.
	coroutine Coroutine

	// done is closed once lease or rejection is set.
	done      chan struct{}
	lease     *Lease
	rejection *Rejection
}

// queues holds the calls that wait, and decides them again when their wait may be over.
type queues struct {
	engine                   *Engine
	all                      map[*queue]bool
	waiting, limit, sequence int
	// permitQueues wait for a permit. They take turns, so a busy origin cannot starve a quiet one.
	permitQueues container.Deque[*queue]
	// freed is the exit whose permit has just been released, while they are served.
	freed *registry.Exit
	// One timer serves all queues that are due, so that their order does not depend on the scheduler.
	alarms container.Timeline[*queue]
	timer  Timer
}

// findQueue returns the queue in which calls like c wait, or nil.
func (o *origin) findQueue(c *Call) *queue {
	for _, q := range o.queues {
		if q.queueKey == newQueueKey(c) {
			return q
		}
	}
	return nil
}

func (o *origin) hasSeveralTenants() bool {
	return slices.ContainsFunc(o.queues, func(q *queue) bool { return q.tenant != o.queues[0].tenant })
}

// awaitLease returns the call's lease, its rejection, or the context's error.
func (qs *queues) awaitLease(ctx context.Context, c *Call) (*Lease, error) {
	lease, rejection, w := qs.decideOrEnqueue(ctx, c)
	if w != nil {
		if w.coroutine != nil {
			w.coroutine.Suspend()
		}
		select {
		case <-w.done:
			lease, rejection = w.lease, w.rejection
		case <-ctx.Done():
			qs.cancelWait(w)
			return nil, ctx.Err()
		}
	}
	if rejection != nil {
		return nil, rejection
	}
	return lease, nil
}

// decideOrEnqueue returns one of its three results. A call never overtakes those that wait.
func (qs *queues) decideOrEnqueue(ctx context.Context, c *Call) (lease *Lease, _ *Rejection, _ *waiter) {
	e := qs.engine
	now := e.lock()
	defer e.unlock()
	delay := e.beginPick(c, now)
	switch q := c.origin.findQueue(c); {
	case now >= c.progress.DueAt:
		delay = rejectLate(c, nil, now)
	case delay.IsBlocking():
	case q != nil:
		delay = admitToQueue(c, q, now)
	default:
		lease, delay = e.leaseExit(c, now)
	}
	if !isDecided(lease, delay) && qs.waiting >= qs.limit && !qs.shedLongestQueue(c, now) {
		delay = qs.rejectFull()
	}
	if isDecided(lease, delay) {
		e.countRejection(c, delay.Rejection)
		return lease, delay.Rejection, nil
	}
	w := &waiter{call: c, done: make(chan struct{})}
	w.coroutine, _ = ctx.(Coroutine)
	qs.addWaiter(w, delay, now)
	w.timeout = e.clock.AfterFunc(c.latestStart(now).Sub(now), func() {
		e.withLock(func(now instant) {
			if w.queue != nil {
				qs.endWait(w, nil, rejectLate(c, w.queue, now).Rejection, now)
			}
		})
	})
	return nil, nil, w
}

func isDecided(lease *Lease, delay call.Delay) bool { return lease != nil || delay.Rejection != nil }

func (qs *queues) rejectFull() call.Delay {
	return call.Reject(api.QueueFull, call.DefaultRetryAfter, "%d requests are already waiting for an exit", qs.waiting)
}

// shedLongestQueue rejects the newest call of the longest of a sample of queues, unless that is about as long as c's own.
func (qs *queues) shedLongestQueue(c *Call, now instant) bool {
	const sampleSize = 64
	longest, sampled := &queue{}, 0
	for q := range qs.all {
		if q.waiters.Len() > longest.waiters.Len() {
			longest = q
		}
		if sampled++; sampled == sampleSize {
			break
		}
	}
	isLonger := longest.waiters.Len() > cmp.Or(c.origin.findQueue(c), &queue{}).waiters.Len()+1
	if isLonger {
		qs.endWait(getWaiter(longest.waiters.Back()), nil, qs.rejectFull().Rejection, now)
	}
	return isLonger
}

// getWaiter returns nil for a nil element.
func getWaiter(element *list.Element) (w *waiter) {
	if element != nil {
		w, _ = element.Value.(*waiter)
	}
	return w
}

// cancelWait ends the wait of a call whose client has gone.
func (qs *queues) cancelWait(w *waiter) {
	qs.engine.withLock(func(now instant) {
		if w.queue != nil {
			qs.endWait(w, nil, nil, now)
			w.call.recordClientWait(true, now)
		}
	})
	if w.lease != nil {
		w.lease.Release(0, 0)
	}
}

func (qs *queues) addWaiter(w *waiter, delay call.Delay, now instant) {
	o := w.call.origin
	q := o.findQueue(w.call)
	if delay.IsPrivate || q == nil {
		qs.sequence++
		q = &queue{queueKey: newQueueKey(w.call), origin: o, id: qs.sequence, turn: qs.sequence}
		if qs.all[q] = true; delay.IsPrivate {
			q.kind = privateQueue
		} else {
			o.queues = append(o.queues, q)
			slices.SortStableFunc(o.queues, func(a, b *queue) int { return cmp.Compare(a.kind, b.kind) })
		}
	}
	w.queue, w.aheadCount = q, q.waiters.Len()
	w.element = q.waiters.PushBack(w)
	qs.waiting++
	qs.scheduleQueue(q, delay, now)
}

func (qs *queues) removeWaiter(w *waiter) {
	q := w.queue
	w.queue = nil
	qs.waiting--
	if q.waiters.Remove(w.element); q.waiters.Len() == 0 {
		q.dueAt = 0
		delete(qs.all, q)
		q.origin.queues = slices.DeleteFunc(q.origin.queues, func(other *queue) bool { return other == q })
	}
}

func (qs *queues) endWait(w *waiter, lease *Lease, rejection *Rejection, now instant) {
	qs.removeWaiter(w)
	qs.engine.countRejection(w.call, rejection)
	w.call.waitTime += now.Sub(w.call.progress.WaitingSince)
	w.lease, w.rejection = lease, rejection
	w.timeout.Stop()
	if close(w.done); w.coroutine != nil {
		w.coroutine.Resume()
	}
}

// scheduleQueue makes sure that q is served when delay may be over.
func (qs *queues) scheduleQueue(q *queue, delay call.Delay, now instant) {
	dueAt := delay.Until
	if delay.NeedsPermit {
		dueAt = min(cmp.Or(dueAt, outcome.MaxInstant), now.Add(call.PollInterval))
	}
	if delay.NeedsPermit && !q.needsPermit {
		q.needsPermit = true
		qs.permitQueues.Push(q)
	}
	if q.dueAt == 0 || dueAt < q.dueAt {
		q.dueAt = dueAt
		qs.alarms.Add(q)
		qs.resetTimer(now)
	}
}

func (qs *queues) resetTimer(now instant) {
	if next := qs.alarms.Next(); next != 0 {
		qs.timer.Reset(next.Sub(now))
	}
}

func (qs *queues) serveDue(now instant) {
	for q, isDue := qs.alarms.PopDue(now); isDue; q, isDue = qs.alarms.PopDue(now) {
		q.dueAt = 0
		qs.serveFairly(q, now)
	}
	qs.resetTimer(now)
}

func (qs *queues) serveAll(now instant) {
	for _, q := range slices.SortedFunc(maps.Keys(qs.all), func(a, b *queue) int { return cmp.Compare(a.id, b.id) }) {
		qs.serveFairly(q, now)
	}
}

// serveFairly serves q, without letting it take the turn of retries or of another tenant.
func (qs *queues) serveFairly(q *queue, now instant) {
	if o := q.origin; q.kind != privateQueue && len(o.queues) > 0 && (o.queues[0].kind == retryQueue || o.hasSeveralTenants()) {
		qs.serveOrigin(o, now)
	} else {
		qs.serveQueue(q, math.MaxInt, now)
	}
}

// serveOrigin serves an origin's queues. Several tenants get one lease each in turn, the one served longest ago first.
func (qs *queues) serveOrigin(o *origin, now instant) {
	pending, maxLeases := slices.Clone(o.queues), math.MaxInt
	if o.hasSeveralTenants() {
		maxLeases = 1
		slices.SortFunc(pending, func(a, b *queue) int { return cmp.Compare(a.turn, b.turn) })
	}
	for ; len(pending) > 0; pending = pending[1:] {
		if qs.serveQueue(pending[0], maxLeases, now) == maxLeases {
			pending = append(pending, pending[0])
		}
	}
}

// offerPermit gives a free permit of x to the queue whose turn it is.
func (qs *queues) offerPermit(x *registry.Exit) {
	const maxOffers = 8
	for range min(qs.permitQueues.Len(), maxOffers) {
		q := qs.permitQueues.Pop()
		q.needsPermit, qs.freed = false, x
		leaseCount := qs.serveQueue(q, 1, qs.engine.readClock())
		if qs.freed = nil; leaseCount > 0 {
			return
		}
	}
}

// serveQueue decides a queue's calls until maxLeases have a lease, and returns how many have.
// It looks a little past a call that cannot go yet, which may need another exit than the rest.
func (qs *queues) serveQueue(q *queue, maxLeases int, now instant) (leaseCount int) {
	const maxSkipCount = 3
	if q.origin.isHalted(now) || q.origin.limiter.IsSearching() {
		q.delay.Reset(now)
	}
	// The newest call probes an origin that is down: the client of the oldest may be about to leave.
	if w := getWaiter(q.waiters.Back()); q.waiters.Len() > 1 && q.kind == firstAttemptQueue && q.origin.Breaker.IsOpen() {
		if lease, delay := qs.engine.decideCall(w.call, now); isDecided(lease, delay) {
			qs.endWait(w, lease, delay.Rejection, now)
		}
	}
	// limited is a call for which a rate limit has just delayed every exit. Calls like it need no pick.
	var limited *Call
	for next, skipCount := getWaiter(q.waiters.Front()), 0; next != nil && skipCount < maxSkipCount && leaseCount < maxLeases; {
		w := next
		if next = getWaiter(w.element.Next()); now >= w.call.latestStart(now) {
			qs.endWait(w, nil, rejectLate(w.call, q, now).Rejection, now)
			continue
		}
		if limited != nil && w.call.hasSameCandidates(limited) {
			skipCount++
			continue
		}
		switch lease, delay := qs.engine.decideCall(w.call, now); {
		case lease != nil:
			q.delay.Record(w.call.progress.WaitingSince, w.aheadCount, now)
			qs.sequence++
			q.turn, leaseCount = qs.sequence, leaseCount+1
			qs.endWait(w, lease, nil, now)
		case delay.Rejection != nil:
			qs.endWait(w, nil, delay.Rejection, now)
		case delay.IsPrivate != (q.kind == privateQueue):
			qs.removeWaiter(w)
			qs.addWaiter(w, delay, now)
		default:
			if qs.scheduleQueue(q, delay, now); w.call.exitDelay.Until != 0 && !delay.NeedsPermit {
				limited = w.call
			}
			skipCount++
		}
	}
	if leaseCount == maxLeases && q.waiters.Len() > 0 {
		qs.scheduleQueue(q, call.Delay{NeedsPermit: true}, now)
	}
	return leaseCount
}
