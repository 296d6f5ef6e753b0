package usage

import (
	"cmp"
	"net/url"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/outcome"
)

const (
	// maxOrigins and maxExits bound the named rows. Past them, the smallest of evictionSample is evicted for each new one.
	maxOrigins, maxExits, evictionSample = 50_000, 150_000, 8
	// maxOriginsPerDay keeps a crawl of many origins from filling the memory and the state.
	maxOriginsPerDay = 200
	// retentionMonths allows a month to be compared with the same month a year before.
	retentionMonths = 13
	// maxBuffers bounds Table.buffers, and maxUnflushed the work of one flush.
	maxBuffers, maxUnflushed = 4096, 256
)

// Table holds all counters. The engine's lock guards it.
type Table struct {
	changes  environment.Changes[*counter, Record]
	counters map[Dimension]map[string]*counter
	// buffers has one for each recent Key. lastBuffer is the latest, since a comparison costs less than a hash.
	buffers    map[Key]*buffer
	lastBuffer *buffer
	unflushed  []*buffer

	// date is the current day in UTC, which lies in spans, one for each of periods. Days before oldestDate are evicted.
	date, oldestDate string
	spans            [len(periods)]struct{ start, end outcome.Instant }
	// originsByDate counts the counters of ByDay.
	originsByDate map[string]int
}

type counter struct {
	isUnsaved, isEvicted bool
	// shared is the part of total that other nodes know of.
	total, shared api.Usage
	by            Dimension
	name          string
	// budget is nil unless the dimension is one of budgets.
	budget *budgetState
}

// A buffer accumulates the traffic of one Key, without its Exit, until the counters are read.
type buffer struct {
	key         Key
	pending     api.Usage
	isUnflushed bool
	// The counters for key on date. rows starts with the origin's.
	date    string
	rows    []*counter
	budgets [len(periods)]*counter
}

// Handle is a Key whose counters have been looked up. It stays valid indefinitely.
type Handle struct {
	buffer *buffer
	exit   *counter
}

// NewTable returns an empty table.
func NewTable(env *environment.Environment) *Table {
	return &Table{
		changes:  environment.Changes[*counter, Record]{Environment: env, IsRemoved: func(c *counter) bool { return c.isEvicted }},
		counters: map[Dimension]map[string]*counter{}, buffers: map[Key]*buffer{}, originsByDate: map[string]int{},
	}
}

// OpenHandle returns the handle for key.
func (t *Table) OpenHandle(key Key) Handle {
	exit := t.ensureCounter(ByExit, key.Exit)
	if key.Exit = ""; t.lastBuffer == nil || t.lastBuffer.key != key {
		t.lastBuffer = t.buffers[key]
	}
	if t.lastBuffer == nil {
		if len(t.buffers) >= maxBuffers {
			clear(t.buffers)
		}
		key.Origin = strings.Clone(key.Origin) // It may be part of a larger string.
		t.lastBuffer = &buffer{key: key}
		t.buffers[key] = t.lastBuffer
	}
	return Handle{t.lastBuffer, exit}
}

// AddUsage counts traffic in every dimension and against the pool's budgets.
func (t *Table) AddUsage(h Handle, u *api.Usage, now outcome.Instant) {
	if now >= t.spans[0].end || len(t.unflushed) >= maxUnflushed {
		t.advanceTo(now)
	}
	if h.exit.isEvicted {
		h.exit = t.ensureCounter(ByExit, h.exit.name)
	}
	t.addToCounter(h.exit, u)
	if h.buffer.pending.Add(u); !h.buffer.isUnflushed {
		h.buffer.isUnflushed, t.unflushed = true, append(t.unflushed, h.buffer)
	}
}

// RetractRequests reclassifies delivered and opaque requests. It retracts the same
// amount in every dimension, which is at most what each counter of h has.
func (t *Table) RetractRequests(h Handle, amount api.Counts, now outcome.Instant) {
	t.advanceTo(now)
	t.resolveCounters(h.buffer)
	for _, c := range append([]*counter{t.ensureCounter(ByExit, h.exit.name)}, h.buffer.rows...) {
		available := c.total.ApplyRetractions()
		amount.Delivered, amount.Opaque = min(amount.Delivered, available.Delivered), min(amount.Opaque, available.Opaque)
	}
	t.AddUsage(h, &api.Usage{RetractedDelivered: amount.Delivered, RetractedOpaque: amount.Opaque}, now)
}

