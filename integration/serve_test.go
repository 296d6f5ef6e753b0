package integration_test

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

const serveIsUp = "Press Ctrl-C"

func TestServeRunsAProxyFromAListAlone(t *testing.T) {
	t.Parallel()
	world, _, exits, _ := startShopWithExits(t, 3)
	c := harness.New(t)
	c.WriteFile("proxies.txt", mocknet.FormatList(exits...)+"\n203.0.113.7:80a:bob:hunter3\n")
	c.Env = append(c.Env, "EXITVANE_PASSWORD=hunter2{x}")
	c.Launch(serveIsUp, "exitvane", "serve", "--exits", "proxies.txt", "--listen", c.Addr, "--auth", "ann")

	expectTexts(t, "the greeting", c.ReadLog(), "Read 3 exits", "skipped 1 line", "curl -x http://ann:PASSWORD@"+c.Addr, "import requests")
	expectResponse(t, "without the login", c.Get("", "http://shop.test/"), http.StatusProxyAuthRequired)
	expectResponse(t, "with the login", c.Get("ann:hunter2{x}", "http://shop.test/"), http.StatusOK)
	largeRequest, _ := http.NewRequest(http.MethodGet, "http://shop.test/", nil)
	largeRequest.Header.Set("Cookie", "jar="+strings.Repeat("c", 24_000))
	response, _ := harness.SendRequest(c.NewClient("ann:hunter2{x}", nil), largeRequest)
	expectResponse(t, "with 24 kB of cookies", response, http.StatusOK)
	socks := world.NewClient("socks5h://ann:hunter2%7Bx%7D@" + c.Addr)
	mocknettest.Get(t, socks, "https://shop.test/")
	socks.CloseIdleConnections()
	dashboard, _ := harness.Get(harness.Direct, "http://"+c.Addr+"/exitvane/exits")
	expectResponse(t, "the dashboard's routes", dashboard, http.StatusOK, string(exits[0].ID()))
	if shown := c.ReadLog() + c.CallAdmin("GET", "/config/", "").Body; strings.Contains(shown, "hunter") {
		t.Errorf("a password is shown:\n%s", shown)
	}

	second := c.Run("exitvane", "serve", "--exits", "proxies.txt", "--listen", c.Addr, "--auth", "ann")
	expectTexts(t, "a second serve on the port", second.Stderr, "--listen")
	c.Stop()
	if _, err := os.Stat(filepath.Join(c.Dir, "config", "caddy", "autosave.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("serve saved its config: %v", err)
	}
}

func TestServeFetchesAURLOnceAndAvoidsABusyAdminPort(t *testing.T) {
	t.Parallel()
	_, _, exits, _ := startShopWithExits(t, 2)
	var fetches atomic.Int32
	vendor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		fmt.Fprint(w, mocknet.FormatList(exits...))
	}))
	defer vendor.Close()
	c := harness.New(t)
	busy, err := net.Listen("tcp", c.AdminAddr)
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()

	c.Launch(serveIsUp, "exitvane", "serve", "--exits", vendor.URL+"/list?token=hunter2", "--listen", c.Addr, "--state", "off")
	expectResponse(t, "the proxy", c.Get("", "http://shop.test/"), http.StatusOK)
	if log := c.ReadLog(); !strings.Contains(log, "Read 2 exits") || strings.Contains(log, "hunter2") || fetches.Load() != 1 {
		t.Errorf("after %d fetches, serve said:\n%s", fetches.Load(), log)
	}
	c.AdminAddr = regexp.MustCompile(`--address (\S+)`).FindStringSubmatch(c.ReadLog())[1]
	expectResponse(t, "the admin API at its printed address", c.CallAdmin("GET", "/exitvane/status", ""), http.StatusOK)
}

func TestServeRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	vendor := httptest.NewServer(http.NotFoundHandler())
	defer vendor.Close()
	c := harness.New(t)
	c.WriteFile("proxies.txt", "203.0.113.7:3128\n")
	c.WriteFile("empty.txt", "")
	for args, expected := range map[string]string{
		"":                                "--exits FILE is required",
		"--exits missing.txt":             "missing.txt",
		"--exits empty.txt":               "empty.txt",
		"--exits " + vendor.URL + "/list": "404",
		"--exits proxies.txt --auth ann":  "EXITVANE_PASSWORD",
		"--exits proxies.txt --listen 192.0.2.1:8080": "--auth",
		"--exits proxies.txt --listen nowhere":        "HOST:PORT",
		"--exits proxies.txt --policy cautios":        "cautious",
	} {
		out := c.Run(append([]string{"exitvane", "serve", "--listen", c.Addr}, strings.Fields(args)...)...)
		if out.Status == 0 || !strings.Contains(out.Stderr, expected) || strings.Contains(out.Stderr, "provision") {
			t.Errorf("serve %s: status %d, expected %q in:\n%s", args, out.Status, expected, out.Stderr)
		}
	}
}

func TestThePrintedCAIsTheOneThatInspectSignsWith(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 1)
	world.AddSite("other.test", nil)
	c := harness.New(t)
	out := c.Run("exitvane", "ca")
	if block, rest := pem.Decode([]byte(out.Stdout)); block == nil || len(rest) > 0 || !strings.HasPrefix(out.Stdout, "-----BEGIN CERTIFICATE") {
		t.Fatalf("stdout is not one PEM certificate:\n%s%s", out.Stdout, out.Stderr)
	}
	expectTexts(t, "the advice", out.Stderr, "curl", "Python", "Node", "Chromium")

	c.Start(harness.FormatSite("", list+"inspect shop.test\ntrust "+mocknettest.WriteCAFile(t, world)))
	ours := x509.NewCertPool()
	ours.AppendCertsFromPEM([]byte(out.Stdout))
	mocknettest.Get(t, c.NewClient("", ours), "https://shop.test/")
	mocknettest.Get(t, c.NewClient("", world.Roots()), "https://other.test/")
	expectResponse(t, "ca.pem", c.Get("", "http://exitvane.internal/ca.pem"), http.StatusOK, out.Stdout)
	if beside := c.Run("exitvane", "ca"); beside.Stdout != out.Stdout {
		t.Error("the CA has changed")
	}
	if strings.Contains(c.ReadLog(), "installing root") {
		t.Error("Caddy tried to install the root")
	}
}
