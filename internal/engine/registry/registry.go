// Package registry holds the exits: their pools, gateways, concurrency permits and health. It has no
// per-origin state. The engine's lock guards it, and other packages only read fields unless a comment says otherwise.
package registry

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"slices"

	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

type instant = outcome.Instant

// Registry holds all pools and their exits.
type Registry struct {
	HealthChecks HealthChecker
	Changes      environment.Changes[*Exit, Record]

	env            *environment.Environment
	onRetired      func(*Exit)
	usage          *usage.Table
	pools          map[string]*Pool
	gateways       map[exit.Gateway]*Gateway
	exits, aliases map[exit.ID]*Exit
	domains        map[DomainKey]*FailureDomain
	hasListedExit  bool
	outage         outageDetector
	// cooldowns orders exits by ejectedUntil, and expiries orders ephemeral exits by ExpiresAt.
	cooldowns, expiries container.Timeline[*Exit]
}

// New returns a registry with no pools. onRetired is called when an ephemeral exit is removed.
func New(env *environment.Environment, usageTable *usage.Table, onRetired func(*Exit)) *Registry {
	r := &Registry{env: env, onRetired: onRetired, usage: usageTable}
	r.exits, r.aliases, r.domains = map[exit.ID]*Exit{}, map[exit.ID]*Exit{}, map[DomainKey]*FailureDomain{}
	r.Changes = environment.Changes[*Exit, Record]{Environment: env, IsRemoved: func(x *Exit) bool { return r.exits[x.id] != x }}
	r.HealthChecks = HealthChecker{registry: r, wakeup: make(chan struct{}, 1)}
	r.HealthChecks.due.Due = func(x *Exit) instant { return x.checkAt }
	r.cooldowns.Due = func(x *Exit) instant { return x.ejectedUntil }
	r.expiries.Due = func(x *Exit) instant { return x.ExpiresAt }
	return r
}

// SetPools replaces all pools. Pools and gateways that remain keep their exits, and exits their state.
func (r *Registry) SetPools(configs []Config, now instant) {
	oldPools, oldGateways := r.pools, r.gateways
	r.pools, r.gateways = map[string]*Pool{}, map[exit.Gateway]*Gateway{}
	for _, g := range oldGateways {
		g.pools = nil
	}
	for _, cfg := range configs {
		r.pools[cfg.Name] = cmp.Or(oldPools[cfg.Name], newPool(r, cfg.Name))
		delete(oldPools, cfg.Name)
		for _, gatewayConfig := range cfg.Gateways {
			key := getGatewayKey(gatewayConfig)
			if r.gateways[key] == nil {
				r.gateways[key] = cmp.Or(oldGateways[key], &Gateway{registry: r, DomainKey: DomainKey{exit.ByGateway, string(gatewayConfig.ID())}})
				r.gateways[key].config = gatewayConfig
			}
			r.gateways[key].pools = insertPool(r.gateways[key].pools, r.pools[cfg.Name])
		}
	}
	for _, x := range r.exits {
		if x.IsEphemeral() && x.gateway.pools == nil {
			x.retireEphemeral()
		} else if x.IsEphemeral() {
			x.pools = slices.Clone(x.gateway.pools)
		}
	}
	for _, p := range oldPools {
		p.applyConfig(Config{Name: p.Name(), Policy: p.config.Policy}, now)
	}
	for _, cfg := range configs {
		r.pools[cfg.Name].applyConfig(cfg, now)
	}
}

// Pool returns a pool, or nil.
func (r *Registry) Pool(name string) *Pool { return r.pools[name] }

// Pools returns the pools in the order of their names.
func (r *Registry) Pools() []*Pool { return slices.SortedFunc(maps.Values(r.pools), compareNames) }

// Exits yields all exits, also those that have left their pools.
func (r *Registry) Exits() iter.Seq[*Exit] { return maps.Values(r.exits) }

// Lookup returns an exit, listed or not, or nil.
func (r *Registry) Lookup(id exit.ID) *Exit { return cmp.Or(r.exits[id], r.aliases[id]) }

// FindInPool returns an exit that is in a pool.
func (r *Registry) FindInPool(id exit.ID) (*Exit, error) {
	if x := r.Lookup(id); x != nil && x.InPool() {
		return x, nil
	}
	return nil, fmt.Errorf("exit %q: %w", id, environment.ErrNotFound)
}

// GetOrAddExit returns an exit, which is in no pool if it is new: stored state may be loaded before its list.
func (r *Registry) GetOrAddExit(id exit.ID) *Exit {
	x := r.Lookup(id)
	if x == nil {
		x = &Exit{registry: r, id: id}
		r.exits[id] = x
	}
	return x
}

// EvictIfStale removes an exit that has been in no pool for the lifetime of evidence. No pair may refer to it.
func (r *Registry) EvictIfStale(x *Exit, now instant) {
	if !x.InPool() && x.PinCount == 0 && now.Sub(max(x.toggledAt, x.ejectedUntil, x.checkedAt, x.succeededAt, x.mergedAt)) > outcome.Lifetime {
		r.deleteExit(x)
		r.Changes.Remove(Record{Exit: x.id, Removed: environment.Evicted}, environment.Evicted)
	}
}

func (r *Registry) deleteExit(x *Exit) {
	x.setAlias("")
	x.setAddress(netip.Addr{})
	if r.exits[x.id] == x {
		delete(r.exits, x.id)
	}
}

// ProcessTimers ends the ejections and lifetimes that are due, and reports whether an exit has been restored.
func (r *Registry) ProcessTimers(now instant) (hasRestored bool) {
	for x, isDue := r.cooldowns.PopDue(now); isDue; x, isDue = r.cooldowns.PopDue(now) {
		if x.CheckFailures > 0 && !x.IsBanned() && x.InPool() && (x.isChecking || x.checkAt != 0) {
			x.ejectedUntil = 0 // Its check still fails. It is restored when one passes.
			continue
		}
		x.clearEjection("its cooldown has ended", now)
		hasRestored = true
	}
	// Sessions detect an expiry at their next request.
	for x, isDue := r.expiries.PopDue(now); isDue; x, isDue = r.expiries.PopDue(now) {
		subsets := slices.Clone(x.subsets)
		x.retireEphemeral()
		for _, s := range subsets {
			x.gateway.addToSubset(s, now)
		}
	}
	return hasRestored
}

// IsNetworkDown reports whether nearly all exits fail at once.
func (r *Registry) IsNetworkDown() bool { return r.outage.isDown }

// deleteItem removes item from items, in place.
func deleteItem[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
