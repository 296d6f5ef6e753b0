package integration_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// serveShop makes the first site a shop whose login holds only at the address
// where it was made. Its pages load two images from the other site.
func (s *fixture) serveShop() {
	tracker := s.other.Host
	s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
		// Each page takes a new tunnel, so that only the pin keeps the address.
		w.Header().Set("Connection", "close")
		address := mocknet.GetVisit(r).Egress.String()
		switch login, err := r.Cookie("login"); {
		case r.URL.Path == "/login":
			http.SetCookie(w, &http.Cookie{Name: "login", Value: address, Secure: true, HttpOnly: true})
		case err != nil || login.Value != address:
			mocknet.HTML(http.StatusUnauthorized, "<title>logged out</title>").ServeHTTP(w, r)
			return
		}
		mocknet.HTML(http.StatusOK, fmt.Sprintf(`<title>%s</title><link rel=icon href="data:,">`+
			`<img src="https://%[2]s/a%[3]s"><img src="https://%[2]s/b%[3]s">`, address, tracker, r.URL.Path)).ServeHTTP(w, r)
	})
}

// visitInTwoContexts has two browser contexts visit URLs, and returns "STATUS ACTION TITLE" for each, by session.
func (s *fixture) visitInTwoContexts(urls []string) map[string][]string {
	pages := map[string][]string{}
	for _, line := range s.runPlaywright("visit.mjs", urls...) {
		session, page, _ := strings.Cut(line, " ")
		pages[session] = append(pages[session], strings.TrimSpace(page))
	}
	if len(pages["alice"]) != len(urls) || len(pages["bob"]) != len(urls) {
		s.Fatalf("expected %d pages for each of two sessions, got %q", len(urls), pages)
	}
	return pages
}

func TestTwoBrowserContextsKeepTheirLoginsBesideAThirdPartyThatRefusesThem(t *testing.T) {
	for name, config := range map[string]string{"tunnels": "", "inspect": "inspect\ntrust {ca}"} {
		t.Run(name, func(t *testing.T) {
			// With the default min_hold, no block at all could move so young a pin.
			runCaseAlone(t, testCase{exits: 6, config: "require_session\n" + config, policy: "min_hold 0s", run: func(s *fixture) {
				s.serveShop()
				s.other.StartOutage(forbidden)
				urls := []string{"https://" + s.site.Host + "/login"}
				for range 20 {
					urls = append(urls, s.newPageURL("https", s.site))
				}
				pages := s.visitInTwoContexts(urls)
				for session, actual := range pages {
					if len(countValues(actual)) != 1 || !strings.HasPrefix(actual[0], "200 KEEP ") {
						t.Errorf("%s did not stay logged in at one address: %q", session, actual)
					}
				}
				if pages["alice"][0] == pages["bob"][0] {
					t.Errorf("both contexts got %s", pages["alice"][0])
				}
				if n := countBlocks(s.other); n < 4*len(urls) {
					t.Errorf("the third party refused %d requests, expected %d", n, 4*len(urls))
				}
				var tracker api.Origin
				if s.getAdminJSON("origins/"+s.other.Host, &tracker); tracker.LastHour.Blocked > 0 != (config != "") {
					t.Errorf("exitvane saw %d of the refusals", tracker.LastHour.Blocked)
				}
			}})
		})
	}
}

func TestPlaywrightHelperMovesABlockedSession(t *testing.T) {
	runCaseAlone(t, testCase{exits: 4, config: twoUsers, policy: "min_hold 0s", run: func(s *fixture) {
		var pins []*mocknet.Exit
		for _, session := range []string{"alice", "bob"} {
			pins = append(pins, s.findExit(s.get("ann-session-"+session+":ann-pass", s.newPageURL("https", s.site))))
		}
		s.site.Ban(mocknet.HTML(http.StatusForbidden, "<title>denied</title>"), pins[0])
		var urls []string
		for range 4 {
			urls = append(urls, s.newPageURL("https", s.site))
		}
		pages, good := s.visitInTwoContexts(urls), "200 KEEP"
		if expected := []string{"403 RETRY_SAME denied", "403 REPIN denied", good, good}; !slices.Equal(pages["alice"], expected) {
			t.Errorf("alice got %q, expected %q", pages["alice"], expected)
		}
		if countValues(pages["bob"])[good] != len(urls) || s.findPinnedExit("ann-session-bob:ann-pass") != pins[1] {
			t.Errorf("bob was disturbed: %q", pages["bob"])
		}
	}})
}
