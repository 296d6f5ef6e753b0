package admin_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
)

// assertUsageAddsUp checks that every grouping has the same sums under a filter, and returns the request count.
func (s *server) assertUsageAddsUp(filter string) uint64 {
	s.t.Helper()
	var expected [8]uint64
	for i, by := range []string{"pool", "cohort", "origin", "user", "day", "exit"} {
		if by == "exit" && filter != "" {
			continue
		}
		var sums [8]uint64
		var cost float64
		for _, u := range listItems[admin.Usage](s, "reports/usage?by="+by+"&"+filter) {
			for field, value := range []uint64{u.Requests, u.Delivered, u.Opaque, u.Blocked, u.Bytes, u.CacheHits, u.BytesSaved} {
				sums[field] += value
			}
			cost += u.Cost
		}
		if sums[7] = uint64(math.Round(cost * 1e6)); i == 0 {
			expected = sums
		}
		assertEqual(s, "the sums by "+by+" for "+filter, sums, expected)
	}
	report := requestJSON[struct{ Sum admin.Usage }](s, "GET", "reports/usage?by=origin&limit=1&"+filter)
	assertEqual(s, "the reported sum", report.Sum.Requests, expected[0])
	return expected[0]
}

// newNode returns another engine with the same pool, which tracks its changes for Drain.
func (s *server) newNode(pool engine.Pool, exits []exit.Exit) *server {
	world := admintest.New(s.t, pool, exits)
	world.Engine.SetPinStore(admintest.AcceptPins{})
	return &server{world, s.t, admin.New(world.Backend)}
}

func newCohortExits() []exit.Exit {
	exits := admintest.NewExitRange("198.51.100.1", 6, 0)
	for i := range exits {
		exits[i].Cohort = []string{"", "alpha", "beta 2"}[i%3]
	}
	return exits
}

func TestUsageKeepsIdleOriginsAndRemovedExits(t *testing.T) {
	exits := newCohortExits()
	runWithServer(t, engine.Pool{PricePerGB: 5}, exits, func(s *server) {
		s.sendAsUser("ann", shop, 12)
		s.Engine.SetExits("main", exits[1:])
		time.Sleep(80 * time.Hour)
		s.sendAsUser("bob", news, 5)
		s.assertError("GET", "origins/"+shop, "", 404, shop)
		assertEqual(s, "usage by origin", s.summarizeUsage("by=origin"), "shop.example:12 news.example:5 ")
		assertEqual(s, "the removed exit has a row", strings.HasPrefix(s.summarizeUsage("by=exit&q="+good), good), true)
		assertEqual(s, "the total", s.assertUsageAddsUp(""), 17)
	})
}

func TestUsageAddsUpOnTwoNodesAcrossMonthEnd(t *testing.T) {
	pool, exits := engine.Pool{PricePerGB: 5}, newCohortExits()
	runWithoutExits(t, func(s *server) {
		s.Engine.Close() // Its ticker would fire every second of the month.
		time.Sleep(31*day - 10*time.Minute)
		nodes, random := []*server{s.newNode(pool, exits), s.newNode(pool, exits)}, rand.New(rand.NewPCG(1, 2))
		exchangeChanges := func() {
			first, second := nodes[0].Engine.DrainChanges(), nodes[1].Engine.DrainChanges()
			nodes[0].Engine.MergeRecords(second)
			nodes[1].Engine.MergeRecords(first)
		}
		for range 1200 {
			node := nodes[random.IntN(2)]
			r := node.Request([]string{shop, news, blog}[random.IntN(3)])
			r.User, r.Tunnel = []string{"", "ann", "bob"}[random.IntN(3)], r.Origin == blog
			switch n := random.IntN(20); {
			case n == 0:
				exchangeChanges()
			case n == 1:
				node.Engine.RecordSaving("main", r.Origin, r.User, api.Usage{CacheHits: 1, BytesSaved: 500})
			case n == 2:
				_, _ = node.Engine.ReportFeedback(engine.Feedback{Request: r, Exit: exits[random.IntN(6)].ID(), Status: 200})
			case r.Tunnel:
				_ = node.Send(r, admintest.OpenTunnel)
			default:
				_ = node.Send(r, admintest.BlockExits(good))
			}
			time.Sleep(time.Second)
		}
		exchangeChanges()
		for _, node := range nodes {
			january, february := node.assertUsageAddsUp("until=2000-01-31"), node.assertUsageAddsUp("since=2000-02-01")
			if total := node.assertUsageAddsUp(""); january == 0 || february == 0 || january+february != total {
				t.Errorf("%d requests in January and %d in February, but %d in total", january, february, total)
			}
			node.assertUsageAddsUp("user=ann&pool=main")
		}
		for _, by := range []string{"pool", "cohort", "exit", "origin", "user", "day"} {
			describe := func(node *server) (rows string) {
				for _, u := range listItems[admin.Usage](node, "reports/usage?sort=name&by="+by) {
					rows += fmt.Sprintln(u.Name, u.Requests, u.Delivered, u.Opaque, u.Bytes)
				}
				return rows
			}
			assertEqual(s, "the second node's usage by "+by, describe(nodes[1]), describe(nodes[0]))
			assertEqual(s, "a remainder row by "+by, strings.Contains(describe(nodes[0]), "(other)"), false)
		}
	})
}

