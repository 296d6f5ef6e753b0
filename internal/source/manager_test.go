package source

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/source/list"
)

// recordingSink is a sink that keeps each list it is given, as ids.
type recordingSink struct {
	mu    sync.Mutex
	lists []string
	last  []exit.Exit
}

func (r *recordingSink) SetExits(_ string, exits []exit.Exit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lists, r.last = append(r.lists, fmt.Sprint(exits)), exits
}

func (*recordingSink) SetUnread(string, bool) {}

func (r *recordingSink) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.lists, " ")
}

func (r *recordingSink) expectPublished(t *testing.T, expected string) {
	t.Helper()
	if actual := r.String(); actual != expected {
		t.Fatalf("the sink got %s, expected %s", actual, expected)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	requireNoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func writeTempList(t *testing.T, content string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "list.txt"), content)
}

func newConfig(registry *Registry, sources ...Source) Config {
	return Config{Spec: Spec{Name: "main", Sources: sources}, Registry: cmp.Or(registry, &Registry{}), Log: zap.NewNop()}
}

func startManager(t *testing.T, cfg Config, sink Sink) (*Manager, *observer.ObservedLogs) {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	cfg.Log = zap.New(core)
	f, err := NewManager(cfg)
	requireNoError(t, err)
	f.Start(sink)
	t.Cleanup(f.Stop)
	return f, logs
}

func advanceTime(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// runWithWatchedFile follows a file in fake time.
func runWithWatchedFile(t *testing.T, content string, test func(t *testing.T, path string, f *Manager, sink *recordingSink, logs *observer.ObservedLogs)) {
	synctest.Test(t, func(t *testing.T) {
		path, sink := writeTempList(t, content), &recordingSink{}
		f, logs := startManager(t, newConfig(nil, Source{Location: path}), sink)
		advanceTime(time.Millisecond)
		test(t, path, f, sink, logs)
	})
}

func TestChangedFileIsReadWithinSeconds(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, path string){
		"in place": func(t *testing.T, path string) { writeFile(t, path, "b:22\n") },
		"rename": func(t *testing.T, path string) {
			requireNoError(t, os.Rename(writeFile(t, path+".new", "b:22\n"), path))
		},
		"symlink": func(t *testing.T, path string) {
			requireNoError(t, os.Symlink(writeFile(t, path+".v2", "b:22\n"), path+".link"))
			requireNoError(t, os.Rename(path+".link", path))
		},
		"same size and time": func(t *testing.T, path string) {
			info, err := os.Stat(path)
			requireNoError(t, err)
			requireNoError(t, os.Chtimes(writeFile(t, path, "b:22\n"), info.ModTime(), info.ModTime()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithWatchedFile(t, "a:11\n", func(t *testing.T, path string, _ *Manager, sink *recordingSink, _ *observer.ObservedLogs) {
				change(t, path)
				advanceTime(2 * time.Second)
				sink.expectPublished(t, "[a:11] [b:22]")
			})
		})
	}
}

func TestHalfWrittenFileDropsNoExit(t *testing.T) {
	runWithWatchedFile(t, "a:11\nb:22\n", func(t *testing.T, path string, f *Manager, sink *recordingSink, logs *observer.ObservedLogs) {
		for _, step := range []struct {
			content string
			pause   time.Duration
		}{{"", time.Second}, {"a:11\n", time.Second}, {"a:11\nb:2", 4 * time.Second}, {"a:11\nb:22\nc:3", time.Second}, {"a:11\nb:22\nc:33\n", filePollInterval}} {
			writeFile(t, path, step.content)
			advanceTime(step.pause)
		}
		sink.expectPublished(t, "[a:11 b:22] [a:11 b:22 c:33]")
		if n := logs.FilterLevelExact(zap.WarnLevel).Len(); n > 0 {
			t.Errorf("%d warnings", n)
		}
	})
}

func TestBrokenFileKeepsItsLastGoodListAndSaysSoOnce(t *testing.T) {
	runWithWatchedFile(t, "a:11\n", func(t *testing.T, path string, f *Manager, sink *recordingSink, logs *observer.ObservedLogs) {
		for cause, breakIt := range map[string]func(){
			"empty":   func() { writeFile(t, path, "") },
			"HTML":    func() { writeFile(t, path, "<html>") },
			"no such": func() { requireNoError(t, os.Remove(path)) },
		} {
			breakIt()
			advanceTime(5 * time.Second)
			if s := f.Status()[0]; s.Exits != 1 || !strings.Contains(s.Error, cause) || s.FailingSince.IsZero() {
				t.Errorf("%s: %+v", cause, s)
			}
		}
		writeFile(t, path, "# mended\na:11\n")
		advanceTime(time.Second)
		sink.expectPublished(t, "[a:11]")
		if s, n := f.Status()[0], logs.FilterMessageSnippet("last good list").Len(); s.Error != "" || n != 1 {
			t.Errorf("%d warnings, %+v", n, s)
		}
	})
}

func TestRefreshReadsAFileAtOnceAndNamesSkippedLines(t *testing.T) {
	runWithWatchedFile(t, "a:11\n", func(t *testing.T, path string, f *Manager, sink *recordingSink, logs *observer.ObservedLogs) {
		writeFile(t, path, "b:22\nbad\n")
		f.Refresh(t.Context())
		s := f.Refresh(t.Context())[0]
		sink.expectPublished(t, "[a:11] [b:22]")
		if s.Skipped != 1 || s.Problems[0].Line != 2 || logs.FilterMessageSnippet("list.txt line 2:").Len() != 1 {
			t.Errorf("%+v, %v", s, logs.All())
		}
	})
}

func TestUnusableSourceRefusesTheConfig(t *testing.T) {
	for location, cause := range map[string]string{
		filepath.Join(t.TempDir(), "missing.txt"): "missing.txt",
		writeTempList(t, "\n"):                    "empty",
		"http://u:s3cret@[bad/list?key=s3cret":    "not a valid URL",
		"socks5://u:s3cret@192.0.2.1:1080":        "use `exit`",
		"192.0.2.1:1080:u:s3cret":                 "use `exit`",
	} {
		if _, err := NewManager(newConfig(nil, Source{Location: location})); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, expected %q", location, err, cause)
		}
	}
}

