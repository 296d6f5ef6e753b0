package classify

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
)

// Non-standard statuses.
const statusSafeLine, statusLinkedIn = 468, 999

// findHeadSignal returns the vendor whose challenge a response's head shows, and the name under which that is recorded.
func findHeadSignal(r Response) (vendor, signal string) {
	switch h := r.Header; {
	case fieldContains(h, "Cf-Mitigated", "challenge"):
		return "cloudflare", "Cloudflare challenge"
	case fieldContains(h, "X-Amzn-Waf-Action", "challenge"), fieldContains(h, "X-Amzn-Waf-Action", "captcha"):
		return "aws", "AWS WAF challenge"
	case fieldContains(h, "X-Vercel-Mitigated", "challenge"):
		return "vercel", "Vercel challenge"
	case h.Has("X-Dd-B"):
		return "datadome", "DataDome challenge"
	case r.Status == http.StatusForbidden && fieldContains(h, "Server", "AkamaiGHost"):
		return "akamai", "Akamai denial"
	case r.Status == http.StatusTooManyRequests && slices.ContainsFunc(h, func(f h1.Field) bool { return f.HasPrefix("X-Kpsdk-") }):
		return "kasada", "Kasada challenge"
	case isSafeLine(r.Status, h):
		return "safeline", "SafeLine challenge"
	case r.Status == statusLinkedIn:
		return "linkedin", "status 999"
	case r.isRedirect() && isGoogleSorry(h.Get("Location")):
		return "google", "Google /sorry/ redirect"
	}
	return "", ""
}

// isSafeLine distinguishes SafeLine's challenge, which is an HTML page, from Geonode's error of the same status.
func isSafeLine(status int, h h1.Header) bool {
	return status == statusSafeLine && parseMediaKind(h) == htmlMedia
}

// isGoogleSorry distinguishes Google's block page from a shop's /sorry/out-of-stock.
func isGoogleSorry(location string) bool {
	if !strings.Contains(location, "/sorry/") {
		return false
	}
	u, err := url.Parse(location)
	return err == nil && strings.HasPrefix(u.Path, "/sorry/") &&
		(u.Path == "/sorry/" || u.Path == "/sorry/index" || u.Query().Has("continue") || containsAnyFold("."+u.Hostname(), ".google."))
}

// wafHeaders are sent by WAFs and CDNs that stand in front of whatever Server names.
var wafHeaders = [...]struct{ header, name string }{
	{"X-Datadome", "datadome"}, {"X-Iinfo", "imperva"}, {"Cf-Ray", "cloudflare"}, {"Akamai-Grn", "akamai"}, {"X-Amz-Cf-Id", "cloudfront"},
}

// maxWAFName bounds a name, which a site chooses freely.
const maxWAFName = 32

// IdentifyWAF names what a response's headers show in front of its origin: a known WAF, or else the
// product in Server. It is "" if they show nothing. Sites behind one WAF tend to ban the same exits.
func IdentifyWAF(h h1.Header) string {
	for _, known := range wafHeaders {
		if h.Has(known.header) {
			return known.name
		}
	}
	server := h.Get("Server")
	if end := strings.IndexFunc(server, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }); end >= 0 {
		server = server[:end]
	}
	return server[:min(len(server), maxWAFName)]
}
