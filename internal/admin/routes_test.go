package admin_test

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/source"
)

func TestBadRequestsAreRejectedWithTheirCause(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		pairs := s.Engine.Status().Pairs
		for _, c := range []struct {
			request string
			status  int
			mention string
		}{
			{"GET nothing", 404, "openapi.yaml"},
			{"GET exits/203.0.113.99:1", 404, "203.0.113.99:1"},
			{"POST exits/203.0.113.99:1/release", 404, "203.0.113.99:1"},
			{"POST exits/203.0.113.99:1/probe", 404, "203.0.113.99:1"},
			{"POST origins/never.example/resume", 404, "never.example"},
			{"GET sessions/nobody", 404, "?user="},
			{"GET policies/bold", 404, "balanced"},
			{"GET exits/" + good + "/disable", 405, "use POST"},
			{"PUT matrix", 405, "DELETE, GET"},
			{"GET exits?limit=0", 400, "from 1 to 10000"},
			{"GET exits?limit=10001", 400, "limit"},
			{"GET exits?offset=-1", 400, "offset"},
			{"GET exits?after=zzz", 400, "next"},
			{"GET exits?sort=colour", 400, "country"},
			{"GET exits?state=fine", 400, "healthy"},
			{"GET exits?pool=mian", 400, "main"},
			{"GET exits?asn=big", 400, "AS64500"},
			{"GET exits?range=203.0.0.0/16", 400, "/24"},
			{"GET exits?format=xml", 400, "csv"},
			{"GET exits?q=%zz", 400, "query"},
			{"GET exits?q=a&q=b", 400, "once"},
			{"GET matrix?by=country", 400, "cohort"},
			{"GET heatmap?sort=score", 400, "worst"},
			{"GET reports/affinity?format=xml", 400, "csv"},
			{"GET events?kind=gossip", 400, "pair_burned"},
			{"GET status?verbose=1", 400, "none"},
			{"DELETE matrix?orign=" + shop, 400, "origin"},
			{"POST origins/" + shop + "/pause?for=-1m", 400, "duration"},
			{"POST origins/" + shop + ":443/pause", 400, "without scheme or port"},
			{"POST feedback", 415, "application/json"},
			{"GET explain", 400, "url"},
			{"GET explain?url=ftp://u:" + password + "@shop.example", 400, "http"},
			{"GET explain?url=shop.example&session=a&slot=b", 400, "never both"},
		} {
			method, route, _ := strings.Cut(c.request, " ")
			s.assertError(method, route, "", c.status, c.mention)
		}
		assertEqual(s, "the number of pairs", s.Engine.Status().Pairs, pairs)
	})
}

func TestFiltersNarrowLists(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		for route, expected := range map[string]int{
			"exits": 15, "exits?pool=main&q=": 15, "exits?range=" + badRange: 4, "exits?range=203.0.113.77": 4,
			"exits?asn=64501": 8, "exits?asn=as64501": 8, "exits?asn=(none)": 3, "exits?cohort=may": 1, "exits?country=DE": 1,
			"exits?q=DB8": 1, "exits?q=AS64500": 4, "exits?state=resting&q=100.64": 1, "exits?state=disabled": 0,
			"origins?q=SHOP": 1, "origins?diagnosis=down,paused": 0,
			"matrix?origin=Shop.Example.&asn=64501": 8, "matrix?exit=" + good: 3, "matrix?exit=" + good + "&origin=" + news: 1,
			"matrix?origin=" + shop + "&state=proven": 9, "matrix?origin=never.example": 0, "matrix?origin=never.example&by=asn": 0,
			"sessions?demoted=false": 1, "sessions?demoted=true": 0, "sessions?user=ann": 0, "sessions?exit=" + dead: 0,
			"users?q=an": 1, "users?q=bob": 0, "policies?q=bal": 1, "policies?q=bold": 0,
		} {
			assertEqual(s, route, len(listItems[struct{}](s, route)), expected)
		}
	})
}

func TestExitStateIsFoundByItsFullNameToo(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.requireOK("POST", "exits/"+good+"/probe")
		assertEqual(s, "reachable exits", len(listItems[admin.Exit](s, "exits?state="+url.QueryEscape(string(api.ExitReachable)))), 1)
	})
}