func TestPoolJoinsItsSourcesWithTheirOwnOptions(t *testing.T) {
	cfg := newConfig(nil, Source{Location: writeTempList(t, "a:11\nb:22\n"), Defaults: list.Defaults{Scheme: exit.SOCKS5, Cohort: "may"}})
	cfg.Inline = []exit.Exit{{Scheme: exit.HTTP, Host: "a", Port: 11}}
	sink := &recordingSink{}
	startManager(t, cfg, sink)
	sink.expectPublished(t, "[a:11 b:22]")
	if a, b := sink.last[0], sink.last[1]; a.Scheme != exit.HTTP || b.Scheme != exit.SOCKS5 || b.Cohort != "may" {
		t.Errorf("schemes %s and %s, cohort %q", a.Scheme, b.Scheme, b.Cohort)
	}
}

func TestReloadKeepsTheListOfABrokenFile(t *testing.T) {
	registry, sink, source := &Registry{}, &recordingSink{}, Source{Location: writeTempList(t, "a:11\n")}
	old, _ := startManager(t, newConfig(registry, source), sink)
	requireNoError(t, os.Remove(source.Location))
	f, _ := startManager(t, newConfig(registry, source), sink)
	old.Stop()
	sink.expectPublished(t, "[a:11] [a:11]")
	if f.Status()[0].Error == "" {
		t.Error("the status hides the fault")
	}
}

func TestOnlyTheNewestRunningConfigFeedsTheEngine(t *testing.T) {
	registry, sink, path := &Registry{}, &recordingSink{}, writeTempList(t, "a:11\n")
	old, _ := startManager(t, newConfig(registry, Source{Location: path}), sink)
	next := newConfig(registry, Source{Location: writeTempList(t, "b:22\n")})

	refused, err := NewManager(next)
	requireNoError(t, err)
	refused.Stop()
	sink.expectPublished(t, "[a:11]")

	failing, _ := startManager(t, next, sink)
	writeFile(t, path, "c:33\n")
	old.Refresh(t.Context())
	sink.expectPublished(t, "[a:11] [b:22]")
	failing.Stop()
	sink.expectPublished(t, "[a:11] [b:22] [c:33]")
}

func TestRenamedPoolKeepsTheListOfABrokenFile(t *testing.T) {
	config := newConfig(nil, Source{Location: writeTempList(t, "a:11\n")})
	startManager(t, config, &recordingSink{})
	requireNoError(t, os.Remove(config.Sources[0].Location))
	config.Name = "renamed"
	sink := &recordingSink{}
	m, _ := startManager(t, config, sink)
	sink.expectPublished(t, "[a:11]")
	if status := m.Status()[0]; status.Pool != "renamed" || status.Exits != 1 {
		t.Errorf("the status is %+v", status)
	}
}
