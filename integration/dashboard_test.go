package integration_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/source/list"
)

const dashboardSite = ":{$PORT2} {\nbind 127.0.0.1\nexitvane_dashboard\n}\n"

// dashboardFixture is a proxy over exits in 203.0.113.0/24. shop.test bans the first, and news.test none.
type dashboardFixture struct {
	*harness.Caddy
	t      *testing.T
	exits  []*mocknet.Exit
	banned string
}

func startDashboard(t *testing.T, exits int) dashboardFixture {
	t.Parallel()
	w, r := mocknettest.New(t), dashboardFixture{Caddy: harness.New(t), t: t}
	var lines []byte
	for i := range exits {
		x := w.StartExit(mocknet.ExitConfig{Egress: netip.AddrFrom4([4]byte{203, 0, 113, byte(1 + i)})})
		listed := x.Spec()
		listed.Egress = x.Egress
		r.exits, lines = append(r.exits, x), fmt.Appendln(lines, list.FormatExit(listed))
	}
	r.banned = string(r.exits[0].ID())
	w.AddSite("news.test", nil)
	w.AddSite("shop.test", nil).Ban(mocknet.Status(http.StatusForbidden), r.exits[0])
	pool := "pool paid {\nexits " + r.WriteFile("exits.txt", string(lines)) + "\nprice 4/GB\nbudget 5GB/month\n}"
	r.Start(harness.FormatSite(pool, "pool paid\npolicy one-strike") + dashboardSite)
	return r
}

// crawlUntilBlocked goes on until the ban has been met. shop.test is then the busier origin, and the first column.
func (r dashboardFixture) crawlUntilBlocked() {
	for range 3 {
		r.Get("", "http://news.test/")
	}
	page := 0
	harness.WaitUntil(r.t, "the banned exit to rest", func() bool {
		page++
		r.Get("", fmt.Sprintf("http://shop.test/%d", page))
		return page > 10 && r.countEjections()
	})
}

func (r dashboardFixture) countEjections() bool {
	cells := listAdminItems[api.Cell](r.Caddy, "matrix?origin=shop.test&exit="+r.banned)
	return len(cells) == 1 && !cells[0].Until.IsZero()
}

func (r dashboardFixture) openTab(view string) *dashboardTab {
	return openDashboard(r.t, r.Addr2, view)
}

func TestDashboardCellOpensItsEvidenceAndReleasesThePair(t *testing.T) {
	r := startDashboard(t, 4)
	r.crawlUntilBlocked()
	b := r.openTab("")
	b.expectText("#findings", "shop.test")
	b.expectText("#cards li", "shop.test", "100%", "blocking")
	b.expectText("#grid", r.banned)
	if rows := b.listRowLabels(); len(rows) != 4 || rows[0] != r.banned {
		t.Errorf("the rows are %q; expected four, with %s first", rows, r.banned)
	}
	b.click("#grid", r.banned+" on shop.test")
	b.expectText("#drawer", r.banned+" on shop.test", "status 403", "0 good of 1", "Cooldown ends\nin ")

	b.click("#drawer", "Release pair")
	b.expectText("[role=status]", r.banned+" on shop.test is released")
	if r.countEjections() {
		t.Error("the pair is still ejected")
	}
	b.waitUntil(`() => !document.querySelector("#drawer .definitions").innerText.includes("Cooldown ends")`)
	b.expectText("#recent", "released by an operator")

	b.click("#drawer", "Forget pair")
	b.click("#drawer", "Press again to confirm")
	b.expectText("#drawer", "There is no evidence yet")
	if left := listAdminItems[api.Cell](r.Caddy, "matrix?origin=shop.test"); len(left) == 0 {
		t.Error("the other pairs were forgotten too")
	}
}

