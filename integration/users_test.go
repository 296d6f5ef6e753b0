package integration_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const annsBudget = 30e6

// A usersFixture is a site with pages of 100 kB and an endless download, and a handler on which ann has a budget.
type usersFixture struct {
	t       *testing.T
	world   *mocknet.World
	handler string
	// received is what ann's clients have got.
	received atomic.Int64
}

func newUsersFixture(t *testing.T) *usersFixture {
	w, page := mocknettest.New(t), make([]byte, 100_000)
	w.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for {
			if _, err := w.Write(page); err != nil || r.URL.Path != "/endless" {
				return
			}
		}
	}))
	handler := fmt.Sprintf("exits %s\nbasic_auth ann a {\nbudget %dB/month\n}\nbasic_auth bob b", mocknettest.WriteListFile(t, w.StartExits(8)...), int(annsBudget))
	return &usersFixture{t: t, world: w, handler: handler}
}

// exhaustBudget has 8 clients on each node fetch a URL until they have got so much, or fail.
func (tm *usersFixture) exhaustBudget(target string, until int64, nodes ...*harness.Caddy) {
	var clients sync.WaitGroup
	for i := range 8 * len(nodes) {
		client := nodes[i%len(nodes)].NewClient("ann:a", tm.world.Roots())
		clients.Go(func() {
			for tm.received.Load() < until {
				response, err := client.Get(target)
				if err != nil {
					return
				}
				n, _ := io.Copy(io.Discard, io.LimitReader(response.Body, until)) // A cut shows in the next request.
				response.Body.Close()
				if response.StatusCode != http.StatusOK {
					return
				}
				tm.received.Add(n)
			}
		})
	}
	clients.Wait()
}

func (tm *usersFixture) expectStopped(nodes ...*harness.Caddy) {
	tm.t.Helper()
	off := float64(tm.received.Load())/annsBudget - 1
	tm.t.Logf("ann stopped %+.2f%% from her budget", 100*off)
	if math.Abs(off) > 0.02 {
		tm.t.Error("that is more than 2%")
	}
	for _, c := range nodes {
		refused := c.Get("ann:a", "http://shop.test/")
		expectResponse(tm.t, "ann", refused, http.StatusServiceUnavailable, "budget of 30 MB a month")
		expectResponse(tm.t, "bob", c.Get("bob:b", "http://shop.test/"), http.StatusOK)
		var users admin.Page[admin.User]
		c.GetAdminJSON("/exitvane/users?q=ann", &users)
		if ann := users.Items[0]; ann.Budget.Used < annsBudget || ann.Refused == 0 || refused.Header.Get("Retry-After") == "" {
			tm.t.Errorf("the API says %+v of %+v, and the refusal had %v", ann, ann.Budget, refused.Header)
		}
		if failing := c.CallAdmin(http.MethodGet, "/exitvane/matrix?state=doubtful,resting,burned", "").Body; strings.Contains(failing, "shop.test") {
			tm.t.Errorf("exits are blamed for the budget: %s", failing)
		}
	}
}

func TestUserStopsAtTheirBudgetAcrossACrash(t *testing.T) {
	t.Parallel()
	tm := newUsersFixture(t)
	c := harness.Start(t, harness.FormatSite("", tm.handler))
	tm.exhaustBudget("http://shop.test/", annsBudget/2, c)
	c.Restart()
	tm.exhaustBudget("http://shop.test/", 2*annsBudget, c)
	tm.expectStopped(c)
	c.WaitForLog("budget exhausted")

	mustReload(t, c, harness.FormatSite("", strings.Replace(tm.handler, "budget 3", "budget 4", 1)))
	expectResponse(t, "with a larger budget", c.Get("ann:a", "http://shop.test/"), http.StatusOK)
}

func TestUserStopsAtTheirBudgetOnTwoNodes(t *testing.T) {
	for _, target := range []string{"http://shop.test/", "https://shop.test/", "http://shop.test/endless", "https://shop.test/endless"} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			tm := newUsersFixture(t)
			config := harness.FormatSite("state "+storetest.StartServer(t).URL(), tm.handler)
			a, b := harness.Start(t, config), harness.Start(t, config)
			harness.WaitUntil(t, "the nodes to meet", func() bool {
				return strings.Contains(a.CallAdmin(http.MethodGet, "/exitvane/status", "").Body, `"nodes":2`)
			})
			tm.exhaustBudget(target, 2*annsBudget, a, b)
			tm.expectStopped(a, b)
		})
	}
}

func TestUserRateLimitAppliesFromJSONConfig(t *testing.T) {
	t.Parallel()
	world := mocknettest.New(t)
	world.AddSite("shop.test", nil)
	c := harness.New(t)
	c.Start(formatJSONConfig(c, "", fmt.Sprintf(`"exit": %q, "basic_auth": [{"user": "ann", "password": "a", "pool": "default", "rate": 0.001}, {"user": "bob", "password": "b"}]`,
		world.StartExit(mocknet.ExitConfig{}).URL())))
	expectResponse(t, "ann's first", c.Get("ann:a", "http://shop.test/"), http.StatusOK)
	expectResponse(t, "ann's second", c.Get("ann-session-x:a", "http://shop.test/"), http.StatusServiceUnavailable, "more than their rate")
	for range 3 {
		expectResponse(t, "bob", c.Get("bob:b", "http://shop.test/"), http.StatusOK)
	}
}

func TestTheDashboardShowsEachUsersLimits(t *testing.T) {
	t.Parallel()
	tm := newUsersFixture(t)
	c := harness.Start(t, harness.FormatSite("", tm.handler)+dashboardSite)
	tm.exhaustBudget("http://shop.test/", 2*annsBudget, c)
	b := openDashboard(t, c.Addr2, "")
	b.click("nav", "Usage")
	b.expectText("#users", "ann", "bob", "100%", "of 30 MB a month")
}
