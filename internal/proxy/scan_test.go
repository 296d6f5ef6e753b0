package proxy

import (
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestBlockUnlessFindsItsTextAtTheEndOfALongPage(t *testing.T) {
	fx := newParallelFixture(t)
	fx.config.Blocks.BlockUnless = []blockrule.Rule{{Body: "Add to cart"}}
	filler := strings.Repeat("<p>shoes", 50_000)
	fx.AddSite("shop.test", mocknet.HTML(http.StatusOK, filler+"Add to cart")).BanIf(mocknet.HTML(http.StatusOK, filler), matchFirstExit())
	fx.startProxy(fx.StartExits(2)...)
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, filler+"Add to cart")
	fx.waitUntil("the room for pages is given back", func() bool { return fx.shared.scanBudget.TryAcquire(maxScanBytes) })

	// With no room left the page cannot be judged, and still arrives whole.
	fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, filler)
}

func TestErrorOfAProviderThatTerminatesTLSIsRecognised(t *testing.T) {
	for name, own := range map[string]http.Handler{
		"Bright Data": mocknet.Status(http.StatusPaymentRequired, "Proxy-Status", `brd.superproxy.io; received-status=402; details="policy_20140: no"`),
		"Webshare":    mocknet.Status(http.StatusBadGateway, "X-Webshare-Reason", "target_connect_failed"),
	} {
		t.Run(name, func(t *testing.T) {
			fx := newInspectingFixture(t)
			fx.AddSite("shop.test", mocknet.Page).BanIf(own, matchFirstExit())
			fx.startProxy(fx.StartExits(2)...)
			fx.expectResponse(fx.getURL("https://shop.test/"), http.StatusOK, "Welcome")
			fx.expectNoExitEjected()
		})
	}
}

func (fx *fixture) expectNoExitEjected() {
	fx.t.Helper()
	for x := range fx.engine.Exits() {
		if x.State == api.ExitStateEjected {
			fx.t.Errorf("%s is ejected for all origins: %s", x.ID, x.Reason)
		}
	}
}

func TestAProvidersLimitOnOneSiteLeavesTheOthersAlone(t *testing.T) {
	for _, request := range []string{"GET http://busy.test/", "CONNECT busy.test:443"} {
		fx := newFixture(t)
		fx.AddSite("shop.test", mocknet.Page)
		x := fx.StartExit(mocknet.ExitConfig{})
		x.SetFault(mocknet.RespondWith(http.StatusTooManyRequests, "", "X-Brd-Err-Code", "policy_20220", "Retry-After", "60").ForHosts("busy.test"))
		fx.startProxy(x)
		for range 2 {
			if r := fx.dialProxy(request + " HTTP/1.1\r\nHost: busy.test\r\n\r\n").readResponse(); r.StatusCode != http.StatusServiceUnavailable || r.Header.Get("Retry-After") == "" {
				t.Errorf("%s: got %d %q", request, r.StatusCode, r.body)
			}
		}
		if tried := len(x.ReceivedRequests()); tried != 1 {
			t.Errorf("%s: the provider was asked %d times within its Retry-After", request, tried)
		}
		fx.expectResponse(fx.getURL("http://shop.test/"), http.StatusOK, "Welcome")
	}
}
