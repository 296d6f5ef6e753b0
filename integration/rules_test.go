package integration_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestBlockUnlessEjectsTheExitsThatGetADecoy(t *testing.T) {
	t.Parallel()
	world, _, exits, list := startShopWithExits(t, 4)
	world.AddSite("store.test", mocknet.HTML(http.StatusOK, "<p>Add to cart")).Ban(mocknet.HTML(http.StatusOK, "<p>Sold out"), exits[0])
	world.AddSite("guarded.test", mocknet.Challenge)
	c := harness.Start(t, harness.FormatSite("", list+"origin store.test {\nblock_unless body_regexp `(?i)add to \\w+`\n}\nchallenges off cloudflare"))
	for page := range 40 {
		expectResponse(t, "a page", c.Get("", fmt.Sprint("http://store.test/", page)), http.StatusOK, "Add to cart")
	}
	expectResponse(t, "the origin", c.CallAdmin("GET", "/exitvane/origins/store.test", ""), http.StatusOK, `"blocked":1`, "block_unless body_regexp")
	if attempts := c.Get("", "http://guarded.test/").Header.Get("Exitvane-Attempts"); attempts != "1" {
		t.Errorf("a challenge that is turned off took %s attempts", attempts)
	}
}

func TestARuleThatNoExitCanMeetEjectsNoneAndIsNamed(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 6)
	// The images are not subject to the rule, and so succeed on every exit.
	world.AddSite("store.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".png") {
			w.Header().Set("Content-Type", "image/png")
		}
		fmt.Fprint(w, "<p>Add to cart")
	}))
	c := harness.Start(t, harness.FormatSite("", list+"origin store.test {\nblock_unless body \"Add to kart\"\n}"))
	for page := range 60 {
		expectResponse(t, "a page", c.Get("", fmt.Sprint("http://store.test/", page)), http.StatusOK, "Add to cart")
		if page%10 == 0 {
			expectResponse(t, "an image", c.Get("", fmt.Sprint("http://store.test/", page, ".png")), http.StatusOK)
		}
	}
	if cells := c.CallAdmin("GET", "/exitvane/matrix?origin=store.test", "").Body; strings.Contains(cells, `"resting"`) || strings.Contains(cells, `"burned"`) {
		t.Errorf("a pair is ejected: %s", cells)
	}
	expectResponse(t, "the findings", c.CallAdmin("GET", "/exitvane/reports/findings", ""), http.StatusOK, `"unmet_rule"`, "Add to kart")
}
