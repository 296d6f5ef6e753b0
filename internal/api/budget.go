package api

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Period is how often a budget renews, by the calendar in UTC.
type Period string

// The periods.
const (
	Daily   Period = "day"
	Weekly  Period = "week"
	Monthly Period = "month"
)

// Span returns the bounds of the period that contains now. Weeks begin on Monday.
func (p Period) Span(now outcome.Instant) (start, end outcome.Instant) {
	const day, week = 24 * time.Hour, 7 * 24 * time.Hour
	t := now.Time().UTC()
	switch p {
	case Daily:
		start = outcome.At(t.Truncate(day))
		return start, start.Add(day)
	case Weekly:
		start = outcome.At(t.Truncate(week)) // The zero time is a Monday.
		return start, start.Add(week)
	}
	first := time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
	return outcome.At(first), outcome.At(first.AddDate(0, 1, 0))
}

// Budget is one budget in its current period.
type Budget struct {
	Bytes  uint64    `json:"bytes"`
	Used   uint64    `json:"used"`
	Period Period    `json:"period"`
	Renews time.Time `json:"renews"`
}

// IsExhausted reports whether the budget is used up.
func (v Budget) IsExhausted() bool { return v.Used >= v.Bytes }

// String gives the limit, as in "40 GB a month".
func (v Budget) String() string { return humanize.Bytes(v.Bytes) + " a " + string(v.Period) }

// FindBindingBudget returns the exhausted budget that renews last, or else the one with the largest share used. It returns nil for no budgets.
func FindBindingBudget(budgets []Budget) *Budget {
	if len(budgets) == 0 {
		return nil
	}
	usedShare := func(v Budget) float64 { return min(1, float64(v.Used)/float64(v.Bytes)) }
	return new(slices.MaxFunc(budgets, func(a, b Budget) int {
		return cmp.Or(cmp.Compare(usedShare(a), usedShare(b)), a.Renews.Compare(b.Renews))
	}))
}

// Describe says how much of the budget a pool has used or, if pool is empty, a user.
func (v Budget) Describe(pool, user string) string {
	switch {
	case pool == "":
		return fmt.Sprintf("user %q has used %s of their budget of %s", user, humanize.Bytes(v.Used), v)
	case v.IsExhausted():
		return fmt.Sprintf("pool %q has spent its budget of %s", pool, v)
	}
	return fmt.Sprintf("pool %q has used %s of its budget of %s", pool, humanize.Bytes(v.Used), v)
}
