package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/exit"
)

func (e *Engine) raiseManual(event api.Event, action string, now instant) {
	event.Kind, event.Reason = api.Manual, action+" by an operator"
	e.env.RaiseEvent(event, now)
}

// releaseExit ends the ejection, pause and bans of x on the origin, and returns 1 if that changed the pair's state.
func (o *origin) releaseExit(x *registry.Exit, now instant) (pairCount int) {
	if o.limiter.ReleaseExit(newLimiterExit(x)); o.ReleaseExit(x, now) {
		return 1
	}
	return 0
}

// ReleaseExit ends the ejection of an exit and of its pairs. The evidence stays.
func (e *Engine) ReleaseExit(id exit.ID) (released api.Released, err error) {
	var x *registry.Exit
	if err = e.withExit(id, func(found *registry.Exit, now instant) {
		x, released.Exit = found, !found.IsHealthy()
		x.EndEjection("", now)
		e.raiseManual(api.Event{Exit: id}, "released", now)
	}); err != nil {
		return released, err
	}
	visitAll(e, e.origins.Values(), func(o *origin, now instant) {
		if o.releaseExit(x, now) > 0 {
			released.Pairs++
			e.markOriginChanged(o, now)
		}
	})
	e.withLock(e.queues.serveAll)
	return released, nil
}

// ReleasePair ends one pair's ejection, exempts it from its range's isolation, and reports whether that changed it. The evidence stays.
func (e *Engine) ReleasePair(name string, id exit.ID) (changed bool, err error) {
	var exitErr error
	err = e.withOrigin(name, func(o *origin, now instant) {
		var x *registry.Exit
		if x, exitErr = e.registry.FindInPool(id); exitErr == nil && o.releaseExit(x, now) > 0 {
			changed = true
			e.raiseManual(api.Event{Origin: name, Exit: id}, "released", now)
			e.markOriginChanged(o, now)
		}
	})
	return changed, cmp.Or(err, exitErr)
}

// ReleaseOrigin ends an origin's ejections, pauses and isolations, and closes its breaker. The evidence and the learned limits stay.
func (e *Engine) ReleaseOrigin(name string) (released api.Released, err error) {
	var o *origin
	if err = e.withOrigin(name, func(found *origin, _ instant) { o = found }); err != nil {
		return released, err
	}
	visitAll(e, o.Exits(e.registry), func(x *registry.Exit, now instant) { released.Pairs += o.releaseExit(x, now) })
	e.applyChange(func(now instant) {
		released.Ranges, released.Breaker = o.EndIsolations(now), o.Breaker.IsOpen()
		o.exhausted, o.Breaker, o.slowStartLimit = false, balancer.Breaker{}, 0
		o.limiter.Release(now)
		e.raiseManual(api.Event{Origin: name}, "released", now)
		e.markOriginChanged(o, now)
	})
	return released, nil
}

// ForgetLimit forgets the limits that were learned for an origin, and reports whether there were any.
func (e *Engine) ForgetLimit(name string) (changed bool, err error) {
	err = e.withOrigin(name, func(o *origin, now instant) {
		if changed = o.limiter.Forget(now); changed {
			e.raiseManual(api.Event{Origin: name}, "learned limits forgotten", now)
			e.markOriginChanged(o, now)
		}
	})
	return changed, err
}

// SetDisabled takes an exit out of use until further notice, or puts it back, and reports whether that changed it.
func (e *Engine) SetDisabled(id exit.ID, disabled bool) (changed bool, err error) {
	err = e.withExit(id, func(x *registry.Exit, now instant) {
		changed = x.IsDisabled != disabled
		x.SetDisabled(disabled, now)
		e.raiseManual(api.Event{Exit: id}, map[bool]string{true: "disabled", false: "enabled"}[disabled], now)
		e.queues.serveAll(now)
	})
	return changed, err
}

// PauseOrigin delays an origin's traffic for duration; 0 resumes it. An origin can be paused before it is known.
func (e *Engine) PauseOrigin(name string, duration time.Duration) error {
	if duration > 0 {
		e.withLock(func(instant) { e.useOrigin(name) })
	}
	return e.withOrigin(name, func(o *origin, now instant) {
		o.pausedUntil, o.switchedAt, o.slowStartLimit = 0, now, initialSlowStartLimit+1
		action := "resumed"
		if duration > 0 {
			o.pausedUntil, action = now.Add(duration), "paused for "+api.FormatDuration(duration)
		}
		e.raiseManual(api.Event{Origin: name, Until: o.pausedUntil.Time()}, action, now)
		e.markOriginChanged(o, now)
	})
}

