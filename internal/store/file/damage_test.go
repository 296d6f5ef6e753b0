package file_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/file"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// The parts of bbolt's page layout that these tests damage.
const (
	pageHeaderSize     = 16
	metaFreelistOffset = pageHeaderSize + 32
	longFreelistCount  = 0xFFFF
	branchPageFlag     = 0x01
)

func readContents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	return data
}

func editDatabase(t testing.TB, path string, change func(*bolt.Tx) error) {
	t.Helper()
	db, err := bolt.Open(path, 0o600, nil)
	requireNoError(t, err)
	requireNoError(t, errors.Join(db.Update(change), db.Close()))
}

// sample is a state file with branch pages, overflow pages and free pages.
type sample struct {
	data     []byte
	pageSize int
	// root is the log's root page, used the size of all pages in use or free.
	root, freelist, used int
}

func newSample(t testing.TB) (s sample) {
	path := file.JoinPath(t.TempDir(), "test")
	writeLog(t, path, "test", slices.Repeat([]engine.Records{storetest.GeneratePairs(20, 10)}, 30)...)
	db, err := bolt.Open(path, 0o600, nil)
	requireNoError(t, err)
	requireNoError(t, db.View(func(tx *bolt.Tx) error {
		s = sample{data: readContents(t, path), pageSize: db.Info().PageSize, root: int(tx.Bucket(file.LogBucket).Root()), used: int(tx.Size())}
		s.freelist = int(binary.NativeEndian.Uint64(s.getPage(s.data, tx.ID()%2)[metaFreelistOffset:]))
		return nil
	}))
	requireNoError(t, db.Close())
	if binary.NativeEndian.Uint16(s.getPage(s.data, s.root)[8:]) != branchPageFlag {
		t.Fatal("the sample has no branch page")
	}
	return s
}

func (s sample) getPage(data []byte, id int) []byte { return data[id*s.pageSize:][:s.pageSize] }

func TestDamagedFileIsSetAsideAndTheStoreStarts(t *testing.T) {
	t.Parallel()
	s := newSample(t)
	patch := func(change func(data []byte)) []byte {
		data := bytes.Clone(s.data)
		change(data)
		return data
	}
	for name, data := range map[string][]byte{
		"a few bytes":     []byte("not a database"),
		"garbage":         bytes.Repeat([]byte("garbage!"), 10_000),
		"cut to one page": s.data[:s.pageSize],
		"cut in half":     s.data[:s.used/2],
		"no meta pages":   patch(func(d []byte) { clear(d[:2*s.pageSize]) }),
		"only meta pages": patch(func(d []byte) { clear(d[2*s.pageSize:]) }),
		"zeroed root":     patch(func(d []byte) { clear(s.getPage(d, s.root)) }),
		"page in a circle": patch(func(d []byte) {
			binary.NativeEndian.PutUint64(s.getPage(d, s.root)[pageHeaderSize+8:], uint64(s.root))
		}),
		"page out of file": patch(func(d []byte) { binary.NativeEndian.PutUint64(s.getPage(d, s.root)[pageHeaderSize+8:], 1<<30) }),
		"endless freelist": patch(func(d []byte) {
			binary.NativeEndian.PutUint16(s.getPage(d, s.freelist)[10:], longFreelistCount)
			binary.NativeEndian.PutUint64(s.getPage(d, s.freelist)[pageHeaderSize:], 1<<40)
		}),
		"live page listed as free": patch(func(d []byte) {
			binary.NativeEndian.PutUint64(s.getPage(d, s.freelist)[pageHeaderSize:], uint64(s.root))
		}),
	} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			requireNoError(t, os.WriteFile(file.JoinPath(directory, "test"), data, 0o600))
			n := startNode(t, directory, 3)
			status := n.Status()
			if !status.OK || n.CountLogLines("set aside") != 1 || !bytes.Equal(readContents(t, status.SetAside), data) {
				t.Errorf("status %+v, log %v", status, n.Logs.All())
			}
			pin := n.PinSession("cart")
			requireNoError(t, n.Close())
			if got := startNode(t, directory, 3).FindPin("cart"); got != pin {
				t.Errorf("the new file has pin %q, not %q", got, pin)
			}
		})
	}
}

