package source

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/source/list"
)

func startListServer(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// page is a URL whose body can be changed. While that is "down" it responds with 503.
type page struct {
	url  string
	body atomic.Value
}

func newPage(t *testing.T, body string) *page {
	p := &page{}
	p.body.Store(body)
	p.url = startListServer(t, func(w http.ResponseWriter, _ *http.Request) {
		body := p.body.Load()
		if body == "down" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, body)
	})
	return p
}

func (r *recordingSink) waitForExits(t *testing.T, expected string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); r.String() != expected && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	r.expectPublished(t, expected)
}

func TestURLIsFetchedAtItsInterval(t *testing.T) {
	p, sink := newPage(t, "a:11"), &recordingSink{}
	startManager(t, newConfig(nil, Source{Location: p.url, Refresh: 10 * time.Millisecond}), sink)
	sink.waitForExits(t, "[a:11]")
	p.body.Store("b:22")
	sink.waitForExits(t, "[a:11] [b:22]")
}

func TestURLThatIsDownAtTheStartIsTriedAgainSoon(t *testing.T) {
	p, sink := newPage(t, "down"), &recordingSink{}
	f, logs := startManager(t, newConfig(nil, Source{Location: p.url}), sink)
	sink.waitForExits(t, "[]")
	if s := f.Status()[0]; !strings.Contains(s.Error, "503") || logs.FilterMessageSnippet("tried again").Len() != 1 {
		t.Errorf("%+v, %v", s, logs.All())
	}
	p.body.Store("a:11")
	sink.waitForExits(t, "[] [a:11]")
}

func TestPoolIsNotPublishedUntilEverySourceHasBeenTried(t *testing.T) {
	requested, response, sink := make(chan struct{}, 1), make(chan struct{}), &recordingSink{}
	slow := startListServer(t, func(w http.ResponseWriter, _ *http.Request) {
		requested <- struct{}{}
		<-response
		fmt.Fprint(w, "b:22")
	})
	startManager(t, newConfig(nil, Source{Location: writeTempList(t, "a:11")}, Source{Location: slow}), sink)
	<-requested
	close(response)
	sink.waitForExits(t, "[a:11 b:22]")
}

func TestReloadKeepsTheListOfABrokenURLEvenWithANewToken(t *testing.T) {
	registry, p, sink := &Registry{}, newPage(t, "a:11"), &recordingSink{}
	old, _ := startManager(t, newConfig(registry, Source{Location: p.url}), sink)
	sink.waitForExits(t, "[a:11]")
	p.body.Store("<html>")
	f, _ := startManager(t, newConfig(registry, Source{Location: p.url, Header: http.Header{"X-Key": {"new"}}}), sink)
	old.Stop()
	if s := f.Refresh(t.Context())[0]; s.Exits != 1 || !strings.Contains(s.Error, "HTML") {
		t.Errorf("%+v", s)
	}
	sink.expectPublished(t, "[a:11] [a:11]")
}

func TestPagesAreFollowedOnTheSameHostOnly(t *testing.T) {
	other := startListServer(t, func(http.ResponseWriter, *http.Request) { t.Error("another host was requested") })
	for last, skipped := range map[string]int{other: 1, "/?page=1": 0, "?page=empty": 0, "": 0} {
		baseURL := startListServer(t, func(w http.ResponseWriter, r *http.Request) {
			if user, _, _ := r.BasicAuth(); r.Header.Get("X-Key") != "k" || user != "u" {
				t.Errorf("%s lacks its headers", r.URL)
			}
			fmt.Fprint(w, map[string]string{
				"1":     `{"next":"?page=2","results":["a:11"]}`,
				"2":     `{"next":"` + last + `","results":["a:11","b:22"]}`,
				"empty": `{"results":[]}`,
			}[r.FormValue("page")])
		})
		l, err := ReadList(t.Context(), Source{Location: strings.Replace(baseURL, "//", "//u:p@", 1) + "/?page=1", Header: http.Header{"X-Key": {"k"}}})
		requireNoError(t, err)
		if actual := fmt.Sprint(l.Exits(list.Defaults{})); actual != "[a:11 b:22]" || l.Skipped != skipped {
			t.Errorf("next %q: %s, %v", last, actual, l.Problems)
		}
	}
}

func TestRateLimitedListGoesOnFromThePageThatWasRefused(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var requested []int
	var refused time.Time
	l, err := ReadList(t.Context(), Source{Location: startListServer(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		n, _ := strconv.Atoi(r.URL.RawQuery)
		requested = append(requested, n)
		switch {
		case n == 2 && refused.IsZero():
			refused = time.Now()
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		case n >= 2 && time.Since(refused) < 2*time.Second:
			t.Error("Retry-After was not heeded")
		case n == 3:
			fmt.Fprint(w, `{"results":["a:13"]}`)
		default:
			fmt.Fprintf(w, `{"next":"?%d","results":["a:1%d"]}`, n+1, n)
		}
	})})
	requireNoError(t, err)
	if l.Len() != 4 || fmt.Sprint(requested) != "[0 1 2 2 3]" {
		t.Errorf("%d exits from pages %v", l.Len(), requested)
	}
}

