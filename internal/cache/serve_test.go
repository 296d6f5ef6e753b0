package cache

import (
	"math"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

const megabyte = 1 << 20

func TestResponsesAreReusedOnlyWhereAllowed(t *testing.T) {
	// In a synctest bubble the time is 2000-01-01 00:00:00 UTC.
	const image, page = "Content-Type: image/png | ", "Content-Type: text/html | "
	for _, c := range []struct {
		name, first, second string
		response            mockResponse
		storeAll, isHit     bool
		delay               time.Duration
	}{
		{name: "fresh", response: mockResponse{fields: freshImage}, delay: 99 * time.Second, isHit: true},
		{name: "expired", response: mockResponse{fields: freshImage}, delay: 100 * time.Second},
		{name: "Age counts", response: mockResponse{fields: freshImage + " | Age: 95"}, delay: 6 * time.Second},
		{name: "s-maxage wins", response: mockResponse{fields: freshImage + ", s-maxage=1"}, delay: 2 * time.Second},
		{name: "quoted directive", response: mockResponse{fields: image + `Cache-Control: x="a, max-age=9", max-age=0`}},
		{name: "huge max-age", response: mockResponse{fields: image + "Cache-Control: max-age=" + strings.Repeat("9", 40)}, isHit: true},
		{name: "Expires", response: mockResponse{fields: image + "Expires: Sat, 01 Jan 2000 00:01:00 GMT"}, isHit: true},
		{name: "invalid Expires", response: mockResponse{fields: image + "Expires: Sat, 01 Jan 2000 1:01:00 GMT"}},
		{name: "heuristic", response: mockResponse{fields: image + "Last-Modified: Fri, 31 Dec 1999 23:00:00 GMT"}, delay: 5 * time.Minute, isHit: true},
		{name: "heuristic expired", response: mockResponse{fields: image + "Last-Modified: Fri, 31 Dec 1999 23:00:00 GMT"}, delay: 7 * time.Minute},
		{name: "no lifetime", response: mockResponse{fields: image}},
		{name: "page", response: mockResponse{fields: page + "Cache-Control: max-age=100"}},
		{name: "page with store all", response: mockResponse{fields: page + "Cache-Control: max-age=100"}, storeAll: true, isHit: true},
		{name: "page for another cookie", response: mockResponse{fields: page + "Cache-Control: max-age=100"}, storeAll: true, first: "Cookie: a=1", second: "Cookie: a=2"},
		{name: "asset for another cookie", response: mockResponse{fields: freshImage}, first: "Cookie: a=1", second: "Cookie: a=2", isHit: true},
		{name: "generic type", response: mockResponse{fields: "Content-Type: application/octet-stream | Cache-Control: max-age=9"}, isHit: true},
		{name: "private", response: mockResponse{fields: freshImage + ", private"}},
		{name: "no-store", response: mockResponse{fields: freshImage + ", No-Store"}},
		{name: "Set-Cookie", response: mockResponse{fields: freshImage + " | set-cookie: a=1"}},
		{name: "stored with Authorization", response: mockResponse{fields: freshImage + ", public"}, first: "Authorization: Bearer a"},
		{name: "requested with Authorization", response: mockResponse{fields: freshImage}, second: "Authorization: Bearer a"},
		{name: "API key", response: mockResponse{fields: freshImage}, first: "x-api-key: a", second: "x-api-key: b"},
		{name: "block", response: mockResponse{fields: freshImage, fetch: Fetch{IsFailure: true}}},
		{name: "403", response: mockResponse{status: 403, fields: freshImage}, storeAll: true},
		{name: "close-delimited", response: mockResponse{fields: freshImage, isChunked: true, fetch: Fetch{IsCloseDelimited: true}}},
		{name: "chunked", response: mockResponse{fields: freshImage, isChunked: true}, isHit: true},
		{name: "truncated", response: mockResponse{fields: freshImage, truncateAt: 3}},
		{name: "truncated chunked", response: mockResponse{fields: freshImage, isChunked: true, truncateAt: 3}},
		{name: "part", response: mockResponse{status: 206, fields: freshImage + " | Content-Range: bytes 0-4/9"}, first: "Range: bytes=0-4"},
		{name: "whole body as 206", response: mockResponse{status: 206, fields: freshImage + " | Content-Range: bytes 0-4/5"}, first: "Range: bytes=0-", isHit: true},
		{name: "same variant", response: mockResponse{fields: freshImage + " | Vary: Accept"}, first: "Accept: a, b", second: "accept: a | Accept: b", isHit: true},
		{name: "other variant", response: mockResponse{fields: freshImage + " | Vary: Accept"}, first: "Accept: a", second: "Accept: b"},
		{name: "Vary *", response: mockResponse{fields: freshImage + " | Vary: Accept, *"}},
		{name: "encoded without Vary", response: mockResponse{fields: freshImage + " | Content-Encoding: br"}, first: "Accept-Encoding: br"},
		{name: "CORS without Vary", response: mockResponse{fields: freshImage}, second: "Origin: https://other.example"},
		{name: "request no-cache", response: mockResponse{fields: freshImage}, second: "Pragma: no-cache"},
		{name: "request min-fresh", response: mockResponse{fields: freshImage}, second: "Cache-Control: min-fresh=200"},
		{name: "request max-stale", response: mockResponse{fields: freshImage}, second: "Cache-Control: max-stale=9", delay: 105 * time.Second, isHit: true},
		{name: "must-revalidate", response: mockResponse{fields: freshImage + ", must-revalidate"}, second: "Cache-Control: max-stale", delay: 105 * time.Second},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.response.body = []byte("hello")
				f := newFixture(t, megabyte, c.response)
				f.storeAll = c.storeAll
				f.sendRequest(http.MethodGet, "/a.png", c.first)
				time.Sleep(c.delay)
				client := f.sendRequest(http.MethodGet, "/a.png", c.second)
				if isHit := f.fetchCount.Load() == 1; isHit != c.isHit || isHit != strings.HasPrefix(client.getCacheStatus(), "hit") {
					t.Fatalf("%d fetches and Cache-Status %q; expected a hit: %t", f.fetchCount.Load(), client.getCacheStatus(), c.isHit)
				}
				if c.isHit {
					f.expectBody(client, c.response.body)
				}
			})
		})
	}
}

