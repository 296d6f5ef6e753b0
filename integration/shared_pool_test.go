package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// BenchmarkBesideAFlood times bob's requests to a site, alone and then while 200 of ann's
// clients ask for it in a loop. It fails if his 95th percentile rises by a tenth.
func BenchmarkBesideAFlood(b *testing.B) {
	for _, flood := range []struct{ name, ann, policy string }{
		{name: "unlimited"},
		{name: "spending a budget", ann: "budget 30MB/month"},
		{name: "over a user's rate", ann: "rate 20/s"},
		{name: "over a handler's rate", policy: "rate 2/s"},
	} {
		b.Run(flood.name, func(b *testing.B) {
			for b.Loop() {
				n := newSharedPoolFixture(b, flood.ann, flood.policy)
				alone := n.measureBobsLatency()
				stop := n.startFlood()
				beside := n.measureBobsLatency()
				b.ReportMetric(stop(), "ann-pages/s")
				b.ReportMetric(alone.Seconds()*1000, "alone-p95-ms")
				b.ReportMetric(beside.Seconds()*1000, "beside-p95-ms")
				if beside >= alone*11/10 {
					b.Errorf("bob's 95th percentile rose from %s to %s", alone, beside)
				}
			}
		})
	}
}

// sharedPoolFixture are two users of ten exits, and a site that takes 200 ms for a page of 20 kB.
type sharedPoolFixture struct {
	b        *testing.B
	ann, bob *http.Client
	urls     atomic.Int64
}

// newSharedPoolFixture puts bob on a handler of his own if ann's has a policy.
func newSharedPoolFixture(b *testing.B, annsBlock, annsPolicy string) *sharedPoolFixture {
	world, page := mocknettest.New(b), make([]byte, 20_000)
	world.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(200 * time.Millisecond)
		_, _ = w.Write(page)
	}))
	c := harness.Start(b, harness.FormatSite("pool main {\nexits "+mocknettest.WriteListFile(b, world.StartExits(10)...)+"\n}",
		fmt.Sprintf("basic_auth ann a {\n%s\n}\nbasic_auth bob b\npolicy {\n%s\n}", annsBlock, annsPolicy))+
		":{$PORT2} {\nbind 127.0.0.1\nexitvane {\nbasic_auth bob b\n}\n}\n")
	n := &sharedPoolFixture{b: b, ann: c.NewClient("ann:a", nil), bob: c.NewClient("bob:b", nil)}
	if annsPolicy != "" {
		n.bob = world.NewClient("http://bob:b@" + c.Addr2)
	}
	return n
}

func (n *sharedPoolFixture) fetchPage(ctx context.Context, client *http.Client) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("http://shop.test/", n.urls.Add(1)), nil)
	response, err := harness.SendRequest(client, request)
	return err == nil && response.Status == http.StatusOK
}

// measureBobsLatency gives the 95th percentile of 200 requests by four clients.
func (n *sharedPoolFixture) measureBobsLatency() time.Duration {
	const clients = 4
	took := make([]time.Duration, 200)
	var bobs sync.WaitGroup
	for first := range clients {
		bobs.Go(func() {
			for i := first; i < len(took); i += clients {
				began := time.Now()
				if !n.fetchPage(n.b.Context(), n.bob) {
					n.b.Error("a request of bob's failed")
				}
				took[i] = time.Since(began)
			}
		})
	}
	bobs.Wait()
	slices.Sort(took)
	return took[len(took)*95/100-1]
}

// startFlood runs until stop, which gives the pages that it got in a second.
func (n *sharedPoolFixture) startFlood() (stop func() float64) {
	ctx, cancel := context.WithCancel(n.b.Context())
	began := time.Now()
	var pages atomic.Int64
	var anns sync.WaitGroup
	for range 200 {
		anns.Go(func() {
			for ctx.Err() == nil {
				if n.fetchPage(ctx, n.ann) {
					pages.Add(1)
				}
			}
		})
	}
	return func() float64 {
		cancel()
		anns.Wait()
		return float64(pages.Load()) / time.Since(began).Seconds()
	}
}