func TestUsageWithoutDaysOrOriginsGetsRemainderRows(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		stored := func(requests uint64) api.Usage {
			return api.Usage{Requests: requests, BytesSent: requests * admintest.Sent, BytesReceived: requests * admintest.Received}
		}
		s.Engine.MergeRecords(engine.Records{Usage: []engine.UsageRecord{
			{By: usage.ByPool, Name: "main", Total: stored(30)},
			{By: usage.ByOrigin, Name: shop, Total: stored(20)},
			{By: usage.ByUser, Name: "ann", Total: stored(25)},
		}})
		s.sendAsUser("ann", shop, 2)
		time.Sleep(day)
		s.sendAsUser("ann", shop, 1)
		for query, expected := range map[string]string{
			"by=origin":                    "shop.example:23 (other):10 ",
			"by=cohort":                    "(other):30 (none):3 ",
			"by=day":                       "(earlier):30 2000-01-01:2 2000-01-02:1 ",
			"by=user&since=1999-12-01":     "(earlier):30 ann:3 ",
			"by=user&since=2000-01-02":     "ann:1 ",
			"by=origin&user=ann":           "(earlier):25 shop.example:3 ",
			"by=pool&user=(none)":          "(earlier):5 ",
			"by=pool&user=ann&pool=absent": "",
		} {
			assertEqual(s, query, s.summarizeUsage(query), expected)
		}
		assertEqual(s, "the total", s.assertUsageAddsUp(""), 33)
	})
}

func TestUsageCSVNamesItsFilter(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.sendAsUser("ann", shop, 1)
		response := s.sendRequest("GET", "reports/usage?by=origin&user=ann&since=2000-01-01&until=2000-01-31&format=csv", "")
		assertEqual(s, "the file name", response.Header().Get("Content-Disposition"), "attachment; filename=usage-by-origin-user-ann-2000-01-01-to-2000-01-31.csv")
		assertEqual(s, "the row ends with the filter", strings.HasSuffix(response.Body.String(), ",2000-01-01,2000-01-31,ann,\n"), true)
	})
}

func TestEveryBudgetOfAPoolApplies(t *testing.T) {
	const attemptBytes = admintest.Sent + admintest.Received
	pool, exits := engine.Pool{Budgets: usage.Budgets{Day: 10 * attemptBytes, Month: 15 * attemptBytes}}, newCohortExits()
	runWithServer(t, pool, exits, func(s *server) {
		assertRefused := func(node *server, period api.Period, used uint64) {
			s.t.Helper()
			node.sendAsUser("", shop, 20)
			err := node.Send(node.Request(shop), admintest.RespondWith(200))
			assertEqual(s, fmt.Sprintf("%q names the %s", err, period), strings.HasSuffix(fmt.Sprint(err), "a "+string(period)), true)
			view := requestJSON[admin.Status](node, "GET", "status").Pools[0]
			assertEqual(s, "the binding budget", fmt.Sprint(view.Budget.Period, view.Budget.Used, len(view.Budgets)), fmt.Sprint(period, used*attemptBytes, 2))
		}
		assertRefused(s, api.Daily, 10)
		restarted := s.newNode(pool, exits)
		for records := range s.Engine.ExportRecords() {
			restarted.Engine.MergeRecords(records)
		}
		assertRefused(restarted, api.Daily, 10)
		time.Sleep(day + time.Second)
		assertRefused(restarted, api.Monthly, 15)
	})
}

func TestBudgetStoredInAPoolRecordCountsForItsPeriod(t *testing.T) {
	runWithServer(t, engine.Pool{Budgets: usage.Budgets{Day: 1e6, Month: 1e6}}, nil, func(s *server) {
		monthStart := time.Now()
		time.Sleep(day)
		s.Engine.MergeRecords(engine.Records{Usage: []engine.UsageRecord{{By: usage.ByPool, Name: "main", Spent: 700, Period: monthStart}}})
		budgets := requestJSON[admin.Status](s, "GET", "status").Pools[0].Budgets
		assertEqual(s, "used of the day and the month", fmt.Sprint(budgets[0].Used, budgets[1].Used), "0 700")
	})
}

func TestEveryBudgetOfAUserApplies(t *testing.T) {
	runWithoutExits(t, func(s *server) {
		budgets := usage.Budgets{Day: 100, Month: 150}
		s.Engine.ChargeUser("ann", budgets, 100)
		time.Sleep(day)
		views := s.Engine.ChargeUser("ann", budgets, 50)
		assertEqual(s, "used of the day and the month", fmt.Sprint(views[0].Used, views[1].Used), "50 150")
	})
}
