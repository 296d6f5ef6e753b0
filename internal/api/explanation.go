package api

import (
	"fmt"
	"math"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// Explanation says where a request would go and why.
type Explanation struct {
	Origin    string    `json:"origin"`
	Diagnosis Diagnosis `json:"diagnosis"`
	Pool      string    `json:"pool"`
	// Exit is empty if the request would wait or be rejected.
	Exit    exit.ID `json:"exit,omitempty"`
	Session string  `json:"session,omitempty"`
	// Reason is one sentence; Steps lead up to it.
	Reason string   `json:"reason"`
	Steps  []string `json:"steps"`
	// SuccessProbability is the probability that the attempt succeeds, and Basis where that comes from.
	SuccessProbability float64 `json:"odds,omitempty"`
	Basis              string  `json:"basis,omitempty"`
	// Candidates are the chosen pair, and a few of those next in turn.
	Candidates []Cell `json:"candidates"`
}

func (x *Explanation) addStep(format string, args ...any) {
	x.Steps = append(x.Steps, fmt.Sprintf(format, args...))
}

// AddOrigin adds what is known of the origin.
func (x *Explanation) AddOrigin(origin *Origin, isNew bool) {
	if x.Diagnosis = origin.Diagnosis; isNew {
		x.addStep("Nothing is known about %s yet.", x.Origin)
	} else {
		x.addStep("%s has %d proven and %d blocked pairs.", x.Origin, origin.Healthy, origin.Blocked)
	}
	for _, signature := range origin.Shapes {
		x.addStep("Shape %s: %s.", signature.ID, signature.Describe())
	}
}

// AddPool adds a pool that the request may use.
func (x *Explanation) AddPool(name string, usableCount, exitCount int, isBudgetExhausted bool) {
	if isBudgetExhausted {
		x.addStep("Pool %q has spent its budget.", name)
	} else {
		x.addStep("Usable exits in pool %q: %d of %d.", name, usableCount, exitCount)
	}
}

// AddNewPin adds that the session needs a new pin. previous is empty if it has none.
func (x *Explanation) AddNewPin(previous exit.ID, reason string) {
	if previous == "" {
		x.addStep("Session %q has no pin.", x.Session)
	} else {
		x.addStep("Session %q would leave %s: %s.", x.Session, previous, reason)
	}
}

// SetPin concludes that the session stays on the exit id, which it has had for age. Its next request would wait for delay.
func (x *Explanation) SetPin(id exit.ID, age, delay time.Duration, softBlocks, maxSoftBlocks int, isDemoted bool) {
	x.Reason = fmt.Sprintf("Session %q has been pinned to %s for %v.", x.Session, id, age.Round(time.Second))
	x.addStep("It has %d soft blocks; max_soft_blocks is %d.", softBlocks, maxSoftBlocks)
	if isDemoted {
		x.addStep("It is demoted, and held to one request per backoff.")
	}
	if delay > 0 {
		x.addStep("Its next request to %s would wait %v.", x.Origin, delay.Round(time.Millisecond))
	}
}

// SetGateway concludes that the request would get a new exit of a gateway.
func (x *Explanation) SetGateway(name string, reason PickReason) {
	x.Reason = fmt.Sprintf("It would get a fresh identity of %s: %s.", name, reason)
}

// SetExit concludes that the request would use an exit. For a pin that stays, Reason is set already.
func (x *Explanation) SetExit(id exit.ID, reason PickReason, probability float64, basis string) {
	if x.Exit, x.SuccessProbability, x.Basis = id, probability, basis; reason != PickPinned {
		x.Reason = fmt.Sprintf("It would go by %s: %s.", id, reason)
	}
	x.addStep("The odds of %s are %.0f%%, by %s.", id, math.Floor(100*probability+1e-9), basis)
}

// SetRejection concludes that the request would be rejected.
func (x *Explanation) SetRejection(reason string) { x.Reason = "It would be refused: " + reason + "." }

// AddDelay adds why the origin's requests wait, if they do, and for how much longer. needsExit is whether this one waits for an exit.
func (x *Explanation) AddDelay(hold string, remaining time.Duration, needsExit bool) {
	switch {
	case remaining > 0:
		x.Exit, x.Reason = "", fmt.Sprintf("It would wait: %s %s (%v more).", x.Origin, hold, remaining.Round(time.Millisecond))
	case needsExit:
		x.Reason = "It would wait: the exits that it could use are full, paused, or not known to work yet."
	case x.Diagnosis == Quota && hold != "":
		x.addStep("Requests have had to wait for the quota of %s in the last minute.", x.Origin)
	case hold != "":
		x.addStep("%s %s.", x.Origin, hold)
	}
}
