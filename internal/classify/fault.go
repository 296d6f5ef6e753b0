package classify

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
)

// Fault is what an error written by an exit means.
type Fault uint8

// The faults.
const (
	// NoFault means that the response is the origin's, or that a tunnel is up.
	NoFault Fault = iota
	// Denied means that the exit refuses our credentials, or their quota is spent.
	Denied
	// Busy means that the exit itself asks us to slow down.
	Busy
	// TargetRefused means that the exit would not, or could not, reach this target.
	TargetRefused
	// Unusable means that the exit cannot serve any target.
	Unusable
	// Banned means that the provider saw the origin block the request.
	Banned
	// TargetBusy means that the provider asks us to slow down on this target alone.
	TargetBusy
)

func (f Fault) String() string {
	return [...]string{
		"no fault", "credentials or quota refused", "busy", "target refused or unreachable", "cannot serve",
		"blocked by the origin", "too many requests for this target",
	}[f]
}

// ExitResponse is the head of a response that an exit may have written.
type ExitResponse struct {
	// Method is the request's.
	Method string
	Status int
	// Reason is the status line's phrase, with or without the status before it.
	Reason string
	Header h1.Header
	// ExitHost is the host of the exit, if it is known.
	ExitHost string
}

// Confidence is how sure it is that an exit wrote a response.
type Confidence uint8

// The confidence levels, weakest first.
const (
	// ByStatus is a status that origins seldom use, and no more.
	ByStatus Confidence = iota
	// ByCommonMark is a header that an origin's own servers may send too.
	ByCommonMark
	// ByProviderMark is a header or a phrase that only a provider uses.
	ByProviderMark
)

// ClassifyExitError reports whether a response was written by the exit, and what it means.
// It ignores marks weaker than minConfidence. detail is a few words for the record; it
// never repeats a provider's free text, which may hold credentials.
//
// Only a 407 proves that the request did not reach the origin.
func ClassifyExitError(r ExitResponse, minConfidence Confidence) (fault Fault, detail string) {
	if r.Status < http.StatusBadRequest {
		return NoFault, ""
	}
	r.Reason = strings.TrimSpace(strings.TrimPrefix(r.Reason, strconv.Itoa(r.Status)))
	fault, mark := findProviderMark(r)
	if fault == NoFault && minConfidence <= ByCommonMark {
		fault, mark = findCommonMark(r)
	}
	if fault == NoFault && minConfidence == ByStatus {
		fault, mark = findWeakMark(r)
	}
	if fault == NoFault {
		return NoFault, ""
	}
	if r.Status == http.StatusProxyAuthRequired && fault != Busy {
		if scheme := findUnsupportedScheme(r.Header); scheme != "" {
			return Denied, "the exit responded with 407: it requires " + scheme + " authentication, and exitvane has only Basic"
		}
		fault = Denied
	}
	return fault, describeFault(fault, r.Status, mark)
}

// ClassifyConnectError is ClassifyExitError for the reply to CONNECT, which is always the exit's.
func ClassifyConnectError(status int, reason string, h h1.Header) (fault Fault, detail string) {
	if status/100 == 2 {
		return NoFault, ""
	}
	if fault, detail = ClassifyExitError(ExitResponse{Method: http.MethodConnect, Status: status, Reason: reason, Header: h}, ByStatus); fault != NoFault {
		return fault, detail
	}
	fault = classifyStatus(status)
	return fault, describeFault(fault, status, "")
}

var (
	authScheme   = regexp.MustCompile(`(?i)(?:^|,)\s*(Basic|Digest|NTLM|Negotiate|Bearer)(?:\s|,|$)`)
	quotedString = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)
	shortCode    = regexp.MustCompile(`^[\w/-]{1,48}$`)
)

// findUnsupportedScheme names the authentication scheme that a 407 asks for, unless it offers Basic.
func findUnsupportedScheme(h h1.Header) (scheme string) {
	for _, challenges := range h.Values("Proxy-Authenticate") {
		for _, match := range authScheme.FindAllStringSubmatch(quotedString.ReplaceAllString(challenges, `""`), -1) {
			if strings.EqualFold(match[1], "Basic") {
				return ""
			}
			scheme = cmp.Or(scheme, match[1])
		}
	}
	return scheme
}

// classifyStatus reads a status that is known to be the exit's. If unsure it attributes it to
// the pair: an exit that refuses CONNECT may still serve plain requests.
func classifyStatus(status int) Fault {
	switch status {
	case http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusProxyAuthRequired, http.StatusNetworkAuthenticationRequired:
		return Denied
	case http.StatusTooManyRequests:
		return Busy
	}
	if status < http.StatusBadRequest {
		return Unusable // a web server or a captive portal
	}
	return TargetRefused
}

// sanitizeCode keeps a provider's error code, and drops free text.
func sanitizeCode(s string) string {
	if shortCode.MatchString(s) {
		return s
	}
	return ""
}

func describeFault(fault Fault, status int, mark string) string {
	return "the exit responded with " + strings.TrimSpace(strconv.Itoa(status)+" "+mark) + ": " + fault.String()
}
