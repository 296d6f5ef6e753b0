package ratelimit

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// State is what is stored of an origin's limits, for all nodes together.
type State struct {
	// Rate is the origin's learned rate, set at Throttled. No request starts before Resume.
	Rate              float64
	Throttled, Resume time.Time
	Limits            *Record
}

// Record holds the limits on each address. The JSON names are part of the state format.
type Record struct {
	// Revised is when it last changed. The later of two records wins.
	Revised time.Time    `json:"revised,omitzero"`
	Limit   *LimitRecord `json:"limit,omitempty"`
	// Bans last longer than BanOutlasts, and no longer than BanWithin.
	BanOutlasts time.Duration `json:"ban_outlasts,omitempty"`
	BanWithin   time.Duration `json:"ban_within,omitempty"`
	BanRenewed  bool          `json:"ban_renewed,omitempty"`
	Concurrent  int           `json:"concurrent,omitempty"`
	// AddressRate is each address's learned rate, set at AddressThrottled after a block with AddressStatus.
	AddressRate      float64   `json:"address_rate,omitempty"`
	AddressThrottled time.Time `json:"address_throttled,omitzero"`
	AddressStatus    int       `json:"address_status,omitempty"`
	// Sent is what the busiest address has sent within the window. After a restart, each is assumed to have sent that.
	Sent []SentRecord `json:"sent,omitempty"`
}

// LimitRecord is a learned quota.
type LimitRecord struct {
	// Count requests led to a ban with Status. Sure is the count that is safe even if the counter lags by Lateness.
	Count    int           `json:"count"`
	Sure     int           `json:"sure"`
	Status   int           `json:"status,omitempty"`
	ByRange  bool          `json:"by_range,omitempty"`
	ByPrefix bool          `json:"by_prefix,omitempty"`
	Lateness time.Duration `json:"lateness,omitempty"`
	Began    time.Time     `json:"began"`
	// Gap is the safe interval, or 0 while the window is unknown. Trying is the canary's, and TooShort the longest that failed.
	Gap        time.Duration `json:"gap,omitempty"`
	Trying     time.Duration `json:"trying,omitempty"`
	TooShort   time.Duration `json:"too_short,omitempty"`
	RefusedGap time.Duration `json:"refused_gap,omitempty"`
	Retest     time.Time     `json:"retest,omitzero"`
	Shorter    []QuotaRecord `json:"shorter,omitempty"`
}

// QuotaRecord is a count in a window.
type QuotaRecord struct {
	Count  int           `json:"count"`
	Window time.Duration `json:"window"`
}

// SentRecord is a number of requests that had started by a time.
type SentRecord struct {
	By    time.Time `json:"by"`
	Count int       `json:"count"`
}

// Export returns what is worth storing.
func (l *Limiter) Export(now instant) State {
	t, b := &l.throttle, &l.bans
	state := State{Rate: t.rate.get(now) * float64(l.nodeCount), Throttled: t.rate.decreasedAt.Time()}
	if t.pausedRoute == 0 {
		state.Resume = t.pausedUntil.TimeIfFuture(now)
	}
	addressRate := l.getLearnedRate(now) * float64(l.nodeCount)
	if sent := l.exportBusiest(now); l.revisedAt != 0 || sent != nil || addressRate > 0 {
		state.Limits = &Record{
			Revised: l.revisedAt.Time(), Limit: l.exportQuota(), Concurrent: l.getLearnedConcurrency(), Sent: sent,
			BanOutlasts: b.lowerBound, BanWithin: b.upperBound, BanRenewed: b.isRenewed,
		}
	}
	if r := state.Limits; addressRate > 0 {
		r.AddressRate, r.AddressThrottled, r.AddressStatus = addressRate, l.threshold.rate.decreasedAt.Time(), l.threshold.rateStatus
	}
	return state
}