func TestPagesWithoutLinksAreAllReadOrReportedAsMissing(t *testing.T) {
	for _, c := range []struct {
		pages  map[string]string
		exits  int
		notice string
	}{
		{map[string]string{
			"key=k":        `{"data":["a:11","a:12"],"total":5,"page":1,"limit":2}`,
			"key=k&page=2": `{"data":["a:13","a:14"],"total":5,"page":2,"limit":2}`,
			"key=k&page=3": `{"data":["a:15"],"total":5,"page":3,"limit":2}`,
		}, 5, ""},
		{map[string]string{
			"key=k":        `{"total_records":3,"limit":2,"skip":0,"nextpage":true,"proxies":["a:11","a:12"]}`,
			"key=k&skip=2": `{"total_records":3,"limit":2,"skip":2,"nextpage":false,"proxies":["a:13"]}`,
		}, 3, ""},
		{map[string]string{"key=k": `{"data":["a:11","a:11"],"total":2}`}, 1, ""},
		{map[string]string{"key=k": `{"data":["a:11"],"total":9}`}, 1, "more exits"},
		{map[string]string{"key=k": `{"data":["a:11"],"next_cursor":"abc"}`}, 1, "more exits"},
		{map[string]string{"key=k": `{"data":["a:11"],"total":9,"page":1}`, "key=k&page=2": `{"data":["a:11"],"total":9,"page":1}`}, 1, "more exits"},
		{map[string]string{"key=k": `{"data":["a:11"],"total":9,"page":1}`}, 1, "missing: the server responded with 404"},
	} {
		l, err := ReadList(t.Context(), Source{Location: startListServer(t, func(w http.ResponseWriter, r *http.Request) {
			if c.pages[r.URL.RawQuery] == "" {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, c.pages[r.URL.RawQuery])
		}) + "?key=k"})
		requireNoError(t, err)
		if l.Len() != c.exits || (l.Skipped > 0) != (c.notice != "") || !strings.Contains(fmt.Sprint(l.Problems), c.notice) {
			t.Errorf("%v: %d exits, %v", c.pages, l.Len(), l.Problems)
		}
	}
}

func TestIncompleteDownloadIsAnError(t *testing.T) {
	for cause, handler := range map[string]http.HandlerFunc{
		"not completed": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "a:11\n")
		},
		"page 2: the server responded with 429": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery != "" {
				w.Header().Set("Retry-After", "3600")
				w.WriteHeader(http.StatusTooManyRequests)
			}
			fmt.Fprint(w, `{"next":"?2","results":["a:11"]}`)
		},
		"limit of 2000 pages": func(w http.ResponseWriter, r *http.Request) {
			n, _ := strconv.Atoi(r.URL.RawQuery)
			fmt.Fprintf(w, `{"next":"?%d","results":["a:11"]}`, n+1)
		},
		"10 redirects": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/", http.StatusFound) },
	} {
		if _, err := ReadList(t.Context(), Source{Location: startListServer(t, handler)}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, expected %q", err, cause)
		}
	}
}

func TestRedirectToAnotherHostCarriesNoSecret(t *testing.T) {
	other := startListServer(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key")+r.Header.Get("Authorization")+r.Referer() != "" {
			t.Errorf("leaked: %v", r.Header)
		}
		fmt.Fprint(w, "a:11")
	})
	baseURL := startListServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Key") == "":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path == "/":
			http.Redirect(w, r, "/moved?key=k", http.StatusFound)
		default:
			http.Redirect(w, r, other, http.StatusFound)
		}
	})
	_, err := ReadList(t.Context(), Source{Location: strings.Replace(baseURL, "//", "//u:p@", 1), Header: http.Header{"X-Key": {"k"}}})
	requireNoError(t, err)
}

func TestStatusAndLogHoldNoSecretOfAURL(t *testing.T) {
	baseURL := startListServer(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"error":"expired: %s %s"}`, r.URL, r.Header.Get("Authorization"))
	})
	location := strings.Replace(baseURL, "//", "//u:s3cret1@", 1) + "/download/s3cret2aaaaaaaaaaaaaaaaaaaa/list?key=s3cret3"
	f, logs := startManager(t, newConfig(nil, Source{Location: location, Header: http.Header{"Authorization": {"Token s3cret4"}}}), &recordingSink{})
	s := f.Refresh(t.Context())[0]
	if all := fmt.Sprint(s, logs.All()[0].ContextMap()); strings.Contains(all, "s3cret") || !strings.Contains(s.Error, "expired") || s.Source != baseURL+"/download/****/list" {
		t.Error(all)
	}
}

func TestNameOfAURLHidesKeysInItsPathAndKeepsWords(t *testing.T) {
	for path, expected := range map[string]string{
		"/dl/aB3-xY_9kLm2Qw8_zT5-Pq7/list":         "/dl/****/list",
		"/dl/9f86d081884c7d65.txt":                 "/dl/****.txt",
		"/123e4567-e89b-12d3-a456-426614174000/de": "/****/de",
		"/lists/socks5-proxies-2024-05.txt":        "/lists/socks5-proxies-2024-05.txt",
	} {
		if actual := (Source{Location: "https://vendor.example" + path}).Name(); actual != "https://vendor.example"+expected {
			t.Errorf("%s is named %s, expected %s", path, actual, expected)
		}
	}
}
