package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// startShopWithExits is a world with the site shop.test, which responds with its
// visitor's address, and the Caddyfile line for a list of its exits.
func startShopWithExits(t *testing.T, n int) (world *mocknet.World, shop *mocknet.Site, exits []*mocknet.Exit, exitsLine string) {
	world = mocknettest.New(t)
	shop, exits = world.AddSite("shop.test", nil), world.StartExits(n)
	return world, shop, exits, "exits " + mocknettest.WriteListFile(t, exits...) + "\n"
}

// formatJSONConfig is JSON config with one proxy, from the members of the app and of the handler.
func formatJSONConfig(c *harness.Caddy, app, handler string) string {
	return fmt.Sprintf(`{"apps": {"exitvane": {%s}, "http": {"servers": {"proxy": {
		"listen": [%q], "routes": [{"handle": [{"handler": "exitvane", %s}]}]}}}}}`, app, c.Addr, handler)
}

func expectResponse(t *testing.T, what string, actual harness.Response, status int, texts ...string) {
	t.Helper()
	if actual.Status != status {
		t.Errorf("%s: got %d %s, expected %d", what, actual.Status, actual.Body, status)
	}
	expectTexts(t, what, actual.Body, texts...)
}

func expectTexts(t *testing.T, what, actual string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(actual, text) {
			t.Errorf("%s lacks %q:\n%s", what, text, actual)
		}
	}
}

func TestBadConfigIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.WriteFile("error.html", "<html><body>Please log in</body></html>")
	const oneExit, inline = "exit ann:hunter2@203.0.113.7:3128\n", `"exit": ["ann:hunter2@203.0.113.7:3128"]`
	sharedPool := harness.FormatSite("pool main {\n"+oneExit+"}", "") + ":{$PORT2} {\nexitvane {\npolicy {\nmax_concurrent 9\n}\n}\n}\n"
	for _, bad := range []struct{ config, expected string }{
		{"http://localhost:{$PORT} {\nexitvane {\n" + oneExit + "}\n}\n", "bind 127.0.0.1"},
		{"127.0.0.1:{$PORT} {\nroute {\nexitvane {\n" + oneExit + "}\n}\n}\n", "bind 127.0.0.1"},
		{harness.FormatSite("", oneExit+"basic_aut a hunter2"), "site.caddyfile:10"},
		{harness.FormatSite("", "exits missing.txt"), "missing.txt"},
		{harness.FormatSite("", "exits error.html"), "HTML"},
		{harness.FormatSite("", oneExit+"basic_auth ann {env.NOT_SET_ANYWHERE}"), "NOT_SET_ANYWHERE"},
		{harness.FormatSite("", oneExit+"trust error.html"), "no certificate"},
		{harness.FormatSite("", oneExit+"user_agents missing.txt"), "user_agents"},
		{harness.FormatSite("geoip error.html", oneExit), "error.html"},
		{sharedPool, "share pool main but differ in max_concurrent"},
		{formatJSONConfig(c, "", inline+`, "polcy": {}`), `did you mean "policy"`},
		{formatJSONConfig(c, "", inline+`, "policy": {"alpha": 7}`), "alpha"},
		{formatJSONConfig(c, "", inline+`, "origins": [{"hosts": ["a.test"], "policy": {"probe_url": "http://a.test"}}]`), "belongs to exits"},
		{formatJSONConfig(c, "", inline+`, "basic_auth": [{"user": "ann", "password": ""}]`), "password"},
		{formatJSONConfig(c, "", `"exit": ["proxies.txt"]`), `did you mean "exits"`},
		{formatJSONConfig(c, `"pools": {"a": {"exits": [{"sorce": "x"}]}}`, inline), `/pools/a/exits/0: unknown field "sorce"; did you mean "source"`},
		{formatJSONConfig(c, `"pools": {"a": {`+inline+`, "fallback": "a"}}`, inline), "cycle"},
		{formatJSONConfig(c, `"pools": {"main": {`+inline+`}}`, `"pools": ["mian"]`), `did you mean "main"`},
	} {
		out := c.Validate(bad.config)
		output := strings.ReplaceAll(out.Stderr, `\"`, `"`)
		if out.Status == 0 || !strings.Contains(output, bad.expected) || strings.Contains(output, "hunter2") {
			t.Errorf("%s\nwant a refusal with %q and no password, got status %d:\n%s", bad.config, bad.expected, out.Status, output)
		}
	}
}

