package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

const testKeys = "exitvane:{test}:"

type nodes []*storetest.Node

func startNodes(t testing.TB, url string, count, exits int) nodes {
	all := make(nodes, count)
	for i := range all {
		all[i] = startNode(t, url, exits)
	}
	all.waitUntil("they have all been counted", func(n *storetest.Node) bool { return n.Engine.Status().Nodes == count })
	return all
}

func (all nodes) waitUntil(what string, holds func(*storetest.Node) bool) {
	all[0].T.Helper()
	storetest.WaitUntil(all[0].T, what, func() bool {
		return !slices.ContainsFunc(all, func(n *storetest.Node) bool { return !holds(n) })
	})
}

// waitForTrials also fails if a total goes too high, as it does when evidence is added twice.
func (all nodes) waitForTrials(expected int) {
	t := all[0].T
	t.Helper()
	all.waitUntil(fmt.Sprint("each has ", expected, " trials"), func(n *storetest.Node) bool {
		return n.CountTrials(shop) >= expected && n.CountRequests() >= uint64(expected)
	})
	// The first round sends all remaining changes, and the second reads them.
	for _, n := range slices.Concat(all, all) {
		n.Sync(t.Context())
	}
	for i, n := range all {
		if n.CountTrials(shop) != expected || n.CountRequests() != uint64(expected) {
			t.Fatalf("node %d has %d trials and %d requests, not %d", i, n.CountTrials(shop), n.CountRequests(), expected)
		}
	}
}

func (all nodes) waitForStatus(ok bool) {
	all[0].T.Helper()
	all.waitUntil(fmt.Sprint("OK is ", ok), func(n *storetest.Node) bool { return n.Status().OK == ok })
}

func TestBlockedPairIsEjectedOnEveryNodeUntilOneReleasesIt(t *testing.T) {
	t.Parallel()
	all, blockedExit := startNodes(t, storetest.StartServer(t).URL(), 3, 5), storetest.NewExit(2).ID()
	all[0].BlockPair(shop, blockedExit)
	all.waitUntil("the pair is ejected", func(n *storetest.Node) bool { return n.IsEjected(shop, blockedExit) })
	requireNoError(t, getError(all[1].Engine.ReleaseOrigin(shop)))
	all.waitUntil("the ejection has ended", func(n *storetest.Node) bool { return !n.IsEjected(shop, blockedExit) })
}

func TestEvidenceOfAllNodesAddsUpAlsoAfterTheyAllRestart(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 3, 2)
	var traffic sync.WaitGroup
	for i, n := range all {
		traffic.Go(func() {
			for range 10 {
				n.SendSuccesses(shop, i+1)
				n.Sync(t.Context())
			}
		})
	}
	traffic.Wait()
	all.waitForTrials(60)
	pin := all[2].PinSession("cart")
	for _, n := range all {
		n.SendSuccesses(shop, 3) // Only Close sends these.
		requireNoError(t, n.Close())
	}
	if later := startNode(t, server.URL(), 2); later.CountTrials(shop) != 70 || later.FindPin("cart") != pin {
		t.Errorf("a later node starts with %d of 70 trials and pin %q for %q", later.CountTrials(shop), later.FindPin("cart"), pin)
	}
}

func TestRacingFirstRequestsGetOnePin(t *testing.T) {
	t.Parallel()
	all := startNodes(t, storetest.StartServer(t).URL(), 3, 100)
	for s := range 30 {
		session, pins := fmt.Sprint("s", s), make([]exit.ID, 9)
		var race sync.WaitGroup
		for i := range pins {
			race.Go(func() { pins[i] = all[i%3].PinSession(session) })
		}
		if race.Wait(); len(slices.Compact(slices.Clone(pins))) != 1 {
			t.Fatalf("session %s got pins %v", session, pins)
		}
	}
}

func TestRepinsOnTwoNodesEndInOnePin(t *testing.T) {
	t.Parallel()
	all := startNodes(t, storetest.StartServer(t).URL(), 3, 100)
	old := all[0].PinSession("cart")
	all.waitUntil("all know the pin", func(n *storetest.Node) bool { return n.FindPin("cart") == old })
	for _, n := range all[:2] {
		requireNoError(t, n.Engine.RepinSession(api.SessionKey{Name: "cart"}))
	}
	pin := all[1].PinSession("cart")
	all.waitUntil("all have the new pin", func(n *storetest.Node) bool {
		// If the second repin saw the first, it may have returned to the old exit.
		session, _ := n.Engine.Session(api.SessionKey{Name: "cart"})
		return n.PinSession("cart") == pin && (pin != old || session.Repins == 2)
	})
}

func TestDeletedSessionIsDeletedOnAllNodesAndGetsANewPin(t *testing.T) {
	t.Parallel()
	all, key := startNodes(t, storetest.StartServer(t).URL(), 2, 100), api.SessionKey{Name: "cart"}
	old := all[0].PinSession("cart")
	all.waitUntil("all know the pin", func(n *storetest.Node) bool { return n.FindPin("cart") == old })
	requireNoError(t, all[0].Engine.DeleteSession(key))
	all.waitUntil("it is gone", func(n *storetest.Node) bool { return n.FindPin("cart") == "" })

	old = all[0].PinSession("cart")
	requireNoError(t, getError(all[0].Engine.SetDisabled(old, true)))
	requireNoError(t, all[0].Engine.DeleteSession(key))
	pin := all[0].PinSession("cart")
	all.waitUntil("all have a new pin", func(n *storetest.Node) bool { return n.FindPin("cart") == pin && pin != old })
}

