package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/source/list"
)

// checkReport is what --json prints. A dry run omits the results of probes.
type checkReport struct {
	URLs       []string       `json:"urls,omitempty"`
	Exits      []checkRow     `json:"exits"`
	Working    *int           `json:"working,omitempty"`
	Duplicates int            `json:"duplicates"`
	Skipped    int            `json:"skipped"`
	Problems   []list.Problem `json:"problems"`
}

type checkRow struct {
	ID          exit.ID     `json:"id"`
	Scheme      exit.Scheme `json:"scheme"`
	Host        string      `json:"host"`
	Port        uint16      `json:"port"`
	User        string      `json:"user,omitempty"`
	HasPassword bool        `json:"has_password,omitempty"`
	Country     string      `json:"country,omitempty"`
	ASN         uint32      `json:"asn,omitempty"`
	Egress      netip.Addr  `json:"egress,omitzero"`
	Cohort      string      `json:"cohort,omitempty"`
	Works       *bool       `json:"works,omitempty"`
	Results     []checkCell `json:"results,omitempty"`

	exit exit.Exit
}

func (c *checker) newReport(l *list.List, defaults list.Defaults) *checkReport {
	report := &checkReport{Duplicates: l.Duplicates, Skipped: l.Skipped, Problems: append([]list.Problem{}, l.Problems...)}
	for _, target := range c.urls {
		u, _ := url.Parse(target) // validateFlags has parsed it.
		u.User = nil
		report.URLs = append(report.URLs, u.String())
	}
	for _, e := range l.Exits(defaults) {
		row := checkRow{
			ID: e.ID(), Scheme: e.Scheme, Host: e.Host, Port: e.Port, HasPassword: e.Password != "",
			Country: e.Country, ASN: e.ASN, Egress: e.Egress, Cohort: e.Cohort, exit: e,
		}
		// The user shows that a line was read in the right order. One without a password is itself the secret.
		if c.isDryRun && row.HasPassword {
			row.User = e.User
		} else if c.isDryRun && e.User != "" {
			row.User = "****"
		}
		report.Exits = append(report.Exits, row)
	}
	return report
}

func (r *checkReport) hasResult(matches func(checkRow, checkCell) bool) bool {
	return slices.ContainsFunc(r.Exits, func(row checkRow) bool {
		return slices.ContainsFunc(row.Results, func(cell checkCell) bool { return matches(row, cell) })
	})
}

func (c *checker) printReport(report *checkReport) error {
	var notes, p printer
	for _, problem := range report.Problems {
		notes.printLine("%s %s", c.getSourceName(), problem)
	}
	if more := report.Skipped - len(report.Problems); more > 0 {
		notes.printLine("%s: %s skipped", c.getSourceName(), formatCount(more, "more line"))
	}
	_, _ = notes.WriteTo(c.stderr)

	switch {
	case c.printsJSON:
		body, _ := json.Marshal(report) // It has no field that can fail.
		p.printJSON(body)
	case c.isDryRun:
		p.printListedExits(report.Exits)
		p.printParagraph("Read %s%s.", formatCount(len(report.Exits), "exit"), report.describeSkippedLines())
	default:
		p.printProbedExits(report)
		p.printCheckSummary(report)
		rulesOutWrongScheme := func(row checkRow, cell checkCell) bool { return row.Scheme != exit.HTTP || cell.Status != 0 }
		if c.scheme == "" && len(c.urls) > 0 && !report.hasResult(rulesOutWrongScheme) {
			p.printLine("All were assumed to be HTTP proxies. If they are not, say so with --scheme, as in --scheme socks5.")
		}
	}
	_, err := p.WriteTo(c.stdout)
	return err
}

func (r *checkReport) describeSkippedLines() (text string) {
	if r.Skipped > 0 {
		text += "; skipped " + formatCount(r.Skipped, "line")
	}
	if r.Duplicates > 0 {
		text += "; left out " + formatCount(r.Duplicates, "duplicate")
	}
	return text
}

func (p *printer) printListedExits(rows []checkRow) {
	printTable(p, "EXIT SCHEME USER PASSWORD LABELS", rows, func(row checkRow) []any {
		password := "-"
		if row.HasPassword {
			password = "****"
		}
		return []any{row.ID, row.Scheme, cmp.Or(row.User, "-"), password, list.FormatLabels(row.exit)}
	})
}

func (p *printer) printProbedExits(report *checkReport) {
	header := "EXIT SCHEME"
	for _, target := range report.URLs {
		header += " " + strings.ReplaceAll(sanitizeForTerminal(target), " ", "%20")
	}
	if len(report.URLs) == 0 {
		header += " CONNECTION"
	}
	printTable(p, header, report.Exits, func(row checkRow) []any {
		cells := []any{row.ID, row.Scheme}
		for _, result := range row.Results {
			cells = append(cells, result)
		}
		return cells
	})
}

func (cell checkCell) String() string {
	latency := fmt.Sprintf("%.0f ms", max(cell.LatencyMS, 1))
	switch {
	case !cell.OK:
		return "FAIL " + cell.Reason
	case cell.Status == 0:
		return "reachable, " + latency
	case cell.Egress.IsValid():
		return fmt.Sprintf("ok %d, %s, as %s", cell.Status, latency, cell.Egress)
	}
	return fmt.Sprintf("ok %d, %s", cell.Status, latency)
}

func (p *printer) printCheckSummary(report *checkReport) {
	all := formatCount(len(report.Exits), "exit")
	if len(report.URLs) == 0 {
		p.printParagraph("Reachable: %d of %s%s.", *report.Working, all, report.describeSkippedLines())
		p.printLine("Nothing was sent through them. Add --url to test their passwords and a site.")
		return
	}
	p.printParagraph("Working: %d of %s%s.", *report.Working, all, report.describeSkippedLines())
	if len(report.URLs) == 1 {
		return
	}
	for column, target := range report.URLs {
		workingCount := 0
		for _, row := range report.Exits {
			if row.Results[column].OK {
				workingCount++
			}
		}
		p.printLine("  %d on %s", workingCount, target)
	}
}
