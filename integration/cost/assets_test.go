package cost_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

func TestAssetRulesDenyAndRouteByType(t *testing.T) {
	t.Parallel()
	f := newFixture(t, serveCacheable)
	f.world.AddSite("*.test", http.HandlerFunc(serveCacheable))
	exits := f.world.StartExits(3)
	pools := fmt.Sprintf("pool main {\n%s\n}\npool cheap {\n%s\n}\npool own {\n%s\n}", f.listExits(exits[0]), f.listExits(exits[1]), f.listExits(exits[2]))
	f.Start(harness.FormatSite(pools, `pool main
		assets deny media font
		assets pool cheap script
		origin shop.test {
			assets pool cheap image font
			assets allow script
		}
		origin bank.test {
			pool own
		}`))
	poolByExit := map[string]string{"": "denied", string(exits[0].ID()): "main", string(exits[1].ID()): "cheap", string(exits[2].ID()): "own"}
	for _, login := range []string{"", "session-cart:"} {
		for _, c := range []struct{ url, destination, expected string }{
			{"news.test/a.woff2", "", "denied"},
			{"news.test/stream", "video", "denied"},
			{"news.test/a.mp4", "document", "main"},
			{"news.test/a.png", "", "main"},
			{"news.test/a.js", "", "cheap"},
			{"shop.test/a.png", "", "cheap"},
			{"shop.test/a.woff2", "", "cheap"},
			{"shop.test/a.js", "", "main"},
			{"shop.test/a.mp4", "", "denied"},
			{"shop.test/", "", "main"},
			{"bank.test/a.js", "", "own"},
			{"bank.test/a.mp4", "", "denied"},
		} {
			response, body := mocknettest.Get(t, f.NewClient(login, nil), "http://"+c.url+"?size=5", "Sec-Fetch-Dest", c.destination)
			actual, isEmpty := poolByExit[response.Header.Get("Exitvane-Exit")], response.StatusCode == http.StatusNoContent && body == ""
			if actual != c.expected || isEmpty != (c.expected == "denied") {
				t.Errorf("%+v as %q: status %d by %s", c, login, response.StatusCode, actual)
			}
		}
	}
	if usage := f.getUsage("origin")["news.test"]; usage.AssetsDenied != 4 || usage.Requests != 6 {
		t.Errorf("usage is %+v, expected 4 denied assets and 6 attempts", usage)
	}
}