func TestHitKeepsOrderCaseAndBytesOfFieldsAcrossRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fields = "x_b: caf\xe9 | CONTENT-TYPE: image/png | Date: Sat, 01 Jan 2000 00:00:00 GMT | x_b: 2 | cache-control: max-age=100"
		f := newFixture(t, megabyte, mockResponse{fields: fields, body: []byte("hello")})
		f.expectGet("/a.png", "", "fwd=uri-miss; stored")
		time.Sleep(30 * time.Second)
		f.restartCache()
		expected := parseFields(fields + " | Content-Length: 5 | Age: 30 | Cache-Status: exitvane; hit; ttl=70 | Exitvane-Attempts: 0")
		if actual := f.expectGet("/a.png", "", "hit").head.Header; !reflect.DeepEqual(actual, expected) {
			t.Errorf("the header is %v, expected %v", actual, expected)
		}
		if saved := f.savedBytes.Load(); saved != 5+fetchOverhead {
			t.Errorf("the hit saved %d bytes, expected the %d of the fetch", saved, 5+fetchOverhead)
		}
	})
}

func TestPartitionsAndStoreModesShareNoEntry(t *testing.T) {
	f := newFixture(t, megabyte, mockResponse{fields: "Content-Type: text/html | Cache-Control: max-age=100"})
	f.storeAll, f.partition = true, "ann"
	f.expectGet("/", "", "fwd=uri-miss; stored")
	f.expectGet("/", "", "hit")
	f.partition = "bob"
	f.expectGet("/", "", "fwd=uri-miss; stored")
	f.storeAll = false
	f.expectGet("/", "", "fwd=uri-miss")
}

