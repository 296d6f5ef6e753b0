package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestRenamingAPoolUnderLoadFailsNoRequestAndMovesNoSession(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 3)
	world.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(5 * time.Millisecond)
		mocknet.Echo.ServeHTTP(w, r)
	}))
	// With one permit on each exit, most requests are in the queue when their pool goes.
	config := func(n int) string {
		return harness.FormatSite(fmt.Sprintf("pool name%d {\n%s}", n, list), "policy {\nmax_concurrent 1\n}")
	}
	c := harness.Start(t, config(0))
	pin := c.Get("session-kept", "http://shop.test/").Body

	var served atomic.Int64
	var done atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer done.Store(true)
	for _, login := range append(make([]string, 12), "session-kept") {
		client := c.NewClient(login, nil)
		clients.Go(func() {
			for !done.Load() {
				request, _ := http.NewRequest(http.MethodPost, "http://shop.test/", strings.NewReader("order"))
				if actual, err := harness.SendRequest(client, request); err != nil || actual.Status != http.StatusOK || login != "" && actual.Body != pin {
					t.Errorf("%q: got %d %s, %v", login, actual.Status, actual.Body, err)
				}
				served.Add(1)
			}
		})
	}
	for n := 1; n <= 5; n++ {
		before := served.Load()
		harness.WaitUntil(t, "traffic between reloads", func() bool { return served.Load() > before+30 })
		mustReload(t, c, config(n))
	}
}
