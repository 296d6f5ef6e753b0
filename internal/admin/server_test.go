package admin_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

const (
	shop, news, blog = "shop.example", "news.example", "blog.example"
	// shop blocks the four exits of badRange, and every site blocks blockedEverywhere.
	badRange                = "203.0.113.0/24"
	blockedEverywhere, dead = "192.0.2.1:8080", "100.64.0.1:8080"
	good, password          = "198.51.100.1:8080", "hunter2"
)

var withLogin = exit.Exit{Scheme: exit.SOCKS5, Host: "2001:db8::1", Port: 1080, User: "buyer", Password: password, Country: "de", Cohort: "may"}

// server is the routes over a real engine, in fake time.
type server struct {
	*admintest.World
	t   *testing.T
	api *admin.API
}

func runWithServer(t *testing.T, pool engine.Pool, exits []exit.Exit, test func(*server)) {
	t.Helper()
	getSpec(t)
	synctest.Test(t, func(t *testing.T) {
		w := admintest.New(t, pool, exits)
		test(&server{w, t, admin.New(w.Backend)})
	})
}

func runWithoutExits(t *testing.T, test func(*server)) { runWithServer(t, engine.Pool{}, nil, test) }

// runAfterTraffic runs a test after twenty minutes of traffic through 15 exits to three sites.
func runAfterTraffic(t *testing.T, test func(*server)) {
	exits := slices.Concat(admintest.NewExitRange("203.0.113.1", 4, 64500), admintest.NewExitRange("198.51.100.1", 8, 64501),
		admintest.NewExitRange("192.0.2.1", 1, 0), admintest.NewExitRange("100.64.0.1", 1, 0), []exit.Exit{withLogin})
	runWithServer(t, engine.Pool{PricePerGB: 5}, exits, func(s *server) {
		for range 400 {
			s.Crawl(shop, 2, time.Second/2, withDeadExit(admintest.BlockExits("203.0.113.", blockedEverywhere)))
			s.Crawl(news, 1, time.Second, withDeadExit(admintest.BlockExits(blockedEverywhere)))
			s.Crawl(blog, 1, time.Second, withDeadExit(admintest.BlockExits(blockedEverywhere)))
		}
		s.Check = outcome.CheckResult{Health: outcome.Unreachable, Detail: "connection refused"}
		s.requireOK("POST", "exits/"+dead+"/probe")
		s.Check = outcome.CheckResult{}
		s.sendSessionRequest("", "cart", admintest.RespondWith(200))
		test(s)
	})
}

func withDeadExit(site admintest.Site) admintest.Site {
	return func(x *exit.Exit) outcome.Outcome {
		if x.ID() == dead {
			return outcome.Outcome{Kind: outcome.ExitUnreachable, Detail: "connection refused"}
		}
		return site(x)
	}
}

func runWithFourExits(t *testing.T, test func(*server)) {
	runWithServer(t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 4, 0), test)
}

func (s *server) sendSessionRequest(user, session string, site admintest.Site) {
	r := s.Request(shop)
	r.User, r.Session, r.HasCredentials = user, session, true
	_ = s.Send(r, site)
}

func (s *server) sendRequest(method, route, body string) *httptest.ResponseRecorder {
	s.t.Helper()
	r, response := httptest.NewRequest(method, admin.Prefix+route, strings.NewReader(body)), httptest.NewRecorder()
	if body != "" {
		r.Header.Set("Content-Type", "application/json")
	}
	s.api.ServeHTTP(response, r)
	assertMatchesSpec(s.t, r, response)
	if strings.Contains(response.Body.String(), password) {
		s.t.Fatalf("%s %s shows a password: %s", method, route, response.Body)
	}
	return response
}

func (s *server) requireOK(method, route string) string {
	s.t.Helper()
	response := s.sendRequest(method, route, "")
	if response.Code != http.StatusOK {
		s.t.Fatalf("%s %s: %d %s", method, route, response.Code, response.Body)
	}
	return response.Body.String()
}

func (s *server) assertError(method, route, body string, status int, mention string) {
	s.t.Helper()
	if response := s.sendRequest(method, route, body); response.Code != status || !strings.Contains(response.Body.String(), mention) {
		s.t.Errorf("%s %s: %d %s, expected %d with %q", method, route, response.Code, response.Body, status, mention)
	}
}

func requestJSON[T any](s *server, method, route string) (response T) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.requireOK(method, route)), &response); err != nil {
		s.t.Fatal(err)
	}
	return response
}

func listItems[T any](s *server, route string) []T {
	s.t.Helper()
	return requestJSON[admin.Page[T]](s, "GET", route).Items
}

func assertEqual[T comparable](s *server, what string, got, expected T) {
	s.t.Helper()
	if got != expected {
		s.t.Errorf("%s is %+v, expected %+v", what, got, expected)
	}
}
