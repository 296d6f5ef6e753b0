package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Metric names a measure of a run. README.md defines each.
type Metric string

// The metrics that can be seen from outside a proxy.
const (
	Delivered      Metric = "delivered"
	Worst          Metric = "worst"
	FirstDelivered Metric = "first_delivered"
	Blocked        Metric = "blocked"
	Hits           Metric = "hits"
	Echo           Metric = "echo"
	Crowding       Metric = "crowding"
	Shunned        Metric = "shunned"
	ShunnedOpen    Metric = "shunned_open"
	Yield          Metric = "yield"
	Banned         Metric = "banned"
	BannedAtOnce   Metric = "banned_at_once"
	Paid           Metric = "paid"
	PagesPerSecond Metric = "pages_per_s"
	SteadyPages    Metric = "steady_per_s"
	P95            Metric = "p95_ms"
	FailureP50     Metric = "failure_p50_ms"
	NeedlessMoves  Metric = "needless_moves"
	FlaggedExits   Metric = "flagged_exits"
)

// The metrics that count the engine's events, which only fake time has.
const (
	CalledDown     Metric = "called_down"
	OriginsPaced   Metric = "origins_paced"
	PairsRested    Metric = "pairs_rested"
	RangesIsolated Metric = "ranges_isolated"
)

// IsEventCount reports whether the metric counts the engine's events.
func (f Metric) IsEventCount() bool {
	return f == CalledDown || f == OriginsPaced || f == PairsRested || f == RangesIsolated
}

// Metrics holds a run's measures, or the bounds on them.
type Metrics map[Metric]float64

// Names returns the metrics in the order in which they are shown.
func (f Metrics) Names() []Metric {
	names := slices.Sorted(maps.Keys(f))
	if i := slices.Index(names, Delivered); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, Delivered)
	}
	return names
}

func (f Metrics) String() string {
	var parts []string
	for _, name := range f.Names() {
		parts = append(parts, fmt.Sprintf("%s %6.2f", name, f[name]))
	}
	return strings.Join(parts, "  ")
}

// HasBound reports whether the scenario has a bound on a metric. Some are only measured then.
func (s *Scenario) HasBound(name Metric) bool {
	_, lower := s.AtLeast[name]
	_, upper := s.AtMost[name]
	return lower || upper
}

// FindViolations lists the bounds that a run has missed. One on a metric that the run does not have is missed too.
func (s *Scenario) FindViolations(f Metrics) (misses []string) {
	check := func(bounds Metrics, relation string, holds func(got, bound float64) bool) {
		for _, name := range bounds.Names() {
			if got, ok := f[name]; !ok {
				misses = append(misses, fmt.Sprintf("%s has no figure %s", s.Name, name))
			} else if !holds(got, bounds[name]) {
				misses = append(misses, fmt.Sprintf("%s %s %.2f %s %g", s.Name, name, got, relation, bounds[name]))
			}
		}
	}
	check(s.AtLeast, "<", func(got, bound float64) bool { return got >= bound })
	check(s.AtMost, ">", func(got, bound float64) bool { return got <= bound })
	return misses
}

// ComputeMetrics measures the run so far.
func (w *World) ComputeMetrics() Metrics {
	w.mu.Lock()
	defer w.mu.Unlock()
	f := Metrics{}
	w.measureDelivery(f)
	w.measureSpread(f)
	w.measureQuota(f)
	w.measureAccounts(f)
	return f
}

