package cost_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

const (
	imageURL = "https://shop.test/a.png?size=300000"
	stored   = "fwd=uri-miss; stored"
)

func TestCacheOutlastsReloadAndCrashUntilPurged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	config := f.formatConfig("cache")
	f.Start(config)
	client := f.newClient("")
	f.expectCacheStatus(client, imageURL, stored)
	f.expectCacheStatus(client, strings.Replace(imageURL, "https", "http", 1), stored)
	if header := f.expectCacheStatus(client, imageURL, "hit"); header.Get("Exitvane-Attempts") != "0" || header.Get("Exitvane-Exit") != "" {
		t.Errorf("a hit has the header %v", header)
	}
	if usage := f.getUsage("origin")["shop.test"]; usage.Requests != 2 || usage.CacheHits != 1 || usage.BytesSaved/1000 != 300 || int(usage.CostSaved*1e4) != 12 {
		t.Errorf("usage is %+v, expected two attempts and a hit that saved 300 kB at 4 a GB", usage)
	}
	f.expectAdmin("GET", "/metrics", 200, `exitvane_cache_requests_total{result="hit"} 1`)
	f.expectNoError(f.Reload(config))
	f.expectCacheStatus(f.newClient(""), imageURL, "hit")
	f.Restart()
	client = f.newClient("")
	f.expectCacheStatus(client, imageURL, "hit")

	for _, query := range []string{"", "?origin=", "?all=false", "?origin=shop.test&all=true"} {
		f.expectAdmin("DELETE", "/exitvane/cache"+query, 400, "")
	}
	f.expectAdmin("DELETE", "/exitvane/cache?origin=other.test", 200, `"purged":0`)
	f.expectAdmin("DELETE", "/exitvane/cache?origin=SHOP.test", 200, `"purged":2`)
	f.expectCacheStatus(client, imageURL, stored)
	f.expectAdmin("DELETE", "/exitvane/cache?all=true", 200, `"purged":1`)
}

func TestKillDuringWriteLeavesNoEntry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	endStall := f.site.StartOutage(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "image/png")
		w.Header().Set("Cache-Control", "max-age=3600")
		_, _ = w.Write(make([]byte, 200_000))
		<-r.Context().Done()
	}))
	f.Start(f.formatConfig("cache"))
	response, err := f.newClient("").Get(imageURL)
	f.expectNoError(err)
	defer response.Body.Close()
	_, err = io.CopyN(io.Discard, response.Body, 100_000)
	f.expectNoError(err)
	partial, _ := filepath.Glob(filepath.Join(f.Dir, "data/caddy/exitvane/cache/default/*"))
	if len(partial) != 1 {
		t.Fatalf("the cache has the files %v, expected one", partial)
	}
	f.Restart()
	endStall()
	f.expectCacheStatus(f.newClient(""), imageURL, stored)
	if _, err := os.Stat(partial[0]); err == nil {
		t.Error("the partial file remains")
	}
}

func TestEntriesAreSeparateForEachUserAndCountry(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	exits := fmt.Sprintf("%s {\ncountry de\n}\n%s {\ncountry us\n}\n", f.listExits(f.world.StartExits(1)...), f.listExits(f.world.StartExits(1)...))
	f.Start(harness.FormatSite("", exits+"basic_auth ann secret\nbasic_auth bob secret\ncache"))
	const url = "http://shop.test/a.png?size=10"
	for _, expected := range []string{stored, "hit"} {
		for _, user := range []string{"ann", "bob", "ann-country-de", "ann-country-us"} {
			f.expectCacheStatus(f.NewClient(user+":secret", nil), url, expected)
		}
	}
	f.expectCacheStatus(f.NewClient("ann-session-cart:secret", nil), url, "hit")
	if status := f.Get("", url).Status; status != http.StatusProxyAuthRequired {
		t.Errorf("a client without a login got %d", status)
	}
}

func TestBlocksAndTruncatedBodiesAreNeverServedFromCache(t *testing.T) {
	t.Parallel()
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		switch r.URL.Path {
		case "/challenge":
			mocknet.Challenge.ServeHTTP(w, r)
		case "/truncated":
			_, _ = w.Write(make([]byte, 500_000))
			panic(http.ErrAbortHandler)
		default:
			mocknet.HTML(http.StatusOK, "<p>Access denied").ServeHTTP(w, r)
		}
	})
	f.Start(f.formatConfig("cache {\nstore all\n}\npolicy {\ncooldown 0\nquarantine 0\n}"))
	client := f.newClient("")
	for _, url := range []string{"https://shop.test/challenge", "https://shop.test/truncated"} {
		_, _ = harness.Get(client, url)
	}
	if status := f.getCacheStatus(); status.Entries != 0 || status.Misses != 2 {
		t.Errorf("%+v, expected two misses and no entry", status)
	}
	if _, _ = harness.Get(client, "https://shop.test/denied"); f.getCacheStatus().Entries != 1 {
		t.Fatal("a page that no rule calls a block was not stored")
	}
	f.expectNoError(f.Reload(f.formatConfig("cache {\nstore all\n}\nblock_if body denied")))
	if response, _ := mocknettest.Get(t, f.newClient(""), "https://shop.test/denied"); response.Header.Get("Cache-Status") != "exitvane; fwd=uri-miss" {
		t.Errorf("under a new rule, the block page has the Cache-Status %q", response.Header.Get("Cache-Status"))
	}
}

