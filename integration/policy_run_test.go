package integration_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// expectStickyWindows checks that the exit changes after every length requests, and only then.
func (s *fixture) expectStickyWindows(exits []*mocknet.Exit, length int) {
	s.Helper()
	var runs []int
	for i, x := range exits {
		if i == 0 || x != exits[i-1] {
			runs = append(runs, 0)
		}
		runs[len(runs)-1]++
	}
	if !slices.Equal(runs, slices.Repeat([]int{length}, len(exits)/length)) {
		s.Fatalf("expected runs of %d requests, got %v", length, runs)
	}
}

// fetchAlternately asks the two sites in turn, n times each.
func (s *fixture) fetchAlternately(login string, n int) (first, second, both []*mocknet.Exit) {
	s.Helper()
	for range n {
		a, b := s.findExit(s.get(login, s.newPageURL("http", s.site))), s.findExit(s.get(login, s.newPageURL("http", s.other)))
		first, second, both = append(first, a), append(second, b), append(both, a, b)
	}
	return first, second, both
}

// expectMoveAfter browses until the exit changes, which must not be before age.
func (s *fixture) expectMoveAfter(login string, age time.Duration) {
	s.Helper()
	began := time.Now()
	first := s.findExit(s.get(login, s.newPageURL("http", s.site)))
	harness.WaitUntil(s, "the exit to change", func() bool { return s.findExit(s.get(login, s.newPageURL("http", s.site))) != first })
	if took := time.Since(began); took < age {
		s.Fatalf("the exit changed after %s, expected %s", took, age)
	}
}

func TestStickyWindowsEndAtTheirLimits(t *testing.T) {
	runCases(t,
		testCase{name: "each request has another exit by default", exits: 4, run: func(s *fixture) {
			s.expectStickyWindows(s.findExits(s.fetchPages("", s.site, 12)), 1)
		}},
		testCase{name: "max_session_requests", exits: 4, policy: "max_session_requests 3", run: func(s *fixture) {
			s.expectStickyWindows(s.findExits(s.fetchPages("", s.site, 18)), 3)
		}},
		testCase{name: "a tunnel is one request", exits: 4, policy: "max_session_requests 2", run: func(s *fixture) {
			var exits []*mocknet.Exit
			for range 8 {
				exits = append(exits, s.findExit(s.get("", s.newPageURL("https", s.site))))
			}
			s.expectStickyWindows(exits, 2)
		}},
		testCase{name: "max_session_age", exits: 4, policy: "max_session_requests unlimited\nmax_session_age 700ms", run: func(s *fixture) {
			s.expectMoveAfter("", 700*time.Millisecond)
		}},
		testCase{name: "max_session_bytes", exits: 4, policy: "max_session_requests unlimited\nmax_session_bytes 100KB", run: func(s *fixture) {
			s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, mocknet.GetVisit(r).Egress, strings.Repeat(" ", 40_000))
			})
			s.expectStickyWindows(s.findExits(s.fetchPages("", s.site, 12)), 3)
		}},
		testCase{name: "a run spans origins by default", exits: 4, policy: "max_session_requests 4", run: func(s *fixture) {
			_, _, both := s.fetchAlternately("", 8)
			s.expectStickyWindows(both, 4)
		}},
		testCase{name: "sticky_by_host", exits: 4, policy: "max_session_requests 3\nsticky_by_host on", run: func(s *fixture) {
			first, second, _ := s.fetchAlternately("", 9)
			s.expectStickyWindows(first, 3)
			s.expectStickyWindows(second, 3)
		}},
		testCase{name: "a block ends a run", exits: 4, policy: "max_session_requests 100", run: func(s *fixture) {
			first := s.findExit(s.get("", s.newPageURL("http", s.site)))
			s.site.Ban(forbidden, first)
			s.expectStickyWindows(s.findExits(s.fetchPages("", s.site, 10)), 10)
			if n := countBlocks(s.site); n != 1 {
				s.Fatalf("the banned exit was tried %d times", n)
			}
		}},
	)
}
