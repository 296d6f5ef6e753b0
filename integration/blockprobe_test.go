package integration_test

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet/need"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

var fullCrawls = flag.Bool("full-crawls", false, "run the block probe tests with every client, and at the sizes of the manual's figures")

// selectSize returns full with -full-crawls, and quick otherwise.
func selectSize[T any](quick, full T) T {
	if *fullCrawls {
		return full
	}
	return quick
}

func TestHealthySiteWithOneResponseSizeLosesNoRequest(t *testing.T) {
	clients := []string{"http.client", "requests", "aiohttp", "node-agent", "node-fetch", "go", "java"}
	for i, client := range append(clients, selectSize(nil, []string{"go-h2", "java-h2", "httpx-h2"})...) {
		// The probe's path may be missing, forbidden to everyone, or served like any other.
		robots := []string{"return 404;", "return 403;", `return 200 '{"ok":true}';`}[i%3]
		t.Run(client, func(t *testing.T) {
			s := newFixture(t)
			site := s.startNginx(nginxConfig{exitCount: 10, oneSize: true, robots: robots})
			s.startProxy(site.list, allowLoopback)
			const requestCount = 1000
			for postInterval, method := range []string{"GET", "POST"} {
				if counts := countValues(s.runCrawl(crawl{client, requestCount, postInterval, 0}, site.url)); counts["200"] != requestCount {
					t.Errorf("%s: got %v", method, counts)
				}
				var requests, probes []accessLogEntry
				harness.WaitUntil(s, "nginx to log all requests", func() bool {
					requests, probes = s.readAccessLog(site)
					return len(requests) >= (1+postInterval)*requestCount
				})
				requests = requests[postInterval*requestCount:]
				addresses := map[string]bool{}
				for _, entry := range requests {
					addresses[entry.address] = true
				}
				// Node's fetch alternates between two connections.
				if len(requests) != requestCount || len(addresses) > 1 && (client != "node-fetch" || len(addresses) > 2) {
					t.Errorf("%s: nginx got %d requests from %d addresses", method, len(requests), len(addresses))
				}
				if t.Logf("%d probes after the %ss", len(probes), method); len(probes)*100 >= (1+postInterval)*requestCount {
					t.Error("expected under 1% of the requests")
				}
			}
			s.expectOnlyDeniedExitsFailed(site)
		})
	}
}

// measureDelivery returns the share of the requests after warmUp that got their page.
func (s *fixture) measureDelivery(c crawl, site *nginxSite, warmUp int) float64 {
	statuses := s.runCrawl(c, site.url)
	requests, probes := s.readAccessLog(site)
	var orders []string
	for _, entry := range requests {
		if entry.method == "POST" {
			orders = append(orders, entry.uri)
		}
	}
	if len(countValues(orders)) != len(orders) {
		s.Error("nginx got a POST twice")
	}
	s.expectOnlyDeniedExitsFailed(site)
	delivered := float64(countValues(statuses[warmUp:])["200"]) / float64(len(statuses)-warmUp)
	s.Logf("%.1f%% delivered after the first %d; in all %v, and %d probes", 100*delivered, warmUp, countValues(statuses), len(probes))
	return delivered
}

func (s *fixture) expectOnlyDeniedExitsFailed(site *nginxSite) {
	var pairs admin.Page[api.Cell]
	s.getAdminJSON("matrix", &pairs)
	for _, pair := range pairs.Items {
		if !pair.LastBad.IsZero() && !site.denied[string(pair.Exit)] {
			s.Errorf("a working exit has a failure: %+v", pair)
		}
	}
}

func TestClientsLeaveDeniedExits(t *testing.T) {
	type testCase struct {
		crawl
		warmUp       int
		minDelivered float64
	}
	http1 := func(client string, postInterval, reconnectInterval int) testCase {
		return testCase{crawl{client, selectSize(500, 1000), postInterval, reconnectInterval}, 300, 0.97}
	}
	http2 := func(client string, reconnectInterval int) testCase {
		return testCase{crawl{client, 600, 0, reconnectInterval}, 150, 0.95}
	}
	cases := []testCase{
		http1("scrapy", 5, 0), http1("requests", 3, 0), http1("go", 0, 1), http2("httpx-h2", 30), http2("go-h2", 30), http2("go-h2-parallel", 30),
		{crawl{client: "chromium", requestCount: selectSize(30, 60)}, 20, 0.95},
	}
	cases = append(cases, selectSize(nil, []testCase{
		http1("scrapy", 0, 0), http1("http.client", 2, 0), http1("httpx", 0, 30), http1("aiohttp", 2, 0), http1("node-agent", 2, 0),
		http1("node-fetch", 2, 0), http1("go", 2, 0), http1("java", 2, 0), http2("java-h2", 0), http2("httpx-h2", 0),
	})...)
	for i, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			s := newFixture(t)
			site := s.startNginx(nginxConfig{exitCount: 20, deniedCount: 10, tls12: i%2 == 1, socks: c.client == "scrapy"})
			s.startProxy(site.list, allowLoopback)
			if s.measureDelivery(c.crawl, site, c.warmUp) < c.minDelivered {
				t.Errorf("expected at least %.0f%%", 100*c.minDelivered)
			}
		})
	}
}

