package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// dashboardTab is a headless Chromium on one dashboard. Whatever a test does
// with it, a request to another host, an uncaught error or a breach of the
// content policy fails that test.
type dashboardTab struct {
	t    testing.TB
	ctx  context.Context
	home string

	mu       sync.Mutex
	requests []string
	faults   []string
}

var loginInURL = regexp.MustCompile(`^http://[^/@]*@`)

// reportBreaches turns what the content policy blocks into an uncaught error,
// as a blocked request would otherwise go unseen.
const reportBreaches = `addEventListener("securitypolicyviolation", (e) => { throw new Error(e.violatedDirective + " " + e.blockedURI) })`

func openDashboard(t testing.TB, addr, view string) *dashboardTab {
	t.Helper()
	tab := openBrowser(t, addr)
	tab.runActions(chromedp.Navigate(tab.home + "#" + view))
	return tab
}

func openBrowser(t testing.TB, addr string) *dashboardTab {
	t.Helper()
	tab := &dashboardTab{t: t, home: "http://" + addr + admin.Prefix}
	allocator, stop := chromedp.NewExecAllocator(context.Background(),
		chromedp.ExecPath(need.FindProgram(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun, chromedp.WindowSize(1440, 1200),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-sync", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(2*harness.Timeout),
	)
	ctx, closeTab := chromedp.NewContext(allocator, chromedp.WithListener(tab.recordEvent))
	tab.ctx = ctx
	t.Cleanup(func() {
		tab.checkPageErrors()
		closeTab()
		stop()
	})
	// The browser lives as long as the context of its first action, so this one has no deadline.
	if _, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: reportBreaches}); err != nil {
		t.Fatal(err)
	}
	return tab
}

// showView goes to another view of the page that is open.
func (b *dashboardTab) showView(view string) {
	b.t.Helper()
	b.waitUntil(`(view) => (location.hash = view, true)`, view)
	b.waitForPaint()
}

// waitForPaint waits until the page has drawn all that has happened so far, and all its calls have had one response.
func (b *dashboardTab) waitForPaint() {
	b.t.Helper()
	b.waitUntil(`async () => {
		await fetch(new URL("status", location.origin + location.pathname));
		await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
		return !(await import("./lib/snapshot.js")).isLoading() && !document.querySelector('[aria-busy="true"]');
	}`)
}

func (b *dashboardTab) recordEvent(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, loginInURL.ReplaceAllString(e.Request.URL, "http://"))
	case *runtime.EventExceptionThrown:
		details, _ := json.Marshal(e.ExceptionDetails)
		b.faults = append(b.faults, string(details))
	}
}

// listRequests counts the requests so far whose address, after the prefix, begins with route.
func (b *dashboardTab) listRequests(route string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(b.requests), func(url string) bool { return !strings.HasPrefix(url, b.home+route) }))
}

func (b *dashboardTab) checkPageErrors() {
	if b.listRequests("status") == 0 {
		b.t.Error("the page's requests were not seen")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if !strings.HasPrefix(url, b.home) && !strings.HasPrefix(url, "data:") {
			b.t.Errorf("the page asked for %s", url)
		}
	}
	for _, fault := range b.faults {
		b.t.Errorf("the page threw %s", fault)
	}
}

func (b *dashboardTab) runActions(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// evaluateInPage calls a JavaScript function in the page.
func evaluateInPage[T any](b *dashboardTab, function string, args ...string) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Timeout)
	defer cancel()
	list, _ := json.Marshal(append([]string{}, args...))
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf("(%s)(...%s)", function, list), chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

// waitUntil waits for a JavaScript function to return true, and shows the page if it never does.
func (b *dashboardTab) waitUntil(function string, args ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(harness.Timeout); !evaluateInPage[bool](b, function, args...); time.Sleep(30 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("waited in vain for %s with %q. The focus is on %q, and the page says:\n%s",
				function, args, b.getFocusedLabel(), evaluateInPage[string](b, `() => document.body.innerText`))
		}
	}
}

// expectText waits until an element that matches the selector shows each text.
func (b *dashboardTab) expectText(selector string, texts ...string) {
	b.t.Helper()
	b.waitUntil(`(selector, ...texts) => [...document.querySelectorAll(selector)].some((e) => texts.every((text) => e.innerText.includes(text)))`,
		append([]string{selector}, texts...)...)
}

