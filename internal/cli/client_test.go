package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

// runCommand runs a command whose admin endpoint is h, and returns its output.
func runCommand(h http.Handler, args ...string) (string, error) {
	c := &client{send: func(_, method, uri string, _ http.Header, body io.Reader) (*http.Response, error) {
		response := httptest.NewRecorder()
		h.ServeHTTP(response, httptest.NewRequest(method, uri, body))
		return response.Result(), nil
	}}
	var out strings.Builder
	root := addSubcommands(&cobra.Command{SilenceErrors: true, SilenceUsage: true}, c.newCommands()...)
	root.SetOut(&out)
	root.SetArgs(append(args, "--address", "localhost:2019"))
	err := root.Execute()
	return out.String(), err
}

func expectOutput(t *testing.T, h http.Handler, commandLine string, patterns ...string) {
	t.Helper()
	out, err := runCommand(h, strings.Fields(commandLine)...)
	for _, pattern := range patterns {
		if err != nil || !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("%s: error %v, expected %s in:\n%s", commandLine, err, pattern, out)
		}
	}
}

func TestQueriesPrintWhatWasLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := admintest.New(t, engine.Pool{}, slices.Concat(admintest.NewExitRange("203.0.113.1", 4, 0), admintest.NewExitRange("198.51.100.1", 4, 0)))
		w.Crawl("shop.example", 1200, time.Second, admintest.BlockExits("203.0.113."))
		h := admin.New(w.Backend)
		expectOutput(t, h, "status", `8 exits, 1 origin, 8 pairs`, `main +8 `, `shop.example +blocking +1200 .* 4 of 8`, `warn +203.0.113.0/24 is blocked on shop.example`)
		expectOutput(t, h, "matrix --limit 5", `198.51.100.1:8080 +proven +1.00`, `203.0.113.1:8080 .*403`, `Rows 1 to 5 of 8.*--offset 5`)
		expectOutput(t, h, "matrix --by range", `198.51.100.0/24 +proven +1.00 +\d+ +4 +4 `)
		expectOutput(t, h, "matrix --origin never.example", `No pair matches`)
		expectOutput(t, h, "matrix --offset 9", `past the last row`)
		expectOutput(t, h, "explain https://ann:secret@shop.example/?a=1&b=2", `Origin: +shop.example \(blocking\)`, `Exit: +\d`, `The odds of .* are \d+%, by `, `Next candidates`)
		expectOutput(t, h, "requests --failed --user false", `No request matches`)
		expectOutput(t, h, "limits", `No limit is known`)
		w.SetQuota("api.example", 30, 10*time.Second)
		expectOutput(t, h, "limits api.example", `api.example gets at most 30 requests from an address in 10 s.* Your 8 exits can carry 86,000 pages an hour`)

		var status admin.Status
		if out, err := runCommand(h, "status", "--json"); err != nil || json.Unmarshal([]byte(out), &status) != nil || status.Exits != 8 {
			t.Errorf("error %v with JSON:\n%s", err, out)
		}
		if _, err := runCommand(h, "matrix", "--by", "colour"); err == nil || !strings.HasPrefix(err.Error(), `parameter by is "colour"`) {
			t.Errorf("a bad flag gives %v", err)
		}
	})
}

func TestStatusCountsTunnelsAsNeitherDeliveredNorLost(t *testing.T) {
	w := admintest.New(t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 2, 0))
	w.Crawl("shop.example", 20, 0, admintest.OpenTunnel)
	expectOutput(t, admin.New(w.Backend), "status", `100.0% of 20 requests unseen`, `shop.example +no block seen +20 +- +100.0%`)
}

func TestControlCharactersInNamesAreEscaped(t *testing.T) {
	const name = "a\x1b[2J\tb\r\u009b\u202e\U000e0041\x7f.example"
	w := admintest.New(t, engine.Pool{}, admintest.NewExitRange("198.51.100.1", 1, 0))
	w.Crawl(name, 1, 0, admintest.RespondWith(403))
	h := admin.New(w.Backend)
	for _, args := range [][]string{{"status"}, {"explain", "x.example", "--session", name}, {"matrix"}} {
		for _, format := range []string{"--json=false", "--json"} {
			out, err := runCommand(h, append(args, format)...)
			if err != nil || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
				t.Errorf("%q %s printed %q, %v", args, format, out, err)
			}
		}
	}
	expectOutput(t, h, "matrix", regexp.QuoteMeta(`a\x1b[2J\tb`))
	var page admin.Page[api.Cell]
	out, _ := runCommand(h, "matrix", "--json")
	if err := json.Unmarshal([]byte(out), &page); err != nil || page.Items[0].Origin != name {
		t.Errorf("JSON changes the name: %v, %+v", err, page)
	}
}

func TestServerThatIsNoAdminEndpointIsReported(t *testing.T) {
	for _, h := range []http.Handler{http.NotFoundHandler(), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})} {
		if _, err := runCommand(h, "status"); err == nil || !strings.Contains(err.Error(), "localhost:2019 is not the admin endpoint") {
			t.Errorf("the error is %v", err)
		}
	}
}
