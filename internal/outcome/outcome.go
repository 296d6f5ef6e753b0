package outcome

import (
	"strconv"
	"time"

	"github.com/exitvane/exitvane/internal/policy"
)

// Kind says how an attempt ended.
type Kind uint8

// The kinds of outcome. Their numbers are part of the state format.
const (
	// Abandoned is no evidence: the client left, a hedge lost, a tunnel went
	// unused, or the fault was local.
	Abandoned Kind = iota
	// Responded means that the origin responded, with Status.
	Responded
	// Tunneled means that bytes came back through a tunnel.
	Tunneled
	// Reset means that the connection ended before any response, or after a
	// broken one, once the exit had accepted it.
	Reset
	// NoResponse means that the exit accepted the connection and then nothing came
	// in time, or not before an attempt that began later had won.
	NoResponse
	// TargetRefused means that the exit would not, or could not, reach this target.
	TargetRefused
	// ExitUnreachable means that the exit cannot be dialled or does not speak its protocol.
	ExitUnreachable
	// ExitDenied means that the exit rejected the credentials, or its quota is spent.
	ExitDenied
	// ExitBusy means that the exit itself asks for a lower request rate.
	ExitBusy
	// FalseCertificate means that the origin's certificate did not verify.
	FalseCertificate
	// FrontProxyFailed means that the proxy through which the exit is reached failed. It is no evidence.
	FrontProxyFailed
	// Truncated means that the body of a good response was cut off.
	Truncated
)

// Outcome is the result of one attempt.
type Outcome struct {
	Kind   Kind
	Status int
	// Blocked marks a challenge page or a block_if match, whatever the status.
	Blocked bool
	// Requirement is the response's result under block_unless.
	Requirement Requirement
	// Detail is the rule that matched or the error, in a few words, without credentials.
	Detail     string
	RetryAfter time.Duration
	// WAF names the CDN or the server that a response's headers show in front of the origin, if any.
	WAF string
	// RateLimit is what the response's headers say of a quota.
	RateLimit Announcement
	// Final forbids another attempt: bytes that cannot be replayed may have been delivered.
	Final bool
	// Sent is whether any of the request may have reached the origin.
	Sent bool
	// Connect is how long dialling and tunnel set-up took; 0 on a reused connection.
	Connect time.Duration
	// Latency runs from the end of the request to the start of its response.
	Latency time.Duration
	// Signature is nil for a response that cannot be compared. Partial means that its body goes on beyond Signature.Size.
	Signature *Signature
	Partial   bool
}

// Requirement says whether a response had what block_unless asks for.
type Requirement uint8

// The results. NotJudged is for a response, such as an image, to which not all of the rules apply.
const (
	NotApplicable Requirement = iota
	Met
	Missed
)

// Verdict classifies an attempt, before a failure is attributed.
type Verdict string

// The verdicts.
const (
	Good       Verdict = "good"
	Neutral    Verdict = "neutral"
	Blocked    Verdict = "blocked"
	Throttled  Verdict = "throttled"
	Failed     Verdict = "failed"
	ExitFailed Verdict = "exit_failed"
)

// The statuses that mean something to the engine, which cannot import net/http.
const (
	FirstClientError = 400
	Unauthorized     = 401
	TooManyRequests  = 429
	FirstServerError = 500
	lastServerError  = 599
)

// Verdict classifies the outcome under a policy.
func (o *Outcome) Verdict(pol *policy.Policy) Verdict {
	switch o.Kind {
	case Abandoned, FrontProxyFailed:
		return Neutral
	case Tunneled:
		return Good
	case ExitUnreachable, ExitDenied, ExitBusy:
		return ExitFailed
	case Responded:
	default:
		return Failed
	}
	switch rotates := pol.RotateOn.Has(o.Status); {
	case o.Blocked:
		return Blocked
	case rotates && o.Status == TooManyRequests:
		return Throttled
	case rotates && o.Status >= FirstServerError && o.Status <= lastServerError:
		return Failed
	case rotates:
		return Blocked
	case o.Status < FirstClientError:
		return Good
	}
	return Neutral
}

// IsFailure reports whether the verdict needs attribution.
func (v Verdict) IsFailure() bool { return v != Good && v != Neutral }

// IsRefusal reports whether the origin blocked or throttled the attempt.
func (v Verdict) IsRefusal() bool { return v == Blocked || v == Throttled }

var failureTexts = map[Kind]string{
	Reset:            "connection reset",
	NoResponse:       "no response",
	TargetRefused:    "the exit refused the target",
	ExitUnreachable:  "the exit cannot be reached",
	ExitDenied:       "the exit refused our credentials",
	ExitBusy:         "the exit asked us to slow down",
	Truncated:        "truncated body",
	FalseCertificate: "false certificate",
}

// Describe returns a failure in a few words.
func (o *Outcome) Describe() string {
	switch {
	case o.Detail != "":
		return o.Detail
	case o.Kind != Responded:
		return failureTexts[o.Kind]
	case o.Status == 0:
		return "a block that was inferred or reported"
	case o.Status < FirstClientError:
		return "challenge page"
	}
	return "status " + strconv.Itoa(o.Status)
}

// Announcement is what a response's headers say of a quota. The zero value is nothing.
type Announcement struct {
	// Made is set if they say how many requests remain.
	Made      bool
	Remaining int
	// Reset is the time until more are allowed. It, Limit and Window are 0 if they were not given.
	Reset  time.Duration
	Limit  int
	Window time.Duration
	// Resource is a hash of the name that the origin gives the quota, or 0 if it names none.
	Resource uint64
	// IsCached is set, and nothing else, for a response from a cache: its fields are out of date.
	IsCached bool
}
