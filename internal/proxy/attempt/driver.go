package attempt

import (
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
)

// A Driver does the I/O of a Loop. A is its type for an attempt.
type Driver[A Handle] interface {
	Now() time.Time
	NewAttempt(lease *engine.Lease) A
	// ReuseConnection gives a an idle connection, if there is one.
	ReuseConnection(a A) bool
	// Connect and Exchange start a step. Its result goes to Loop.AdvanceAttempt, after they have returned.
	// Connect is called again for an attempt whose connection was stale.
	Connect(a A, now time.Time)
	Exchange(a A, sentAt time.Time)
	// CanRepeat reports whether another attempt may follow one that has, or has not, been sent.
	CanRepeat(isSent bool) bool
	// IsUploadActive reports whether the request's body is incomplete, or has made progress after since.
	IsUploadActive(since time.Time) bool
	// RecordReport is told of each report, except an orphaned dial's.
	RecordReport(a A, o *outcome.Outcome, next engine.Next)
	// Abort interrupts a's Exchange.
	Abort(a A)
	// Release releases the lease of an attempt that has lost.
	Release(a A)
	// Discard frees the connection and the response of an attempt that has no step running.
	Discard(a A)
}

// Result is how a step has ended.
type Result struct {
	// Outcome is read only after an Exchange or a failure. The loop may change it.
	Outcome  *outcome.Outcome
	DialTime time.Duration
	// IsFailed marks a transport error, and IsStale one that a new connection should cure.
	IsFailed, IsStale bool
	// IsEstablished marks a tunnel that is ready for use, and so has no outcome yet.
	IsEstablished bool
	// HasResponse is whether the origin responded, and IsTruncated whether that response ended early.
	HasResponse, IsTruncated bool
}

// MaxRedials is how often an attempt replaces a stale connection before the failure counts as evidence.
// One redial may go to an idle connection that was closed, and the next to an origin that declines HTTP/2.
const MaxRedials = 2

// Handle is a pointer to a struct that embeds State.
type Handle interface {
	comparable
	state() *State
}

// State is the loop's part of an attempt.
type State struct {
	lease           *engine.Lease
	sentAt, hedgeAt time.Time
	dialTime        time.Duration
	stage           stage
	redialCount     uint8
}

func (s *State) state() *State { return s }

// scheduleHedge takes a delay of 0 for never.
func (s *State) scheduleHedge(now time.Time, delay time.Duration) {
	if s.hedgeAt = (time.Time{}); delay > 0 {
		s.hedgeAt = now.Add(delay)
	}
}

type stage uint8

const (
	connecting stage = iota
	exchanging
	// orphaned is a dial that is no longer awaited. It runs on, so that a hung exit is detected.
	orphaned
	// aborted is an exchange that was interrupted, and has been reported.
	aborted
)
