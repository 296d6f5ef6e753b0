package health

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/source/geoip"
	"github.com/exitvane/exitvane/internal/source/list"
	"github.com/exitvane/exitvane/internal/upstream"
)

// RunCheck runs one check. geo may be nil, and so may roots, for the system's.
func RunCheck(ctx context.Context, c engine.Check, geo *geoip.DB, roots *x509.CertPool) outcome.CheckResult {
	p := c.Policy
	dialer := upstream.Dialer{Roots: roots, Deadline: time.Now().Add(min(p.ConnectTimeout, 24*time.Hour))}
	if c.ConnectOnly || p.ProbeURL == "" {
		limited, cancel := context.WithTimeout(ctx, p.ConnectTimeout)
		defer cancel()
		if c.TestLogin {
			return convertError(ctx, dialer.TestLogin(limited, c.Exit))
		}
		return convertError(ctx, dialer.Ping(limited, c.Exit))
	}
	limited, cancel := context.WithTimeout(ctx, p.RequestTimeout)
	defer cancel()
	page, err := dialer.Fetch(limited, c.Exit, p.ProbeURL)
	if err != nil {
		return convertError(ctx, err)
	}
	if !p.ExpectedStatus.Has(page.Status) {
		return outcome.CheckResult{Health: outcome.Unresponsive, Detail: fmt.Sprintf("probe_url responded with %d, which is not an expected_status", page.Status)}
	}
	if rule := FindChallenge(page); rule != "" && page.Status < http.StatusMultipleChoices {
		return outcome.CheckResult{Health: outcome.Unresponsive, Detail: "probe_url responded with a challenge: " + rule}
	}
	seen := ParseEcho(page.Body)
	// The files come first: listed exits were located by them, and a second opinion would look like drift.
	country, asn := geo.LookupAddress(seen.Egress)
	return outcome.CheckResult{Egress: seen.Egress, Country: cmp.Or(country, seen.Country), ASN: cmp.Or(asn, seen.ASN)}
}

// convertError turns an error into a result; nil gives one that passed.
func convertError(ctx context.Context, err error) outcome.CheckResult {
	if err == nil {
		return outcome.CheckResult{}
	}
	e := upstream.AsError(err)
	if ctx.Err() != nil {
		return outcome.CheckResult{Health: outcome.Undetermined, Detail: e.Detail}
	}
	return outcome.CheckResult{Health: e.Kind.Health(), Detail: e.Detail}
}

// FindChallenge names the signal by which a page is a block, or returns "".
func FindChallenge(page *upstream.Page) string {
	var signals classify.Detector
	response := classify.Response{Method: http.MethodGet, Status: page.Status, Header: page.Header}
	rule := signals.MatchHead(response)
	if rule == "" && signals.NeedsBody(response) {
		rule = signals.ScanBody(response, page.Body, len(page.Body) < upstream.MaxFetch).Rule
	}
	return rule
}

// Echo is what a page says of the address that asked for it.
type Echo struct {
	Egress  netip.Addr `json:"egress,omitzero"`
	Country string     `json:"country,omitempty"`
	ASN     uint32     `json:"asn,omitempty"`
}

// The keys under which address services respond, the most reliable first.
var (
	addressKeys = []string{"ip", "origin", "query", "ip_addr", "ip_address", "ipAddress", "client_ip", "clientIp", "remote_addr", "address", "IP", "proxy.ip", "data.ip"}
	countryKeys = []string{"country_code", "countryCode", "country_iso", "cc", "country.code", "country.iso_code", "location.country_code", "country", "loc"}
	asnKeys     = []string{"asn", "asn.asn", "asn.asnum", "as", "connection.asn", "isp.asn", "org"}
)

// ParseEcho reads a bare address, a JSON object, or key=value lines. For any other page it is zero.
func ParseEcho(body []byte) Echo {
	text := strings.TrimSpace(strings.TrimPrefix(string(body), "\ufeff"))
	if addr := parseLastAddress(strings.Trim(text, `"`)); addr.IsValid() {
		return Echo{Egress: addr}
	}
	value := func(key string) string { return findLineValue(text, key) }
	if strings.HasPrefix(text, "{") {
		value = func(key string) string { return gjson.Get(text, key).String() }
	}
	var echo Echo
	for _, key := range addressKeys {
		echo.Egress = cmp.Or(echo.Egress, parseLastAddress(value(key)))
	}
	if !echo.Egress.IsValid() {
		return echo
	}
	for _, key := range countryKeys {
		echo.Country = cmp.Or(echo.Country, list.LookupCountry(value(key)))
	}
	for _, key := range asnKeys {
		// An organisation is an ASN only in the form "AS64500 Example Ltd".
		if text := value(key); key != "org" || strings.HasPrefix(text, "AS") {
			echo.ASN = cmp.Or(echo.ASN, list.ParseASN(text))
		}
	}
	return echo
}

func findLineValue(text, key string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, key+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// parseLastAddress reads an address, with or without a port. In a forwarding chain,
// "client, exit", the last is the one that connected.
func parseLastAddress(text string) netip.Addr {
	var last netip.Addr
	for part := range strings.SplitSeq(text, ",") {
		part = strings.TrimSpace(part)
		if withPort, err := netip.ParseAddrPort(part); err == nil {
			last = withPort.Addr()
		} else if last, err = netip.ParseAddr(part); err != nil {
			return netip.Addr{}
		}
	}
	return last.Unmap().WithZone("")
}
