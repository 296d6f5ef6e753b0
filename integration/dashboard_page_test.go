package integration_test

import (
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/admin/dashboard"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// stagedPage is the dashboard over a real engine whose traffic is made up, so that any state can be set up at once.
type stagedPage struct {
	*dashboardTab
	*admintest.World
	server *httptest.Server
}

const firstExit, secondExit = "203.0.113.1:8080", "203.0.113.2:8080"

func buildStagedExits() []exit.Exit {
	return slices.Concat(admintest.NewExitRange("203.0.113.1", 30, 64500), admintest.NewExitRange("198.51.100.1", 30, 64501))
}

// openStagedPage has 60 exits in two ranges, and 30 origins that take them all.
func openStagedPage(t *testing.T) stagedPage {
	t.Parallel()
	w := admintest.New(t, engine.Pool{PricePerGB: 4}, buildStagedExits())
	var records engine.Records
	for i := range 30 {
		origin := fmt.Sprintf("site%d.test", i)
		w.Crawl(origin, 30-i, 0, admintest.RespondWith(200))
		records.Pairs = append(records.Pairs, engine.PairRecord{Origin: origin, Exit: firstExit, Score: 1, Trials: 1, Good: 1, Seen: true, LastGood: time.Now()})
	}
	w.Engine.MergeRecords(records)
	server := httptest.NewServer(admin.NewDashboard(admin.New(w.Backend), dashboard.Page(), admintest.HasNoLogin))
	t.Cleanup(server.Close)
	return stagedPage{openDashboard(t, server.Listener.Addr().String(), ""), w, server}
}

// runSteps runs parts of a test in one browser, as a start is slow.
func (p stagedPage) runSteps(t *testing.T, steps ...pageStep) {
	for _, step := range steps {
		t.Run(step.name, func(part *testing.T) {
			p.t = part
			defer func() { p.t = t }()
			p.runActions(chromedp.EmulateViewport(1280, 800))
			p.pointAt(0, 0)
			step.run(p)
		})
	}
}

type pageStep struct {
	name string
	run  func(stagedPage)
}

func (p stagedPage) expectNoError(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p stagedPage) startSession(name string) {
	request := p.Request("site0.test")
	request.Session = name
	p.expectNoError(p.Send(request, admintest.RespondWith(200)))
}

func TestDashboardAppliesControlsOnceAndKeepsItsLayout(t *testing.T) {
	openStagedPage(t).runSteps(t,
		pageStep{"a double click is one action on its own row", checkDoubleClickActsOnce},
		pageStep{"a double click does not confirm a deletion", checkDoubleClickDoesNotConfirm},
		pageStep{"a button stays under the pointer", checkButtonStaysUnderPointer},
		pageStep{"an event stays under the pointer", checkEventStaysUnderPointer},
		pageStep{"a search takes what is pasted and follows Back", checkSearchAcceptsPastedText},
		pageStep{"pages start at their top and never lie past the end", checkPagesOpenScrolledToTop},
		pageStep{"the keyboard skips to the map and stays in sight", checkFocusStaysInViewport},
		pageStep{"buttons and the warning stay on the screen", checkControlsStayInViewport},
	)
}

func checkDoubleClickActsOnce(p stagedPage) {
	p.showView("view=exits&state=healthy,unchecked&q=203.0.113.&sort=id")
	p.doubleClick("#exits", "Disable "+firstExit, func() { p.expectText("#exits tr.outdated", firstExit) })
	if disabled := p.Engine.Status().Pools[0].States[api.ExitDisabled]; disabled != 1 {
		p.t.Errorf("%d exits are disabled", disabled)
	}
	p.expectNoError(getError(p.Engine.SetDisabled(firstExit, false)))

	p.showView("view=origins")
	p.doubleClick("#origins", "Pause 15m site1.test", func() { p.expectText("#origins tr", "site1.test", "Resume") })
	if view, _ := p.Engine.Origin("site1.test"); view.Diagnosis != api.Paused {
		p.t.Errorf("the origin is %s", view.Diagnosis)
	}
}

func checkDoubleClickDoesNotConfirm(p stagedPage) {
	p.startSession("cart")
	p.showView("view=sessions&show=session&session=cart")
	p.doubleClick("#drawer", "Delete", func() { p.expectText("#drawer", "Press again") })
	if _, err := p.Engine.Session(api.SessionKey{Name: "cart"}); err != nil {
		p.t.Error(err)
	}
}

func checkButtonStaysUnderPointer(p stagedPage) {
	p.showView("view=exits&sort=-state")
	p.hover("#exits", "Disable 198.51.100.2:8080")
	p.expectTargetUnderPointer(func() {
		p.Check = outcome.CheckResult{Health: outcome.Unreachable, Detail: strings.Repeat("a long reason, ", 12)}
		for _, id := range []exit.ID{"198.51.100.1:8080", "203.0.113.9:8080"} {
			_, err := p.ProbeExit(p.t.Context(), id)
			p.expectNoError(err)
		}
		p.expectText("#exits tr", "198.51.100.1:8080", "a long reason")
	})
}

func checkEventStaysUnderPointer(p stagedPage) {
	p.expectNoError(p.Engine.PauseOrigin("early.test", time.Hour))
	for i, view := range []struct{ address, list string }{{"", "#recent"}, {"view=events", "#events"}} {
		p.showView(view.address)
		p.hover(view.list, "early.test")
		origin := fmt.Sprintf("later%d.test", i)
		p.expectTargetUnderPointer(func() {
			p.expectNoError(p.Engine.PauseOrigin(origin, 48*time.Hour))
			p.waitUntil(`async (origin) => (await import("./lib/stream.js")).getEvents().some((event) => event.origin === origin)`, origin)
		})
		p.pointAt(0, 0)
		p.expectText(view.list, origin)
	}
	p.expectText("#events tr", "later1.test", time.Now().Add(48*time.Hour).Format("Jan 2, 2006"))
	p.expectNoError(p.Engine.PauseOrigin("www.later1.test", time.Hour))
	p.expectText("#events tr", "www.later1.test")
	p.showView("view=events&of_origin=later1.test")
	p.waitUntil(`() => document.querySelectorAll("#events tbody tr").length === 1`)
}

func checkSearchAcceptsPastedText(p stagedPage) {
	const found = `(id) => document.querySelectorAll("#exits tbody tr").length === 1 && document.querySelector("#exits tbody").innerText.includes(id)`
	for _, pasted := range []string{"203.0.113.14 ", "http://ann:secret@203.0.113.14:8080/", "203.0.113.14:8080:ann:secret", "ann:secret:203.0.113.14:8080"} {
		p.showView("view=exits&sort=id")
		p.expectText("#exits", "1–50 of 60")
		p.showView("view=exits")
		p.click("#exits", "Find exit")
		p.pressKeys(pasted)
		p.waitUntil(`() => /q=203.0.113.14(%3A8080)?$/.test(location.hash)`)
		p.waitUntil(found, "203.0.113.14:8080")
	}
	p.pressKeys("x")
	p.waitUntil(`() => (history.back(), true)`)
	p.expectText("#exits", "1–50 of 60")
	p.waitUntil(`() => document.querySelector("[name=q]").value === "" && location.hash === "#view=exits&sort=id"`)
}

func checkPagesOpenScrolledToTop(p stagedPage) {
	p.runActions(chromedp.EmulateViewport(1280, 400))
	p.showView("view=exits")
	p.click("#exits", "Next exits")
	p.expectText("#exits", "51–60 of 60")
	p.waitUntil(`() => document.querySelector("#exits thead").getBoundingClientRect().top >= 0`)

	p.showView("offset=80")
	p.expectText("#map", "41–60 of 60 exits")

	p.showView("show=exit&exit=" + firstExit)
	p.click("#drawer", "Next origins")
	p.expectText("#drawer", "26–30 of 30 origins")
}

func checkFocusStaysInViewport(p stagedPage) {
	p.showView("")
	p.runActions(chromedp.Reload())
	p.expectText("#grid")
	p.pressKeys(kb.Tab + kb.Enter)
	p.waitUntil(`() => document.activeElement.matches("#grid td")`)
	p.pressKeys(kb.Enter)
	p.expectFocus("drawer")
	// What comes before the drawer is the list of events, which it covers.
	p.runActions(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
	p.waitUntil(`() => document.activeElement.matches("#recent *")`)
	p.isInViewport(":focus")
}

func checkControlsStayInViewport(p stagedPage) {
	for _, view := range []string{"exits", "origins"} {
		p.showView("view=" + view)
		p.isInViewport("#" + view + " tbody tr:first-child .button:last-child")
	}
	p.showView("")
	p.isInViewport("#map .legend li:last-child")
	p.runActions(chromedp.EmulateViewport(360, 700))
	p.showView("view=exits")
	p.isInViewport("#exits tbody tr:first-child .badge")
	p.showView("show=exit&exit=" + secondExit)
	p.expectText("#drawer", "About")
	p.expectNoError(p.server.Listener.Close())
	p.server.CloseClientConnections()
	p.isInViewport("[role=alert] p")
	p.isInViewport("#drawer [aria-label=Close]")
}

func TestDashboardViewsAgreeAndControlsReportTheirChanges(t *testing.T) {
	openStagedPage(t).runSteps(t,
		pageStep{"every drawer agrees with the map on an isolated range", checkDrawersMatchMap},
		pageStep{"a control that changes nothing says why", checkControlsExplainRejections},
		pageStep{"exits that fail everywhere keep their reasons when disabled", checkUnusableExitsKeepReasons},
		pageStep{"usage adds up by user, and is narrowed by day", checkUsageSumsToTotal},
		pageStep{"a figure says only what is known", checkFiguresShowOnlyKnownValues},
		pageStep{"requests in tunnels have their own label, and their shapes can be forgotten", checkTunneledRequestsAreLabelled},
		pageStep{"an origin shows its limit and the forecast", checkOriginShowsLimit},
		pageStep{"each guard's finding opens the exits that it bans", checkWAFGroupsLinkToExits},
	)
}

func checkDrawersMatchMap(p stagedPage) {
	const origin, member = "fresh.test", "198.51.100.7:8080"
	p.Isolate(origin, "198.51.100.0/24")
	p.showView("show=exit&exit=" + member)
	p.expectText("#drawer", "out of use on 1 origin", origin+": its range is isolated")
	p.showView("show=class&kind=range&class=198.51.100.0/24&origin=" + origin)
	p.expectText("#drawer", "30 resting", "1–25 of 30 exits")

	p.showView("q=198.51.100.&state=resting&sort=name&limit=50")
	p.click("#grid", member+" on "+origin+": resting")
	p.expectText("#drawer .verdict", "resting", "its range is isolated")
	p.click("#drawer", "Release pair")
	p.expectText("[role=status]", member+" on "+origin+" is released")
	p.expectText("#drawer .verdict", "untried")
	p.waitUntil(`() => document.querySelectorAll("#grid td.ejected").length === 29`)
}

func checkControlsExplainRejections(p stagedPage) {
	p.expectNoError(getError(p.Engine.SetDisabled(secondExit, true)))
	p.showView("show=exit&exit=" + secondExit)
	p.click("#drawer", "Release")
	p.expectText("[role=status] .bad", "no cooldown to end", "until it is enabled")
	p.expectNoError(getError(p.Engine.SetDisabled(secondExit, false)))
}

func checkUnusableExitsKeepReasons(p stagedPage) {
	const dead = "192.0.2.1:8080"
	p.Engine.SetExits("main", slices.Concat(buildStagedExits(), admintest.NewExitRange("192.0.2.1", 1, 0)))
	p.Check = outcome.CheckResult{Health: outcome.Denied, Detail: "407"}
	_, err := p.ProbeExit(p.t.Context(), dead)
	p.expectNoError(err)
	p.showView("")
	p.click("#findings", dead+" fails everywhere")
	p.click("#drawer", "Show them under Exits")
	p.expectText("#exits", "has never worked")
	p.click("#exits", "Disable "+dead)
	p.expectText("#exits tr:only-child:not(.outdated)", dead, "disabled", "has never worked", "407")
}

func checkFiguresShowOnlyKnownValues(p stagedPage) {
	p.showView("show=origin&origin=fresh.test")
	p.expectText("#drawer", "No traffic since the restart")
	p.showView("show=pair&exit=192.0.2.99:1&origin=site0.test")
	p.expectText("#drawer", "Not found", "192.0.2.99:1")
}

func checkTunneledRequestsAreLabelled(p stagedPage) {
	const origin = "opaque.test"
	p.Crawl(origin, 100, 0, admintest.OpenTunnel)
	now := time.Now()
	p.Engine.MergeRecords(engine.Records{Origins: []engine.OriginRecord{{Origin: origin, LastUsed: now, Shapes: []api.Shape{
		{ID: "small", Signature: outcome.Signature{Size: 300}, Proof: api.ProofByComparison, Learned: now, LastSeen: now},
		{ID: "large", Signature: outcome.Signature{Size: 9000}, Proof: api.ProofByComparison, Learned: now, LastSeen: now},
	}}}})
	p.showView("")
	p.expectText(".totals", "Delivered or tunneled", "% in HTTPS")
	p.expectText("#findings", "about 300 bytes", "about 9000 bytes")
	p.click("#findings", "On "+origin)
	p.expectText("#drawer", "100% of 100 tunneled", "Inferred block small", "Inferred block large")
	p.click("#drawer", "Forget")
	p.click("#drawer", "Press again")
	p.expectText("[role=status]", "forgotten")
	if view, _ := p.Engine.Origin(origin); len(view.Shapes) != 1 {
		p.t.Errorf("the shapes are %+v", view.Shapes)
	}
}

func checkOriginShowsLimit(p stagedPage) {
	p.SetQuota("api.test", 30, 10*time.Second)
	p.showView("show=origin&origin=api.test")
	p.expectText("#drawer", "at most 30 requests from an address in 10 s", "exits can carry")
}

func checkWAFGroupsLinkToExits(p stagedPage) {
	banned := map[string]string{"akamai": "203.0.113.1", "cloudflare": "198.51.100.1"}
	for guard, prefix := range banned {
		for i := range 6 {
			p.Crawl(fmt.Sprintf("%s%d.test", guard, i), 200, 0, func(x *exit.Exit) outcome.Outcome {
				result := admintest.BlockExits(prefix+"0", prefix+"1")(x)
				result.WAF = guard
				return result
			})
		}
	}
	for guard, prefix := range banned {
		p.showView("")
		p.click("#findings", guard+", which protects")
		p.expectText("#drawer", guard, prefix+"0:8080", prefix+"1:8080")
	}
}

func checkUsageSumsToTotal(p stagedPage) {
	request := p.Request("site0.test")
	request.User = "ann"
	p.expectNoError(p.Send(request, admintest.RespondWith(200)))
	today := p.Engine.ReportUsage("day", usage.Filter{})[0].Name
	p.showView("view=usage&by=user")
	p.expectText("#names tr", "(none)", "465")
	p.expectText("#names tr", "ann", "10 kB")
	p.expectText(".statistics", "in 466 attempts")

	p.showView("view=usage&by=day&of_user=ann")
	p.expectText(".statistics", "in 1 attempt")
	p.expectText("#names .days", "up to 10 kB")
	p.showView("view=usage&by=day&until=" + today)
	p.expectText("#names tr", today)
	p.waitUntil(`() => { const field = document.querySelector("[name=until]"); field.value = "2001-01-01"; return field.dispatchEvent(new Event("change")) }`)
	p.expectText("#names", "Nothing matches")
}

func getError[T any](_ T, err error) error { return err }
