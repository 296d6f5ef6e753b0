package integration_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// gatewayFixture is a proxy whose only source is a gateway, and a shop that echoes its visitor's address.
type gatewayFixture struct {
	*harness.Caddy
	t       *testing.T
	world   *mocknet.World
	gateway *mocknet.Gateway
	shop    *mocknet.Site
}

var sessionGateway = mocknet.GatewayConfig{User: "customer-session-{id}", Password: "s3cret"}

func startGateway(t *testing.T, config mocknet.GatewayConfig, options string) gatewayFixture {
	w := mocknettest.New(t)
	g := w.StartGateway(config)
	return gatewayFixture{
		Caddy: harness.Start(t, harness.FormatSite("", fmt.Sprintf("gateway %s {\n%s\n}", g.URL(), options))),
		t:     t, world: w, gateway: g, shop: w.AddSite("shop.test", nil),
	}
}

// fetchEgressAddress is where a request that must succeed left.
func (r gatewayFixture) fetchEgressAddress(login string) netip.Addr {
	r.t.Helper()
	response := r.Get(login, "http://shop.test/")
	addr, err := netip.ParseAddr(response.Body)
	if err != nil {
		r.t.Fatalf("as %q: %d %s", login, response.Status, response.Body)
	}
	return addr
}

// collectEgressAddresses sends rotating requests until n addresses have been seen, and then some more.
func (r gatewayFixture) collectEgressAddresses(n int) map[netip.Addr]bool {
	r.t.Helper()
	seen := map[netip.Addr]bool{}
	harness.WaitUntil(r.t, fmt.Sprint(n, " addresses"), func() bool {
		seen[r.fetchEgressAddress("")] = true
		return len(seen) >= n
	})
	for range 10 * n {
		seen[r.fetchEgressAddress("")] = true
	}
	return seen
}

func (r gatewayFixture) banAddress(addr netip.Addr) {
	r.shop.BanRange(mocknet.Status(http.StatusForbidden), netip.PrefixFrom(addr, addr.BitLen()))
}

func TestAGatewayKeepsItsIdentitiesForRotatingTraffic(t *testing.T) {
	for name, config := range map[string]mocknet.GatewayConfig{
		"id in the user":     sessionGateway,
		"id in the password": {Scheme: exit.SOCKS5, User: "customer", Password: "s3cret_session-{id}_lifetime-30m"},
		"port range":         {User: "customer", Password: "s3cret", Ports: 12},
	} {
		t.Run(name, func(t *testing.T) {
			r := startGateway(t, config, "identities 4")
			if seen := r.collectEgressAddresses(4); len(seen) != 4 {
				t.Errorf("4 identities had the addresses %v", seen)
			}
			if shown := r.CallAdmin(http.MethodGet, "/exitvane/exits", "").Body + r.ReadLog(); strings.Contains(shown, "s3cret") {
				t.Error("the password is shown")
			}
		})
	}
}

func TestEachSessionGetsAGatewayIdentityOfItsOwn(t *testing.T) {
	for name, config := range map[string]mocknet.GatewayConfig{"id": sessionGateway, "port range": {Ports: 12}} {
		t.Run(name, func(t *testing.T) {
			r := startGateway(t, config, "identities 2")
			taken := r.collectEgressAddresses(2)
			for i := range 6 {
				session := fmt.Sprint("session-", i)
				pin := r.fetchEgressAddress(session)
				if taken[pin] {
					t.Errorf("%s shares %s", session, pin)
				}
				taken[pin] = true
				if _, actual := mocknettest.Get(t, r.NewClient(session, r.world.Roots()), "https://shop.test/"); actual != pin.String() {
					t.Errorf("%s left by %s, and in a tunnel by %s", session, pin, actual)
				}
			}
		})
	}
}

