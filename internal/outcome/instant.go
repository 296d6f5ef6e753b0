package outcome

import (
	"math"
	"time"
)

// Instant is a point in time: nanoseconds since the Unix epoch, with 0 for
// never. It is a third the size of a time.Time, and there are millions.
type Instant int64

// MaxInstant is later than anything that happens.
const MaxInstant Instant = math.MaxInt64

// At converts a time. The zero time is never.
func At(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(t.UnixNano())
}

// Add moves an instant by a duration, which may be unlimited.
func (t Instant) Add(d time.Duration) Instant { return t + min(Instant(d), MaxInstant-max(t, 0)) }

// Sub is the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// Time converts an instant. Never is the zero time.
func (t Instant) Time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// TimeIfFuture is t as a time if it is still to come, and the zero time if not.
func (t Instant) TimeIfFuture(now Instant) time.Time {
	if t <= now {
		return time.Time{}
	}
	return t.Time()
}

// StoredPrecision is the coarsest that a store may keep times.
const StoredPrecision = time.Millisecond

// Precedes reports whether t is before a stored time by more than rounding.
func (t Instant) Precedes(stored time.Time) bool { return At(stored) > t.Add(StoredPrecision) }

// Lifetime is how long evidence is kept without new traffic. It covers a weekend.
const Lifetime = 72 * time.Hour
