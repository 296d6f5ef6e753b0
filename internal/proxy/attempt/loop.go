// Package attempt is the state machine that takes one request through its
// attempts: connect, exchange, hedge, report, retry or give up. It does no I/O
// and starts no goroutine. The proxy drives it on sockets, and the simulator in fake time.
package attempt

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
)

// A Loop decides what follows each step of one request's attempts. A driver runs it so:
//
//	for {
//		loop.StartAttempt(engine.Pick())
//		for loop.IsRunning() {
//			// On the next event, call AdvanceAttempt, StartHedge or CancelAttempts.
//		}
//		if !loop.ShouldRetry() {
//			return loop.TakeResponse()
//		}
//	}
//
// Only CleanUpAttempt may be called concurrently with the other methods. A Loop must not be copied after SetDriver.
type Loop[A Handle] struct {
	driver Driver[A]
	// running holds the attempts that can still win, oldest first.
	running    []A
	runningBuf [2]A
	// response is the winner or, until there is one, the last failed attempt that has a response.
	response    A
	shouldRetry bool
}

// SetDriver binds the loop to its driver.
func (l *Loop[A]) SetDriver(driver Driver[A]) { l.driver, l.running = driver, l.runningBuf[:0] }

// IsRunning reports whether an attempt can still win.
func (l *Loop[A]) IsRunning() bool { return len(l.running) > 0 }

// Running returns the attempts that can still win, oldest first.
func (l *Loop[A]) Running() []A { return l.running }

// ShouldRetry reports, once no attempt is running, whether to pick another exit.
func (l *Loop[A]) ShouldRetry() bool { return l.shouldRetry }

// TakeResponse returns the attempt to deliver: the winner, or else the origin's last failed response, or else nil.
func (l *Loop[A]) TakeResponse() (a A) {
	a, l.response = l.response, a
	return a
}

// StartAttempt begins an attempt on a new lease.
func (l *Loop[A]) StartAttempt(lease *engine.Lease) {
	a := l.driver.NewAttempt(lease)
	a.state().lease = lease
	l.running = append(l.running, a)
	if l.driver.ReuseConnection(a) {
		l.startExchange(a, l.driver.Now())
	} else {
		l.startConnect(a)
	}
}

// ResumeAttempt takes back an established tunnel whose first bytes went out at sentAt, to hedge and retry them.
func (l *Loop[A]) ResumeAttempt(a A, sentAt time.Time) {
	l.running = append(l.running, a)
	l.startExchange(a, sentAt)
}

func (l *Loop[A]) startConnect(a A) {
	s, now := a.state(), l.driver.Now()
	delay, _ := s.lease.HedgeDelays()
	s.stage = connecting
	s.scheduleHedge(now, delay)
	l.driver.Connect(a, now)
}

// startExchange lets a send, and orphans the attempts that are still connecting.
func (l *Loop[A]) startExchange(a A, sentAt time.Time) {
	s := a.state()
	_, delay := s.lease.HedgeDelays()
	s.stage, s.sentAt = exchanging, sentAt
	s.scheduleHedge(sentAt, delay)
	if len(l.running) > 1 {
		l.orphanDials()
	}
	l.driver.Exchange(a, sentAt)
}

func (l *Loop[A]) orphanDials() {
	l.running = slices.DeleteFunc(l.running, func(a A) bool {
		s := a.state()
		if s.stage == connecting {
			s.stage = orphaned
		}
		return s.stage == orphaned
	})
}

// HedgeAt returns when to call StartHedge, or the zero time for never. An attempt must be running.
func (l *Loop[A]) HedgeAt() time.Time { return l.running[len(l.running)-1].state().hedgeAt }

// StartHedge starts another attempt beside the newest, if that is safe and the engine grants a lease.
func (l *Loop[A]) StartHedge() {
	slow, now := l.running[len(l.running)-1].state(), l.driver.Now()
	isSent := slow.stage == exchanging
	_, responseDelay := slow.lease.HedgeDelays()
	switch {
	case isSent && !l.driver.CanRepeat(true):
		slow.scheduleHedge(now, 0)
	case isSent && l.driver.IsUploadActive(now.Add(-responseDelay)):
		// A response is not late before the whole request has been sent.
		slow.scheduleHedge(now, responseDelay)
	default:
		if lease, retryDelay := slow.lease.AcquireHedge(isSent); lease == nil {
			slow.scheduleHedge(now, retryDelay)
		} else {
			// slow.hedgeAt stays due, so that the engine is asked again if this hedge fails.
			l.StartAttempt(lease)
		}
	}
}

