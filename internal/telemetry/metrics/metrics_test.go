package metrics_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/mocknet/need"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/telemetry/metrics"
)

func newWorld(t *testing.T) *admintest.World {
	return admintest.New(t, engine.Pool{PricePerGB: 5, Budgets: usage.Budgets{Day: 1e9}}, admintest.NewExitRange("198.51.100.1", 4, 0))
}

func readSource(w *admintest.World) *metrics.Source {
	return &metrics.Source{Engine: w.Engine, Lists: w.Lists, IsStateOK: w.State.Problem == "", Cache: w.Cache.Status()}
}

// scrapeMetrics gives each series' value, by its name and label values joined with spaces.
func scrapeMetrics(t *testing.T, collector *metrics.Collector) map[string]float64 {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			name := strings.TrimPrefix(family.GetName(), "exitvane_")
			for _, label := range m.Label {
				name += " " + label.GetValue()
			}
			values[name] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
		}
	}
	return values
}

func expectMetrics(t *testing.T, actual, expected map[string]float64) {
	t.Helper()
	for name, value := range expected {
		if v, ok := actual[name]; !ok || v != value {
			t.Errorf("%s is %v (present: %v), expected %v", name, v, ok, value)
		}
	}
}

func TestMetricsReflectTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		collector := metrics.New(func() *metrics.Source { return readSource(w) })
		w.Crawl("shop.example", 8, time.Second, admintest.RespondWith(200))
		w.Crawl("shop.example", 20, time.Second/10, admintest.BlockExits("198.51.100.1:"))
		w.Lists, w.State.Problem = []source.Status{{Pool: "main", Error: "is empty"}}, "disk full"
		expectMetrics(t, scrapeMetrics(t, collector), map[string]float64{
			"requests_total": 28, "delivered_total": 28, "attempts_total good": 28, "attempts_total blocked": 1, "refusals_total no_exit": 0,
			"exits main healthy": 4, "exits main reachable": 0, "sources_failing main": 1, "state_ok": 0, "pairs": 4,
			"pool_bytes_total received main": 29 * admintest.Received, "pool_budget_used_bytes main": 29 * (admintest.Sent + admintest.Received),
			"origin_recent_requests shop.example": 28, "origin_recent_blocked shop.example": 1, "origin_pairs shop.example proven": 3,
		})
		time.Sleep(10 * time.Minute)
		expectMetrics(t, scrapeMetrics(t, collector), map[string]float64{"origin_recent_requests shop.example": 0, "requests_total": 28})
	})
}

func TestCountersStayMonotonicWhenTheEngineIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		collector := metrics.New(func() *metrics.Source { return readSource(w) })
		w.Crawl("shop.example", 10, 0, admintest.RespondWith(200))
		scrapeMetrics(t, collector)
		w = newWorld(t)
		expectMetrics(t, scrapeMetrics(t, collector), map[string]float64{"requests_total": 10, "pool_attempts_total main": 10})
		w.Crawl("shop.example", 3, 0, admintest.RespondWith(200))
		expectMetrics(t, scrapeMetrics(t, collector), map[string]float64{"requests_total": 13, "pool_attempts_total main": 13})
	})
}

func TestOriginSeriesAreBoundedAndIncludeABusyOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, ever := newWorld(t), map[string]bool{}
		collector := metrics.New(func() *metrics.Source { return readSource(w) })
		for round := range 5 {
			for i := range 200 {
				w.Crawl(fmt.Sprintf("%d-%d.example", 9-round, i), 1, 0, admintest.RespondWith(200))
			}
			for name := range scrapeMetrics(t, collector) {
				if strings.HasPrefix(name, "origin_recent_requests") {
					ever[name] = true
				}
			}
		}
		if len(ever) != 50 {
			t.Errorf("%d origins have had series, expected 50", len(ever))
		}
		w.Crawl("shop.example", 10, 0, admintest.RespondWith(200))
		w.Crawl("\xff.example", 10, 0, admintest.RespondWith(200))
		expectMetrics(t, scrapeMetrics(t, collector), map[string]float64{"origin_recent_requests shop.example": 10})
	})
}

func TestAlertsNameOnlyRealMetricsAndTheDocsNameAll(t *testing.T) {
	w, exported := newWorld(t), map[string]bool{}
	w.Crawl("shop.example", 1, 0, admintest.RespondWith(200))
	for series := range scrapeMetrics(t, metrics.New(func() *metrics.Source { return readSource(w) })) {
		name, _, _ := strings.Cut(series, " ")
		exported["exitvane_"+name] = true
	}
	readMetricNames := func(path string) map[string]bool {
		text, err := os.ReadFile("../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		names := map[string]bool{}
		for _, name := range regexp.MustCompile(`exitvane_\w+`).FindAllString(string(text), -1) {
			if names[name] = true; !exported[name] && name != "exitvane_dashboard" {
				t.Errorf("%s names %s, which is no metric", path, name)
			}
		}
		return names
	}
	if len(readMetricNames("deploy/alerts.yml")) == 0 {
		t.Error("the alerts name no metric")
	}
	documented := readMetricNames("docs/monitoring.md")
	for name := range exported {
		if !documented[name] {
			t.Errorf("docs/monitoring.md lacks %s", name)
		}
	}
}

func TestAlertRulesPassPromtool(t *testing.T) {
	need.FindProgram(t, "promtool")
	for _, args := range [][]string{{"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		cmd := exec.CommandContext(t.Context(), "promtool", args...)
		cmd.Dir = "../../../deploy"
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}
