package cost_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// downloadBody discards the body of url, and returns its length and Cache-Status.
func downloadBody(b *testing.B, client *http.Client, url string) (length int64, cacheStatus string) {
	response, err := client.Get(url)
	if err != nil {
		b.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	if length, err = io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		b.Errorf("%s: status %d, %v", url, response.StatusCode, err)
	}
	return length, response.Header.Get("Cache-Status")
}

func readPeakMegabytes(b *testing.B, pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	if _, err := fmt.Sscan(line, &kibibytes); err != nil {
		b.Fatal(err)
	}
	return kibibytes * 1024 / 1e6
}

// readCPUNanoseconds sums the run time of a process's threads.
func readCPUNanoseconds(pid int) (total float64) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, path := range paths {
		var nanoseconds float64
		content, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(content), &nanoseconds)
		total += nanoseconds
	}
	return total
}

// BenchmarkMemoryUnderTurnover passes ten times max_size through the cache, with a miss and a hit for each URL.
func BenchmarkMemoryUnderTurnover(b *testing.B) {
	f := newFixture(b, serveCacheable)
	f.Start(harness.FormatSite("", f.listExits(f.world.StartExits(4)...)+"\ncache {\nmax_size 100MB\n}"))
	client := f.NewClient("", nil)
	for i := 1; i <= 10_000; i++ {
		for range 2 {
			downloadBody(b, client, fmt.Sprintf("http://shop.test/%d.png?size=%d", i, 50_000+i*7919%100_000))
		}
		if i == 1000 || i == 10_000 {
			b.ReportMetric(readPeakMegabytes(b, f.PID()), fmt.Sprintf("peak-MB-at-%dx", i/1000))
		}
	}
}

func BenchmarkMemoryWithGigabyteBody(b *testing.B) {
	f := newFixture(b, serveCacheable)
	f.Start(harness.FormatSite("", f.listExits(f.world.StartExits(1)...)+"\ncache {\nmax_size 2GB\n}"))
	b.ReportMetric(readPeakMegabytes(b, f.PID()), "peak-MB-before")
	client := f.NewClient("", nil)
	client.Timeout = 0
	for _, expected := range []string{"stored", "hit"} {
		if length, status := downloadBody(b, client, "http://shop.test/a.mp4?size=1000000000"); length != 1e9 || !strings.Contains(status, expected) {
			b.Errorf("%d bytes with Cache-Status %q, expected %q", length, status, expected)
		}
	}
	b.ReportMetric(readPeakMegabytes(b, f.PID()), "peak-MB-after")
}

// startSquid runs Squid with its memory cache on f.Addr, in front of an exit.
func (f *fixture) startSquid(exitAddress string) (pid int) {
	host, port, _ := net.SplitHostPort(exitAddress)
	config := f.WriteFile("squid.conf", fmt.Sprintf(`http_port %s
cache_peer %s parent %s 0 no-query no-digest no-netdb-exchange
never_direct allow all
http_access allow all
maximum_object_size_in_memory 2 MB
pid_filename none
access_log none
cache_log /dev/null
netdb_filename none
pinger_enable off
dns_nameservers 127.0.0.1
visible_hostname benchmark
`, f.Addr, host, port))
	command := exec.Command(need.FindProgram(f.t, "squid", "/usr/sbin/squid"), "-N", "-n", "cost"+port, "-f", config)
	f.expectNoError(command.Start())
	f.t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	harness.WaitUntil(f.t, "Squid to serve", func() bool {
		response, err := harness.Get(f.NewClient("", nil), "http://shop.test/")
		return err == nil && response.Status == http.StatusOK
	})
	return command.Process.Pid
}

// BenchmarkCPUPerRequest gives the proxy's CPU time for plain HTTP requests of eight keep-alive clients.
func BenchmarkCPUPerRequest(b *testing.B) {
	const clientCount = 8
	for _, size := range []int{1000, 50_000, 1_000_000} {
		for _, mode := range []string{"forwarded", "hit", "miss", "squid-hit"} {
			b.Run(fmt.Sprint(size, "B/", mode), func(b *testing.B) {
				f := newFixture(b, serveCacheable)
				var pid int
				if exits := f.world.StartExits(4); mode == "squid-hit" {
					pid = f.startSquid(exits[0].Addr())
				} else {
					f.Start(harness.FormatSite("", f.listExits(exits...)+map[bool]string{true: "\ncache"}[mode != "forwarded"]))
					pid = f.PID()
				}
				client, requestCount := f.NewClient("", nil), min(1000, 50_000_000/size)
				url := fmt.Sprint("http://shop.test/a.png?size=", size)
				downloadBody(b, client, url)
				before := readCPUNanoseconds(pid)
				var clients sync.WaitGroup
				for clientIndex := range clientCount {
					clients.Go(func() {
						for i := range requestCount {
							downloadBody(b, client, url+map[bool]string{true: fmt.Sprint("&id=", clientIndex, "-", i)}[mode == "miss"])
						}
					})
				}
				clients.Wait()
				b.ReportMetric((readCPUNanoseconds(pid)-before)/1000/float64(clientCount*requestCount), "CPU-µs/request")
				if fetchCount := len(f.site.Visits()); strings.HasSuffix(mode, "hit") && fetchCount > 2 {
					b.Errorf("the origin got %d requests", fetchCount)
				}
			})
		}
	}
}
