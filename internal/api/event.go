package api

import (
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// EventKind names a change of state.
type EventKind string

// The kinds of event.
const (
	ExitEjected      EventKind = "exit_rested"
	ExitReturned     EventKind = "exit_returned"
	ExitRotated      EventKind = "exit_rotated"
	PairEjected      EventKind = "pair_rested"
	PairQuarantined  EventKind = "pair_burned"
	PairPaused       EventKind = "pair_paced"
	PairRecovered    EventKind = "pair_recovered"
	RangeIsolated    EventKind = "range_isolated"
	SignatureLearned EventKind = "shape_learned"
	OriginThrottled  EventKind = "origin_paced"
	LimitLearned     EventKind = "limit_learned"
	OriginDown       EventKind = "origin_down"
	OriginRecovered  EventKind = "origin_recovered"
	PoolExhausted    EventKind = "pool_exhausted"
	NetworkDown      EventKind = "network_down"
	NetworkUp        EventKind = "network_up"
	SessionRepinned  EventKind = "session_repinned"
	SessionDemoted   EventKind = "session_demoted"
	SessionRestored  EventKind = "session_restored"
	BudgetWarning    EventKind = "budget_warning"
	BudgetExhausted  EventKind = "budget_exhausted"
	OpaqueTraffic    EventKind = "opaque_traffic"
	// Manual is something that an operator did.
	Manual EventKind = "manual"
)

// Level is how much an event matters.
type Level string

// The levels.
const (
	Info  Level = "info"
	Warn  Level = "warn"
	Error Level = "error"
)

// Event is a change of state. There is none per request.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Level   Level     `json:"level"`
	Reason  string    `json:"reason"`
	Pool    string    `json:"pool,omitempty"`
	Exit    exit.ID   `json:"exit,omitempty"`
	Origin  string    `json:"origin,omitempty"`
	User    string    `json:"user,omitempty"`
	Session string    `json:"session,omitempty"`
	Until   time.Time `json:"until,omitzero"`
}

// Level returns the level of the events of this kind.
func (k EventKind) Level() Level {
	switch k {
	case PoolExhausted, NetworkDown, BudgetExhausted:
		return Error
	case ExitEjected, RangeIsolated, OriginDown, SessionDemoted, BudgetWarning, OpaqueTraffic:
		return Warn
	}
	return Info
}

// OpaqueTrafficReason is the Reason of an OpaqueTraffic event.
const OpaqueTrafficReason = "all traffic so far is opaque HTTPS, so blocks can only be inferred from the sizes of responses; to see statuses, " +
	"turn on inspect, or have clients send feedback to http://exitvane.internal/feedback"
