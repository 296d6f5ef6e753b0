package cache

import (
	"context"
	"crypto/sha256"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/h1"
)

const (
	// maxFollowCount is how many flights a request waits for before it fetches by itself.
	maxFollowCount = 3
	// maxSpeculativeWait bounds the wait for a flight unless an asset was requested: it may be a long poll.
	maxSpeculativeWait = 5 * time.Second
)

// Request is a client's request with all that the cache needs to know about it.
type Request struct {
	*h1.Request
	// URL and Partition are from HashParts. Requests share entries only within one Partition.
	URL, Partition Digest
	// Origin names the group of hosts by which entries are purged.
	Origin    string
	AssetType asset.Type
	// StoreAll admits responses that are not assets.
	StoreAll bool
	// MaxWait bounds the wait for another request's response head, and WriteTimeout each write to the client.
	MaxWait, WriteTimeout time.Duration
}

// Fetch is the result of Backend.Forward. It is set before the response head is written.
type Fetch struct {
	Source
	// IsBackground is set by the cache, for a fetch that outlives its client's request.
	IsBackground bool
	// IsFailure marks a block or another failed attempt, and IsProxyError a response that the proxy generated.
	IsFailure, IsProxyError bool
	// IsCloseDelimited marks a body whose truncation cannot be detected.
	IsCloseDelimited bool
}

// Backend is the proxy behind the cache, for one request.
type Backend interface {
	// Forward sends r to the origin and writes the response to w. It may modify r.
	Forward(w h1.ResponseWriter, r *h1.Request, fetch *Fetch)
	// AddHitHeaders adds the proxy's own fields to a response for which nothing was forwarded.
	AddHitHeaders(header *h1.Header)
	// RecordHit reports that reusing the response from source avoided savedBytes of traffic.
	RecordHit(source Source, savedBytes int64)
	// ResolveReference returns the digest of a URL relative to the request's, if it has the same origin.
	ResolveReference(reference *url.URL) (digest Digest, isSameOrigin bool)
}

// Digest is a truncated SHA-256. URLs and request fields can hold secrets, so the cache keeps only their digests.
type Digest [16]byte

func computeDigest(data []byte) Digest {
	sum := sha256.Sum256(data)
	return Digest(sum[:])
}

// HashParts returns the digest of the parts of a URL or a partition.
func HashParts(parts ...string) Digest {
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = append(append(text, part...), 0)
	}
	return computeDigest(text)
}

// transaction is the state of one request.
type transaction struct {
	Request
	cache      *Cache
	backend    Backend
	client     h1.ResponseWriter
	directives directives
	now        time.Time

	// entry matches the request, and stored is its response at that revision. Both may be nil.
	entry    *entry
	stored   *response
	revision int
	// varyNames is that of the last response that was seen for this URL.
	varyNames string
	// forwardReason is the fwd parameter of Cache-Status.
	forwardReason string
	isBackground  bool
}

// Serve responds to r from the cache or through backend.
func (c *Cache) Serve(w h1.ResponseWriter, r Request, backend Backend) {
	x := &transaction{Request: r, cache: c, backend: backend, client: w, directives: parseCacheControl(r.Header)}
	if x.directives == nil && r.Header.HasToken("Pragma", "no-cache") {
		x.directives = directives{"no-cache": ""}
	}
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		backend.Forward(&bypassWriter{w, x, "fwd=method"}, r.Request, new(Fetch))
	case !r.isCacheable(x.directives):
		backend.Forward(&bypassWriter{w, x, "fwd=bypass"}, r.Request, new(Fetch))
	default:
		<-c.loading.Done()
		x.serveCacheable()
	}
}

// bypassFields make a request's response specific to it, or are for the origin to evaluate.
var bypassFields = []string{"Authorization", "X-API-Key", "X-Auth-Token", "Upgrade", "If-Match", "If-Unmodified-Since"}

func (r *Request) isCacheable(d directives) bool {
	return r.ContentLength == 0 && !d.hasAny("no-store") && !slices.ContainsFunc(bypassFields, r.Header.Has)
}

// isUnconditional reports whether forwarding the request can yield a complete response.
func (x *transaction) isUnconditional() bool {
	byteRange := x.Header.Get("Range")
	return x.Method == http.MethodGet && (byteRange == "" || byteRange == "bytes=0-") &&
		(x.stored != nil && x.stored.hasValidator() || !x.Header.Has("If-None-Match") && !x.Header.Has("If-Modified-Since"))
}

