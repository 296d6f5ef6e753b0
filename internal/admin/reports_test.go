package admin_test

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/source"
)

func assertNear(s *server, what string, got, expected float64) {
	s.t.Helper()
	if math.Abs(got-expected) > 1e-3*math.Abs(expected) {
		s.t.Errorf("%s is %v, expected %v", what, got, expected)
	}
}

func (s *server) requireFinding(route string, kind analysis.FindingKind, mentions ...string) analysis.Finding {
	s.t.Helper()
	findings := listItems[analysis.Finding](s, route)
	for _, f := range findings {
		if f.Kind == kind && !slices.ContainsFunc(mentions, func(m string) bool { return !strings.Contains(f.Text+f.Advice, m) }) {
			return f
		}
	}
	s.t.Fatalf("no finding of kind %s with %q among %+v", kind, mentions, findings)
	return analysis.Finding{}
}

func TestMatrixGroupsPairsByFailureDomain(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		rows := listItems[analysis.DomainCell](s, "matrix?by=asn&origin="+shop)
		if len(rows) != 3 || rows[0].Class != "(none)" || rows[1].Class != "AS64500" {
			s.t.Fatalf("rows: %+v", rows)
		}
		trials, scores := 0, 0.0
		for _, c := range listItems[api.Cell](s, "matrix?asn=64501&origin="+shop) {
			trials, scores = trials+c.Trials, scores+c.Score
		}
		assertEqual(s, "AS64501", rows[2].Summary, analysis.Summary{Score: scores / 8, Trials: trials, State: api.StateHealthy, Pairs: 8, Tried: 8, States: analysis.StateCounts{Healthy: 8}})
		assertEqual(s, "proven in AS64500", rows[1].States.Healthy, 0)
		assertEqual(s, "origins where the range works", len(listItems[analysis.DomainCell](s, "matrix?by=range&state=proven&range="+badRange)), 2)
	})
}

func TestGatewayRowPersistsAfterItsIdentitiesExpire(t *testing.T) {
	gateway := exit.Gateway{Template: exit.Exit{Scheme: exit.HTTP, Host: "gate.example", Port: 7000, User: "u-{id}", Password: password}, Identities: 4, Lifetime: time.Minute}
	runWithServer(t, engine.Pool{Gateways: []exit.Gateway{gateway}}, nil, func(s *server) {
		s.Crawl(shop, 100, 3*time.Second, admintest.RespondWith(200))
		time.Sleep(5 * time.Minute)
		s.Crawl(news, 10, time.Second, admintest.RespondWith(200))
		rows := listItems[analysis.DomainCell](s, "matrix?by=gateway&origin="+shop)
		if len(rows) != 1 || rows[0].Class != string(gateway.ID()) || rows[0].State != api.StateHealthy || rows[0].Trials <= 4 {
			s.t.Fatalf("rows: %+v", rows)
		}
		assertEqual(s, "the heat map's cell", requestJSON[admin.Heatmap](s, "GET", "heatmap?by=gateway&origin="+shop).Items[0].Cells[0].Score, rows[0].Score)
	})
}

func TestHeatmapPutsTheWorstFirstAndAgreesWithTheMatrix(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		heat := requestJSON[admin.Heatmap](s, "GET", "heatmap")
		assertEqual(s, "rows", heat.Total, 15)
		assertEqual(s, "the busiest origin", heat.Origins.Items[0].Name, shop)
		assertEqual(s, "the worst two", isSameSet([]string{heat.Items[0].Name, heat.Items[1].Name}, []string{blockedEverywhere, dead}), true)
		for _, row := range heat.Items {
			for i, cell := range row.Cells {
				cells := listItems[api.Cell](s, "matrix?exit="+row.Name+"&origin="+heat.Origins.Items[i].Name)
				if assertEqual(s, "a cell's presence", cell != nil, len(cells) == 1); cell != nil {
					assertEqual(s, "its state", cell.State, cells[0].State)
					assertEqual(s, "its trials", cell.Trials, cells[0].Trials)
				}
			}
		}
		page := requestJSON[admin.Heatmap](s, "GET", "heatmap?by=range&origin_q=SHOP&limit=1")
		assertEqual(s, "the worst range", page.Items[0].Name, badRange)
		assertEqual(s, "its exits", page.Items[0].Exits, 4)
		assertEqual(s, "its cell", *page.Items[0].Cells[0], listItems[analysis.DomainCell](s, "matrix?by=range&origin="+shop+"&range="+badRange)[0].Summary)
		assertEqual(s, "the second origin by name", requestJSON[admin.Heatmap](s, "GET", "heatmap?origin_sort=name&origin_offset=1&origin_limit=1").Origins.Items[0].Name, news)
		assertEqual(s, "rows in trouble on news", requestJSON[admin.Heatmap](s, "GET", "heatmap?state=burned,resting,doubtful&origin="+news).Items[0].Name, blockedEverywhere)
	})
}

