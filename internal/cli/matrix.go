package cli

import (
	"cmp"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
)

func (c *client) newMatrixCommand() *cobra.Command {
	cmd := c.bindCommand(&cobra.Command{
		Use:     "matrix",
		Short:   "Shows the state of each exit on each origin",
		Example: "  caddy exitvane matrix --origin shop.example --by range\n  caddy exitvane matrix --state burned,resting --sort score",
		Args:    cobra.NoArgs,
	}, map[string]string{
		"origin": "Only this origin",
		"exit":   "Only the exit with this id",
		"state":  "Only these states, such as burned,resting",
		"sort":   "The column to sort by, such as score or -trials",
	}, func(query url.Values, _ []string) error {
		if cmp.Or(query.Get("by"), "exit") != "exit" {
			return getAndPrint(c, "matrix?"+query.Encode(), (*printer).printDomainCells)
		}
		return getAndPrint(c, "matrix?"+query.Encode(), func(p *printer, page *admin.Page[api.Cell]) {
			p.printCells(page.Items)
			printPageFooter(p, page)
		})
	})
	cmd.Flags().String("by", "exit", "What a row is: exit, range, asn, gateway or cohort")
	cmd.Flags().Int("limit", 1000, "The maximum number of rows to show")
	cmd.Flags().Int("offset", 0, "Rows to skip")
	return cmd
}

func (p *printer) printCells(cells []api.Cell) {
	printTable(p, "ORIGIN EXIT STATE SCORE TRIALS COOLDOWN REASON", cells, func(c api.Cell) []any {
		return []any{c.Origin, c.Exit, formatPairState(c.State, c.TunnelOnly), fmt.Sprintf("%.2f", c.Score), c.Trials, formatTimeLeft(c.Until), c.Reason}
	})
}

func (p *printer) printDomainCells(page *admin.Page[analysis.DomainCell]) {
	printTable(p, "ORIGIN CLASS STATE SCORE TRIALS PAIRS PROVEN RESTING BURNED ISOLATED", page.Items, func(c analysis.DomainCell) []any {
		return []any{
			c.Origin, c.Class, formatPairState(c.State, c.TunnelOnly), fmt.Sprintf("%.2f", c.Score), c.Trials, c.Pairs,
			c.States.Healthy, c.States.Ejected, c.States.Quarantined, formatTimeLeft(c.Isolated),
		}
	})
	printPageFooter(p, page)
}

func formatPairState(state api.PairState, tunnelOnly bool) string {
	if tunnelOnly && state == api.StateHealthy {
		return "proven (tunnels)"
	}
	return string(state)
}

func printPageFooter[Row any](p *printer, page *admin.Page[Row]) {
	switch end := page.Offset + len(page.Items); {
	case page.Total == 0:
		p.printLine("No pair matches. A pair appears once a request has tried its exit on its origin.")
	case len(page.Items) == 0:
		p.printLine("--offset %d is past the last row, which is row %d.", page.Offset, page.Total)
	case end < page.Total:
		p.printParagraph("Rows %d to %d of %d. For more, use --offset %d or a higher --limit.", page.Offset+1, end, page.Total, end)
	}
}

func (c *client) newExplainCommand() *cobra.Command {
	return c.bindCommand(&cobra.Command{
		Use:     "explain URL",
		Short:   "Says where a request would go and why, without sending it",
		Example: "  caddy exitvane explain https://shop.example/cart --session alice",
		Args:    cobra.ExactArgs(1),
	}, map[string]string{
		"session": "The request's session",
		"slot":    "The request's slot",
		"user":    "The basic_auth user who sends it",
		"pool":    "The pool that it asks for",
		"country": "The country that it asks for",
	}, func(query url.Values, args []string) error {
		query.Set("url", args[0])
		// Caddy logs the URIs of admin requests, so a password is removed here.
		if u, err := url.Parse(args[0]); err == nil && u.User != nil {
			u.User = nil
			query.Set("url", u.String())
		}
		return getAndPrint(c, "explain?"+query.Encode(), (*printer).printExplanation)
	})
}

func (p *printer) printExplanation(e *api.Explanation) {
	p.printLine("Origin:  %s (%s)", e.Origin, e.Diagnosis)
	p.printLine("Pool:    %s", e.Pool)
	p.printField("Session:", e.Session)
	p.printLine("Exit:    %s", cmp.Or(e.Exit, "none at present"))
	p.printLine("Why:     %s", e.Reason)
	for i, step := range e.Steps {
		if i == 0 {
			p.printLine("")
		}
		p.printLine("%d. %s", i+1, step)
	}
	if len(e.Candidates) > 0 {
		p.printParagraph("Next candidates:")
		p.printCells(e.Candidates)
	}
}
