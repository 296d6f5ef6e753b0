package engine

import (
	"strings"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/policy"
)

// A stickyWindow keeps rotating traffic on one exit: a run under max_session_requests, or a slot that the client has named.
type stickyWindow struct {
	exit         *registry.Exit
	policy       *policy.Policy
	since        instant
	requestCount int
	byteCount    int64
}

type stickyKey struct{ user, slot, origin, pool, country string }

func newStickyKey(r *Request) stickyKey {
	if r.Slot != "" { // Feedback finds a slot by its name and origin alone.
		return stickyKey{user: r.User, slot: r.Slot, origin: r.Origin}
	}
	key := stickyKey{user: r.User, pool: r.Pool, country: r.Country}
	if r.Policy.StickyByHost {
		key.origin = r.Origin
	}
	return key
}

func (c *Call) isSticky() bool {
	return (c.Slot != "" || c.Policy.MaxSessionRequests > 1) && c.Probe == nil
}

// findSet returns the candidate set in which the window continues for c, or nil if it has ended.
func (w *stickyWindow) findSet(c *Call, now instant) *balancer.CandidateSet {
	if w == nil {
		return nil
	}
	pol, x, isSlot, p := c.Policy, w.exit, c.Slot != "", c.origin.FindPair(w.exit)
	// A slot outlasts failures, unless the breaker is open: its requests may be the only ones that can probe another exit.
	isDown := c.origin.Breaker.IsOpen()
	switch {
	case !x.IsUsable() || c.progress.IsExcluded(x) || now.Sub(w.since) >= pol.MaxSessionAge || c.origin.IsolatedUntil(x, now) != 0,
		!isSlot && (w.requestCount >= pol.MaxSessionRequests || w.byteCount >= pol.MaxSessionBytes),
		p == nil && isDown, // Its failures were attributed to the outage, so it has no pair.
		p != nil && (p.Until > now || (!isSlot || isDown) && p.LastFailure >= w.since || p.IsFailing() && p.LastPick < w.since):
		return nil
	}
	for _, set := range c.sets {
		if set.Subset.Matches(x) {
			return set
		}
		// A run on a fallback ends as soon as an earlier pool has an exit again.
		if !isSlot && len(set.ListUpcoming(nil, 1)) > 0 {
			return nil
		}
	}
	return nil
}

// selectSticky returns the exit of the call's window, and reports whether that decides. A slot waits for its exit.
// Any other request overflows to another exit, and the window continues.
func (e *Engine) selectSticky(c *Call, q *balancer.Query, now instant) (balancer.Choice, bool) {
	w := e.sticky.Peek(newStickyKey(&c.Request))
	set := w.findSet(c, now)
	if set == nil {
		if w != nil {
			q.Avoid = w.exit
		}
		return balancer.Choice{}, false
	}
	choice := c.origin.PickExit(q, w.exit, api.PickSticky, now)
	return choice, choice.Exit != nil || c.Slot != "" && choice.ShouldWait()
}

// commitSticky counts an attempt in its window, which it starts if the last has ended. It returns nil for an attempt outside any.
func (e *Engine) commitSticky(c *Call, choice *balancer.Choice, now instant) *stickyWindow {
	key := newStickyKey(&c.Request)
	w := e.sticky.Use(key)
	if w == nil {
		if e.sticky.IsFull() {
			victim, _, _ := e.sticky.FindVictim(func(*stickyWindow) bool { return true })
			e.sticky.Delete(victim)
		}
		w = &stickyWindow{exit: choice.Exit, since: now}
		key.slot, key.origin = strings.Clone(key.slot), strings.Clone(key.origin)
		e.sticky.Add(key, w)
	} else if choice.Reason != api.PickSticky {
		if w.exit != choice.Exit && w.findSet(c, now) != nil {
			return nil
		}
		*w = stickyWindow{exit: choice.Exit, since: now}
	}
	w.requestCount, w.policy = w.requestCount+1, c.Policy
	return w
}
