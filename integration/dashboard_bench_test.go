package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/admin/dashboard"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
)

// serveMillionPairs serves the dashboard over 10,000 exits and 100 origins, each of which blocks some exits.
func serveMillionPairs(b *testing.B) (addr string) {
	exits, now, random := admintest.NewExitRange("10.0.0.1", 10_000, 64500), time.Now(), rand.New(rand.NewPCG(1, 2))
	w := admintest.New(b, engine.Pool{}, exits)
	for o := range 100 {
		origin, strictness := fmt.Sprintf("site%02d.example", o), random.Float64()*random.Float64()/2
		records := engine.Records{Origins: []engine.OriginRecord{{Origin: origin, LastUsed: now, LastGood: now}}}
		for _, x := range exits {
			pair := engine.PairRecord{Origin: origin, Exit: x.ID(), Score: 1, Trials: 9, Good: 9, Seen: true, LastGood: now}
			if random.Float64() < strictness {
				pair.Score, pair.Good, pair.Streak, pair.LastGood = 0.5, 0, 3, time.Time{}
				pair.Kind, pair.Status, pair.LastBad, pair.Decided, pair.Until = outcome.Responded, http.StatusForbidden, now, now, now.Add(time.Hour)
			}
			records.Pairs = append(records.Pairs, pair)
		}
		w.Engine.MergeRecords(records)
	}
	if pairs := w.Engine.Status().Pairs; pairs != 1_000_000 {
		b.Fatalf("the matrix has %d pairs", pairs)
	}
	server := httptest.NewServer(admin.NewDashboard(admin.New(w.Backend), dashboard.Page(), admintest.HasNoLogin))
	b.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// BenchmarkDashboardAtAMillionPairs times each step from the input until the page shows its result.
func BenchmarkDashboardAtAMillionPairs(b *testing.B) {
	tab := openDashboard(b, serveMillionPairs(b), "view=events")
	spent := map[string]time.Duration{}
	step := func(name string, input func(), selector, text string) {
		began := time.Now()
		input()
		tab.expectText(selector, text)
		spent[name] += time.Since(began)
	}
	for b.Loop() {
		tab.runActions(chromedp.Navigate("about:blank"))
		step("load", func() { tab.runActions(chromedp.Navigate(tab.home)) }, "#map", "1–20 of 10,000 exits")
		tab.expectText("#findings", "blocks")
		step("cell", func() { tab.click("#grid", tab.listRowLabels()[0]+" on ") }, "#drawer", "Evidence")
		tab.pressKeys(kb.Escape)
		tab.expectNoText("#drawer")
		step("page", func() { tab.pressKeys(kb.PageDown) }, "#map", "21–40 of 10,000 exits")
		step("group", func() { tab.click("#map .segments", "Range") }, "#map", "1–20 of 40 groups")
		step("search", func() { tab.pressShortcut('/'); tab.pressKeys("10.0.17.0/24") }, "#grid tbody tr:only-child", "10.0.17.0/24")
	}
	b.ReportMetric(evaluateInPage[float64](tab, `() => performance.memory.usedJSHeapSize / 1e6`), "heap-MB")
	for name, total := range spent {
		b.ReportMetric(float64(total.Milliseconds())/float64(b.N), name+"-ms")
	}
}
