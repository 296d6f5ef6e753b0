package admin

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/engine/usage"
)

// Usage is the traffic of one pool, cohort, exit, origin, user or day, and its cost.
type Usage struct {
	By usage.Dimension `json:"by"`
	usage.View
	Bytes uint64 `json:"bytes"`
	// CostPerThousand divides the whole cost, failures included, by the delivered and opaque requests.
	CostPerThousand float64 `json:"cost_per_thousand_delivered"`
	// These repeat the filter, so that an exported row says whose traffic it is and for which days.
	Since string `json:"since,omitempty"`
	Until string `json:"until,omitempty"`
	User  string `json:"user,omitempty"`
	Pool  string `json:"pool,omitempty"`
}

type usageReport struct {
	Page[Usage]
	// Sum is that of a grouping's rows on all pages, regardless of q.
	Sum Usage `json:"sum"`
}

func newUsage(by usage.Dimension, v *usage.View, f usage.Filter) Usage {
	u := Usage{by, *v, v.Bytes(), 0, f.Since, f.Until, f.User, f.Pool}
	if served := v.Delivered + v.Opaque; served > 0 {
		u.CostPerThousand = 1000 * v.Cost / float64(served)
	}
	return u
}

var dimensions = []usage.Dimension{usage.ByPool, usage.ByCohort, usage.ByExit, usage.ByOrigin, usage.ByUser, usage.ByDay}

// newUsageTable keeps bytes and cost_per_thousand_delivered right after blocked_cost, where
// readers of the CSV expect them, and omits the retractions, which a View has applied.
func newUsageTable(name string) table[Usage] {
	t := newTable(name, "-bytes", func(u *Usage) rowID { return rowID{string(u.By), u.Name} })
	findColumn := func(name string) int {
		return slices.IndexFunc(t.columns, func(c column) bool { return c.name == name })
	}
	probes, retractions, bytes, since := findColumn("probes"), findColumn("retracted_delivered"), findColumn("bytes"), findColumn("since")
	t.columns = slices.Concat(t.columns[:probes], t.columns[bytes:since], t.columns[probes:retractions], t.columns[since:])
	return t
}

func reportUsage(r *request) (any, error) {
	requested, matches := parseChoices(r, "by", dimensions), r.parseSearch("q")
	// The user and pool are not checked against the config: one that was removed keeps its usage.
	filter := usage.Filter{Since: parseDate(r, "since"), Until: parseDate(r, "until"), User: r.getParam("user"), Pool: r.getParam("pool")}
	isFiltered := filter != usage.Filter{}
	switch {
	case filter.Until != "" && filter.Until < filter.Since:
		r.rejectParam("until", "a day that is not before since")
	case isFiltered && slices.Contains(requested, usage.ByExit):
		r.rejectParam("by", "pool, cohort, origin, user or day with since, until, user or pool, as exits' usage is not kept by day")
	case len(requested) == 0 && isFiltered:
		requested = []usage.Dimension{usage.ByPool, usage.ByOrigin, usage.ByUser}
	case len(requested) == 0:
		requested = []usage.Dimension{usage.ByPool, usage.ByExit, usage.ByOrigin, usage.ByUser}
	}
	table := newUsageTable(formatUsageFileName(requested, filter))
	if slices.Equal(requested, []usage.Dimension{usage.ByDay}) {
		table.defaultSort = "name"
	}
	var sum usage.View
	rows := func(yield func(Usage) bool) {
		for _, by := range dimensions {
			if !requested.matches(by) {
				continue
			}
			sum = usage.View{}
			for _, row := range r.Engine.ReportUsage(by, filter) {
				if sum.Add(&row.Usage); matches(row.Name) && !yield(newUsage(by, &row, filter)) {
					return
				}
			}
		}
	}
	page, err := table.serveRows(r, rows)
	return usageReport{page, newUsage("", &sum, filter)}, err
}

// formatUsageFileName names the grouping and the filter, as in usage-by-origin-user-ann-2027-01-01-to-2027-01-31.
func formatUsageFileName(requested []usage.Dimension, f usage.Filter) string {
	parts := []string{"usage"}
	if len(requested) == 1 {
		parts = append(parts, "by", string(requested[0]))
	}
	if f.User != "" {
		parts = append(parts, "user", f.User)
	}
	if f.Pool != "" {
		parts = append(parts, "pool", f.Pool)
	}
	return strings.Join(append(parts, cmp.Or(f.Since, "start"), "to", cmp.Or(f.Until, time.Now().UTC().Format(time.DateOnly))), "-")
}

// parseDate reads a date, or a time that stands for its date in UTC.
func parseDate(r *request, name string) string {
	if r.getParam(name) == "" {
		return ""
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, r.getParam(name)); err == nil {
			return t.UTC().Format(time.DateOnly)
		}
	}
	r.rejectParam(name, "a day in UTC, such as 2027-01-31")
	return ""
}
