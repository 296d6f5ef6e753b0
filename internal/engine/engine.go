// Package engine decides which exit carries a request, and what a failure is attributed to.
// It does no I/O. Every exported method is safe for concurrent use.
//
// This package holds the lock, the queues and the timers, and composes the packages below it:
// balancer, ratelimit, session and similarity, which do not import each other.
package engine

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/engine/share"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/replicated"
)

// Limits bounds the engine's memory. A zero field takes its value from DefaultLimits.
type Limits struct{ Origins, Pairs, Sessions, Slots, Queue int }

// DefaultLimits are well above what real workloads need.
var DefaultLimits = Limits{Origins: 50_000, Pairs: 2_000_000, Sessions: 200_000, Slots: 100_000, Queue: 10_000}

// Config holds the injected dependencies. The zero value uses the system clock and a random
// seed. With the same seed, the same calls at the same times get the same decisions.
type Config struct {
	Clock  Clock
	Rand   rand.Source
	Limits Limits
	// OnDeliveredBlocks, if set, is called with the lock held when responses that an exit has delivered turn out to be blocks.
	OnDeliveredBlocks func(origin string, id exit.ID)
}

// Types of the packages below that appear in the engine's methods.
type (
	Request      = call.Request
	Rejection    = call.Rejection
	ProbeRequest = call.Probe
	Pool         = registry.Config
	Check        = registry.Check
	instant      = outcome.Instant
)

// ErrNotFound is wrapped by errors about an unknown exit, origin, session or slot.
var ErrNotFound = environment.ErrNotFound

// Engine holds all that has been learned. It outlives config reloads.
type Engine struct {
	clock Clock
	// Instants count from startedAt, so that they follow the monotonic clock.
	startedAt    time.Time
	startInstant instant
	urlSeed      maphash.Seed
	// registers has a lock of its own.
	registers replicated.Table
	// tickCount belongs to runMaintenance, which never overlaps itself.
	tickCount int

	// mu guards everything below and everything reachable from it, calls and leases included.
	// It is always released by a deferred call, so that a panic does not keep it.
	mu     sync.Mutex
	closed bool
	// latest is the last reading of the clock, at most a second old.
	latest instant
	ticker Timer
	// subscribers is replaced, never changed, so it can be read outside the lock.
	subscribers       []*func(api.Event)
	onDeliveredBlocks func(origin string, id exit.ID)
	pinStore          PinStore

	env      *environment.Environment
	usage    *usage.Table
	registry *registry.Registry
	pairs    *balancer.Table
	sessions *session.Table
	origins  *container.LRU[string, *origin]
	sticky   *container.LRU[stickyKey, *stickyWindow]
	// fairShares has an entry for each pool that a named user has drawn from.
	fairShares     map[string]*share.Limiter
	originChanges  environment.Changes[*origin, OriginRecord]
	queues         queues
	stats          stats
	connectLatency balancer.Latencies
	// newExitStalls is the fraction of overdue attempts on unverified exits that got no response.
	newExitStalls balancer.Ratio
	relayedErrors relayedErrors
	blockStreaks  map[exit.ID]blockStreak
}

const tickInterval, ticksPerSweep = time.Second, 600

// New returns an engine without pools.
func New(cfg Config) *Engine {
	if cfg.Clock == nil {
		cfg.Clock = systemClock{}
	}
	if cfg.Rand == nil {
		cfg.Rand = rand.NewPCG(rand.Uint64(), rand.Uint64())
	}
	limits, defaults, n := cfg.Limits, DefaultLimits, &environment.Environment{Rand: rand.New(cfg.Rand), NodeCount: 1, Defaults: policy.Default()}
	e := &Engine{
		clock: cfg.Clock, startedAt: cfg.Clock.Now(), urlSeed: maphash.MakeSeed(), env: n, usage: usage.NewTable(n),
		origins:       container.NewLRU[string, *origin](cmp.Or(limits.Origins, defaults.Origins)),
		sticky:        container.NewLRU[stickyKey, *stickyWindow](cmp.Or(limits.Slots, defaults.Slots)),
		blockStreaks:  map[exit.ID]blockStreak{},
		fairShares:    map[string]*share.Limiter{},
		originChanges: environment.Changes[*origin, OriginRecord]{Environment: n, IsRemoved: func(o *origin) bool { return o.IsDropped }},
	}
	e.startInstant, e.onDeliveredBlocks = outcome.At(e.startedAt), cfg.OnDeliveredBlocks
	e.stats.Status = api.Status{Verdicts: map[outcome.Verdict]uint64{}, Actions: map[api.Action]uint64{}, Refusals: map[api.RejectionCause]uint64{}}
	e.pairs = balancer.NewTable(n, cmp.Or(limits.Pairs, defaults.Pairs), e.evictOrigin)
	e.registry = registry.New(n, e.usage, e.pairs.OnExitRetired)
	e.sessions = session.NewTable(n, e.registry, cmp.Or(limits.Sessions, defaults.Sessions))
	e.queues = queues{engine: e, all: map[*queue]bool{}, limit: cmp.Or(limits.Queue, defaults.Queue)}
	e.queues.alarms.Due = func(q *queue) instant { return q.dueAt }
	e.withLock(func(instant) {
		e.ticker = e.clock.AfterFunc(tickInterval, e.runMaintenance)
		e.queues.timer = e.clock.AfterFunc(0, func() { e.withLock(e.queues.serveDue) })
	})
	return e
}

