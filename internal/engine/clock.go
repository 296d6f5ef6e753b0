package engine

import "time"

// Clock is the engine's source of time and timers.
type Clock interface {
	Now() time.Time
	Since(t time.Time) time.Duration
	AfterFunc(d time.Duration, f func()) Timer
}

// Timer is the part of time.Timer that the engine uses.
type Timer interface {
	Stop() bool
	Reset(d time.Duration) bool
}

// Coroutine is implemented by the context of a single-threaded caller, such as the simulator, which must not block.
type Coroutine interface {
	// Suspend returns after Resume has been called or the context is canceled.
	Suspend()
	// Resume is called under the engine's lock, when a queued request has its result.
	Resume()
}

type systemClock struct{}

func (systemClock) Now() time.Time                            { return time.Now() }
func (systemClock) Since(t time.Time) time.Duration           { return time.Since(t) }
func (systemClock) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }
