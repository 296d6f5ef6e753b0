package api

import (
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// SessionKey names a session.
type SessionKey struct {
	User string `json:"user,omitempty"`
	Name string `json:"name"`
}

// Action is what an outcome means for a session.
type Action string

// The actions.
const (
	Keep      Action = "KEEP"
	RetrySame Action = "RETRY_SAME"
	Repin     Action = "REPIN"
	Demote    Action = "DEMOTE"
)

// Session describes a session.
type Session struct {
	SessionKey
	// Exit is the pin; under sticky_by_host, the one last used.
	Exit       exit.ID   `json:"exit"`
	Pins       []Pin     `json:"pins"`
	Home       string    `json:"home,omitempty"`
	Demoted    bool      `json:"demoted"`
	SoftBlocks int       `json:"soft_blocks"`
	Requests   uint64    `json:"requests"`
	Repins     int       `json:"repins"`
	Created    time.Time `json:"created"`
	LastUsed   time.Time `json:"last_used"`
	// Decisions are the most recent, oldest first. Consecutive equal KEEPs or DEMOTEs are one entry, and repins are evicted last.
	Decisions []Decision `json:"decisions"`
}

// Pin describes a pin. Origin is set under sticky_by_host.
type Pin struct {
	Origin    string    `json:"origin,omitempty"`
	Exit      exit.ID   `json:"exit"`
	Pool      string    `json:"pool"`
	Country   string    `json:"country,omitempty"`
	Since     time.Time `json:"since"`
	Expires   time.Time `json:"expires,omitzero"`
	HeldUntil time.Time `json:"held_until,omitzero"`
}

// Decision is one action taken for a session.
type Decision struct {
	Time   time.Time `json:"time"`
	Action Action    `json:"action"`
	Reason string    `json:"reason"`
	Exit   exit.ID   `json:"exit"`
	Origin string    `json:"origin,omitempty"`
	// From and To are set for a REPIN. To is empty until the session has another exit.
	From exit.ID `json:"from,omitempty"`
	To   exit.ID `json:"to,omitempty"`
}

// AffinityReport holds the statistics that show whether the session policy works.
type AffinityReport struct {
	Sessions   int    `json:"sessions"`
	Repins     uint64 `json:"repins"`
	SoftBlocks uint64 `json:"soft_blocks"`
	// HealthyLifetime is the mean age of pins that have had a success, ended or not.
	HealthyLifetime       float64 `json:"healthy_pairing_lifetime_seconds"`
	ExitsPerSessionPerDay float64 `json:"exits_per_session_per_day"`
	SoftBlockRepinShare   float64 `json:"soft_block_repin_share"`
	// The failure rates are over the last and the first few requests around each repin.
	FailureRateBefore float64 `json:"failure_rate_before_repin"`
	FailureRateAfter  float64 `json:"failure_rate_after_repin"`
}
