package engine

import (
	"iter"
	"maps"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// The iterators here take the lock for one batch at a time, yield in no stated order, and never hold the lock while yielding.

// Status returns the engine's totals.
func (e *Engine) Status() (s api.Status) {
	var pools []*registry.Pool
	e.withLock(func(now instant) {
		s, pools = e.stats.Status, e.registry.Pools()
		s.Origins, s.Pairs, s.Sessions, s.Queued, s.Nodes = e.origins.Len(), e.pairs.TriedCount, e.sessions.Len(), e.queues.waiting, e.env.NodeCount
		s.NetworkDown, s.OpaqueOnly = e.registry.IsNetworkDown(), e.stats.tunnelCount >= minOpaqueTunnels && !e.stats.sawResponse
		s.Verdicts, s.Actions, s.Refusals = maps.Clone(s.Verdicts), maps.Clone(s.Actions), maps.Clone(s.Refusals)
		s.Verdicts[outcome.Good], s.Pools = e.stats.goodCount, []api.Pool{}
		for _, p := range pools {
			s.Pools = append(s.Pools, p.View(now))
		}
	})
	visitAll(e, e.registry.Exits(), func(x *registry.Exit, _ instant) {
		if x.InPool() {
			s.Exits++
		}
		for i, p := range pools {
			if p.Contains(x) {
				s.Pools[i].Exits++
				s.Pools[i].States[x.State()]++
			}
		}
	})
	return s
}

// Exits yields the exits of all pools.
func (e *Engine) Exits() iter.Seq[api.Exit] {
	return convertEach(e, e.registry.Exits(), (*registry.Exit).View)
}

// Exit describes one exit.
func (e *Engine) Exit(id exit.ID) (v api.Exit, err error) {
	err = e.withExit(id, func(x *registry.Exit, now instant) { v, _ = x.View(now) })
	return v, err
}

// Origins yields the origins, without their details. It locks for one at a time, since a view counts the origin's pairs.
func (e *Engine) Origins() iter.Seq[api.Origin] {
	return func(yield func(api.Origin) bool) {
		for o := range convertEach(e, e.origins.Values(), keepItem) {
			var v api.Origin
			if e.withLock(func(now instant) { v = o.newView(now) }); !yield(v) {
				return
			}
		}
	}
}

// Origin describes one origin in full.
func (e *Engine) Origin(name string) (v api.Origin, err error) {
	var domains iter.Seq[api.Domain]
	err = e.withOrigin(name, func(o *origin, now instant) {
		v = o.newView(now)
		v.Minutes, v.Hours, v.Failures, domains = o.history.Minutes(now), o.history.Hours(now), slices.Clone(o.recentFailures), o.DomainViews(now)
		if limit, known := o.newLimitView(now); known {
			v.Limit = &limit
		}
	})
	if err == nil {
		v.FailureDomains = slices.Collect(convertEach(e, domains, keepItem))
	}
	return v, err
}

// Cells yields the pairs of an origin, of an exit, or of both. An empty filter matches all.
// An untried exit has a cell while its range is isolated.
func (e *Engine) Cells(name string, id exit.ID) iter.Seq[api.Cell] {
	type pairKey struct {
		origin *origin
		exit   *registry.Exit
	}
	keys := func(yield func(pairKey) bool) {
		for o := range e.matchOrigins(name) {
			exits := o.Exits(e.registry)
			if id != "" {
				exits = slices.Values([]*registry.Exit{e.registry.Lookup(id)})
			}
			for x := range exits {
				if !yield(pairKey{o, x}) {
					return
				}
			}
		}
	}
	return convertEach(e, keys, func(key pairKey, now instant) (cell api.Cell, exists bool) {
		if key.exit != nil {
			cell, exists = key.origin.Cell(key.exit, now)
			cell.Rate = key.origin.learnedRate(key.exit, now)
		}
		return cell, exists
	})
}

// IsBlocked reports whether a pair is ejected.
func (e *Engine) IsBlocked(name string, id exit.ID) (blocked bool) {
	err := e.withOrigin(name, func(o *origin, now instant) {
		p := o.FindPair(e.registry.Lookup(id))
		blocked = p != nil && p.IsEjected(now)
	})
	return err == nil && blocked
}

// BlockStreak returns for how many URLs in a row an exit has been blocked. It needs no attribution, which a pool of one exit never gets.
func (e *Engine) BlockStreak(id exit.ID) (count int) {
	e.withLock(func(instant) { count = e.blockStreaks[id].count })
	return count
}

// WAFGroups describes the groups of origins that block the same exits.
func (e *Engine) WAFGroups() (views []api.WAFGroup) {
	e.withLock(func(instant) { views = e.pairs.Groups.Views() })
	return views
}

// Recoveries returns the latest pairs that worked again after a block, oldest first.
func (e *Engine) Recoveries() (recoveries []api.Recovery) {
	e.withLock(func(instant) { recoveries = slices.Clone(e.pairs.Recoveries) })
	return recoveries
}

// Sessions yields the sessions.
func (e *Engine) Sessions() iter.Seq[api.Session] {
	return convertEach(e, e.sessions.All(), (*session.Session).View)
}

// Session describes one session.
func (e *Engine) Session(key api.SessionKey) (v api.Session, err error) {
	now := e.lock()
	defer e.unlock()
	s, err := e.sessions.FindSession(key, now)
	if err == nil {
		v, _ = s.View(now)
	}
	return v, err
}

// ReportAffinity returns the statistics that tell whether sessions keep their exits.
func (e *Engine) ReportAffinity() api.AffinityReport {
	var collector session.Statistics
	e.withLock(func(instant) { collector = e.sessions.Statistics })
	visitAll(e, e.sessions.All(), collector.AddSession)
	return collector.Report()
}

// Limits yields the limits that are known of an origin, or for "" of all.
func (e *Engine) Limits(name string) iter.Seq[api.Limit] {
	return convertEach(e, e.matchOrigins(name), (*origin).newLimitView)
}

// ReportUsage returns the rows of one dimension. They are read under one hold of the lock, so that they add up to the total.
func (e *Engine) ReportUsage(by usage.Dimension, filter usage.Filter) []usage.View {
	e.lock()
	defer e.unlock()
	return e.usage.ReportUsage(by, filter)
}
