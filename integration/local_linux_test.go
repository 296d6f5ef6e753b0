package integration_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
)

// A mirror is a real site that responds with its visitor's address.
type mirror struct {
	*httptest.Server
	connections atomic.Int32
}

func startMirror(t *testing.T, address string) *mirror {
	m := new(mirror)
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, netip.MustParseAddrPort(r.RemoteAddr).Addr())
	}))
	m.Listener.Close()
	var err error
	if m.Listener, err = net.Listen("tcp", address); err != nil {
		t.Fatal(err)
	}
	m.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			m.connections.Add(1)
		}
	}
	m.Start()
	t.Cleanup(m.Close)
	return m
}

func listVisitorAddresses(t *testing.T, c *harness.Caddy, login, target string, requests int) map[string]int {
	t.Helper()
	seen := map[string]int{}
	for i := range requests {
		response := c.Get(login, fmt.Sprintf("%s/%d", target, i))
		expectResponse(t, target, response, http.StatusOK)
		seen[response.Body]++
	}
	return seen
}

func TestASiteSeesEachLocalAddress(t *testing.T) {
	t.Parallel()
	site := startMirror(t, "127.0.0.1:0")
	c := harness.Start(t, harness.FormatSite("pool own {\nexit local://127.0.0.2\nexit local://127.0.0.3\n}\npool direct {\nexit local://\n}",
		"pool own direct\nacl {\nallow 127.0.0.1\n}"))
	if seen := listVisitorAddresses(t, c, "", site.URL, 10); len(seen) != 2 || seen["127.0.0.2"] == 0 || seen["127.0.0.3"] == 0 {
		t.Errorf("the site saw %v", seen)
	}
	expectResponse(t, "the system's choice", c.Get("pool-direct", site.URL), http.StatusOK, "127.0.0.1")

	tunnel, opened := c.OpenTunnel(site.Listener.Addr().String())
	fmt.Fprint(tunnel, "GET / HTTP/1.0\r\n\r\n")
	page := make([]byte, 1000)
	n, _ := tunnel.Read(page)
	if address := strings.TrimPrefix(opened.Header.Get("Exitvane-Exit"), "local:"); !strings.HasSuffix(string(page[:n]), "\n"+address) {
		t.Errorf("a tunnel by %s gave %q", address, page[:n])
	}
}

func TestASiteSeesManyAddressesOfOnePrefix(t *testing.T) {
	if !enterNamespace(t) {
		return
	}
	runIP(t, "address add 2001:db8:2::80/128 dev lo nodad")
	site, old := startMirror(t, "[2001:db8:2::80]:0"), startMirror(t, "127.0.0.1:0")
	prefix := netip.MustParsePrefix("2001:db8:1::/64")
	c := harness.New(t)
	config := harness.FormatSite("", "exit local://"+prefix.String()+" {\nidentities 200\n}\nacl {\nallow 127.0.0.1\n}")
	const cure = "route add local 2001:db8:1::/64 dev lo"
	expectTexts(t, "a prefix without its route", c.Validate(config).Stderr, "cannot send from", "ip "+cure)
	expectTexts(t, "an address of another machine", c.Validate(harness.FormatSite("", "exit local://203.0.113.7")).Stderr, "ip address add 203.0.113.7/32")

	runIP(t, cure)
	c.Start(config)
	seen := listVisitorAddresses(t, c, "", site.URL, 200)
	for address := range seen {
		if !prefix.Contains(netip.MustParseAddr(address)) {
			t.Errorf("the site saw %s", address)
		}
	}
	if len(seen) < 50 {
		t.Errorf("the site saw %d addresses in 200 requests", len(seen))
	}

	own := c.Get("session-ann", site.URL).Body
	c.Restart()
	if again := listVisitorAddresses(t, c, "session-ann", site.URL, 5); again[own] != 5 || seen[own] > 0 {
		t.Errorf("a session had %s, and after a restart %v", own, again)
	}
	expectResponse(t, "an IPv4 site", c.Get("", old.URL), http.StatusBadGateway, "no IPv6 address")
}

