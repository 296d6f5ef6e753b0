package engine

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// newBenchmarkEngine tracks changes as it does with state on.
func newBenchmarkEngine(b *testing.B, exits int, pol *policy.Policy) *Engine {
	e := New(Config{})
	b.Cleanup(e.Close)
	e.SetPinStore(acceptingPinStore{})
	e.SetPools([]Pool{{Name: "main", Policy: pol, Listed: true}})
	list := make([]exit.Exit, exits)
	for i := range list {
		list[i] = exit.Exit{Scheme: exit.HTTP, Host: fmt.Sprintf("10.%d.%d.%d", i>>12, i>>4&255, i&15), Port: 80}
	}
	e.SetExits("main", list)
	return e
}

func runCall(b *testing.B, e *Engine, r Request) {
	c := &Call{Request: r}
	l, err := e.Pick(context.Background(), c)
	if err != nil {
		b.Fatal(err)
	}
	l.Report(outcome.Outcome{Kind: outcome.Responded, Status: 200, Latency: time.Millisecond})
	l.Release(100, 2000)
	e.FinishCall(c)
}

// BenchmarkPickAndReport is a whole call: pick, report, release and finish.
func BenchmarkPickAndReport(b *testing.B) {
	for _, ejectedPercent := range []int{0, 95} {
		for _, exits := range []int{100, 100_000} {
			b.Run(fmt.Sprintf("exits=%d/ejected=%d%%", exits, ejectedPercent), func(b *testing.B) {
				pol := policy.Default()
				e := newBenchmarkEngine(b, exits, pol)
				r := Request{Origin: shop, Target: "/", Policy: pol, Pool: "main", Replayable: true}
				for range 2 * exits {
					runCall(b, e, r)
				}
				var ejections Records
				for cell := range e.Cells(shop, "") {
					if now := time.Now().Add(time.Second); len(ejections.Pairs) < exits*ejectedPercent/100 {
						ejections.Pairs = append(ejections.Pairs, PairRecord{Origin: shop, Exit: cell.Exit, Streak: 3, LastBad: now, Decided: now, Until: now.Add(time.Hour)})
					}
				}
				e.MergeRecords(ejections)
				runtime.GC()
				b.ReportAllocs()
				for b.Loop() {
					runCall(b, e, r)
				}
				if v, _ := e.Origin(shop); v.Blocked != len(ejections.Pairs) {
					b.Fatalf("%d pairs are ejected, expected %d", v.Blocked, len(ejections.Pairs))
				}
			})
		}
	}
}

// measureHeapGrowth is the memory that fill leaves in use.
func measureHeapGrowth(e *Engine, fill func()) float64 {
	heap := func() float64 {
		var m runtime.MemStats
		e.DrainChanges()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapInuse)
	}
	before := heap()
	fill()
	return heap() - before
}

func BenchmarkMemoryPerPair(b *testing.B) {
	const exits, origins = 10_000, 100
	for b.Loop() {
		pol := policy.Default()
		e := newBenchmarkEngine(b, exits, pol)
		grown := measureHeapGrowth(e, func() {
			for i := range exits * origins {
				runCall(b, e, Request{Origin: strconv.Itoa(i / exits), Policy: pol, Pool: "main", Replayable: true})
			}
		})
		b.ReportMetric(grown/float64(e.Status().Pairs), "B/pair")
		b.ReportMetric(float64(e.Status().Pairs), "pairs")
	}
}

func BenchmarkMemoryOf100000Sessions(b *testing.B) {
	for b.Loop() {
		pol := policy.Default()
		e := newBenchmarkEngine(b, 1000, pol)
		grown := measureHeapGrowth(e, func() {
			for i := range 300_000 {
				runCall(b, e, Request{Origin: shop, Session: "account-" + strconv.Itoa(i/3), Policy: pol, Pool: "main"})
			}
		})
		b.ReportMetric(grown/1e6, "MB")
	}
}

// BenchmarkFlood shows memory levelling off under a million distinct hosts or session names.
func BenchmarkFlood(b *testing.B) {
	for name, request := range map[string]func(string) Request{
		"hosts":    func(n string) Request { return Request{Origin: n + ".test"} },
		"sessions": func(n string) Request { return Request{Origin: shop, Session: n} },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				pol := policy.Default()
				e, total := newBenchmarkEngine(b, 100, pol), 0.0
				for half, unit := range []string{"MB@500k", "MB@1M"} {
					total += measureHeapGrowth(e, func() {
						for i := range 500_000 {
							r := request(strconv.Itoa(half*500_000 + i))
							r.Policy, r.Pool = pol, "main"
							runCall(b, e, r)
						}
					})
					b.ReportMetric(total/1e6, unit)
				}
			}
		})
	}
}
