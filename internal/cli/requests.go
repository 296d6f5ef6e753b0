package cli

import (
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

func (c *client) newRequestsCommand() *cobra.Command {
	cmd := c.bindCommand(&cobra.Command{
		Use:     "requests [PART-OF-URL]",
		Short:   "Shows recent requests that failed or needed a retry, with each attempt",
		Example: "  caddy exitvane requests /cart --session alice\n  caddy exitvane requests --origin shop.example --failed",
		Args:    cobra.MaximumNArgs(1),
	}, map[string]string{
		"origin":  "Only requests to this origin",
		"user":    "Only those of this basic_auth user",
		"session": "Only those of this session",
		"exit":    "Only those with an attempt on this exit",
		"id":      "Only the one whose response had this Exitvane-Attempt-Id",
	}, func(query url.Values, args []string) error {
		// Caddy logs the URIs of admin requests, so the values of a query are removed here.
		query.Set("q", requestlog.RedactQueryValues(strings.Join(args, "")))
		return getAndPrint(c, "requests?"+query.Encode(), (*printer).printRequests)
	})
	cmd.Flags().Bool("failed", false, "Omit those that a retry delivered")
	cmd.Flags().Int("limit", 20, "The maximum number of requests to show")
	return cmd
}

func (p *printer) printRequests(page *admin.Page[requestlog.Request]) {
	for _, r := range page.Items {
		p.printRequest(&r)
	}
	if page.Total == 0 {
		p.printLine("No request matches. Only those that failed or needed more than one attempt are kept, by the node that served them.")
	} else if page.Total > len(page.Items) {
		p.printParagraph("The latest %d of %d. For more, use a higher --limit.", len(page.Items), page.Total)
	}
}

func (p *printer) printRequest(r *requestlog.Request) {
	p.printParagraph("%s  %s %s", r.Time.Local().Format(time.DateTime), r.Method, r.URL)
	p.printLine("  The client got %d after %s: %s", r.Status, formatMilliseconds(r.DurationMS), r.Result)
	p.printField("  User:", r.User)
	p.printField("  Session:", r.Session)
	p.printField("  Action:", string(r.Action))
	p.printField("  Id:", r.ID)
	for i, a := range r.Attempts {
		p.printLine("  %d. %s: %s, after %s", i+1, a.Exit, a.Result, formatMilliseconds(a.DurationMS))
		p.printField("     Chosen:", a.Why)
		p.printField("     Blamed:", string(a.Blamed))
		p.printField("     Because:", a.Because)
	}
}

func formatMilliseconds(ms float64) string {
	return time.Duration(ms * float64(time.Millisecond)).Round(100 * time.Microsecond).String()
}
