package integration_test

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/mocknet"
)

const catalogPages = 500

// withFeedback are the settings that examples/README.md gives, with enough retries that no page is lost by chance.
var withFeedback = []string{
	"-s", `DOWNLOADER_MIDDLEWARES={"exitvane_feedback.FeedbackMiddleware": 740}`,
	"-s", "RETRY_HTTP_CODES=403,429,502,503,504",
	"-s", "RETRY_TIMES=10",
}

// serveCatalog makes the first site a catalog that refuses some exits.
// Each page links to many, so that one lost page hides no other.
func (s *fixture) serveCatalog(banned []*mocknet.Exit) {
	s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		n, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/item/")) // The front page is 0.
		for i := 1; i <= 20; i++ {
			fmt.Fprintf(w, `<a href="/item/%d">item</a>`, (n*7+i)%(catalogPages-1)+1)
		}
	})
	s.site.Ban(forbidden, banned...)
}

// crawlCatalog returns how many pages Scrapy got.
func (s *fixture) crawlCatalog(env []string, options ...string) int {
	items := s.runSpider(env, "crawl_spider.py", "https://"+s.site.Host+"/", append(options, "-o", "-:jsonlines")...)
	pages := len(countValues(items))
	s.Logf("%d of %d pages; the site refused %d of %d requests", pages, catalogPages, countBlocks(s.site), len(s.site.Visits()))
	return pages
}

func TestScrapyWithoutRetriesGetsNearlyEveryPageUnderInspect(t *testing.T) {
	// The crawl depends on its first request, which precedes all evidence and may try each of the 10 banned exits.
	runCaseAlone(t, testCase{exits: 20, config: "inspect\ntrust {ca}", policy: "retry_budget 10", run: func(s *fixture) {
		s.serveCatalog(s.exits[:10])
		if pages := s.crawlCatalog([]string{"https_proxy=http://" + s.proxy}, "-s", "RETRY_ENABLED=False"); pages < 498 {
			t.Errorf("got %d pages, expected at least 498", pages)
		}
		if countBlocks(s.site) == 0 {
			t.Error("the crawl never met the ban")
		}
	}})
}

func TestScrapyMiddlewareTakesBannedExitsOutOfUse(t *testing.T) {
	// On a slow machine the default cooldown would end within the crawl, and each banned exit be tried again.
	runCaseAlone(t, testCase{exits: 20, config: twoUsers, policy: "cooldown 5m", run: func(s *fixture) {
		banned := s.exits[:10]
		s.serveCatalog(banned)
		pages := s.crawlCatalog(nil, withFeedback...)
		if pages != catalogPages {
			t.Errorf("got %d pages", pages)
		}
		visits := s.site.Visits()
		// Each slot is a new draw, so without feedback about 25 of these would be refused.
		late := slices.DeleteFunc(slices.Clone(visits[len(visits)/2:]), func(v mocknet.Visit) bool { return !v.Refused })
		if all := countBlocks(s.site); all == 0 || len(late) > 5 {
			t.Errorf("the site refused %d requests, %d of them in the second half of the crawl", all, len(late))
		}
		reportedCount := 0
		for _, x := range s.exits {
			cell, tried := s.getCell(x), slices.ContainsFunc(visits, func(v mocknet.Visit) bool { return v.Exit == x })
			if charged := cell.Streak > 0; charged != (tried && slices.Contains(banned, x)) {
				t.Errorf("banned: %t, tried: %t, but the matrix has %+v", slices.Contains(banned, x), tried, cell)
			} else if !charged && tried && !cell.TunnelOnly {
				reportedCount++
			}
		}
		if reportedCount < 5 {
			t.Errorf("successes were reported for only %d of 10 working exits", reportedCount)
		}
	}})
}

func TestScrapyMiddlewareEjectsNoExitForPagesThatAreForbiddenToAll(t *testing.T) {
	runCaseAlone(t, testCase{exits: 10, config: twoUsers, run: func(s *fixture) {
		s.serveCatalog(nil)
		s.site.BanIf(forbidden, func(v mocknet.Visit) bool { return strings.HasSuffix(v.URI, "37") })
		if pages := s.crawlCatalog(nil, withFeedback...); pages != catalogPages-5 {
			t.Errorf("got %d pages, expected all but the 5 forbidden ones", pages)
		}
		for _, x := range s.exits {
			if cell := s.getCell(x); !cell.Until.IsZero() {
				t.Errorf("a pair is still ejected: %+v", cell)
			}
		}
	}})
}
