package integration_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

const adminExitPassword = "correct-horse"

// startAdminWorld has three exits with a login, and shop.test, which bans the first.
func startAdminWorld(t *testing.T) (w *mocknet.World, banned *mocknet.Exit, list string) {
	w = mocknettest.New(t)
	exits := make([]*mocknet.Exit, 3)
	for i := range exits {
		exits[i] = w.StartExit(mocknet.ExitConfig{User: "buyer", Password: adminExitPassword})
	}
	w.AddSite("shop.test", nil).Ban(mocknet.Status(http.StatusForbidden), exits[0])
	return w, exits[0], mocknettest.WriteListFile(t, exits...)
}

func listAdminItems[Row any](c *harness.Caddy, route string) []Row {
	var page admin.Page[Row]
	c.GetAdminJSON(admin.Prefix+route, &page)
	return page.Items
}

func expectAdminResponse(t *testing.T, response harness.Response, status int, mentions ...string) {
	t.Helper()
	for _, mention := range append(mentions, "") {
		if response.Status != status || !strings.Contains(response.Body, mention) || strings.Contains(response.Body, adminExitPassword) {
			t.Errorf("expected %d with %q and no password, got %d:\n%.3000s", status, mention, response.Status, response.Body)
		}
	}
}

func TestOperatorSeesABlockAndActsOnIt(t *testing.T) {
	_, banned, list := startAdminWorld(t)
	c := harness.Start(t, harness.FormatSite("", "exits "+list+"\npolicy one-strike"))
	for i := range 30 {
		c.Get("", fmt.Sprintf("http://shop.test/%d", i))
	}
	id := string(banned.ID())
	if cells := listAdminItems[api.Cell](c, "matrix?exit="+id); len(cells) != 1 || cells[0].Until.IsZero() || !strings.Contains(cells[0].Reason, "403") {
		t.Fatalf("the banned exit's cells: %+v", cells)
	}
	pin := c.Get("session-cart", "http://shop.test/").Header.Get("Exitvane-Exit")
	for _, step := range [][3]string{
		{"GET", "status", `"exits":3`}, {"GET", "exits?format=csv", id}, {"GET", "origins/shop.test", `"status":403`},
		{"GET", "sources", filepath.Base(list)}, {"GET", "policies/rotation-policy-balanced", `"retry_budget"`}, {"GET", "heatmap", id},
		{"GET", "reports/findings", "shop.test"}, {"GET", "explain?url=http://shop.test/&session=cart", `"exit":"` + pin}, {"GET", "backup", ""},
		{"POST", "exits/" + id + "/probe", `"passed":true`}, {"POST", "exits/" + id + "/disable", `"disabled"`}, {"POST", "sources/refresh", `"exits":3`},
	} {
		expectAdminResponse(t, c.CallAdmin(step[0], admin.Prefix+step[1], ""), http.StatusOK, step[2])
	}
	if used := listAdminItems[admin.Policy](c, "policies?q=one-strike")[0].UsedBy; len(used) != 1 {
		t.Errorf("one-strike is used by %q", used)
	}
	expectAdminResponse(t, c.CallAdmin("POST", "/exitvane/feedback", `{"session":"cart","url":"http://shop.test/","status":403}`), http.StatusOK, "RETRY_SAME")
	expectAdminResponse(t, c.CallAdmin("GET", "/exitvane/exits/nowhere:1", ""), http.StatusNotFound, `{"error":`)
	expectAdminResponse(t, c.CallAdmin("GET", "/metrics", ""), http.StatusOK, "exitvane_requests_total 31", `exitvane_origin_pairs{origin="shop.test",state="blocked"}`)

	for command, expected := range map[string]string{
		"status": "3 exits, 1 origin", "status --json": `"pairs": 3`, "matrix --origin shop.test": id, "explain http://shop.test/ --session cart": pin,
		"matrix --json --by range --address http://" + c.AdminAddr: `"by": "range"`,
	} {
		if out := c.Run(strings.Fields("exitvane " + command)...); out.Status != 0 || !strings.Contains(out.Stdout, expected) {
			t.Errorf("%s: expected %q in %+v", command, expected, out)
		}
	}
	if out := c.Run("exitvane", "matrix", "--by", "colour"); out.Status == 0 || !strings.Contains(out.Stderr, `parameter by is "colour"`) {
		t.Errorf("a bad flag gives %+v", out)
	}
	c.Stop()
	if out := c.Run("exitvane", "status"); out.Status == 0 || !strings.Contains(out.Stderr, "no server responds at "+c.AdminAddr) {
		t.Errorf("without a server: %+v", out)
	}
}