func TestASiteWithANameAndABarePortIsAccepted(t *testing.T) {
	t.Parallel()
	if out := harness.New(t).Validate(":8443, proxy.example.com:8443 {\nexitvane {\nexit 203.0.113.7:3128\n}\n}\n"); out.Status != 0 {
		t.Error(out.Stderr)
	}
}

func TestJSONConfigServesAndOtherRequestsGoOn(t *testing.T) {
	t.Parallel()
	_, _, exits, _ := startShopWithExits(t, 1)
	c := harness.New(t)
	config := formatJSONConfig(c, fmt.Sprintf(`"pools": {"main": {"exit": [%q]}}`, exits[0].URL()), `"policy": "cautious"`)
	c.Start(strings.Replace(config, `"cautious"}`, `"cautious"}, {"handler": "static_response", "body": "next handler"}`, 1))
	expectResponse(t, "a proxy request", c.Get("", "http://shop.test/"), http.StatusOK, exits[0].Egress.String())
	direct, _ := harness.Get(harness.Direct, "http://"+c.Addr+"/")
	expectResponse(t, "a plain request", direct, http.StatusOK, "next handler")
}

func TestSecretsFromTheEnvironmentReachExitsAndNothingElse(t *testing.T) {
	t.Parallel()
	const password = `hunter2@:/#?%41 {x}"`
	world := mocknettest.New(t)
	world.AddSite("shop.test", nil)
	single := world.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5, User: "ann", Password: password})
	gateway := world.StartGateway(mocknet.GatewayConfig{User: "ann-cc-{country}-{id}", Password: password})
	c := harness.New(t)
	c.Env = append(c.Env, "PASS="+password)
	c.Start(harness.FormatSite(
		"pool single {\nexit socks5://ann:{env.PASS}@"+single.Addr()+"\n}\n"+
			"pool minted {\ngateway http://ann-cc-{country}-{id}:{env.PASS}@"+gateway.Addr()+"\n}",
		"pool single minted"))

	expectResponse(t, "the default pool", c.Get("", "http://shop.test/"), http.StatusOK, single.Egress.String())
	expectResponse(t, "the gateway", c.Get("session-a-country-de-pool-minted", "http://shop.test/"), http.StatusOK)
	if actual := gateway.ReceivedRequests(); len(actual) == 0 || !strings.HasPrefix(actual[0].User, "ann-cc-de-") {
		t.Errorf("the gateway received %v", actual)
	}
	if shown := c.ReadLog() + c.CallAdmin("GET", "/config/", "").Body + c.CallAdmin("GET", "/exitvane/exits", "").Body; strings.Contains(shown, "hunter2") {
		t.Errorf("the password is shown:\n%s", shown)
	}
}

func TestHealthChecksTrustWhatTheHandlerTrusts(t *testing.T) {
	t.Parallel()
	world := mocknettest.New(t)
	world.AddSite("shop.test", nil)
	x := world.StartExit(mocknet.ExitConfig{Scheme: exit.HTTPS})
	for _, probe := range []string{"none", "https://shop.test/"} {
		c := harness.Start(t, harness.FormatSite("", "exit "+x.URL()+"\ntrust "+mocknettest.WriteCAFile(t, world)+
			"\npolicy {\nstartup_validation\nprobe_url "+probe+"\n}"))
		expectResponse(t, "with probe_url "+probe, c.Get("", "http://shop.test/"), http.StatusOK)
	}
}

