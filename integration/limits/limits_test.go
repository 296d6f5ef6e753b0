// Package limits_test crawls sites that real software defends, through real
// exits on addresses of their own. The tests are short forms of the benchmarks.
package limits_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	maxExitCount = 24
	// The required results against real software.
	minYield          = 0.6
	maxBannedFraction = 0.25
	maxForecastError  = 0.25
)

// A limitCase is a defence and what it really allows an address.
type limitCase struct {
	name    string
	defence func(t testing.TB, site string) defence
	// delay is how long the site takes for a page.
	delay   time.Duration
	workers int
	// rate is in requests a second. With concurrent, it follows from that and the delay.
	rate       float64
	concurrent int
	// exitCount is maxExitCount if 0. policy holds lines for the policy block.
	exitCount int
	policy    string
}

func stickTable(count int, window time.Duration) limitCase {
	return limitCase{
		name: fmt.Sprintf("HAProxy %d in %v", count, window), delay: 50 * time.Millisecond, workers: 16, rate: float64(count) / window.Seconds(),
		defence: func(t testing.TB, site string) defence { return startHAProxy(t, site, count, window) },
	}
}

func limitReq(name string, rate, burst int, jail bool) limitCase {
	zone, directive := fmt.Sprintf("limit_req_zone $binary_remote_addr zone=each:1m rate=%dr/s", rate), "limit_req zone=each"
	if burst > 0 {
		directive += fmt.Sprintf(" burst=%d nodelay", burst)
	}
	return limitCase{
		name: name, delay: 50 * time.Millisecond, workers: 16, rate: float64(rate),
		defence: func(t testing.TB, site string) defence { return startNginx(t, site, zone, directive, jail) },
	}
}

func limitConn(name string, open int, jail bool) limitCase {
	const delay = 400 * time.Millisecond
	return limitCase{
		name: name, delay: delay, workers: (open + 1) * maxExitCount, rate: float64(open) / delay.Seconds(), concurrent: open,
		defence: func(t testing.TB, site string) defence {
			return startNginx(t, site, "limit_conn_zone $binary_remote_addr zone=each:1m", fmt.Sprint("limit_conn each ", open), jail)
		},
	}
}

// A crawl is closed-loop clients, exitvane at its default settings, and a defended site.
type crawl struct {
	limitCase
	t       testing.TB
	caddy   *harness.Caddy
	defence defence

	sent, pages atomic.Int64
	// stop ends the clients and waits for them.
	stop func()
}

func (tr limitCase) prepare(t testing.TB) *crawl {
	c := &crawl{limitCase: tr, t: t, caddy: harness.New(t), defence: tr.defence(t, startSite(t, tr.delay))}
	list := c.caddy.WriteFile("exits.txt", startExits(t, cmp.Or(tr.exitCount, maxExitCount)))
	_, port, _ := net.SplitHostPort(c.defence.addr)
	c.caddy.Start(harness.FormatSite("", fmt.Sprintf("exits %s\nports %s\nacl {\nallow 127.0.0.1/32\ndeny all\n}\npolicy {\n%s\n}", list, port, tr.policy)))
	return c
}

func (c *crawl) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	client := c.caddy.NewClient("", nil)
	for range c.workers {
		workers.Go(func() {
			for ctx.Err() == nil {
				c.fetchPage(ctx, client)
			}
		})
	}
	c.stop = func() {
		cancel()
		workers.Wait()
	}
	c.t.Cleanup(c.stop)
}

func (c *crawl) fetchPage(ctx context.Context, client *http.Client) {
	const afterFailure = 100 * time.Millisecond
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s/page/%d", c.defence.addr, c.sent.Add(1)), nil) // The URL is well formed.
	if response, err := harness.SendRequest(client, request); err == nil && response.Status == http.StatusOK {
		c.pages.Add(1)
	} else {
		time.Sleep(afterFailure)
	}
}

// A limit is a row of reports/limits.
type limit struct {
	Text         string
	Settled      bool
	Concurrent   int
	PagesPerHour float64 `json:"pages_per_hour"`
}

