package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/geoip/geoiptest"
)

// listFixture is a Caddy whose list.txt holds the first of its mock exits.
type listFixture struct {
	*harness.Caddy
	t     *testing.T
	world *mocknet.World
	x     []*mocknet.Exit
}

func newListFixture(t *testing.T, inFile int) listFixture {
	t.Parallel()
	w := mocknettest.New(t)
	w.AddSite("shop.test", mocknet.Page)
	l := listFixture{harness.New(t), t, w, w.StartExits(3)}
	l.WriteFile("list.txt", mocknet.FormatList(l.x[:inFile]...))
	return l
}

func withPolicy(settings ...string) string {
	return harness.FormatSite("", "exits list.txt\npolicy {\n"+strings.Join(settings, "\n")+"\n}")
}

func (l listFixture) awaitPool(expected ...*mocknet.Exit) {
	l.t.Helper()
	harness.WaitUntil(l.t, fmt.Sprint("a pool of ", len(expected), " exits"), func() bool {
		have := listAdminItems[admin.Exit](l.Caddy, "exits")
		return len(have) == len(expected) && !slices.ContainsFunc(expected, func(x *mocknet.Exit) bool {
			return !slices.ContainsFunc(have, func(e admin.Exit) bool { return e.ID == x.ID() })
		})
	})
}

func (l listFixture) getPoolView(x *mocknet.Exit) (view admin.Exit) {
	l.t.Helper()
	l.GetAdminJSON("/exitvane/exits/"+string(x.ID()), &view)
	return view
}

func (l listFixture) awaitState(x *mocknet.Exit, state api.ExitState) {
	l.t.Helper()
	harness.WaitUntil(l.t, fmt.Sprint(x.ID(), " to be ", state), func() bool { return l.getPoolView(x).State == state })
}

func (l listFixture) awaitSourceError(cause string) (source source.Status) {
	l.t.Helper()
	harness.WaitUntil(l.t, "a source that says "+cause, func() bool {
		var status admin.Status
		l.GetAdminJSON("/exitvane/status", &status)
		source = status.Sources[0]
		return strings.Contains(source.Error, cause)
	})
	return source
}

func (l listFixture) listServingExits(x *mocknet.Exit) {
	l.t.Helper()
	if response := l.Get("", "http://shop.test/"); response.Status != http.StatusOK || exit.ID(response.Header.Get("Exitvane-Exit")) != x.ID() {
		l.t.Fatalf("got %d by %s, expected 200 by %s: %s", response.Status, response.Header.Get("Exitvane-Exit"), x.ID(), response.Body)
	}
}

// startListServer serves the list that was last stored, to those who have the token.
func (l listFixture) startListServer(first string) (config string, body *atomic.Value) {
	body = &atomic.Value{}
	body.Store(first)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Token s3cret-header" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, body.Load())
	}))
	l.t.Cleanup(server.Close)
	return harness.FormatSite("", "exits "+server.URL+"/list?key=s3cret-query {\nrefresh 200ms\nheader Authorization \"Token s3cret-header\"\n}"), body
}

func TestExitsThatStayInAChangedFileKeepTheirRecords(t *testing.T) {
	l := newListFixture(t, 1)
	l.Start(withPolicy())
	for range 3 {
		l.listServingExits(l.x[0])
	}
	path := l.WriteFile("list.txt", mocknet.FormatList(l.x[1], l.x[0]))
	l.awaitPool(l.x[0], l.x[1])
	if err := os.Rename(l.WriteFile("list.new", mocknet.FormatList(l.x[2], l.x[0])), path); err != nil {
		t.Fatal(err)
	}
	l.awaitPool(l.x[0], l.x[2])
	if cells := listAdminItems[api.Cell](l.Caddy, "matrix?exit="+string(l.x[0].ID())); len(cells) != 1 || cells[0].Trials != 3 {
		t.Errorf("the exit that stayed has %+v, expected its 3 trials", cells)
	}
}

func TestBrokenFileServesItsLastGoodListAcrossAReload(t *testing.T) {
	l := newListFixture(t, 1)
	l.Start(withPolicy())
	l.WriteFile("list.txt", "")
	l.awaitSourceError("empty")
	l.WaitForLog("keeping the last good list")
	if err := l.Reload(withPolicy()); err != nil {
		t.Fatal(err)
	}
	l.listServingExits(l.x[0])
	if out := l.Validate(withPolicy()); out.Status == 0 || !strings.Contains(out.Stderr, "list.txt: the list is empty") {
		t.Errorf("a new process has no last good list, yet validate gave %+v", out)
	}
}

func TestURLIsRefreshedAndKeepsItsLastGoodListAcrossAReload(t *testing.T) {
	l := newListFixture(t, 0)
	config, body := l.startListServer(mocknet.FormatList(l.x[0]))
	l.Start(config)
	l.listServingExits(l.x[0])
	body.Store(mocknet.FormatList(l.x[1]))
	l.awaitPool(l.x[1])

	body.Store("<html><title>Maintenance</title></html>")
	source := l.awaitSourceError("Maintenance")
	if err := l.Reload(config); err != nil {
		t.Fatal(err)
	}
	l.listServingExits(l.x[1])
	if source.Exits != 1 || strings.Contains(fmt.Sprint(source, l.ReadLog()), "s3cret") {
		t.Errorf("%+v\n%s", source, l.ReadLog())
	}
}