// ForgetPairs deletes the pairs of an origin, of an exit, or of both, and returns how many had evidence.
// An empty filter matches all. An origin that loses all its pairs is learned again as if it were new.
func (e *Engine) ForgetPairs(name string, id exit.ID) (cellCount int) {
	cellCount = e.dropPairs(name, id)
	e.applyChange(func(now instant) {
		e.raiseManual(api.Event{Origin: name, Exit: id}, english.Plural(cellCount, "cell", "")+" forgotten", now)
	})
	return cellCount
}

func (e *Engine) dropPairs(name string, id exit.ID) (cellCount int) {
	visitAll(e, e.matchPairs(name, id), func(p *balancer.Pair, _ instant) {
		if p == nil {
			return
		}
		if !p.IsUntried() {
			cellCount++
		}
		if o := e.origins.Peek(p.Origin.Name); o != nil {
			o.signatures.RemoveExit(p.Exit.ID())
			o.limiter.ReleaseExit(newLimiterExit(p.Exit))
		}
		p.Drop(Forgotten)
	})
	visitAll(e, e.matchOrigins(name), func(o *origin, now instant) {
		if id == "" || o.PairCount() == 0 {
			o.signatures.ForgetAll(now.Time())
			o.Reset(now)
			o.limiter.Release(now)
			o.limiter.Forget(now)
			o.exhausted, o.recentFailures, o.retryResults, o.slowStartLimit = false, nil, balancer.Ratio{}, 0
			e.markOriginChanged(o, now)
		}
	})
	if name == "" {
		e.withLock(func(instant) {
			e.pairs.Groups.ForgetExits(func(x *registry.Exit) bool { return id == "" || x.ID() == id })
		})
	}
	return cellCount
}

// ResetRotatedExit starts a new record for an exit that has been given a new address.
func (e *Engine) ResetRotatedExit(id exit.ID) error {
	e.dropPairs("", id)
	return e.withExit(id, func(x *registry.Exit, now instant) {
		x.EndEjection("", now)
		e.registry.HealthChecks.ScheduleCheck(x, now)
		delete(e.blockStreaks, id)
		e.env.RaiseEvent(api.Event{Kind: api.ExitRotated, Exit: id, Reason: "it has a new address"}, now)
		e.queues.serveAll(now)
	})
}

// RepinSession moves a session to another exit. A pin that has nowhere to go stays as it is.
func (e *Engine) RepinSession(key api.SessionKey) error {
	moved := false
	err := e.changeSession(key, func(s *session.Session, now instant) {
		for _, p := range s.EditPins(now) {
			c := &Call{Request: p.LastRequest(), dryRun: true}
			if e.startCall(c, e.useOrigin(c.Origin), now); e.prepareCall(c, now).IsBlocking() {
				continue
			}
			next, _ := e.selectPin(c, balancer.Placement{Previous: p.Exit}, now)
			if next.Gateway == nil && (next.Exit == nil || next.Exit == p.Exit || !next.Exit.IsUsable()) {
				continue
			}
			if p.Exit != nil {
				p.UnbindExit(session.Resolution{Action: api.Repin, Reason: "repinned by an operator"}, now)
			}
			e.assignPin(c, p, now)
			moved = true
		}
	})
	if err == nil && !moved {
		return fmt.Errorf("session %q stays where it is: its pool has no other exit that it could use now", key.Name)
	}
	return err
}

// RestoreSession lifts a session's demotion and its delays.
func (e *Engine) RestoreSession(key api.SessionKey) error {
	return e.changeSession(key, func(s *session.Session, now instant) {
		for _, p := range s.EditPins(now) {
			p.ClearDemotion(now)
		}
	})
}

// DeleteSession forgets a session. Its next request starts afresh.
func (e *Engine) DeleteSession(key api.SessionKey) error {
	return e.changeSession(key, func(s *session.Session, now instant) {
		s.Drop(Forgotten)
		e.raiseManual(api.Event{User: key.User, Session: key.Name}, "deleted", now)
	})
}

func (e *Engine) changeSession(key api.SessionKey, change func(*session.Session, instant)) (err error) {
	e.applyChange(func(now instant) {
		var s *session.Session
		if s, err = e.sessions.FindSession(key, now); err == nil {
			change(s, now)
		}
	})
	return err
}
