package registry

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

// Config configures a pool.
type Config struct {
	Name, Fallback string
	// Policy has the settings that apply to exits.
	Policy   *policy.Policy
	Gateways []exit.Gateway
	// Listed is set if the pool has lists or inline exits. Requests then wait for its first SetExits.
	Listed     bool
	PricePerGB float64
	// Currency is the symbol that the prices were written with, if any.
	Currency string
	Budgets  usage.Budgets
}

// Pool is a named set of exits.
type Pool struct {
	Retries  backoff.RetryBudget
	Fallback *Pool
	Gateways []*Gateway
	AllExits *Subset
	// The engine sets HasUnreadList while one of the pool's lists has not been read since the start, so exits may be missing.
	HasUnreadList bool

	registry    *Registry
	config      Config
	listed      []*Exit
	firstChecks passRate
	// countries holds a subset for each country that has been requested.
	countries             map[string]*Subset
	budgets               []api.Budget
	isLoaded, isExhausted bool
}

func newPool(r *Registry, name string) *Pool {
	p := &Pool{registry: r, config: Config{Name: name, Policy: r.env.Defaults}, countries: map[string]*Subset{}}
	p.AllExits = &Subset{Pool: p}
	return p
}

func compareNames(a, b *Pool) int { return cmp.Compare(a.Name(), b.Name()) }

// insertPool adds p to a slice that is sorted by name.
func insertPool(pools []*Pool, p *Pool) []*Pool {
	if i, isPresent := slices.BinarySearchFunc(pools, p, compareNames); !isPresent {
		return slices.Insert(pools, i, p)
	}
	return pools
}

// Name is the pool's name.
func (p *Pool) Name() string { return p.config.Name }

// IsLoading reports whether the pool's lists have yet to be read.
func (p *Pool) IsLoading() bool { return p.config.Listed && !p.isLoaded }

// IsRemoved reports whether the config no longer has the pool.
func (p *Pool) IsRemoved() bool { return p.registry.pools[p.Name()] != p }

// Contains reports whether an exit belongs to the pool.
func (p *Pool) Contains(x *Exit) bool { return slices.Contains(x.pools, p) }

// PricePerGB is the price of the exit's source, or else the pool's.
func (p *Pool) PricePerGB(x *exit.Exit) float64 { return x.Price.PerGBOr(p.config.PricePerGB) }

// ComputeCost is the price of some bytes through an exit.
func (p *Pool) ComputeCost(x *exit.Exit, bytes int64) float64 {
	return p.PricePerGB(x) * float64(bytes) / humanize.GByte
}

// SetExhausted records whether the pool has no usable exit, and reports whether that is a change.
func (p *Pool) SetExhausted(isExhausted bool) (changed bool) {
	changed, p.isExhausted = isExhausted != p.isExhausted, isExhausted
	return changed
}

// HasBudget reports whether the pool has a budget.
func (p *Pool) HasBudget() bool { return len(p.budgets) > 0 }

// IsBudgetExhausted reports whether the pool has used up one of its budgets.
func (p *Pool) IsBudgetExhausted() bool {
	return slices.ContainsFunc(p.budgets, api.Budget.IsExhausted)
}

// DescribeExhaustedBudget names the exhausted budget that renews last, and when it renews. IsBudgetExhausted must be true.
func (p *Pool) DescribeExhaustedBudget(now instant) (reason string, renews instant) {
	budget := api.FindBindingBudget(p.budgets)
	_, renews = budget.Period.Span(now)
	return budget.Describe(p.Name(), ""), renews
}

// UpdateBudgets updates the state of the pool's budgets, which raises their events.
func (p *Pool) UpdateBudgets(now instant) {
	p.budgets = p.registry.usage.CheckPool(p.budgets[:0], p.Name(), p.config.Budgets, now)
}

// Subset returns the pool's exits in a country, or all of them for "".
func (p *Pool) Subset(country string, now instant) *Subset {
	// Probes of a large pool find countries faster than a subset can be rebuilt for each.
	const largePoolSize, minRebuildInterval = 1000, time.Second
	if country == "" {
		return p.AllExits
	}
	s := p.countries[country]
	if s == nil {
		s = &Subset{Pool: p, country: country, isStale: true}
		p.countries[country] = s
	}
	if s.isStale && (now.Sub(s.builtAt) >= minRebuildInterval || len(p.listed) < largePoolSize) {
		s.rebuildMembers(now)
	}
	return s
}

func (p *Pool) invalidateSubset(country string) {
	if s := p.countries[country]; s != nil {
		s.isStale = true
	}
}

func (p *Pool) rebuildSubsets(now instant) {
	p.AllExits.rebuildMembers(now)
	for _, country := range slices.Sorted(maps.Keys(p.countries)) {
		p.countries[country].rebuildMembers(now)
	}
}

func (p *Pool) applyConfig(cfg Config, now instant) {
	old := p.config
	cfg.Policy = cmp.Or(cfg.Policy, p.registry.env.Defaults)
	p.config, p.Fallback, p.Gateways, p.HasUnreadList = cfg, p.registry.pools[cfg.Fallback], nil, p.HasUnreadList && cfg.Listed
	for _, gatewayConfig := range cfg.Gateways {
		p.Gateways = append(p.Gateways, p.registry.gateways[getGatewayKey(gatewayConfig)])
	}
	if !cfg.Listed && len(p.listed) > 0 {
		p.SetExits(List{}, now)
	} else if len(old.Gateways)+len(cfg.Gateways) > 0 {
		p.rebuildSubsets(now)
	}
	p.UpdateBudgets(now)
	if !hasSameProbeSettings(old.Policy, cfg.Policy) {
		for _, x := range p.AllExits.Exits {
			x.updateUsable()
			p.registry.HealthChecks.ScheduleCheck(x, now)
		}
	}
}

func hasSameProbeSettings(a, b *policy.Policy) bool {
	return a.StartupValidation == b.StartupValidation && a.ProbeURL == b.ProbeURL &&
		a.ExpectedStatus == b.ExpectedStatus && a.HealthInterval == b.HealthInterval
}
