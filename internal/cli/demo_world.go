package cli

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/sim"
	"github.com/exitvane/exitvane/internal/source/list"
)

// demoRange is a range of exits. Addresses and ASNs are from the blocks
// reserved for documentation and benchmarks; nothing is ever sent to them.
type demoRange struct {
	first   string
	count   int
	asn     uint32
	country string
	cohort  string
	scheme  exit.Scheme
	latency time.Duration
}

var demoRanges = [...]demoRange{
	{"203.0.113.10", 16, 64500, "us", "january", exit.HTTP, 8 * time.Millisecond},
	{"198.51.100.40", 12, 64501, "de", "january", exit.SOCKS5, 12 * time.Millisecond},
	{"192.0.2.100", 10, 64502, "gb", "march", exit.HTTP, 10 * time.Millisecond},
	{"198.19.200.20", 8, 64502, "nl", "march", exit.HTTP, 14 * time.Millisecond},
	{"198.19.210.60", 8, 64503, "fr", "bargain", exit.HTTP, 45 * time.Millisecond},
	{"198.19.220.5", 6, 64504, "jp", "isp", exit.SOCKS5, 25 * time.Millisecond},
}

// What the proxy's config needs to know of the demo's world.
const (
	demoGatewayPool      = "residential"
	demoIdentityLifetime = 3 * time.Minute
)

// demoSite is a site, with how the demo's crawler treats it.
type demoSite struct {
	sim.OriginConfig
	// behavior is what the site really does. The proxy is not told.
	behavior string
	// opaque sites are not inspected, so only their tunnels can be judged.
	opaque bool
	// reconnects gives each request a tunnel of its own.
	reconnects bool
	// hasAssets has the crawler load demoAssets with each page.
	hasAssets bool
	// user is the proxy user under which it is crawled.
	user string
	// pageCount is how many requests it gets in the first, measured crawl.
	pageCount int
	// meanInterval is the mean time between its requests afterwards.
	meanInterval time.Duration
}

// demoGatewayDomains is how many of the model's exits stand for the gateway's addresses. They follow the listed ones.
const demoGatewayDomains = 7

// getFirstExitID returns the model's ID for the first exit of a range, or after the last range for the gateway's.
func getFirstExitID(rangeIndex int) (id int) {
	for _, r := range demoRanges[:rangeIndex] {
		id += r.count
	}
	return id
}

func newRangeBan(index int) sim.FixedBan {
	return sim.FixedBan{First: getFirstExitID(index), Last: getFirstExitID(index+1) - 1}
}

var demoGatewayID = getFirstExitID(len(demoRanges))

var demoSites = []demoSite{
	{
		OriginConfig: sim.OriginConfig{Host: "shop.test", FixedBans: []sim.FixedBan{
			{First: 0, Last: 13}, {First: getFirstExitID(3), Last: getFirstExitID(4) - 1, During: sim.Interval{70, 130}, Period: 300},
		}},
		behavior: "returns 403 to most of one range", pageCount: 160, meanInterval: 120 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "news.test", FixedBans: []sim.FixedBan{newRangeBan(1)}, BanAs: sim.Challenge},
		behavior:     "shows one ASN a challenge, with 200", pageCount: 160, meanInterval: 200 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "maps.test", FixedBans: []sim.FixedBan{newRangeBan(2)}, BanAs: sim.Reset},
		behavior:     "resets TLS from one range", opaque: true, reconnects: true, pageCount: 160, meanInterval: 300 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "books.test", FixedBans: []sim.FixedBan{newRangeBan(0), newRangeBan(2), newRangeBan(3)}},
		behavior:     "returns 403 inside TLS to three ranges", opaque: true, pageCount: 400, meanInterval: 200 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "jobs.test", Banned: 0.13, Churn: 60},
		behavior:     "bans single exits for a while", pageCount: 160, meanInterval: 200 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "api.test", Quota: &sim.Quota{Hits: 9, Window: 0.6, Kind: sim.Leaky, Shared: true}, BanAs: "429", BanRetryAfter: 1},
		behavior:     "limits the rate of all exits together", pageCount: 40, meanInterval: 50 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "deal.test", Quota: &sim.Quota{Hits: 8, Window: 10, Ban: 60}},
		behavior:     "bans an address above 8 requests in 10 s", pageCount: 60, meanInterval: 14 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "tix.test", FixedBans: []sim.FixedBan{{First: demoGatewayID + 1, Last: demoGatewayID + 1}}},
		behavior:     "bans some of the gateway's addresses", user: "pool-" + demoGatewayPool, hasAssets: true, pageCount: 100, meanInterval: 400 * time.Millisecond,
	},
	{
		OriginConfig: sim.OriginConfig{Host: "wiki.test", Outage: sim.Interval{25, 33}, OutagePeriod: 120},
		behavior:     "blocks nobody, but has outages", pageCount: 160, meanInterval: 250 * time.Millisecond,
	},
}