func TestAnyFlippedBitIsNoticedOrHarmless(t *testing.T) {
	t.Parallel()
	s, path := newSample(t), file.JoinPath(t.TempDir(), "test")
	random, noticed := rand.New(rand.NewPCG(3, 4)), 0
	for range 200 {
		data := bytes.Clone(s.data[:s.used])
		// A page's header and elements are at its start.
		at := random.IntN(s.used/s.pageSize)*s.pageSize + random.IntN(64)
		data[at] ^= 1 << random.IntN(8)
		requireNoError(t, os.WriteFile(path, data, 0o600))
		r, err := readLive(path, "test")
		if err != nil {
			noticed++
			continue
		}
		if len(r.Pairs) != 200 {
			t.Fatalf("a flip at byte %d left %d pairs and no error", at, len(r.Pairs))
		}
		requireNoError(t, file.EmptyLog(path, "test"))
	}
	if noticed == 0 {
		t.Error("no flip was noticed")
	}
}

func TestBatchesBesideAnUnreadableOneAreSalvaged(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	first := startNode(t, directory, 20)
	first.PinSession("lost")
	pin := first.PinSession("cart")
	requireNoError(t, first.Close())
	editDatabase(t, file.JoinPath(directory, "test"), func(tx *bolt.Tx) error { return tx.Bucket(file.LogBucket).Put(file.EncodeLogKey(1), []byte("rot")) })

	second := startNode(t, directory, 20)
	requireNoError(t, second.Close())
	third := startNode(t, directory, 20)
	if second.Status().SetAside == "" || third.Status().SetAside != "" || third.FindPin("cart") != pin {
		t.Errorf("statuses %+v and %+v, pin %q for %q", second.Status(), third.Status(), third.FindPin("cart"), pin)
	}
}

func TestOneDamagedFileNeverReplacesAnother(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	for _, junk := range []string{"one", "two", "three"} {
		requireNoError(t, os.WriteFile(file.JoinPath(directory, "test"), []byte(junk), 0o600))
		requireNoError(t, startNode(t, directory, 1).Close())
	}
	if kept, _ := filepath.Glob(filepath.Join(directory, "*.damaged-*")); len(kept) != 3 {
		t.Errorf("kept %v", kept)
	}
}

func TestNewerOrForeignFileIsLeftUntouched(t *testing.T) {
	t.Parallel()
	for problem, change := range map[string]func(*bolt.Tx) error{
		"format version 2, newer": func(tx *bolt.Tx) error {
			return errors.Join(tx.Bucket(file.MetaBucket).Put(file.FormatKey, []byte("2")), tx.DeleteBucket(file.LogBucket))
		},
		`belongs to environment "staging"`: func(tx *bolt.Tx) error {
			return tx.Bucket(file.MetaBucket).Put(file.EnvironmentKey, []byte("staging"))
		},
	} {
		directory := t.TempDir()
		path := file.JoinPath(directory, "test")
		writeLog(t, path, "test", storetest.GeneratePairs(3, 1))
		editDatabase(t, path, change)
		before := readContents(t, path)

		n := startNode(t, directory, 3)
		if status := n.Status(); status.OK || !strings.Contains(status.Problem, problem) || n.Engine.Status().Pairs != 0 {
			t.Errorf("status %+v, expected %q and nothing loaded", status, problem)
		}
		if pin := n.PinSession("cart"); pin == "" || n.PinSession("cart") != pin {
			t.Error("the session is not served from memory")
		}
		if n.Close() == nil || n.CountLogLines("not being saved") != 1 {
			t.Errorf("Close did not fail, or the log is %v", n.Logs.All())
		}
		if files, _ := os.ReadDir(directory); len(files) != 1 || !bytes.Equal(readContents(t, path), before) {
			t.Errorf("%s: the directory was changed", problem)
		}
	}
}
