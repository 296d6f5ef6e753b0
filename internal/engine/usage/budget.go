package usage

import (
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// WarningShare is the share of a budget at which the operator is warned.
const WarningShare = 0.8

// periods starts with the shortest, whose bounds are also those of the others.
var periods = [...]api.Period{api.Daily, api.Weekly, api.Monthly}

// Budgets holds a limit in bytes for each period. All of them apply, and 0 is no limit.
type Budgets struct{ Day, Week, Month uint64 }

// budgetState is the bytes that a pool or user has spent in the period that began at start.
type budgetState struct {
	spent uint64
	start outcome.Instant
	// lastEvents holds the last event raised for each limit: handlers may give one user different limits.
	lastEvents map[uint64]api.EventKind
}

// chargeBudget adds bytes, which may be 0, to the current span of periods[periodIndex].
func (t *Table) chargeBudget(c *counter, periodIndex int, bytes uint64) {
	if start := t.spans[periodIndex].start; start > c.budget.start {
		c.budget.start, c.budget.spent = start, 0
	}
	if c.budget.spent += bytes; bytes > 0 {
		t.addToCounter(c, &api.Usage{BytesReceived: bytes}) // Record.New takes it to the other nodes.
	}
}

// ensurePoolBudgets covers every period, so that a budget that is added later counts the period's earlier traffic.
func (t *Table) ensurePoolBudgets(pool string) (counters [len(periods)]*counter) {
	for i, period := range periods {
		counters[i] = t.ensureCounter(byPoolBudget, string(period)+" "+pool)
	}
	return counters
}

// ChargeUser adds bytes, which may be 0, to each of a user's budgets, and returns their state.
// These counters are separate from ByUser: they are charged during a transfer, and only on handlers that set a budget.
func (t *Table) ChargeUser(user string, budgets Budgets, bytes uint64, now outcome.Instant) []api.Budget {
	return t.checkBudgets(nil, byUserBudget, api.Event{User: user}, budgets, bytes, now)
}

// CheckPool appends the state of each of a pool's budgets to views. AddUsage charges them.
func (t *Table) CheckPool(views []api.Budget, pool string, budgets Budgets, now outcome.Instant) []api.Budget {
	return t.checkBudgets(views, byPoolBudget, api.Event{Pool: pool}, budgets, 0, now)
}

// checkBudgets charges bytes to the pool or user that event names, and raises event for each budget that has reached a new level.
func (t *Table) checkBudgets(views []api.Budget, by Dimension, event api.Event, budgets Budgets, bytes uint64, now outcome.Instant) []api.Budget {
	t.advanceTo(now)
	for i, limit := range [...]uint64{budgets.Day, budgets.Week, budgets.Month} {
		if limit == 0 {
			continue
		}
		c := t.ensureCounter(by, string(periods[i])+" "+event.Pool+event.User)
		t.chargeBudget(c, i, bytes)
		v := api.Budget{Bytes: limit, Used: c.budget.spent, Period: periods[i], Renews: t.spans[i].end.Time()}
		views = append(views, v)
		switch event.Kind = ""; {
		case v.IsExhausted():
			event.Kind = api.BudgetExhausted
		case float64(v.Used) >= WarningShare*float64(limit):
			event.Kind = api.BudgetWarning
		}
		if event.Kind != "" && event.Kind != c.budget.lastEvents[limit] {
			event.Reason, event.Until = v.Describe(event.Pool, event.User), v.Renews
			t.changes.Environment.RaiseEvent(event, now)
		}
		c.budget.lastEvents[limit] = event.Kind
	}
	return views
}
