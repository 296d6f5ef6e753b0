package cli

import (
	"context"
	"errors"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/source/health"
	"github.com/exitvane/exitvane/internal/upstream"
)

// checkCell is the result of one exit on one URL, or of connecting to it.
type checkCell struct {
	URL       string  `json:"url,omitempty"`
	OK        bool    `json:"ok"`
	Status    int     `json:"status,omitempty"`
	LatencyMS float64 `json:"latency_ms"`
	Reason    string  `json:"reason,omitempty"`
	health.Echo

	// isLocalError marks a failure of this machine, not of the exit.
	isLocalError bool
}

// probeAll fills in the report. It goes URL by URL, so that an exit seldom
// has two probes at once.
func (c *checker) probeAll(ctx context.Context, report *checkReport) error {
	targets := c.urls
	if len(targets) == 0 {
		targets = []string{""}
	}
	rows := report.Exits
	for i := range rows {
		rows[i].Results = make([]checkCell, len(targets))
	}
	probeCount := len(rows) * len(targets)
	bar := c.newProgressBar(probeCount)
	var group errgroup.Group
	group.SetLimit(c.concurrency)
	for n := 0; n < probeCount && ctx.Err() == nil; n++ {
		row, column := &rows[n%len(rows)], n/len(rows)
		group.Go(func() error {
			row.Results[column] = c.probeExit(ctx, &row.exit, targets[column])
			return bar.Add(1)
		})
	}
	_ = group.Wait() // Only the progress bar can fail.
	_ = bar.Finish()
	if ctx.Err() != nil {
		return errors.New("the check was interrupted; nothing was written")
	}
	c.markWorkingExits(report)
	return nil
}

func (c *checker) newProgressBar(probeCount int) *progressbar.ProgressBar {
	file, ok := c.stderr.(*os.File)
	return progressbar.NewOptions(probeCount,
		progressbar.OptionSetVisibility(ok && term.IsTerminal(int(file.Fd()))),
		progressbar.OptionSetWriter(c.stderr),
		progressbar.OptionSetDescription("checking"),
		progressbar.OptionShowCount(),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish())
}

// probeExit fetches target through x, or with no target only connects to x.
func (c *checker) probeExit(ctx context.Context, x *exit.Exit, target string) (cell checkCell) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	start := time.Now()
	var page *upstream.Page
	var err error
	if target == "" {
		err = c.dialer.Ping(ctx, x)
	} else {
		page, err = c.dialer.Fetch(ctx, x, target)
	}
	latency := time.Since(start)
	switch {
	case err != nil:
		failure := upstream.AsError(err)
		cell.Reason, cell.isLocalError = failure.Error(), failure.Local
	case page != nil:
		latency, cell.Status, cell.Reason = page.Latency, page.Status, describeBlock(page)
		cell.Echo = health.ParseEcho(page.Body)
	}
	cell.OK, cell.LatencyMS = cell.Reason == "", float64(latency.Microseconds())/1000
	return cell
}

// describeBlock returns "" for a good response: a 2xx or 3xx that is no challenge.
func describeBlock(page *upstream.Page) string {
	status := strings.TrimSpace("status " + strconv.Itoa(page.Status) + " " + http.StatusText(page.Status))
	if rule := health.FindChallenge(page); rule != "" {
		return "challenge page (" + rule + "), " + status
	}
	if page.Status < http.StatusOK || page.Status >= http.StatusBadRequest {
		return status
	}
	return ""
}

func (c *checker) markWorkingExits(report *checkReport) {
	report.Working = new(int)
	for i := range report.Exits {
		row := &report.Exits[i]
		for column, target := range report.URLs {
			row.Results[column].URL = target
		}
		works := slices.ContainsFunc(row.Results, func(cell checkCell) bool { return cell.OK })
		if c.requiresAll {
			works = !slices.ContainsFunc(row.Results, func(cell checkCell) bool { return !cell.OK })
		}
		if row.Works = &works; works {
			*report.Working++
		}
	}
}
