package integration_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	bolt "go.etcd.io/bbolt"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func readStateFile(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func withStateFile(t *testing.T, path string, use func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: harness.Timeout})
	if err == nil {
		err = errors.Join(db.Update(use), db.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestPinsSurviveTwentyKillsAtRandomMoments(t *testing.T) {
	n := newStateWorld(t, 40).startNode("", "")
	random := rand.New(rand.NewPCG(6, 9))
	var mu sync.Mutex
	pins := map[string]string{}
	responded := func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(pins)
	}
	for round := range 20 {
		client, before := n.NewClient("", nil), responded()
		stop := startStateLoad(t, 4, func(i int64) {
			session := fmt.Sprint("s", round, "-", i)
			if exit, err := fetchState(client, session); err == nil {
				mu.Lock()
				pins[session] = exit
				mu.Unlock()
			}
			_, _ = fetchState(client, "") // The kill is meant to cut some off.
			time.Sleep(time.Duration(i%5) * time.Millisecond * time.Duration(round%4*4))
		})
		harness.WaitUntil(t, "a first response", func() bool { return responded() > before })
		// Every fourth round is slower and longer, and reaches the periodic save.
		longest := 150 * time.Millisecond
		if round%4 == 3 {
			longest = 1500 * time.Millisecond
		}
		time.Sleep(time.Duration(random.Int64N(int64(longest))))
		n.Kill()
		stop()

		n.Restart()
		if state := n.getStoreStatus(); !state.OK || state.SetAside != "" {
			t.Fatalf("after kill %d: %+v", round+1, state)
		}
	}
	client := n.NewClient("", nil)
	for session, pin := range pins {
		if exit, err := fetchState(client, session); exit != pin {
			t.Fatalf("session %s moved from %s to %s (%v)", session, pin, exit, err)
		}
	}
	t.Logf("%d pins were kept", len(pins))
}

func TestEvidenceOlderThanTwoSecondsSurvivesAKill(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 4)
	n := w.startNode("", "")
	w.blockExit(n, w.exits[1])
	trials := n.countTrials()
	time.Sleep(2 * time.Second)
	if n.Restart(); !n.isEjected(w.exits[1]) || n.countTrials() != trials {
		t.Errorf("cells after %d trials and a kill: %+v", trials, n.listCells(""))
	}
}

func TestCooldownExpiresWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 4)
	n := w.startNode("", "policy {\ncooldown 3s\nquarantine 3s\nmax_quarantine 3s\n}")
	w.blockExit(n, w.exits[1])
	trials := n.countTrials()
	n.Stop()
	time.Sleep(3 * time.Second)
	if n.Restart(); n.isEjected(w.exits[1]) || n.countTrials() != trials {
		t.Errorf("cells after %d trials and a stop: %+v", trials, n.listCells(""))
	}
}

func TestStateFileHoldsNoCredentials(t *testing.T) {
	t.Parallel()
	w := newStateWorld(t, 0)
	for range 3 {
		w.exits = append(w.exits, w.StartExit(mocknet.ExitConfig{User: "exit-user", Password: "exit-secret"}))
	}
	w.exits[2].SetFault(mocknet.RespondWith(http.StatusProxyAuthRequired, ""))
	n := w.startNode("", "basic_auth crawler client-secret")
	for i := range 10 {
		n.Get("crawler:client-secret", statePage+"?token=url-secret")
		n.Get(fmt.Sprintf("crawler-session-cart%d:client-secret", i), statePage)
	}
	path := n.getStoreStatus().Place
	n.Stop()

	text := readStateFile(t, path)
	reader, _ := zstd.NewReader(nil)
	defer reader.Close()
	withStateFile(t, path, func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("log")).ForEach(func(_, batch []byte) (err error) {
			text, err = reader.DecodeAll(batch, text)
			return err
		})
	})
	if !bytes.Contains(text, []byte("cart9")) || !bytes.Contains(text, []byte(w.exits[0].ID())) {
		t.Fatal("the file lacks a session or an exit, so the search below would prove nothing")
	}
	for _, secret := range []string{"exit-user", "secret", base64.StdEncoding.EncodeToString([]byte("exit-user:exit-secret"))} {
		if bytes.Contains(text, []byte(secret)) {
			t.Errorf("the file holds %q", secret)
		}
	}
	if expected := filepath.Join(n.Dir, "data", "caddy"); !strings.HasPrefix(path, expected) {
		t.Errorf("the file is at %s, not in Caddy's data directory", path)
	}
}

