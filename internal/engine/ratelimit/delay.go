package ratelimit

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/policy"
)

// Delay says when a request may start. The zero value is at once.
type Delay struct {
	Until instant
	// Busy is set if another attempt has to end first.
	Busy bool
	// Provisional is set if Until is only the time to ask again, and no ground for a rejection.
	Provisional bool
	// PerRequest is set if other requests may not be delayed.
	PerRequest bool
	Reason     api.DelayReason
}

// IsZero reports whether the request may start.
func (d Delay) IsZero() bool { return d.Until == 0 && !d.Busy }

func (d *Delay) extend(until instant, reason api.DelayReason, now instant) (isExtended bool) {
	if isExtended = until > max(d.Until, now); isExtended {
		*d = Delay{Until: until, Busy: d.Busy, Reason: reason}
	}
	return isExtended
}

// extendProvisionally is extend for a time that the canary's next outcome can change.
func (d *Delay) extendProvisionally(until, now instant) {
	if d.extend(until, api.AtQuota, now) {
		d.Provisional = true
	}
}

// advanceTurn returns the earliest start of the request that follows one started now. A rate of 0 is no limit.
func advanceTurn(turn instant, rate float64, now instant) instant {
	if rate == 0 {
		return 0
	}
	return max(turn, now.Add(-params.timerTolerance)).Add(toInterval(rate))
}

// OriginDelay returns the delay that applies whichever exit is used.
func (l *Limiter) OriginDelay(r *Request, now instant) (d Delay) {
	t := &l.throttle
	d.Busy = l.openCount > 0 && (l.openCount+1)*l.nodeCount > r.Policy.OriginConcurrent
	if t.rate.get(now) > 0 {
		d.extend(t.nextTurn, api.AtRate, now)
	}
	if now < l.backlog.until && !r.Retry && l.quota == nil {
		d.extendProvisionally(l.backlog.nextTurn, now)
	}
	if r.Policy.Rate > 0 {
		d.extend(l.handlerTurns[r.Handler], api.AtRate, now)
	}
	if t.pausedUntil > now && (t.pausedRoute == 0 || t.pausedRoute == getRouteKey(r.Credential, r.Target)) && d.extend(t.pausedUntil, api.PauseRequested, now) {
		d.PerRequest = t.pausedRoute != 0
	}
	if l.announced != nil {
		l.addAnnouncedDelay(&d, nil, r, now)
	}
	return d
}

// LimitsExits reports whether ExitDelay can be other than zero.
func (l *Limiter) LimitsExits() bool {
	pol := l.policy
	return l.hasBlocked || l.announced != nil || pol.ExitRate > 0 || len(pol.ExitQuota.Set) > 0 || pol.ExitConcurrent != policy.Learned
}

// ExitDelay returns the delay of a request through one exit.
func (l *Limiter) ExitDelay(x *Exit, r *Request, now instant) (d Delay) {
	a := l.addresses[x.Keys[addressLevel]]
	if x.Keys[addressLevel] == 0 {
		return d
	} else if a == nil {
		a = l.newAddress(x)
	}
	d.Busy = a.openCount > 0 && a.openCount >= l.getConcurrencyLimit(a, r.Policy, now)
	d.extend(a.nextTurn, api.AtRate, now)
	// A learned rate applies at once, and has no timerTolerance: the origin may allow no burst.
	d.extend(a.lastStartAt.Add(toInterval(getLowerRate(l.getLearnedRate(now), l.getImportedRate(x.ID, now)))), api.AtRate, now)
	d.extend(a.pausedUntil, api.PauseRequested, now)
	for _, quota := range r.Policy.ExitQuota.Set {
		d.extend(l.getQuotaStart(a.log, quota, now), api.AtQuota, now)
	}
	if l.isLearning() {
		l.addLearnedDelay(&d, a, x, r, now)
	}
	if l.announced != nil {
		l.addAnnouncedDelay(&d, x, r, now)
	}
	return d
}

// getQuotaStart returns when an address may next use this node's share of a quota.
func (l *Limiter) getQuotaStart(log requestLog, quota policy.Quota, now instant) instant {
	interval := scaleDuration(quota.Window, params.spacingMargin*float64(l.nodeCount)/float64(quota.Count))
	count := max(1, quota.Count/l.nodeCount)
	return log.getNextStart(interval, count, count, now)
}

func (l *Limiter) addLearnedDelay(d *Delay, a *address, x *Exit, r *Request, now instant) {
	switch banned := l.findBannedMeter(a); {
	case banned != nil && x.Pinned: // A session keeps its pin, and its own rules decide when it moves.
	case banned != nil:
		d.extend(l.getProbeTime(banned), api.AtQuota, now)
		d.Busy = d.Busy || !banned.isIdle(now)
	case slices.Contains(l.rechecks, a) && !x.Pinned:
		d.Busy = d.Busy || a.inFlight > 0
	case r.Probe && l.IsSearching(): // The search may be waiting for this block probe.
	default:
		if q := l.quota; q != nil && a.getMeter(q.level) != nil && (!x.Ephemeral || q.level > addressLevel) {
			l.addQuotaDelay(d, q, a.getMeter(q.level), now)
		}
		if u := l.suspicion; u != nil && a.getMeter(u.suspect.level) != nil && !x.Pinned {
			l.addSuspicionDelay(d, u, a.getMeter(u.suspect.level), r, now)
		}
	}
}

// MarkSaturated records that a request is waiting for a limit. A search that makes no progress meanwhile is ended.
func (l *Limiter) MarkSaturated(now instant) {
	if !l.wasSaturated(2*params.pollInterval, now) && l.quota == nil || l.saturatedSince == 0 {
		l.saturatedSince = now
	}
	l.saturatedAt = now
	if u := l.suspicion; u != nil && now.Sub(max(l.saturatedSince, u.progressAt)) > params.stallTimeout {
		l.suspicion = nil
	} else if u != nil && u.isVerified {
		const maxDrainTime = time.Minute
		l.backlog.until = now.Add(min(scaleDuration(now.Sub(l.saturatedSince), 1/params.drainSurplus)+time.Second, maxDrainTime))
	}
	if l.IsSearching() {
		l.replaceIdleCanary(now)
	}
}

// A backlog holds the requests that a suspicion has delayed. It drains only a
// little faster than they arrived, as a burst could exceed a quota that the crawl does not.
type backlog struct {
	rate            float64
	until, nextTurn instant
}

func (l *Limiter) wasSaturated(within time.Duration, now instant) bool {
	return l.saturatedAt != 0 && now.Sub(l.saturatedAt) <= within
}

// IsSearching reports whether addresses may be waiting for a canary's outcome.
func (l *Limiter) IsSearching() bool {
	return (l.suspicion != nil || l.quota != nil && !l.quota.hasWindow) && l.isLearning()
}
