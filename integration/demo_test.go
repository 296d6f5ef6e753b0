package integration_test

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/api"
)

func TestDemoLearnsKeepsRunningAndLeavesNoFiles(t *testing.T) {
	c, temp := harness.New(t), t.TempDir()
	c.Env = append(c.Env, "TMPDIR="+temp)
	c.Launch("Ctrl-C", "exitvane", "demo", "--listen", c.Addr)
	printed := c.ReadLog()
	for _, expected := range []string{"These 4 exits fail everywhere", "http://" + c.Addr + "/exitvane/", "curl -i -x http://" + c.Addr + " http://shop.test/"} {
		if !strings.Contains(printed, expected) {
			t.Errorf("the demo did not print %q", expected)
		}
	}
	if !regexp.MustCompile(`is blocked on shop.test|shop.test blocks`).MatchString(printed) {
		t.Error("the demo did not learn of the shop's ban")
	}
	if !regexp.MustCompile(`The cache served [1-9]\d* assets, which saved [\d.]+ [kM]B`).MatchString(printed) {
		t.Error("the demo did not print a saving")
	}
	actual := regexp.MustCompile(`got (\d+) of (\d+) pages`).FindStringSubmatch(printed)
	if actual == nil {
		t.Fatal("the demo did not print its count")
	}
	delivered, _ := strconv.Atoi(actual[1])
	sent, _ := strconv.Atoi(actual[2])
	var status api.Status
	c.GetAdminJSON("/exitvane/status", &status)
	if delivered < sent*9/10 || sent == 0 || status.Counts.Requests < uint64(sent) || status.Counts.Blocked == 0 {
		t.Errorf("the demo %s, and the proxy counted %+v", actual[0], status.Counts)
	}

	if response := c.Get("session-me", "http://shop.test/"); response.Status != http.StatusOK || !strings.Contains(response.Body, "Your address is") {
		t.Errorf("the line to try gave %+v", response)
	}
	if response, err := harness.Get(harness.Direct, "http://"+c.Addr+"/exitvane/"); err != nil || !strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
		t.Errorf("the dashboard gave %d, %v", response.Status, err)
	}
	before := status.Counts.Requests
	harness.WaitUntil(t, "more traffic, and sessions", func() bool {
		c.GetAdminJSON("/exitvane/status", &status)
		return status.Counts.Requests > before+20 && status.Sessions > 3
	})

	c.Stop()
	for _, dir := range []string{temp, filepath.Join(c.Dir, "data"), filepath.Join(c.Dir, "config")} {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("the demo left %v in %s", left, dir)
		}
	}
}

func TestTheDemoRefusesABusyListenAddress(t *testing.T) {
	c := harness.New(t)
	busy, err := net.Listen("tcp", c.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	if out := c.Run("exitvane", "demo", "--listen", c.Addr); out.Status == 0 || !strings.Contains(out.Stderr, "cannot listen on "+c.Addr) {
		t.Errorf("got %+v", out)
	}
}
