package registry

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Record is a stored exit, keyed by Exit.
type Record struct {
	Exit    exit.ID             `json:"exit"`
	Removed environment.Removal `json:"removed,omitempty"`

	// Login and Pool identify the exit after a password change, and Alias is its ID under the new password.
	Login exit.Login `json:"login,omitempty"`
	Pool  string     `json:"pool,omitempty"`
	Alias exit.ID    `json:"alias,omitempty"`

	Egress  netip.Addr `json:"egress,omitzero"`
	Country string     `json:"country,omitempty"`
	ASN     uint32     `json:"asn,omitempty"`
	Good    uint64     `json:"good,omitempty"`
	Bad     uint64     `json:"bad,omitempty"`
	// Banned is the start of an ejection that applies on every node, unlike unreachability.
	Banned time.Time    `json:"banned,omitzero"`
	Until  time.Time    `json:"until,omitzero"`
	Kind   outcome.Kind `json:"kind,omitempty"`
	Reason string       `json:"reason,omitempty"`
	// Released and Switched are when it was last released, and when an operator last set Disabled.
	Released time.Time `json:"released,omitzero"`
	Switched time.Time `json:"switched,omitzero"`
	Disabled bool      `json:"disabled,omitempty"`
	// Fault is stored for a disabled exit, which gets no traffic that could detect it again.
	Fault string `json:"fault,omitempty"`
}

// Record returns the exit's stored form, and whether it has anything to store.
func (x *Exit) Record() (Record, bool) {
	r := Record{
		Exit: x.id, Egress: x.probed.Egress, Country: x.probed.Country, ASN: x.probed.ASN, Good: x.goodCount, Bad: x.badCount,
		Released: x.releasedAt.Time(), Switched: x.toggledAt.Time(), Disabled: x.IsDisabled,
	}
	if x.IsDisabled {
		r.Fault = x.fault.reason
	}
	if x.IsBanned() {
		r.Banned, r.Until, r.Reason, r.Kind = x.bannedAt.Time(), x.ejectedUntil.Time(), x.reason, outcome.Responded
	}
	if x.IsBanned() && x.Health == outcome.BadCertificate {
		r.Kind = outcome.FalseCertificate
	}
	worthKeeping := !x.IsEphemeral() && (r != Record{Exit: x.id} || x.PinCount > 0 && x.login != "")
	r.Login, r.Alias = x.login, x.alias
	if x.login != "" && x.InPool() {
		r.Pool = x.Pool().Name()
	} else if x.Listed == nil {
		r.Pool = x.storedPool
	}
	return r, worthKeeping
}

// TakeRecord is Record for an exit that has changed.
func (x *Exit) TakeRecord() (Record, bool) {
	x.isUnsaved = false
	return x.Record()
}

// MergeRecord applies a record from a store or another node.
func (x *Exit) MergeRecord(r *Record, now instant) {
	x.goodCount, x.badCount, x.mergedAt = max(x.goodCount, r.Good), max(x.badCount, r.Bad), now
	if x.Listed == nil && r.Login != "" {
		x.login, x.storedPool = r.Login, r.Pool
		x.setAlias(r.Alias)
	}
	if x.probed == (location{}) {
		x.probed = location{r.Egress, r.Country, r.ASN}
		if x.InPool() {
			x.updateLocation()
		} else if x.Listed == nil {
			x.setAddress(r.Egress)
		}
	}
	if x.toggledAt.Precedes(r.Switched) {
		x.IsDisabled, x.toggledAt = r.Disabled, outcome.At(r.Switched)
		x.fault.reason = cmp.Or(x.fault.reason, r.Fault)
	}
	if x.releasedAt.Precedes(r.Released) {
		x.releasedAt = outcome.At(r.Released)
		if x.bannedAt < x.releasedAt {
			x.clearEjection("", now)
		}
	}
	if until := outcome.At(r.Until); max(x.bannedAt, x.releasedAt).Precedes(r.Banned) && until > now {
		health := outcome.Banned
		if r.Kind == outcome.FalseCertificate {
			health = outcome.BadCertificate
		}
		x.bannedAt = outcome.At(r.Banned)
		x.setEjection(health, r.Reason, until)
	}
	x.updateUsable()
}