// AdvanceAttempt takes the result of a's Connect or Exchange.
func (l *Loop[A]) AdvanceAttempt(a A, result Result) {
	s := a.state()
	isStale := result.IsStale && s.redialCount < MaxRedials
	switch {
	case s.stage == orphaned || s.stage == aborted:
		l.CleanUpAttempt(a, result)
	case s.stage == connecting && !result.IsFailed:
		s.dialTime = result.DialTime
		l.startExchange(a, l.driver.Now())
	case isStale && l.driver.CanRepeat(result.Outcome.Sent):
		s.redialCount++
		l.startConnect(a)
	default:
		if isStale {
			result.Outcome.Kind = outcome.Abandoned
		}
		l.completeAttempt(a, result)
	}
}

// completeAttempt ends an attempt as the winner or as a failure.
func (l *Loop[A]) completeAttempt(a A, result Result) {
	l.running = slices.DeleteFunc(l.running, func(other A) bool { return other == a })
	var next engine.Next
	if !result.IsEstablished {
		next = l.ReportOutcome(a, result.Outcome)
	}
	l.shouldRetry = next.Retry
	// A block is final only if no other attempt could still do better.
	if result.IsEstablished || !result.IsFailed && !next.Retry && (!next.Verdict.IsFailure() || len(l.running) == 0) {
		l.replaceResponse(a)
		l.abortRunning(a.state().sentAt, "no response before a later attempt had one")
		return
	}
	l.driver.Release(a)
	var none A
	if result.HasResponse && (l.response == none || !result.IsTruncated) {
		l.replaceResponse(a)
	} else {
		l.driver.Discard(a)
	}
}

func (l *Loop[A]) replaceResponse(a A) {
	var none A
	if l.response != none {
		l.driver.Discard(l.response)
	}
	l.response = a
}

// ReportOutcome gives an attempt's outcome to the engine. A driver calls it only for an established tunnel.
func (l *Loop[A]) ReportOutcome(a A, o *outcome.Outcome) engine.Next {
	s := a.state()
	o.Connect, o.Final = s.dialTime, o.Final || !l.driver.CanRepeat(o.Sent)
	next := s.lease.Report(*o)
	l.driver.RecordReport(a, o, next)
	return next
}

// CancelAttempts ends the running attempts. With isTimeout they count against their exits; otherwise the client is the cause.
func (l *Loop[A]) CancelAttempts(isTimeout bool) {
	var lateBefore time.Time
	if isTimeout {
		lateBefore = l.driver.Now().Add(1)
	}
	l.shouldRetry = false
	l.abortRunning(lateBefore, "no response within request_timeout")
}

// abortRunning ends all running attempts. Those sent before lateBefore are reported as timeouts, with detail.
func (l *Loop[A]) abortRunning(lateBefore time.Time, detail string) {
	l.orphanDials()
	for _, a := range l.running {
		s := a.state()
		s.stage = aborted
		o := outcome.Outcome{Sent: true, Final: true, Latency: l.driver.Now().Sub(s.sentAt)}
		if s.sentAt.Before(lateBefore) {
			o.Kind, o.Detail = outcome.NoResponse, detail
		}
		l.driver.Abort(a)
		l.ReportOutcome(a, &o)
		l.driver.Release(a)
	}
	// An idle tunnel keeps its loop alive, which must not keep the losers alive.
	l.running, l.runningBuf = l.runningBuf[:0], [2]A{}
}

// CleanUpAttempt takes the result of a step that has ended after its attempt lost. It touches only that attempt.
func (l *Loop[A]) CleanUpAttempt(a A, result Result) {
	if s := a.state(); s.stage == orphaned {
		o := outcome.Outcome{Connect: result.DialTime}
		if result.IsFailed {
			o = *result.Outcome
		}
		s.lease.Report(o)
		l.driver.Release(a)
	}
	l.driver.Discard(a)
}
