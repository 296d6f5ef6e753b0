// Package api holds the types of the admin API that the engine fills in, and the sentences that describe
// the engine's reason codes. It keeps no state. JSON names and string values are documented, and must not change.
package api

import (
	"fmt"

	"github.com/exitvane/exitvane/internal/outcome"
)

// Status holds the engine's totals.
type Status struct {
	Pools    []Pool `json:"pools"`
	Exits    int    `json:"exits"`
	Origins  int    `json:"origins"`
	Pairs    int    `json:"pairs"`
	Sessions int    `json:"sessions"`
	Active   int    `json:"active"`
	Queued   int    `json:"queued"`
	Nodes    int    `json:"nodes"`
	// NetworkDown is set while nearly all exits fail at once.
	NetworkDown bool `json:"network_down"`
	// OpaqueOnly is set while all traffic is tunnels, with no feedback.
	OpaqueOnly bool `json:"opaque_only"`
	// Counts and Verdicts run from the start of the process.
	Counts   Counts                     `json:"counts"`
	Verdicts map[outcome.Verdict]uint64 `json:"verdicts"`
	Actions  map[Action]uint64          `json:"actions"`
	Refusals map[RejectionCause]uint64  `json:"refusals"`
	Hedges   uint64                     `json:"hedges"`
}

// RejectionCause is why a call got no exit.
type RejectionCause string

// The causes.
const (
	NoExit         RejectionCause = "no_exit"
	QueueFull      RejectionCause = "queue_full"
	TimedOut       RejectionCause = "timed_out"
	OriginHeld     RejectionCause = "origin_held"
	SessionHeld    RejectionCause = "session_held"
	BudgetSpent    RejectionCause = "budget_spent"
	UnknownPool    RejectionCause = "unknown_pool"
	UnknownCountry RejectionCause = "unknown_country"
)

// Released says what a release has changed.
type Released struct {
	// Pairs and Ranges count those whose ejection, pause or isolation has ended.
	Pairs, Ranges int
	// Exit is set if the exit's own ejection has ended, and Breaker if the origin's breaker has closed.
	Exit, Breaker bool
}

// DescribeExhaustion says why a pool has no exit left for an origin. ejectionReason is that of one exit, or "".
func DescribeExhaustion(pool, origin string, exitCount, usableCount int, ejectionReason string) string {
	switch {
	case exitCount == 0:
		return fmt.Sprintf("pool %q has no exits", pool)
	case usableCount == 0 && ejectionReason != "":
		return fmt.Sprintf("pool %q has no usable exit (0 of %d); one says: %s", pool, exitCount, ejectionReason)
	case usableCount == 0:
		return fmt.Sprintf("pool %q has no usable exit (0 of %d)", pool, exitCount)
	}
	return fmt.Sprintf("pool %q has no exit left for %s: of %d, %d are down and the others rest or have failed for it", pool, origin, exitCount, exitCount-usableCount)
}
