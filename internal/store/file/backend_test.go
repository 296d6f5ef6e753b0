package file_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/file"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// simulateCrash returns a directory with what kill -9 would leave of a node's file now.
// Call it while the node is not writing.
func simulateCrash(n *storetest.Node) (directory string) {
	directory = n.T.TempDir()
	requireNoError(n.T, os.WriteFile(file.JoinPath(directory, "test"), readContents(n.T, n.Status().Place), 0o600))
	return directory
}

// advanceTime advances fake time, and waits for the writes that this triggers.
func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestRestartKeepsEvidenceEjectionsPinsAndUsage(t *testing.T) {
	t.Parallel()
	directory, blockedExit := t.TempDir(), storetest.NewExit(1).ID()
	first := startNode(t, directory, 5)
	first.SendSuccesses(shop, 50)
	first.BlockPair(shop, blockedExit)
	pin := first.PinSession("cart")
	requireNoError(t, first.Close())

	second := startNode(t, directory, 5)
	if !second.IsEjected(shop, blockedExit) || second.CountTrials(shop) != first.CountTrials(shop) || second.CountRequests() != first.CountRequests() {
		t.Errorf("ejected %v, %d of %d trials, %d of %d requests",
			second.IsEjected(shop, blockedExit), second.CountTrials(shop), first.CountTrials(shop), second.CountRequests(), first.CountRequests())
	}
	if got := second.PinSession("cart"); got != pin {
		t.Errorf("the session moved from %s to %s", pin, got)
	}
}

func TestCrashLosesAtMostTwoSecondsOfEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, t.TempDir(), 5)
		n.SendSuccesses(shop, 20)
		advanceTime(2 * time.Second)
		if got := startNode(t, simulateCrash(n), 5).CountTrials(shop); got != 20 || n.Status().LastSave.IsZero() {
			t.Errorf("%d of 20 trials survived; status %+v", got, n.Status())
		}
	})
}

func TestPinsAreOnDiskBeforeTheirFirstResponse(t *testing.T) {
	// No time passes, so only Keep can have written them.
	synctest.Test(t, func(t *testing.T) {
		n, pins := startNode(t, t.TempDir(), 50), make([]exit.ID, 200)
		var all sync.WaitGroup
		for i := range pins {
			all.Go(func() { pins[i] = n.PinSession(fmt.Sprint("s", i)) })
		}
		all.Wait()
		after := startNode(t, simulateCrash(n), 50)
		for i, pin := range pins {
			if got := after.FindPin(fmt.Sprint("s", i)); got != pin {
				t.Fatalf("session %d has pin %q, not %q", i, got, pin)
			}
		}
	})
}

func TestRepinSurvivesACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, t.TempDir(), 5)
		old := n.PinSession("cart")
		advanceTime(2 * time.Second)
		requireNoError(t, n.Engine.RepinSession(api.SessionKey{Name: "cart"}))
		pin := n.PinSession("cart")
		if got := startNode(t, simulateCrash(n), 5).FindPin("cart"); got != pin || pin == old {
			t.Errorf("pinned to %s, then %s, and after the crash to %s", old, pin, got)
		}
	})
}

func TestIdleNodeDoesNotWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, t.TempDir(), 5)
		n.SendSuccesses(shop, 5)
		advanceTime(time.Minute)
		before := readContents(t, n.Status().Place)
		if advanceTime(time.Minute); !bytes.Equal(readContents(t, n.Status().Place), before) {
			t.Error("the file changed without traffic")
		}
	})
}

func TestEvidenceAgesWhileTheServerIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory, blockedExit := t.TempDir(), storetest.NewExit(1).ID()
		first := startNode(t, directory, 5)
		first.BlockPair(shop, blockedExit)
		pin := first.PinSession("cart")
		requireNoError(t, first.Close())
		first.Engine.Close()

		time.Sleep(time.Hour)
		second := startNode(t, directory, 5)
		if second.IsEjected(shop, blockedExit) || second.CountTrials(shop) == 0 || second.FindPin("cart") != pin {
			t.Errorf("after an hour: ejected %v, %d trials, pin %q", second.IsEjected(shop, blockedExit), second.CountTrials(shop), second.FindPin("cart"))
		}
		requireNoError(t, second.Close())
		second.Engine.Close()

		time.Sleep(90 * 24 * time.Hour)
		if got := startNode(t, directory, 5).Engine.Status(); got.Pairs != 0 || got.Sessions != 0 {
			t.Errorf("after 90 days: %d pairs and %d sessions", got.Pairs, got.Sessions)
		}
	})
}

func TestWhatAnOperatorDeletesStaysDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t, t.TempDir(), 5)
		n.PinSession("cart")
		n.SendSuccesses("news.example", 5)
		advanceTime(2 * time.Second)
		n.Engine.ForgetPairs(shop, "")
		requireNoError(t, n.Engine.DeleteSession(api.SessionKey{Name: "cart"}))
		advanceTime(2 * time.Second)
		if after := startNode(t, simulateCrash(n), 5); after.CountTrials(shop) != 0 || after.FindPin("cart") != "" || after.CountTrials("news.example") != 5 {
			t.Errorf("%d and %d trials, pin %q", after.CountTrials(shop), after.CountTrials("news.example"), after.FindPin("cart"))
		}
	})
}

func TestEnvironmentsShareADirectoryButNoEvidence(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	first := startNode(t, directory, 5)
	first.SendSuccesses(shop, 5)
	staging := storetest.AttachStore(t, storetest.NewEngine(t, engine.Config{}, 5), directory, "staging")
	requireNoError(t, first.Close())
	if !staging.Status().OK || staging.Close() != nil {
		t.Errorf("staging: %+v", staging.Status())
	}
	if got := storetest.AttachStore(t, storetest.NewEngine(t, engine.Config{}, 5), directory, "staging").CountTrials(shop); got != 0 {
		t.Errorf("staging has %d of another environment's trials", got)
	}
}

