package cache

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/h1"
)

func TestLeastRecentlyUsedEntriesAreEvictedAtSizeLimit(t *testing.T) {
	f := newFixture(t, megabyte, mockResponse{fields: freshImage, body: generateBody(50_000)})
	f.expectGet("/popular.png", "", "fwd=uri-miss")
	for i := range 200 {
		f.expectGet(fmt.Sprintf("/%d.png", i), "", "fwd=uri-miss; stored")
		f.expectGet("/popular.png", "", "hit")
		if paths, size := f.listFiles(); size > megabyte || len(paths) != f.Stats().Entries {
			t.Fatalf("%d files have %d bytes; the cache reports %+v", len(paths), size, f.Stats())
		}
	}
	f.SetMaxSize(200_000)
	if paths, _ := f.listFiles(); len(paths) != 3 {
		t.Errorf("%d files remain under the lower limit, expected 3", len(paths))
	}
}

func TestBodyLargerThanCacheReachesEveryClient(t *testing.T) {
	for _, isChunked := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			response := mockResponse{fields: freshImage, body: generateBody(megabyte), isChunked: isChunked, chunkDelay: time.Millisecond}
			f := newFixture(t, megabyte/2, response)
			f.delayResponses()
			for _, client := range f.getConcurrently(6) {
				f.expectBody(client, response.body)
			}
			if paths, _ := f.listFiles(); len(paths) > 0 || f.Stats().Size != 0 {
				t.Errorf("the files %v and %+v remain", paths, f.Stats())
			}
		})
	}
}

func TestUnusableDirectoryCostsOnlyMisses(t *testing.T) {
	response := mockResponse{fields: freshImage, body: generateBody(50_000)}
	f := newFixture(t, megabyte, response)
	obstacle := filepath.Join(f.directory, "file")
	if err := os.WriteFile(obstacle, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	f.Cache = Open(filepath.Join(obstacle, "cache"), megabyte, zap.NewNop())
	f.expectBody(f.expectGet("/a.png", "", "fwd=uri-miss"), response.body)
	if stats := f.Stats(); stats.WriteErrors != 1 || stats.Error == "" {
		t.Errorf("%+v, expected a write error", stats)
	}
	_ = os.Remove(obstacle)
	f.expectGet("/a.png", "", "fwd=uri-miss; stored")
	f.expectGet("/a.png", "", "hit")
}

func TestFullDiskCostsOnlyMisses(t *testing.T) {
	response := mockResponse{fields: freshImage, body: generateBody(200_000), chunkDelay: time.Millisecond}
	// The space ends in the first write, in a later one, and in the metadata.
	for _, freeSpace := range []int{100, 90_000, 200_010} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, 10*megabyte, response)
			f.delayResponses()
			f.writeFile = func(file *os.File, data []byte) (int, error) {
				offset, _ := file.Seek(0, io.SeekCurrent)
				length, err := file.Write(data[:min(len(data), freeSpace-int(offset))])
				if length < len(data) {
					err = syscall.ENOSPC
				}
				return length, err
			}
			for _, client := range f.getConcurrently(8) {
				f.expectBody(client, response.body)
			}
			if paths, _ := f.listFiles(); len(paths) > 0 || f.Stats().Size != 0 || f.Stats().WriteErrors == 0 {
				t.Errorf("with %d bytes free, the files %v and %+v remain", freeSpace, paths, f.Stats())
			}
			f.writeFile = (*os.File).Write
			f.expectGet("/a.png", "", "fwd=uri-miss; stored")
			f.expectGet("/a.png", "", "hit")
		})
	}
}

func TestDamagedEntryCostsOnlyMiss(t *testing.T) {
	flipByte := func(offset func(size int) int) func([]byte) []byte {
		return func(content []byte) []byte {
			content[offset(len(content))] ^= 1
			return content
		}
	}
	for name, damage := range map[string]func([]byte) []byte{
		"empty":       func([]byte) []byte { return nil },
		"interrupted": func(content []byte) []byte { return content[:len(content)/2] },
		"extended":    func(content []byte) []byte { return append(content, "more"...) },
		"zeroed":      func(content []byte) []byte { return make([]byte, len(content)) },
		"body":        flipByte(func(size int) int { return size / 2 }),
		"metadata":    flipByte(func(size int) int { return size - 100 }),
		"footer":      flipByte(func(size int) int { return size - footerSize }),
	} {
		for _, scenario := range []string{"running", "restarted", "large", "large and loaded"} {
			t.Run(name+" "+scenario, func(t *testing.T) {
				response := mockResponse{fields: freshImage, body: generateBody(10_000)}
				if scenario == "large" || scenario == "large and loaded" {
					response.body = generateBody(2 * maxMemoryBodySize)
				}
				f := newFixture(t, 10*megabyte, response)
				f.expectGet("/a.png", "", "fwd=uri-miss; stored")
				expectedStatus := "fwd=uri-miss; stored"
				if scenario == "large and loaded" {
					// The head is then sent before any damage shows.
					expectedStatus = "hit"
					f.expectGet("/a.png", "", "hit")
				}
				paths, _ := f.listFiles()
				content, _ := os.ReadFile(paths[0])
				if err := os.WriteFile(paths[0], damage(content), 0o600); err != nil {
					t.Fatal(err)
				}
				if scenario == "restarted" {
					f.restartCache()
				}
				f.expectBody(f.expectGet("/a.png", "", expectedStatus), response.body)
				f.expectBody(f.expectGet("/a.png", "", "hit"), response.body)
				if paths, _ := f.listFiles(); len(paths) != 1 {
					t.Errorf("the files are %v, expected one", paths)
				}
			})
		}
	}
}

func TestPurgesRemoveOnlyTheirEntries(t *testing.T) {
	f := newFixture(t, megabyte, mockResponse{})
	f.respond = func(r *h1.Request) mockResponse {
		return mockResponse{fields: freshImage, body: []byte(r.Header.Get("Body")), fetch: Fetch{Source: Source{Exit: r.Header.Get("Exit")}}}
	}
	for i, fields := range []string{"Body: captcha", "Body: captcha", "Body: a | Exit: exit-2", "Body: b", "Body: c"} {
		f.expectGet(fmt.Sprint("/", i), fields, "fwd=uri-miss; stored")
	}
	counts := fmt.Sprint(f.PurgeBlock(HashParts("/0")), f.PurgePair("shop.example", "exit-2"), f.PurgeOrigin("other.example"), f.PurgeOrigin("shop.example"))
	if paths, _ := f.listFiles(); counts != "2 1 0 2" || len(paths) > 0 {
		t.Errorf("the purges removed %s entries and left %v; expected 2 1 0 2 and no file", counts, paths)
	}
}

func BenchmarkHit(b *testing.B) {
	for _, size := range []int{1000, 100_000, megabyte} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := newFixture(b, 10*megabyte, mockResponse{fields: freshImage + "000", body: generateBody(size)})
			f.expectGet("/a.png", "", "fwd=uri-miss; stored")
			request := f.newRequest(b.Context(), http.MethodGet, "/a.png", "Accept: */*")
			b.ReportAllocs()
			for b.Loop() {
				f.Serve(discardWriter{}, request, f)
			}
		})
	}
}
