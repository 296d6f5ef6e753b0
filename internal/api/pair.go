package api

import (
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// PairState is the state of an exit on one origin, as the API names it.
type PairState string

// The states of a pair.
const (
	StateUntried PairState = "untried"
	// StateHealthy is healthy: the last evidence was a success.
	StateHealthy PairState = "proven"
	// StateHalfOpen is half-open: it has failed, and gets one attempt at a time.
	StateHalfOpen PairState = "doubtful"
	// StatePaused is paused after a 429.
	StatePaused PairState = "paced"
	// StateEjected is in a cooldown, or in an isolated range.
	StateEjected PairState = "resting"
	// StateQuarantined is quarantined, by failure_threshold or by min_score.
	StateQuarantined PairState = "burned"
)

// Cell describes a pair.
type Cell struct {
	Exit   exit.ID   `json:"exit"`
	Origin string    `json:"origin"`
	Score  float64   `json:"score"`
	Trials int       `json:"trials"`
	State  PairState `json:"state"`
	// TunnelOnly is set if all successes were open tunnels.
	TunnelOnly bool `json:"tunnel_only"`
	// Good counts the good trials, and Streak the failures since the last.
	Good      int       `json:"good"`
	Streak    int       `json:"streak"`
	Reason    string    `json:"reason,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	LastGood  time.Time `json:"last_good,omitzero"`
	LastBad   time.Time `json:"last_bad,omitzero"`
	LatencyMS float64   `json:"latency_ms,omitempty"`
	// Rate is the learned cap in requests a second, or 0.
	Rate           float64             `json:"rate,omitempty"`
	FailureDomains exit.FailureDomains `json:"-"`
	// IsTried is false for an exit that only shares its range's isolation. IsBlocked implies it.
	IsTried   bool `json:"-"`
	IsBlocked bool `json:"-"`
}

// Domain is a failure domain's record on one origin.
type Domain struct {
	Kind exit.DomainKind `json:"-"`
	Name string          `json:"name"`
	// Score is an EWMA over the first trials of the domain's members.
	Score    float64   `json:"score"`
	Trials   int       `json:"trials"`
	Isolated time.Time `json:"isolated_until,omitzero"`
}

// Recovery is a pair that was blocked and then worked again.
type Recovery struct {
	Exit      exit.ID   `json:"exit"`
	Origin    string    `json:"origin"`
	Blocked   time.Time `json:"blocked"`
	Recovered time.Time `json:"recovered"`
}

// WAFGroup describes a group of origins that block the same exits.
type WAFGroup struct {
	// Name is empty if their response headers name no CDN or bot filter.
	Name    string
	Origins int
	// Banned holds the exits that several of the origins blocked and hardly any accepted, out of Tried.
	Banned []exit.ID
	Tried  int
}
