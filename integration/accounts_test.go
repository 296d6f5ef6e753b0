package integration_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// A shopFixture is 20 accounts at a shop, and a provider that lists 24 exits at a URL.
type shopFixture struct {
	*harness.Caddy
	t     *testing.T
	shop  *mocknet.Site
	exits []*mocknet.Exit
	// list is nil while the provider's URL is down.
	list atomic.Pointer[string]
}

// newShopFixture gives the pool a fallback, which a session that is cut off from its exit must not take.
func newShopFixture(t *testing.T, policy string) *shopFixture {
	t.Parallel()
	world := mocknettest.New(t)
	s := &shopFixture{t: t, shop: world.AddSite("shop.test", nil), exits: world.StartExits(24)}
	s.setPages("old")
	seller := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if list := s.list.Load(); list != nil {
			_, _ = io.WriteString(w, *list)
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	t.Cleanup(seller.Close)
	s.Caddy = harness.Start(t, harness.FormatSite("pool spare {\nexit "+world.StartExits(1)[0].URL()+"\n}",
		fmt.Sprintf("exits %s/list\nfallback spare\npolicy {\n%s\n}", seller.URL, policy)))
	return s
}

func (s *shopFixture) setPages(password string) {
	var list strings.Builder
	for _, x := range s.exits {
		fmt.Fprintf(&list, "%s:buyer:%s\n", x.Addr(), password)
	}
	s.list.Store(new(list.String()))
}

func (s *shopFixture) refreshList() {
	s.t.Helper()
	expectResponse(s.t, "refreshing the list", s.CallAdmin(http.MethodPost, "/exitvane/sources/refresh", ""), http.StatusOK)
}

// visitWithAllAccounts has each account fetch a page. It gives the address that the shop saw, or "" for any other response.
func (s *shopFixture) visitWithAllAccounts() []string {
	addresses := make([]string, 20)
	for i := range addresses {
		if response := s.Get(fmt.Sprint("session-account", i), fmt.Sprint("http://shop.test/", i)); response.Status == http.StatusOK {
			addresses[i] = response.Body
		}
	}
	return addresses
}

func (s *shopFixture) logIn() []string {
	s.t.Helper()
	addresses := s.visitWithAllAccounts()
	if seen := countValues(addresses); len(seen) != len(addresses) || seen[""] > 0 {
		s.t.Fatalf("expected an address for each account, got %q", addresses)
	}
	return addresses
}

func (s *shopFixture) expectAddresses(when string, expected []string) {
	s.t.Helper()
	if actual := s.visitWithAllAccounts(); !slices.Equal(actual, expected) {
		s.t.Fatalf("%s the shop saw\n%q, expected\n%q", when, actual, expected)
	}
}

func TestSessionsKeepTheirAddressesThroughANewPassword(t *testing.T) {
	s := newShopFixture(t, "")
	addresses := s.logIn()

	// The old password stops working before the list has the new one.
	for _, x := range s.exits {
		x.SetFault(mocknet.DenyLogin)
	}
	s.expectAddresses("with the old password", make([]string, len(addresses)))
	for _, x := range s.exits {
		x.SetFault(mocknet.Healthy)
	}
	s.setPages("new")
	s.refreshList()
	s.expectAddresses("with the new password", addresses)
	for _, visit := range s.shop.Visits()[len(addresses):] {
		if sent := visit.Exit.ReceivedRequests(); sent[len(sent)-1].Password != "new" {
			t.Errorf("%s still gets the old password", visit.Exit.Addr())
		}
	}

	s.Kill()
	s.setPages("newer")
	s.Restart()
	s.expectAddresses("after a change while the server was down", addresses)
}

func TestSessionsKeepTheirAddressesThroughARestartWithTheListDown(t *testing.T) {
	s := newShopFixture(t, "")
	addresses := s.logIn()
	s.list.Store(nil)
	s.Restart()
	s.expectAddresses("with the list down", make([]string, len(addresses)))
	expectResponse(t, "a session", s.Get("session-account0", "http://shop.test/"), http.StatusServiceUnavailable, "has not been read since the start")
	expectResponse(t, "rotating traffic", s.Get("", "http://shop.test/"), http.StatusOK)
	s.setPages("old")
	s.refreshList()
	s.expectAddresses("with the list back", addresses)
}

func TestFourBannedSessionsGetTheFourFreeExits(t *testing.T) {
	s := newShopFixture(t, "min_hold 0")
	before := s.logIn()
	const bans = 4
	s.shop.BanIf(forbidden, func(v mocknet.Visit) bool { return slices.Contains(before[:bans], v.Egress.String()) })
	harness.WaitUntil(t, "every account to get its page", func() bool { return !slices.Contains(s.visitWithAllAccounts(), "") })
	after := s.logIn()
	if all := countValues(slices.Concat(before, after)); len(all) != len(s.exits) || !slices.Equal(before[bans:], after[bans:]) {
		t.Errorf("the accounts had\n%q, and now have\n%q", before, after)
	}
}

func TestASessionLeavesTheOnlyExitThatRefusesItsLogin(t *testing.T) {
	s := newShopFixture(t, "")
	first := s.Get("session-ann", "http://shop.test/").Body
	s.shop.Visits()[0].Exit.SetFault(mocknet.DenyLogin)
	moved := s.Get("session-ann", "http://shop.test/")
	if moved.Status != http.StatusOK || moved.Body == first || moved.Header.Get("Exitvane-Action") != "REPIN" {
		t.Errorf("after %s, and with no other traffic, it got %+v", first, moved)
	}
}
