package cache

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/h1"
)

const (
	// A response without an explicit lifetime is fresh for a tenth of the time since its last modification.
	heuristicDivisor     = 10
	maxHeuristicLifetime = 24 * time.Hour
	// maxDisconnectedStaleness bounds the use of a stale response while the origin cannot be reached.
	maxDisconnectedStaleness = 5 * time.Minute
)

var (
	heuristicStatuses = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501}
	// unstorableStatuses describe one request, connection or client address, and not the resource.
	unstorableStatuses = []int{206, 304, 401, 403, 407, 408, 412, 416, 417, 421, 428, 429, 431, 451, 511}
)

// response is a stored response. It is immutable once other requests can see it.
type response struct {
	metadata
	head       h1.Response
	directives directives
	lifetime   time.Duration
	// body is set if it is small enough to stay in memory.
	body []byte
}

// isProxyField reports whether this proxy added a field for one client.
func isProxyField(f h1.Field) bool { return f.HasPrefix("Exitvane-") }

// newResponse copies the end-to-end fields of head, and computes its age by RFC 9111 section 4.2.3.
func newResponse(head *h1.Response, requested, received time.Time) *response {
	r := &response{head: h1.Response{Status: head.Status, Reason: head.Reason}, metadata: metadata{Size: parseContentLength(head.Header)}}
	r.head.Header = slices.DeleteFunc(slices.Clone(head.Header), func(f h1.Field) bool {
		return isProxyField(f) || f.Is("Transfer-Encoding") || f.Is("Connection") || f.Is("Age")
	})
	// Browsers request media with "Range: bytes=0-", and get the whole body as a 206.
	if head.Status == http.StatusPartialContent && head.Header.Get("Content-Range") == formatContentRange(0, r.Size, r.Size) {
		r.head.Status, r.head.Reason = http.StatusOK, ""
		r.head.Header.Del("Content-Range")
	}
	firstAge, _, _ := strings.Cut(head.Header.Get("Age"), ",")
	age := received.Sub(requested) + parseDeltaSeconds(strings.TrimSpace(firstAge))
	if date, valid := parseDate(head.Header.Get("Date")); valid {
		age = max(age, min(received.Truncate(time.Second).Sub(date), maxDelta))
	} else {
		r.head.Header.Set("Date", received.UTC().Format(http.TimeFormat))
	}
	r.Generated = received.Add(-age)
	r.computeLifetime()
	return r
}

// newStorableResponse returns nil if the cache may not store head as the response to request.
func newStorableResponse(request *Request, head *h1.Response, fetch *Fetch, requested, received time.Time) *response {
	isAsset := (head.Status == http.StatusOK || head.Status == http.StatusPartialContent) && asset.IsAssetResponse(head.Header.Get("Content-Type"), request.AssetType)
	if fetch.IsCloseDelimited || !isAsset && !request.StoreAll {
		return nil
	}
	r := newResponse(head, requested, received)
	if !r.isStorable(received) {
		return nil
	}
	r.Source, r.Selector = fetch.Source, selector{URL: request.URL, Partition: request.Partition, IsAsset: isAsset}
	r.Selector.VaryNames = r.listVaryNames()
	r.Selector.Variant = computeVariant(r.Selector.VaryNames, request.Header)
	return r
}

func formatContentRange(start, end, size int64) string {
	return fmt.Sprintf("bytes %d-%d/%d", start, end-1, size)
}

// computeLifetime follows RFC 9111 section 4.2.1.
func (r *response) computeLifetime() {
	header := r.head.Header
	r.directives, r.lifetime = parseCacheControl(header), 0
	if r.directives.hasAny("no-cache") || r.directives == nil && header.HasToken("Pragma", "no-cache") {
		return
	}
	date, _ := parseDate(header.Get("Date"))
	if lifetime, found := r.directives.getDuration("s-maxage"); found {
		r.lifetime = lifetime
	} else if lifetime, found := r.directives.getDuration("max-age"); found {
		r.lifetime = lifetime
	} else if values := header.Values("Expires"); values != nil {
		if expires, valid := parseDate(values[0]); valid && len(values) == 1 {
			r.lifetime = min(max(0, expires.Sub(date)), maxDelta)
		}
	} else if modified, valid := parseDate(header.Get("Last-Modified")); valid && r.allowsHeuristics() {
		r.lifetime = min(max(0, date.Sub(modified)/heuristicDivisor), maxHeuristicLifetime)
	}
}

func (r *response) allowsHeuristics() bool {
	return slices.Contains(heuristicStatuses, r.head.Status) || r.directives.hasAny("public")
}

// isStorable applies RFC 9111 section 3. It also excludes responses that set a cookie, and those that could never be reused.
func (r *response) isStorable(now time.Time) bool {
	header, status := r.head.Header, r.head.Status
	forbidden := r.directives.hasAny("no-store")
	if r.directives.hasAny("must-understand") {
		forbidden = http.StatusText(status) == ""
	}
	if forbidden || r.directives.hasAny("private") || slices.Contains(unstorableStatuses, status) ||
		header.Has("Set-Cookie") || header.HasToken("Vary", "*") || strings.HasPrefix(header.Get("Content-Type"), "text/event-stream") {
		return false
	}
	cacheable := r.allowsHeuristics() || r.directives.hasAny("max-age", "s-maxage") || header.Has("Expires")
	return cacheable && (r.computeTTL(now) > 0 || r.hasValidator() || r.directives.hasAny("stale-while-revalidate", "stale-if-error"))
}

