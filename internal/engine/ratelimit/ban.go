package ratelimit

import (
	"slices"
	"time"
)

// banEstimate bounds how long a quota's bans last. A probe can renew a ban,
// so a failed one shows only that bans outlast the silence before it.
type banEstimate struct {
	// upperBound is 0 until a ban has ended.
	lowerBound, upperBound time.Duration
	// isRenewed is set once a probe has been seen to prolong a ban.
	isRenewed bool
	meters    []*meter
}

// commonBanSeconds are the silences after which a banned meter is probed.
var commonBanSeconds = []float64{1, 3, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400, 3 * 86400, 7 * 86400}

// getProbeTime returns when a banned meter is next tried: after the shortest common length within the bounds, or else the upper bound.
func (l *Limiter) getProbeTime(m *meter) instant {
	const minStep = 1.2
	b, silence := &l.bans, m.retryAfter
	if silence > 0 {
		return m.lastBlockAt.Add(min(silence, l.policy.LongestBan()))
	}
	index, _ := slices.BinarySearch(commonBanSeconds, minStep*b.lowerBound.Seconds()/params.spacingMargin)
	silence = scaleDuration(time.Second, params.spacingMargin*commonBanSeconds[min(index, len(commonBanSeconds)-1)])
	if end := m.firstBlockAt.Add(b.upperBound); !b.isRenewed && end > m.lastBlockAt {
		silence = min(silence, end.Sub(m.lastBlockAt))
	} else if b.upperBound > 0 {
		silence = min(silence, b.upperBound)
	}
	return m.lastBlockAt.Add(min(silence, l.policy.LongestBan()))
}

// findBannedMeter returns the broadest banned meter of an address, or nil. a may be nil.
func (l *Limiter) findBannedMeter(a *address) *meter {
	if a != nil && l.isLearning() {
		for _, m := range slices.Backward(a.meters) {
			if m.isBanned {
				return m
			}
		}
	}
	return nil
}

// beginBan attributes a persistent run to the quota, so that it no longer counts as noise.
func (l *Limiter) beginBan(m *meter) {
	if m.isPersistent && !m.isBanned {
		m.isBanned, l.bans.meters = true, append(l.bans.meters, m)
		l.noise.removeBan()
	}
}

func (b *banEstimate) recordFailedProbe(m *meter, startedAt instant, retryAfter time.Duration, now instant) {
	silence := startedAt.Sub(m.lastBlockAt)
	m.lastBlockAt, m.retryAfter = now, retryAfter
	if b.lowerBound = max(b.lowerBound, silence); silence >= b.upperBound {
		b.upperBound = 0
	}
	b.isRenewed = b.isRenewed || b.upperBound > 0 && startedAt >= m.firstBlockAt.Add(b.upperBound)
}

// endBan records that a banned meter was served again.
func (l *Limiter) endBan(m *meter, servedAt, now instant) {
	b, length := &l.bans, servedAt.Sub(m.firstBlockAt)
	if b.isRenewed {
		length = servedAt.Sub(m.lastBlockAt)
	}
	if length > 0 && (b.upperBound == 0 || length < b.upperBound) {
		if b.upperBound, l.revisedAt = length, now; b.lowerBound >= length {
			b.lowerBound = length / 2
		}
	}
	b.release(m)
	switch q := l.quota; {
	case q == nil || q.hasWindow:
	case length < params.counterLag: // The origin only rejects the excess, which the rate estimator follows at less cost.
		l.dropQuota()
		l.raiseLimitEvent(now)
	default:
		// Either its run has left the window, or a ban resets the count and costs less than a longer wait.
		q.posterior.limitWindow(servedAt.Sub(q.since))
		q.hasWindow = true
		l.reviseQuota(now)
		l.raiseLimitEvent(now)
	}
}

func (b *banEstimate) release(m *meter) {
	m.blockRun = blockRun{}
	b.meters = slices.DeleteFunc(b.meters, func(other *meter) bool { return other == m })
}

// ReleaseExit ends an exit's pause and ban, for an operator.
func (l *Limiter) ReleaseExit(x Exit) {
	if a := l.addresses[x.Keys[addressLevel]]; a != nil {
		a.pausedUntil, a.throttleCount = 0, 0
		l.removeRecheck(a)
		for _, m := range a.meters {
			l.bans.release(m)
		}
	}
}
