// Package environment holds what all parts of one engine share: its randomness, its
// events, and what it knows of its store and its cluster. The engine's lock guards it.
package environment

import (
	"errors"
	"math/rand/v2"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// ErrNotFound is wrapped by errors about an unknown exit, origin, session or slot.
var ErrNotFound = errors.New("not found")

// Environment is one running engine, as its parts see it.
type Environment struct {
	Rand *rand.Rand
	// NodeCount is the size of the cluster, among which rates and permits are divided.
	NodeCount int
	// Saving is set while a store takes the changes.
	Saving bool
	// Defaults is the policy until the config or a request names one.
	Defaults *policy.Policy
	// PendingEvents are delivered once the lock is released.
	PendingEvents []api.Event
}

// RaiseEvent adds an event to PendingEvents.
func (n *Environment) RaiseEvent(event api.Event, now outcome.Instant) {
	event.Time, event.Level = now.Time(), event.Kind.Level()
	n.PendingEvents = append(n.PendingEvents, event)
}
