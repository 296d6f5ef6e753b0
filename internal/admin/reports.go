package admin

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
)

func reportFindings(r *request) (any, error) {
	levels, origin := r.parseMinLevel(), r.getOriginParam()
	findings := analysis.ListFindings(r.Context(), r.Engine, origin)
	if origin == "" {
		findings = slices.Concat(findings, collectStatus(r).Notices, analysis.ListCacheFindings(r.Cache.Status()))
	}
	rows := filterSeq(slices.Values(findings), func(f *analysis.Finding) bool { return levels.matches(f.Level) })
	return newTable("findings", "-importance", func(f *analysis.Finding) rowID { return rowID{f.Origin, f.Text} }).serveRows(r, rows)
}

func reportClusters(r *request) (any, error) {
	kinds, minBlocked := parseChoices(r, "by", classKindNames), r.parseNumber("min", 1, 1, 1_000_000)
	if len(kinds) == 0 {
		kinds = []string{exit.ByRange.String(), exit.ByASN.String()}
	}
	finder := analysis.NewClusterFinder(r.Engine)
	clusters := flatMapSeq(listRequestedOrigins(r), func(o api.Origin) []analysis.Cluster { return finder.ListClusters(&o, nil) })
	rows := filterSeq(clusters, func(c *analysis.Cluster) bool { return kinds.matches(c.By) && c.Blocked >= minBlocked })
	return newTable("clusters", "-blocked", func(c *analysis.Cluster) rowID { return rowID{c.Origin, c.By, c.Class} }).serveRows(r, rows)
}

type wastedReport struct {
	Page[analysis.Wasted]
	// Healthy counts the pairs that work, and Share is Total over it.
	Healthy int     `json:"proven"`
	Share   float64 `json:"share"`
	// Drop is the start of reports/drop, which has DropTotal rows.
	Drop      []analysis.FailingExit `json:"drop"`
	DropTotal int                    `json:"drop_total"`
}

func reportWasted(r *request) (any, error) {
	summaries, healthyCount := analysis.SummarizeExits(r.Context(), r.Engine), 0
	rows := flatMapSeq(r.Engine.Cells(r.getOriginParam(), ""), func(cell api.Cell) []analysis.Wasted {
		if cell.State != api.StateHealthy {
			return nil
		}
		healthyCount++
		return summaries.FindWasted(&cell)
	})
	page, err := newTable("wasted", "", func(w *analysis.Wasted) rowID { return rowID{w.Origin, string(w.Exit)} }).serveRows(r, rows)
	failing := summaries.ListFailingExits(r.Engine)
	return wastedReport{page, healthyCount, analysis.ComputeRatio(page.Total, healthyCount), failing[:min(len(failing), page.Limit)], len(failing)}, err
}

func reportDrop(r *request) (any, error) {
	pool, failing := r.parsePoolParam(), analysis.SummarizeExits(r.Context(), r.Engine).ListFailingExits(r.Engine)
	rows := filterSeq(slices.Values(failing), func(x *analysis.FailingExit) bool { return pool == "" || slices.Contains(x.Pools, pool) })
	return newTable("drop", "", func(x *analysis.FailingExit) rowID { return rowID{string(x.Exit)} }).serveRows(r, rows)
}

func reportLimits(r *request) (any, error) {
	return newTable("limits", "", func(l *api.Limit) rowID { return rowID{l.Origin} }).serveRows(r, r.Engine.Limits(r.getOriginParam()))
}

func reportEntropy(r *request) (any, error) {
	rows := mapSeq(listRequestedOrigins(r), func(o api.Origin) analysis.Entropy {
		return analysis.ComputeEntropy(r.Engine.Cells(o.Name, ""), o.Name)
	})
	return newTable("entropy", "", func(e *analysis.Entropy) rowID { return rowID{e.Origin} }).serveRows(r, rows)
}

type recoveryReport struct {
	Page[analysis.Recovery]
	// Median and Longest are over all pages.
	Median  float64 `json:"median_seconds"`
	Longest float64 `json:"longest_seconds"`
}

func reportRecovery(r *request) (any, error) {
	rows, median, longest := analysis.ListRecoveries(r.Engine, r.getOriginParam(), r.getExitParam())
	getID := func(row *analysis.Recovery) rowID {
		return rowID{row.Origin, string(row.Exit), row.Recovered.Format(time.RFC3339Nano)}
	}
	page, err := newTable("recovery", "-recovered", getID).serveRows(r, slices.Values(rows))
	return recoveryReport{page, median, longest}, err
}

// reportAffinity responds with one object, or a CSV of one row.
func reportAffinity(r *request) (any, error) {
	report := r.Engine.ReportAffinity()
	_, err := newTable("affinity", "", func(*api.AffinityReport) rowID { return rowID{} }).serveRows(r, slices.Values([]api.AffinityReport{report}))
	return report, err
}
