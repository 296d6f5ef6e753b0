package api

import (
	"math"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// LimitSource is how a quota is known.
type LimitSource string

// The sources.
const (
	SourceSet       LimitSource = "set"
	SourceAnnounced LimitSource = "announced"
	SourceLearned   LimitSource = "learned"
)

// LimitScope is what an origin counts by.
type LimitScope string

// The scopes. An IPv6 prefix is reported as a range.
const (
	ByAddress LimitScope = "address"
	ByRange   LimitScope = "range"
	ByAccount LimitScope = "account"
)

// Limit describes an origin's limits, and what they leave to the exits.
type Limit struct {
	Origin string `json:"origin"`
	// Text says it all in words.
	Text string `json:"text"`
	// Source and Scope are empty if no quota is known.
	Source LimitSource `json:"source,omitempty"`
	Scope  LimitScope  `json:"scope,omitempty"`
	// Count and Window are those of the last of Quotas, which has the longest window.
	LimitQuota
	Quotas []LimitQuota `json:"quotas"`
	// Settled is false while a learned window or rate is still being searched for.
	Settled    bool `json:"settled"`
	Concurrent int  `json:"concurrent,omitempty"`
	// Bans last more than BanAbove and at most BanSeconds, which is 0 until one has ended.
	BanAbove   float64 `json:"ban_above_seconds,omitempty"`
	BanSeconds float64 `json:"ban_seconds,omitempty"`
	// Exits can serve the origin, those banned for volume included. They have so many Allowances, of which some are Banned.
	Exits      int `json:"exits"`
	Allowances int `json:"allowances"`
	Banned     int `json:"banned"`
	// PagesPerHour is the capacity, or 0 if it is unknown, and AskedPerHour the demand.
	PagesPerHour float64 `json:"pages_per_hour,omitempty"`
	AskedPerHour float64 `json:"asked_per_hour"`
	// ExitsToAdd is how many more exits, each with an allowance of its own, would meet the demand.
	ExitsToAdd int `json:"exits_to_add,omitempty"`
	// Pressed is set if requests have had to wait for the quota in the last minute.
	Pressed bool    `json:"pressed"`
	Canary  exit.ID `json:"lead,omitempty"`

	// Rate is what one allowance is given in requests a second, or 0. Level is the rate limiter's code for what an allowance is.
	Rate  float64 `json:"-"`
	Level int     `json:"-"`
	// IsConcurrencySet is whether Concurrent comes from exit_concurrent.
	IsConcurrencySet bool `json:"-"`
}

// SetDemand sets the figures that compare a demand, in requests a second, with the capacity of v's allowances, and then Text.
func (v *Limit) SetDemand(demand float64) {
	capacity := v.Rate * float64(v.Allowances)
	if v.Scope == ByAccount {
		capacity = v.Rate
	} else if v.Rate > 0 && demand > capacity {
		v.ExitsToAdd = int(math.Ceil((demand - capacity) / v.Rate))
	}
	v.PagesPerHour, v.AskedPerHour = math.Round(capacity*time.Hour.Seconds()), math.Round(demand*time.Hour.Seconds())
	v.Text = v.describe(v.Origin) + "." + v.describeCapacity()
}

// LimitQuota is a count in a window, which is 0 while it is being searched for.
type LimitQuota struct {
	Count  int     `json:"count,omitempty"`
	Window float64 `json:"window_seconds,omitempty"`
}
