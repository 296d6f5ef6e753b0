package session

import (
	"math/bits"

	"github.com/exitvane/exitvane/internal/api"
)

// Statistics accumulates the inputs of an affinity report. A Table's has the pins that have ended; add the sessions to a copy.
type Statistics struct {
	sessionCount                    int
	softBlocks, repins, blockRepins uint64
	// lifetime is in seconds, over pins that had a success.
	lifetime, exitsPerDay, failuresBefore, failuresAfter ratio
}

type ratio struct{ sum, count float64 }

func (r *ratio) addSample(sum, count float64) { r.sum, r.count = r.sum+sum, r.count+count }

func (r *ratio) mean() float64 { return r.sum / max(r.count, 1) }

// A requestHistory is a bitmap of the failures among a pin's last historyLength requests.
type requestHistory struct {
	failures, length uint8
	followsRepin     bool
}

const historyLength = 8

// recordRequest counts a request to the home site.
func (s *Statistics) recordRequest(h *requestHistory, hasFailed bool) {
	if h.failures <<= 1; hasFailed {
		h.failures |= 1
	}
	if h.followsRepin && h.length < historyLength {
		s.failuresAfter.addSample(float64(h.failures&1), 1)
	}
	h.length = min(h.length+1, historyLength)
}

func (s *Statistics) recordRepin(p *Pin, isBlockRepin bool, now instant) {
	if s.repins++; isBlockRepin {
		s.blockRepins++
	}
	s.recordLifetime(p, now)
	s.failuresBefore.addSample(float64(bits.OnesCount8(p.history.failures)), float64(p.history.length))
	p.history = requestHistory{followsRepin: true}
}

func (s *Statistics) recordLifetime(p *Pin, now instant) {
	if p.hasSucceeded {
		s.lifetime.addSample(now.Sub(p.since).Seconds(), 1)
	}
}

// AddSession counts a session's current pins.
func (s *Statistics) AddSession(session *Session, now instant) {
	s.sessionCount++
	for _, p := range session.pins {
		// A session younger than a day counts as one, or a new one would seem to use thousands.
		s.exitsPerDay.addSample(float64(p.Generation), max(1, session.lastUsed.Sub(session.created).Hours()/24))
		s.recordLifetime(p, now)
	}
}

// Report computes the means.
func (s *Statistics) Report() api.AffinityReport {
	return api.AffinityReport{
		Sessions: s.sessionCount, Repins: s.repins, SoftBlocks: s.softBlocks, SoftBlockRepinShare: float64(s.blockRepins) / float64(max(s.softBlocks, 1)),
		HealthyLifetime: s.lifetime.mean(), ExitsPerSessionPerDay: s.exitsPerDay.mean(),
		FailureRateBefore: s.failuresBefore.mean(), FailureRateAfter: s.failuresAfter.mean(),
	}
}