func TestALocalExitFiltersTheAddressThatItDials(t *testing.T) {
	if !enterNamespace(t) {
		return
	}
	open, closed := startMirror(t, "127.0.0.2:80"), startMirror(t, "127.0.0.3:80")
	open.Config.SetKeepAlivesEnabled(false)
	lookups := map[string]int{}
	serveDNS(t, func(host string) netip.Addr {
		lookups[host]++
		switch {
		case strings.HasPrefix(host, "fickle") && lookups[host] == 1:
			return netip.MustParseAddr("127.0.0.2")
		case strings.HasSuffix(host, "self.test"):
			return netip.MustParseAddr("127.0.0.1")
		}
		return netip.MustParseAddr("127.0.0.3")
	})
	c := harness.New(t)
	config := func(allowed string) string {
		return harness.FormatSite("", "exit local://\nacl {\nallow "+allowed+"\n}") + ":{$PORT2} {\nbind 127.0.0.1\nexitvane_dashboard\n}\n"
	}
	expectRefused := func(target, reason string) {
		t.Helper()
		expectResponse(t, target, c.Get("", "http://"+target+"/exitvane/status"), http.StatusForbidden, reason)
		expectResponse(t, "a session to "+target, c.Get("session-a", "http://"+target+"/"), http.StatusForbidden, reason)
		_, response := c.OpenTunnel(target)
		expectResponse(t, "CONNECT "+target, response, http.StatusForbidden)
	}

	c.Start(config("127.0.0.2 *.named.test"))
	expectRefused("inside.test:80", "resolves to a loopback address")
	expectRefused("www.named.test:80", "resolves to a loopback address")
	expectResponse(t, "the first lookup", c.Get("", "http://fickle.test/"), http.StatusOK)
	expectRefused("fickle.test:80", "resolves to a loopback address")
	if n := closed.connections.Load(); n > 0 {
		t.Errorf("the address that is not allowed got %d connections", n)
	}

	mustReload(t, c, config("all"))
	// On the admin endpoint's port no name is even looked up.
	for address, reason := range map[string]string{c.AdminAddr: "own admin endpoint", c.Addr2: "this server itself"} {
		expectRefused(strings.Replace(address, "127.0.0.1", "self.test", 1), reason)
	}
	// This leaves a connection in the pool, which must not serve under the stricter rules.
	expectResponse(t, "an address that is allowed", c.Get("", "http://inside.test/"), http.StatusOK)
	mustReload(t, c, config("127.0.0.2"))
	expectRefused("inside.test:80", "resolves to a loopback address")
}

func TestAListCannotMakeTrafficLeaveDirectly(t *testing.T) {
	t.Parallel()
	site := startMirror(t, "127.0.0.1:0")
	_, _, exits, _ := startShopWithExits(t, 1)
	exits[0].Kill()
	c := harness.New(t)
	list := c.WriteFile("exits.txt", "local://\nlocal://127.0.0.2\nLOCAL://127.0.0.0/24, de\n"+exits[0].URL()+"\n")
	c.Start(harness.FormatSite("", "exits "+list+"\nacl {\nallow 127.0.0.1\n}"))
	expectResponse(t, "with the one proxy down", c.Get("", site.URL), http.StatusServiceUnavailable)
	if n := site.connections.Load(); n > 0 {
		t.Errorf("the site got %d connections", n)
	}
	c.WaitForLog("a list cannot name a local exit")
	out := c.Run("exitvane", "check", "--dry-run", "--exits", list)
	if n := strings.Count(out.Stdout+out.Stderr, "a list cannot name a local exit"); n != 3 {
		t.Errorf("check gave the reason for %d of 3 lines:\n%s%s", n, out.Stdout, out.Stderr)
	}
}
