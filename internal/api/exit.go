package api

import (
	"net/netip"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// ExitState is an exit's health as the API shows it.
type ExitState string

// The states of an exit.
const (
	ExitUnchecked ExitState = "unchecked"
	// ExitReachable accepts connections but has carried nothing yet.
	ExitReachable    ExitState = "reachable, untested"
	ExitHealthy      ExitState = "healthy"
	ExitStateEjected ExitState = "resting"
	ExitDisabled     ExitState = "disabled"
)

// Exit describes an exit.
type Exit struct {
	ID             exit.ID             `json:"id"`
	Scheme         exit.Scheme         `json:"scheme"`
	Pools          []string            `json:"pools"`
	State          ExitState           `json:"state"`
	Reason         string              `json:"reason,omitempty"`
	Until          time.Time           `json:"until,omitzero"`
	Egress         netip.Addr          `json:"egress,omitzero"`
	Country        string              `json:"country,omitempty"`
	ASN            uint32              `json:"asn,omitempty"`
	FailureDomains exit.FailureDomains `json:"-"`
	Active         int                 `json:"active"`
	Pins           int                 `json:"pins"`
	// Good and Bad count attempts on all origins; Bad includes the exit's own failures.
	Good    uint64    `json:"good"`
	Bad     uint64    `json:"bad"`
	Checked time.Time `json:"checked,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Fault is the exit's last failure of its own, unless it has worked since.
	Fault string `json:"fault,omitempty"`
}

// Pool describes a pool.
type Pool struct {
	Name     string            `json:"name"`
	Fallback string            `json:"fallback,omitempty"`
	Exits    int               `json:"exits"`
	States   map[ExitState]int `json:"states"`
	// PricePerGB is 0 where none is set.
	PricePerGB float64 `json:"price_per_gb,omitempty"`
	Currency   string  `json:"currency,omitempty"`
	// Budget is the one of Budgets that is nearest to stopping the pool.
	Budget  *Budget  `json:"budget,omitempty"`
	Budgets []Budget `json:"budgets,omitempty"`
}

// ExitStates lists the states of an exit, from the best to the worst.
var ExitStates = []ExitState{ExitHealthy, ExitReachable, ExitUnchecked, ExitStateEjected, ExitDisabled}

// Label returns the state as one word, for filters and metric labels.
func (s ExitState) Label() string {
	word, _, _ := strings.Cut(string(s), ",")
	return word
}