func TestAGatewayIsAskedForTheCountryInItsLetterCase(t *testing.T) {
	// The mock refuses the wrong letter case, and a country that is empty but not left out.
	for _, user := range []string{"customer-country-{country}-session-{id}", "customer-cc-{COUNTRY}-sessid-{id}"} {
		r := startGateway(t, mocknet.GatewayConfig{User: user, Password: "s3cret", Country: "us"}, "")
		for login, expected := range map[string]string{"": "us", "country-de": "de", "country-FR": "fr", "session-a-country-jp": "jp"} {
			r.fetchEgressAddress(login)
			if visits := r.shop.Visits(); visits[len(visits)-1].Country != expected {
				t.Errorf("%s as %q: left from %q", user, login, visits[len(visits)-1].Country)
			}
		}
	}
}

func TestASessionIsWarnedAndRepinnedWhenItsIdentityExpires(t *testing.T) {
	const lifetime = 3 * time.Second
	config := sessionGateway
	config.Lifetime = lifetime
	r := startGateway(t, config, "lifetime 3s")
	first := r.Get("session-a", "http://shop.test/")
	expires, err := http.ParseTime(first.Header.Get("Exitvane-Pin-Expires"))
	if err != nil || time.Until(expires) > lifetime {
		t.Fatalf("Exitvane-Pin-Expires: %q", first.Header.Get("Exitvane-Pin-Expires"))
	}
	harness.WaitUntil(t, "the session to move", func() bool {
		next := r.Get("session-a", "http://shop.test/")
		moved := next.Header.Get("Exitvane-Exit") != first.Header.Get("Exitvane-Exit")
		if moved && time.Now().Before(expires) || next.Status != http.StatusOK {
			t.Fatalf("before the pin's end at %s: %+v", expires, next)
		}
		return moved
	})
	var session api.Session
	r.GetAdminJSON("/exitvane/sessions/a", &session)
	if !slices.ContainsFunc(session.Decisions, func(d api.Decision) bool { return d.Action == api.Repin && strings.Contains(d.Reason, "expired") }) {
		t.Errorf("decisions: %+v", session.Decisions)
	}
}

func TestAQuarantinedIdentityIsReplacedAndItsGatewayRemembers(t *testing.T) {
	r := startGateway(t, sessionGateway, "identities 3")
	original := r.collectEgressAddresses(3)
	r.banAddress(r.fetchEgressAddress(""))
	harness.WaitUntil(t, "a fresh identity", func() bool { return !original[r.fetchEgressAddress("")] })
	var classes admin.Page[analysis.DomainCell]
	r.GetAdminJSON("/exitvane/matrix?origin=shop.test&by=gateway", &classes)
	if len(classes.Items) != 1 || classes.Items[0].Class != string(r.gateway.ID()) || classes.Items[0].Trials == 0 {
		t.Errorf("the matrix by gateway: %+v", classes.Items)
	}
}

func TestARotatingGatewayIsNeverEjectedForOneAddress(t *testing.T) {
	r := startGateway(t, mocknet.GatewayConfig{User: "customer-rotate", Password: "s3cret", Rotating: true}, "rotating")
	// Each new address differs from the last by one in its third byte.
	r.shop.BanIf(mocknet.Status(http.StatusForbidden), func(v mocknet.Visit) bool { return v.Egress.As4()[2]%3 == 2 })
	client, seen := r.NewClient("", nil), map[string]bool{}
	for i := range 60 {
		response, body := mocknettest.Get(t, client, fmt.Sprint("http://shop.test/", i))
		if response.StatusCode != http.StatusOK || seen[body] {
			t.Fatalf("request %d: %d %s; that address before: %v", i, response.StatusCode, body, seen[body])
		}
		seen[body] = true
	}
	var cells admin.Page[api.Cell]
	r.GetAdminJSON("/exitvane/matrix", &cells)
	if len(cells.Items) != 1 || !cells.Items[0].Until.IsZero() {
		t.Errorf("the matrix: %+v", cells.Items)
	}
}