func TestARenamedPoolKeepsTheLastGoodListOfItsURL(t *testing.T) {
	l := newListFixture(t, 0)
	config, body := l.startListServer(mocknet.FormatList(l.x[0]))
	l.Start(config)
	l.listServingExits(l.x[0])
	body.Store("<html><title>Maintenance</title></html>")
	// The handler's own pool is named default only while no global pool is.
	mustReload(t, l.Caddy, strings.Replace(config, "exitvane {\n", "exitvane {\npool default {\nexit "+l.x[1].URL()+"\n}\n", 1))
	l.WaitForLog(`"pool":"port`)
	l.listServingExits(l.x[0])
}

func TestCaddyStartsWhileAURLIsDownAndServesOnceItIsUp(t *testing.T) {
	l := newListFixture(t, 0)
	config, body := l.startListServer(`{"error":"try later"}`)
	l.Start(config)
	l.awaitSourceError("try later")
	body.Store(mocknet.FormatList(l.x[0]))
	l.awaitPool(l.x[0])
	l.listServingExits(l.x[0])
}

func TestProbeURLGivesTheEgressAddressAndGeoIPItsCountry(t *testing.T) {
	l := newListFixture(t, 1)
	l.world.AddSite("ip.test", mocknet.Echo)
	x := l.x[0]
	mmdb := geoiptest.WriteFile(t, map[string]mmdbtype.Map{x.Egress.String() + "/32": geoiptest.MaxMind("DE", 64500)})
	l.Start(harness.FormatSite("geoip "+mmdb, "exits list.txt\npolicy {\nprobe_url http://ip.test/\nhealth_interval 1s\n}"))
	l.awaitState(x, api.ExitHealthy)
	if view := l.getPoolView(x); view.Egress != x.Egress || view.Country != "de" || view.ASN != 64500 {
		t.Errorf("%+v", view)
	}
}

func TestExpectedStatusDecidesWhichProbesPass(t *testing.T) {
	l := newListFixture(t, 3)
	l.world.AddSite("probe.test", mocknet.Status(http.StatusTeapot)).Ban(mocknet.Status(http.StatusOK), l.x[1])
	l.Start(withPolicy("probe_url http://probe.test/", "expected_status 418", "health_interval 1s"))
	l.awaitState(l.x[0], api.ExitHealthy)
	l.awaitState(l.x[1], api.ExitStateEjected)
	if reason := l.getPoolView(l.x[1]).Reason; !strings.Contains(reason, "200") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestStartupValidationKeepsTrafficFromAnExitUntilItsProbePasses(t *testing.T) {
	l := newListFixture(t, 3)
	// These two would serve the shop, but their probes never end.
	l.world.AddSite("probe.test", mocknet.Echo).Ban(mocknet.Silence, l.x[1], l.x[2])
	l.Start(withPolicy("probe_url http://probe.test/", "startup_validation on"))
	for range 20 {
		l.listServingExits(l.x[0])
	}
}

func TestHealthIntervalSetsHowOftenAnIdleExitIsChecked(t *testing.T) {
	l := newListFixture(t, 1)
	l.Start(withPolicy("health_interval 200ms"))
	// At the default of 30s, the harness's timeout would expire after two.
	harness.WaitUntil(t, "six checks", func() bool { return l.x[0].AcceptedCount() >= 6 })
	l.awaitState(l.x[0], api.ExitReachable)
	if sent := l.x[0].ReceivedRequests(); len(sent) > 0 {
		t.Errorf("with no probe_url the exit was sent %+v", sent)
	}
	l.x[0].Kill()
	l.awaitState(l.x[0], api.ExitStateEjected)
	l.x[0].Revive()
	l.awaitState(l.x[0], api.ExitReachable)
}

func TestCheckCommandDistinguishesOutcomesByExitStatus(t *testing.T) {
	l := newListFixture(t, 1)
	for status, args := range [][]string{
		{"--exits", "list.txt", "--url", "http://shop.test/?a,b"},
		{"--exits", "missing.txt"},
		{"--exits", "list.txt", "--url", "http://gone.test/"},
	} {
		if out := l.Run(append([]string{"exitvane", "check"}, args...)...); out.Status != status {
			t.Errorf("%v: got %+v, expected status %d", args, out, status)
		}
	}
}

func TestCheckCommandDropsNoListUnnoticed(t *testing.T) {
	out := newListFixture(t, 1).Run("exitvane", "check", "--dry-run", "--exits", "other.txt", "--exits", "list.txt")
	if out.Status != 1 || !strings.Contains(out.Stderr, "more than once") {
		t.Errorf("got %+v, expected a refusal", out)
	}
}