func TestRevalidationUpdatesEntryWithoutFetchingBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		original := mockResponse{fields: freshImage + ` | ETag: "1" | X-Version: old`, body: generateBody(maxMemoryBodySize + 1)}
		f := newFixture(t, megabyte, original)
		notModified := `ETag: "1" | X-Version: new | Cache-Control: max-age=500`
		f.respond = func(r *h1.Request) mockResponse {
			if r.Header.Get("If-None-Match") == `"1"` {
				return mockResponse{status: http.StatusNotModified, fields: notModified}
			}
			return original
		}
		f.expectGet("/a.png", "", "fwd=uri-miss")
		time.Sleep(200 * time.Second)
		f.expectBody(f.expectGet("/a.png", `If-None-Match: "0"`, "fwd=stale; fwd-status=304"), original.body)
		f.restartCache()
		time.Sleep(400 * time.Second)
		if version := f.expectGet("/a.png", "", "hit").head.Header.Get("X-Version"); version != "new" {
			t.Errorf("X-Version is %q, expected the 304's", version)
		}

		notModified = "Set-Cookie: id=7"
		if client := f.expectGet("/a.png", "Cache-Control: no-cache", "fwd=request; fwd-status=304"); !client.head.Header.Has("Set-Cookie") {
			t.Error("the cookie of the 304 did not reach its client")
		}
		f.expectGet("/a.png", "", "fwd=uri-miss")

		notModified = `ETag: "2"`
		f.expectBody(f.expectGet("/a.png", "Cache-Control: no-cache", "fwd=uri-miss"), original.body)
	})
}

func TestConditionalRangeAndHeadRequestsAreServedFromEntry(t *testing.T) {
	body := generateBody(400_000)
	f := newFixture(t, megabyte, mockResponse{fields: freshImage + ` | ETag: "1" | Last-Modified: Fri, 31 Dec 1999 23:00:00 GMT`, body: body})
	f.expectGet("/a.png", "", "fwd=uri-miss")
	for _, c := range []struct {
		method, fields string
		status         int
		body           []byte
	}{
		{"GET", `If-None-Match: "0", W/"1"`, 304, nil},
		{"GET", `If-None-Match: "0" | If-Modified-Since: Sat, 01 Jan 2000 00:00:00 GMT`, 200, body},
		{"GET", "If-Modified-Since: Friday, 31-Dec-99 23:00:00 GMT", 304, nil},
		{"GET", "If-Modified-Since: Fri Dec 31 22:59:59 1999", 200, body},
		{"GET", "Range: bytes=65000-140000", 206, body[65000:140001]},
		{"GET", `Range: bytes=-10 | If-Range: "1"`, 206, body[len(body)-10:]},
		{"GET", `Range: bytes=5- | If-Range: "0"`, 200, body},
		{"GET", "Range: bytes=0-1,5-6", 200, body},
		{"HEAD", "", 200, nil},
	} {
		client := f.sendRequest(c.method, "/a.png", c.fields)
		if f.expectBody(client, c.body); client.head.Status != c.status {
			t.Errorf("%s [%s]: status %d, expected %d", c.method, c.fields, client.head.Status, c.status)
		}
	}
	if status := f.sendRequest("GET", "/b.png", "Cache-Control: only-if-cached").head.Status; status != http.StatusGatewayTimeout {
		t.Errorf("only-if-cached got %d for a missing entry, expected 504", status)
	}
	f.expectFetchCount(1)
}

func TestStaleResponseReplacesErrorOnlyWhereAllowed(t *testing.T) {
	unreachable := mockResponse{status: 502, fetch: Fetch{IsProxyError: true}}
	for _, c := range []struct {
		directives string
		staleness  time.Duration
		failure    mockResponse
		expected   int
	}{
		{"", time.Minute, unreachable, 200},
		{"", time.Hour, unreachable, 502},
		{", must-revalidate", time.Minute, unreachable, 502},
		{"", time.Minute, mockResponse{status: 503, fetch: Fetch{IsProxyError: true}}, 503},
		{"", time.Minute, mockResponse{status: 500}, 500},
		{", stale-if-error=90", time.Minute, mockResponse{status: 500}, 200},
		{", stale-if-error=90", time.Minute, mockResponse{status: 404}, 404},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, megabyte, mockResponse{fields: freshImage + c.directives})
			f.expectGet("/a.png", "", "fwd=uri-miss")
			time.Sleep(100*time.Second + c.staleness)
			f.respond = func(*h1.Request) mockResponse { return c.failure }
			if status := f.expectGet("/a.png", "", "fwd=stale").head.Status; status != c.expected {
				t.Errorf("%+v: status %d", c, status)
			}
		})
	}
}

func TestStaleWhileRevalidateRefreshesOnceInBackground(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, megabyte, mockResponse{fields: freshImage + ", stale-while-revalidate=50", body: []byte("old")})
		f.expectGet("/a.png", "", "fwd=uri-miss")
		time.Sleep(120 * time.Second)
		f.respond = func(*h1.Request) mockResponse {
			time.Sleep(time.Second)
			return mockResponse{fields: freshImage, body: []byte("new")}
		}
		for range 3 {
			f.expectBody(f.expectGet("/a.png", "", "hit; ttl=-20"), []byte("old"))
		}
		time.Sleep(2 * time.Second)
		f.expectBody(f.expectGet("/a.png", "", "hit"), []byte("new"))
		f.expectFetchCount(2)
	})
}

