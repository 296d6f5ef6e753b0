package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/source"
)

const (
	// maxTrackedOrigins bounds the origins with series of their own, as clients choose the names.
	maxTrackedOrigins = 50
	// An origin replaces a tracked one only if it is replacementFactor times as
	// busy, so that a crawl of many hosts does not create new series on each scrape.
	replacementFactor = 2
)

// Source is what one scrape reads.
type Source struct {
	Engine    *engine.Engine
	Lists     []source.Status
	Cache     cache.Status
	IsStateOK bool
}

// Collector is a prometheus.Collector. Caddy creates a registry for each
// config; one Collector in all of them keeps its counters monotonic.
type Collector struct {
	getSource func() *Source

	mu             sync.Mutex
	counters       map[string]counterSample
	trackedOrigins []string
}

// counterSample is a counter as the engine last returned it, and as it was reported.
type counterSample struct{ raw, reported float64 }

// New returns a collector that calls getSource at each scrape, and reports nothing if the result is nil.
func New(getSource func() *Source) *Collector { return &Collector{getSource: getSource} }

// Describe implements prometheus.Collector, by emitting every metric with zero values.
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	s := scrape{current: map[string]counterSample{}, send: func(m prometheus.Metric) { out <- m.Desc() }}
	s.emitTotals(new(api.Status), true, nil)
	s.emitPool(&api.Pool{Budget: new(api.Budget)}, api.Usage{}, 0)
	s.emitOrigin(new(api.Origin))
	s.emitCache(cache.Status{})
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	src := c.getSource()
	if src == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := scrape{c.counters, map[string]counterSample{}, func(m prometheus.Metric) { out <- m }}
	c.counters = s.current
	status, failingLists, usageByPool := src.Engine.Status(), map[string]int{}, map[string]api.Usage{}
	for _, list := range src.Lists {
		if list.Error != "" {
			failingLists[list.Pool]++
		}
	}
	for _, row := range src.Engine.ReportUsage(usage.ByPool, usage.Filter{}) {
		usageByPool[row.Name] = row.Usage
	}
	for _, p := range status.Pools {
		s.emitPool(&p, usageByPool[p.Name], failingLists[p.Name])
	}
	s.emitTotals(&status, src.IsStateOK, c.scanOrigins(src.Engine))
	for _, name := range c.trackedOrigins {
		if origin, err := src.Engine.Origin(name); err == nil {
			s.emitOrigin(&origin)
		}
	}
	s.emitCache(src.Cache)
}

// scanOrigins updates trackedOrigins, and counts all origins by diagnosis.
func (c *Collector) scanOrigins(e *engine.Engine) map[api.Diagnosis]int {
	diagnosisCounts, ranks := map[api.Diagnosis]int{}, map[string]uint64{}
	for origin := range e.Origins() {
		diagnosisCounts[origin.Diagnosis]++
		if origin.LastHour.Requests > 0 {
			ranks[origin.Name] = origin.LastHour.Requests
		}
	}
	for _, name := range c.trackedOrigins {
		if ranks[name] > 0 {
			ranks[name] = replacementFactor*ranks[name] + 1
		}
	}
	names := slices.SortedFunc(maps.Keys(ranks), func(a, b string) int { return cmp.Or(cmp.Compare(ranks[b], ranks[a]), cmp.Compare(a, b)) })
	c.trackedOrigins = slices.Clone(names[:min(len(names), maxTrackedOrigins)])
	return diagnosisCounts
}

// scrape emits samples. Its labels alternate between names and values.
type scrape struct {
	previous, current map[string]counterSample
	send              func(prometheus.Metric)
}

// emitCounter passes on only increases: the engine's counters can
// start again, and Prometheus takes any decrease for a restart from zero.
func (s *scrape) emitCounter(name, help string, raw float64, labels ...string) {
	key := name + "\x00" + strings.Join(labels, "\x00")
	last := s.previous[key]
	s.current[key] = counterSample{raw, last.reported + max(0, raw-last.raw)}
	s.emitSample(prometheus.CounterValue, name+"_total", help, s.current[key].reported, labels)
}

func (s *scrape) emitGauge(name, help string, value float64, labels ...string) {
	s.emitSample(prometheus.GaugeValue, name, help, value, labels)
}

func (s *scrape) emitFlag(name, help string, isSet bool) {
	value := 0.0
	if isSet {
		value = 1
	}
	s.emitGauge(name, help, value)
}

func (s *scrape) emitSample(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	var names, values []string
	for label := range slices.Chunk(labels, 2) {
		names, values = append(names, label[0]), append(values, label[1])
	}
	// A value that is not UTF-8 cannot be a label, and must not fail the whole scrape.
	if sample, err := prometheus.NewConstMetric(prometheus.NewDesc("exitvane_"+name, help, names, nil), kind, value, values...); err == nil {
		s.send(sample)
	}
}
