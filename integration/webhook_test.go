package integration_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

func TestWebhookIsPostedBesideASlowAndADeadReceiver(t *testing.T) {
	t.Parallel()
	const token = "hook-s3cret"
	texts, slowEntered := make(chan string, 100), make(chan struct{}, 100)
	working := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message struct{ Text string }
		if json.NewDecoder(r.Body).Decode(&message) == nil && r.Header.Get("X-Token") == token {
			texts <- message.Text
		}
	}))
	t.Cleanup(working.Close)
	slow := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		slowEntered <- struct{}{}
		<-r.Context().Done()
	}))
	t.Cleanup(slow.Close)
	world := mocknettest.New(t)
	world.AddSite(stateHost, nil)
	c := harness.New(t)
	c.Env = append(c.Env, "TOKEN="+token)
	global := ""
	for _, url := range []string{slow.URL, fmt.Sprint("http://127.0.0.1:", harness.FreePort(t)), working.URL} {
		global += "webhook " + url + "/{env.TOKEN}?key={env.TOKEN} {\nheader X-Token {env.TOKEN}\n}\n"
	}
	c.Start(harness.FormatSite(global, fmt.Sprintf("exit %s\nexit 127.0.0.1:%d", world.StartExits(1)[0].URL(), harness.FreePort(t))))

	harness.WaitUntil(t, "the slow receiver to hold a post", func() bool {
		c.Get("", statePage)
		return len(slowEntered) > 0
	})
	for range 50 {
		if response := c.Get("", statePage); response.Status != http.StatusOK {
			t.Fatalf("status is %d while the receivers fail", response.Status)
		}
	}
	select {
	case text := <-texts:
		if !strings.Contains(text, "exit_rested") {
			t.Errorf("text is %q, expected the dead exit's event", text)
		}
	case <-time.After(harness.Timeout):
		t.Fatal("the working receiver got no post")
	}
	c.WaitForLog("cannot post to the webhook")
	c.Stop()
	assertNoFileContains(t, c.Dir, token)
}
