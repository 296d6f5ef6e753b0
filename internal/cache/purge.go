package cache

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/exitvane/exitvane/internal/h1"
)

// runPurge calls purge with mu held, and returns its result. c may be nil.
func (c *Cache) runPurge(purge func() (count int)) int {
	if c == nil {
		return 0
	}
	<-c.loading.Done()
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	if !c.isLoaded {
		c.deferredPurges = append(c.deferredPurges, purge)
	}
	return purge()
}

// purgeEntries removes an origin's entries that match. The caller holds mu.
func (c *Cache) purgeEntries(origin string, matches func(*entry) bool) (count int) {
	for e := range c.byOrigin[origin] {
		if matches(e) && c.removeEntry(e) {
			count++
		}
	}
	c.stats.Purged += uint64(count)
	return count
}

// discardFlights keeps the fetches in progress that match from being stored or joined. The caller holds mu.
func (c *Cache) discardFlights(matches func(*flight) bool) {
	for _, flights := range c.flights {
		for _, f := range flights {
			f.isDiscarded = f.isDiscarded || matches(f)
		}
	}
}

// PurgeOrigin removes the entries of an origin, or all entries if origin is empty, and returns their number.
func (c *Cache) PurgeOrigin(origin string) int {
	return c.runPurge(func() (count int) {
		c.discardFlights(func(f *flight) bool { return origin == "" || f.origin == origin })
		for name := range c.byOrigin {
			if origin == "" || name == origin {
				count += c.purgeEntries(name, func(*entry) bool { return true })
			}
		}
		return count
	})
}

// PurgePair removes what an exit has fetched from an origin, after its responses were found to be blocks.
func (c *Cache) PurgePair(origin, exit string) int {
	return c.runPurge(func() int {
		c.discardFlights(func(f *flight) bool { return f.origin == origin && f.exit == exit })
		return c.purgeEntries(origin, func(e *entry) bool { return e.exit == exit })
	})
}

// PurgeBlock removes the entries of a URL that was reported as blocked, and the origin's other entries with the same body.
func (c *Cache) PurgeBlock(url Digest) int {
	return c.purgeURL(url, func(block *entry) int {
		return c.purgeEntries(block.origin, func(e *entry) bool { return e.URL == url || e.bodyID == block.bodyID })
	})
}

// purgeURL discards the flights of a URL in all partitions, and calls remove until the URL has no entry.
func (c *Cache) purgeURL(url Digest, remove func(*entry) (count int)) int {
	return c.runPurge(func() (count int) {
		for _, f := range c.flights[url] {
			f.isDiscarded = true
		}
		for len(c.byURL[url]) > 0 {
			count += remove(c.byURL[url][0])
		}
		return count
	})
}

// bypassWriter passes on a response that is not stored. After an unsafe method it
// invalidates entries before the client can learn of the change (RFC 9111 section 4.4).
type bypassWriter struct {
	h1.ResponseWriter
	transaction *transaction
	cacheStatus string
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

func (w *bypassWriter) WriteHead(head *h1.Response) {
	if x := w.transaction; !slices.Contains(safeMethods, x.Method) && head.Status < http.StatusBadRequest {
		invalidate := func(e *entry) int {
			x.cache.removeEntry(e)
			return 1
		}
		x.cache.purgeURL(x.URL, invalidate)
		for _, location := range append(head.Header.Values("Location"), head.Header.Values("Content-Location")...) {
			if reference, err := url.Parse(location); err == nil {
				if digest, isSameOrigin := x.backend.ResolveReference(reference); isSameOrigin {
					x.cache.purgeURL(digest, invalidate)
				}
			}
		}
	}
	addCacheStatus(&head.Header, w.cacheStatus)
	w.ResponseWriter.WriteHead(head)
}
