package cache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/h1"
)

// recordingClient is a client.
type recordingClient struct {
	discardWriter
	head                  h1.Response
	body                  bytes.Buffer
	isFinished, isAborted bool
	// beforeWrite, if set, can block or fail a write.
	beforeWrite func() error
}

func (r *recordingClient) WriteHead(head *h1.Response) { r.head = *head }
func (r *recordingClient) Abort()                      { r.isAborted = true }

func (r *recordingClient) Finish(h1.Header) error {
	r.isFinished = true
	return nil
}

func (r *recordingClient) Write(data []byte) (int, error) {
	if r.beforeWrite != nil {
		if err := r.beforeWrite(); err != nil {
			return 0, err
		}
	}
	return r.body.Write(data)
}

func (r *recordingClient) getCacheStatus() string {
	return strings.TrimPrefix(r.head.Header.Get("Cache-Status"), "exitvane; ")
}

// mockResponse is what the mock origin sends.
type mockResponse struct {
	status int
	// fields are separated by " | ".
	fields string
	body   []byte
	fetch  Fetch
	// isChunked omits Content-Length. truncateAt, unless 0, is where the body breaks off.
	isChunked  bool
	truncateAt int
	// chunkDelay passes before each chunk but the first.
	chunkDelay time.Duration
}

const (
	freshImage    = "Content-Type: image/png | Cache-Control: max-age=100"
	fetchOverhead = 300
	chunkSize     = 20_000
)

// fixture is a cache with a mock proxy and origin behind it.
type fixture struct {
	*Cache
	t         testing.TB
	storeAll  bool
	partition string
	respond   func(r *h1.Request) mockResponse

	fetchCount, fetchedBytes, savedBytes atomic.Int64
}

func newFixture(t testing.TB, maxSize int64, response mockResponse) *fixture {
	respond := func(*h1.Request) mockResponse { return response }
	return &fixture{Cache: Open(t.TempDir(), maxSize, zap.NewNop()), t: t, respond: respond}
}

func (f *fixture) restartCache() { f.Cache = Open(f.directory, f.Stats().MaxSize, zap.NewNop()) }

func parseFields(fields string) (header h1.Header) {
	for field := range strings.SplitSeq(fields, " | ") {
		if name, value, found := strings.Cut(field, ": "); found {
			header.Add(name, value)
		}
	}
	return header
}

func generateBody(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(body)
	return body
}

func (f *fixture) Forward(w h1.ResponseWriter, r *h1.Request, fetch *Fetch) {
	f.fetchCount.Add(1)
	response := f.respond(r)
	*fetch = response.fetch
	fetch.Origin, fetch.Exit, fetch.Overhead = "shop.example", cmp.Or(fetch.Exit, "exit-1"), fetchOverhead
	head := h1.Response{Status: cmp.Or(response.status, http.StatusOK), Header: parseFields(response.fields)}
	if !response.isChunked && head.Status != http.StatusNotModified {
		head.Header.Add("Content-Length", strconv.Itoa(len(response.body)))
	}
	head.Header.Add("Exitvane-Exit", fetch.Exit)
	w.WriteHead(&head)
	for rest := response.body[:cmp.Or(response.truncateAt, len(response.body))]; len(rest) > 0; {
		length := min(chunkSize, len(rest))
		_, err := w.Write(rest[:length])
		f.fetchedBytes.Add(int64(length))
		if rest = rest[length:]; err == nil && len(rest) > 0 {
			err = w.Flush()
			time.Sleep(response.chunkDelay)
		}
		if errors.Join(err, r.Context.Err()) != nil {
			w.Abort()
			return
		}
	}
	if response.truncateAt > 0 {
		w.Abort()
		return
	}
	_ = w.Finish(nil)
}

func (f *fixture) AddHitHeaders(header *h1.Header)      { header.Add("Exitvane-Attempts", "0") }
func (f *fixture) RecordHit(_ Source, savedBytes int64) { f.savedBytes.Add(savedBytes) }

func (f *fixture) ResolveReference(reference *url.URL) (Digest, bool) {
	return HashParts(reference.Path), reference.Host == ""
}

func (f *fixture) newRequest(ctx context.Context, method, path, fields string) Request {
	header := parseFields(fields)
	return Request{
		Request: &h1.Request{Method: method, Target: path, Header: header, Context: ctx},
		URL:     HashParts(path), Partition: HashParts(f.partition), Origin: "shop.example",
		AssetType: asset.ClassifyRequest(header.Get("Sec-Fetch-Dest"), path), StoreAll: f.storeAll, MaxWait: 10 * time.Second, WriteTimeout: time.Minute,
	}
}

func (f *fixture) sendRequest(method, path, fields string) *recordingClient {
	client := new(recordingClient)
	f.Serve(client, f.newRequest(context.Background(), method, path, fields), f)
	return client
}

// expectGet checks that the response is complete, and that its Cache-Status begins with expectedStatus.
func (f *fixture) expectGet(path, fields, expectedStatus string) *recordingClient {
	f.t.Helper()
	client := f.sendRequest(http.MethodGet, path, fields)
	if status := client.getCacheStatus(); !strings.HasPrefix(status, expectedStatus) || !client.isFinished || client.isAborted {
		f.t.Errorf("GET %s [%s]: Cache-Status %q, finished %t; expected %q", path, fields, status, client.isFinished, expectedStatus)
	}
	return client
}

func (f *fixture) expectBody(client *recordingClient, expected []byte) {
	f.t.Helper()
	if !client.isFinished || client.isAborted || !bytes.Equal(client.body.Bytes(), expected) {
		f.t.Errorf("the client got %d bytes (finished %t, aborted %t), which differ from the %d expected", client.body.Len(), client.isFinished, client.isAborted, len(expected))
	}
}

func (f *fixture) expectFetchCount(expected int64) {
	f.t.Helper()
	if actual := f.fetchCount.Load(); actual != expected {
		f.t.Errorf("the origin got %d requests, expected %d", actual, expected)
	}
}

func (f *fixture) listFiles() (paths []string, totalSize int64) {
	paths, _ = filepath.Glob(filepath.Join(f.directory, "*"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			totalSize += info.Size()
		}
	}
	return paths, totalSize
}