func TestDashboardGroupsSearchesAndKeepsItsViewInTheAddress(t *testing.T) {
	r := startDashboard(t, 4)
	r.crawlUntilBlocked()
	b := r.openTab("")
	for _, by := range []string{"ASN", "Gateway", "Cohort", "Range"} {
		b.click("#map .segments", by)
		b.expectText("#map .segments [aria-pressed=true]", by)
		b.expectText("#grid[aria-busy=false] tbody", "4 exits")
	}
	b.click("#grid", "203.0.113.0/24 on shop.test")
	b.expectText("#drawer", "203.0.113.0/24 on shop.test", r.banned)
	b.runActions(chromedp.Reload())
	b.expectText("#drawer", "203.0.113.0/24 on shop.test", r.banned)

	b.click("#drawer", "Show its exits")
	b.expectText("#map", "range 203.0.113.0/24", r.banned)
	b.pressShortcut('/')
	b.pressKeys(string(r.exits[2].ID()))
	harness.WaitUntil(t, "the search to leave one row", func() bool { return slices.Equal(b.listRowLabels(), []string{string(r.exits[2].ID())}) })
	b.pressKeys("9")
	b.expectText("#map", "Nothing matches")
	b.click("#map", "Clear the filters")
	b.expectText("#grid", r.banned)

	b.runActions(chromedp.EmulateViewport(360, 800))
	b.expectText("#grid:not(.words)")
	b.waitUntil(`() => document.documentElement.scrollWidth <= innerWidth`)
}

func TestDashboardControlsExitsOriginsAndSessions(t *testing.T) {
	r := startDashboard(t, 4)
	r.crawlUntilBlocked()
	pin := r.Get("session-cart", "http://news.test/").Header.Get("Exitvane-Exit")
	b := r.openTab("view=exits")
	b.click("#exits", "Disable "+r.banned)
	b.expectText("#exits tr", r.banned, "disabled")
	b.expectFocus("Enable " + r.banned)
	b.pressKeys(kb.Enter)
	b.expectFocus("Disable " + r.banned)

	b.click("nav", "Origins")
	b.click("#origins", "Pause 15m news.test")
	b.expectText("#origins tr", "news.test", "paused")
	b.click("#origins", "Resume news.test")
	b.expectText("#origins tr", "news.test", "Pause 15m")
	b.click("#origins", "shop.test")
	b.expectText("#drawer", "blocking", "Since the restart", "Two days", "status 403")
	b.waitUntil(`() => document.querySelectorAll("#drawer .chart:has(.delivered):has(.blocked)").length === 2`)

	b.click("nav", "Sessions")
	b.click("#sessions", "cart")
	b.expectText("#drawer", pin, "keep")
	b.click("#drawer", "Repin")
	b.expectText("#drawer .event", "repinned by an operator", pin, "→ ")
	if moved := r.Get("session-cart", "http://news.test/").Header.Get("Exitvane-Exit"); moved == pin {
		t.Errorf("the session is still on %s", pin)
	}
	r.CallAdmin("DELETE", admin.Prefix+"sessions/cart", "")
	b.expectText("#drawer", "Not found")

	b.click("nav", "Usage")
	b.expectText("main", "Budget of paid", "of 5 GB/month")
	b.click("main .segments", "Origin")
	b.expectText("main table", "shop.test", "news.test")
}

func TestDashboardMapWorksByKeyboardAndKeepsTheFocus(t *testing.T) {
	r := startDashboard(t, 25)
	r.crawlUntilBlocked()
	b := r.openTab("")
	b.expectText("#map", "1–20 of 25 exits")
	rows := b.listRowLabels()
	for tabs := 0; !strings.HasPrefix(b.getFocusedLabel(), rows[0]+" on shop.test"); tabs++ {
		if b.pressKeys(kb.Tab); tabs > 50 {
			t.Fatal("Tab does not reach the map")
		}
	}
	for _, step := range [][2]string{
		{kb.ArrowUp, "shop.test: "}, {kb.ArrowDown + kb.ArrowDown, rows[1] + " on shop.test"},
		{kb.Home, rows[1] + ": "}, {kb.End, rows[1] + " on news.test"}, {kb.ArrowLeft, rows[1] + " on shop.test"},
		{kb.ArrowRight, rows[1] + " on news.test"}, {kb.Enter, "drawer"}, {kb.Escape, rows[1] + " on news.test"},
	} {
		b.pressKeys(step[0])
		b.expectFocus(step[1])
	}

	// A disabled exit ranks first, but no row may move while the focus is in the map.
	r.CallAdmin("POST", admin.Prefix+"exits/"+rows[5]+"/disable", "")
	b.expectText("#grid tr", rows[5], "disabled")
	b.expectFocus(rows[1] + " on news.test")
	if now := b.listRowLabels(); !slices.Equal(now, rows) {
		t.Errorf("the rows moved from %q to %q", rows, now)
	}

	b.pressKeys(strings.Repeat(kb.ArrowDown, 19))
	b.expectText("#map", "21–25 of 25 exits")
	b.expectFocus(b.listRowLabels()[0] + " on news.test")
	b.pressKeys(kb.PageUp)
	b.expectText("#map", "1–20 of 25 exits")
	b.expectFocus(b.listRowLabels()[0] + " on news.test")
	if !slices.Contains(b.listRowLabels()[:2], rows[5]) {
		t.Errorf("on a new page the rows are not ranked afresh: %q", b.listRowLabels())
	}
}

