package session

import (
	"cmp"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
)

// View describes the session, unless it has expired.
func (s *Session) View(now instant) (api.Session, bool) {
	v := api.Session{
		SessionKey: s.key, Home: s.home.name(), Requests: s.requestCount, Pins: []api.Pin{},
		Created: s.created.Time(), LastUsed: s.lastUsed.Time(), Decisions: append([]api.Decision{}, s.decisions...),
	}
	for _, p := range s.pins {
		v.Demoted, v.SoftBlocks = v.Demoted || p.isDemoted(now), max(v.SoftBlocks, p.softBlocks)
		if v.Repins += max(0, int(p.Generation)-1); p.Exit == nil {
			continue
		}
		var delayEnd instant
		for _, delay := range p.delays {
			delayEnd = max(delayEnd, delay.until)
		}
		v.Exit, v.Pins = cmp.Or(v.Exit, p.Exit.ID()), append(v.Pins, api.Pin{
			Origin: p.origin, Exit: p.Exit.ID(), Pool: p.source.Pool, Country: p.Exit.Country,
			Since: p.since.Time(), Expires: p.Exit.ExpiresAt.Time(), HeldUntil: delayEnd.TimeIfFuture(now),
		})
	}
	return v, !s.IsExpired(now)
}

// ExplainState adds the pin's state to the explanation of a request that it would carry.
func (p *Pin) ExplainState(x *api.Explanation, maxSoftBlocks int, now instant) {
	x.SetPin(p.Exit.ID(), now.Sub(p.since), p.NotBefore(x.Origin).Sub(now), p.softBlocks, maxSoftBlocks, p.isDemoted(now))
}

// logDecision appends to the session's decision log. Consecutive equal KEEPs or DEMOTEs are one entry.
func (p *Pin) logDecision(r Resolution, now instant) {
	const maxDecisions, minRecentDecisions = 12, 4
	log, d := p.Session.decisions, api.Decision{Time: now.Time(), Action: r.Action, Reason: r.Reason, Exit: p.exitID(), Origin: p.lastOrigin}
	if r.Action == api.Repin {
		d.From = d.Exit
	} else if last := len(log) - 1; last >= 0 && r.Action != api.RetrySame && log[last].Reason == r.Reason {
		log = log[:last]
	}
	if log = append(log, d); len(log) > maxDecisions {
		// The oldest entry that is no repin is evicted, unless it is among the most recent.
		i := max(0, slices.IndexFunc(log[:len(log)-minRecentDecisions], func(d api.Decision) bool { return d.Action != api.Repin }))
		log = slices.Delete(log, i, i+1)
	}
	p.Session.decisions = log
}

// logRepinTarget adds the new exit to the entry of the repin from the previous one.
func (p *Pin) logRepinTarget() {
	for i, d := range slices.Backward(p.Session.decisions) {
		if p.previous != nil && d.From == p.previous.ID() && d.To == "" {
			p.Session.decisions[i].To = p.Exit.ID()
			return
		}
	}
}
