package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/telemetry/metrics"
)

const benchExits, benchOrigins = 10_000, 100

func benchOrigin(i int) string { return fmt.Sprintf("site%d.example", i) }

// fillMatrix gives every exit a pair on every origin. One in ten is blocked.
func fillMatrix(b *testing.B, w *admintest.World) {
	exits, now := admintest.NewExitRange("10.0.0.1", benchExits, 64500), time.Now()
	for o := range benchOrigins {
		records := engine.Records{Origins: []engine.OriginRecord{{Origin: benchOrigin(o), LastUsed: now, LastGood: now}}}
		for i, x := range exits {
			pair := engine.PairRecord{Origin: benchOrigin(o), Exit: x.ID(), Score: 1, Trials: 20, Good: 20, Seen: true, LastGood: now}
			if (i/256+o)%10 == 0 {
				pair.Score, pair.Good, pair.Streak, pair.Kind, pair.Status = 0.4, 0, 5, outcome.Responded, http.StatusForbidden
				pair.LastGood, pair.LastBad, pair.Decided, pair.Until = time.Time{}, now, now, now.Add(15*time.Minute)
			}
			records.Pairs = append(records.Pairs, pair)
		}
		w.Engine.MergeRecords(records)
	}
	if pairs := w.Engine.Status().Pairs; pairs != benchExits*benchOrigins {
		b.Fatalf("the matrix has %d pairs", pairs)
	}
}

// discardingWriter keeps only the status.
type discardingWriter struct{ *httptest.ResponseRecorder }

func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }

// BenchmarkPickDuringAdminCalls times requests (pick, report and release) while
// one admin call runs again and again over a million pairs. "none" is the floor
// that the machine sets: a core is kept busy, but not with the engine.
func BenchmarkPickDuringAdminCalls(b *testing.B) {
	w := admintest.New(b, engine.Pool{}, admintest.NewExitRange("10.0.0.1", benchExits, 64500))
	fillMatrix(b, w)
	for o := range benchOrigins { // An origin's first request sets up its turns, which would inflate the floor.
		w.Crawl(benchOrigin(o), 100, 0, admintest.RespondWith(200))
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.New(func() *metrics.Source { return &metrics.Source{Engine: w.Engine} }))
	mux := http.NewServeMux()
	mux.Handle(admin.Prefix, admin.New(w.Backend))
	mux.Handle(admin.Prefix+"metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc(admin.Prefix+"none", func(http.ResponseWriter, *http.Request) {
		for start := time.Now(); time.Since(start) < 10*time.Millisecond; {
		}
	})
	for _, request := range []string{
		"GET none", "GET status", "GET metrics", "GET exits", "GET origins", "GET explain?url=site1.example",
		"GET matrix", "GET matrix?sort=-score", "GET matrix?by=range", "GET matrix?format=csv", "GET heatmap?origin_limit=100", "GET heatmap?by=range&origin_limit=100",
		"GET reports/findings", "GET reports/entropy", "GET reports/clusters", "GET reports/wasted", "GET reports/usage",
		"POST origins/site0.example/release", "POST exits/10.0.0.1:8080/release", "DELETE matrix?all=true",
	} {
		method, route, _ := strings.Cut(request, " ")
		b.Run(strings.ReplaceAll(request, "/", "."), func(b *testing.B) {
			stop := timeRequests(b, w)
			for b.Loop() {
				response := discardingWriter{httptest.NewRecorder()}
				if mux.ServeHTTP(response, httptest.NewRequest(method, admin.Prefix+route, nil)); response.Code != http.StatusOK {
					b.Errorf("status %d", response.Code)
				}
			}
			times := stop()
			b.ReportMetric(float64(len(times)), "picks")
			b.ReportMetric(float64(times[len(times)*99/100])/1e3, "p99-pick-µs")
			b.ReportMetric(float64(times[len(times)*999/1000])/1e3, "p99.9-pick-µs")
			b.ReportMetric(float64(times[len(times)-1])/1e3, "longest-pick-µs")
		})
	}
}

// timeRequests sends a request every 50 µs until stop, which gives their times in order.
func timeRequests(b *testing.B, w *admintest.World) (stop func() []time.Duration) {
	done, result := make(chan struct{}), make(chan []time.Duration)
	go func() {
		var times []time.Duration
		for site := admintest.RespondWith(200); ; {
			r := w.Request(benchOrigin(len(times) % benchOrigins))
			start := time.Now()
			if err := w.Send(r, site); err != nil {
				b.Error(err)
			}
			times = append(times, time.Since(start))
			for time.Since(start) < 50*time.Microsecond { // a sleep this short would last a millisecond
			}
			select {
			case <-done:
				slices.Sort(times)
				result <- times
				return
			default:
			}
		}
	}()
	return func() []time.Duration {
		close(done)
		return <-result
	}
}