func TestEntropyFollowsItsDefinition(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		var records engine.Records
		for i, successes := range []uint32{4, 2, 1, 1} {
			id := admintest.NewExitRange("198.51.100.1", 4, 0)[i].ID()
			records.Pairs = append(records.Pairs, engine.PairRecord{Origin: shop, Exit: id, Score: 1, Trials: successes, Good: successes, LastGood: time.Now()})
		}
		s.Engine.MergeRecords(records)
		s.Crawl(news, 1, 0, admintest.RespondWith(200))
		rows := listItems[analysis.Entropy](s, "reports/entropy")
		assertEqual(s, "one success", rows[0].Bits+rows[0].Evenness, 0)
		assertEqual(s, "4:2:1:1", rows[1], analysis.Entropy{Origin: shop, Successes: 8, Exits: 4, Pairs: 4, Bits: 1.75, Evenness: 0.875, Effective: 3.3636, TopExit: good, TopShare: 0.5})
	})
}

func TestClustersAndFindingsNameTheBlockedRangeOnce(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		clusters := listItems[analysis.Cluster](s, "reports/clusters?min=2")
		if len(clusters) != 2 || clusters[0].Class != "AS64500" || clusters[1].Class != badRange || clusters[1].Origin != shop || clusters[1].Share != 1 {
			s.t.Fatalf("clusters: %+v", clusters)
		}
		f := s.requireFinding("reports/findings", analysis.KindDomainBlocked, badRange+" is blocked on shop.example: 4 of 4 exits")
		assertEqual(s, "what it is about", f.Origin+" "+f.By+" "+f.Class, shop+" range "+badRange)
		assertEqual(s, "the ASN is named too", strings.Contains(s.requireOK("GET", "reports/findings"), "AS64500"), false)
		assertEqual(s, "the range is blamed on news", strings.Contains(s.requireOK("GET", "reports/findings?origin="+news), badRange), false)
	})
}

func TestIsolatedRangeIsNotReportedAsBlocked(t *testing.T) {
	runWithServer(t, engine.Pool{}, slices.Concat(admintest.NewExitRange("203.0.113.1", 8, 0), admintest.NewExitRange("198.51.100.1", 4, 0)), func(s *server) {
		s.Crawl(shop, 100, time.Second/10, admintest.RespondWith(200))
		s.Crawl(shop, 100, time.Second/10, admintest.BlockExits("203.0.113.1:", "203.0.113.2:", "203.0.113.3:"))
		assertEqual(s, "its level", s.requireFinding("reports/findings", analysis.KindRangeIsolated, badRange, "3 of its 8").Level, api.Info)
		assertEqual(s, "warnings", len(listItems[analysis.Finding](s, "reports/findings?level=warn")), 0)
	})
}

func TestWastedKeepsPairsThatWorkAndDropsExitsThatNeverDo(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		report := requestJSON[struct {
			admin.Page[analysis.Wasted]
			Healthy int `json:"proven"`
			Drop    []analysis.FailingExit
		}](s, "GET", "reports/wasted")
		assertEqual(s, "wasted pairs", report.Total, 4*2)
		assertEqual(s, "proven pairs", report.Healthy, 9+13+13)
		assertEqual(s, "who blocks the first", report.Items[0].BlockedBy, shop)
		if len(report.Drop) != 2 || report.Drop[0].Exit != dead || report.Drop[1].Exit != blockedEverywhere {
			s.t.Errorf("to drop: %+v", report.Drop)
		}
		f := s.requireFinding("reports/findings", analysis.KindFailingExits, "These 2 exits fail everywhere")
		assertEqual(s, "the exits named", slices.Equal(f.Exits, []exit.ID{dead, blockedEverywhere}), true)
	})
}

func TestDropReportIgnoresOriginsThatBlockAllExits(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 30, time.Second, admintest.RespondWith(403))
		s.Crawl(news, 30, time.Second, admintest.RespondWith(403))
		s.Crawl(blog, 1, time.Second, admintest.RespondWith(200))
		assertEqual(s, "exits to drop", len(listItems[analysis.FailingExit](s, "reports/drop")), 0)
		s.requireFinding("reports/findings", analysis.KindOrigin, "shop.example has refused every request")
	})
}

func TestDropReportIgnoresOneFailureOnEachOrigin(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for _, site := range []admintest.Site{admintest.RespondWith(200), admintest.BlockExits(good)} {
			s.Crawl(shop, 30, time.Second/10, site)
			s.Crawl(news, 30, time.Second/10, site)
		}
		assertEqual(s, "its resting pairs", len(listItems[api.Cell](s, "matrix?state=resting&exit="+good)), 2)
		assertEqual(s, "exits to drop", len(listItems[analysis.FailingExit](s, "reports/drop")), 0)
	})
}

func TestRecoveryReportsBlockDuration(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 20, time.Second, admintest.RespondWith(200))
		s.Crawl(shop, 600, time.Second, admintest.BlockExits(good))
		s.Crawl(shop, 1500, time.Second, admintest.RespondWith(200))
		report := requestJSON[struct {
			admin.Page[analysis.Recovery]
			Median float64 `json:"median_seconds"`
		}](s, "GET", "reports/recovery")
		if report.Total != 1 || report.Items[0].Exit != good || report.Median != report.Items[0].Seconds || report.Median < 580 || report.Median > 2100 {
			s.t.Errorf("report: %+v", report)
		}
		assertEqual(s, "recoveries elsewhere", len(listItems[analysis.Recovery](s, "reports/recovery?origin="+news)), 0)
	})
}

