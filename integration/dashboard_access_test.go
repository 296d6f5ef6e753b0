package integration_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/chromedp/chromedp"
	"golang.org/x/crypto/bcrypt"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

func TestDashboardBehindALoginShowsAndControlsACluster(t *testing.T) {
	t.Parallel()
	w, state := newStateWorld(t, 4), "state "+storetest.StartServer(t).URL()
	hash, err := bcrypt.GenerateFromPassword([]byte("open"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	watched, other := harness.New(t), w.startNode(state, "policy one-strike")
	watched.Start(harness.FormatSite(state, "basic_auth crawler secret\nexits "+watched.WriteFile("proxies.txt", mocknet.FormatList(w.exits...))) +
		fmt.Sprintf(":{$PORT2} {\nbind 127.0.0.1\nbasic_auth {\nann %s\n}\nexitvane_dashboard\n}\n", hash))
	if response, _ := harness.Get(harness.Direct, "http://"+watched.Addr2+admin.Prefix+"status"); response.Status != http.StatusUnauthorized {
		t.Fatalf("without the login the status is %d", response.Status)
	}

	b := openBrowser(t, watched.Addr2)
	b.runActions(chromedp.Navigate("http://ann:open@" + watched.Addr2 + admin.Prefix))
	b.expectText("header", "2 nodes")
	b.expectText("#map", "curl -x http://"+watched.Addr+" -U USER:PASSWORD")

	banned := string(w.exits[0].ID())
	w.blockExit(other, w.exits[0])
	b.click("#grid", banned+" on "+stateHost)
	b.expectText("#drawer", "status 403", "Cooldown ends")
	b.click("#drawer", "Disable exit")
	b.expectText("[role=status]", banned+" is disabled")
	b.expectText("#drawer", "disabled by an operator")
	harness.WaitUntil(t, "the other node to disable the exit", func() bool {
		return len(listAdminItems[api.Exit](other.Caddy, "exits?state=disabled")) == 1
	})
}
