// Package backoff computes delays after failures, and limits retries.
package backoff

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// NextDelay returns the delay that follows previous, by decorrelated jitter. The first delay follows 0.
func NextDelay(previous time.Duration, b policy.Backoff, rng *rand.Rand) time.Duration {
	const growth = 3
	upper := growth * float64(max(previous, b.Base))
	return time.Duration(min(float64(b.Cap), float64(b.Base)+rng.Float64()*(upper-float64(b.Base))))
}

// EjectionTime returns how long failureCount consecutive failures eject a pair or an exit: cooldown
// below failure_threshold, quarantine at it, and about twice as long for each further failure.
func EjectionTime(failureCount int, p *policy.Policy, rng *rand.Rand) time.Duration {
	const (
		// maxDuration keeps "unlimited" within the range of a stored time.
		maxDuration = 100 * 365 * 24 * time.Hour
		// jitter applies after the cap, so that pairs quarantined together return at different times.
		jitter = 0.25
	)
	repeatCount, quarantine := failureCount-p.FailureThreshold, min(p.Quarantine, maxDuration)
	switch {
	case repeatCount < 0:
		return min(p.Cooldown, maxDuration)
	case repeatCount == 0:
		return quarantine
	}
	capped := min(math.Ldexp(float64(quarantine), repeatCount), float64(min(p.MaxQuarantine, maxDuration)))
	return max(quarantine, time.Duration(capped*(1-jitter+jitter*rng.Float64())))
}

// RetryBudget is a token bucket that limits retries to a fraction of all requests.
type RetryBudget struct {
	spent     float64
	updatedAt outcome.Instant
}

// The bucket's size and refill rates, in retries.
const retryBurst, retriesPerRequest, retriesPerSecond = 20, 0.25, 1

// RecordRequest adds a request's share of tokens.
func (b *RetryBudget) RecordRequest() { b.spent = max(0, b.spent-retriesPerRequest) }

// Refund returns the token of a retry that succeeded. In a broad crawl every origin is new, so every retry pays.
func (b *RetryBudget) Refund() { b.spent = max(0, b.spent-1) }

// TryAcquire takes one token, and reports whether there was one.
func (b *RetryBudget) TryAcquire(now outcome.Instant) bool {
	b.spent, b.updatedAt = max(0, b.spent-now.Sub(b.updatedAt).Seconds()*retriesPerSecond), now
	if b.spent+1 > retryBurst {
		return false
	}
	b.spent++
	return true
}