// Close stops the engine's timer and rejects the requests that are waiting.
func (e *Engine) Close() {
	e.applyChange(func(instant) {
		e.closed = true
		e.ticker.Stop()
	})
}

// SetNodes divides rate and max_concurrent among nodeCount nodes.
func (e *Engine) SetNodes(nodeCount int) {
	e.applyChange(func(instant) { e.env.NodeCount = max(nodeCount, 1) })
}

// SetPools replaces all pools. Pools that stay keep their exits, and exits their records.
func (e *Engine) SetPools(configs []Pool) {
	e.applyChange(func(now instant) { e.registry.SetPools(configs, now) })
}

// SetExits replaces the listed exits of a pool.
func (e *Engine) SetExits(poolName string, exits []exit.Exit) {
	list := registry.NewList(exits)
	e.applyChange(func(now instant) {
		if p := e.registry.Pool(poolName); p != nil {
			p.SetExits(list, now)
		}
	})
}

// SetUnread says whether one of a pool's lists has not been read since the start. Sessions do not leave the exits that it may hold.
func (e *Engine) SetUnread(poolName string, unread bool) {
	e.withLock(func(instant) {
		if p := e.registry.Pool(poolName); p != nil {
			p.HasUnreadList = unread
		}
	})
}

// Subscribe has notify called for each event, outside the engine's lock. notify must not block.
func (e *Engine) Subscribe(notify func(api.Event)) (cancel func()) {
	e.withLock(func(instant) { e.subscribers = append(slices.Clone(e.subscribers), &notify) })
	return func() {
		e.withLock(func(instant) {
			e.subscribers = slices.DeleteFunc(slices.Clone(e.subscribers), func(other *func(api.Event)) bool { return other == &notify })
		})
	}
}

// CheckWakeup fires when a health check has become due ahead of its time.
func (e *Engine) CheckWakeup() <-chan struct{} { return e.registry.HealthChecks.Wakeup() }

// DueChecks returns up to limit checks, each of which must be passed to ReportCheck.
// Call it about every 100 ms, and when CheckWakeup fires.
func (e *Engine) DueChecks(limit int) []Check {
	now := e.lock()
	defer e.unlock()
	return e.registry.HealthChecks.TakeDue(limit, now)
}

// CheckNow returns a check of one exit for the caller to run and report.
func (e *Engine) CheckNow(id exit.ID) (check Check, err error) {
	err = e.withExit(id, func(x *registry.Exit, now instant) { check = e.registry.HealthChecks.NewCheck(x, now) })
	return check, err
}

// ReportCheck records the result of a check.
func (e *Engine) ReportCheck(check Check, result outcome.CheckResult) {
	now := e.lock()
	defer e.unlock()
	if e.registry.HealthChecks.ReportResult(check, result, now) {
		e.queues.serveAll(now)
	}
}

func (e *Engine) runMaintenance() {
	if e.tickCount++; e.tickCount%ticksPerSweep == 0 {
		e.sweepExpired()
	}
	e.withLock(func(now instant) {
		if e.registry.ProcessTimers(now) {
			e.queues.serveAll(now)
		}
		if e.updateBudgets(now); !e.closed {
			e.ticker.Reset(tickInterval)
		}
	})
}

func (e *Engine) sweepExpired() {
	visitAll(e, e.sessions.All(), func(s *session.Session, now instant) { s.DropIfExpired(now) })
	visitAll(e, e.matchPairs("", ""), func(p *balancer.Pair, now instant) {
		if p != nil && p.IsExpired(now) {
			p.Drop(Evicted)
		}
	})
	visitAll(e, e.origins.Values(), e.sweepOrigin)
	e.withLock(func(instant) {
		maps.DeleteFunc(e.blockStreaks, func(id exit.ID, _ blockStreak) bool { return e.registry.Lookup(id) == nil })
		e.pairs.Groups.ForgetExits(func(x *registry.Exit) bool { return !x.InPool() && !e.pairs.HasPairs(x) })
	})
	visitAll(e, e.registry.Exits(), func(x *registry.Exit, now instant) {
		if !e.pairs.HasPairs(x) {
			e.registry.EvictIfStale(x, now)
		}
	})
}