func toPercent(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

func (w *World) measureDelivery(f Metrics) {
	t := &w.counters
	counted := len(t.latencies) + len(t.failureLatencies)
	f[Delivered], f[Blocked], f[Worst] = toPercent(len(t.latencies), counted), toPercent(t.blocked, t.counted), 100
	for _, config := range t.byOrigin {
		if config.sent > 0 {
			f[Worst] = min(f[Worst], toPercent(config.delivered, config.sent))
		}
	}
	slices.Sort(t.latencies)
	f[P95] = float64(w.Timeout().Milliseconds()) // A failure counts as a timeout.
	if rank := counted * 95 / 100; rank < len(t.latencies) {
		f[P95] = 1000 * float64(t.latencies[rank])
	}
	if w.HasBound(FailureP50) {
		slices.Sort(t.failureLatencies)
		f[FailureP50] = 0
		if len(t.failureLatencies) > 0 {
			f[FailureP50] = 1000 * float64(t.failureLatencies[len(t.failureLatencies)/2])
		}
	}
	if w.HasBound(Hits) {
		f[Hits] = toPercent(t.hits, t.counted)
	}
	if w.Workers > 0 {
		f[PagesPerSecond] = float64(t.pages) / w.Seconds
	}
	if w.Warmup > 0 {
		f[SteadyPages] = float64(t.steadyPages) / (w.Seconds - w.Warmup)
	}
	if t.firstRequests.sent > 0 {
		f[FirstDelivered] = toPercent(t.firstRequests.delivered, t.firstRequests.sent)
	}
	if w.Exits.Paid > 0 {
		f[Paid] = toPercent(t.paid, t.counted)
	}
	if t.undeliverable > 0 {
		f[Echo] = float64(t.undeliverableHits) / float64(t.undeliverable)
	}
}

func (w *World) measureSpread(f Metrics) {
	for i, copies := range w.copies {
		config := &w.Origins[i]
		crowding, shunned := w.computeSpread(copies)
		if len(copies) == 1 {
			f[Crowding], f[Shunned] = max(f[Crowding], crowding), max(f[Shunned], shunned)
		}
		if w.HasBound(ShunnedOpen) && config.Banned == 0 && config.BannedSubnets == 0 && config.Suspicion[1] == 0 {
			f[ShunnedOpen] = max(f[ShunnedOpen], shunned)
		}
	}
}

// computeSpread returns the busiest exit's load on some sites over an even share among the
// usable exits, and the percentage of those that got less than half of theirs.
func (w *World) computeSpread(sites []*site) (crowding, shunned float64) {
	served, total := make([]int, len(w.exits)), 0
	for _, s := range sites {
		for e, v := range s.clients {
			served[e.ID] += v.servedCount
			total += v.servedCount
		}
	}
	usable := slices.DeleteFunc(slices.Clone(w.exits), func(e *Exit) bool {
		return !e.isWorking() || sites[0].waf.isBannedPermanently(e, w.Seconds)
	})
	few := 0
	for _, e := range usable {
		if 2*served[e.ID]*len(usable) < total {
			few++
		}
	}
	return float64(slices.Max(served)*len(usable)) / float64(max(total, 1)), toPercent(few, max(len(usable), 1))
}

// measureQuota evaluates the first site, if it has a quota.
func (w *World) measureQuota(f Metrics) {
	s := w.copies[0][0]
	if s.Quota == nil {
		return
	}
	meters, banned := map[*rateCounter]bool{}, 0
	for _, e := range w.Cheap.Exits {
		if e.Fault == Healthy && !s.waf.isBannedPermanently(e, w.Seconds) {
			meters[s.rateCounter(e)] = true
		}
	}
	for m := range meters {
		if m.everBanned {
			banned++
		}
	}
	f[Banned], f[BannedAtOnce] = toPercent(banned, len(meters)), toPercent(s.maxBannedCount, len(meters))
	f[Yield] = 100 * float64(w.counters.pages) / (float64(len(meters)) * s.Quota.computeCapacity(w.Seconds))
}

func (w *World) measureAccounts(f Metrics) {
	if w.Accounts == 0 {
		return
	}
	f[NeedlessMoves] = float64(w.counters.needlessMoves)
	for id, a := range w.accounts {
		if w.isFlagged(id) {
			f[FlaggedExits] = max(f[FlaggedExits], float64(len(a.exits)))
		}
	}
}
