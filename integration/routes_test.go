package integration_test

import (
	"net/http"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

func TestAnOriginsPoolTakesAllItsTraffic(t *testing.T) {
	runCaseAlone(t, testCase{
		exits:  6,
		global: "pool cheap {\nexit {exit0}\nexit {exit1}\n}\npool paid {\nexit {exit2}\n}\npool assets {\nexit {exit3}\nexit {exit4}\nexit {exit5}\n}",
		config: "pool cheap paid\norigin {other} *.{other} {\npool assets\n}\nbasic_auth ann a {\npool cheap\n}\nbasic_auth bob b",
		run: func(s *fixture) {
			images := s.world.AddSite("img."+s.other.Host, nil)
			for _, login := range []string{"ann:a", "bob-pool-paid:b", "bob-slot-1:b"} {
				for x := range countValues(s.findExits(s.fetchPages(login, images, 6))) {
					if x != s.exits[3] && x != s.exits[4] && x != s.exits[5] {
						s.Errorf("%s reached the routed origin by %s", login, x.ID())
					}
				}
			}
			const session = "bob-session-cart-pool-paid:b"
			var shop, assets []*mocknet.Exit
			for _, site := range []*mocknet.Site{s.other, images, s.other, images} {
				shop = append(shop, s.findExit(s.get(session, s.newPageURL("https", s.site))))
				assets = append(assets, s.findExit(s.get(session, s.newPageURL("http", site))))
			}
			if countValues(shop)[s.exits[2]] != 4 || len(countValues(assets)) != 1 || assets[0] == s.exits[2] {
				s.Errorf("a session used %v for the shop and %v for the routed origin", countValues(shop), countValues(assets))
			}
			s.expectStatus(s.get("bob-pool-assets:b", s.newPageURL("http", s.site)), http.StatusBadRequest, "not offered")
		},
	})
}

func TestAUserSpendsOnlyThePoolsOfTheirBlock(t *testing.T) {
	runCaseAlone(t, testCase{
		exits:  3,
		global: "pool cheap {\nexit {exit0}\nfallback paid\n}\npool paid {\nexit {exit1}\n}\npool own {\nexit {exit2}\n}",
		config: "pool own cheap paid\nbasic_auth ann a {\npool cheap\n}\nbasic_auth bob b",
		run: func(s *fixture) {
			for login, expected := range map[string]int{"ann:a": 0, "bob:b": 2, "bob-pool-paid:b": 1} {
				if actual := s.findExit(s.get(login, s.newPageURL("http", s.site))); actual != s.exits[expected] {
					s.Errorf("%s left by %s", login, actual.ID())
				}
			}
			s.expectStatus(s.get("ann-pool-paid:a", s.newPageURL("http", s.site)), http.StatusForbidden, "only: cheap")
			s.expectStatus(s.get("ann:a", s.newPageURL("http", s.site), "Exitvane-Pool", "paid"), http.StatusForbidden)
			s.exits[0].Kill()
			for _, login := range []string{"ann:a", "ann:a", "ann-session-x:a"} {
				s.expectStatus(s.get(login, s.newPageURL("http", s.site)), http.StatusServiceUnavailable)
			}
		},
	})
}

func TestServeAndCheckTrustTheRootsThatTheyAreGiven(t *testing.T) {
	t.Parallel()
	world := mocknettest.New(t)
	world.AddSite("shop.test", nil)
	x := world.StartExit(mocknet.ExitConfig{Scheme: "https"})
	list, roots := mocknettest.WriteListFile(t, x), mocknettest.WriteCAFile(t, world)
	c := harness.New(t)
	check := []string{"exitvane", "check", "--exits", list, "--url", "https://shop.test/"}
	if without, with := c.Run(check...), c.Run(append(check, "--trust", roots)...); without.Status != 2 || with.Status != 0 {
		t.Errorf("check gave %+v without --trust, and %+v with it", without, with)
	}
	expectTexts(t, "a file that is no PEM", c.Run(append(check, "--trust", list)...).Stderr, "holds no certificate")
	c.Launch("curl", "exitvane", "serve", "--exits", list, "--listen", c.Addr, "--admin", "off", "--trust", roots)
	expectResponse(t, "serve", c.Get("", "http://shop.test/"), http.StatusOK, x.Egress.String())
}
