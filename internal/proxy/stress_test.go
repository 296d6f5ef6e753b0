package proxy

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// The rig and goleak check for leaks when the test ends.
func TestRandomFaultsMixUpNoResponseAndLeakNothing(t *testing.T) {
	fx := newFixture(t)
	fx.policy.ConnectTimeout, fx.policy.RequestTimeout, fx.policy.IdleTimeout = 500*time.Millisecond, time.Second, time.Second
	fx.policy.Cooldown, fx.policy.Quarantine, fx.policy.MaxQuarantine = 10*time.Millisecond, 20*time.Millisecond, 50*time.Millisecond
	fx.config.Issuer, fx.config.Inspects = mocknet.NewIssuer(), access.Pattern("*.inspected.test").Match
	var posts sync.Map
	site := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, twice := posts.LoadOrStore(r.Method+r.URL.Path, true); twice && r.Method == http.MethodPost {
			t.Errorf("POST %s arrived twice", r.URL)
		}
		_, _ = io.Copy(io.Discard, r.Body)
		mocknet.HTML(http.StatusOK, buildStressPage(r.URL.Path)).ServeHTTP(w, r)
	})
	fx.AddSite("*.shop.test", site)
	fx.AddSite("*.inspected.test", site)
	var exits []*mocknet.Exit
	for i := range 12 {
		exits = append(exits, fx.StartExit(mocknet.ExitConfig{Scheme: []exit.Scheme{exit.HTTP, exit.SOCKS5, exit.HTTPS}[i%3]}))
	}
	fx.startProxy(exits...)

	faults := []mocknet.Fault{
		mocknet.HangOnAccept, mocknet.CloseOnAccept, mocknet.HangOnRequest, mocknet.CloseOnRequest, mocknet.CloseOnReuse,
		mocknet.HangInTunnel, mocknet.ResetInTunnel, mocknet.Garbage, mocknet.DenyLogin, mocknet.NoRoute,
		mocknet.CutAfter(3000), mocknet.StallAfter(3000), mocknet.Delay(300 * time.Millisecond), mocknet.Healthy,
	}
	var delivered atomic.Int32
	var clients sync.WaitGroup
	for id := range 24 {
		client := fx.newClient([]string{"", "", fmt.Sprint("session-", id)}[id%3])
		rng := rand.New(rand.NewPCG(1, uint64(id)))
		clients.Go(func() {
			defer client.CloseIdleConnections()
			for n := range 12 {
				exits[rng.IntN(len(exits)/2)].SetFault(faults[rng.IntN(len(faults))])
				if sendStressRequest(t, client, rng, fmt.Sprintf("/%d/%d", id, n)) {
					delivered.Add(1)
				}
			}
		})
	}
	clients.Wait()
	if delivered.Load() == 0 || fx.countFailures() == 0 {
		t.Errorf("%d delivered, %d failures", delivered.Load(), fx.countFailures())
	}
	fx.waitUntilReleased()
	fx.shared.conns.Close()
	for _, x := range exits {
		fx.waitUntil("every socket is closed", func() bool { return x.OpenCount() == 0 })
	}
}

func buildStressPage(path string) string { return strings.Repeat(path, 1+len(path)%2*20_000) }

// sendStressRequest makes a request of a random kind, which it may give up at any moment.
func sendStressRequest(t *testing.T, client *http.Client, rng *rand.Rand, path string) (delivered bool) {
	ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Duration(rng.IntN(20)) * time.Millisecond, time.Second, time.Second}[rng.IntN(3)])
	defer cancel()
	url := fmt.Sprintf([]string{"http://s%d.shop.test", "https://s%d.shop.test", "https://s%d.inspected.test"}[rng.IntN(3)], rng.IntN(20)) + path
	method, body := http.MethodGet, ""
	if rng.IntN(3) == 0 {
		method, body = http.MethodPost, strings.Repeat("b", 1+rng.IntN(100_000))
	}
	request, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	// The client must not send it again by itself.
	request.GetBody = nil
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if delivered = err == nil && response.StatusCode == http.StatusOK; delivered && string(page) != buildStressPage(path) {
		t.Errorf("%s got %d bytes: %.40q", url, len(page), page)
	}
	return delivered
}