// demoAssetHost serves demoAssets, which the pages of some sites load.
const demoAssetHost = "static.test"

var demoAssets = map[string]struct {
	contentType string
	size        int
}{
	"/app.js":   {"text/javascript", 90_000},
	"/site.css": {"text/css", 25_000},
	"/logo.png": {"image/png", 40_000},
}

func serveDemoAsset(w http.ResponseWriter, r *http.Request) {
	asset, found := demoAssets[r.URL.Path]
	if !found {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", asset.contentType)
	w.Header().Set("Cache-Control", "max-age=60")
	_, _ = w.Write(make([]byte, asset.size))
}

// demoWorld holds the mock exits and sites.
type demoWorld struct {
	*mocknet.World
	ranges  [len(demoRanges)][]*mocknet.Exit
	gateway *mocknet.Gateway
	shop    *mocknet.Site
	// list has the exits as a provider's list would.
	list []byte
}

// demoFaults break the first exits of one range. None closes its port, which another program could then take.
var demoFaults = []mocknet.Fault{mocknet.CloseOnAccept, mocknet.CloseOnAccept, mocknet.DenyLogin, mocknet.QuotaSpent}

func (d *demoWorld) startExits() {
	for i, r := range demoRanges {
		egress := netip.MustParseAddr(r.first)
		for range r.count {
			x := d.StartExit(mocknet.ExitConfig{Scheme: r.scheme, Egress: egress, Country: r.country, Latency: r.latency})
			listed := x.Spec()
			listed.Egress, listed.Country, listed.ASN, listed.Cohort = egress, r.country, r.asn, r.cohort
			d.ranges[i], d.list, egress = append(d.ranges[i], x), fmt.Appendln(d.list, list.FormatExit(listed)), egress.Next()
		}
	}
	for i, fault := range demoFaults {
		d.ranges[4][i].SetFault(fault)
	}
	d.gateway = d.StartGateway(mocknet.GatewayConfig{
		User: "demo-country-{country}-session-{id}", Password: "demo",
		Country: "us", Lifetime: demoIdentityLifetime, Latency: 60 * time.Millisecond,
	})
}

func (d *demoWorld) startSites() {
	scenario := &sim.Scenario{Exits: sim.ExitConfig{Count: demoGatewayID + demoGatewayDomains}}
	for _, site := range demoSites {
		// Pages have a realistic size, so that usage and cost show something. The busiest sites' stay small.
		if site.Quota == nil {
			site.PageBytes = [2]int{12_000, 50_000}
		}
		scenario.Origins = append(scenario.Origins, site.OriginConfig)
	}
	listed := slices.Concat(d.ranges[:]...)
	d.AddSite("ip.test", mocknet.Echo)
	d.AddSite(demoAssetHost, http.HandlerFunc(serveDemoAsset))
	d.shop = d.AddSimulatedSites(sim.New(scenario, rand.Uint64()), func(v mocknet.Visit) int {
		if id := slices.Index(listed, v.Exit); id >= 0 {
			return id
		}
		return demoGatewayID + int(v.Egress.As4()[2])%demoGatewayDomains
	})["shop.test"]
}

// startRecurringFaults injects faults periodically until ctx ends.
func (d *demoWorld) startRecurringFaults(ctx context.Context, tasks *sync.WaitGroup) {
	repeatFault := func(firstDelay, duration, period time.Duration, begin func() (end func())) {
		tasks.Go(func() {
			for delay := firstDelay; sleepUnlessCanceled(ctx, delay); delay = period - duration {
				end := begin()
				sleepUnlessCanceled(ctx, duration)
				end()
			}
		})
	}
	working := slices.Concat(d.ranges[0], d.ranges[1], d.ranges[2], d.ranges[3], d.ranges[5])
	repeatFault(45*time.Second, 30*time.Second, 90*time.Second, func() func() {
		x := working[rand.IntN(len(working))]
		x.SetFault(mocknet.DenyLogin)
		return func() { x.SetFault(mocknet.Healthy) }
	})
	// One account is locked, whatever address it comes from.
	repeatFault(40*time.Second, 2*time.Minute, 7*time.Minute, func() func() {
		return d.shop.BanIf(mocknet.Status(http.StatusForbidden), func(v mocknet.Visit) bool { return v.Header.Get("Cookie") == "account=dave" })
	})
}

// sleepUnlessCanceled reports whether d has passed before ctx ended.
func sleepUnlessCanceled(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