func TestAnyHostOfAnOriginBlockNamesItsOrigin(t *testing.T) {
	w, _, list := startAdminWorld(t)
	w.AddSite("www.news.test", nil)
	w.AddSite("img.news.test", nil)
	site := "exits " + list + "\npolicy {\nrequest_timeout 5s\n}\n"
	c := harness.Start(t, harness.FormatSite("", site))
	c.Get("", "http://www.news.test/")
	if err := c.Reload(harness.FormatSite("", site+"origin news.test *.news.test")); err != nil {
		t.Fatal(err)
	}
	c.Get("", "http://img.news.test/")
	for host, expected := range map[string]string{"IMG.news.test": "news.test", "www.news.test": "www.news.test"} {
		if cells := listAdminItems[api.Cell](c, "matrix?origin="+host); len(cells) != 1 || cells[0].Origin != expected {
			t.Errorf("the cells of %s: %+v, expected one of %s", host, cells, expected)
		}
	}
	expectAdminResponse(t, c.CallAdmin("POST", admin.Prefix+"origins/www.news.test/pause", ""), http.StatusOK, `"origin":"news.test"`)
	expectAdminResponse(t, c.Get("", "http://www.news.test/"), http.StatusServiceUnavailable, "paused")
	expectAdminResponse(t, c.CallAdmin("POST", admin.Prefix+"origins/www.news.test/resume", ""), http.StatusOK, `"origin":"news.test"`)
	expectAdminResponse(t, c.Get("", "http://www.news.test/"), http.StatusOK)
	expectAdminResponse(t, c.CallAdmin("POST", admin.Prefix+"origins/b%C3%BCcher.test/pause", ""), http.StatusOK, `"origin":"xn--bcher-kva.test"`)
}

func TestAdminRoutesFollowTheConfigInForce(t *testing.T) {
	_, banned, list := startAdminWorld(t)
	c := harness.Start(t, ":{$PORT} {\nbind 127.0.0.1\nrespond hello\n}\n")
	expectAdminResponse(t, c.CallAdmin("GET", "/exitvane/status", ""), http.StatusNotFound, "does not use exitvane")
	config := harness.FormatSite("", "exits "+list)
	for requests := 1; requests <= 2; requests++ {
		if err := c.Reload(config); err != nil {
			t.Fatal(err)
		}
		c.Get("", "http://shop.test/")
		// For a moment the admin server of the config before may still respond.
		harness.WaitUntil(t, "the count of requests", func() bool {
			response, _ := harness.Get(harness.Direct, "http://"+c.AdminAddr+"/metrics")
			return strings.Contains(response.Body, fmt.Sprintf("exitvane_requests_total %d\n", requests))
		})
	}
	if c.Reload(harness.FormatSite("", "exits missing.txt")) == nil {
		t.Fatal("a config without its list was accepted")
	}
	expectAdminResponse(t, c.CallAdmin("GET", "/exitvane/exits", ""), http.StatusOK, string(banned.ID()))
	expectAdminResponse(t, c.CallAdmin("GET", "/metrics", ""), http.StatusOK, "exitvane_requests_total 2\n")
}

