package registry

import (
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
)

// A passRate counts the first checks of a pool's exits, to estimate how many unchecked exits are dead.
type passRate struct {
	inFlight, endedCount, passedCount int
	// busySince is when inFlight last rose from 0.
	busySince instant
}

// estimateRate returns the fraction of first checks that pass. A silent exit fails slowly, so long-running checks count as failed.
func (r *passRate) estimateRate(now instant) float64 {
	const slowCheckTimeout = 500 * time.Millisecond
	checkCount := r.endedCount
	if now.Sub(r.busySince) >= slowCheckTimeout {
		checkCount += r.inFlight
	}
	return float64(r.passedCount+1) / float64(checkCount+1)
}

func (r *passRate) recordStart(now instant) {
	if r.inFlight++; r.inFlight == 1 {
		r.busySince = now
	}
}

func (r *passRate) recordResult(health outcome.Health) {
	if r.inFlight--; health != outcome.Undetermined {
		r.endedCount++
	}
	if health == outcome.Up {
		r.passedCount++
	}
}

// HasManyDeadExits reports whether so many first checks fail that unchecked exits should be avoided.
func (p *Pool) HasManyDeadExits(now instant) bool {
	const minPassRate = 0.8
	return p.firstChecks.estimateRate(now) < minPassRate
}

// EstimateReachability returns 1 for an exit that has been reached, and otherwise its pool's first-check pass rate.
func (x *Exit) EstimateReachability(now instant) float64 {
	if x.wasReached || x.IsEphemeral() || !x.Pool().HasManyDeadExits(now) {
		return 1
	}
	return x.Pool().firstChecks.estimateRate(now)
}
