// Package outcome holds the values that describe how an attempt ended. It keeps no state.
package outcome

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/policy"
)

// Sample is an outcome with its circumstances. Whatever the engine learns
// from traffic comes to it as one of these.
type Sample struct {
	Outcome
	Source  Source
	Verdict Verdict
	Policy  *policy.Policy
	Target  Target
	// Pinned marks a named session's traffic.
	Pinned bool
	// Withheld marks a response whose signature keeps it from counting as a page, and Varied one whose signature is unlike its pair's last.
	Withheld, Varied bool
	// Repeats is how many responses before this one were the same block, and not seen to be.
	Repeats      int
	Began, Ended Instant
}

// Source is how an outcome came to be known.
type Source uint8

// The sources.
const (
	// FromAttempt is a request or a tunnel's opening that the proxy made itself.
	FromAttempt Source = iota
	// FromClient is a client's report of a response that the proxy could not see.
	FromClient
	// FromTunnel is an exchange in a tunnel: Responded in cleartext, and Tunneled inside TLS.
	FromTunnel
	// FromSignature is a block that has been inferred from responses that are counted already.
	FromSignature
	// FromBody is the end of a body whose response has been counted already.
	FromBody
)

// Target is the hash of a URL within its origin. 0 is no URL.
type Target uint32

// PauseDuration is the wait that the response asked for, or else fallback, and at most max_quarantine.
func (o *Sample) PauseDuration(fallback time.Duration) time.Duration {
	return min(cmp.Or(o.RetryAfter, fallback), o.Policy.MaxQuarantine)
}

// BanDuration is how long the response says that its address is banned for, as far as the policy allows.
func (o *Sample) BanDuration() time.Duration { return min(o.RetryAfter, o.Policy.LongestBan()) }

// IsCutOff reports whether the connection gave no response at all.
func (o *Sample) IsCutOff() bool { return o.Kind == Reset || o.Kind == NoResponse }
