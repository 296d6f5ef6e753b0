package ratelimit

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/policy"
)

// Rate returns this node's cap on requests a second to the origin, or 0.
func (l *Limiter) Rate(pol *policy.Policy, now instant) float64 {
	return getLowerRate(l.throttle.rate.get(now), l.getNodeRate(pol.Rate))
}

func (l *Limiter) getExitRate(now instant) float64 {
	return getLowerRate(l.getLearnedRate(now), l.getNodeRate(l.policy.ExitRate))
}

func (l *Limiter) getLearnedConcurrency() int {
	if l.threshold == nil {
		return 0
	}
	return l.threshold.concurrency * l.nodeCount
}

// getLearnedQuota returns the likeliest quota for all nodes together. Its window is 0 while that is unknown.
func (l *Limiter) getLearnedQuota() policy.Quota {
	if !l.quota.hasWindow {
		return policy.Quota{Count: l.quota.count * l.nodeCount}
	}
	mode := l.quota.posterior.findMode(l.quota.guardedInterval)
	return policy.Quota{Count: max(1, int(math.Round(mode.getCount()*float64(l.nodeCount)))), Window: mode.window}
}

func (l *Limiter) getSource(now instant) api.LimitSource {
	switch {
	case l.policy.ExitQuota.Off:
	case len(l.policy.ExitQuota.Set) > 0:
		return api.SourceSet
	case l.quota == nil && l.announced != nil && now < l.announced.latest.expiresAt:
		return api.SourceAnnounced
	case l.quota != nil || l.getLearnedRate(now) > 0:
		return api.SourceLearned
	}
	return ""
}

func (l *Limiter) isAccountLimited(now instant) bool {
	return l.getSource(now) == api.SourceAnnounced && l.announced.latest.getLevel() == accountLevel
}

// Hold returns why the origin's requests wait, as a clause, and until when if that is known. It is empty if they do not.
func (l *Limiter) Hold(now instant) (clause string, until instant) {
	switch rate := l.Rate(l.policy, now); {
	case l.throttle.pausedUntil > now:
		return api.PauseRequested.Describe(0), l.throttle.pausedUntil
	case rate > 0:
		return api.AtRate.Describe(rate), 0
	case !l.wasSaturated(params.demandSpan, now) || l.getSource(now) == "":
		return "", 0
	case !l.isAccountLimited(now):
		return api.AtQuota.Describe(0), 0
	}
	if c := l.announced.counters[counterKey{l.announced.latest, accountKey}]; c != nil && c.resetAt > now {
		until = c.resetAt
	}
	return api.AccountSpent.Describe(0), until
}

// Diagnosis names the kind of limit that holds the origin's traffic back, or is empty.
func (l *Limiter) Diagnosis(now instant) api.Diagnosis {
	t := &l.throttle
	if t.pausedUntil > now || t.rate.get(now) > 0 {
		return api.RateLimited
	} else if !l.hasBlocked && l.saturatedAt == 0 {
		return ""
	}
	source := l.getSource(now)
	isRateOnly := source == api.SourceLearned && l.quota == nil
	switch isBinding := source != "" && !isRateOnly && (l.wasSaturated(params.demandSpan, now) || len(l.bans.meters) > 0); {
	case isBinding && l.isAccountLimited(now):
		return api.RateLimited
	case isBinding:
		return api.Quota
	case isRateOnly || l.getLearnedConcurrency() > 0 || t.lastAt != 0 && now.Sub(t.lastAt) < params.demandSpan:
		return api.ExitLimited
	}
	return ""
}

// ExitStatus describes the limits on one exit.
type ExitStatus struct {
	Banned bool
	// Rate is its cap in requests a second, or 0.
	Rate float64
}

// Status describes the limits on an exit.
func (l *Limiter) Status(x Exit, now instant) ExitStatus {
	return ExitStatus{Banned: l.findBannedMeter(l.addresses[x.Keys[addressLevel]]) != nil, Rate: getLowerRate(l.getExitRate(now), l.getImportedRate(x.ID, now))}
}