func (t *Table) addToCounter(c *counter, u *api.Usage) {
	c.total.Add(u)
	t.changes.MarkChanged(c, &c.isUnsaved)
}

// flushBuffers adds the pending traffic to the counters.
func (t *Table) flushBuffers() {
	for _, b := range t.unflushed {
		t.resolveCounters(b)
		for _, c := range b.rows {
			t.addToCounter(c, &b.pending)
		}
		for i, c := range b.budgets {
			t.chargeBudget(c, i, b.pending.Bytes())
		}
		b.pending, b.isUnflushed = api.Usage{}, false
	}
	t.unflushed = t.unflushed[:0]
}

// resolveCounters looks up b's counters, unless they are still current.
func (t *Table) resolveCounters(b *buffer) {
	if b.date == t.date && !b.rows[0].isEvicted {
		return
	}
	key, cohort := b.key, cmp.Or(b.key.Cohort, None)
	dayName := dayKey{t.date, key.Pool, key.Origin, key.User}.String()
	if t.counters[ByDay][dayName] == nil && t.originsByDate[t.date] >= maxOriginsPerDay {
		dayName = dayKey{t.date, key.Pool, Other, key.User}.String()
	}
	b.date, b.budgets, b.rows = t.date, t.ensurePoolBudgets(key.Pool), []*counter{
		t.ensureCounter(ByOrigin, key.Origin), t.ensureCounter(ByPool, key.Pool), t.ensureCounter(ByCohort, cohort),
		t.ensureCounter(ByDay, dayName), t.ensureCounter(byCohortDay, dayKey{t.date, key.Pool, url.PathEscape(cohort), key.User}.String()),
	}
	if key.User != "" {
		b.rows = append(b.rows, t.ensureCounter(ByUser, key.User))
	}
}

// advanceTo flushes the buffers. If now is in a later day, it starts that day and evicts those past their retention.
func (t *Table) advanceTo(now outcome.Instant) {
	if t.flushBuffers(); now < t.spans[0].end {
		return
	}
	for i, period := range periods {
		t.spans[i].start, t.spans[i].end = period.Span(now)
	}
	t.date, t.oldestDate = now.Time().Format(time.DateOnly), now.Time().AddDate(0, -retentionMonths, 0).Format(time.DateOnly)
	for _, by := range []Dimension{ByDay, byCohortDay} {
		for _, c := range t.counters[by] {
			t.evictIfExpired(c)
		}
	}
}

func (t *Table) evictIfExpired(c *counter) {
	if (c.by == ByDay || c.by == byCohortDay) && c.name < t.oldestDate {
		t.evictCounter(c)
	}
}

func (t *Table) ensureCounter(by Dimension, name string) *counter {
	counters := t.counters[by]
	if c := counters[name]; c != nil {
		return c
	}
	c := &counter{by: by, name: strings.Clone(name)}
	switch {
	case by == ByOrigin && len(counters) >= maxOrigins, by == ByExit && len(counters) >= maxExits:
		t.evictCounter(sampleSmallest(counters))
	case by == ByDay:
		t.originsByDate[parseDayKey(c.name).date]++
	case by == byUserBudget, by == byPoolBudget:
		c.budget = &budgetState{lastEvents: map[uint64]api.EventKind{}}
	}
	if counters == nil {
		t.counters[by] = map[string]*counter{}
	}
	t.counters[by][c.name] = c
	return c
}

// sampleSmallest relies on map iteration starting at a random position.
func sampleSmallest(counters map[string]*counter) (smallest *counter) {
	remaining := evictionSample
	for _, c := range counters {
		if smallest == nil || c.total.Bytes() < smallest.total.Bytes() {
			smallest = c
		}
		if remaining--; remaining == 0 {
			break
		}
	}
	return smallest
}

func (t *Table) evictCounter(c *counter) {
	c.isEvicted = true
	delete(t.counters[c.by], c.name)
	t.changes.Remove(Record{By: c.by, Name: c.name, Removed: environment.Evicted}, environment.Evicted)
}
