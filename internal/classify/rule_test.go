package classify

import (
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/blockrule"
)

// findRule takes a response through all the steps that the proxy does.
func findRule(t *testing.T, c Config, a Response, body []byte) string {
	t.Helper()
	d, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	if rule := d.MatchHead(a); rule != "" || !d.NeedsBody(a) {
		return rule
	}
	read := d.ScanBody(a, body, true)
	if read.Undecided {
		read.Rule, _ = d.ScanCompleteBody(a, body)
	}
	return read.Rule
}

func TestBlockUnlessJudgesOnlyA200ToAGETThatItCanRead(t *testing.T) {
	const rule, html = `block_unless body "price"`, "Content-Type: text/html"
	config, long := Config{BlockUnless: []blockrule.Rule{{Body: "price"}}}, strings.Repeat(" ", 200<<10)
	for _, c := range []struct {
		name     string
		response Response
		body     []byte
		expected string
	}{
		{"met", newResponse(200, newHeader(html)), []byte("a price"), ""},
		{"not met", newResponse(200, newHeader(html)), []byte("sorry"), rule},
		{"JSON", newResponse(200, newHeader("Content-Type: application/ld+json")), []byte("{}"), rule},
		{"plain text", newResponse(200, newHeader("Content-Type: text/plain")), []byte("no"), rule},
		{"empty", newResponse(200, newHeader("Content-Length: 0")), nil, rule},
		{"met far down", newResponse(200, newHeader(html)), []byte(long + "price"), ""},
		{"long and not met", newResponse(200, newHeader(html)), []byte(long), rule},
		{"compressed, met far down", newResponse(200, newHeader(html, "Content-Encoding: br")), compressPage("br", long+"price"), ""},
		{"compressed, long and not met", newResponse(200, newHeader(html, "Content-Encoding: br")), compressPage("br", long), rule},
		{"too long to know", newResponse(200, newHeader(html, "Content-Encoding: gzip")), compressPage("gzip", strings.Repeat(long, 11)), ""},
		{"unreadable", newResponse(200, newHeader(html, "Content-Encoding: gzip")), []byte("not gzip"), ""},
		{"an image", newResponse(200, newHeader("Content-Type: image/png")), []byte("PNG"), ""},
		{"a 404", newResponse(404, newHeader(html)), []byte("gone"), ""},
		{"a POST", Response{"POST", "/", 200, newHeader(html)}, []byte("thanks"), ""},
	} {
		if got := findRule(t, config, c.response, c.body); got != c.expected {
			t.Errorf("%s: got %q, expected %q", c.name, got, c.expected)
		}
	}
}

func TestEveryBlockUnlessRuleMustBeMet(t *testing.T) {
	config := Config{BlockUnless: []blockrule.Rule{{Header: &blockrule.HeaderRule{Name: "x-shop", Value: "Live"}}, {BodyRegexp: `id=\d+`}}}
	for _, c := range []struct{ header, body, expected string }{
		{"X-Shop: live-3", "id=7", ""},
		{"X-Shop: mock", "id=7", `block_unless header x-shop "Live"`},
		{"X-Shop: live-3", "id=", "block_unless body_regexp `id=\\d+`"},
	} {
		if got := findRule(t, config, newResponse(200, newHeader(c.header)), []byte(c.body)); got != c.expected {
			t.Errorf("%+v: got %q", c, got)
		}
	}
	if got := findRule(t, config, Response{Status: 200}, nil); got != "" {
		t.Errorf("a report, which shows no header: got %q", got)
	}
}

func TestAPatternAlsoReadsJSONWhereATextDoesNot(t *testing.T) {
	config := Config{BlockIf: []blockrule.Rule{{Body: "robot"}, {BodyRegexp: `(?i)"code":\s*"denied"`}}}
	json := newResponse(200, newHeader("Content-Type: application/json"))
	for body, block := range map[string]bool{`{"code": "DENIED"}`: true, `{"title": "robot"}`: false, challenge: false} {
		if got := findRule(t, config, json, []byte(body)); (got != "") != block {
			t.Errorf("%s: got %q", body, got)
		}
	}
}

func TestChallengesOffSparesOnlyTheNamedVendors(t *testing.T) {
	marked, page := newResponse(200, newHeader("Cf-Mitigated: challenge")), newResponse(200, newHeader("Content-Type: text/html"))
	for off, block := range map[string]bool{"cloudflare": false, blockrule.AllVendors: false, "akamai": true} {
		config := Config{Off: []string{off}}
		if head, body := findRule(t, config, marked, nil), findRule(t, config, page, []byte(challenge)); (head != "") != block || (body != "") != block {
			t.Errorf("with %s off: got %q and %q", off, head, body)
		}
	}
}

func TestRulesThatCannotWorkAreRefused(t *testing.T) {
	for expected, config := range map[string]Config{
		"exactly one of header, body, body_regexp": {BlockUnless: []blockrule.Rule{{Status: []int{200}}}},
		"missing closing )":                        {BlockIf: []blockrule.Rule{{BodyRegexp: "(a"}}},
		`did you mean "datadome"`:                  {Off: []string{"datadom"}},
	} {
		if _, err := New(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}
