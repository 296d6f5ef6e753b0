//go:build unix

package file_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// runInOwnProcess reports whether the test is alone in its process. If it is not,
// it has been run in one that is.
func runInOwnProcess(t *testing.T) bool {
	const marker = "EXITVANE_TEST_ALONE"
	if os.Getenv(marker) != "" {
		return true
	}
	t.Parallel()
	alone := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	alone.Env = append(os.Environ(), marker+"=1")
	if out, err := alone.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

// fillDisk makes the whole process's writes fail, past the start of each file.
func fillDisk(t *testing.T) (free func()) {
	var before syscall.Rlimit
	requireNoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	requireNoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 8192, Max: before.Max}))
	free = func() { requireNoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }
	t.Cleanup(free)
	return free
}

func TestFullDiskStopsNoTrafficAndLosesNothing(t *testing.T) {
	if !runInOwnProcess(t) {
		return
	}
	for _, fromTheStart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var n *storetest.Node
			if !fromTheStart {
				n = startNode(t, t.TempDir(), 5)
				n.PinSession("deleted")
			}
			free := fillDisk(t)
			if fromTheStart {
				n = startNode(t, t.TempDir(), 5)
				n.PinSession("deleted")
			}
			began := time.Now()
			pin := n.PinSession("cart")
			n.SendSuccesses("news.example", 30)
			waited := time.Since(began)
			requireNoError(t, n.Engine.DeleteSession(api.SessionKey{Name: "deleted"}))
			advanceTime(time.Minute)
			status := n.Status()
			free()
			if status.OK || !strings.Contains(status.Problem, "file too large") || waited > 0 || n.CountLogLines("not being saved") != 1 {
				t.Errorf("status %+v, traffic waited %v, log %v", status, waited, n.Logs.All())
			}

			advanceTime(2 * time.Second)
			after := startNode(t, simulateCrash(n), 5)
			if status := n.Status(); !status.OK || status.SetAside != "" {
				t.Errorf("status %+v", status)
			}
			if after.FindPin("cart") != pin || after.FindPin("deleted") != "" || after.CountTrials("news.example") != 30 {
				t.Errorf("pins %q and %q, %d trials", after.FindPin("cart"), after.FindPin("deleted"), after.CountTrials("news.example"))
			}
		})
	}
}

func TestFileDamagedWhileOpenIsRewritten(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(path string) error{
		"removed": os.Remove,
		// Reading the mapped pages now faults.
		"truncated": func(path string) error { return os.Truncate(path, 2*int64(os.Getpagesize())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			directory := t.TempDir()
			n := startNode(t, directory, 5)
			for i := range 10 {
				n.PinSession(fmt.Sprint("s", i))
			}
			requireNoError(t, damage(n.Status().Place))
			n.PinSession("last")
			storetest.WaitUntil(t, "saving resumes", func() bool { return n.CountLogLines("saved again") == 1 })
			requireNoError(t, n.Close())
			if got := startNode(t, directory, 5).Engine.Status().Sessions; got != 11 || (n.Status().SetAside != "") != (name == "truncated") {
				t.Errorf("%d of 11 sessions, status %+v", got, n.Status())
			}
		})
	}
}

func TestOnlyItsOwnerCanReadTheFile(t *testing.T) {
	t.Parallel()
	for _, directory := range []string{t.TempDir() + "/new", copyFixture(t)} {
		n := storetest.AttachStore(t, storetest.NewEngine(t, engine.Config{}, 1), directory, "production")
		info, err := os.Stat(n.Status().Place)
		if requireNoError(t, err); info.Mode() != 0o600 {
			t.Errorf("%s has mode %v", n.Status().Place, info.Mode())
		}
	}
}
