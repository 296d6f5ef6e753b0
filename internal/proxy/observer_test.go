package proxy

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// catalog gives each URL a page of a size of its own.
var catalog = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	mocknet.HTML(http.StatusOK, "<title>Item</title>"+strings.Repeat("x", 3000+int(crc32.ChecksumIEEE([]byte(r.URL.Path))%9000))).ServeHTTP(w, r)
})

var blockPage = mocknet.HTML(http.StatusOK, "<title>One moment</title>Please come back later.")

// newHTTP1Client returns a client that keeps its tunnels alive, as a crawler does.
func (fx *fixture) newHTTP1Client(user string) *http.Client {
	client := fx.newClient(user)
	transport := client.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP1(true)
	return client
}

// newCleartextTunnelClient returns a client that sends plain HTTP through tunnels.
func (fx *fixture) newCleartextTunnelClient() *http.Client {
	transport := &http.Transport{DialContext: func(_ context.Context, _, target string) (net.Conn, error) {
		w, _ := fx.openTunnel(target)
		return w, nil
	}}
	fx.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

var pageCount atomic.Int64

// fetchPages fetches n new pages, and returns how many were real.
func (fx *fixture) fetchPages(client *http.Client, site string, n int) (pages int) {
	for range n {
		if strings.Contains(fx.doRequest(client, http.MethodGet, fmt.Sprintf("%s/%07d", site, pageCount.Add(1)), nil).body, "<title>Item") {
			pages++
		}
	}
	return pages
}

func (fx *fixture) readOrigin() api.Origin {
	view, err := fx.engine.Origin("shop.test")
	fx.mustSucceed(err)
	return view
}

func TestUndeclaredBlockIsLearnedRetriedAndCanBeForgotten(t *testing.T) {
	for name, block := range map[string]http.Handler{
		"a page with status 200":            blockPage,
		"one that is too large to be held":  mocknet.HTML(http.StatusOK, strings.Repeat("Sorry. ", 30000)),
		"a redirect":                        http.RedirectHandler("/hold", http.StatusFound),
		"a status that is not in rotate_on": mocknet.Status(http.StatusUnavailableForLegalReasons),
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.Cooldown = time.Hour
			exits := fx.StartExits(6)
			fx.AddSite("shop.test", catalog).Ban(block, exits[:2]...)
			fx.startProxy(exits...)
			client := fx.newClient("")
			pages := fx.fetchPages(client, "http://shop.test", 120)
			if late := fx.fetchPages(client, "http://shop.test", 30); late != 30 {
				t.Fatalf("%d pages of 30 after the warm-up", late)
			}
			o := fx.readOrigin()
			if len(o.Shapes) != 1 || o.Blocked != 2 || o.LastHour.Delivered != uint64(pages+30) {
				t.Fatalf("the client got %d pages: %+v", pages+30, o)
			}
			if steps := strings.Join(fx.engine.ExplainRequest(engine.Request{Origin: o.Name, Pool: "main", Policy: fx.policy}).Steps, " "); !strings.Contains(steps, o.Shapes[0].ID) {
				t.Errorf("explain says %s", steps)
			}
			restarted := engine.New(engine.Config{})
			defer restarted.Close()
			for records := range fx.engine.ExportRecords() {
				restarted.MergeRecords(records)
			}
			if kept, _ := restarted.Origin(o.Name); len(kept.Shapes) != 1 {
				t.Errorf("after a restart: %+v", kept)
			}
			if released, err := restarted.ForgetSignature(o.Name, o.Shapes[0].ID); err != nil || released != 2 {
				t.Errorf("after a restart, %d pairs were released: %v", released, err)
			}
			for records := range restarted.ExportRecords() {
				fx.engine.MergeRecords(records)
			}
			for cell := range fx.engine.Cells(o.Name, "") {
				if !cell.Until.IsZero() || len(fx.readOrigin().Shapes) > 0 {
					t.Errorf("the shape is forgotten, and yet: %+v", cell)
				}
			}
		})
	}
}

