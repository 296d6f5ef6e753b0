// Package session pins named sessions to exits, and decides when one must move. The engine's lock guards it.
package session

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

type instant = outcome.Instant

// Table holds all sessions.
type Table struct {
	Changes    environment.Changes[*Pin, Record]
	Statistics Statistics

	env      *environment.Environment
	registry *registry.Registry
	sessions *container.LRU[api.SessionKey, *Session]
	// sweptAt is when DropExpired last ran.
	sweptAt instant
}

// NewTable returns a table of at most limit sessions.
func NewTable(env *environment.Environment, exits *registry.Registry, limit int) *Table {
	t := &Table{env: env, registry: exits, sessions: container.NewLRU[api.SessionKey, *Session](limit)}
	t.Changes = environment.Changes[*Pin, Record]{Environment: env, IsRemoved: func(p *Pin) bool { return !p.isUnsaved }}
	return t
}

// Len is the number of sessions.
func (t *Table) Len() int { return t.sessions.Len() }

// All yields the sessions, also those that have expired and are not swept yet.
func (t *Table) All() iter.Seq[*Session] { return t.sessions.Values() }

// FindSession returns a session that has not expired.
func (t *Table) FindSession(key api.SessionKey, now instant) (*Session, error) {
	if s := t.sessions.Peek(key); s != nil && !s.IsExpired(now) {
		return s, nil
	}
	return nil, fmt.Errorf("session %q: %w", key.Name, environment.ErrNotFound)
}

// AcquireSession returns a request's session and counts the request, which must Release it.
func (t *Table) AcquireSession(r *call.Request, now instant) *Session {
	key := api.SessionKey{User: r.User, Name: r.Session}
	s := t.sessions.Use(key)
	if s == nil || s.DropIfExpired(now) {
		s = t.addSession(key, now)
	}
	s.lastUsed, s.idleTimeout = now, r.Policy.SessionIdle
	s.requestCount++
	s.inFlight++
	// The home site is that of the pin which serves all origins.
	if !r.Routed {
		if s.home.incrementCount(getSite(r), allRequests); r.HasCredentials {
			s.home.incrementCount(getSite(r), credentialedRequests)
		}
	}
	return s
}

func (t *Table) addSession(key api.SessionKey, now instant) *Session {
	if t.sessions.IsFull() {
		if _, victim, ok := t.sessions.FindVictim(func(s *Session) bool { return s.inFlight == 0 }); ok {
			victim.Drop(environment.Evicted)
		}
	}
	hash := fnv.New32a()
	hash.Write([]byte(key.User + "\x00" + key.Name))
	s := &Session{table: t, key: api.SessionKey{User: strings.Clone(key.User), Name: strings.Clone(key.Name)}, keyHash: hash.Sum32(), created: now}
	t.sessions.Add(s.key, s)
	return s
}

// DropExpired frees the exits of sessions that have expired, ahead of the sweep. It does so once a second at most.
func (t *Table) DropExpired(now instant) {
	if now.Sub(t.sweptAt) >= time.Second {
		t.sweptAt = now
		for s := range t.All() {
			s.DropIfExpired(now)
		}
	}
}

func getSite(r *call.Request) string { return cmp.Or(r.Site, r.Origin) }

// Session is a name that a client has given to an account or a cart.
type Session struct {
	IsDropped bool

	table   *Table
	key     api.SessionKey
	keyHash uint32
	// pins has one pin, and one for each origin that is routed or sticky_by_host; the last used comes first.
	pins              []*Pin
	home              homeSites
	created, lastUsed instant
	idleTimeout       time.Duration
	requestCount      uint64
	inFlight          int
	decisions         []api.Decision
}

// IsExpired reports whether the session has been idle for session_idle.
func (s *Session) IsExpired(now instant) bool {
	return s.inFlight == 0 && now.Sub(s.lastUsed) >= s.idleTimeout
}

// Release counts the end of a request.
func (s *Session) Release() { s.inFlight-- }

// RecordSuccess counts a success for the choice of the home site.
func (s *Session) RecordSuccess(r *call.Request) { s.home.incrementCount(getSite(r), successes) }

// EditPins returns the pins for an operator to change. It updates lastUsed, since other nodes keep the later record.
func (s *Session) EditPins(now instant) []*Pin {
	s.lastUsed = now
	return s.pins
}

// DropIfExpired reports whether the session had expired, and is now dropped.
func (s *Session) DropIfExpired(now instant) bool {
	if s.IsExpired(now) {
		s.Drop(environment.Evicted)
	}
	return s.IsDropped
}

// Drop removes the session.
func (s *Session) Drop(removal environment.Removal) {
	s.truncatePins(0, removal)
	s.IsDropped = true
	s.table.sessions.Delete(s.key)
}

func (s *Session) truncatePins(length int, removal environment.Removal) {
	for _, p := range s.pins[length:] {
		s.table.Changes.Remove(Record{SessionKey: s.key, Origin: p.origin, Generation: p.Generation, Removed: removal}, removal)
		p.setExit(nil)
		p.isUnsaved = false
	}
	s.pins = s.pins[:length]
}

// getPinOrigin is the origin under which a request's pin is kept.
func getPinOrigin(r *call.Request) string {
	if r.Policy.StickyByHost || r.Routed {
		return r.Origin
	}
	return ""
}

// FindPin returns the pin that would carry a request, or nil. The session may be nil.
func (s *Session) FindPin(r *call.Request) *Pin { return s.findPin(getPinOrigin(r)) }

func (s *Session) findPin(origin string) *Pin {
	for i := 0; s != nil && i < len(s.pins); i++ {
		if s.pins[i].origin == origin {
			return s.pins[i]
		}
	}
	return nil
}

// UsePin returns the pin for a request, which has no exit yet if it is new. origin is a copy of r.Origin that it may keep.
func (s *Session) UsePin(r *call.Request, origin string) *Pin {
	p := s.getOrAddPin(getPinOrigin(r))
	p.lastPolicy, p.lastOrigin = r.Policy, origin
	return p
}

func (s *Session) getOrAddPin(origin string) *Pin {
	const maxPins = 256
	p := s.findPin(origin)
	if p == nil {
		p = &Pin{Session: s, origin: strings.Clone(origin), lastPolicy: s.table.env.Defaults}
	}
	s.pins = slices.Insert(slices.DeleteFunc(s.pins, func(other *Pin) bool { return other == p }), 0, p)
	s.truncatePins(min(len(s.pins), maxPins), environment.Evicted)
	return p
}

// Exits returns the exit of each pin that has one. The session may be nil.
func (s *Session) Exits() (exits []*registry.Exit) {
	for i := 0; s != nil && i < len(s.pins); i++ {
		if x := s.pins[i].Exit; x != nil {
			exits = append(exits, x)
		}
	}
	return exits
}

// ApplyConstraints sets r's country and pool to the session's earlier choice, where r names none.
func (s *Session) ApplyConstraints(r *call.Request) {
	p := s.FindPin(r)
	if p == nil {
		return
	}
	r.Country = cmp.Or(r.Country, p.source.Country)
	if p.source.PoolBound && !r.PoolBound && !r.Routed && (r.Pools == nil || slices.Contains(r.Pools, p.source.Pool)) {
		r.Pool, r.PoolBound = p.source.Pool, true
	}
}