func TestSuccessfulUnsafeRequestInvalidatesURLAndLocation(t *testing.T) {
	f := newFixture(t, megabyte, mockResponse{})
	status := http.StatusInternalServerError
	f.respond = func(r *h1.Request) mockResponse {
		if r.Method == http.MethodPost {
			return mockResponse{status: status, fields: "Location: /b.png | Content-Location: http://other.example/c.png"}
		}
		return mockResponse{fields: freshImage}
	}
	for _, path := range []string{"/a.png", "/b.png", "/c.png"} {
		f.expectGet(path, "", "fwd=uri-miss")
	}
	f.sendRequest(http.MethodPost, "/a.png", "")
	f.expectGet("/a.png", "", "hit")
	status = http.StatusSeeOther
	f.sendRequest(http.MethodPost, "/a.png", "")
	f.expectGet("/a.png", "", "fwd=uri-miss")
	f.expectGet("/b.png", "", "fwd=uri-miss")
	f.expectGet("/c.png", "", "hit")
}

func TestEstimatorCountsOnlyWhatCacheWouldSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var estimator Estimator
		f := newFixture(t, megabyte, mockResponse{})
		recordFetch := func(path, fields string) {
			f.respond = func(*h1.Request) mockResponse {
				return mockResponse{fields: fields, body: make([]byte, 1000-fetchOverhead), fetch: Fetch{Source: Source{PricePerGB: 2e6}}}
			}
			estimator.Forward(new(recordingClient), f.newRequest(t.Context(), http.MethodGet, path, ""), f)
		}
		for range 3 {
			recordFetch("/a.png", freshImage)
			recordFetch("/unchanged.png", `Content-Type: image/png | Cache-Control: no-cache | ETag: "1"`)
			recordFetch("/changed.png", "Content-Type: image/png | Cache-Control: no-cache | ETag: "+time.Now().String())
			recordFetch("/b.png", freshImage+", private")
			recordFetch("/", "Content-Type: text/html | Cache-Control: max-age=100")
			time.Sleep(60 * time.Second)
		}
		if e := estimator.Estimate(); e.Requests != 3 || e.Bytes != 2400 || math.Abs(e.Cost-4.8) > 1e-9 {
			t.Errorf("the estimate is %+v, expected a hit of 1000 bytes and two revalidations of 700, at 2 a kB", e)
		}
	})
}

func FuzzFieldParsers(f *testing.F) {
	for _, seed := range []string{`max-age="5", a="\",", ,`, "bytes=-5", "Friday, 31-Dec-99 23:00:00 GMT", `"\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		head := h1.Response{Status: http.StatusOK}
		for _, name := range []string{"Cache-Control", "Age", "Date", "Expires", "Vary", "Content-Length", "Range", "If-Range", "If-Modified-Since"} {
			head.Header.Add(name, value)
		}
		now := time.Now()
		r := newResponse(&head, now, now)
		if r.lifetime < 0 || r.lifetime > maxDelta || r.Generated.After(now) {
			t.Errorf("%q gives the lifetime %v from %v", value, r.lifetime, r.Generated)
		}
		r.isNotModified(head.Header)
		computeVariant(r.listVaryNames(), head.Header)
		if start, end, valid := parseRange(value, 100); valid && (start < 0 || end > 100) {
			t.Errorf("%q selects %d to %d of 100 bytes", value, start, end)
		}
	})
}

func TestTwoDigitYearIsAtMostFiftyYearsAheadAndMatchesItsWeekday(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		for text, expected := range map[string]int{
			"Thursday, 01-Jan-70 00:00:00 GMT":  1970,
			"Wednesday, 01-Jan-70 00:00:00 GMT": 2070,
			"Sunday, 01-Jan-90 00:00:00 GMT":    1990,
			"Saturday, 01-Jan-50 00:00:00 GMT":  2050,
		} {
			if date, valid := parseDate(text); !valid || date.Year() != expected {
				t.Errorf("%s is read as %v (valid: %t), expected the year %d", text, date, valid, expected)
			}
		}
	})
}
