package cache

import (
	"net/http"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/exitvane/exitvane/internal/h1"
)

// maxEstimatedCount bounds the assets that an Estimator remembers, to about as many as fit the default size limit.
const maxEstimatedCount = 20_000

// Estimate is the traffic that a cache with default settings would have avoided.
type Estimate struct {
	Since    time.Time `json:"since,omitzero"`
	Requests uint64    `json:"requests"`
	Bytes    uint64    `json:"bytes"`
	Cost     float64   `json:"cost"`
}

// An Estimator counts repeated fetches of fresh or unchanged assets on handlers without a cache. The zero value is ready for use.
type Estimator struct {
	mu       sync.Mutex
	entries  *simplelru.LRU[selector, estimatedEntry]
	estimate Estimate
}

// estimatedEntry stands for an entry that a cache would hold.
type estimatedEntry struct {
	expiry     time.Time
	validators Digest
}

// estimatingWriter passes a response on unchanged, and records it if a cache would have stored it.
type estimatingWriter struct {
	h1.ResponseWriter
	estimator *Estimator
	request   Request
	fetch     Fetch
	stored    *response
	bodySize  int64
}

// Forward forwards r through backend, and counts it if it would have been a hit.
func (e *Estimator) Forward(w h1.ResponseWriter, r Request, backend Backend) {
	observer := &estimatingWriter{ResponseWriter: w, estimator: e, request: r}
	backend.Forward(observer, r.Request, &observer.fetch)
}

func (w *estimatingWriter) WriteHead(head *h1.Response) {
	if now := time.Now(); w.request.Method == http.MethodGet && !w.fetch.IsFailure {
		w.stored = newStorableResponse(&w.request, head, &w.fetch, now, now)
	}
	w.ResponseWriter.WriteHead(head)
}

func (w *estimatingWriter) Write(data []byte) (int, error) {
	w.bodySize += int64(len(data))
	return w.ResponseWriter.Write(data)
}

func (w *estimatingWriter) Finish(trailer h1.Header) error {
	if requested := parseCacheControl(w.request.Header); w.stored != nil && w.request.isCacheable(requested) {
		w.estimator.recordFetch(w.stored, requested, w.bodySize)
	}
	return w.ResponseWriter.Finish(trailer)
}

func (e *Estimator) recordFetch(stored *response, requested directives, bodySize int64) {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.entries == nil {
		e.entries, _ = simplelru.NewLRU[selector, estimatedEntry](maxEstimatedCount, nil) // It fails only for a size below 1.
		e.estimate.Since = now
	}
	header, byteCount := stored.head.Header, bodySize
	current := estimatedEntry{now.Add(stored.computeTTL(now)), HashParts(header.Get("ETag"), header.Get("Last-Modified"))}
	if earlier, _ := e.entries.Get(stored.Selector); now.Before(earlier.expiry) && stored.isAcceptable(requested, 0, now) {
		byteCount += stored.Source.Overhead
	} else if e.entries.Add(stored.Selector, current); !stored.hasValidator() || earlier.validators != current.validators {
		return
	}
	e.estimate.Requests++
	e.estimate.Bytes += uint64(byteCount)
	e.estimate.Cost += stored.Source.PricePerGB * float64(byteCount) / humanize.GByte
}

func (e *Estimator) resetEstimate() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.entries, e.estimate = nil, Estimate{}
}

// Estimate returns the totals so far.
func (e *Estimator) Estimate() Estimate {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.estimate
}
