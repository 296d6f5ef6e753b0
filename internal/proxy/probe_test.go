package proxy

import (
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func listProbes(site *mocknet.Site) []mocknet.Visit {
	return slices.DeleteFunc(site.Visits(), func(v mocknet.Visit) bool { return v.Header.Get("User-Agent") != "exitvane" })
}

func TestOnlyRotatingTrafficIsProbedAndMoved(t *testing.T) {
	for name, c := range map[string]struct {
		user      string
		configure func(*fixture)
		moves     bool
	}{
		"rotating":         {"", func(*fixture) {}, true},
		"max_concurrent 1": {"", func(fx *fixture) { fx.policy.MaxConcurrent = 1 }, true},
		"a slot":           {"slot-7", func(*fixture) {}, true},
		"a session":        {"session-cart", func(*fixture) {}, false},
		"infer_blocks off": {"", func(fx *fixture) { fx.policy.InferBlocks = false }, false},
		"block_probe off":  {"", func(fx *fixture) { fx.policy.BlockProbe = "" }, false},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			c.configure(fx)
			site := fx.AddSite("shop.test", catalog)
			site.BanIf(mocknet.Status(http.StatusForbidden), matchFirstExit())
			fx.startProxy(fx.StartExits(3)...)
			client := fx.newHTTP1Client(c.user)
			if c.moves {
				fx.waitUntil("the client is moved", func() bool { return fx.fetchPages(client, "https://shop.test", 1) == 1 })
			} else if pages := fx.fetchPages(client, "https://shop.test", 30); pages > 0 {
				t.Errorf("the client got %d pages", pages)
			}
			if o, probes := fx.readOrigin(), listProbes(site); o.Blocked == 1 != c.moves || o.LastHour.Delivered > 0 || len(probes) >= 2 != c.moves {
				t.Errorf("%d probes: %+v", len(probes), o)
			}
		})
	}
}

func TestProbeHasTheClientsHelloButNoneOfItsHeaders(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.BlockProbe = "/status?short"
	var mu sync.Mutex
	states := map[string]tls.ConnectionState{}
	site := fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		states[r.UserAgent()] = *r.TLS
		mocknet.HTML(http.StatusOK, strings.Repeat("x", len(r.URL.Path)*100)).ServeHTTP(w, r)
	}))
	fx.startProxy(fx.StartExits(2)...)
	client := fx.newHTTP1Client("slot-7")
	config := client.Transport.(*http.Transport).TLSClientConfig
	config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384}
	for range 5 {
		fx.doRequest(client, http.MethodGet, "https://shop.test/cart", nil, "Cookie", "id=1", "Authorization", "Bearer 1", "User-Agent", "client")
	}
	fx.waitUntil("a probe arrives", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(states) == 2
	})
	probe, state := listProbes(site)[0], states["exitvane"]
	if probe.URI != "/status?short" || probe.Exit != site.Visits()[0].Exit || probe.Header.Get("Cookie")+probe.Header.Get("Authorization") != "" {
		t.Errorf("the probe was %+v", probe)
	}
	if state.CipherSuite != states["client"].CipherSuite || state.ServerName != "shop.test" {
		t.Errorf("the probe negotiated %s for %q", tls.CipherSuiteName(state.CipherSuite), state.ServerName)
	}
}

func TestProbeWaitsForTheExitsRateLimit(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.ExitRate = 20
	site := fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, "One size."))
	fx.startProxy(fx.StartExits(1)...)
	began := time.Now()
	fx.fetchPages(fx.newHTTP1Client(""), "https://shop.test", 6)
	fx.waitUntil("a probe arrives", func() bool { return len(listProbes(site)) == 1 })
	// The limiter may start a request 20 ms early. A probe that did not wait would arrive after 5 intervals.
	if elapsed := time.Since(began); elapsed < 6*time.Second/20-20*time.Millisecond {
		t.Errorf("6 requests and a probe took %s, at 20 a second", elapsed)
	}
}

func TestReportedBlockClosesABusyTunnelWithoutProbes(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.BlockProbe = ""
	fx.AddSite("shop.test", catalog).BanIf(mocknet.Status(http.StatusForbidden), matchFirstExit())
	fx.startProxy(fx.StartExits(2)...)
	client := fx.newHTTP1Client("slot-7")
	fx.fetchPages(client, "https://shop.test", 1)
	fx.expectResponse(fx.postFeedback("", `{"slot": "7", "url": "https://shop.test/", "status": 403}`), http.StatusOK, string(api.Repin))
	if pages := fx.fetchPages(client, "https://shop.test", 10); pages < 7 {
		t.Errorf("%d pages of 10 after the report", pages)
	}
}

func TestBlockOfTheProbesPathAloneClosesNoTunnel(t *testing.T) {
	fx := newParallelFixture(t)
	site := fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, "<title>Item</title>"))
	site.BanIf(mocknet.Status(http.StatusForbidden), func(v mocknet.Visit) bool { return v.URI == "/robots.txt" })
	fx.startProxy(fx.StartExits(3)...)
	client := fx.newHTTP1Client("")
	fx.waitUntil("all exits are probed", func() bool { return fx.fetchPages(client, "https://shop.test", 1) == 1 && len(listProbes(site)) == 3 })
	fx.fetchPages(client, "https://shop.test", 10)
	if visits := site.Visits(); visits[0].Exit != visits[len(visits)-1].Exit {
		t.Error("the client was moved")
	}
	fx.expectNoFailures()
}
