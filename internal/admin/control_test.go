package admin_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func (s *server) assertEffect(route string, changed bool, mention string) {
	s.t.Helper()
	if effect := requestJSON[admin.Effect](s, "POST", route); effect.Changed != changed || !strings.Contains(effect.Text, mention) {
		s.t.Errorf("%s gives %+v; expected changed %v, with %q", route, effect, changed, mention)
	}
}

func TestControlsReportTheirEffect(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		s.assertEffect("exits/"+good+"/release", false, "has no cooldown to end")
		s.assertEffect("exits/"+good+"/enable", false, "was not disabled")
		s.assertEffect("exits/"+good+"/disable", true, "is disabled")
		s.assertEffect("exits/"+good+"/disable", false, "already")
		s.assertEffect("exits/"+good+"/release", false, "until it is enabled")
		s.assertEffect("exits/"+good+"/enable", true, "is enabled")
		s.assertEffect("exits/"+dead+"/release", true, "which ended its cooldown on all origins.")

		s.assertEffect("origins/"+shop+"/resume", false, "was not paused")
		s.assertEffect("origins/"+shop+"/pause?for=1h", true, "paused for 1 h")
		s.assertEffect("origins/"+shop+"/release", true, "stays paused")
		s.assertEffect("origins/"+shop+"/release", false, "has no cooldown to end")
		s.assertEffect("origins/"+shop+"/resume", true, "is resumed")

		pin := requestJSON[api.Session](s, "GET", "sessions/cart").Exit
		s.assertEffect("sessions/cart/restore", false, "neither demoted nor held")
		s.assertEffect("sessions/cart/repin", true, "from "+string(pin)+" to ")
	})
}

func TestHostAndPortResolveToAUniqueExit(t *testing.T) {
	login := func(host, user string) exit.Exit {
		return exit.Exit{Scheme: exit.HTTP, Host: host, Port: 8080, User: user, Password: password}
	}
	sole, bare := login("sole.example", "a"), admintest.NewExitRange("198.51.100.1", 1, 0)[0]
	exits := []exit.Exit{sole, login("twin.example", "a"), login("twin.example", "b"), bare, login(bare.Host, "a")}
	runWithServer(t, engine.Pool{}, exits, func(s *server) {
		s.Crawl(shop, 50, 0, admintest.RespondWith(200))
		assertEqual(s, "the pair found", listItems[api.Cell](s, "matrix?exit=sole.example:8080")[0].Exit, sole.ID())
		s.assertEffect("exits/sole.example:8080/disable", true, string(sole.ID()))
		s.assertEffect("exits/"+good+"/disable", true, good+" is")
		s.assertError("POST", "exits/twin.example:8080/disable", "", 400, "2 exits at twin.example:8080 differ in their logins")
		s.assertError("DELETE", "matrix?exit=twin.example:8080", "", 400, "twin.example:8080~")
		s.assertError("POST", "exits/sole.example:80/disable", "", 404, "sole.example:80")
		var disabled []exit.ID
		for _, x := range listItems[admin.Exit](s, "exits?state=disabled") {
			disabled = append(disabled, x.ID)
		}
		assertEqual(s, "only those two are disabled", slices.Equal(disabled, []exit.ID{bare.ID(), sole.ID()}), true)
	})
}

func TestReleaseKeepsALearnedQuotaUntilItIsForgotten(t *testing.T) {
	runWithServer(t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 30, 0), func(s *server) {
		requestTimes, bannedUntil := map[exit.ID][]time.Time{}, map[exit.ID]time.Time{}
		s.Crawl(shop, 20_000, 20*time.Millisecond, func(x *exit.Exit) outcome.Outcome {
			id := x.ID()
			requestTimes[id] = append(slices.DeleteFunc(requestTimes[id], func(at time.Time) bool { return time.Since(at) > 10*time.Second }), time.Now())
			if len(requestTimes[id]) > 12 {
				bannedUntil[id] = time.Now().Add(time.Minute)
			}
			if time.Now().Before(bannedUntil[id]) {
				return admintest.RespondWith(403)(x)
			}
			return admintest.RespondWith(200)(x)
		})
		assertEqual(s, "the limit's source", string(listItems[api.Limit](s, "reports/limits")[0].Source), "learned")
		released := requestJSON[admin.ControlledOrigin](s, "POST", "origins/"+shop+"/release")
		assertEqual(s, released.Text+" keeps the limit", released.Limit != nil && strings.Contains(released.Text, "limit stays"), true)
		forgotten := requestJSON[admin.ControlledOrigin](s, "DELETE", "origins/"+shop+"/limit")
		assertEqual(s, "the limit is forgotten", forgotten.Changed && forgotten.Limit == nil, true)
		assertEqual(s, "a second call changes something", requestJSON[admin.Effect](s, "DELETE", "origins/"+shop+"/limit").Changed, false)
	})
}