func TestUsagePricesDeliveredAndBlockedRequests(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		const attemptCost = 5 * (admintest.Sent + admintest.Received) / 1e9
		u := listItems[admin.Usage](s, "reports/usage?by=pool")[0]
		assertEqual(s, "blocked anything", u.Blocked > 0, true)
		assertEqual(s, "bytes", u.Bytes, u.Requests*(admintest.Sent+admintest.Received))
		assertNear(s, "cost per thousand", u.CostPerThousand, 1000*attemptCost*float64(u.Requests)/float64(u.Delivered))
		assertNear(s, "cost of the blocked", u.BlockedCost, attemptCost*float64(u.Blocked))
		sums := map[usage.Dimension]uint64{}
		for _, row := range listItems[admin.Usage](s, "reports/usage") {
			sums[row.By] += row.Bytes
		}
		assertEqual(s, "bytes by exit", sums[usage.ByExit], u.Bytes)
		assertEqual(s, "bytes by origin", sums[usage.ByOrigin], u.Bytes)
		assertEqual(s, "sessions", requestJSON[api.AffinityReport](s, "GET", "reports/affinity").Sessions, 1)
	})
}

func TestBudgetIsReportedAt80PercentAndWhenExhausted(t *testing.T) {
	runWithServer(t, engine.Pool{Budgets: usage.Budgets{Day: 100_000}}, admintest.NewExitRange("198.51.100.1", 2, 0), func(s *server) {
		s.Crawl(shop, 7, 0, admintest.RespondWith(200))
		assertEqual(s, "findings at 70%", len(listItems[analysis.Finding](s, "reports/findings")), 0)
		s.Crawl(shop, 1, 0, admintest.RespondWith(200))
		assertEqual(s, "the level at 80%", s.requireFinding("reports/findings", analysis.KindBudget, "80% of its budget of 100 kB a day").Level, api.Warn)
		s.Crawl(shop, 2, 0, admintest.RespondWith(200))
		s.requireFinding("reports/findings?level=error", analysis.KindBudget, "spent")
	})
}

func TestStatusReportsOpaqueTraffic(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for range 200 {
			r := s.Request(shop)
			r.Tunnel = true
			_ = s.Send(r, func(*exit.Exit) outcome.Outcome { return outcome.Outcome{Kind: outcome.Tunneled, Sent: true} })
			time.Sleep(time.Second)
		}
		notices := requestJSON[admin.Status](s, "GET", "status").Notices
		if len(notices) != 1 || !strings.Contains(notices[0].Advice, "inspect") || !strings.Contains(notices[0].Advice, "feedback") {
			s.t.Errorf("notices: %+v", notices)
		}
		assertEqual(s, "the range's only successes are tunnels", listItems[analysis.DomainCell](s, "matrix?by=range")[0].TunnelOnly, true)
	})
}

func TestFindingsAreSortedByImportance(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		s.Lists = []source.Status{{Pool: "main", Source: "a.txt", Exits: 15, Loaded: time.Now(), Error: "is empty"}, {Pool: "main", Source: "b.txt", Skipped: 2}}
		s.State.Problem, s.State.SetAside = "disk full", "state.db.damaged"
		s.sendSessionRequest("ann", "login", admintest.RespondWith(429))
		s.sendSessionRequest("ann", "login", admintest.RespondWith(429))
		f := s.requireFinding("reports/findings", analysis.KindDemotedSessions, `"login"`)
		assertEqual(s, "the session", f.Sessions[0], api.SessionKey{User: "ann", Name: "login"})
		assertEqual(s, "demoted once restored", requestJSON[api.Session](s, "POST", "sessions/login/restore?user=ann").Demoted, false)

		s.Crawl(news, 40, time.Second/10, admintest.RespondWith(503))
		s.requireFinding("reports/findings", analysis.KindStaleSource, "a.txt", "is empty", "15 exits")
		s.requireFinding("reports/findings", analysis.KindSkippedLines, "b.txt", "2 lines")
		s.requireFinding("reports/findings", analysis.KindState, "disk full")
		s.requireFinding("reports/findings", analysis.KindState, "state.db.damaged")
		findings := listItems[analysis.Finding](s, "reports/findings")
		assertEqual(s, "the first finding", findings[0].Origin+" "+string(findings[0].Diagnosis), news+" down")
		assertEqual(s, "the order", slices.IsSortedFunc(findings, func(a, b analysis.Finding) int { return cmp.Compare(b.Importance, a.Importance) }), true)
		assertEqual(s, "the last level", findings[len(findings)-1].Level, api.Info)
	})
	runWithoutExits(t, func(s *server) { s.requireFinding("reports/findings", analysis.KindPoolDown, "main has no exits") })
}