func (l *Limiter) exportQuota() *LimitRecord {
	q, nodeCount := l.quota, time.Duration(l.nodeCount)
	if q == nil {
		return nil
	} else if q.imported != nil {
		return q.imported
	}
	r := &LimitRecord{
		Count: l.getLearnedQuota().Count, Status: q.status, ByRange: q.level > addressLevel, ByPrefix: q.level == prefixLevel,
		Lateness: q.posterior.findMode(q.guardedInterval).lag, Began: q.since.Time(),
		Trying: q.canaryInterval / nodeCount, RefusedGap: q.blockedInterval / nodeCount, TooShort: q.failedInterval / nodeCount,
	}
	if r.Sure = min(q.safeCount*l.nodeCount, r.Count); q.hasWindow {
		r.Gap = scaleDuration(q.followerInterval/nodeCount, 1/params.spacingMargin)
	}
	if q.isSettled {
		r.Gap, r.Trying, r.Retest = scaleDuration(q.guardedInterval/nodeCount, 1/params.spacingMargin), 0, q.retestAt.Time()
	}
	for _, quota := range q.shorter {
		r.Shorter = append(r.Shorter, QuotaRecord(quota))
	}
	return r
}

// exportBusiest summarizes the requests of the meter that has sent most within the longest window.
func (l *Limiter) exportBusiest(now instant) (sent []SentRecord) {
	const sliceCount = 8
	window, level := l.getLongestWindow(), addressLevel
	if window == 0 {
		return nil
	} else if l.quota != nil {
		level = l.quota.level
	}
	since, busiest := now.Add(-window), &meter{log: l.inherited}
	for _, a := range l.addresses {
		if m := a.getMeter(level); m != nil && !m.isBanned && cmp.Or(m.log.countSince(since)-busiest.log.countSince(since), cmp.Compare(busiest.key, m.key)) > 0 {
			busiest = m
		}
	}
	counted := busiest.log.countUntil(since - 1)
	for i := range sliceCount {
		if total := busiest.log.countUntil(since.Add(scaleDuration(window, float64(i+1)/sliceCount)) + 1); total > counted {
			sent, counted = append(sent, SentRecord{busiest.log.getTimeOf(total).Time(), (total - counted) * l.nodeCount}), total
		}
	}
	return sent
}

// Import merges state from the store or from another node.
func (l *Limiter) Import(state State, now instant) {
	if t := &l.throttle; t.rate.decreasedAt.Precedes(state.Throttled) {
		t.rate = adaptiveRate{base: state.Rate / float64(l.nodeCount), decreasedAt: outcome.At(state.Throttled), confidence: 1}
		t.pausedUntil, t.pausedRoute = outcome.At(state.Resume), 0
	}
	r, isRestart := state.Limits, len(l.addresses) == 0
	if r != nil && isRestart {
		l.importSent(r.Sent, now)
	}
	defer l.importAddressRate(r) // importConcurrency replaces the thresholds.
	if r == nil || !l.revisedAt.Precedes(r.Revised) {
		return
	}
	l.revisedAt, l.hasBlocked = outcome.At(r.Revised), true
	l.bans.lowerBound, l.bans.upperBound, l.bans.isRenewed = r.BanOutlasts, r.BanWithin, r.BanRenewed
	l.importConcurrency((max(r.Concurrent, 0)+l.nodeCount-1)/l.nodeCount, now)
	if stored := r.Limit; stored == nil || stored.Sure < 1 || stored.Count < stored.Sure || max(stored.Gap, stored.Trying) <= 0 {
		l.dropQuota()
	} else if q := l.quota; q != nil && q.imported == nil && !q.isSettled && l.wasSaturated(params.demandSpan, now) {
		return // Nodes that search together see the same bans, and a posterior holds more than a record.
	} else if l.importQuota(stored, now); isRestart {
		// The bans that earlier retests cost are not known here, so a restart is no reason for another.
		l.scheduleRetest(now)
		l.quota.retestAt = max(l.quota.retestAt, outcome.At(stored.Retest))
	}
}

