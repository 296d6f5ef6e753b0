package integration_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// memoryCap is the most that the server may ever have resident in these benchmarks, in bytes.
const memoryCap = 512e6

// A clientLoad is clients that each make one request, on a connection of its own.
type clientLoad struct {
	clients     int
	method, url string
	upload      []byte
	// response is called once every client's request has reached the site in full.
	response http.HandlerFunc
	expected []byte
	env      []string
}

// runWithinCap by itself does not tell the server of the cap, so its collector works no harder for it.
func (load clientLoad) runWithinCap(b *testing.B) {
	if peak := load.run(b); peak > memoryCap {
		b.Errorf("the server reached %.0f MB", peak/1e6)
	}
}

// runInContainer tells the server of the cap as Caddy does in a container, by giving its collector nine tenths of it.
func (load clientLoad) runInContainer(b *testing.B) {
	load.env = []string{fmt.Sprint("GOMEMLIMIT=", int64(memoryCap*0.9))}
	load.runWithinCap(b)
}

// run fails if a request is lost, and returns the server's peak resident size in bytes.
func (load clientLoad) run(b *testing.B) (peak float64) {
	world := mocknettest.New(b)
	var arrived atomic.Int64
	allArrived := make(chan struct{})
	world.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(io.Discard, r.Body); n != int64(len(load.upload)) {
			http.Error(w, "the body is short", http.StatusBadRequest)
			return
		}
		if arrived.Add(1) == int64(load.clients) {
			close(allArrived)
		}
		select {
		case <-allArrived:
			load.response(w, r)
		case <-r.Context().Done():
		}
	}))
	c := harness.New(b)
	c.Env = append(c.Env, load.env...)
	c.Start(harness.FormatSite("", fmt.Sprintf("exits %s\ntrust %s\ninspect\npolicy {\nmax_concurrent unlimited\nrequest_timeout 2m\n}",
		mocknettest.WriteListFile(b, world.StartExits(32)...), mocknettest.WriteCAFile(b, world))))
	roots := world.Roots().Clone()
	roots.AppendCertsFromPEM([]byte(c.Get("", "http://exitvane.internal/ca.pem").Body))

	var clients sync.WaitGroup
	var lost atomic.Int64
	for range load.clients {
		client := c.NewClient("", roots)
		client.Timeout = 0
		transport := client.Transport.(*http.Transport)
		transport.DisableCompression, transport.ForceAttemptHTTP2 = true, true
		clients.Go(func() {
			defer client.CloseIdleConnections()
			request, _ := http.NewRequest(load.method, load.url, bytes.NewReader(load.upload))
			if actual, err := harness.SendRequest(client, request); (err != nil || actual.Body != string(load.expected)) && lost.Add(1) == 1 {
				b.Errorf("a request got %d %.200q, %v", actual.Status, actual.Body, err)
			}
		})
	}
	clients.Wait()
	if lost.Load() > 0 {
		b.Errorf("%d requests were lost", lost.Load())
	}
	peak = readPeakResident(b, c)
	b.ReportMetric(peak/1e6, "peak-MB")
	return peak
}

func readPeakResident(b *testing.B, c *harness.Caddy) (bytes float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.PID()))
	if err != nil {
		b.Fatal(err)
	}
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	if _, err := fmt.Sscan(line, &bytes); err != nil {
		b.Fatal(err)
	}
	return bytes * 1024
}

// BenchmarkExpandingPages has 2,000 clients fetch a page that unpacks to 400 MiB.
func BenchmarkExpandingPages(b *testing.B) {
	for coding, pack := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"br": func(w io.Writer) io.WriteCloser {
			return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 4, LGWin: 24})
		},
		"zstd": func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w, zstd.WithWindowSize(8<<20)); return z },
	} {
		b.Run(coding, func(b *testing.B) {
			var page bytes.Buffer
			w := pack(&page)
			_, _ = io.WriteString(w, "<html>")
			for zeros, i := make([]byte, 1<<20), 0; i < 400; i++ {
				_, _ = w.Write(zeros)
			}
			w.Close()
			readers := clientLoad{clients: 2000, method: http.MethodGet, expected: page.Bytes(), response: func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/html")
				w.Header().Set("Content-Encoding", coding)
				_, _ = w.Write(page.Bytes())
			}}
			b.Run("plain", func(b *testing.B) {
				for readers.url = "http://shop.test/"; b.Loop(); {
					readers.runWithinCap(b)
				}
			})
			b.Run("inspected", func(b *testing.B) {
				for readers.url = "https://shop.test/"; b.Loop(); {
					readers.runInContainer(b)
				}
			})
		})
	}
}

func newUploadLoad(url string) clientLoad {
	acknowledge := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "thanks") }
	return clientLoad{clients: 3000, method: http.MethodPost, url: url, upload: make([]byte, 1<<20), response: acknowledge, expected: []byte("thanks")}
}

// BenchmarkUploads has 3,000 clients post 1 MiB each.
func BenchmarkUploads(b *testing.B) {
	for b.Loop() {
		newUploadLoad("http://shop.test/").runWithinCap(b)
	}
}

// BenchmarkInspectedUploads is the same inside TLS, from clients that prefer HTTP/2.
func BenchmarkInspectedUploads(b *testing.B) {
	for b.Loop() {
		newUploadLoad("https://shop.test/").runInContainer(b)
	}
}
