package integration_test

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

var idleTunnels = flag.Int("tunnels", 10_000, "how many tunnels BenchmarkIdleTunnels opens")

// A footprint is what a Caddy process holds.
type footprint struct{ resident, heap, goroutines, descriptors float64 }

func readFootprint(b *testing.B, c *harness.Caddy) footprint {
	number := func(text, pattern string) float64 {
		match := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if match == nil {
			b.Fatalf("no %s", pattern)
		}
		n, _ := strconv.ParseFloat(match[1], 64) // The pattern lets only digits through.
		return n
	}
	heap := c.CallAdmin(http.MethodGet, "/debug/pprof/heap?gc=1&debug=1", "").Body
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	if err != nil {
		b.Fatal(err)
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.PID()))
	if err != nil {
		b.Fatal(err)
	}
	return footprint{
		resident: 1024 * number(string(status), `VmRSS:\s+(\d+)`), heap: number(heap, `# HeapAlloc = (\d+)`), descriptors: float64(len(descriptors)),
		goroutines: number(c.CallAdmin(http.MethodGet, "/debug/pprof/goroutine?debug=1", "").Body, `total (\d+)`),
	}
}

// BenchmarkIdleTunnels needs a limit of a little over two descriptors for each tunnel.
func BenchmarkIdleTunnels(b *testing.B) {
	world := mocknettest.New(b)
	world.AddRawSite("echo.test", mocknet.EchoBytes)
	c := harness.Start(b, harness.FormatSite("", "exits "+mocknettest.WriteListFile(b, world.StartExits(8)...)+"\npolicy {\nmax_concurrent unlimited\n}"))
	for b.Loop() {
		before := readFootprint(b, c)
		tunnels := make([]net.Conn, *idleTunnels)
		for i := range tunnels {
			tunnels[i], _ = c.OpenTunnel("echo.test:7")
			expectEcho(b, tunnels[i], "hello")
		}
		time.Sleep(3 * time.Second)
		after, n := readFootprint(b, c), float64(len(tunnels))
		b.ReportMetric((after.resident-before.resident)/n/1000, "resident-KB/tunnel")
		b.ReportMetric((after.descriptors-before.descriptors)/n, "descriptors/tunnel")
		for _, tunnel := range tunnels {
			tunnel.Close()
		}
	}
}

// BenchmarkRenamingAPool fails if the heap grows with the reloads, each of which gives a pool of 5,000 exits a new name.
func BenchmarkRenamingAPool(b *testing.B) {
	var list strings.Builder
	x := mocknettest.New(b).StartExit(mocknet.ExitConfig{})
	for i := range 5000 {
		fmt.Fprintf(&list, "%s:user%d:password\n", x.Addr(), i)
	}
	c := harness.New(b)
	file, reloads := c.WriteFile("proxies.txt", list.String()), 0
	config := func() string { return harness.FormatSite(fmt.Sprintf("pool name%d {\nexits %s\n}", reloads, file), "") }
	c.Start(config())
	heapAfter := func(more int) float64 {
		for range more {
			reloads++
			mustReload(b, c, config())
		}
		return readFootprint(b, c).heap
	}
	for b.Loop() {
		early, late := heapAfter(10), heapAfter(50)
		b.ReportMetric((late-early)/50/1000, "KB/reload")
		if late > 1.2*early {
			b.Errorf("the heap grew from %.1f to %.1f MB", early/1e6, late/1e6)
		}
	}
}
