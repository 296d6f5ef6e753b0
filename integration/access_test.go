package integration_test

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestAccountsAndClientRangesMustBothPass(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	const accounts = "basic_auth ann one\nbasic_auth bob {env.BOB}\n"
	c := harness.New(t)
	c.Env = append(c.Env, "BOB=t:w{o}")
	c.Start(harness.FormatSite("", list+accounts+"allow_clients 127.0.0.0/8"))
	for login, status := range map[string]int{"": 407, "ann": 407, "ann:t:w{o}": 407, "ann:one": 200, "bob:t:w{o}": 200, "bob-session-x:t:w{o}": 200} {
		expectResponse(t, "login "+login, c.Get(login, "http://shop.test/"), status)
	}
	mustReload(t, c, harness.FormatSite("", list+accounts+"allow_clients 192.0.2.0/24"))
	expectResponse(t, "a client outside the range", c.Get("ann:one", "http://shop.test/"), http.StatusForbidden)
}

func TestTargetsPoolsAndSessionsAreLimitedAsConfigured(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 1)
	for _, host := range []string{"other.test", "10.1.1.1", "10.2.2.2"} {
		world.AddSite(host, nil)
	}
	c := harness.Start(t, harness.FormatSite("pool open {\n"+list+"}\npool closed {\n"+list+"}",
		"pool open\nports 80\nrequire_session\nacl {\ndeny other.test\nallow 10.1.0.0/16\n}"))
	for target, status := range map[string]int{"shop.test": 200, "shop.test:81": 403, "other.test": 403, "10.1.1.1": 200, "10.2.2.2": 403} {
		expectResponse(t, target, c.Get("session-a", "http://"+target+"/"), status)
	}
	expectResponse(t, "no session", c.Get("", "http://shop.test/"), http.StatusProxyAuthRequired)
	if actual := c.Get("session-b-pool-closed", "http://shop.test/"); actual.Status/100 != 4 {
		t.Errorf("a pool that is not offered gave %d", actual.Status)
	}
}

func TestNoACLOpensTheAdminEndpointOrTheDashboard(t *testing.T) {
	t.Parallel()
	world, _, exits, list := startShopWithExits(t, 1)
	world.AddSite("127.0.0.1", nil)
	c := harness.New(t)
	// The address is in the config alone, so that the default cannot pass for it.
	c.Env = append(c.Env, "CADDY_ADMIN=127.0.0.1:0")
	c.Start(strings.Replace(harness.FormatSite("", list+"acl {\nallow all 127.0.0.0/8 ::1 localhost\n}"), "{\n", "{\nadmin "+c.AdminAddr+"\n", 1) +
		":{$PORT2} {\nbind 127.0.0.1\nexitvane_dashboard\n}\n")

	for _, address := range []string{c.AdminAddr, c.Addr2} {
		_, port, _ := net.SplitHostPort(address)
		for _, host := range []string{"127.0.0.1", "localhost", "[::1]", "2130706433"} {
			expectResponse(t, host+":"+port, c.Get("", "http://"+host+":"+port+"/exitvane/status"), http.StatusForbidden)
			_, response := c.OpenTunnel(host + ":" + port)
			expectResponse(t, "CONNECT "+host+":"+port, response, http.StatusForbidden)
		}
		// The exit runs on this machine, and may know a name for loopback that our resolver does not.
		_, response := c.OpenTunnel("shop.test:" + port)
		expectResponse(t, "CONNECT by name to port "+port, response, http.StatusForbidden)
		direct, _ := harness.Get(harness.Direct, "http://"+address+"/exitvane/status")
		expectResponse(t, "directly at "+address, direct, http.StatusOK, "pools")
	}
	if actual := exits[0].ReceivedRequests(); len(actual) > 0 {
		t.Errorf("the exit was asked for %v", actual)
	}
	expectResponse(t, "another loopback port", c.Get("", "http://127.0.0.1/"), http.StatusOK)
}

func TestASitesLoginGuardsItsDashboardAndNotItsProxy(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	c := harness.New(t)
	hash := strings.TrimSpace(c.Run("hash-password", "--bcrypt-cost", "4", "--plaintext", "secret").Stdout)
	c.Start(":{$PORT} {\nbind 127.0.0.1\nexitvane_dashboard\nbasic_auth {\nann " + hash + "\n}\nexitvane {\n" + list + "}\n}\n")
	expectResponse(t, "the proxy", c.Get("", "http://shop.test/"), http.StatusOK)
	for login, status := range map[string]int{"": http.StatusUnauthorized, "ann:secret@": http.StatusOK} {
		request, _ := http.NewRequest(http.MethodGet, "http://"+login+c.Addr+"/exitvane/status", nil)
		request.Host = "vane.example"
		response, _ := harness.SendRequest(harness.Direct, request)
		expectResponse(t, "the dashboard as "+login, response, status)
	}
}

func TestSOCKSClientsShareThePortWithTheListenerWrapper(t *testing.T) {
	t.Parallel()
	world := mocknet.New()
	defer world.Close()
	world.AddSite("shop.test", nil)
	x := world.StartExit(mocknet.ExitConfig{})
	c := harness.Start(t, strings.Replace(harness.FormatSite("", "basic_auth ann one\nexit "+x.URL()),
		"{\n", "{\nservers {\nlistener_wrappers {\nexitvane_socks\n}\n}\n", 1))
	for _, scheme := range []string{"socks5h", "http"} {
		actual, err := harness.Get(world.NewClient(scheme+"://ann:one@"+c.Addr), "https://shop.test/")
		if err != nil || actual.Body != x.Egress.String() {
			t.Errorf("%s: got %+v, %v", scheme, actual, err)
		}
		if _, err := harness.Get(world.NewClient(scheme+"://ann:wrong@"+c.Addr), "https://shop.test/"); err == nil {
			t.Errorf("%s: a wrong password was served", scheme)
		}
	}
}