func TestPagesConcatenateToTheWholeList(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		for _, sort := range []string{"", "-trials", "state", "last_bad", "tunnel_only"} {
			whole := listItems[api.Cell](s, "matrix?sort="+sort)
			var joined []api.Cell
			for page := (admin.Page[api.Cell]{}); page.Next != "" || joined == nil; {
				page = requestJSON[admin.Page[api.Cell]](s, "GET", "matrix?limit=7&sort="+sort+"&after="+page.Next)
				joined = append(joined, page.Items...)
				assertEqual(s, "total", page.Total, len(whole))
			}
			assertEqual(s, "sameness by cursor for "+sort, slices.Equal(joined, whole), true)
			assertEqual(s, "sameness by offset for "+sort, slices.Equal(listItems[api.Cell](s, "matrix?limit=7&offset=9&sort="+sort), whole[9:16]), true)
		}
		mostFirst := func(a, b api.Cell) int { return cmp.Compare(b.Trials, a.Trials) }
		assertEqual(s, "order by -trials", slices.IsSortedFunc(listItems[api.Cell](s, "matrix?sort=-trials"), mostFirst), true)
		s.assertError("GET", "matrix?sort=score&after="+requestJSON[admin.Page[api.Cell]](s, "GET", "matrix?limit=1").Next, "", 400, "same sort")
	})
}

func TestClientsNamesStayTextInPathsAndCSV(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for name, inCSV := range map[string]string{
			"=SUM(A1)": "'=SUM(A1)", "-2+3": "'-2+3", " @x": " '@x", "a;+1": "a;'+1", "a-b": "a-b", `a/b,"c"?%`: `a/b,"c"?%`, "repin": "repin",
		} {
			s.sendSessionRequest("ann", name, admintest.RespondWith(200))
			path := "sessions/" + url.PathEscape(name) + "?user=ann"
			assertEqual(s, "the session's name", requestJSON[api.Session](s, "GET", path).Name, name)
			rows, err := csv.NewReader(strings.NewReader(s.requireOK("GET", "sessions?format=csv"))).ReadAll()
			if err != nil || len(rows) != 2 {
				s.t.Fatalf("CSV: %v, %v", rows, err)
			}
			assertEqual(s, "the name in CSV", rows[1][slices.Index(rows[0], "name")], inCSV)
			s.requireOK("DELETE", path)
		}
	})
}

func TestCSVHoldsEveryRowUnlessLimited(t *testing.T) {
	const exits = 50_100 // more than one batch
	runWithServer(t, engine.Pool{}, admintest.NewExitRange("10.0.0.1", exits, 1), func(s *server) {
		lines := slices.Collect(strings.Lines(s.requireOK("GET", "exits?format=csv&sort=id")))
		assertEqual(s, "lines", len(lines), exits+1)
		assertEqual(s, "in order", slices.IsSorted(lines[1:]), true)
		assertEqual(s, "the same lines without an order", isSameSet(lines, slices.Collect(strings.Lines(s.requireOK("GET", "exits?format=csv")))), true)
		assertEqual(s, "a limited export", s.requireOK("GET", "exits?format=csv&limit=2"), strings.Join(lines[:3], ""))
	})
}

func TestExitControlsTakeEffect(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		id := string(withLogin.ID())
		for _, spelling := range []string{id, url.QueryEscape(id)} {
			assertEqual(s, "a disabled exit", requestJSON[admin.Exit](s, "POST", "exits/"+spelling+"/disable").State, api.ExitDisabled)
			assertEqual(s, "an enabled exit", requestJSON[admin.Exit](s, "POST", "exits/"+spelling+"/enable").State, api.ExitHealthy)
		}
		if x := requestJSON[admin.Exit](s, "GET", "exits/"+dead); x.State != api.ExitStateEjected || !strings.Contains(x.Reason, "refused") || x.Until.IsZero() {
			s.t.Errorf("the dead exit shows as %+v", x)
		}
		assertEqual(s, "resting after a release", requestJSON[admin.Exit](s, "POST", "exits/"+dead+"/release").State == api.ExitStateEjected, false)
		assertEqual(s, "a good probe", requestJSON[admin.Probe](s, "POST", "exits/"+good+"/probe").Passed, true)
		s.Check = outcome.CheckResult{Health: outcome.Denied, Detail: "407"}
		if p := requestJSON[admin.Probe](s, "POST", "exits/"+good+"/probe"); p.Passed || p.Detail != "407" || p.Exit.State != api.ExitStateEjected {
			s.t.Errorf("a failed probe gives %+v", p)
		}
		s.Check = outcome.CheckResult{Health: outcome.Undetermined, Detail: "too many open files"}
		s.assertError("POST", "exits/"+good+"/probe", "", 503, "open files")
	})
}

