// Package monitor tracks whether state is being saved, for every kind of store.
package monitor

import (
	"sync"
	"time"

	"go.uber.org/zap"
)

// Kind is where state is kept.
type Kind string

// The kinds of store.
const (
	Off      Kind = "off"
	Embedded Kind = "embedded"
	Valkey   Kind = "valkey"
)

// Status says whether state is being saved.
type Status struct {
	Kind Kind `json:"kind"`
	// Place is the state file, or the server's URL without credentials.
	Place       string `json:"place,omitempty"`
	Environment string `json:"environment"`
	// OK is false while nothing is being saved. Problem then says why, and
	// ProblemSince since when.
	OK           bool      `json:"ok"`
	Problem      string    `json:"problem,omitempty"`
	ProblemSince time.Time `json:"problem_since,omitzero"`
	// LastSave is when the store last accepted changes.
	LastSave time.Time `json:"last_save,omitzero"`
	// Nodes is the number of live nodes, this one included, as last known.
	Nodes int `json:"nodes"`
	// SetAside is the new name of the last damaged file that this process found.
	SetAside string `json:"set_aside,omitempty"`
}

// IsSaving reports whether a change made now would outlast a restart.
func (s Status) IsSaving() bool { return s.OK && s.Kind != Off }

// reminderInterval is how often a persistent problem is logged again.
const reminderInterval = 5 * time.Minute

// Monitor holds the Status, and logs when saving stops and resumes.
type Monitor struct {
	Log *zap.Logger

	mu       sync.Mutex
	status   Status
	loggedAt time.Time
}

// New returns a monitor whose status is OK.
func New(kind Kind, place, environment string, log *zap.Logger) *Monitor {
	return &Monitor{Log: log, status: Status{Kind: kind, Place: place, Environment: environment, OK: true, Nodes: 1}}
}

// Status never waits for the disk or the server.
func (m *Monitor) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status
}

// UpdateStatus changes the status under its lock.
func (m *Monitor) UpdateStatus(change func(*Status)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.status)
}

// RecordSave records that the store has accepted changes.
func (m *Monitor) RecordSave() { m.UpdateStatus(func(s *Status) { s.LastSave = time.Now() }) }

// RecordFailure records why nothing is being saved.
func (m *Monitor) RecordFailure(err error) {
	m.UpdateStatus(func(s *Status) {
		if s.OK {
			s.OK, s.ProblemSince, m.loggedAt = false, time.Now(), time.Time{}
		}
		s.Problem = err.Error()
		if time.Since(m.loggedAt) >= reminderInterval {
			m.loggedAt = time.Now()
			m.Log.Error("state is not being saved; traffic goes on from memory", zap.String("place", s.Place), zap.Error(err))
		}
	})
}

// RecordRecovery ends a problem, if there was one.
func (m *Monitor) RecordRecovery() {
	m.UpdateStatus(func(s *Status) {
		if !s.OK {
			m.Log.Info("state is being saved again", zap.String("place", s.Place), zap.Duration("after", time.Since(s.ProblemSince)))
			s.OK, s.Problem, s.ProblemSince = true, "", time.Time{}
		}
	})
}
