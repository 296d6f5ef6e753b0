// Package source keeps the engine's pools filled from files, URLs and inline lines.
package source

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/source/geoip"
)

// firstFetchTimeout is how long a URL that neither responds nor fails may delay the rest of its pool.
const firstFetchTimeout = 10 * time.Second

// Spec says where one pool's listed exits come from.
type Spec struct {
	Name    string
	Sources []Source
	// Inline exits come from list.ParseLine.
	Inline []exit.Exit
}

// Config describes a Manager. Geo may be nil.
type Config struct {
	Spec
	Registry *Registry
	Geo      *geoip.DB
	Log      *zap.Logger
}

// Sink takes a pool's exits. *engine.Engine is one.
type Sink interface {
	SetExits(pool string, exits []exit.Exit)
	SetUnread(pool string, unread bool)
}

// Registry links the managers of successive configs, so that the last good lists outlast a reload. The zero value is empty.
type Registry struct {
	// mu guards all managers and watchers. It is held during calls of a Sink, so that an old config's late list never overwrites a new config's.
	mu sync.Mutex
	// running holds the started managers, oldest first.
	running []*Manager
}

// findActive returns the manager that publishes a pool: the newest, or nil. The caller holds mu.
func (r *Registry) findActive(pool string) *Manager {
	for _, m := range slices.Backward(r.running) {
		if m.config.Name == pool {
			return m
		}
	}
	return nil
}

// findLastGoodState returns a running config's state of s, in any pool, since pools can be renamed. The headers must match too,
// as one URL may serve several accounts, unless pool has that URL only once: then its token has been changed.
func (r *Registry) findLastGoodState(pool string, s Source) sourceState {
	r.mu.Lock()
	defer r.mu.Unlock()
	var inPool []sourceState
	for _, m := range slices.Backward(r.running) {
		for _, w := range m.watchers {
			switch {
			case w.Location != s.Location || w.list == nil:
			case maps.EqualFunc(w.Header, s.Header, slices.Equal):
				return w.sourceState
			case m == r.findActive(pool):
				inPool = append(inPool, w.sourceState)
			}
		}
	}
	if len(inPool) != 1 {
		return sourceState{}
	}
	return inPool[0]
}

// Manager follows the sources of one pool in one config.
type Manager struct {
	config   Config
	watchers []*watcher
	// ctx ends with Stop.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	// mu is the registry's, and guards the fields below.
	mu                 *sync.Mutex
	sink               Sink
	firstFetchTimedOut bool
	// added holds the exits from the admin API, and addedStatus describes them.
	added       []exit.Exit
	addedStatus Status
	// published is what the sink has, or nil if that is not known.
	published []exit.Exit
}

// NewManager reads the files, for Provision. It fetches no URL, starts nothing and
// changes nothing. An unusable file is an error unless the registry has its last good list.
func NewManager(config Config) (*Manager, error) {
	config.Log = config.Log.With(zap.String("pool", config.Name))
	m := &Manager{config: config, mu: &config.Registry.mu}
	for _, source := range config.Sources {
		w, err := newWatcher(m, source)
		if err != nil {
			return nil, err
		}
		m.watchers = append(m.watchers, w)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m, nil
}

// Start hands the lists to sink and follows their sources. Call it after Engine.SetPools. It does not wait
// for URLs. The pool's older manager stops publishing, and takes over again if this one stops first.
func (m *Manager) Start(sink Sink) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sink, m.config.Registry.running = sink, append(m.config.Registry.running, m)
	m.publishExits()
	for _, w := range m.watchers {
		m.wg.Go(func() { w.watchSource(m.ctx) })
	}
	timer := time.AfterFunc(firstFetchTimeout, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.firstFetchTimedOut = true; m.published == nil {
			m.publishExits()
		}
	})
	context.AfterFunc(m.ctx, func() { timer.Stop() })
}

// Stop ends what Start began. It may be called twice, or without Start.
func (m *Manager) Stop() {
	m.cancel()
	m.wg.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.config.Registry
	wasActive := r.findActive(m.config.Name) == m
	r.running = slices.DeleteFunc(r.running, func(other *Manager) bool { return other == m })
	if successor := r.findActive(m.config.Name); wasActive && successor != nil {
		successor.published = nil
		successor.publishExits()
	}
}

// Status describes each file and URL, and the added exits if there are any.
func (m *Manager) Status() (statuses []Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, w := range m.watchers {
		statuses = append(statuses, w.status)
	}
	if len(m.added) > 0 || m.addedStatus.Error != "" {
		statuses = append(statuses, m.addedStatus)
	}
	return statuses
}

// SetAddedExits replaces the exits from the admin API. err says why others could not be read.
func (m *Manager) SetAddedExits(exits []exit.Exit, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := Status{Pool: m.config.Name, Source: "admin API", Exits: len(exits), Loaded: time.Now()}
	if err != nil {
		status.Error, status.FailingSince = err.Error(), cmp.Or(m.addedStatus.FailingSince, status.Loaded)
		if status.Error != m.addedStatus.Error {
			m.config.Log.Error("cannot read added exits", zap.Error(err))
		}
	}
	if m.addedStatus = status; !slices.Equal(exits, m.added) {
		m.added = exits
		m.publishExits()
	}
}

// HasAddedExits reports whether the admin API has added exits to the pool.
func (m *Manager) HasAddedExits() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.added) > 0
}

// Refresh reads every source now, and returns when all have been tried or ctx ends.
func (m *Manager) Refresh(ctx context.Context) []Status {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	var wg sync.WaitGroup
	for _, w := range m.watchers {
		wg.Go(func() { w.requestRefresh(ctx) })
	}
	wg.Wait()
	return m.Status()
}

// publishExits hands the pool's exits to the sink if they have changed. The caller holds mu.
func (m *Manager) publishExits() {
	pool := m.config.Name
	// Publishing before each source has been tried would move the sessions that are pinned to the missing exits.
	isPending := !m.firstFetchTimedOut && slices.ContainsFunc(m.watchers, (*watcher).isUntried)
	// A pool of gateways alone has no list.
	if isPending || m.config.Registry.findActive(pool) != m || len(m.watchers)+len(m.config.Inline)+len(m.added)+len(m.published) == 0 {
		return
	}
	// The sink must never take a pool for complete while it lacks a list's exits.
	isUnread := slices.ContainsFunc(m.watchers, func(w *watcher) bool { return w.list == nil })
	if isUnread {
		m.sink.SetUnread(pool, true)
	}
	exits := m.mergeLists()
	m.config.Geo.LocateExits(exits)
	if m.published == nil || !slices.Equal(exits, m.published) {
		m.published = exits
		m.sink.SetExits(pool, slices.Clone(exits))
	}
	m.sink.SetUnread(pool, isUnread)
}

// mergeLists joins the pool's lists, and keeps the first of two exits with one id. The result is not nil.
func (m *Manager) mergeLists() []exit.Exit {
	exits := append([]exit.Exit{}, m.config.Inline...)
	for _, w := range m.watchers {
		if w.list != nil {
			exits = append(exits, w.list.Exits(w.Defaults)...)
		}
	}
	if len(m.config.Inline)+len(m.added) == 0 && len(m.watchers) == 1 {
		return exits
	}
	seen := make(map[exit.ID]bool, len(exits))
	return slices.DeleteFunc(append(exits, m.added...), func(e exit.Exit) bool {
		id := e.ID()
		isRepeat := seen[id]
		seen[id] = true
		return isRepeat
	})
}
