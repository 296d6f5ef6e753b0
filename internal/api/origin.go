package api

import (
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// Diagnosis summarizes how an origin responds to the exits.
type Diagnosis string

// The diagnoses.
const (
	Unknown     Diagnosis = "unknown"
	Healthy     Diagnosis = "healthy"
	Blocking    Diagnosis = "blocking"     // some exits are blocked, others work
	RateLimited Diagnosis = "rate_limited" // the origin as a whole is throttled
	Quota       Diagnosis = "quota"        // each address has a quota, which limits the traffic
	ExitLimited Diagnosis = "exit_limited" // single addresses are throttled, and none is banned
	Down        Diagnosis = "down"         // the breaker is open
	Refusing    Diagnosis = "refusing"     // nothing has worked yet
	Exhausted   Diagnosis = "exhausted"    // no exit is left for it
	Paused      Diagnosis = "paused"
)

// Origin describes an origin.
type Origin struct {
	Name      string    `json:"origin"`
	Diagnosis Diagnosis `json:"diagnosis"`
	Since     time.Time `json:"since,omitzero"`
	Reason    string    `json:"reason,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	// Rate is the cap in force in requests a second, or 0.
	Rate      float64 `json:"rate,omitempty"`
	LatencyMS float64 `json:"latency_ms,omitempty"`
	// Pairs counts the tried pairs. Proven and Blocked are parts of it.
	Pairs    int       `json:"pairs"`
	Healthy  int       `json:"proven"`
	Blocked  int       `json:"blocked"`
	Queued   int       `json:"queued"`
	LastHour Counts    `json:"last_hour"`
	TwoDays  Counts    `json:"two_days"`
	LastUsed time.Time `json:"last_used,omitzero"`
	// Shapes are the signatures of the blocks that have been learned.
	Shapes []Shape   `json:"shapes,omitempty"`
	Unmet  UnmetRule `json:"unmet,omitzero"`

	// Only Engine.Origin fills in the rest. Periods without traffic are left out.
	Minutes        []Bucket  `json:"minutes,omitempty"`
	Hours          []Bucket  `json:"hours,omitempty"`
	Limit          *Limit    `json:"limit,omitempty"`
	Failures       []Failure `json:"failures,omitempty"`
	FailureDomains []Domain  `json:"-"`
}

// Failure is one failed attempt.
type Failure struct {
	Time   time.Time `json:"time"`
	Exit   exit.ID   `json:"exit"`
	Status int       `json:"status,omitempty"`
	Rule   string    `json:"rule"`
}

// UnmetRule is a block_unless rule that the latest responses have all failed.
type UnmetRule struct {
	Rule      string `json:"rule"`
	Responses int    `json:"answers"`
}

// Diagnoses lists the diagnoses, from the best to the worst.
var Diagnoses = []Diagnosis{
	Healthy, Unknown, Paused, ExitLimited, Quota, RateLimited,
	Blocking, Refusing, Down, Exhausted,
}

// SetReason describes the diagnosis. hold says why the origin's requests wait, if they do, and until is the end of that.
func (v *Origin) SetReason(hold string, until time.Time, hasFailures bool) {
	switch {
	case v.Diagnosis == Unknown && (hasFailures || v.Blocked > 0):
		v.Reason = "it failed when it was last asked, and nothing is known of it since"
	case v.Diagnosis == Quota:
		v.Reason = "it takes only so much from each address"
	case hold != "":
		v.Reason, v.Until = "it "+hold, until
	case v.Diagnosis == Blocking:
		v.Reason = fmt.Sprintf("it blocks %d of the %d exits tried", v.Blocked, v.Pairs)
	case v.Diagnosis == ExitLimited:
		v.Reason = "it slows single addresses, and bans none"
	case v.Diagnosis == Refusing:
		v.Reason = "nothing has worked yet, so no exit is blamed"
	case v.Diagnosis == Exhausted:
		v.Reason = "no exit is left for it"
	case v.Diagnosis == Healthy && v.LastHour.Opaque > 0 && v.LastHour.Delivered == 0:
		v.Reason = "its tunnels open and no block has been inferred, but what they carry is unseen"
	}
}