func (b *dashboardTab) expectNoText(selector string) {
	b.t.Helper()
	b.waitUntil(`(selector) => !document.querySelector(selector)`, selector)
}

// locateElement finds the middle of the element, within a selector, whose label or text begins with name.
func (b *dashboardTab) locateElement(within, name string) (x, y float64) {
	b.t.Helper()
	b.waitUntil(`(within, name) => {
		const target = [...document.querySelectorAll(within + " :is(a, button, input, td, th)")]
			.filter((e) => e.matches("a, [aria-label], button") && (e.ariaLabel ?? e.textContent).startsWith(name))[0];
		if (!target || target.ariaDisabled === "true") return false;
		target.scrollIntoView({ block: "center" });
		const box = target.getBoundingClientRect();
		window.aim = [box.x + box.width / 2, box.y + box.height / 2];
		// It must have stopped moving, as the page fills in panel by panel.
		const still = String(window.lastAim) === String(aim);
		window.lastAim = still ? undefined : aim;
		return still && target.contains(document.elementFromPoint(...aim));
	}`, within, name)
	aim := evaluateInPage[[2]float64](b, `() => aim`)
	return aim[0], aim[1]
}

func (b *dashboardTab) click(within, name string) {
	b.t.Helper()
	x, y := b.locateElement(within, name)
	b.runActions(chromedp.MouseClickXY(x, y))
}

// doubleClick lets the page react between the two clicks, as with a slow double click.
func (b *dashboardTab) doubleClick(within, name string, between func()) {
	b.t.Helper()
	x, y := b.locateElement(within, name)
	b.runActions(chromedp.MouseClickXY(x, y))
	between()
	b.runActions(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	b.waitForPaint()
}

func (b *dashboardTab) pointAt(x, y float64) {
	b.t.Helper()
	b.runActions(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y))
}

func (b *dashboardTab) hover(within, name string) {
	b.t.Helper()
	b.pointAt(b.locateElement(within, name))
}

// expectTargetUnderPointer fails if what was last aimed at has moved or been replaced after a change.
func (b *dashboardTab) expectTargetUnderPointer(change func()) {
	b.t.Helper()
	const place = `() => { const e = document.elementFromPoint(...aim), box = e.getBoundingClientRect(); return [e.ariaLabel ?? e.textContent, Math.round(box.x), Math.round(box.y)].join(" ") }`
	before := evaluateInPage[string](b, place)
	change()
	b.waitForPaint()
	if after := evaluateInPage[string](b, place); after != before {
		b.t.Errorf("under the pointer was %s, and is %s", before, after)
	}
}

// isInViewport waits until an element lies within the window's width, with nothing over its middle.
func (b *dashboardTab) isInViewport(selector string) {
	b.t.Helper()
	b.waitUntil(`(selector) => {
		const e = document.querySelector(selector), box = e?.getBoundingClientRect();
		return Boolean(e) && box.right <= innerWidth && e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	}`, selector)
}

func (b *dashboardTab) pressKeys(keys string) {
	b.t.Helper()
	b.runActions(chromedp.KeyEvent(keys))
}

// pressShortcut only puts a key down. press would also type it, even where the page has prevented that.
func (b *dashboardTab) pressShortcut(key rune) {
	b.t.Helper()
	if _, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, *kb.Encode(key)[0]); err != nil {
		b.t.Fatal(err)
	}
}

func (b *dashboardTab) getFocusedLabel() string {
	return evaluateInPage[string](b, `() => document.activeElement.ariaLabel ?? document.activeElement.id`)
}

// expectFocus waits until the label, or else the id, of the focused element begins with name.
func (b *dashboardTab) expectFocus(name string) {
	b.t.Helper()
	b.waitUntil(`(name) => (document.activeElement.ariaLabel ?? document.activeElement.id).startsWith(name)`, name)
}

// listRowLabels names the rows of the map, in their order.
func (b *dashboardTab) listRowLabels() []string {
	return evaluateInPage[[]string](b, `() => [...document.querySelectorAll("#grid tbody th bdi")].map((e) => e.textContent)`)
}