func TestPausedOriginRejectsRequestsUntilResumed(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for route, expected := range map[string]time.Duration{"pause": 15 * time.Minute, "pause?for=2h": 2 * time.Hour} {
			assertEqual(s, route, time.Until(requestJSON[api.Origin](s, "POST", "origins/SHOP.example/"+route).Until), expected)
		}
		s.sendRequest("POST", "origins/"+shop+"/pause", `{"for":"1h"}`)
		s.assertError("POST", "origins/"+shop+"/pause", `{"until":"noon"}`, 400, "until")
		assertEqual(s, "the pause", time.Until(requestJSON[api.Origin](s, "GET", "origins/"+shop).Until), time.Hour)
		assertEqual(s, "refused while paused", s.Send(s.Request(shop), admintest.RespondWith(200)) != nil, true)
		s.requireOK("POST", "origins/"+shop+"/resume")
		assertEqual(s, "the error once resumed", s.Send(s.Request(shop), admintest.RespondWith(200)), nil)
	})
}

func TestReleaseKeepsEvidenceAndDeleteForgetsIt(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		before := listItems[api.Cell](s, "matrix?origin="+shop)
		assertEqual(s, "some pair is ejected", slices.ContainsFunc(before, func(c api.Cell) bool { return !c.Until.IsZero() }), true)
		s.requireOK("POST", "origins/"+shop+"/release")
		for i, c := range listItems[api.Cell](s, "matrix?origin="+shop) {
			assertEqual(s, "the end of the rest", c.Until, time.Time{})
			assertEqual(s, "trials", c.Trials, before[i].Trials)
		}
		assertEqual(s, "deleted", requestJSON[admin.Deleted](s, "DELETE", "matrix?origin="+shop).Deleted, len(before))
		assertEqual(s, "cells left", len(listItems[api.Cell](s, "matrix?origin="+shop)), 0)
		assertEqual(s, "another origin's cells", len(listItems[api.Cell](s, "matrix?origin="+news+"&state=proven")), 13)
	})
}

func TestSessionControlsActOnOneUsersSession(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.sendSessionRequest("ann", "cart", admintest.RespondWith(200))
		s.sendSessionRequest("bob", "cart", admintest.RespondWith(200))
		ann, bob := requestJSON[api.Session](s, "GET", "sessions/cart?user=ann"), requestJSON[api.Session](s, "GET", "sessions/cart?user=bob")
		s.requireOK("POST", "sessions/cart/repin?user=ann")
		s.sendSessionRequest("ann", "cart", admintest.RespondWith(200))
		assertEqual(s, "ann stayed", requestJSON[api.Session](s, "GET", "sessions/cart?user=ann").Exit == ann.Exit, false)
		assertEqual(s, "bob's pin", listItems[api.Session](s, "sessions?user=bob")[0].Exit, bob.Exit)
		s.requireOK("DELETE", "sessions/cart?user=ann")
		s.assertError("DELETE", "sessions/cart?user=ann", "", 404, "cart")

		if response := s.sendRequest("POST", "feedback?user=bob", `{"session":"cart","status":403}`); !strings.Contains(response.Body.String(), `"RETRY_SAME"`) {
			s.t.Errorf("feedback gives %s", response.Body)
		}
		s.assertError("POST", "feedback?user=ann", `{"session":"cart","status":403}`, 404, "cart")
		s.assertError("POST", "feedback", `{"session"`, 400, "unexpected end")
		s.assertError("POST", "feedback", strings.Repeat(" ", 70_000), 413, "limit")
	})
}

func TestExplainNamesTheExitAndChangesNothing(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		before := s.requireOK("GET", "status") + s.requireOK("GET", "matrix")
		pin := requestJSON[api.Session](s, "GET", "sessions/cart").Exit
		assertEqual(s, "the session's exit", requestJSON[api.Explanation](s, "GET", "explain?session=cart&url=https://u:"+password+"@shop.example/a").Exit, pin)
		assertEqual(s, "the exit in a country", requestJSON[api.Explanation](s, "GET", "explain?country=DE&url=shop.example/?to=http://x").Exit, withLogin.ID())
		s.requireOK("GET", "explain?session=new&url=http://never.example")
		assertEqual(s, "unchanged", s.requireOK("GET", "status")+s.requireOK("GET", "matrix") == before, true)
	})
}

func TestConfigRoutesCallTheBackend(t *testing.T) {
	runWithoutExits(t, func(s *server) {
		assertEqual(s, "a policy by its alias", requestJSON[admin.Policy](s, "GET", "policies/usual").Name, "balanced")
		assertEqual(s, "the backup", s.requireOK("GET", "backup"), "state")
		s.RefreshSources = func(context.Context) {
			s.Lists = []source.Status{{Pool: "main", Source: "exits.txt", Exits: 3}}
		}
		s.WriteBackup = func(io.Writer) error { return errors.New("no space left") }
		s.api = admin.New(s.Backend)
		assertEqual(s, "exits after a refresh", requestJSON[admin.Page[source.Status]](s, "POST", "sources/refresh").Items[0].Exits, 3)
		s.assertError("GET", "backup", "", 500, "no space left")
	})
}
