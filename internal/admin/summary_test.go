package admin_test

import (
	"fmt"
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

func TestGroupThatMostlyFailsInSeveralWaysIsShownAsFailing(t *testing.T) {
	exits := admintest.NewExitRange("203.0.113.1", 25, 64500)
	runWithServer(t, engine.Pool{}, exits, func(s *server) {
		s.Crawl(shop, 1, time.Second, admintest.RespondWith(200))
		var records engine.Records
		for i, x := range exits {
			pair := engine.PairRecord{Origin: shop, Exit: x.ID(), Score: 1, Trials: 9, Good: 5, Seen: true, LastGood: time.Now()}
			if i < 13 {
				pair.LastBad, pair.Kind, pair.Status, pair.Streak = time.Now().Add(time.Millisecond), outcome.Responded, 403, []uint8{1, 1, 9}[i%3]
			}
			if i < 13 && i%3 == 0 {
				pair.Decided, pair.Until = time.Now(), time.Now().Add(time.Hour)
			}
			records.Pairs = append(records.Pairs, pair)
		}
		s.Engine.MergeRecords(records)
		row := listItems[analysis.DomainCell](s, "matrix?by=asn")[0]
		assertEqual(s, "the pairs", row.States, analysis.StateCounts{Healthy: 12, HalfOpen: 4, Ejected: 5, Quarantined: 4})
		assertEqual(s, "their state", row.State, api.StateEjected)
	})
}

func TestFilterOnStatesFindsTheSameRowsOnAnyPageOfOrigins(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for i := range 45 {
			s.Crawl(fmt.Sprintf("busy%d.example", i), 40, 0, admintest.RespondWith(200))
		}
		s.Crawl(shop, 30, time.Second/10, admintest.BlockExits(good))
		for _, columns := range []string{"1", "30", "46"} {
			heat := requestJSON[admin.Heatmap](s, "GET", "heatmap?state=doubtful,resting,burned&origin_limit="+columns)
			if heat.Total != 1 || heat.Items[0].Name != good || heat.Origins.Total != 46 {
				s.t.Errorf("with %s columns the rows are %+v, on %d origins", columns, heat.Items, heat.Origins.Total)
			}
		}
		origins := requestJSON[admin.Heatmap](s, "GET", "heatmap?origin_state=doubtful,resting,burned").Origins
		if origins.Total != 1 || origins.Items[0].Name != shop {
			s.t.Errorf("the origins with a failing pair are %+v", origins.Items)
		}
	})
}

func TestOriginsSortByTheShareThatIsBlocked(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 2, time.Second, admintest.RespondWith(403))
		s.Crawl(news, 3000, time.Second, admintest.BlockExits(good, "198.51.100.2:", "198.51.100.3:"))
		assertEqual(s, "the most blocks", listItems[admin.Origin](s, "origins?sort=-last_hour.blocked")[0].Name, news)
		first := listItems[admin.Origin](s, "origins?sort=-last_hour_blocked_share")[0]
		assertEqual(s, "the greatest share", fmt.Sprint(first.Name, " ", first.LastHourBlocked), shop+" 1")
	})
}

func TestExitsThatRefuseConnectionsAreNotReportedAsBlocked(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 3, time.Second, func(*exit.Exit) outcome.Outcome {
			return outcome.Outcome{Kind: outcome.ExitUnreachable, Detail: "connection refused"}
		})
		s.requireFinding("reports/findings", analysis.KindPoolDown, "connection refused")
		f := s.requireFinding("reports/findings", analysis.KindOrigin, "it blocks 0, and 4 exits cannot be used", "connection refused")
		assertEqual(s, "advice to slow down", strings.Contains(f.Advice, "Slow down"), false)
	})
}
