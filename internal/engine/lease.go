package engine

import (
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/engine/share"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Lease is the right to make one attempt on one exit.
type Lease struct {
	engine       *Engine
	call         *Call
	previous     *Lease
	pair         *balancer.Pair
	pool         *registry.Pool
	exit         *exit.Exit
	sticky       *stickyWindow
	fairShare    *share.Limiter
	reason       api.PickReason
	began        instant
	attempt      balancer.Attempt
	limitAttempt ratelimit.Attempt
	usage        usage.Handle
	hedging

	pin          *session.Pin
	generation   uint32
	pinExpiresAt instant
	pinSeed      uint64
	// unconfirmedPin must go through the pin store before this attempt.
	unconfirmedPin *SessionRecord

	// verdict is empty until the attempt is reported. failure is set if it failed, and anomaly if its response looked like a block.
	verdict  outcome.Verdict
	status   int
	duration time.Duration
	failure  *balancer.Failure
	anomaly  *anomaly
	// deferredSuccess counts for the pair only once the body is complete.
	deferredSuccess                      *outcome.Sample
	released, idle, wasEjected, isUnused bool
}

// Next tells the caller how to go on after an attempt.
type Next struct {
	// Retry asks for another Pick. If that is rejected, the client gets the
	// origin's last response, so the caller keeps it until then.
	Retry   bool
	Verdict outcome.Verdict
	// Withheld is set for a response whose signature keeps it from counting as a page.
	Withheld bool
	// Action is empty for rotating traffic.
	Action api.Action
}

// Exit returns the exit to use. It is never changed.
func (l *Lease) Exit() *exit.Exit { return l.exit }

// ExitID is Exit().ID(), without computing it.
func (l *Lease) ExitID() exit.ID { return l.pair.Exit.ID() }

// Pin returns when the session's pin expires, if it does, and a number that changes only when the pin does.
func (l *Lease) Pin() (expires time.Time, seed uint64) { return l.pinExpiresAt.Time(), l.pinSeed }

// Report records the attempt's outcome, as soon as it is known. Only the first report counts.
func (l *Lease) Report(result outcome.Outcome) Next {
	now := l.engine.lock()
	defer l.engine.unlock()
	if l.verdict != "" {
		return Next{Verdict: l.verdict}
	}
	return l.engine.recordAttempt(l, &result, now)
}

// ReportTruncation records that the upstream side cut off the body of a response that was reported as good. Call it before Release.
func (l *Lease) ReportTruncation() {
	now := l.engine.lock()
	defer l.engine.unlock()
	if l.verdict == outcome.Good && l.failure == nil {
		l.engine.recordTruncation(l, now)
	}
}

// Release frees the exit's permit and counts the bytes not yet counted, once the body or tunnel has ended.
// Release a failed attempt before the next Pick. Only the first call counts; a lease without a report is taken as abandoned.
func (l *Lease) Release(sent, received int64) {
	e := l.engine
	e.mu.Lock()
	defer e.unlock()
	if l.released {
		return
	}
	if l.verdict == "" {
		e.recordAttempt(l, &outcome.Outcome{}, e.readClock())
	}
	if l.deferredSuccess != nil {
		l.call.origin.RecordSuccess(&l.attempt, l.deferredSuccess, l.call.Tunnel, e.readClock())
	}
	l.countBytes(sent, received)
	l.setIdle(true)
	l.released = true
}

// MarkUnused marks a lease whose connection will not be used, so that its request and its attempt are not counted. Call it before Release.
func (l *Lease) MarkUnused() {
	l.engine.withLock(func(instant) { l.isUnused = true })
}

// AddBytes adds the bytes of a long transfer while it runs.
func (l *Lease) AddBytes(sent, received int64) {
	l.engine.mu.Lock()
	defer l.engine.unlock()
	l.countBytes(sent, received)
}

// SetIdle stops an idle transfer from counting towards max_concurrent, or makes it count again.
func (l *Lease) SetIdle(idle bool) {
	l.engine.mu.Lock()
	defer l.engine.unlock()
	if !l.released {
		l.setIdle(idle)
	}
}

func (l *Lease) setIdle(idle bool) {
	if idle == l.idle {
		return
	}
	if l.setPermitHeld(!idle); idle {
		l.engine.queues.offerPermit(l.pair.Exit)
	}
}

// setPermitHeld takes or frees the lease's permits. It serves no queue, so a pick may call it.
func (l *Lease) setPermitHeld(held bool) {
	delta := -1
	if l.idle = !held; held {
		delta = 1
	}
	l.pair.Exit.ActivePermits += delta
	l.engine.stats.Active += delta
	l.call.origin.limiter.SetOpen(&l.limitAttempt, held)
	if l.fairShare != nil && held {
		l.fairShare.Acquire(l.call.User, l.engine.latest.Time())
	} else if l.fairShare != nil {
		l.fairShare.Release(l.call.User)
	}
}

// IsOutdated reports whether the lease's pair has since been blocked, its exit has been taken out of use, or its session has moved.
func (l *Lease) IsOutdated() bool {
	now := l.engine.lock()
	defer l.engine.unlock()
	x := l.pair.Exit
	if l.pin != nil {
		// Other traffic's evidence never moves a session, so it does not close its tunnels either.
		return !l.isPinCurrent() || x.IsDisabled
	}
	return x.IsDisabled || x.IsBanned() || l.pool.IsBudgetExhausted() || l.isPairBlocked(now)
}

// isPairBlocked reports whether the pair is ejected for a refusal by the origin, as opposed to a timeout or a reset.
func (l *Lease) isPairBlocked(now instant) bool {
	p := l.pair.Origin.FindPair(l.pair.Exit)
	return p != nil && p.IsEjected(now) && p.IsFailing() && p.WasRefused()
}

// isPinCurrent reports whether the session is still on the exit of this attempt.
func (l *Lease) isPinCurrent() bool {
	return l.pin.Exit == l.pair.Exit && l.pin.Generation == l.generation
}

// WasEjected reports whether the pair was ejected when it was picked, for lack of a better one.
func (l *Lease) WasEjected() bool { return l.wasEjected }

// KeepsAddress is false for a rotating gateway, whose every connection has another address.
func (l *Lease) KeepsAddress() bool { return l.pair.Exit.KeepsAddress() }

// Pricing returns the pool that pays for the attempt, and the price of a GB through its exit.
func (l *Lease) Pricing() (pool string, pricePerGB float64) {
	l.engine.mu.Lock()
	defer l.engine.unlock()
	return l.pool.Name(), l.pool.PricePerGB(l.Exit())
}
