package admin_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
)

const day = 24 * time.Hour

func (s *server) sendAsUser(user, origin string, requests int) {
	for range requests {
		r := s.Request(origin)
		r.User = user
		_ = s.Send(r, admintest.RespondWith(200))
	}
}

// summarizeUsage gives each row's name and requests.
func (s *server) summarizeUsage(query string) (rows string) {
	s.t.Helper()
	for _, u := range listItems[admin.Usage](s, "reports/usage?"+query) {
		assertEqual(s, "the bytes of "+u.Name, u.Bytes, u.Requests*(admintest.Sent+admintest.Received))
		rows += fmt.Sprintf("%s:%d ", u.Name, u.Requests)
	}
	return rows
}

// Fake time begins on the first of January 2000.
func TestUsageIsFilteredByDayUserAndPool(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.sendAsUser("ann lee", shop, 1)
		s.sendAsUser("", shop, 2)
		time.Sleep(day)
		s.sendAsUser("ann lee", news, 4)
		time.Sleep(day)
		s.sendAsUser("bob", news, 8)
		for query, expected := range map[string]string{
			"by=day":                                  "2000-01-01:3 2000-01-02:4 2000-01-03:8 ",
			"by=user":                                 "bob:8 ann lee:5 (none):2 ",
			"by=user&until=2000-01-02":                "ann lee:5 (none):2 ",
			"by=day&user=ann+lee":                     "2000-01-01:1 2000-01-02:4 ",
			"by=origin&user=(none)":                   "shop.example:2 ",
			"since=2000-01-02&until=2000-01-02":       "news.example:4 main:4 ann lee:4 ",
			"by=pool&since=2000-01-02T23:00:00-05:00": "main:8 ",
			"by=pool&pool=main":                       "main:15 ",
			"by=day&pool=other":                       "",
		} {
			assertEqual(s, query, s.summarizeUsage(query), expected)
		}
		s.assertError("GET", "reports/usage?since=yesterday", "", 400, "such as 2027-01-31")
		s.assertError("GET", "reports/usage?since=2000-01-02&until=2000-01-01", "", 400, "not before since")
		s.assertError("GET", "reports/usage?by=exit&user=bob", "", 400, "not kept by day")
	})
}

func TestDayOfManyOriginsStaysBoundedAndAddsUp(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for i := range 1000 {
			s.sendAsUser("ann", fmt.Sprintf("site%d.example", i), 1)
		}
		assertEqual(s, "the rest", s.summarizeUsage("by=origin&user=ann&limit=1"), "(other):800 ")
		assertEqual(s, "the day", s.summarizeUsage("by=day"), "2000-01-01:1000 ")
	})
}

func TestDailyUsageIsRestoredAndExpiresAfterThirteenMonths(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.sendAsUser("ann", shop, 2)
		past := api.Usage{Requests: 1, BytesSent: admintest.Sent, BytesReceived: admintest.Received}
		restarted := &server{World: admintest.New(s.t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 1, 0)), t: s.t}
		restarted.api = admin.New(restarted.Backend)
		for records := range s.Engine.ExportRecords() {
			restarted.Engine.MergeRecords(records)
		}
		restarted.Engine.MergeRecords(engine.Records{Usage: []engine.UsageRecord{
			{By: usage.ByDay, Name: "1998-11-30 main shop.example ann", Total: past},
			{By: usage.ByDay, Name: "1998-12-01 main shop.example ann", Total: past},
		}})
		restarted.sendAsUser("ann", shop, 1)
		assertEqual(s, "the days", restarted.summarizeUsage("by=day"), "1998-12-01:1 2000-01-01:3 ")
	})
}
