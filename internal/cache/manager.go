package cache

import (
	"sync/atomic"

	"go.uber.org/zap"
)

// Manager holds the cache of one environment across reloads. The zero value has none.
type Manager struct {
	// opened stays set when a reload turns the cache off, so that purges still reach its entries.
	opened    atomic.Pointer[Cache]
	isEnabled atomic.Bool
	Estimator Estimator
}

// Configure applies the settings of a config that takes over. A maxSize of 0 turns the cache off.
func (m *Manager) Configure(directory string, maxSize int64, log *zap.Logger) {
	switch c := m.opened.Load(); {
	case maxSize == 0:
	case c == nil || c.directory != directory:
		m.opened.Store(Open(directory, maxSize, log))
	default:
		c.SetMaxSize(maxSize)
	}
	m.isEnabled.Store(maxSize > 0)
	if maxSize > 0 {
		m.Estimator.resetEstimate()
	}
}

// Cache returns nil if no config has had a cache. Purging a nil cache does nothing.
func (m *Manager) Cache() *Cache { return m.opened.Load() }

// Status describes the cache, and what one would save on the handlers that have none.
type Status struct {
	Enabled bool `json:"enabled"`
	Stats
	PotentialSaving Estimate `json:"potential_saving"`
}

// Status returns the present status.
func (m *Manager) Status() Status {
	status := Status{Enabled: m.isEnabled.Load(), PotentialSaving: m.Estimator.Estimate()}
	if c := m.Cache(); c != nil {
		status.Stats = c.Stats()
	}
	return status
}
