package cli

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
)

func (c *client) newStatusCommand() *cobra.Command {
	return c.bindCommand(&cobra.Command{
		Use:   "status",
		Short: "Shows a running server's pools, busiest origins and findings",
		Args:  cobra.NoArgs,
	}, nil, func(url.Values, []string) error {
		if err := getAndPrint(c, "status", (*printer).printStatus); err != nil || c.printsJSON {
			return err
		}
		if err := getAndPrint(c, "origins?sort=-last_hour.requests&limit=10", (*printer).printOrigins); err != nil {
			return err
		}
		return getAndPrint(c, "reports/findings?limit=10", (*printer).printFindings)
	})
}

func (c *client) newLimitsCommand() *cobra.Command {
	return c.bindCommand(&cobra.Command{
		Use:   "limits [ORIGIN]",
		Short: "Shows each origin's rate limit, and the capacity of your exits under it",
		Args:  cobra.MaximumNArgs(1),
	}, nil, func(_ url.Values, args []string) error {
		return getAndPrint(c, "reports/limits?origin="+url.QueryEscape(strings.Join(args, "")), (*printer).printLimits)
	})
}

func (p *printer) printStatus(s *admin.Status) {
	p.printLine("%s, %s, %s, %s", formatCount(s.Exits, "exit"), formatCount(s.Origins, "origin"), formatCount(s.Pairs, "pair"), formatCount(s.Sessions, "session"))
	if n := s.Counts; n.Requests > 0 {
		p.printLine("Since the start: %s; %s of %s blocked", formatOutcomes(n), formatPercent(n.Blocked, n.Attempts), formatCount(n.Attempts, "attempt"))
	}
	p.printLine("Now: %d active, %d queued", s.Active, s.Queued)
	p.printLine("State: %s, environment %s, %s", cmp.Or(s.State.Place, string(s.State.Kind)), s.State.Environment, formatCount(max(1, s.Nodes), "node"))
	printTable(p, "POOL EXITS HEALTHY UNTESTED RESTING DISABLED FALLBACK BUDGET", s.Pools, func(pool api.Pool) []any {
		var budgets []string
		for _, b := range pool.Budgets {
			budgets = append(budgets, fmt.Sprintf("%s of %s/%s", humanize.Bytes(b.Used), humanize.Bytes(b.Bytes), b.Period))
		}
		return []any{
			pool.Name, pool.Exits, pool.States[api.ExitHealthy], pool.States[api.ExitUnchecked] + pool.States[api.ExitReachable],
			pool.States[api.ExitStateEjected], pool.States[api.ExitDisabled], cmp.Or(pool.Fallback, "-"), cmp.Or(strings.Join(budgets, ", "), "-"),
		}
	})
}

// isOnlyOpaque reports whether delivery is unknown, in which case "0% delivered" would be mistaken for an outage.
func isOnlyOpaque(n api.Counts) bool { return n.Opaque > 0 && n.Delivered == 0 }

func formatOutcomes(n api.Counts) string {
	requests, opaque := formatCount(n.Requests, "request"), formatPercent(n.Opaque, n.Requests)
	if isOnlyOpaque(n) {
		return fmt.Sprintf("%s of %s unseen, inside tunnels", opaque, requests)
	}
	return fmt.Sprintf("%s of %s delivered, %s unseen", formatPercent(n.Delivered, n.Requests), requests, opaque)
}

func (p *printer) printOrigins(page *admin.Page[api.Origin]) {
	p.printLine("")
	if page.Total == 0 {
		p.printLine("No origin has been requested yet.")
		return
	}
	p.printLine("The last hour, on the busiest %d of %s:", len(page.Items), formatCount(page.Total, "origin"))
	printTable(p, "ORIGIN DIAGNOSIS REQUESTS DELIVERED UNSEEN BLOCKED PROVEN", page.Items, func(o api.Origin) []any {
		n, delivered := o.LastHour, "-"
		if !isOnlyOpaque(n) {
			delivered = formatPercent(n.Delivered, n.Requests)
		} else if o.Diagnosis == api.Healthy {
			o.Diagnosis = "no block seen"
		}
		return []any{
			o.Name, o.Diagnosis, n.Requests, delivered,
			formatPercent(n.Opaque, n.Requests), formatPercent(n.Blocked, n.Attempts), fmt.Sprintf("%d of %d", o.Healthy, o.Pairs),
		}
	})
}

func (p *printer) printFindings(page *admin.Page[analysis.Finding]) {
	if page.Total > 0 {
		p.printLine("")
	}
	for _, f := range page.Items {
		p.printLine("%-5s  %s", f.Level, f.Text)
		if f.Advice != "" {
			p.printLine("%-5s  %s", "", f.Advice)
		}
	}
	if more := page.Total - len(page.Items); more > 0 {
		p.printLine("%d more at %sreports/findings", more, admin.Prefix)
	}
}

func (p *printer) printLimits(page *admin.Page[api.Limit]) {
	if page.Total == 0 {
		p.printLine("No limit is known. One shows here once a site announces it, an exit meets it, or a policy sets it.")
	}
	for _, limit := range page.Items {
		p.printLine("%s", limit.Text)
		if limit.Banned > 0 {
			p.printLine("  Banned for volume now: %d of %d.", limit.Banned, limit.Allowances)
		}
	}
	if more := page.Total - len(page.Items); more > 0 {
		p.printLine("%d more at %sreports/limits", more, admin.Prefix)
	}
}
