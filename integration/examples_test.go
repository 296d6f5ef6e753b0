package integration_test

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"testing"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// newRecipeCase is a test case in which a program fetches a page three times as alice and as bob.
func newRecipeCase(name, config string, run func(s *fixture, url string) []string) testCase {
	return testCase{name: name, exits: 4, config: config, run: func(s *fixture) {
		// A client that kept its tunnel would keep its exit without naming a session.
		s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Connection", "close")
			mocknet.Echo.ServeHTTP(w, r)
		})
		for _, scheme := range []string{"http", "https"} {
			actual := run(s, s.newPageURL(scheme, s.site))
			var expected []string
			for _, session := range []string{"alice", "bob"} {
				var view api.Session
				s.getAdminJSON("sessions/"+session, &view)
				i := slices.IndexFunc(s.exits, func(x *mocknet.Exit) bool { return x.ID() == view.Exit })
				expected = append(expected, slices.Repeat([]string{fmt.Sprint(session, " ", s.exits[i].Egress)}, 3)...)
			}
			if slices.Sort(actual); !slices.Equal(actual, expected) {
				s.Errorf("over %s, expected %q, got %q", scheme, expected, actual)
			}
		}
	}}
}

func TestEachRecipeKeepsItsSessionsOnTheirPins(t *testing.T) {
	for _, tc := range []testCase{
		newRecipeCase("curl", "", func(s *fixture, url string) []string {
			need.FindProgram(s, "curl")
			return s.runProgram(need.FindProgram(s, "sh"), getExamplePath("curl/session.sh"), url)
		}),
		newRecipeCase("requests", "", func(s *fixture, url string) []string {
			return s.runProgram(s.findPython("requests"), getExamplePath("python/session_requests.py"), url)
		}),
		newRecipeCase("httpx", "", func(s *fixture, url string) []string {
			return s.runProgram(s.findPython("httpx"), getExamplePath("python/session_httpx.py"), url)
		}),
		newRecipeCase("Scrapy", "", func(s *fixture, url string) []string { return s.runSpider(nil, "session_spider.py", url) }),
		newRecipeCase("Playwright", "require_session", func(s *fixture, url string) []string { return s.runPlaywright("session.mjs", url) }),
		newRecipeCase("Go", "", func(s *fixture, url string) []string {
			if runtime.GOOS != "linux" {
				s.Skip("only on Linux does a Go program take its roots from SSL_CERT_FILE")
			}
			return s.runProgram("go", "run", getExamplePath("go"), url)
		}),
	} {
		t.Run(tc.name, func(t *testing.T) { runCaseAlone(t, tc) })
	}
}
