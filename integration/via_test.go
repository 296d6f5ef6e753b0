package integration_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// startWithFrontProxy runs a proxy that reaches the exits in list through front, with more lines for its handler.
func startWithFrontProxy(s *fixture, front, list, handlerLines string) {
	c := harness.New(s)
	c.Start(harness.FormatSite("", fmt.Sprintf("exits %s {\nvia %s\n}\n%s", c.WriteFile("proxies.txt", list), front, handlerLines)))
	s.proxy, s.admin = c.Addr, c.AdminAddr
}

func newFrontProxyFixture(t *testing.T) *fixture {
	world := mocknettest.New(t)
	return &fixture{T: t, world: world, exits: world.StartExits(4), site: world.AddSite("shop.test", nil)}
}

func listExitViews(s *fixture) []api.Exit {
	var page admin.Page[api.Exit]
	s.getAdminJSON("exits", &page)
	return page.Items
}

func TestExitsAreReachedThroughAFrontProxyAndADeadOneIsStillEjected(t *testing.T) {
	t.Parallel()
	for name, startFront := range map[string]func(*fixture) string{"squid": func(s *fixture) string { return s.startSquid("") }, "microsocks": (*fixture).startMicrosocks} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFrontProxyFixture(t)
			dead := fmt.Sprint("127.0.0.1:", harness.FreePort(t))
			startWithFrontProxy(s, startFront(s), mocknet.FormatList(s.exits...)+"\n"+dead, "")
			for _, scheme := range []string{"http", "https"} {
				for range 10 {
					s.findExit(s.get("", s.newPageURL(scheme, s.site)))
				}
			}
			harness.WaitUntil(t, "the dead exit to be ejected", func() bool {
				var view api.Exit
				s.getAdminJSON("exits/"+dead, &view)
				return view.State == api.ExitStateEjected && strings.Contains(view.Reason+view.Fault, "front proxy cannot reach")
			})
		})
	}
}

func TestFrontProxysFailureIsChargedToNoExitAndLosesNoRequestThatHasAnotherRoute(t *testing.T) {
	t.Parallel()
	for name, startFront := range map[string]func(*fixture) string{
		"dead":           func(s *fixture) string { return fmt.Sprint("127.0.0.1:", harness.FreePort(s)) },
		"wrong password": func(s *fixture) string { return strings.Replace(s.startSquid(""), upstreamPassword, "wrong", 1) },
		"port denied":    func(s *fixture) string { return s.startSquid("http_access deny CONNECT") },
		"silent": func(s *fixture) string {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			s.expectNoError(err)
			s.Cleanup(func() { listener.Close() })
			return listener.Addr().String()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFrontProxyFixture(t)
			direct := s.exits[0]
			startWithFrontProxy(s, startFront(s), mocknet.FormatList(s.exits[1:]...), "exit "+direct.URL()+"\npolicy {\nconnect_timeout 2s\n}")
			for range 6 {
				if x := s.findExit(s.sendRequest(s.newClient(""), http.MethodPost, s.newPageURL("http", s.site), "order")); x != direct {
					t.Fatalf("a request left by %s, which is behind the failing front proxy", x.ID())
				}
			}
			for _, view := range listExitViews(s) {
				if view.State == api.ExitStateEjected || view.Bad > 0 {
					t.Errorf("an exit was charged: %+v", view)
				}
			}
			s.expectStatus(s.sendRequest(harness.Direct, http.MethodPost, "http://"+s.admin+"/exitvane/exits/"+string(direct.ID())+"/disable", ""), http.StatusOK)
			if response := s.get("", s.newPageURL("http", s.site)); response.Status < 500 || !strings.Contains(response.Body, "front proxy") {
				t.Errorf("with no other route the response is %d %s, expected an error that names the front proxy", response.Status, response.Body)
			}
		})
	}
}
