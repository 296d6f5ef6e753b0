//go:build unix

package cluster_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const benchExits, benchOrigins = 10_000, 100

// BenchmarkClusterSync makes requests on one node and carries their records to
// another, timing only the two nodes' syncs.
func BenchmarkClusterSync(b *testing.B) {
	for _, requests := range []int{0, 25, 250, 2500} {
		b.Run(fmt.Sprint(requests), func(b *testing.B) {
			server := storetest.StartServer(b)
			client := startNode(b, "off", benchExits)
			sender, receiver := cluster.NewManualNode(b, client.Engine, server.URL(), "sender"), cluster.NewManualNode(b, storetest.NewEngine(b, engine.Config{}, benchExits), server.URL(), "receiver")
			var sending, receiving time.Duration
			var logBytes int64
			idle := readServerMicroseconds(server)
			for i := 0; b.Loop(); i++ {
				for r := range requests {
					client.SendSuccesses(fmt.Sprintf("www.site-%d.example", (i*requests+r)%benchOrigins), 1)
				}
				sending += storetest.MeasureCPU(func() { sender.SendChanges() })
				receiving += storetest.MeasureCPU(func() { logBytes = receiver.ReceiveChanges() })
			}
			b.ReportMetric((readServerMicroseconds(server)-idle)/float64(b.N), "server-µs/sync")
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(sending.Microseconds())/float64(b.N), "cpu-µs/send")
			b.ReportMetric(float64(receiving.Microseconds())/float64(b.N), "cpu-µs/receive")
			b.ReportMetric(float64(logBytes)/float64(b.N), "bytes/sync")
		})
	}
}

// readServerMicroseconds is the processor time that the server has used.
func readServerMicroseconds(server *storetest.Server) (sum float64) {
	info, _ := server.RunCommand("INFO", "cpu").ToString()
	for line := range strings.FieldsSeq(info) {
		if name, value, _ := strings.Cut(line, ":"); name == "used_cpu_sys" || name == "used_cpu_user" {
			seconds, _ := strconv.ParseFloat(value, 64)
			sum += seconds * 1e6
		}
	}
	return sum
}
