package integration_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

func TestDashboardShowsOneSnapshotAndItsFilters(t *testing.T) {
	openStagedPage(t).runSteps(t,
		pageStep{"a frozen map and its drawer show the same time", checkFrozenPageAgrees},
		pageStep{"request pages do not overlap under traffic", checkRequestPagesDoNotOverlap},
		pageStep{"a request that has left the page can be opened", checkHeldRequestOpens},
		pageStep{"a picker names the filter in force", checkPickersNameTheirFilter},
		pageStep{"no search puts a password in the address", checkSearchesDropPasswords},
		pageStep{"several exits are disabled at once", checkSelectedExitsAreDisabled},
	)
}

func (p stagedPage) logRequests(count int) {
	for i := range count {
		p.Requests.Add(requestlog.Request{Time: time.Now(), Method: "GET", URL: fmt.Sprintf("http://shop.test/%d?id=5", i), Origin: "shop.test", User: "ann", Failed: true})
	}
}

func (p stagedPage) listRequestLinks() []string {
	return evaluateInPage[[]string](p.dashboardTab, `() => [...document.querySelectorAll("#requests tbody a.name")].map((a) => new URLSearchParams(a.hash).get("request"))`)
}

func checkFrozenPageAgrees(p stagedPage) {
	const origin, member = "site0.test", "198.51.100.7:8080"
	p.showView("q=" + member)
	p.expectText(".totals", "60 of 60")
	p.click("header", "Live")
	p.expectText("header", "Frozen at")
	p.expectNoError(getError(p.Engine.SetDisabled(member, true)))
	p.click("#grid", member+" on "+origin)
	p.expectText("#drawer", "disabled")
	if page := evaluateInPage[string](p.dashboardTab, `() => document.querySelector("main").innerText`); !strings.Contains(page, "59 of 60") || !strings.Contains(page, "disabled") {
		p.t.Errorf("the drawer shows the exit as disabled, but the page shows:\n%s", page)
	}
	p.expectNoError(getError(p.Engine.SetDisabled(member, false)))
	p.showView("q=" + member)
	p.click("header", "Frozen")
	p.expectText(".totals", "60 of 60")
}

func checkRequestPagesDoNotOverlap(p stagedPage) {
	p.logRequests(120)
	p.showView("view=requests")
	p.click("header", "Live")
	p.expectText("header", "Frozen at")
	firstPage := p.listRequestLinks()
	p.logRequests(40)
	p.click("#requests", "Next requests")
	p.expectText("#requests", "91–140 of 160")
	if secondPage := p.listRequestLinks(); len(secondPage) != 50 || slices.ContainsFunc(secondPage, func(id string) bool { return slices.Contains(firstPage, id) }) {
		p.t.Errorf("page 1 is %v, and page 2 is %v", firstPage, secondPage)
	}
	p.click("#requests", "Previous requests")
	p.expectText("#requests", "1–50 of 160")
	p.click("header", "Frozen")
}

func checkHeldRequestOpens(p stagedPage) {
	const link = "GET http://shop.test/39?id=*"
	p.showView("view=requests&q=39%3Fid&origin_q=SHOP&user_q=Ann")
	p.hover("#requests", link)
	// More than the log holds, so that the server drops the record too.
	p.logRequests(2 * requestlog.Capacity)
	p.expectText("#requests .pager", "1–50 of")
	p.click("#requests", link)
	p.expectText("#drawer", link, "Arrived")
}

func checkPickersNameTheirFilter(p stagedPage) {
	const isSelected = `(name, text) => document.querySelector("[name=" + name + "]")?.selectedOptions[0].text === text`
	sendAs := func(user string) {
		request := p.Request("site0.test")
		request.User = user
		p.expectNoError(p.Send(request, admintest.RespondWith(200)))
	}
	sendAs("bob")
	p.showView("view=usage&by=origin&of_user=bob&since=2001-01-01")
	p.runActions(chromedp.Reload())
	p.expectText("#names", "Usage: user bob, 2001-01-01 to today", "site0.test")
	p.waitUntil(isSelected, "of_user", "bob")
	sendAs("ann")
	p.expectText("[name=of_user]", "ann")
	p.waitUntil(isSelected, "of_user", "bob")

	p.showView("view=events&of_origin=site2.test")
	p.expectNoError(p.Engine.PauseOrigin("a.test", time.Hour))
	p.expectText("[name=of_origin]", "a.test")
	p.waitUntil(isSelected, "of_origin", "site2.test")
}

func checkSearchesDropPasswords(p stagedPage) {
	for text, expected := range map[string]string{
		"ann:secret:gate.example:7777": "gate.example:7777", "gate.example:7777:ann:secret": "gate.example:7777",
		"ann:secret@gate.example:7777": "gate.example:7777", "gate.example:7777@ann:secret": "gate.example:7777",
		"socks5://ann:se/cret@gate.example:7777/": "gate.example:7777", "http://ann:secret@gate.example": "gate.example",
		"203.0.113.1,8080,ann,secret": "203.0.113.1:8080", "ann.lee:1234:203.0.113.1:8080": "203.0.113.1:8080",
		"ann:secret:[2001:db8::1]:1080": "[2001:db8::1]:1080", "ann.lee:1234:gate.example.com:80": "gate.example.com",
		"ann:secret:squid:3128": "squid:3128", "ann:sec": "ann", "ann:1234": "ann",
		"2001:db8::/48": "2001:db8::/48", "203.0.113.0/24": "203.0.113.0/24", "gate.example:7777~ab12": "gate.example:7777~ab12", "status 403": "status 403",
	} {
		if actual := evaluateInPage[string](p.dashboardTab, `async (text) => (await import("./components/search.js")).extractExit(text)`, text); actual != expected {
			p.t.Errorf("%q is searched for as %q, expected %q", text, actual, expected)
		}
	}
	p.showView("view=requests")
	for _, label := range []string{"Find part", "Attempt id", "User", "Session"} {
		p.click("#requests .filters", label)
		p.pressKeys("ann:secret:gate.example:7777")
		p.waitUntil(`() => new URLSearchParams(location.hash).get(document.activeElement.name) === "gate.example:7777" && !location.hash.includes("secret")`)
	}
}

func checkSelectedExitsAreDisabled(p stagedPage) {
	p.showView("view=exits&sort=id&q=203.0.113.")
	p.click("#exits", "Select "+firstExit)
	p.click("#exits", "Select "+secondExit)
	p.click("#exits", "Disable selected")
	p.expectText("[role=status]", "Disabled 2 exits.")
	p.click("#exits", "Select all")
	p.click("#exits", "Enable selected")
	p.expectText("[role=status]", "Enabled 2 exits. 28 exits were")

	p.showView("show=class&kind=range&class=198.51.100.0/24&origin=site0.test")
	p.click("#drawer", "Disable all")
	p.click("#drawer", "Press again")
	p.expectText("[role=status]", "Disabled 30 exits.")
	if disabled := p.Engine.Status().Pools[0].States[api.ExitDisabled]; disabled != 30 {
		p.t.Errorf("%d exits are disabled, expected 30", disabled)
	}
}
