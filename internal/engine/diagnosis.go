package engine

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

func (o *origin) recordRecentFailure(sample *outcome.Sample, x *registry.Exit) {
	const maxRecentFailures = 10
	failure := api.Failure{Time: sample.Ended.Time(), Exit: x.ID(), Status: sample.Status, Rule: sample.Describe()}
	o.recentFailures = container.AppendBounded(o.recentFailures, failure, maxRecentFailures)
}

func (o *origin) computeDiagnosis(blockedCount int, now instant) api.Diagnosis {
	// Failure diagnoses expire this long after the last request, which is enough for a monitor that asks once a minute.
	const maxAge = 3 * time.Minute
	isFresh := o.callCount > 0 || now.Sub(max(o.lastUsed, o.Breaker.NotBefore)) <= maxAge
	limited, failing := o.limiter.Diagnosis(now), api.Refusing
	switch hasWorked := o.LastSuccess != 0; {
	case o.pausedUntil > now:
		return api.Paused
	case o.Breaker.IsOpen():
		failing = api.Down
	case limited == api.RateLimited || limited == api.Quota:
		return limited
	case o.exhausted:
		failing = api.Exhausted
	case blockedCount > 0 && hasWorked:
		return api.Blocking
	case hasWorked:
		return cmp.Or(limited, api.Healthy)
	case len(o.recentFailures) == 0:
		return api.Unknown
	}
	if !isFresh {
		return api.Unknown
	}
	return failing
}

// updateDiagnosis records when the diagnosis changes. For a busy, healthy origin it runs at most once in 10 ms: newView computes its own.
func (o *origin) updateDiagnosis(now instant) {
	if o.diagnosis == api.Healthy && now.Sub(o.diagnosisCheckedAt) < 10*time.Millisecond {
		return
	}
	o.diagnosisCheckedAt = now
	if diagnosis := o.computeDiagnosis(o.FailingCount, now); diagnosis != o.diagnosis {
		o.diagnosis, o.diagnosedAt = diagnosis, now
	}
}

func (o *origin) newView(now instant) api.Origin {
	v := api.Origin{
		Name: o.Name, Rate: o.limiter.Rate(o.Policy(), now), LastUsed: o.lastUsed.Time(),
		LatencyMS: api.Milliseconds(cmp.Or(o.Latency.For(false).Mean(), o.Latency.For(true).Mean())),
		LastHour:  api.SumBuckets(o.history.Minutes(now)), TwoDays: api.SumBuckets(o.history.Hours(now)),
		Shapes: o.signatures.ListActive(), Unmet: o.requirements.findUnmet(now),
	}
	v.Pairs, v.Healthy, v.Blocked = o.CountPairs(now)
	if v.Diagnosis = o.computeDiagnosis(v.Blocked, now); v.Diagnosis == o.diagnosis {
		v.Since = o.diagnosedAt.Time()
	} else {
		v.Since = max(o.diagnosedAt, o.lastUsed).Time()
	}
	for _, q := range o.queues {
		v.Queued += q.waiters.Len()
	}
	hold, until := o.describeHold(now)
	v.SetReason(hold, until.TimeIfFuture(now), len(o.recentFailures) > 0)
	return v
}