func TestDashboardShowsClientsNamesAsText(t *testing.T) {
	const session, origin = `<img src=x onerror="document.title='run'">/?#&%2F`, `<img>&amp;"x".test`
	r := startDashboard(t, 2)
	request, _ := http.NewRequest(http.MethodGet, "http://news.test/", nil)
	request.Header.Set("Exitvane-Session", session)
	response, _ := harness.SendRequest(r.NewClient("", nil), request)
	expectAdminResponse(t, response, http.StatusOK)
	expectAdminResponse(t, r.CallAdmin("POST", admin.Prefix+"origins/"+url.PathEscape(origin)+"/pause", ""), http.StatusOK)

	b := r.openTab("")
	onlyText := func(selector, name string) {
		t.Helper()
		b.expectText(selector, name)
		if images := evaluateInPage[int](b, `() => document.images.length`); images != 1 {
			t.Errorf("with %s shown there are %d images; expected only the logo", selector, images)
		}
	}
	for _, panel := range []string{"#grid", "#findings", "#cards", "#recent"} {
		onlyText(panel, origin)
	}
	b.click("#grid", origin)
	onlyText("#drawer:has(.verdict)", origin)
	b.click("nav", "Sessions")
	b.click("#sessions", session)
	onlyText("#drawer:has(.verdict)", session)
	b.click("#drawer", "Repin")
	onlyText("[role=status]", session+" is repinned")
	b.click("nav", "Events")
	onlyText("#events", session)
}

func TestDashboardExplainsAnEmptyStateAndAnUnreachableServer(t *testing.T) {
	r := startDashboard(t, 2)
	b := r.openTab("")
	b.expectText("#map", "No traffic yet", "2 exits", "curl -x")
	for _, view := range [][2]string{{"Origins", "No origins yet"}, {"Sessions", "session-NAME"}, {"Usage", "No usage yet"}, {"Events", "No events yet"}} {
		b.click("nav", view[0])
		b.expectText("main", view[1])
	}
	b.click("nav", "Exits")
	b.expectText("#exits", r.banned)

	r.Stop()
	b.expectText("[role=alert]", "cannot be reached", r.Addr2)
	b.click("#exits", "Disable "+r.banned)
	b.expectText("[role=status]", "got no response")

	r.Restart()
	b.expectNoText("[role=alert]")
	b.click("nav", "Overview")
	r.crawlUntilBlocked()
	b.expectText("#grid", "shop.test", r.banned)
	b.expectText("#recent", r.banned, "status 403")

	if err := r.Reload(dashboardSite); err != nil {
		t.Fatal(err)
	}
	b.expectText("#map", "No exits yet", "exits proxies.txt")
}

func TestDashboardRemembersTheThemeAndGivesEachStateAShape(t *testing.T) {
	r := startDashboard(t, 2)
	r.crawlUntilBlocked()
	b := r.openTab("")
	b.expectText("#map .legend", "burned")
	shapes := evaluateInPage[[]string](b, `() => [...document.querySelectorAll("#map .legend .badge")].map((e) => getComputedStyle(e, "::before").maskImage)`)
	if slices.Sort(shapes); len(slices.Compact(shapes)) != 7 || slices.Contains(shapes, "none") {
		t.Errorf("the seven states have the shapes %q", shapes)
	}
	const background = `getComputedStyle(document.body).backgroundColor`
	before := evaluateInPage[string](b, `() => `+background)
	b.click("header", "Switch to the")
	b.waitUntil(`(before) => `+background+` !== before`, before)
	b.runActions(chromedp.Reload())
	b.waitUntil(`(before) => `+background+` !== before`, before)
}
