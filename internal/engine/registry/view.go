package registry

import (
	"slices"

	"github.com/exitvane/exitvane/internal/api"
)

// State summarizes the exit's health.
func (x *Exit) State() api.ExitState {
	switch {
	case x.IsDisabled:
		return api.ExitDisabled
	case !x.IsHealthy():
		return api.ExitStateEjected
	case x.HasResponded:
		return api.ExitHealthy
	case x.isReachable:
		return api.ExitReachable
	}
	return api.ExitUnchecked
}

// View describes the exit, if it is in a pool.
func (x *Exit) View(now instant) (api.Exit, bool) {
	if !x.InPool() {
		return api.Exit{}, false
	}
	v := api.Exit{
		ID: x.id, Scheme: x.Listed.Scheme, State: x.State(), Reason: x.reason, Until: x.ejectedUntil.TimeIfFuture(now),
		Egress: x.Egress, Country: x.Country, ASN: x.ASN, FailureDomains: x.DomainNames(), Active: x.ActivePermits, Pins: x.PinCount,
		Good: x.goodCount, Bad: x.badCount, Checked: x.checkedAt.Time(), Expires: x.ExpiresAt.Time(), Fault: x.fault.reason,
	}
	if x.IsDisabled {
		v.Reason = "disabled by an operator"
	}
	for _, p := range x.pools {
		v.Pools = append(v.Pools, p.Name())
	}
	return v, true
}

// View describes the pool, with its exits still to be counted.
func (p *Pool) View(instant) api.Pool {
	v := api.Pool{Name: p.Name(), Fallback: p.config.Fallback, PricePerGB: p.config.PricePerGB, States: map[api.ExitState]int{}}
	v.Currency, v.Budget, v.Budgets = p.config.Currency, api.FindBindingBudget(p.budgets), slices.Clone(p.budgets)
	return v
}
