package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Record is one stored pin of a session, keyed by User, Name and Origin.
// Origin is empty except for a routed origin, and under sticky_by_host.
type Record struct {
	api.SessionKey
	Origin  string              `json:"origin,omitempty"`
	Removed environment.Removal `json:"removed,omitempty"`

	Exit exit.ID `json:"exit"`
	// Generation rises by one with each repin.
	Generation uint32    `json:"generation"`
	Since      time.Time `json:"since"`
	// Unsettled marks a pin that the store has not committed yet.
	Unsettled bool `json:"unsettled,omitempty"`
	Source

	Created    time.Time     `json:"created"`
	LastUsed   time.Time     `json:"last_used"`
	Idle       time.Duration `json:"idle"`
	Home       string        `json:"home,omitempty"`
	Requests   uint64        `json:"requests,omitempty"`
	SoftBlocks int           `json:"soft_blocks,omitempty"`
	Demoted    bool          `json:"demoted,omitempty"`
	// Fled is set from a repin for soft blocks until the first success after it.
	Fled      bool           `json:"fled,omitempty"`
	Decisions []api.Decision `json:"decisions,omitempty"`
	// StatusChanged orders SoftBlocks, Demoted and Fled among nodes. Where a record lacks it, LastUsed does.
	StatusChanged time.Time `json:"status_changed,omitzero"`
}

// Source is where a pin's exit comes from.
type Source struct {
	// The client's choice of pool and country persists across repins.
	Pool      string `json:"pool"`
	PoolBound bool   `json:"pool_bound,omitempty"`
	Country   string `json:"country,omitempty"`
	// Gateway and Token generate an ephemeral exit again. Login identifies the gateway after a password change.
	Gateway exit.ID    `json:"gateway,omitempty"`
	Login   exit.Login `json:"login,omitempty"`
	Token   uint32     `json:"token,omitempty"`
}

// isSupersededBy reports whether r wins when nodes disagree: the later generation does, and within one the committed or else the older pin.
func (p *Pin) isSupersededBy(r *Record) bool {
	isOlder := cmp.Or(r.Since.Compare(p.since.Time()), cmp.Compare(r.Exit, p.exitID())) < 0
	return r.Generation > p.Generation || r.Generation == p.Generation && p.Exit != nil && (p.isUncommitted || isOlder)
}

func (p *Pin) newRecord() Record {
	s := p.Session
	return Record{
		SessionKey: s.key, Origin: p.origin, Exit: p.exitID(), Generation: p.Generation, Since: p.since.Time(), Unsettled: p.isUncommitted,
		Source: p.source, Created: s.created.Time(), LastUsed: s.lastUsed.Time(), Idle: s.idleTimeout, Home: s.home.name(), Requests: s.requestCount,
		SoftBlocks: p.softBlocks, Demoted: p.demoted, Fled: p.repinnedForBlock, Decisions: slices.Clone(s.decisions), StatusChanged: max(p.statusChangedAt, p.since).Time(),
	}
}

// TakeRecord is the record of a pin that has changed, if it still has an exit.
func (p *Pin) TakeRecord() (Record, bool) {
	changed := p.isUnsaved && p.Exit != nil
	p.isUnsaved = false
	return p.newRecord(), changed
}

// UncommittedRecord returns the pin's record if the store must commit it before use, or else nil.
func (p *Pin) UncommittedRecord() *Record {
	if !p.isUncommitted || !p.Session.table.env.Saving {
		return nil
	}
	return new(p.newRecord())
}

// Records returns the session's pins as they are stored.
func (s *Session) Records() (records []Record) {
	for _, p := range s.pins {
		if p.Exit != nil {
			records = append(records, p.newRecord())
		}
	}
	return records
}

// CommitPin applies the record that the store has committed for an uncommitted pin.
func (t *Table) CommitPin(r *Record) {
	p := t.sessions.Peek(r.SessionKey).findPin(r.Origin)
	switch {
	case p == nil || r.Generation < p.Generation || r.Generation == p.Generation && (p.Exit == nil || !p.isUncommitted):
		return
	case p.exitID() != r.Exit:
		p.applyRecord(r)
	default:
		p.Generation, p.since = r.Generation, outcome.At(r.Since)
	}
	p.isUncommitted = false
	p.markUnsaved()
}

// MergeRecord applies a record from a store or another node.
func (t *Table) MergeRecord(r *Record, now instant) {
	s, lastUsed := t.sessions.Peek(r.SessionKey), outcome.At(r.LastUsed)
	switch {
	case r.Removed == environment.Forgotten && s != nil:
		s.Drop(environment.Unrecorded)
		return
	case r.Removed != 0:
		return
	case s == nil && now.Sub(lastUsed) >= r.Idle:
		t.Changes.Remove(Record{SessionKey: r.SessionKey, Origin: r.Origin, Generation: r.Generation, Removed: environment.Evicted}, environment.Evicted)
		return
	case s == nil:
		s = t.addSession(r.SessionKey, now)
		if r.Requests > 1 {
			t.sessions.Use(r.SessionKey)
		}
	}
	p, newer := s.findPin(r.Origin), lastUsed > s.lastUsed
	if p == nil {
		p = s.getOrAddPin(r.Origin)
	}
	switch {
	case p.exitID() == r.Exit && p.Generation == r.Generation:
		if changed := outcome.At(cmp.Or(r.StatusChanged, r.LastUsed)); changed > p.statusChangedAt {
			p.softBlocks, p.demoted, p.repinnedForBlock, p.statusChangedAt = r.SoftBlocks, r.Demoted, r.Fled, changed
			newer = lastUsed >= s.lastUsed
		}
	case p.isSupersededBy(r):
		p.applyRecord(r)
	}
	s.created, s.requestCount = min(s.created, outcome.At(r.Created)), max(s.requestCount, r.Requests)
	s.home.restoreName(r.Home)
	if newer {
		s.lastUsed, s.idleTimeout, s.decisions = lastUsed, r.Idle, slices.Clone(r.Decisions)
	}
}

// applyRecord replaces the pin's exit and state by those of r.
func (p *Pin) applyRecord(r *Record) {
	p.setExit(p.Session.table.registry.GetOrAddExit(r.Exit))
	p.pinState = pinState{since: outcome.At(r.Since), softBlocks: r.SoftBlocks, firstBlockAt: outcome.At(r.LastUsed), demoted: r.Demoted, repinnedForBlock: r.Fled}
	p.source, p.statusChangedAt = r.Source, outcome.At(cmp.Or(r.StatusChanged, r.LastUsed))
	p.Generation, p.isUncommitted, p.requestCount, p.byteCount, p.previous, p.pendingBlock = r.Generation, r.Unsettled, 0, 0, nil, nil
}
