// Package metrics turns the engine's views into Prometheus metrics at scrape
// time, so that a request pays nothing for them.
package metrics

import (
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Every label value is reported from the start, so that rate() sees its first increase.
var (
	verdicts = []outcome.Verdict{outcome.Good, outcome.Neutral, outcome.Blocked, outcome.Throttled, outcome.Failed, outcome.ExitFailed}
	actions  = []api.Action{api.Keep, api.RetrySame, api.Repin, api.Demote}
	causes   = []api.RejectionCause{
		api.NoExit, api.QueueFull, api.TimedOut, api.OriginHeld, api.SessionHeld, api.BudgetSpent, api.UnknownPool, api.UnknownCountry,
	}
)

func (s *scrape) emitTotals(status *api.Status, isStateOK bool, diagnosisCounts map[api.Diagnosis]int) {
	s.emitCounter("requests", "Requests that clients made, those inside tunnels included.", float64(status.Counts.Requests))
	s.emitCounter("delivered", "Requests that got a response that was no failure.", float64(status.Counts.Delivered))
	s.emitCounter("unseen", "Requests in tunnels, whose status is not visible.", float64(status.Counts.Opaque))
	s.emitCounter("hedges", "Attempts started beside a slow one.", float64(status.Hedges))
	for _, verdict := range verdicts {
		s.emitCounter("attempts", "Attempts, by verdict.", float64(status.Verdicts[verdict]), "verdict", string(verdict))
	}
	for _, action := range actions {
		s.emitCounter("session_actions", "Actions taken for sessions.", float64(status.Actions[action]), "action", string(action))
	}
	for _, cause := range causes {
		s.emitCounter("refusals", "Requests for which no exit was available, by cause.", float64(status.Refusals[cause]), "cause", string(cause))
	}
	for _, diagnosis := range api.Diagnoses {
		s.emitGauge("origins", "Origins, by diagnosis.", float64(diagnosisCounts[diagnosis]), "diagnosis", string(diagnosis))
	}
	s.emitGauge("active_attempts", "Attempts in progress.", float64(status.Active))
	s.emitGauge("queued_requests", "Requests that wait for an exit.", float64(status.Queued))
	s.emitGauge("pairs", "Pairs in the matrix.", float64(status.Pairs))
	s.emitGauge("sessions", "Sessions that are kept.", float64(status.Sessions))
	s.emitGauge("nodes", "Nodes that share state, this one included.", float64(status.Nodes))
	s.emitFlag("network_down", "1 while nearly all exits fail at once.", status.NetworkDown)
	s.emitFlag("opaque_only", "1 while all traffic is tunnels, with no feedback.", status.OpaqueOnly)
	s.emitFlag("state_ok", "0 while state cannot be saved or shared.", isStateOK)
}

func (s *scrape) emitPool(p *api.Pool, u api.Usage, failingListCount int) {
	pool := []string{"pool", p.Name}
	for _, state := range api.ExitStates {
		s.emitGauge("exits", "Exits, by pool and state.", float64(p.States[state]), "pool", p.Name, "state", state.Label())
	}
	s.emitGauge("sources_failing", "Lists whose last read failed.", float64(failingListCount), pool...)
	if p.Budget != nil {
		s.emitGauge("pool_budget_bytes", "The pool's budget for one period; of several, the one with the largest share used.", float64(p.Budget.Bytes), pool...)
		s.emitGauge("pool_budget_used_bytes", "What the pool has used of its budget.", float64(p.Budget.Used), pool...)
	}
	s.emitCounter("pool_attempts", "Attempts through the pool.", float64(u.Requests), pool...)
	s.emitCounter("pool_delivered", "Requests that the pool delivered.", float64(u.Delivered), pool...)
	s.emitCounter("pool_unseen", "Requests through the pool whose status is not visible.", float64(u.Opaque), pool...)
	s.emitCounter("pool_blocked", "Attempts through the pool that an origin blocked.", float64(u.Blocked), pool...)
	for direction, bytes := range map[string]uint64{"sent": u.BytesSent, "received": u.BytesReceived} {
		s.emitCounter("pool_bytes", "Bytes through the pool.", float64(bytes), "pool", p.Name, "direction", direction)
	}
	s.emitCounter("pool_cost", "What the pool's traffic cost, at its price.", u.Cost, pool...)
	s.emitCounter("pool_blocked_cost", "What the pool's blocked attempts cost.", u.BlockedCost, pool...)
	s.emitCounter("pool_probes", "Block probes through the pool.", float64(u.Probes), pool...)
	s.emitCounter("pool_cache_hits", "Requests that the cache served in place of the pool.", float64(u.CacheHits), pool...)
	s.emitCounter("pool_assets_denied", "Requests that an assets deny rule kept off the pool.", float64(u.AssetsDenied), pool...)
	s.emitCounter("pool_saved_bytes", "Bytes that the pool did not have to carry.", float64(u.BytesSaved), pool...)
	s.emitCounter("pool_saved_cost", "What the saved bytes would have cost.", u.CostSaved, pool...)
}

func (s *scrape) emitOrigin(o *api.Origin) {
	origin := []string{"origin", o.Name}
	var recent api.Counts
	for _, minute := range o.Minutes {
		if time.Since(minute.Start) <= 5*time.Minute {
			recent.Add(minute.Counts)
		}
	}
	s.emitGauge("origin_recent_requests", "Requests to the origin in the last five minutes.", float64(recent.Requests), origin...)
	s.emitGauge("origin_recent_delivered", "Of those, the ones delivered.", float64(recent.Delivered), origin...)
	s.emitGauge("origin_recent_unseen", "Of those requests, the ones whose status is not visible.", float64(recent.Opaque), origin...)
	s.emitGauge("origin_recent_attempts", "Attempts on the origin in the last five minutes.", float64(recent.Attempts), origin...)
	s.emitGauge("origin_recent_blocked", "Of those, the ones blocked.", float64(recent.Blocked), origin...)
	s.emitGauge("origin_shapes", "Shapes of block that have been learned for the origin.", float64(len(o.Shapes)), origin...)
	s.emitGauge("origin_rate_limit", "The cap in force in requests a second, or 0.", o.Rate, origin...)
	s.emitGauge("origin_diagnosis", "1 for the origin's present diagnosis.", 1, "origin", o.Name, "diagnosis", string(o.Diagnosis))
	for state, count := range map[string]int{"proven": o.Healthy, "blocked": o.Blocked} {
		s.emitGauge("origin_pairs", "The origin's pairs whose last evidence was good (proven) or bad (blocked).", float64(count), "origin", o.Name, "state", state)
	}
}

func (s *scrape) emitCache(c cache.Status) {
	s.emitGauge("cache_entries", "Responses in the cache.", float64(c.Entries))
	s.emitGauge("cache_size_bytes", "Disk space that the cache takes.", float64(c.Size))
	s.emitGauge("cache_max_size_bytes", "The cache's max_size.", float64(c.MaxSize))
	s.emitCounter("cache_write_errors", "Responses that the cache failed to write.", float64(c.WriteErrors))
	for result, count := range map[string]uint64{"hit": c.Hits - c.Revalidated - c.Collapsed, "revalidated": c.Revalidated, "collapsed": c.Collapsed, "miss": c.Misses} {
		s.emitCounter("cache_requests", "Requests that the cache was consulted for, by result.", float64(count), "result", result)
	}
	for cause, count := range map[string]uint64{"evicted": c.Evicted, "purged": c.Purged, "damaged": c.Damaged} {
		s.emitCounter("cache_removals", "Entries that were removed from the cache, by cause.", float64(count), "cause", cause)
	}
}