func (r *response) hasValidator() bool {
	return r.head.Header.Has("ETag") || r.head.Header.Has("Last-Modified")
}

// computeTTL returns the remaining freshness lifetime, which is negative for a stale response.
func (r *response) computeTTL(now time.Time) time.Duration { return r.lifetime - now.Sub(r.Generated) }

// isAcceptable reports whether r satisfies a request's directives without validation, if it may be stale by tolerance.
func (r *response) isAcceptable(request directives, tolerance time.Duration, now time.Time) bool {
	if maxAge, found := request.getDuration("max-age"); found && now.Sub(r.Generated) >= maxAge || request.hasAny("no-cache") {
		return false
	}
	if maxStale, found := request.getDuration("max-stale"); found {
		if tolerance = maxStale; request["max-stale"] == "" {
			tolerance = maxDelta
		}
	}
	minFresh, _ := request.getDuration("min-fresh")
	ttl := r.computeTTL(now) - minFresh
	return ttl > 0 || ttl+tolerance > 0 && minFresh == 0 && !r.directives.hasAny("must-revalidate", "proxy-revalidate", "s-maxage", "no-cache")
}

// mayReplaceError reports whether r, though stale, may replace an error with that status: by
// stale-if-error (RFC 5861), or because no response came at all (RFC 9111 section 4.2.4).
func (r *response) mayReplaceError(status int, isProxyError bool, request directives, now time.Time) bool {
	tolerance, _ := r.directives.getDuration("stale-if-error")
	if isProxyError && r.lifetime > 0 && (status == http.StatusBadGateway || status == http.StatusGatewayTimeout) {
		tolerance = max(tolerance, maxDisconnectedStaleness)
	}
	return status >= http.StatusInternalServerError && tolerance > 0 && r.isAcceptable(request, tolerance, now)
}

// mergeUpdate returns r with the fields and the age of a 304 (RFC 9111 section 3.2). Fields keep their
// positions. The result is nil if the 304 describes another representation (section 4.3.4).
func (r *response) mergeUpdate(update *response) *response {
	if tag, storedTag := update.head.Header.Get("ETag"), r.head.Header.Get("ETag"); tag != "" && storedTag != "" && !isWeakMatch(tag, storedTag) {
		return nil
	}
	merged := *r
	merged.Generated, merged.head.Header = update.Generated, slices.Clone(r.head.Header)
	header := &merged.head.Header
	for i, field := range update.head.Header {
		switch {
		case field.Is("Content-Length"), field.Is("Content-Encoding"), field.Is("Content-Range"):
		case update.head.Header.Index(field.Name) == i:
			header.Set(field.Name, field.Value)
		default:
			header.Add(field.Name, field.Value)
		}
	}
	merged.computeLifetime()
	return &merged
}

// listVaryNames returns the names of the request fields that select r, separated by commas. Origins
// often omit three from Vary, which a browser's own cache hides: Origin, Accept-Encoding and Cookie.
func (r *response) listVaryNames() string {
	names := []string{"origin"}
	for name := range splitList(r.head.Header, "Vary") {
		names = append(names, strings.ToLower(name))
	}
	if r.head.Header.Has("Content-Encoding") {
		names = append(names, "accept-encoding")
	}
	if !r.Selector.IsAsset {
		names = append(names, "cookie")
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ",")
}

// computeVariant hashes the request's values of the fields in varyNames, normalized by RFC 9111 section 4.1.
func computeVariant(varyNames string, request h1.Header) Digest {
	text := make([]byte, 0, 256)
	for name := range strings.SplitSeq(varyNames, ",") {
		if text = append(text, '\n'); !request.Has(name) {
			continue
		}
		text = append(text, name...)
		for member := range splitList(request, name) {
			if name == "accept-language" || name == "accept-encoding" {
				member = strings.ToLower(member)
			}
			text = append(append(text, ','), member...)
		}
	}
	return computeDigest(text)
}

// isNotModified evaluates a request's If-None-Match or If-Modified-Since against r (RFC 9111 section 4.3.2).
func (r *response) isNotModified(request h1.Header) bool {
	header := r.head.Header
	if r.head.Status >= http.StatusMultipleChoices {
		return false
	}
	if request.Has("If-None-Match") {
		tags := slices.Collect(splitList(request, "If-None-Match"))
		return slices.ContainsFunc(tags, func(tag string) bool { return tag == "*" || isWeakMatch(tag, header.Get("ETag")) })
	}
	since, valid := parseDate(request.Get("If-Modified-Since"))
	if !valid {
		return false
	}
	modified, known := parseDate(header.Get("Last-Modified"))
	if !known {
		modified, _ = parseDate(header.Get("Date"))
	}
	return !modified.After(since)
}

// selectRange returns the part of r's body that a request's Range and If-Range select.
func (r *response) selectRange(request h1.Header) (start, end int64, isPartial bool) {
	condition := request.Get("If-Range")
	matches := condition == "" || condition == r.head.Header.Get("Last-Modified") || condition == r.head.Header.Get("ETag") && condition[0] == '"'
	if start, end, valid := parseRange(request.Get("Range"), r.Size); valid && matches && r.head.Status == http.StatusOK {
		return start, end, true
	}
	return 0, r.Size, false
}
