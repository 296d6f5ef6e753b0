// Package usage counts traffic and its cost, and enforces budgets and users' rates.
//
// Every amount is added to one counter in each dimension, so the dimensions have equal sums.
// The pool counters are never evicted and define the total. Traffic that another dimension has
// no counter for is reported there as a remainder row.
package usage

// Dimension is what usage is grouped by. The values are part of the state format.
type Dimension string

// The dimensions of a report.
const (
	ByPool   Dimension = "pool"
	ByCohort Dimension = "cohort"
	ByExit   Dimension = "exit"
	ByOrigin Dimension = "origin"
	ByUser   Dimension = "user"
	ByDay    Dimension = "day"
)

// The dimensions that are stored but not reported under their own name.
const (
	byCohortDay  Dimension = "cohort_day"
	byUserBudget Dimension = "budget"
	byPoolBudget Dimension = "pool_budget"
)

// The row names that stand for no single pool, cohort, exit, origin, user or day.
const (
	// None is traffic without a login, or through an exit without a cohort.
	None = "(none)"
	// NoExit is requests that the cache or an asset rule served.
	NoExit = "(no exit)"
	// Other is traffic whose counter was evicted or never kept.
	Other = "(other)"
	// Earlier is traffic from before the oldest day that is kept.
	Earlier = "(earlier)"
)

// Key identifies the counters of one attempt. User and Cohort may be empty.
// Exit is the gateway's id for an exit that a gateway generated.
type Key struct{ Pool, Origin, User, Cohort, Exit string }