func TestKeepAliveClientIsMovedWithinTenRequestsOfItsBan(t *testing.T) {
	const quota, maxLost = 150, 10
	for _, client := range selectSize([]string{"http.client", "go", "go-h2"}, []string{"http.client", "go-h2", "requests", "aiohttp", "node-agent", "go", "httpx-h2", "java"}) {
		t.Run(client, func(t *testing.T) {
			s := newFixture(t)
			root, identity := s.issueCertificate("127.0.0.1")
			s.caFile = s.writePublicFile(root)
			address := harness.FreePort(s)
			s.startDaemon(address, need.FindProgram(s, "haproxy"), "-db", "-f", s.writePublicFile(fmt.Sprintf(`frontend api
	mode http
	timeout client 1m
	bind 127.0.0.1:%d ssl crt %s alpn h2,http/1.1
	stick-table type ip size 100 store http_req_cnt
	http-request track-sc0 src
	http-request deny if { sc_http_req_cnt(0) gt %d }
	http-request return status 404 if { path /robots.txt }
	http-request return status 200 content-type application/json string '{"ok":true}'
`, address, s.writePublicFile(identity), quota)))
			s.startProxy(strings.Join(startSquidExits(s, listEgresses(10)), "\n"), allowLoopback)
			statuses := s.runCrawl(crawl{client: client, requestCount: quota + 100}, fmt.Sprint("https://127.0.0.1:", address))
			counts := countValues(statuses)
			if t.Logf("got %v", counts); counts["403"] == 0 || len(statuses)-counts["200"] >= maxLost {
				var log admin.Page[requestlog.Request]
				s.getAdminJSON("requests", &log)
				t.Errorf("expected a ban that costs fewer than %d requests; the probes were %+v", maxLost, log.Items)
			}
		})
	}
}

func TestSiteThatServesRobotsToBlockedExitsNeedsAnotherProbePath(t *testing.T) {
	// Round-robin delivers half, as 40 tunnels take each exit twice.
	for path, minDelivered := range map[string]float64{"": 0.5, "/item/1": 0.95} {
		t.Run(cmp.Or(path, "default"), func(t *testing.T) {
			s := newFixture(t)
			site := s.startNginx(nginxConfig{exitCount: 20, deniedCount: 10, robots: "return 200 'User-agent: *';"})
			config := []string{allowLoopback}
			if path != "" {
				config = append(config, "policy {\nblock_probe "+path+"\n}")
			}
			s.startProxy(site.list, config...)
			if s.measureDelivery(crawl{"go", 600, 0, 10}, site, 200) < minDelivered {
				t.Errorf("expected at least %.0f%%", 100*minDelivered)
			}
		})
	}
}

func TestProbesAreShownInUsageAndTheRequestLog(t *testing.T) {
	s := newFixture(t)
	site := s.startNginx(nginxConfig{exitCount: 20, deniedCount: 10})
	s.startProxy(site.list, allowLoopback)
	s.runCrawl(crawl{"go", 200, 0, 5}, site.url)
	var usage admin.Page[api.Usage]
	var log admin.Page[requestlog.Request]
	harness.WaitUntil(s, "usage and the request log to count the probes that nginx got", func() bool {
		_, probes := s.readAccessLog(site)
		s.getAdminJSON("reports/usage?by=pool", &usage)
		s.getAdminJSON("requests", &log)
		log.Items = slices.DeleteFunc(log.Items, func(r requestlog.Request) bool { return !r.Probe })
		return len(probes) > 0 && usage.Items[0].Probes == uint64(len(probes)) && len(log.Items) == len(probes)
	})
	for _, record := range log.Items {
		if record.URL != site.url+"/robots.txt" || record.Failed != site.denied[string(record.Attempts[0].Exit)] {
			t.Errorf("unexpected record: %+v", record)
		}
	}
}
