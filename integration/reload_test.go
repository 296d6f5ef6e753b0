package integration_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func mustReload(t testing.TB, c *harness.Caddy, config string) {
	t.Helper()
	if err := c.Reload(config); err != nil {
		t.Fatal(err)
	}
}

func expectEcho(t testing.TB, tunnel net.Conn, text string) {
	t.Helper()
	back := make([]byte, len(text))
	_, err := io.WriteString(tunnel, text)
	if err == nil {
		_, err = io.ReadFull(tunnel, back)
	}
	if err != nil || string(back) != text {
		t.Fatalf("the tunnel gave %q for %q: %v", back, text, err)
	}
}

// learned is the part of the status that a reload must keep.
type learned struct {
	Pairs, Sessions int
	Counts          struct{ Requests int }
}

func readLearnedState(c *harness.Caddy) (status learned) {
	c.GetAdminJSON("/exitvane/status", &status)
	return status
}

func TestReloadsUnderLoadFailNoRequest(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 6)
	world.AddRawSite("echo.test", mocknet.EchoBytes)
	config := func(n int) string {
		return harness.FormatSite("", fmt.Sprintf("%spolicy {\nretry_budget %d\n}", list, n+1))
	}
	c := harness.Start(t, config(0))
	tunnel, _ := c.OpenTunnel("echo.test:7")
	pin := c.Get("session-kept", "http://shop.test/").Body

	var served atomic.Int64
	var done atomic.Bool
	var clients sync.WaitGroup
	stop := func() { done.Store(true); clients.Wait() }
	defer stop()
	for _, kind := range []struct {
		login, target string
		keepAlive     bool
	}{
		{"", "http://shop.test/", true}, {"", "http://shop.test/", false}, {"", "http://shop.test/", false},
		{"", "https://shop.test/", true}, {"", "https://shop.test/", false}, {"session-kept", "http://shop.test/", true},
	} {
		client := c.NewClient(kind.login, world.Roots())
		client.Transport.(*http.Transport).DisableKeepAlives = !kind.keepAlive
		clients.Go(func() {
			for !done.Load() {
				// Go's client would hide a dropped GET by sending it again.
				request, _ := http.NewRequest(http.MethodPost, kind.target, strings.NewReader("order"))
				actual, err := harness.SendRequest(client, request)
				if err != nil || actual.Status != http.StatusOK || kind.login != "" && actual.Body != pin {
					t.Errorf("%+v: got %d %s, %v", kind, actual.Status, actual.Body, err)
				}
				served.Add(1)
			}
		})
	}
	for n := 1; n <= 20; n++ {
		before := served.Load()
		harness.WaitUntil(t, "traffic between reloads", func() bool { return served.Load() > before+20 })
		mustReload(t, c, config(n))
		expectEcho(t, tunnel, fmt.Sprint("after reload ", n))
	}
	stop()
	if actual := readLearnedState(c); actual.Sessions != 1 || actual.Pairs < 6 || int64(actual.Counts.Requests) < served.Load()/4 {
		t.Errorf("after %d requests the status is %+v", served.Load(), actual)
	}
}

func TestARefusedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 4)
	otherServer := world.StartExit(mocknet.ExitConfig{})
	c := harness.Start(t, harness.FormatSite("", list))
	pin := c.Get("session-kept", "http://shop.test/").Body
	busy, err := net.Listen("tcp", c.Addr2)
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()

	other := harness.FormatSite("state {$DIR}/elsewhere", "exit "+otherServer.URL())
	// Caddy starts its apps in a random order, so several tries meet both.
	for try := range 8 {
		config := other + ":{$PORT2} {\nbind 127.0.0.1\nrespond hello\n}\n"
		if try == 0 {
			config = harness.FormatSite("", "exit "+otherServer.URL()+"\ntrust missing.pem")
		}
		if c.Reload(config) == nil {
			t.Fatal("the reload was accepted")
		}
		expectResponse(t, "the session", c.Get("session-kept", "http://shop.test/"), http.StatusOK, pin)
	}
	if _, err := os.Stat(filepath.Join(c.Dir, "elsewhere")); !errors.Is(err, fs.ErrNotExist) || otherServer.AcceptedCount() > 0 {
		t.Errorf("the refused config left traces: %v, %d connections", err, otherServer.AcceptedCount())
	}
	if actual := readLearnedState(c); actual.Counts.Requests != 9 {
		t.Errorf("the status is %+v", actual)
	}
}

func TestTheLogGetsOneLinePerEventFromTheConfigInForce(t *testing.T) {
	t.Parallel()
	_, _, exits, list := startShopWithExits(t, 1)
	c := harness.Start(t, harness.FormatSite("", list))
	for range 2 {
		mustReload(t, c, strings.Replace(harness.FormatSite("", list), "{\n", "{\nlog {\noutput file {$DIR}/new.log\n}\n", 1))
	}
	expectResponse(t, "disabling", c.CallAdmin("POST", "/exitvane/exits/"+string(exits[0].ID())+"/disable", ""), http.StatusOK)
	lines := func() int {
		log, _ := os.ReadFile(filepath.Join(c.Dir, "new.log"))
		return strings.Count(string(log), `"event":"manual"`)
	}
	harness.WaitUntil(t, "the event to be logged", func() bool { return lines() > 0 })
	c.Stop()
	if lines() != 1 || strings.Contains(c.ReadLog(), `"event":"manual"`) {
		t.Errorf("the new log has the event %d times, and the old one must not have it", lines())
	}
}

