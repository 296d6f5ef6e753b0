package integration_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const addedExitPassword = "added-exit-s3cret"

// waitForTrafficThrough sends requests until one leaves by x.
func waitForTrafficThrough(t *testing.T, c *harness.Caddy, x *mocknet.Exit) {
	t.Helper()
	harness.WaitUntil(t, "a request through the added exit", func() bool { return c.Get("", statePage).Header.Get("Exitvane-Exit") == string(x.ID()) })
}

func hasExit(c *harness.Caddy, x *mocknet.Exit) bool {
	return c.CallAdmin(http.MethodGet, "/exitvane/exits/"+string(x.ID()), "").Status == http.StatusOK
}

func assertNoFileContains(t *testing.T, directory, secret string) {
	t.Helper()
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		if text := string(content); strings.Contains(text, secret) || strings.Contains(text, base64.RawStdEncoding.EncodeToString([]byte(secret))) {
			t.Errorf("%s contains the secret", path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestAddedExitCarriesTrafficAndOutlastsAReloadAndACrash(t *testing.T) {
	t.Parallel()
	world := mocknettest.New(t)
	world.AddSite(stateHost, nil)
	listed, added := world.StartExits(1)[0], world.StartExit(mocknet.ExitConfig{User: "buyer", Password: addedExitPassword})
	c := harness.New(t)
	config := harness.FormatSite("", "exit "+listed.URL()) + ":{$PORT2} {\nbind 127.0.0.1\nexitvane_dashboard\n}\n"
	c.Start(config)

	if output := c.Run("exitvane", "exits", "add", added.URL()); output.Status != 0 || !strings.Contains(output.Stdout, "Added 1 exit to pool default") || !hasExit(c, added) {
		t.Fatalf("exits add: %+v", output)
	}
	waitForTrafficThrough(t, c, added)
	if err := c.Reload(config); err != nil || !hasExit(c, added) {
		t.Fatalf("the exit is missing after a reload with error %v", err)
	}
	c.Restart()
	waitForTrafficThrough(t, c, added)
	assertNoFileContains(t, c.Dir, addedExitPassword)

	for _, refused := range []struct {
		method, route, body, mention string
		status                       int
	}{
		{http.MethodPost, "pools/default/exits", "local://127.0.0.1", "local exit", http.StatusBadRequest},
		{http.MethodPost, "pools/default/exits", "203.0.113.7:80a", "line 1", http.StatusBadRequest},
		{http.MethodPost, "pools/defaults/exits", "203.0.113.7:80", "default", http.StatusNotFound},
		{http.MethodDelete, "pools/default/exits/" + string(listed.ID()), "", "from a list", http.StatusNotFound},
	} {
		if response := c.CallAdmin(refused.method, "/exitvane/"+refused.route, refused.body); response.Status != refused.status || !strings.Contains(response.Body, refused.mention) {
			t.Errorf("%+v: response is %d %s", refused, response.Status, response.Body)
		}
	}
	response, err := harness.Direct.Post("http://"+c.Addr2+"/exitvane/pools/default/exits", "text/plain", strings.NewReader("203.0.113.7:80"))
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusNotFound {
		t.Errorf("the dashboard's response is %+v with error %v, expected 404", response, err)
	}

	if output := c.Run("exitvane", "exits", "remove", string(added.ID())); output.Status != 0 || hasExit(c, added) {
		t.Fatalf("exits remove: %+v", output)
	}
	if c.Restart(); hasExit(c, added) {
		t.Error("the removed exit is back after a restart")
	}
}

func TestAddedExitReachesAnotherNodeAlsoInAPoolOfGateways(t *testing.T) {
	t.Parallel()
	world := mocknettest.New(t)
	world.AddSite(stateHost, nil)
	added := world.StartExit(mocknet.ExitConfig{User: "buyer", Password: addedExitPassword})
	config := fmt.Sprintf("{\nstorage file_system %s\nexitvane {\nstate %s\n}\n}\n:{$PORT} {\nbind 127.0.0.1\nexitvane {\ngateway %s {\nrotating\n}\n}\n}\n",
		t.TempDir(), storetest.StartServer(t).URL(), world.StartExits(1)[0].URL())
	first, second := harness.Start(t, config), harness.Start(t, config)

	if response := first.CallAdmin(http.MethodPost, "/exitvane/pools/default/exits", added.URL()); response.Status != http.StatusOK {
		t.Fatalf("adding: %d %s", response.Status, response.Body)
	}
	waitForTrafficThrough(t, second, added)
	second.Restart()
	waitForTrafficThrough(t, second, added)
	second.CallAdmin(http.MethodDelete, "/exitvane/pools/default/exits/"+string(added.ID()), "")
	harness.WaitUntil(t, "the first node to remove the exit", func() bool { return !hasExit(first, added) })
}
