package module

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/proxy"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/store"
	"github.com/exitvane/exitvane/internal/telemetry/eventlog"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
	"github.com/exitvane/exitvane/internal/webhook"
)

// persistentState holds what outlives a reload: the process, and a state for each environment.
var persistentState = caddy.NewUsagePool()

type (
	processKey     struct{}
	environmentKey string
)

func acquireShared[K comparable, T caddy.Destructor](key K, create func() T) T {
	value, _, _ := persistentState.LoadOrNew(key, func() (caddy.Destructor, error) { return create(), nil })
	return value.(T)
}

// drainTimeout is how long traffic has to finish once a reload has removed its engine or the whole proxy.
const drainTimeout = 30 * time.Second

// processState is the state that lasts as long as any config uses exitvane.
type processState struct {
	proxy *proxy.Shared
	log   *eventlog.Relay
	// active is the config that serves, and next one that has started beside it.
	// Caddy loads one config at a time, so only their readers are concurrent.
	active, next atomic.Pointer[App]
	// getShutdownStart returns the time of its first call, from which the grace period runs.
	getShutdownStart func() time.Time
}

func acquireProcess() *processState {
	return acquireShared(processKey{}, func() *processState {
		return &processState{proxy: proxy.NewShared(), log: eventlog.New(appID, caddy.Log()), getShutdownStart: sync.OnceValue(time.Now)}
	})
}

func (p *processState) releaseReference() { _, _ = persistentState.Delete(processKey{}) }

func (p *processState) drainTunnels(ctx context.Context) {
	if count := p.proxy.TunnelCount(); count > 0 {
		p.log.Info("waiting for tunnels to finish", zap.Int("tunnels", count))
	}
	if p.proxy.Drain(ctx) != nil {
		p.log.Warn("the grace period is over; tunnels that were still in use have been cut")
	}
}

// Destruct does not delay the reload that removed exitvane from the config.
func (p *processState) Destruct() error {
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		p.drainTunnels(ctx)
		// Plain requests in flight use the pooled connections.
		<-ctx.Done()
		p.proxy.Close()
	}()
	return nil
}

// environmentState is the state learned in one environment. It implements usage.Store.
type environmentState struct {
	name     string
	engine   *engine.Engine
	events   *admin.EventBroadcaster
	accounts *usage.Accounts
	requests *requestlog.Log
	log      *eventlog.Relay
	lists    source.Registry
	cache    cache.Manager
	webhooks webhook.Dispatcher
	// store is nil while a reload moves the state.
	store atomic.Pointer[store.Store]
}

func acquireEnvironment(name string, log *eventlog.Relay) *environmentState {
	return acquireShared(environmentKey(name), func() *environmentState {
		s := &environmentState{name: name, requests: requestlog.New(), log: log}
		// An exit that is blocked with a page that looks like a success may have filled the cache with such pages.
		s.engine = engine.New(engine.Config{OnDeliveredBlocks: func(origin string, id exit.ID) { go s.cache.Cache().PurgePair(origin, string(id)) }})
		s.events, s.accounts = admin.NewEventBroadcaster(s.engine), &usage.Accounts{Store: s}
		s.webhooks.Environment, s.webhooks.Log = name, log.Logger
		s.engine.Subscribe(s.handleEvent)
		return s
	})
}

func (s *environmentState) handleEvent(event api.Event) {
	s.log.LogEvent(event)
	s.webhooks.Dispatch(event)
	// Any cached response of the origin may be a block page with the new signature.
	if event.Kind == api.SignatureLearned {
		go s.cache.Cache().PurgeOrigin(event.Origin)
	}
}

func (s *environmentState) releaseReference() { _, _ = persistentState.Delete(environmentKey(s.name)) }

// openStore keeps a store that the previous config left open.
func (s *environmentState) openStore(location store.Location) {
	if s.store.Load() == nil {
		s.store.Store(store.Open(location, s.name, s.engine, s.log.Named("state")))
	}
}

func (s *environmentState) closeStore() error { return s.store.Swap(nil).Close() }

func (s *environmentState) getStoreStatus() store.Status {
	if current := s.store.Load(); current != nil {
		return current.Status()
	}
	return store.Status{}
}

func (s *environmentState) writeBackup(w io.Writer) error {
	if current := s.store.Load(); current != nil {
		return current.WriteBackup(w)
	}
	return errors.New("the state is being moved by a reload; try again")
}

func (s *environmentState) Sync(ctx context.Context) {
	if current := s.store.Load(); current != nil {
		current.Sync(ctx)
	}
}

func (s *environmentState) Charge(user string, budgets usage.Budgets, bytes uint64) []api.Budget {
	return s.engine.ChargeUser(user, budgets, bytes)
}

func (s *environmentState) Nodes() int { return max(s.getStoreStatus().Nodes, 1) }

// Destruct lets requests that are waiting in the engine finish.
func (s *environmentState) Destruct() error {
	s.events.Close()
	s.webhooks.Close()
	time.AfterFunc(drainTimeout, s.engine.Close)
	return nil
}