func TestNodeThatStopsLeavesTheCountAtOnce(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 3, 1)
	requireNoError(t, all[2].Close())
	if listed, _ := server.RunCommand("ZCARD", testKeys+"nodes").AsInt64(); listed != 2 || all[2].Engine.Status().Nodes != 1 {
		t.Errorf("%d nodes are listed", listed)
	}
	all[:2].waitUntil("two are counted", func(n *storetest.Node) bool { return n.Status().Nodes == 2 })
}

func TestNodesServeThroughAnOutageAndConverge(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 3, 50)
	before := all[0].PinSession("before")
	all.waitForTrials(1)

	server.Kill()
	all.waitForStatus(false)
	first := all[1].PinSession("during")
	for _, n := range all {
		if n.PinSession("during"); n.PinSession("before") != before || n.Engine.Status().Nodes != 3 {
			t.Errorf("during the outage: pin %q, %d nodes", n.FindPin("before"), n.Engine.Status().Nodes)
		}
		n.SendSuccesses(shop, 100)
	}

	server.Restart()
	all.waitForStatus(true)
	all.waitForTrials(308)
	all = append(all, startNode(t, server.URL(), 50))
	all.waitForTrials(308)
	all.waitUntil("the older pin has won", func(n *storetest.Node) bool { return n.FindPin("during") == first && n.FindPin("before") == before })
}

func TestStateThatTheServerLosesIsPublishedAgain(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*storetest.Server){
		"emptied":       func(s *storetest.Server) { s.RunCommand("FLUSHALL") },
		"log evicted":   func(s *storetest.Server) { s.RunCommand("DEL", testKeys+"log") },
		"meta evicted":  func(s *storetest.Server) { s.RunCommand("DEL", testKeys+"meta") },
		"from old dump": (*storetest.Server).Restart,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := storetest.StartServer(t)
			all := startNodes(t, server.URL(), 2, 3)
			all[0].SendSuccesses(shop, 10)
			all.waitForTrials(10)
			server.RunCommand("SAVE")
			pin := all[1].PinSession("cart")
			all.waitForTrials(11)

			lose(server)
			all.waitUntil("the loss is noticed", func(n *storetest.Node) bool { return n.CountLogLines("has lost") > 0 })
			all = append(all, startNode(t, server.URL(), 3))
			all.waitForTrials(11)
			all.waitUntil("the pin is known", func(n *storetest.Node) bool { return n.FindPin("cart") == pin })
		})
	}
}

func TestSnapshotReplacesTheLogAndLosesNothing(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 2, 300)
	all[0].SendSuccesses(shop, 10)
	pin := all[1].PinSession("cart")
	all.waitForTrials(11)
	learned := storetest.NewEngine(t, engine.Config{}, 300)
	learned.MergeRecords(storetest.GeneratePairs(300, 220))
	requireNoError(t, storetest.AttachStore(t, learned, server.URL(), "test").Close())

	requests := 11
	storetest.WaitUntil(t, "there is a snapshot", func() bool {
		// On one node only: what two count at once during an export reaches a later
		// node as the higher of their totals, so the sum would not be exact.
		all[0].SendSuccesses(shop, 1)
		requests++
		time.Sleep(80 * time.Millisecond)
		chunks, _ := server.RunCommand("LLEN", testKeys+"snapshot").AsInt64()
		return chunks > 0
	})
	if cut, _ := server.RunCommand("HGET", testKeys+"meta", "cut").AsInt64(); cut < 50_000/codec.BatchRecords {
		t.Errorf("only %d entries were cut", cut)
	}
	all = append(all, startNode(t, server.URL(), 300))
	all.waitForTrials(requests)
	all.waitUntil("nothing is missing", func(n *storetest.Node) bool { return n.Engine.Status().Pairs > 66_000 && n.FindPin("cart") == pin })

	keys, _ := server.RunCommand("KEYS", "*").AsStrSlice()
	for _, key := range keys {
		if ttl, _ := server.RunCommand("TTL", key).AsInt64(); ttl == -1 || !strings.HasPrefix(key, testKeys) {
			t.Errorf("key %s has TTL %d", key, ttl)
		}
	}
}

func TestEnvironmentsShareAServerButNothingElse(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	n := startNode(t, server.URL(), 3)
	n.PinSession("cart")
	staging := storetest.AttachStore(t, storetest.NewEngine(t, engine.Config{}, 3), server.URL(), "staging")
	if status := staging.Status(); !status.OK || status.Nodes != 1 || staging.FindPin("cart") != "" {
		t.Errorf("status %+v, pin %q", status, staging.FindPin("cart"))
	}
}

func TestNewerSharedStateIsLeftUntouched(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	server.RunCommand("HSET", testKeys+"meta", "format", "2")
	server.RunCommand("SET", testKeys+"nodes", "of a later kind")
	n := startNode(t, server.URL(), 3)
	if status := n.Status(); n.PinSession("cart") == "" || status.OK || !strings.Contains(status.Problem, "format version 2, newer") {
		t.Errorf("status %+v", status)
	}
	_ = n.Close()
	keys, _ := server.RunCommand("DBSIZE").AsInt64()
	if fields, _ := server.RunCommand("HLEN", testKeys+"meta").AsInt64(); keys != 2 || fields != 1 {
		t.Errorf("%d keys and %d fields", keys, fields)
	}
}

func TestUnreadableEntryIsSkipped(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 2, 3)
	cluster.NewManualNode(t, storetest.NewEngine(t, engine.Config{}, 0), server.URL(), "writer").AppendBatch([]byte("damaged"))
	all[0].SendSuccesses(shop, 5)
	all.waitForTrials(5)
	if all[1].CountLogLines("cannot be read") != 1 {
		t.Errorf("log %v", all[1].Logs.All())
	}
}

func getError[T any](_ T, err error) error { return err }
