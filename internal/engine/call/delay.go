package call

import (
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Delay says why a request cannot go yet. The zero value lets it go.
type Delay struct {
	Rejection *Rejection
	// Until is when to decide again. NeedsPermit asks for that also when a permit is released.
	Until       outcome.Instant
	NeedsPermit bool
	// IsPrivate marks a wait that applies to this request alone.
	IsPrivate bool
}

// PollInterval is how soon to decide again when no event will signal the end of a wait.
const PollInterval = 100 * time.Millisecond

// DefaultRetryAfter is the Retry-After of a rejection whose end is not known. The header counts in seconds.
const DefaultRetryAfter = time.Second

// ShouldWait reports whether the request should be queued.
func (d Delay) ShouldWait() bool { return d.Until != 0 || d.NeedsPermit }

// IsBlocking reports whether the request waits or is rejected.
func (d Delay) IsBlocking() bool { return d.Rejection != nil || d.ShouldWait() }

// Reject returns the delay of a request that will not be sent.
func Reject(cause api.RejectionCause, retryAfter time.Duration, format string, args ...any) Delay {
	return Delay{Rejection: &Rejection{Cause: cause, RetryAfter: retryAfter, Reason: fmt.Sprintf(format, args...)}}
}

// Rejection is the error of a Pick that found no exit.
type Rejection struct {
	Cause api.RejectionCause
	// Reason is one plain sentence for the client.
	Reason string
	// RetryAfter is when asking again may help; 0 if it will not.
	RetryAfter time.Duration
}

func (r *Rejection) Error() string { return r.Reason }