// summarize returns the part of the view that does not depend on the exits.
func (l *Limiter) summarize(now instant) api.Limit {
	v := api.Limit{Source: l.getSource(now), Quotas: []api.LimitQuota{}, Settled: true, Concurrent: l.getLearnedConcurrency()}
	if set := l.policy.ExitConcurrent; set == policy.Unlimited {
		v.Concurrent = 0
	} else if set != policy.Learned {
		v.Concurrent, v.IsConcurrencySet = set, true
	}
	quotas, q := l.policy.ExitQuota.Set, l.quota
	switch {
	case v.Source == "":
		return v
	case v.Source == api.SourceSet:
	case v.Source == api.SourceAnnounced:
		b := l.announced.latest
		quotas, v.Level = []policy.Quota{{Count: b.limit, Window: b.window}}, b.getLevel()
	case q == nil:
		quotas = []policy.Quota{{Count: 1, Window: toInterval(l.getLearnedRate(now) * float64(l.nodeCount))}}
	default:
		quotas = append(slices.Clone(q.shorter), l.getLearnedQuota())
		v.Level, v.Settled, v.Banned = q.level, q.isSettled, len(l.bans.meters)
		if v.BanAbove, v.BanSeconds = toSeconds(l.bans.lowerBound), toSeconds(l.bans.upperBound); l.canary.address != nil {
			v.Canary = l.canary.address.exit.ID
		}
	}
	for _, quota := range quotas {
		v.LimitQuota = api.LimitQuota{Count: quota.Count, Window: toSeconds(quota.Window)}
		if v.Quotas = append(v.Quotas, v.LimitQuota); quota.Window > 0 {
			v.Rate = getLowerRate(v.Rate, float64(quota.Count)/quota.Window.Seconds())
		}
	}
	if v.Source == api.SourceLearned && q != nil {
		if v.Rate = 0; q.hasWindow {
			v.Rate = float64(l.nodeCount) / q.guardedInterval.Seconds()
		}
	}
	v.Scope = [...]api.LimitScope{api.ByAddress, api.ByRange, api.ByRange, api.ByAccount}[v.Level]
	v.Pressed = l.wasSaturated(params.demandSpan, now)
	return v
}

func toSeconds(d time.Duration) float64 { return d.Round(time.Millisecond).Seconds() }

// HasLimit reports whether View has anything to describe.
func (l *Limiter) HasLimit(now instant) bool {
	return l.getSource(now) != "" || l.summarize(now).Concurrent > 0
}

// View describes the origin's limits. exits can serve the origin, or are banned for volume.
func (l *Limiter) View(origin string, exits []Exit, now instant) api.Limit {
	const minDemandSpan = 10 * time.Second
	v, allowances := l.summarize(now), map[Key]bool{}
	for _, x := range exits {
		allowances[cmp.Or(x.Keys[v.Level%levelCount], x.Keys[addressLevel])] = true
	}
	v.Origin, v.Exits, v.Allowances = origin, len(exits), len(allowances)
	v.SetDemand(l.arrivals.getRate(now.Add(-params.demandSpan), minDemandSpan, now) * float64(l.nodeCount))
	return v
}

// Release ends the origin's pause and learned rate, and every address's pause and ban. Learned quotas stay.
func (l *Limiter) Release(now instant) {
	l.throttle, l.backlog, l.passed = originThrottle{rate: adaptiveRate{decreasedAt: now}}, backlog{}, nil
	for _, a := range l.addresses {
		l.ReleaseExit(a.exit)
	}
	l.discardEvidence()
}

// Forget drops all that was learned or announced, and reports whether there was any. Requests already sent still count.
func (l *Limiter) Forget(now instant) (wasKnown bool) {
	wasKnown = l.quota != nil || l.announced != nil || l.getLearnedConcurrency() > 0 || l.throttle.rate.get(now)+l.getLearnedRate(now) > 0
	l.Release(now)
	l.quota, l.noise, l.bans, l.threshold, l.announced, l.exitRates = nil, noise{}, banEstimate{}, nil, nil, nil
	if l.revisedAt != 0 || wasKnown {
		l.revisedAt = now
	}
	return wasKnown
}
