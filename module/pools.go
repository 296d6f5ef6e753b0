package module

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/added"
	"github.com/exitvane/exitvane/internal/source/rotation"
	"github.com/exitvane/exitvane/internal/suggest"
)

// openSources creates a source manager for each pool that has none yet, which reads the pool's files.
func (a *App) openSources() (err error) {
	for _, name := range a.listPoolNames() {
		if a.sources[name] != nil {
			continue
		}
		c := source.Config{Spec: a.plan.Pools[name].Lists, Registry: &a.state.lists, Geo: a.geo, Log: a.ctx.Logger()}
		if a.sources[name], err = source.NewManager(c); err != nil {
			return fmt.Errorf("pool %s: %w", name, err)
		}
	}
	return nil
}

func (a *App) listPoolNames() []string { return slices.Sorted(maps.Keys(a.plan.Pools)) }

func (a *App) startPools() {
	ctx, cancel := context.WithCancel(context.Background())
	// The first list of each pool must include its added exits, or their sessions would move.
	a.loadAddedExits(ctx)
	var pools []engine.Pool
	for _, name := range a.listPoolNames() {
		pool := a.plan.Pools[name].Engine
		pool.Listed = pool.Listed || a.sources[name].HasAddedExits()
		pools = append(pools, pool)
		for _, gateway := range pool.Gateways {
			a.ownPorts.AddExits(gateway.Template)
		}
	}
	a.state.engine.SetPools(pools)
	var workers sync.WaitGroup
	rotator := rotation.Rotator{
		Engine: a.state.engine, Log: a.process.log.Logger, SyncStore: a.state.Sync,
		// A kept-alive connection would still leave from the old address.
		AfterRotation: a.process.proxy.CloseIdleConnections,
	}
	for _, name := range a.listPoolNames() {
		a.sources[name].Start(exitSink{a.state.engine, &a.ownPorts})
		for _, link := range a.plan.Pools[name].RotationLinks {
			workers.Go(func() { rotator.WatchLink(ctx, link) })
		}
	}
	workers.Go(func() { a.followAddedExits(ctx) })
	a.stopPools = func() {
		a.checks.Stop()
		cancel()
		workers.Wait()
		for _, manager := range a.sources {
			manager.Stop()
		}
	}
}

// exitSink passes a list's exits to the engine, and records their addresses so that no client can target them.
type exitSink struct {
	*engine.Engine
	ownPorts *access.OwnPorts
}

func (s exitSink) SetExits(pool string, exits []exit.Exit) {
	s.ownPorts.AddExits(exits...)
	s.Engine.SetExits(pool, exits)
}

// Sources describes the lists of all pools.
func (a *App) Sources() (all []source.Status) {
	for _, name := range a.listPoolNames() {
		all = append(all, a.sources[name].Status()...)
	}
	return all
}

func (a *App) refreshSources(ctx context.Context) {
	var wg sync.WaitGroup
	for _, manager := range a.sources {
		wg.Go(func() { manager.Refresh(ctx) })
	}
	wg.Wait()
}

// keyRetryInterval is how often a node that cannot decrypt added exits reads the key again.
const keyRetryInterval = 2 * time.Second

func (a *App) getAddedExitStore() added.Store {
	return added.Store{Registers: a.state.engine.Registers(), Storage: a.ctx.Storage()}
}

// editAddedExits runs edit, and returns once the pool and the state store have its change.
func (a *App) editAddedExits(ctx context.Context, pool string, edit func(added.Store) error) error {
	if err := suggest.CheckName("pool", pool, a.listPoolNames()); err != nil {
		return fmt.Errorf("%w: %w", engine.ErrNotFound, err)
	}
	if err := edit(a.getAddedExitStore()); err != nil {
		return err
	}
	a.loadAddedExits(context.WithoutCancel(ctx))
	a.state.Sync(ctx)
	return nil
}

// loadAddedExits gives each source manager its pool's added exits, and reports whether all could be read.
func (a *App) loadAddedExits(ctx context.Context) (isComplete bool) {
	a.addedExitsMutex.Lock()
	defer a.addedExitsMutex.Unlock()
	isComplete = true
	for name, manager := range a.sources {
		exits, err := a.getAddedExitStore().ListExits(ctx, name)
		manager.SetAddedExits(exits, err)
		isComplete = isComplete && err == nil
	}
	return isComplete
}

// followAddedExits applies the changes that other nodes make, until ctx ends.
func (a *App) followAddedExits(ctx context.Context) {
	for ctx.Err() == nil {
		changed := a.getAddedExitStore().Registers.NextChange()
		var retry <-chan time.Time
		if !a.loadAddedExits(ctx) {
			retry = time.After(keyRetryInterval)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}