// getForecast returns the limit that exitvane reports, and how far that is from the defence's config.
func (c *crawl) getForecast() (reported limit, relativeError float64) {
	var report struct{ Items []limit }
	c.caddy.GetAdminJSON("/exitvane/reports/limits", &report)
	if len(report.Items) == 0 {
		return reported, 1
	}
	reported = report.Items[0]
	if c.concurrent > 0 {
		return reported, math.Abs(float64(reported.Concurrent)/float64(c.concurrent) - 1)
	}
	return reported, math.Abs(reported.PagesPerHour/(c.rate*maxExitCount*time.Hour.Seconds()) - 1)
}

func (c *crawl) awaitForecast() {
	const timeout = 90 * time.Second
	for end := time.Now().Add(timeout); ; time.Sleep(250 * time.Millisecond) {
		reported, relativeError := c.getForecast()
		if relativeError <= maxForecastError && reported.Settled {
			c.t.Log(reported.Text)
			return
		}
		if time.Now().After(end) {
			c.t.Fatalf("the site takes %g a second from an address, and the forecast is %+v", c.rate, reported)
		}
	}
}

func (c *crawl) checkBans() (banned int) {
	addresses := c.defence.banned()
	if len(addresses) > maxBannedFraction*maxExitCount {
		c.t.Errorf("of %d exits, these were banned: %v", maxExitCount, addresses)
	}
	return len(addresses)
}

func TestTheLimitsOfRealSoftwareAreFoundAtTheCostOfFewBans(t *testing.T) {
	for _, tr := range []limitCase{limitReq("limit_req with fail2ban", 2, 8, true), limitConn("limit_conn with fail2ban", 1, true)} {
		t.Run(tr.name, func(t *testing.T) {
			t.Parallel()
			c := tr.prepare(t)
			c.start()
			c.awaitForecast()
			c.checkBans()
		})
	}
	t.Run("HAProxy and no second time after a restart", func(t *testing.T) {
		t.Parallel()
		const count, window = 12, 5 * time.Second
		c := stickTable(count, window).prepare(t)
		c.start()
		c.awaitForecast()
		c.stop()
		before := c.checkBans()
		if before == 0 {
			t.Fatal("HAProxy banned nobody, so there was nothing to learn from")
		}

		c.caddy.Stop()
		c.caddy.Restart()
		c.start()
		// More than a window's worth for each exit that is left, which is where a fresh start meets its first ban.
		enough := c.pages.Load() + int64(count*(maxExitCount-before))
		harness.WaitUntil(t, "a window's worth of pages", func() bool { return c.pages.Load() > enough })
		if after := c.checkBans(); after > before {
			t.Errorf("%d more exits were banned after the restart", after-before)
		}
	})
}

// Each takes two minutes: go test ./integration/limits -run '^$' -bench . -benchtime 1x -timeout 20m
func BenchmarkTwoMinutesOfCrawling(b *testing.B) {
	const length = 2 * time.Minute
	for _, tr := range []limitCase{
		stickTable(30, 10*time.Second),
		stickTable(30, 12*time.Second),
		stickTable(40, time.Minute),
		limitReq("limit_req", 2, 10, false),
		limitReq("limit_req with fail2ban", 2, 10, true),
		limitReq("limit_req without a burst, with fail2ban", 2, 0, true),
		limitConn("limit_conn", 2, false),
		limitConn("limit_conn with fail2ban", 1, true),
	} {
		b.Run(tr.name, func(b *testing.B) {
			for b.Loop() {
				c := tr.prepare(b)
				c.start()
				time.Sleep(length)
				c.stop()
				reported, relativeError := c.getForecast()
				yield := float64(c.pages.Load()) / (tr.rate * maxExitCount * length.Seconds())
				b.Log(reported.Text)
				b.ReportMetric(100*yield, "%yield")
				b.ReportMetric(100*relativeError, "%forecast-off")
				b.ReportMetric(float64(c.checkBans()), "banned")
				if yield < minYield || relativeError > maxForecastError {
					b.Errorf("got %.0f%% of the allowed pages, with a forecast %.0f%% off", 100*yield, 100*relativeError)
				}
			}
		})
	}
}
