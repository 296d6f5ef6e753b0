package admin_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// newRandomSite returns a site that blocks a range, blocks or throttles at random, is down, or shows only tunnels.
func newRandomSite(random *rand.Rand) admintest.Site {
	switch kind := random.IntN(8); kind {
	case 0:
		return admintest.BlockExits("203.0.113.")
	case 1:
		return admintest.BlockExits("198.51.100.1", "192.0.2.")
	case 2:
		return admintest.RespondWith(503)
	case 3:
		return admintest.OpenTunnel
	case 4:
		return admintest.RespondWith(200)
	default:
		status := []int{403, 403, 429}[kind-5]
		return func(x *exit.Exit) outcome.Outcome {
			if random.IntN(16) < int(x.Egress.As4()[3]) {
				return admintest.RespondWith(status)(x)
			}
			return admintest.RespondWith(200)(x)
		}
	}
}

// assertCountsMatchMap compares every count of an origin with the cells of its column.
func (s *server) assertCountsMatchMap(name string) (column analysis.Summary) {
	s.t.Helper()
	sumColumn := func(by string) (sum analysis.Summary) {
		for _, row := range requestJSON[admin.Heatmap](s, "GET", "heatmap?origin="+name+"&by="+by).Items {
			if cell := row.Cells[0]; cell != nil {
				sum.Tried, sum.Blocked = sum.Tried+cell.Tried, sum.Blocked+cell.Blocked
				sum.States.Healthy, sum.States.Quarantined = sum.States.Healthy+cell.States.Healthy, sum.States.Quarantined+cell.States.Quarantined
			}
		}
		return sum
	}
	column = sumColumn("exit")
	origin := requestJSON[admin.Origin](s, "GET", "origins/"+name)
	assertEqual(s, name+": tried, proven and blocked", [...]int{origin.Pairs, origin.Healthy, origin.Blocked}, [...]int{column.Tried, column.States.Healthy, column.Blocked})
	assertEqual(s, name+": the column by range", sumColumn("range"), column)
	assertEqual(s, name+": the proven pairs in the matrix", len(listItems[api.Cell](s, "matrix?state=proven&origin="+name)), origin.Healthy)
	if origin.Diagnosis == api.Healthy && column.Blocked > 0 || origin.Diagnosis == api.Blocking && column.Blocked == 0 {
		s.t.Errorf("%s is %s with %d blocked pairs", name, origin.Diagnosis, column.Blocked)
	}
	for _, f := range listItems[analysis.Finding](s, "reports/findings?origin="+name) {
		expected := ""
		switch {
		case f.Kind == analysis.KindOrigin && f.Diagnosis == api.Blocking:
			expected = fmt.Sprintf("blocks %d of %d ", column.Blocked, column.Tried)
		case f.Kind == analysis.KindDomainBlocked:
			cell := listItems[analysis.DomainCell](s, "matrix?origin="+name+"&by="+f.By+"&"+f.By+"="+f.Class)[0]
			expected = fmt.Sprintf(": %d of %d ", cell.Blocked, cell.Tried)
			f.Text = strings.Replace(f.Text, " of the ", " of ", 1)
		}
		assertEqual(s, fmt.Sprintf("%q contains %q", f.Text, expected), strings.Contains(f.Text, expected), true)
	}
	for _, cell := range listItems[api.Cell](s, "matrix?state=doubtful,resting,burned&origin="+name) {
		assertEqual(s, fmt.Sprintf("%+v has a reason", cell), cell.Reason != "", true)
	}
	return column
}

func TestOriginCountsMatchItsColumnAfterRandomRuns(t *testing.T) {
	exits := slices.Concat(admintest.NewExitRange("203.0.113.1", 12, 64500), admintest.NewExitRange("198.51.100.1", 12, 64501), admintest.NewExitRange("192.0.2.1", 4, 64501))
	origins, blockedCount := []string{shop, news}, 0
	for seed := range uint64(6) {
		runWithServer(t, engine.Pool{}, exits, func(s *server) {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 20 {
				name, id, site := origins[random.IntN(2)], string(exits[random.IntN(len(exits))].ID()), newRandomSite(random)
				s.Crawl(name, 1+random.IntN(600), time.Duration(random.IntN(1000))*time.Millisecond, site)
				switch random.IntN(10) {
				case 0:
					s.sendRequest("POST", "origins/"+name+"/release", "")
				case 1:
					s.sendRequest("POST", "exits/"+id+"/disable", "")
				case 2:
					s.sendRequest("DELETE", "matrix?exit="+id, "")
				case 3:
					s.Engine.SetExits("main", exits[random.IntN(8):])
				case 4:
					_, _ = s.Engine.ReportFeedback(engine.Feedback{Request: s.Request(name), Exit: exit.ID(id), Blocked: true})
				case 5:
					time.Sleep(time.Duration(random.IntN(40)) * time.Minute)
				}
				blockedCount += s.assertCountsMatchMap(name).Blocked
			}
		})
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
	if blockedCount < 100 {
		t.Errorf("only %d blocked pairs were compared", blockedCount)
	}
}

func TestExitsThatABrowserReportsShowAsBlocked(t *testing.T) {
	exits := admintest.NewExitRange("198.51.100.1", 15, 0)
	for i := range exits {
		exits[i].Egress = admintest.NewExitRange(fmt.Sprintf("10.0.%d.1", i), 1, 0)[0].Egress
	}
	runWithServer(t, engine.Pool{}, exits, func(s *server) {
		openTunnels := func() {
			for range 60 {
				r := s.Request(shop)
				r.Tunnel = true
				_ = s.Send(r, admintest.OpenTunnel)
				time.Sleep(100 * time.Millisecond)
			}
		}
		openTunnels()
		for _, x := range exits[:5] {
			if _, err := s.Engine.ReportFeedback(engine.Feedback{Request: s.Request(shop), Exit: x.ID(), Status: 403, Blocked: true}); err != nil {
				t.Fatal(err)
			}
		}
		openTunnels()
		assertEqual(s, "the blocked pairs", s.assertCountsMatchMap(shop).Blocked, 5)
		for _, x := range exits[:5] {
			assertEqual(s, "the score is below 1", listItems[api.Cell](s, "matrix?exit="+string(x.ID()))[0].Score < 1, true)
		}
	})
}