func TestExitvaneCanLeaveTheConfigAndComeBack(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 3)
	c := harness.Start(t, harness.FormatSite("", list))
	pin := c.Get("session-kept", "http://shop.test/").Body
	mustReload(t, c, ":{$PORT} {\nbind 127.0.0.1\nrespond gone\n}\n")
	// Caddy does not wait for the old server to close its socket.
	harness.WaitUntil(t, "the other site to respond", func() bool {
		actual, _ := harness.Get(harness.Direct, "http://"+c.Addr)
		return actual.Body == "gone"
	})
	mustReload(t, c, harness.FormatSite("", list))
	if actual := readLearnedState(c); actual.Sessions != 1 {
		t.Errorf("the status is %+v", actual)
	}
	harness.WaitUntil(t, "the session to be served by its pin", func() bool {
		actual, _ := harness.Get(c.NewClient("session-kept", nil), "http://shop.test/")
		return actual.Body == pin
	})
}

func TestValidateWorksBesideTheServerAndCreatesNothing(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 1)
	config := harness.FormatSite("", list+"inspect")
	c := harness.New(t)
	if out := c.Validate(config); out.Status != 0 {
		t.Fatal(out.Stderr)
	}
	for _, made := range []string{"exitvane", "pki"} {
		if _, err := os.Stat(filepath.Join(c.Dir, "data", "caddy", made)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("validate created %s", made)
		}
	}
	c.Start(config)
	if out := c.Validate(config); out.Status != 0 {
		t.Fatal(out.Stderr)
	}
	expectResponse(t, "after validate", c.Get("", "http://shop.test/"), http.StatusOK)
}

func TestAReloadMovesStateAndSwitchesEnvironment(t *testing.T) {
	t.Parallel()
	_, _, _, list := startShopWithExits(t, 3)
	config := func(directory, environment string) string {
		return harness.FormatSite("state {$DIR}/"+directory+"\nenvironment "+environment, list)
	}
	c := harness.Start(t, config("first", "production"))
	pin := c.Get("session-kept", "http://shop.test/").Body

	mustReload(t, c, config("second", "production"))
	mustReload(t, c, config("second", "staging"))
	if actual := readLearnedState(c); actual.Sessions+actual.Pairs != 0 {
		t.Errorf("staging knows %+v", actual)
	}
	expectResponse(t, "in staging", c.Get("", "http://shop.test/"), http.StatusOK)
	mustReload(t, c, config("second", "production"))
	if actual := readLearnedState(c); actual.Sessions != 1 {
		t.Errorf("back in production, the status is %+v", actual)
	}
	expectResponse(t, "the session", c.Get("session-kept", "http://shop.test/"), http.StatusOK, pin)
}

func TestShutdownLetsResponsesArriveAndSaves(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 2)
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	world.AddSite("slow.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		select {
		case <-release:
			fmt.Fprint(w, "at last")
		case <-r.Context().Done():
		}
	}))
	c := harness.Start(t, harness.FormatSite("", list))
	var requests sync.WaitGroup
	for _, target := range []string{"http://slow.test/", "https://slow.test/"} {
		client := c.NewClient("session-"+target[:strings.Index(target, ":")], world.Roots())
		requests.Go(func() {
			if actual, err := harness.Get(client, target); err != nil || actual.Body != "at last" {
				t.Errorf("%s: got %+v, %v", target, actual, err)
			}
		})
	}
	harness.WaitUntil(t, "both requests to arrive", func() bool { return len(arrived) == 2 })
	c.Terminate()
	c.WaitForLog("servers shutting down")
	time.Sleep(1500 * time.Millisecond) // Long enough for a tunnel to count as quiet.
	close(release)
	requests.Wait()
	if status := c.Wait(); status != 0 {
		t.Fatalf("status %d", status)
	}
	c.Restart()
	if actual := readLearnedState(c); actual.Sessions != 2 || actual.Pairs == 0 {
		t.Errorf("after the restart, the status is %+v", actual)
	}
}

func TestShutdownEndsWithTheGracePeriod(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 1)
	world.AddRawSite("stream.test", func(conn net.Conn, _ mocknet.Visit) {
		for _, err := conn.Read(make([]byte, 1)); err == nil; time.Sleep(10 * time.Millisecond) {
			_, err = conn.Write([]byte("."))
		}
	})
	c := harness.Start(t, strings.Replace(harness.FormatSite("", list), "{\n", "{\ngrace_period 500ms\n", 1))
	tunnel, _ := c.OpenTunnel("stream.test:1")
	expectEcho(t, tunnel, ".")
	began := time.Now()
	c.Stop()
	if took := time.Since(began); took > 9*time.Second {
		t.Errorf("shutdown took %s, as if there were no grace period", took)
	}
}
