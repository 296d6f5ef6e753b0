package requestlog

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/api"
)

func newFailedRequest(origin string) Request { return Request{Origin: origin, Failed: true} }

func (l *Log) countFailures(origin string) (n int) {
	for r := range l.All() {
		if r.Origin == origin && r.Failed {
			n++
		}
	}
	return n
}

func TestBusyOriginDoesNotEvictAnIdleOriginsFailure(t *testing.T) {
	for name, flood := range map[string]func(i int) Request{
		"of one origin":                      func(int) Request { return newFailedRequest("busy.example") },
		"of 2,000 origins":                   func(i int) Request { return newFailedRequest(fmt.Sprint(i % 2000)) },
		"of retries, each to a new origin":   func(i int) Request { return Request{Origin: fmt.Sprint(i)} },
		"of retries to the very same origin": func(int) Request { return Request{Origin: "quiet.example"} },
	} {
		l := New()
		l.Add(newFailedRequest("quiet.example"))
		for i := range 100_000 {
			l.Add(flood(i))
		}
		all := slices.Collect(l.All())
		if l.countFailures("quiet.example") != 1 || len(all) > Capacity || len(all) < Capacity/2 || all[len(all)-1].Number != all[0].Number+100_000 {
			t.Errorf("after a flood %s, the log has %d records, %d of them the failure", name, len(all), l.countFailures("quiet.example"))
		}
	}
}

func TestBusyOriginEvictsOldSingleFailures(t *testing.T) {
	l := New()
	for i := range 3 * Capacity {
		l.Add(newFailedRequest(fmt.Sprint(i)))
		if i%10 == 0 {
			l.Add(newFailedRequest("busy.example"))
		}
	}
	if kept := l.countFailures("busy.example"); kept < 10 {
		t.Errorf("the busy origin has %d records", kept)
	}
}

func TestQueryValuesAreRedactedAndNamesKept(t *testing.T) {
	for text, expected := range map[string]string{
		"http://a.example/p/1":                 "http://a.example/p/1",
		"http://a.example/p?key=s3&f[a]=1;b=2": "http://a.example/p?key=*&f[a]=*",
		"/p?s3cret&c2VjcmV0cw==&c2VjcmV0czE=":  "/p?*&*&*",
		"/p?to=http://b.example/?key=s3#s3":    "/p?to=*",
		"/cart;jsessionid=s3/items?a=1":        "/cart;jsessionid=*/items?a=*",
		"/p#access_token=s3":                   "/p#access_token=*",
		"cannot fetch /p?key=s3 now; why not?": "cannot fetch /p?key=* now; why not?",
	} {
		if got := RedactQueryValues(text); got != expected {
			t.Errorf("%s gives %s, expected %s", text, got, expected)
		}
	}
}

func TestLongURLIsTruncated(t *testing.T) {
	l := New()
	l.Add(Request{URL: "/" + strings.Repeat("é", 1<<19)})
	if url := slices.Collect(l.All())[0].URL; len(url) > maxTextLength+len("…") || !strings.HasSuffix(url, "é…") {
		t.Errorf("the URL has %d bytes, and ends with %q", len(url), url[len(url)-10:])
	}
}

func FuzzNoValueSurvives(f *testing.F) {
	f.Add("/p", "a=1&b", "key")
	f.Fuzz(func(t *testing.T, path, before, name string) {
		const secret = "s3cret"
		head := path + "?" + before + "&" + name + "="
		if strings.Contains(head, secret) || strings.ContainsAny(head, " \t\n\f\r") {
			return
		}
		if got := RedactQueryValues(head + secret); strings.Contains(got, secret) {
			t.Errorf("%s gives %s", head+secret, got)
		}
	})
}

func BenchmarkAddToAFullLog(b *testing.B) {
	l := New()
	for i := 0; b.Loop(); i++ {
		l.Add(Request{Origin: fmt.Sprint(i % 100), URL: "https://shop.example/items?page=2&key=s3", Attempts: make([]api.Attempt, 3)})
	}
}