func TestSecondProcessServesAndAcquiresTheStateFile(t *testing.T) {
	t.Parallel()
	w, global := newStateWorld(t, 40), "state "+t.TempDir()
	first, second := w.startNode(global, ""), w.startNode(global, "")
	second.WaitForLog("in use by another process")
	one, two := first.getPinnedExit("one"), second.getPinnedExit("two")
	if two == "" || second.getStoreStatus().OK || !first.getStoreStatus().OK {
		t.Fatalf("pin %q, states %+v and %+v", two, first.getStoreStatus(), second.getStoreStatus())
	}
	first.Stop()
	harness.WaitUntil(t, "the second to save", func() bool { return second.getStoreStatus().OK })
	if second.Restart(); second.getPinnedExit("one") != one || second.getPinnedExit("two") != two {
		t.Error("a pin was lost in the takeover")
	}
}

func TestProxyStartsOnADamagedOrNewerStateFile(t *testing.T) {
	t.Parallel()
	n := newStateWorld(t, 3).startNode("", "")
	path := n.getStoreStatus().Place
	n.getPinnedExit("cart")
	n.Stop()

	damaged := readStateFile(t, path)[:3*os.Getpagesize()]
	if err := os.WriteFile(path, damaged, 0o600); err != nil {
		t.Fatal(err)
	}
	n.Restart()
	n.WaitForLog("damaged state file was set aside")
	if state := n.getStoreStatus(); n.getPinnedExit("cart") == "" || !state.OK || !bytes.Equal(readStateFile(t, state.SetAside), damaged) {
		t.Errorf("on a damaged file: %+v", state)
	}
	n.Stop()

	withStateFile(t, path, func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte("2")) })
	newer := readStateFile(t, path)
	n.Restart()
	n.WaitForLog("format version 2, newer")
	if state := n.getStoreStatus(); n.getPinnedExit("cart") == "" || state.OK {
		t.Errorf("on a newer file: %+v", state)
	}
	if n.Stop(); !bytes.Equal(readStateFile(t, path), newer) {
		t.Error("the newer file was changed")
	}
}

func TestBackupFromTheAdminAPIRestoresPins(t *testing.T) {
	t.Parallel()
	w, directory := newStateWorld(t, 40), t.TempDir()
	n := w.startNode("", "")
	pin := n.getPinnedExit("cart")
	backup := n.CallAdmin(http.MethodGet, "/exitvane/backup", "")
	if err := os.WriteFile(filepath.Join(directory, "default.db"), []byte(backup.Body), 0o600); err != nil {
		t.Fatal(err)
	}
	if restored := w.startNode("state "+directory, ""); restored.countTrials() != 1 || restored.getPinnedExit("cart") != pin {
		t.Errorf("restored %+v with %d trials", restored.getStoreStatus(), restored.countTrials())
	}
}

func TestDeployedCaddyfileIsValid(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Env = append(c.Env, "PROXY_PASSWORD=secret")
	list := c.WriteFile("proxies.txt", mocknet.FormatList(newStateWorld(t, 1).exits...))
	caddyfile := strings.Replace(string(readStateFile(t, "../deploy/Caddyfile")), "/etc/exitvane/proxies.txt", list, 1)
	if out := c.Validate(caddyfile); out.Status != 0 {
		t.Error(out.Stderr)
	}
}