// importAddressRate takes a rate that was set after this node's own. A later revision without one drops it.
func (l *Limiter) importAddressRate(r *Record) {
	if r == nil || outcome.At(r.Revised) < l.revisedAt || r.AddressRate <= 0 && l.threshold == nil {
		return
	}
	if t := l.ensureThresholds(); t.rate.decreasedAt.Precedes(cmp.Or(r.AddressThrottled, r.Revised)) {
		t.rate = adaptiveRate{base: r.AddressRate / float64(l.nodeCount), decreasedAt: outcome.At(r.AddressThrottled), confidence: 1}
		t.rateStatus, l.hasBlocked = r.AddressStatus, true
	}
}

// ImportExitInterval applies the interval in a pair's record to that exit alone, for as long as a learned rate lasts.
func (l *Limiter) ImportExitInterval(id exit.ID, interval time.Duration, learnedAt time.Time) {
	if l.exitRates == nil {
		l.exitRates = map[exit.ID]*adaptiveRate{}
	}
	l.exitRates[id], l.hasBlocked = &adaptiveRate{base: 1 / interval.Seconds(), decreasedAt: outcome.At(learnedAt)}, true
}

// getImportedRate returns the rate from ImportExitInterval, or 0.
func (l *Limiter) getImportedRate(id exit.ID, now instant) float64 {
	if rate := l.exitRates[id]; rate != nil {
		return rate.get(now)
	}
	return 0
}

func (l *Limiter) importSent(sent []SentRecord, now instant) {
	l.inherited = nil
	for _, part := range sent {
		// A part's first request has an entry of its own, so that spacing counts from there.
		if count := (part.Count + l.nodeCount - 1) / l.nodeCount; count > 0 {
			if l.inherited.add(min(outcome.At(part.By), now)); count > 1 {
				l.inherited = append(l.inherited, logEntry{l.inherited.getLastTime(), l.inherited.getTotal() + count - 1})
			}
		}
	}
}

// importConcurrency sets a limit, with as much evidence as it takes to learn one.
func (l *Limiter) importConcurrency(limit int, now instant) {
	const sampleCount = 16
	if limit*l.nodeCount == l.getLearnedConcurrency() {
		return
	}
	t := &thresholds{concurrency: limit, retestAt: now.Add(time.Hour), retestBackoff: time.Hour}
	if limit > 0 && limit < len(t.byConcurrency) {
		t.byConcurrency[limit-1].served, t.byConcurrency[limit].blocked = sampleCount, sampleCount
	}
	l.threshold = t
}

func (l *Limiter) importQuota(r *LimitRecord, now instant) {
	const storedPrior = 7 // on the scale of windowPriors
	count := float64(r.Count) / float64(l.nodeCount)
	q := &learnedQuota{
		imported: r, since: outcome.At(r.Began), count: max(1, int(count)), safeCount: max(1, r.Sure/l.nodeCount), status: r.Status,
		blockedInterval: r.RefusedGap * time.Duration(l.nodeCount), hasWindow: r.Gap > 0, retestAt: outcome.At(r.Retest),
	}
	if r.ByPrefix {
		q.level = prefixLevel
	} else if r.ByRange {
		q.level = rangeLevel
	}
	// While the window was being searched for, any longer one is possible too.
	window := scaleDuration(time.Duration(r.Count)*cmp.Or(r.Gap, r.Trying), 1/params.spacingMargin)
	q.posterior = posterior{newKnownHypothesis(count, window, r.Lateness, storedPrior)}
	for _, common := range windowPriors {
		if length := scaleDuration(time.Second, common[0]); !q.hasWindow && length > window {
			q.posterior = append(q.posterior, newKnownHypothesis(count, length, r.Lateness, common[1]))
		}
	}
	for _, quota := range r.Shorter {
		if quota.Count > 0 {
			q.shorter = append(q.shorter, policy.Quota(quota))
		}
	}
	q.posterior.update()
	l.quota, l.suspicion = q, nil
	l.planQuota(now)
}
