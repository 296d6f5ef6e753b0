//go:build unix

package store_test

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/monitor"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const benchExits, benchOrigins = 10_000, 100

func reportCostPerPair(b *testing.B, spent time.Duration, pairs int) {
	b.ReportMetric(float64(spent)/float64(b.N*pairs), "cpu-ns/pair")
}

func newEngineWithMillionPairs(b *testing.B) *engine.Engine {
	e := storetest.NewEngine(b, engine.Config{}, benchExits)
	e.MergeRecords(storetest.GeneratePairs(benchExits, benchOrigins))
	return e
}

// loadRepeatedly times Open on a location that holds millionPairs.
func loadRepeatedly(b *testing.B, location string) {
	var spent time.Duration
	for b.Loop() {
		b.StopTimer()
		e := storetest.NewEngine(b, engine.Config{}, benchExits)
		runtime.GC()
		b.StartTimer()
		var n *storetest.Node
		spent += storetest.MeasureCPU(func() { n = storetest.AttachStore(b, e, location, "test") })
		b.StopTimer()
		if got := e.Status().Pairs; got != benchExits*benchOrigins {
			b.Fatalf("loaded %d pairs: %+v", got, n.Status())
		}
		storetest.RequireNoError(b, n.Close())
		b.StartTimer()
	}
	reportCostPerPair(b, spent, benchExits*benchOrigins)
}

func BenchmarkFileRewrite(b *testing.B) {
	e := newEngineWithMillionPairs(b)
	runtime.GC()
	var path string
	spent := storetest.MeasureCPU(func() {
		for b.Loop() {
			n := storetest.AttachStore(b, e, b.TempDir(), "test")
			storetest.RequireNoError(b, n.Close())
			path = n.Status().Place
		}
	})
	info, err := os.Stat(path)
	storetest.RequireNoError(b, err)
	reportCostPerPair(b, spent, benchExits*benchOrigins)
	b.ReportMetric(float64(info.Size())/(benchExits*benchOrigins), "bytes/pair")
}

func BenchmarkFileLoad(b *testing.B) {
	directory := b.TempDir()
	storetest.RequireNoError(b, storetest.AttachStore(b, newEngineWithMillionPairs(b), directory, "test").Close())
	loadRepeatedly(b, directory)
}

// BenchmarkNewPin is the first request of a session, with 1 or 64 at a time.
func BenchmarkNewPin(b *testing.B) {
	for _, kind := range []monitor.Kind{monitor.Embedded, monitor.Valkey} {
		for _, parallel := range []int{1, 64} {
			b.Run(fmt.Sprint(kind, "/", parallel), func(b *testing.B) {
				location := b.TempDir()
				if kind == monitor.Valkey {
					location = storetest.StartServer(b).URL()
				}
				n := storetest.StartNode(b, location, 1000)
				var next atomic.Int64
				done := make(chan struct{})
				b.ResetTimer()
				for range parallel {
					go func() {
						for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
							n.PinSession(fmt.Sprint("s", i))
						}
						done <- struct{}{}
					}()
				}
				for range parallel {
					<-done
				}
			})
		}
	}
}

func BenchmarkClusterJoin(b *testing.B) {
	server := storetest.StartServer(b)
	first := storetest.AttachStore(b, newEngineWithMillionPairs(b), server.URL(), "test")
	storetest.WaitUntil(b, "the log has become a snapshot", func() bool {
		time.Sleep(250 * time.Millisecond)
		cut, _ := server.RunCommand("HGET", "exitvane:{test}:"+"meta", "cut").AsInt64()
		return cut > 0
	})
	storetest.RequireNoError(b, first.Close())
	loadRepeatedly(b, server.URL())
	size, _ := server.RunCommand("MEMORY", "USAGE", "exitvane:{test}:"+"snapshot", "SAMPLES", "0").AsInt64()
	b.ReportMetric(float64(size)/(benchExits*benchOrigins), "server-bytes/pair")
}
