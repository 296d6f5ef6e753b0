package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

func TestPythonFeedbackRecipesGetEveryPageAndEjectOnlyBannedExits(t *testing.T) {
	for _, client := range []string{"requests", "httpx"} {
		t.Run(client, func(t *testing.T) {
			runCaseAlone(t, testCase{exits: 6, config: twoUsers, policy: "cooldown 5m", run: func(s *fixture) {
				banned := s.exits[:2]
				s.site.Ban(forbidden, banned...)
				command := []string{s.findPython(client), "-B", getExamplePath("python/feedback_" + client + ".py")}
				var expected []string
				for range 120 {
					url := s.newPageURL("https", s.site)
					command, expected = append(command, url), append(expected, "200 "+url)
				}
				if actual := s.runProgram(command...); !slices.Equal(actual, expected) {
					s.Errorf("got %q", actual)
				}
				// Unreported, the banned exits would have refused a third of some 18 slots.
				if refused := countBlocks(s.site); refused == 0 || refused > 2*len(banned) {
					s.Errorf("the site refused %d requests", refused)
				}
				visits := s.site.Visits()
				for _, x := range s.exits {
					cell, tried := s.getCell(x), slices.ContainsFunc(visits, func(v mocknet.Visit) bool { return v.Exit == x })
					if charged := cell.Streak > 0; tried && (charged != slices.Contains(banned, x) || cell.TunnelOnly) {
						s.Errorf("banned: %t, but the matrix has %+v", slices.Contains(banned, x), cell)
					}
				}
			}})
		})
	}
}

func TestFeedbackRecipesPassOnTheQuotaThatASiteAnnounces(t *testing.T) {
	for name, fetch := range map[string]func(s *fixture, url string){
		"requests": func(s *fixture, url string) {
			s.runProgram(s.findPython("requests"), "-B", getExamplePath("python/feedback_requests.py"), url)
		},
		"Scrapy": func(s *fixture, url string) {
			s.runSpider(nil, "crawl_spider.py", url, withFeedback...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runCaseAlone(t, testCase{exits: 2, config: twoUsers, run: func(s *fixture) {
				s.setSiteHandler(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("RateLimit-Policy", `"pages";q=50;w=60`)
					w.Header().Set("RateLimit", `"pages";r=49;t=60`)
				})
				fetch(s, s.newPageURL("https", s.site))
				var limits admin.Page[api.Limit]
				if s.getAdminJSON("reports/limits", &limits); limits.Total != 1 || limits.Items[0].Count != 50 {
					s.Errorf("the limits are %+v", limits.Items)
				}
			}})
		})
	}
}

func TestPlaywrightHelperRefusesVersionsThatLeakTheProxysLogin(t *testing.T) {
	t.Parallel()
	node := need.FindProgram(t, "node")
	helper, err := os.ReadFile(getExamplePath("playwright/exitvane.mjs"))
	if err != nil {
		t.Fatal(err)
	}
	for version, refused := range map[string]bool{"1.9.2": true, "1.64.10": true, "1.65.0": false, "1.100.0": false, "2.0.0": false} {
		project := t.TempDir()
		if err := os.CopyFS(project, fstest.MapFS{
			"exitvane.mjs": {Data: helper},
			"node_modules/playwright-core/package.json": {Data: fmt.Appendf(nil, `{"version": %q}`, version)},
		}); err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command(node, filepath.Join(project, "exitvane.mjs")).CombinedOutput()
		if (err != nil) != refused || strings.Contains(string(out), "Playwright "+version+" responds to a site's own 401") != refused {
			t.Errorf("%s: %v\n%s", version, err, out)
		}
	}
}

func TestSiteThatAsksForALoginDoesNotGetTheProxys(t *testing.T) {
	runCaseAlone(t, testCase{exits: 2, config: twoUsers, run: func(s *fixture) {
		challenged, done := context.WithCancel(s.Context())
		defer done()
		s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/private":
				w.Header().Set("WWW-Authenticate", `Basic realm="shop"`)
				w.WriteHeader(http.StatusUnauthorized)
				done()
			case "/slow": // It keeps the page loading while the browser could respond.
				<-challenged.Done()
				time.Sleep(time.Second)
			default:
				fmt.Fprint(w, `<!DOCTYPE html><script>fetch("/private")</script><img src="/slow">`)
			}
		})
		s.visitInTwoContexts([]string{s.newPageURL("https", s.site)})
		visits := s.site.Visits()
		asked := slices.ContainsFunc(visits, func(v mocknet.Visit) bool { return v.URI == "/private" })
		told := slices.ContainsFunc(visits, func(v mocknet.Visit) bool { return v.Header.Get("Authorization") != "" })
		if !asked || told {
			s.Errorf("the site asked for a login: %t; it got one: %t", asked, told)
		}
	}})
}

func TestScriptAddsAndRemovesExitsAsTheManualShows(t *testing.T) {
	t.Parallel()
	exits, c := mocknettest.New(t).StartExits(3), harness.New(t)
	list := c.WriteFile("proxies.txt", mocknet.FormatList(exits[:2]...))
	c.Start(harness.FormatSite("", "exits proxies.txt"))
	if err := os.Rename(c.WriteFile("proxies.new", mocknet.FormatList(exits[1:]...)), list); err != nil {
		t.Fatal(err)
	}
	c.CallAdmin(http.MethodPost, "/exitvane/sources/refresh", "")
	for i, status := range []int{http.StatusNotFound, http.StatusOK, http.StatusOK} {
		if actual := c.CallAdmin(http.MethodGet, "/exitvane/exits/"+string(exits[i].ID()), ""); actual.Status != status {
			t.Errorf("exit %d: %d %s", i, actual.Status, actual.Body)
		}
	}
}
