package integration_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// readCPUTime is the processor time that a Caddy process has used.
func readCPUTime(b *testing.B, c *harness.Caddy) time.Duration {
	match := regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)`).FindStringSubmatch(c.CallAdmin(http.MethodGet, "/metrics", "").Body)
	if match == nil {
		b.Fatal("the metrics have no process_cpu_seconds_total")
	}
	seconds, _ := strconv.ParseFloat(match[1], 64) // Prometheus wrote it.
	return time.Duration(seconds * float64(time.Second))
}

// BenchmarkIdleWithMostExitsDead has 100,000 exits of which nine in ten refuse
// connections, and no traffic. It measures a minute after each has been checked once.
func BenchmarkIdleWithMostExitsDead(b *testing.B) {
	const exits, span = 100_000, time.Minute
	world := mocknettest.New(b)
	alive, dead := world.StartExit(mocknet.ExitConfig{}), world.StartExit(mocknet.ExitConfig{})
	dead.Kill()
	var list strings.Builder
	for i := range exits {
		x := dead
		if i%10 == 0 {
			x = alive
		}
		// A login of its own makes each line another exit.
		fmt.Fprintf(&list, "%s:user%d:password\n", x.Addr(), i)
	}
	c := harness.New(b)
	c.Start(harness.FormatSite("", "exits "+c.WriteFile("proxies.txt", list.String())))
	for unchecked := exits; unchecked > 0; time.Sleep(time.Second) {
		var status struct {
			Pools []struct{ States map[string]int }
		}
		c.GetAdminJSON("/exitvane/status", &status)
		unchecked = status.Pools[0].States["unchecked"]
	}
	for b.Loop() {
		before := readCPUTime(b, c)
		time.Sleep(span)
		cores := float64(readCPUTime(b, c)-before) / float64(span)
		b.ReportMetric(cores, "cores")
		if cores >= 0.1 {
			b.Error("that is a tenth of a core or more")
		}
	}
	b.ReportMetric(float64(strings.Count(c.ReadLog(), `"event":`)), "log-lines")
}