func TestPoliciesChangeThroughTheConfigAPI(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 8)
	world.AddSite("closed.test", mocknet.Status(http.StatusTeapot))
	c := harness.Start(t, harness.FormatSite("policy careful {\nretry_budget 0\n}\npolicy spare",
		list+"policy careful\norigin other.test {\npolicy careful\n}"))
	const policies = "/config/apps/exitvane/policies/"
	attempts := func() string { return c.Get("", "http://closed.test/").Header.Get("Exitvane-Attempts") }

	if actual := attempts(); actual != "1" {
		t.Errorf("%s attempts before the change", actual)
	}
	expectResponse(t, "changing", c.CallAdmin("PATCH", policies+"careful", `{"retry_budget": 1, "rotate_on": [418]}`), http.StatusOK)
	if actual := attempts(); actual != "2" {
		t.Errorf("%s attempts after the change", actual)
	}
	for what, call := range map[string]struct{ method, path, body, expected string }{
		"an impossible value":    {"POST", "careful/alpha", "3", "alpha"},
		"dropping a used policy": {"DELETE", "careful", "", "the handler on " + c.Addr + " and origin other.test"},
	} {
		if actual := c.CallAdmin(call.method, policies+call.path, call.body); actual.Status == http.StatusOK || !strings.Contains(actual.Body, call.expected) {
			t.Errorf("%s: got %d %s", what, actual.Status, actual.Body)
		}
	}
	expectResponse(t, "dropping an unused policy", c.CallAdmin("DELETE", policies+"spare", ""), http.StatusOK)

	var shown struct {
		UsedBy   []string `json:"used_by"`
		Settings struct {
			RetryBudget int `json:"retry_budget"`
			Alpha       float64
		}
	}
	c.GetAdminJSON("/exitvane/policies/careful", &shown)
	if shown.Settings.RetryBudget != 1 || shown.Settings.Alpha != 0.15 || len(shown.UsedBy) != 2 {
		t.Errorf("the policy is shown as %+v", shown)
	}
}

func TestOwnPoolsAreNamedByTheirPortsWhenThereAreSeveral(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	c := harness.Start(t, harness.FormatSite("", list))
	names := func() string {
		var status struct{ Pools []struct{ Name string } }
		c.GetAdminJSON("/exitvane/status", &status)
		return fmt.Sprint(status.Pools)
	}
	if actual := names(); actual != "[{default}]" {
		t.Errorf("one pool is named %s", actual)
	}
	mustReload(t, c, harness.FormatSite("", list)+":{$PORT2} {\nbind 127.0.0.1\nexitvane {\n"+list+"}\n}\n")
	port := strings.NewReplacer("127.0.0.1:", "port")
	expectTexts(t, "the names of two pools", names(), port.Replace(c.Addr), port.Replace(c.Addr2))
}

func TestAccessLogAndPlaceholdersSayHowARequestWent(t *testing.T) {
	t.Parallel()
	world, _, exits, list := startShopWithExits(t, 1)
	c := harness.Start(t, `:{$PORT} {
		bind 127.0.0.1
		log
		log_append exit {http.exitvane.exit}
		log_append attempts {http.exitvane.attempts}
		log_append session {http.exitvane.session}
		log_append verdict {http.exitvane.verdict}
		exitvane {
			`+list+`basic_auth ann hunter2
		}
	}`)
	client := c.NewClient("ann-session-cart:hunter2", world.Roots())
	for _, target := range []string{"http://shop.test/", "https://shop.test/"} {
		mocknettest.Get(t, client, target)
	}
	client.CloseIdleConnections()
	harness.WaitUntil(t, "two access log entries", func() bool { return strings.Count(c.ReadLog(), "handled request") == 2 })
	type fields struct {
		Exit, Session, Verdict string
		Attempts               int
	}
	expected := fields{string(exits[0].ID()), "cart", "good", 1}
	for line := range strings.Lines(c.ReadLog()) {
		var entry struct {
			fields
			Exitvane fields
			Status   int
		}
		if !strings.Contains(line, "handled request") {
			continue
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.fields != expected || entry.Exitvane != expected || entry.Status != http.StatusOK {
			t.Errorf("expected a 200 with %+v, as fields and as placeholders, in %s", expected, line)
		}
	}
}
