// Package policy declares the rotation settings, their defaults and their limits.
// A new setting needs a field in Policy and a row in fields.go, and nothing else.
package policy

import (
	"math"
	"time"
)

// Unlimited lifts a cap on a count or a size, and Forever one on a duration.
const (
	Unlimited               = math.MaxInt
	Forever   time.Duration = math.MaxInt64
)

// Policy is a complete set of settings. It is not changed once it is in use.
type Policy struct {
	StartupValidation bool
	ProbeURL          string
	ExpectedStatus    Statuses
	HealthInterval    time.Duration
	MaxConcurrent     int

	RequestTimeout time.Duration
	ConnectTimeout time.Duration
	IdleTimeout    time.Duration

	MaxSessionRequests int
	MaxSessionAge      time.Duration
	MaxSessionBytes    int64
	StickyByHost       bool

	FailureThreshold int
	RetryBudget      int
	RetryMethods     []string
	RotateOn         Statuses
	InferBlocks      bool
	// BlockProbe is a path with an optional query, or "" for off.
	BlockProbe    string
	Cooldown      time.Duration
	Quarantine    time.Duration
	MaxQuarantine time.Duration
	// capsBans is set if max_quarantine is configured, in which case it also caps the bans that an origin announces.
	capsBans bool
	Fallback bool
	BanScope BanScope
	// RetryBackoff puts the backoff between a request's attempts.
	RetryBackoff bool

	Alpha        float64
	Prior        float64
	MinTrials    int
	MinScore     float64
	Explore      float64
	Backoff      Backoff
	IsolateRange Isolation
	Rate         Rate
	ExitRate     Rate

	ExitQuota Quotas
	// ExitConcurrent may be Learned.
	ExitConcurrent, OriginConcurrent int

	Affinity      Affinity
	MaxSoftBlocks int
	MinHold       time.Duration
	MaxHold       time.Duration
	SessionIdle   time.Duration
	ExclusivePins bool
	PinGrace      time.Duration
}

// LongestBan caps the cooldown of a pair whose ban duration was announced or learned.
func (p *Policy) LongestBan() time.Duration {
	const week = 7 * 24 * time.Hour // fail2ban's longest
	if p.capsBans {
		return p.MaxQuarantine
	}
	return max(p.MaxQuarantine, week)
}

// Backoff bounds decorrelated jitter: min(Cap, uniform(Base, 3 × previous)).
type Backoff struct{ Base, Cap time.Duration }

// Isolation ejects a range when more than Share of its exits tried within
// Window were blocked. A Share of 1 turns it off.
type Isolation struct {
	Share  float64
	Window time.Duration
}

// Rate is a cap in requests a second; 0 means none but what is learned.
type Rate float64

// BanScope is what is ejected after a block.
type BanScope string

// The ban scopes.
const (
	BanPair BanScope = "pair"
	BanExit BanScope = "exit"
)

// Affinity is what moves a named session.
type Affinity string

// The kinds of affinity.
const (
	ByEvidence Affinity = "evidence"
	ByTimer    Affinity = "timer"
	ByOperator Affinity = "manual"
)

// Statuses is a set of HTTP statuses from 0 to 999.
type Statuses [16]uint64

// StatusesOf makes a set.
func StatusesOf(statuses ...int) (s Statuses) {
	for _, status := range statuses {
		s[status/64] |= 1 << (status % 64)
	}
	return s
}

// Has reports whether the set holds a status.
func (s *Statuses) Has(status int) bool {
	return status >= 0 && status < 1000 && s[status/64]&(1<<(status%64)) != 0
}