func TestSecondProcessServesFromMemoryAndTakesOverTheFile(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	first := startNode(t, directory, 5)
	second := startNode(t, directory, 5)
	if status := second.Status(); status.OK || !strings.Contains(status.Problem, "in use by another process") {
		t.Errorf("status %+v", status)
	}
	one, two := first.PinSession("one"), second.PinSession("two")
	requireNoError(t, first.Close())
	storetest.WaitUntil(t, "the second saves", func() bool { return second.Status().OK })
	requireNoError(t, second.Close())
	if third := startNode(t, directory, 5); third.FindPin("one") != one || third.FindPin("two") != two || second.CountLogLines("saved again") != 1 {
		t.Errorf("pins %q and %q, log %v", third.FindPin("one"), third.FindPin("two"), second.Logs.All())
	}
}

func TestDirectoryThatCannotBeMadeIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		obstacle := filepath.Join(t.TempDir(), "state")
		requireNoError(t, os.WriteFile(obstacle, nil, 0o600))
		n := startNode(t, obstacle, 5)
		n.SendSuccesses(shop, 10)
		if advanceTime(time.Minute); n.Status().OK || n.CountLogLines("not being saved") != 1 {
			t.Errorf("status %+v, log %v", n.Status(), n.Logs.All())
		}
		requireNoError(t, os.Remove(obstacle))
		if advanceTime(2 * time.Second); !n.Status().OK || startNode(t, simulateCrash(n), 5).CountTrials(shop) != 10 {
			t.Errorf("status %+v, or trials were lost", n.Status())
		}
	})
}

func TestLogIsRewrittenBeforeItOutgrowsTheState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory, state := t.TempDir(), storetest.GeneratePairs(100, 100)
		path := file.JoinPath(directory, "test")
		for range 15 {
			writeLog(t, path, "test", state)
		}
		n := startNode(t, directory, 100)
		advanceTime(2 * time.Second)
		requireNoError(t, n.Close())
		batches, err := file.ReadBatches(path, "test")
		requireNoError(t, err)
		once, _ := codec.EncodeRecords(state)
		if got := startNode(t, directory, 100).Engine.Status().Pairs; got != 10_000 || codec.SumSizes(batches) > 2*codec.SumSizes(once) {
			t.Errorf("%d pairs in %d bytes; written once they take %d", got, codec.SumSizes(batches), codec.SumSizes(once))
		}
	})
}

func TestUsageByOriginSurvivesInABatchOfItsOwn(t *testing.T) {
	t.Parallel()
	directory, state := t.TempDir(), storetest.GeneratePairs(codec.BatchRecords, 1)
	origin := state.Origins[0].Origin
	writeLog(t, file.JoinPath(directory, "test"), "test", state,
		engine.Records{Usage: []engine.UsageRecord{{By: usage.ByOrigin, Name: origin, Total: api.Usage{Requests: 7}}}})
	if got := startNode(t, directory, 1).Engine.ReportUsage(usage.ByOrigin, usage.Filter{}); len(got) != 1 || got[0].Requests != 7 {
		t.Errorf("usage %+v", got)
	}
}

func TestWhatWasLearnedUnderAnotherStoreIsCarriedOver(t *testing.T) {
	t.Parallel()
	old, directory := startNode(t, t.TempDir(), 5), t.TempDir()
	old.SendSuccesses(shop, 10)
	requireNoError(t, old.Close())
	requireNoError(t, storetest.AttachStore(t, old.Engine, directory, "test").Close())
	if got := startNode(t, directory, 5).CountTrials(shop); got != 10 {
		t.Errorf("%d of 10 trials were carried over", got)
	}
}

func TestBackupIsAStateFile(t *testing.T) {
	t.Parallel()
	for _, location := range []string{"off", t.TempDir()} {
		n := startNode(t, location, 5)
		pin := n.PinSession("cart")
		n.SendSuccesses(shop, 9)
		var backup bytes.Buffer
		requireNoError(t, n.WriteBackup(&backup))
		directory := t.TempDir()
		requireNoError(t, os.WriteFile(file.JoinPath(directory, "test"), backup.Bytes(), 0o600))
		if restored := startNode(t, directory, 5); restored.FindPin("cart") != pin || restored.CountTrials(shop) != 10 {
			t.Errorf("from %s: pin %q for %q, %d of 10 trials", location, restored.FindPin("cart"), pin, restored.CountTrials(shop))
		}
	}
}

func TestVersion1FileLoadsIntoTheEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(fixtureTime.Add(time.Minute)))
		e := storetest.NewEngine(t, engine.Config{}, 0)
		good, quarantined := exit.Exit{Host: "203.0.113.1", Port: 8080}, exit.Exit{Host: "203.0.113.2", Port: 8080}
		e.SetExits("main", []exit.Exit{good, quarantined})
		n := storetest.AttachStore(t, e, copyFixture(t), "production")
		cart, err := e.Session(api.SessionKey{User: "crawler", Name: "cart-1"})
		if err != nil || cart.Exit != good.ID() || !n.IsEjected(shop, quarantined.ID()) || n.CountTrials(shop) != 42 || n.CountRequests() != 95 {
			t.Errorf("session %+v, %v; ejected %v, %d trials, %d requests", cart, err, n.IsEjected(shop, quarantined.ID()), n.CountTrials(shop), n.CountRequests())
		}
	})
}