// serveCacheable repeats until a response is complete. Each repeat follows a change: an entry was stored or removed, or a flight ended.
func (x *transaction) serveCacheable() {
	var waitDeadline time.Time
	for followCount := 0; ; {
		x.lookUpEntry()
		if x.stored != nil && x.isReusable() {
			if x.sendStored(x.stored, reuse{isCollapsed: followCount > 0}) {
				return
			}
			continue
		}
		if x.directives.hasAny("only-if-cached") {
			head := h1.Response{Status: http.StatusGatewayTimeout, Header: h1.Header{{Name: "Content-Length", Value: "0"}}}
			addCacheStatus(&head.Header, "detail=only-if-cached")
			x.client.WriteHead(&head)
			_ = x.client.Finish(nil)
			return
		}
		if followCount == 0 {
			waitDeadline = x.now.Add(x.computeMaxWait())
		}
		switch f, isLeader := x.cache.joinFlight(x, followCount < maxFollowCount && x.now.Before(waitDeadline)); {
		case f == nil:
		case isLeader:
			if x.leadFlight(f) {
				return
			}
		default:
			if followCount++; x.followFlight(f, waitDeadline) {
				return
			}
		}
	}
}

func (x *transaction) computeMaxWait() time.Duration {
	destination := x.Header.Get("Sec-Fetch-Dest")
	switch {
	case !x.isUnconditional(), x.directives.hasAny("no-cache"), x.directives["max-age"] == "0", x.stored != nil && x.stored.lifetime == 0:
		return 0
	case x.AssetType != "":
		return x.MaxWait
	case !x.StoreAll && (destination != "" || strings.HasPrefix(x.Header.Get("Accept"), "text/html")):
		return 0
	}
	return min(x.MaxWait, maxSpeculativeWait)
}

// findEntry returns the newest entry that matches the request, and sets forwardReason. The caller holds mu.
func (c *Cache) findEntry(x *transaction) *entry {
	var variant Digest
	var hashedNames string
	x.forwardReason = "uri-miss"
	for _, e := range slices.Backward(c.byURL[x.URL]) {
		if e.Partition != x.Partition || !e.IsAsset && !x.StoreAll {
			continue
		}
		if e.VaryNames != hashedNames {
			variant, hashedNames = computeVariant(e.VaryNames, x.Header), e.VaryNames
		}
		if x.varyNames, x.forwardReason = e.VaryNames, "vary-miss"; e.Variant == variant {
			x.forwardReason = "stale"
			return e
		}
	}
	return nil
}

func (x *transaction) lookUpEntry() {
	c := x.cache
	c.mu.Lock()
	x.entry, x.stored = c.findEntry(x), nil
	if x.entry != nil {
		c.disk.Get(x.entry)
		x.revision = x.entry.revision
		x.stored, _ = c.memory.Get(x.entry)
	}
	c.unlockAndCleanUp()
	if x.entry != nil && x.stored == nil {
		x.stored = c.loadResponse(x.entry)
	}
	x.now = time.Now()
}

// isReusable reports whether the stored response needs no validation first. Under stale-while-revalidate it starts one.
func (x *transaction) isReusable() bool {
	if x.stored.isAcceptable(x.directives, 0, x.now) {
		return true
	}
	window, _ := x.stored.directives.getDuration("stale-while-revalidate")
	if !x.stored.isAcceptable(x.directives, window, x.now) {
		return false
	}
	background, request := *x, *x.Request.Request
	request.Method, request.Context = http.MethodGet, context.Background()
	request.Header = slices.DeleteFunc(slices.Clone(request.Header), func(f h1.Field) bool { return f.Is("Range") || f.HasPrefix("If-") })
	background.Request.Request, background.client, background.isBackground = &request, discardWriter{}, true
	if f, isLeader := x.cache.joinFlight(&background, true); isLeader {
		go background.leadFlight(f)
	} else if f != nil {
		f.removeClient()
	}
	return true
}

// followFlight reports whether the request has been dealt with. If not, the flight may have left an entry.
func (x *transaction) followFlight(f *flight, deadline time.Time) (isDone bool) {
	defer f.watchClient(x.Context)()
	select {
	case <-f.started:
	case <-time.After(time.Until(deadline)):
		if x.AssetType == "" {
			f.updateState(f.markUncacheable)
		}
		return false
	case <-x.Context.Done():
		x.client.Abort()
		return true
	}
	if f.response == nil {
		return false
	}
	s := f.response.Selector
	x.varyNames, x.now = s.VaryNames, time.Now()
	x.cache.mu.Lock()
	isInProgress := f.result == nil && !f.isDiscarded
	x.cache.unlockAndCleanUp()
	return isInProgress && (s.IsAsset || x.StoreAll) && s.Variant == computeVariant(s.VaryNames, x.Header) &&
		f.response.isAcceptable(x.directives, 0, x.now) &&
		x.sendResponse(f.response, reuse{isCollapsed: true}, func(w *bodyWriter, _, _ int64) error { return f.copyBody(x.Context, w) })
}
