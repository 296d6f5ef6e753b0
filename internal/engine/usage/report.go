package usage

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/exitvane/exitvane/internal/api"
)

// View is one row of a report.
type View struct {
	Name string `json:"name"`
	api.Usage
}

// Filter limits a report to some days, a user and a pool. Since and Until are inclusive
// dates in the form 2006-01-02. An empty field matches everything.
type Filter struct{ Since, Until, User, Pool string }

// dayKey is the name of a counter of ByDay or byCohortDay. label is the origin or the escaped cohort.
type dayKey struct{ date, pool, label, user string }

// String puts the user last, as it may contain spaces.
func (k dayKey) String() string { return k.date + " " + k.pool + " " + k.label + " " + k.user }

func parseDayKey(name string) (k dayKey) {
	k.date, name, _ = strings.Cut(name, " ")
	k.pool, name, _ = strings.Cut(name, " ")
	k.label, name, _ = strings.Cut(name, " ")
	k.user = cmp.Or(name, None)
	return k
}

// ReportUsage returns the rows of one dimension in no particular order. For one filter, the rows of every
// dimension have the same sum. Exits are not counted by day, so ByExit takes only the zero Filter.
func (t *Table) ReportUsage(by Dimension, f Filter) (rows []View) {
	t.flushBuffers()
	if by == ByDay || f != (Filter{}) {
		rows = t.groupDays(by, f)
		if by == ByCohort {
			rows = appendRemainder(rows, Other, sumRows(t.groupDays(ByPool, f)))
		}
		return appendRow(rows, Earlier, t.sumUndated(f))
	}
	for name, c := range t.counters[by] {
		if c.total != (api.Usage{}) {
			rows = append(rows, View{name, c.total.ApplyRetractions()})
		}
	}
	if by == ByUser {
		return appendRemainder(rows, None, t.sumCounters(ByPool, ""))
	}
	return appendRemainder(rows, Other, t.sumCounters(ByPool, ""))
}

func appendRow(rows []View, name string, u api.Usage) []View {
	if u.IsEmpty() {
		return rows
	}
	return append(rows, View{name, u})
}

// appendRemainder adds a row for the part of total that rows lack, if there is one.
func appendRemainder(rows []View, name string, total api.Usage) []View {
	return appendRow(rows, name, total.Subtract(sumRows(rows)))
}

func sumRows(rows []View) (sum api.Usage) {
	for i := range rows {
		sum.Add(&rows[i].Usage)
	}
	return sum
}

// sumCounters sums the counters of a dimension that match name. The empty name matches all.
func (t *Table) sumCounters(by Dimension, name string) (sum api.Usage) {
	for _, c := range t.counters[by] {
		if name == "" || c.name == name {
			sum.Add(new(c.total.ApplyRetractions()))
		}
	}
	return sum
}

// groupDays sums the daily counters that match f, by one dimension.
func (t *Table) groupDays(by Dimension, f Filter) (rows []View) {
	source, indexes := ByDay, map[string]int{}
	if by == ByCohort {
		source = byCohortDay
	}
	for name, c := range t.counters[source] {
		k := parseDayKey(name)
		if k.date < f.Since || k.date > cmp.Or(f.Until, k.date) || k.user != cmp.Or(f.User, k.user) || k.pool != cmp.Or(f.Pool, k.pool) || c.total == (api.Usage{}) {
			continue
		}
		row := k.label
		switch by {
		case ByDay:
			row = k.date
		case ByPool:
			row = k.pool
		case ByUser:
			row = k.user
		case ByCohort:
			row, _ = url.PathUnescape(k.label) // resolveCounters escaped it.
		}
		if _, exists := indexes[row]; !exists {
			indexes[row], rows = len(rows), append(rows, View{Name: row})
		}
		rows[indexes[row]].Add(new(c.total.ApplyRetractions()))
	}
	return rows
}

// sumUndated returns the traffic of f's user and pool that no day accounts for, unless f starts after the
// oldest day. Totals are not kept for a user within a pool, so with both set the result is an upper bound.
func (t *Table) sumUndated(f Filter) api.Usage {
	for name := range t.counters[ByDay] {
		if parseDayKey(name).date < f.Since {
			return api.Usage{}
		}
	}
	ofPool := t.sumCounters(ByPool, f.Pool).Subtract(sumRows(t.groupDays(ByPool, Filter{Pool: f.Pool})))
	if f.User == "" || ofPool.IsEmpty() {
		return ofPool
	}
	userTotal := t.sumCounters(ByUser, f.User)
	if f.User == None {
		userTotal = t.sumCounters(ByPool, "").Subtract(t.sumCounters(ByUser, ""))
	}
	ofUser := userTotal.Subtract(sumRows(t.groupDays(ByPool, Filter{User: f.User})))
	return ofUser.Subtract(ofUser.Subtract(ofPool)) // the minimum of each field
}
