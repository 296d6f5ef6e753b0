package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const rotationToken = "rotate-s3cret"

// startRotationLink returns the config of the world's first exit with a rotation link, the count of its calls,
// and a function that bans the exit until the next call.
func startRotationLink(w *stateWorld) (string, *atomic.Int32, func()) {
	callCount := new(atomic.Int32)
	link := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("key") == rotationToken {
			callCount.Add(1)
		}
	}))
	w.t.Cleanup(link.Close)
	banAddress := func() {
		address := callCount.Load()
		w.site.BanIf(forbidden, func(v mocknet.Visit) bool { return v.Exit == w.exits[0] && callCount.Load() == address })
	}
	return fmt.Sprintf("exit %s {\nrotate_url %s/rotate?key={env.TOKEN}\nrotate_interval 1h\n}\n", w.exits[0].URL(), link.URL), callCount, banAddress
}

func startRotatingNode(w *stateWorld, global, handler string) stateNode {
	c := harness.New(w.t)
	c.Env = append(c.Env, "TOKEN="+rotationToken)
	c.Start(harness.FormatSite(global, handler+"exits "+c.WriteFile("proxies.txt", mocknet.FormatList(w.exits...))))
	return stateNode{c, w.t}
}

func TestBlockedExitIsRotatedOnlyWithoutAPinAndOnceAnIntervalAcrossNodes(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 3)
	mobile := w.exits[0]
	config, callCount, banAddress := startRotationLink(w)
	global := "state " + storetest.StartServer(t).URL()
	first, second := startRotatingNode(w, global, config), startRotatingNode(w, global, config)
	session := 0
	harness.WaitUntil(t, "a session to be pinned to the mobile exit", func() bool {
		session++
		return first.getPinnedExit(fmt.Sprint(session)) == string(mobile.ID())
	})
	crawlUntilEjected := func(node stateNode) {
		page := 0
		harness.WaitUntil(t, "the pair to be ejected", func() bool {
			page++
			node.Get("", fmt.Sprint(statePage, page))
			return node.isEjected(mobile)
		})
	}
	banAddress()
	crawlUntilEjected(first)
	time.Sleep(time.Second)
	if callCount.Load() != 0 {
		t.Fatal("the link was called while a session was pinned to the exit")
	}

	first.CallAdmin(http.MethodDelete, fmt.Sprint("/exitvane/sessions/", session), "")
	harness.WaitUntil(t, "the rotation to start a new record on both nodes", func() bool {
		return callCount.Load() > 0 && !first.isEjected(mobile) && !second.isEjected(mobile)
	})
	waitForTrafficThrough(t, first.Caddy, mobile)

	first.Restart()
	banAddress()
	crawlUntilEjected(first)
	time.Sleep(time.Second)
	if count := callCount.Load(); count != 1 {
		t.Errorf("the link was called %d times within rotate_interval", count)
	}
	assertNoFileContains(t, first.Dir, rotationToken)
}

func TestOnlyExitOfAPoolIsRotatedWhenItIsBlocked(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 1)
	config, callCount, banAddress := startRotationLink(w)
	node := startRotatingNode(w, "", config)
	node.Get("", statePage)
	banAddress()
	page := 0
	harness.WaitUntil(t, "a page to be delivered again", func() bool {
		page++
		return node.Get("", fmt.Sprint(statePage, page)).Status == http.StatusOK
	})
	if count := callCount.Load(); count != 1 {
		t.Errorf("the link was called %d times, expected once", count)
	}
}
