package classify

import (
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/h1"
)

func TestWAFIsAKnownMarkOrElseTheServersProduct(t *testing.T) {
	for expected, header := range map[string]http.Header{
		"":                      {"Date": {"today"}},
		"nginx":                 {"Server": {"nginx/1.27.0 (Ubuntu)"}},
		"datadome":              {"Server": {"cloudflare"}, "Cf-Ray": {"1"}, "X-Datadome": {"protected"}},
		"edge":                  {"Server": {"edge\x1b[31m"}},
		strings.Repeat("a", 32): {"Server": {strings.Repeat("a", 5000)}},
	} {
		if got := IdentifyWAF(h1.FromHTTP(header)); got != expected {
			t.Errorf("%v: got %q, expected %q", header, got, expected)
		}
	}
}