func TestFeedbackPurgesEntryAndChargesNoExitForHit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	f.Start(f.formatConfig("cache"))
	client := f.newClient("session-cart:")
	sendFeedback := func(report string) {
		response, err := client.Post("http://exitvane.internal/feedback", "application/json", strings.NewReader(report))
		f.expectNoError(err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Errorf("the feedback %s got %d", report, response.StatusCode)
		}
	}
	f.expectCacheStatus(client, imageURL, stored)
	attemptID := f.expectCacheStatus(client, imageURL, "hit").Get("Exitvane-Attempt-Id")
	sendFeedback(fmt.Sprintf(`{"attempt": %q, "status": 200}`, attemptID))
	f.expectCacheStatus(client, imageURL, "hit")
	sendFeedback(fmt.Sprintf(`{"attempt": %q, "blocked": true}`, attemptID))
	attemptID = f.expectCacheStatus(client, imageURL, stored).Get("Exitvane-Attempt-Id")
	if usage := f.getUsage("origin")["shop.test"]; usage.Blocked != 0 {
		t.Errorf("feedback on a hit counted as a block: %+v", usage)
	}
	sendFeedback(fmt.Sprintf(`{"attempt": %q, "blocked": true}`, attemptID))
	f.expectCacheStatus(client, imageURL, stored)
	sendFeedback(fmt.Sprintf(`{"session": "cart", "url": %q, "blocked": true}`, imageURL))
	if entries := f.getCacheStatus().Entries; entries != 0 {
		t.Errorf("%d entries remain after feedback by URL", entries)
	}
}

func TestLearnedBlockPageIsPurged(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	exits := f.world.StartExits(4)
	f.site.Ban(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		mocknet.HTML(http.StatusOK, "<title>Sorry</title><p>Come back later").ServeHTTP(w, r)
	}), exits[0])
	f.Start(harness.FormatSite("", f.listExits(exits...)+"\ncache {\nstore all\n}"))
	client := f.NewClient("", nil)
	var decoyURLs []string
	for page := range 120 {
		url := fmt.Sprintf("http://shop.test/%d?size=%d", page, 5000+page*7919%30_000)
		if _, body := mocknettest.Get(t, client, url); strings.Contains(body, "Sorry") {
			decoyURLs = append(decoyURLs, url)
		}
	}
	if len(decoyURLs) == 0 {
		t.Fatal("no decoy passed before it was learned")
	}
	harness.WaitUntil(t, "a purge", func() bool { return f.getCacheStatus().Purged > 0 })
	for _, url := range decoyURLs {
		f.expectCacheStatus(client, url, stored)
	}
}

func TestThousandConcurrentMissesCauseOneFetch(t *testing.T) {
	t.Parallel()
	const clientCount = 1000
	var sentCount atomic.Int64
	allSent := make(chan struct{})
	f := newFixture(t, func(w http.ResponseWriter, r *http.Request) {
		<-allSent
		serveCacheable(w, r)
	})
	f.Start(f.formatConfig("cache\npolicy {\nrequest_timeout 2m\n}"))
	client := f.NewClient("", nil)
	expected, _ := io.ReadAll(generateBody("/a.png", 100_000))
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
		if sentCount.Add(1) == clientCount {
			close(allSent)
		}
	}}
	var clients sync.WaitGroup
	for range clientCount {
		clients.Go(func() {
			request, _ := http.NewRequestWithContext(httptrace.WithClientTrace(t.Context(), trace), http.MethodGet, "http://shop.test/a.png?size=100000", nil)
			if response, err := harness.SendRequest(client, request); err != nil || response.Body != string(expected) {
				t.Errorf("a client got status %d and %d bytes: %v", response.Status, len(response.Body), err)
			}
		})
	}
	clients.Wait()
	if fetchCount, status := len(f.site.Visits()), f.getCacheStatus(); fetchCount != 1 || status.Collapsed == 0 {
		t.Errorf("the origin got %d requests; %+v", fetchCount, status)
	}
}

func TestFindingSaysWhatCacheWouldSave(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	f.Start(f.formatConfig(""))
	client := f.newClient("")
	for range 5 {
		if response, _ := mocknettest.Get(t, client, imageURL); response.Header.Get("Cache-Status") != "" {
			t.Error("a handler without a cache added Cache-Status")
		}
	}
	f.expectAdmin("GET", "/exitvane/reports/findings", 200, "A cache would have saved 1.2 MB, which cost 0.0048")
	f.expectNoError(f.Reload(f.formatConfig("cache")))
	if findings := f.CallAdmin("GET", "/exitvane/reports/findings", "").Body; strings.Contains(findings, "cache_off") {
		t.Errorf("the finding remains with the cache on: %s", findings)
	}
}

func TestServeFlagAndJSONTurnCacheOn(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	list := mocknettest.WriteListFile(t, f.world.StartExits(1)...)
	const url = "http://shop.test/a.js?size=10"
	f.Launch("Ctrl-C", "exitvane", "serve", "--exits", list, "--listen", f.Addr, "--admin", "off", "--cache")
	f.expectCacheStatus(f.NewClient("", nil), url, stored)
	f.Kill()
	f.Start(fmt.Sprintf(`{"apps": {"http": {"servers": {"proxy": {"listen": [%q], "routes": [{"handle": [
		{"handler": "exitvane", "exits": %q, "cache": true, "assets": {"deny": "font"}}]}]}}}}}`, f.Addr, list))
	f.expectCacheStatus(f.NewClient("", nil), url, "hit")
	if status := f.Get("", "http://shop.test/a.woff2").Status; status != http.StatusNoContent {
		t.Errorf("a denied font got %d", status)
	}
}