func TestStatusesInACleartextTunnelAreSeen(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", catalog).BanIf(mocknet.Challenge, matchFirstExit())
	fx.startProxy(fx.StartExits(3)...)
	pages := fx.fetchPages(fx.newCleartextTunnelClient(), "http://shop.test", 20)
	if o := fx.readOrigin(); pages < 16 || o.Blocked != 1 || o.LastHour.Delivered != uint64(pages) || o.LastHour.Opaque != 0 || o.LastHour.Blocked != uint64(20-pages) {
		t.Errorf("%d pages: %+v", pages, o)
	}
}

func TestReportTakesARequestOutOfTheOpaqueCount(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", catalog)
	fx.startProxy(fx.StartExits(2)...)
	fx.fetchPages(fx.newHTTP1Client("slot-7"), "https://shop.test", 3)
	for _, status := range []string{"200", "403"} {
		fx.expectResponse(fx.postFeedback("", `{"slot": "7", "url": "https://shop.test/", "status": `+status+`}`), http.StatusOK, "")
	}
	for _, usage := range fx.engine.ReportUsage(usage.ByPool, usage.Filter{}) {
		if got := fx.readOrigin().LastHour; got.Delivered != 1 || got.Opaque != 1 || got.Blocked != 1 || usage.Delivered != 1 || usage.Opaque != 1 {
			t.Errorf("%+v and %+v", got, usage)
		}
	}
}

func TestRatesHoldInsideATunnel(t *testing.T) {
	for name, set := range map[string]func(*fixture){"rate": func(fx *fixture) { fx.policy.Rate = 20 }, "exit_rate": func(fx *fixture) { fx.policy.ExitRate = 20 }} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			set(fx)
			fx.AddSite("shop.test", catalog)
			fx.startProxy(fx.StartExits(2)...)
			began := time.Now()
			if pages := fx.fetchPages(fx.newHTTP1Client(""), "https://shop.test", 12); pages != 12 || time.Since(began) < 500*time.Millisecond {
				t.Errorf("%d pages in %s, at 20 a second", pages, time.Since(began))
			}
		})
	}
}

func TestPauseHoldsTheNextRequestOfABusyTunnel(t *testing.T) {
	fx := newParallelFixture(t)
	site := fx.AddSite("shop.test", catalog)
	fx.startProxy(fx.StartExits(2)...)
	client := fx.newHTTP1Client("")
	fx.fetchPages(client, "https://shop.test", 2)
	fx.mustSucceed(fx.engine.PauseOrigin("shop.test", time.Hour))
	posted := make(chan error)
	go func() {
		response, err := client.Post("https://shop.test/order", "text/plain", strings.NewReader("one"))
		if err == nil {
			response.Body.Close()
		}
		posted <- err
	}()
	fx.waitUntil("the request waits", func() bool { return fx.readOrigin().Queued == 1 })
	during := len(site.Visits())
	fx.mustSucceed(fx.engine.PauseOrigin("shop.test", 0))
	if err := <-posted; err != nil || during != 2 || len(site.Visits()) != 3 {
		t.Errorf("%d visits before the pause ended, %d after: %v", during, len(site.Visits()), err)
	}
}

func TestSpentBudgetEndsABusyTunnelBetweenExchanges(t *testing.T) {
	fx := newParallelFixture(t)
	site := fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, strings.Repeat("x", 20_000)))
	fx.policy.InferBlocks = false
	fx.startProxy(fx.StartExits(1)...)
	fx.engine.SetPools([]engine.Pool{{Name: "main", Policy: fx.policy, Listed: true, Budgets: usage.Budgets{Month: 50_000}}})
	client := fx.newHTTP1Client("")
	for range 10 {
		if response, err := client.Get("https://shop.test/"); err == nil {
			page, _ := io.ReadAll(response.Body)
			if response.Body.Close(); len(page) != 20_000 {
				t.Errorf("a page was cut at %d bytes", len(page))
			}
		}
	}
	if got := len(site.Visits()); got != 3 {
		t.Errorf("a budget of two and a half pages paid for %d", got)
	}
}
