package integration_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

type stateCluster []stateNode

func (w *stateWorld) startCluster(url, handler string) stateCluster {
	w.t.Helper()
	c := make(stateCluster, 3)
	for i := range c {
		c[i] = w.startNode("state "+url, handler)
	}
	c.waitUntil("all nodes to be counted", func(n stateNode) bool { return n.getStoreStatus().Nodes == len(c) })
	return c
}

func (c stateCluster) waitUntil(what string, holds func(stateNode) bool) {
	c[0].t.Helper()
	harness.WaitUntil(c[0].t, what, func() bool {
		return !slices.ContainsFunc(c, func(n stateNode) bool { return !holds(n) })
	})
}

func (c stateCluster) listClients() (clients []*http.Client) {
	for _, n := range c {
		clients = append(clients, n.NewClient("", nil))
	}
	return clients
}

func TestClusterFailsNoRequestWhileItsServerIsKilledAndRestarted(t *testing.T) {
	w, server := newStateWorld(t, 20), storetest.StartServer(t)
	c := w.startCluster(server.URL(), "")
	clients, pin := c.listClients(), c[0].getPinnedExit("before")
	var delivered atomic.Int64
	const workers = 6
	stop := startStateLoad(t, workers, func(i int64) {
		session := []string{"", "", "before", fmt.Sprint("s", i)}[i%4]
		exit, err := fetchState(clients[i%3], session)
		if err != nil || session == "before" && exit != pin {
			t.Errorf("session %q left by %s: %v", session, exit, err)
		}
		delivered.Add(1)
		time.Sleep(5 * time.Millisecond)
	})
	underLoad := func(ok bool) {
		c.waitUntil(fmt.Sprint("state.ok to be ", ok), func(n stateNode) bool { return n.getStoreStatus().OK == ok })
		goal := delivered.Load() + 300
		harness.WaitUntil(t, "more traffic", func() bool { return delivered.Load() >= goal })
	}
	underLoad(true)
	shared := min(c[0].countTrials(), c[1].countTrials(), c[2].countTrials())
	server.Kill()
	// What the server had taken and not yet passed on arrives only as totals, which are not added.
	onTheWay := int(delivered.Load()) + workers - shared
	underLoad(false)
	during := c[1].getPinnedExit("during")
	if nodes := c[0].getStoreStatus().Nodes; nodes != 3 {
		t.Errorf("during the outage %d nodes are counted", nodes)
	}
	server.Restart()
	underLoad(true)
	stop()

	c = append(c, w.startNode("state "+server.URL(), ""))
	expected := int(delivered.Load()) + 2
	c.waitUntil("every node, and a new one, to have the trials of all", func(n stateNode) bool { return n.countTrials() >= expected-onTheWay })
	for i, n := range c {
		trials := n.countTrials()
		t.Logf("node %d has %d trials for %d requests, of which %d were on the way at the kill", i, trials, expected, onTheWay)
		if trials > expected {
			t.Error("some were counted twice")
		}
	}
	for i, n := range c {
		if n.getPinnedExit("before") != pin || n.getPinnedExit("during") != during {
			t.Errorf("node %d has other pins", i)
		}
	}
}

func TestClusterGivesRacingFirstRequestsOnePin(t *testing.T) {
	c := newStateWorld(t, 40).startCluster(storetest.StartServer(t).URL(), "")
	clients := c.listClients()
	for s := range 50 {
		exits := make([]string, 12)
		var race sync.WaitGroup
		for i := range exits {
			race.Go(func() { exits[i], _ = fetchState(clients[i%3], fmt.Sprint("s", s)) })
		}
		if race.Wait(); exits[0] == "" || len(slices.Compact(slices.Clone(exits))) != 1 {
			t.Fatalf("session %d left by %q", s, exits)
		}
	}
}

func TestPairBlockedOnOneNodeIsEjectedOnAllWithinTwoSeconds(t *testing.T) {
	w, server := newStateWorld(t, 4), storetest.StartServer(t, "--requirepass", "hunter2")
	c, blockedExit := w.startCluster("redis://:hunter2@"+server.Addr+"/2", ""), w.exits[2]
	w.blockExit(c[0], blockedExit)
	blocked := time.Now()
	c.waitUntil("the pair to be ejected", func(n stateNode) bool { return n.isEjected(blockedExit) })
	took := time.Since(blocked)
	if t.Logf("it took %v", took); took > 2*time.Second {
		t.Fail()
	}
	w.ClearRecords()
	for i := range 60 {
		c[1+i%2].Get("", statePage)
	}
	if tried := len(blockedExit.ReceivedRequests()); tried > 0 {
		t.Errorf("the other nodes tried the resting pair %d times", tried)
	}
	if shown := c[0].ReadLog() + c[0].CallAdmin(http.MethodGet, "/exitvane/status", "").Body; strings.Contains(shown, "hunter2") {
		t.Error("the server's password is in the log or the status")
	}
}

func TestClusterDividesMaxConcurrentAmongLiveNodes(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 1)
	var active atomic.Int64
	release := make(chan struct{})
	w.AddSite(stateHost, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		active.Add(1)
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}))
	c := w.startCluster(storetest.StartServer(t).URL(), "policy {\nmax_concurrent 6\nrequest_timeout 2m\n}")
	client := c[0].NewClient("", nil)
	var requests sync.WaitGroup
	defer requests.Wait()
	defer close(release)
	for range 8 {
		requests.Go(func() { _, _ = fetchState(client, "") })
	}
	expect := func(share int) {
		t.Helper()
		harness.WaitUntil(t, fmt.Sprint(share, " of 8 requests to be admitted"), func() bool {
			var status struct{ Queued int }
			c[0].GetAdminJSON("/exitvane/status", &status)
			return active.Load() == int64(share) && status.Queued == 8-share
		})
	}
	expect(2)
	c[1].Stop()
	expect(3)
	c[2].Kill()
	expect(6)
}

func TestClusterDividesRateAmongLiveNodes(t *testing.T) {
	t.Parallel()
	c := newStateWorld(t, 4).startCluster(storetest.StartServer(t).URL(), "policy {\nrate 30/s\n}")
	began := time.Now()
	for range 41 {
		if response := c[0].Get("", statePage); response.Status != http.StatusOK {
			t.Fatal(response)
		}
	}
	// At the whole rate they would take under 1.5 s. A second's worth may go as a burst.
	if took := time.Since(began); took < 3*time.Second {
		t.Errorf("41 requests at a third of 30/s took only %v", took)
	}
}