func TestDashboardSiteStreamsEventsAndLetsCaddyExit(t *testing.T) {
	_, banned, list := startAdminWorld(t)
	c := harness.Start(t, harness.FormatSite("", "exits "+list)+":{$PORT2} {\nbind 127.0.0.1\nexitvane_dashboard\n}\n")
	var streams []*bufio.Scanner
	for _, addr := range []string{c.Addr2, c.AdminAddr} {
		response, err := harness.Direct.Get("http://" + addr + "/exitvane/events?kind=manual")
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		streams = append(streams, bufio.NewScanner(response.Body))
	}
	disable, _ := http.NewRequest(http.MethodPost, "http://"+c.Addr2+"/exitvane/exits/"+string(banned.ID())+"/disable", nil)
	disable.Header.Set("Origin", "http://other.example")
	response, _ := harness.SendRequest(harness.Direct, disable)
	expectAdminResponse(t, response, http.StatusForbidden, "another origin")
	disable.Header.Set("Origin", "http://"+c.Addr2)
	response, _ = harness.SendRequest(harness.Direct, disable)
	expectAdminResponse(t, response, http.StatusOK, "disabled")
	for _, stream := range streams {
		for !strings.Contains(stream.Text(), string(banned.ID())) {
			if !stream.Scan() {
				t.Fatalf("the stream ended without the event: %v", stream.Err())
			}
		}
	}
	c.Stop()
	for _, stream := range streams {
		for stream.Scan() {
		}
		if stream.Err() != nil {
			t.Errorf("the stream was cut, not ended: %v", stream.Err())
		}
	}
}

func TestServeWithAuthKeepsTheDashboardOffTheProxy(t *testing.T) {
	_, _, list := startAdminWorld(t)
	c := harness.New(t)
	c.Launch("curl", "exitvane", "serve", "--exits", list, "--listen", c.Addr, "--auth", "ann:secret")
	status := "http://" + c.Addr + "/exitvane/status"
	response, _ := harness.Get(harness.Direct, status)
	expectAdminResponse(t, response, http.StatusOK, `"exits":3`)
	expectAdminResponse(t, c.Get("", status), http.StatusProxyAuthRequired)
	expectAdminResponse(t, c.Get("ann:secret", status), http.StatusForbidden)
}

func TestBudgetWarnsThenStopsThePoolAndOutlastsARestart(t *testing.T) {
	const page = 30_000
	w, _, list := startAdminWorld(t)
	w.AddSite("big.test", mocknet.HTML(http.StatusOK, strings.Repeat("x", page)))
	c := harness.Start(t, harness.FormatSite("pool paid {\nexits "+list+"\nprice 4/GB\nbudget 100kB/month\n}", "pool paid\nbasic_auth ann secret"))
	fetch := func() harness.Response { return c.Get("ann:secret", "http://big.test/") }
	for range 3 {
		expectAdminResponse(t, fetch(), http.StatusOK)
	}
	c.WaitForLog("budget_warning")
	expectAdminResponse(t, c.CallAdmin("GET", "/exitvane/status", ""), http.StatusOK, "of its budget of 100 kB a month")
	expectAdminResponse(t, fetch(), http.StatusOK)
	c.WaitForLog("budget_exhausted")

	for range 2 {
		expectAdminResponse(t, fetch(), http.StatusServiceUnavailable, "budget", "paid")
		for by, name := range map[string]string{"pool": "paid", "origin": "big.test", "user": "ann"} {
			u := listAdminItems[admin.Usage](c, "reports/usage?by="+by)[0]
			cost := 4 * float64(u.Bytes) / 1e9
			if u.Name != name || u.Delivered != 4 || u.BytesReceived < 4*page || u.Bytes > 4*(page+2000) || math.Abs(u.CostPerThousand-250*cost) > 1e-6 {
				t.Errorf("usage by %s: %+v", by, u)
			}
		}
		c.Stop()
		c.Restart()
	}
}

func TestAccessLogAndPlaceholdersNameTheExit(t *testing.T) {
	w, _, list := startAdminWorld(t)
	w.AddSite("news.test", nil)
	c := harness.Start(t, ":{$PORT} {\nbind 127.0.0.1\nlog {\noutput file access.log\n}\nlog_append via {http.exitvane.exit}\nexitvane {\nexits "+list+"\n}\n}\n")
	id := c.Get("session-cart", "http://news.test/").Header.Get("Exitvane-Exit")
	var line struct {
		Via      string
		Exitvane struct {
			Exit, Verdict, Session string
			Attempts               int
		}
	}
	harness.WaitUntil(t, "a line in the access log", func() bool {
		text, _ := os.ReadFile(filepath.Join(c.Dir, "access.log"))
		return json.Unmarshal(text, &line) == nil
	})
	if e := line.Exitvane; line.Via != id || e.Exit != id || e.Verdict != "good" || e.Session != "cart" || e.Attempts != 1 {
		t.Errorf("through %s the log has %+v", id, line)
	}
}
