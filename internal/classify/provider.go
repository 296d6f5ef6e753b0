package classify

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
)

// findProviderMark looks for the marks that name a provider.
func findProviderMark(r ExitResponse) (fault Fault, mark string) {
	if fault, ok := dataImpulseFaults[r.Reason]; ok {
		return fault, r.Reason
	}
	for _, key := range []string{"X-Crawlera-Error", "Zyte-Error", "Zyte-Error-Type"} {
		if code := r.Header.Get(key); code != "" {
			return classifyZyte(r.Status, code), "Zyte " + sanitizeCode(code)
		}
	}
	if code := findBrightDataCode(r.Header); code != "" || r.Header.Has("X-Brd-Err-Msg") {
		return classifyBrightData(r.Status, code), "Bright Data " + sanitizeCode(code)
	}
	if r.Header.Has("X-Webshare-Reason") {
		return classifyStatus(r.Status), "Webshare " + sanitizeCode(r.Header.Get("X-Webshare-Reason"))
	}
	for _, gateway := range gateways {
		if strings.HasSuffix("."+strings.ToLower(r.ExitHost), gateway.domain) && hasGatewayMark(r, gateway.header) {
			return classifyGatewayStatus(r.Status), gateway.header
		}
	}
	return NoFault, ""
}

const oxylabsHeader, decodoHeader = "X-Error-Description", "X-Error-Message"

// gateways mark their errors with headers that origins use too, so only the exit's host makes the mark exact.
var gateways = [...]struct{ domain, header string }{{".oxylabs.io", oxylabsHeader}, {".decodo.com", decodoHeader}, {".smartproxy.com", decodoHeader}}

// statusNoExitFound is their status when no address fits the login, whatever the target.
const statusNoExitFound = 525

var gatewayStatuses = []int{400, 403, 404, 407, 429, 500, 502, 503, 504, 522, statusNoExitFound}

func hasGatewayMark(r ExitResponse, header string) bool {
	return r.Header.Has(header) && slices.Contains(gatewayStatuses, r.Status) && parseMediaKind(r.Header) != jsonMedia
}

func classifyGatewayStatus(status int) Fault {
	if status == statusNoExitFound {
		return Unusable
	}
	return classifyStatus(status)
}

// findCommonMark looks for the marks of proxy servers, which may also stand in front of an origin.
func findCommonMark(r ExitResponse) (fault Fault, mark string) {
	h := r.Header
	switch {
	case h.Has("X-Squid-Error") && len(h.Values("Via")) <= 1 && !strings.Contains(h.Get("Via"), ","):
		// It has passed no second proxy, but may yet be from a Squid in front of the origin. So it counts only against the pair.
		code, _, _ := strings.Cut(h.Get("X-Squid-Error"), " ")
		return TargetRefused, "Squid " + sanitizeCode(code)
	case strings.HasPrefix(h.Get("Server"), "tinyproxy") && !h.Has("Via"):
		if r.Reason == "Access denied" {
			return Denied, "tinyproxy"
		}
		return classifyStatus(r.Status), "tinyproxy"
	}
	if kind := ParseProxyStatusError(h); kind != "" {
		return cmp.Or(proxyStatusFaults[kind], classifyStatus(r.Status)), "Proxy-Status " + sanitizeCode(kind)
	}
	return NoFault, ""
}

// findWeakMark is for an exit whose host names no provider. It reads 407, and the statuses of Geonode (411, 46x) and proxy-chain (59x).
func findWeakMark(r ExitResponse) (fault Fault, mark string) {
	// An application's errors are mostly 400 and 500, and its server adds its name.
	mayBeOrigin := r.Status == http.StatusBadRequest || r.Status == http.StatusInternalServerError || r.Header.Has("Server")
	switch status, isConnect := r.Status, r.Method == http.MethodConnect; {
	case hasGatewayMark(r, oxylabsHeader) && (isConnect || !mayBeOrigin):
		return classifyGatewayStatus(status), oxylabsHeader
	case hasGatewayMark(r, decodoHeader) && isConnect:
		return classifyGatewayStatus(status), decodoHeader
	case status == http.StatusProxyAuthRequired, status == 466, status == 467, status == 597, status == http.StatusLengthRequired && isBlockedAccount(r):
		return Denied, ""
	case status == 465:
		return Unusable, ""
	case status == 464, status == 468 && (isConnect || !isSafeLine(status, r.Header)), status/10 == 59:
		return TargetRefused, ""
	}
	return NoFault, ""
}

// isBlockedAccount distinguishes Geonode's 411 from an origin's, which asks for the length of a body.
func isBlockedAccount(r ExitResponse) bool {
	bodiless := r.Method == http.MethodConnect || r.Method == http.MethodGet || r.Method == http.MethodHead
	return bodiless || strings.Contains(strings.ToLower(r.Reason), "blocked")
}

var dataImpulseFaults = map[string]Fault{
	"NO_USER":                  Denied,
	"USER_BLOCKED":             Denied,
	"PORT_NOT_ALLOWED":         Denied,
	"TRAFFIC_EXHAUSTED":        Denied,
	"THREADS_EXHAUSTED":        Busy,
	"SITE_PERMANENTLY_BLOCKED": TargetRefused,
	"HOST_BLOCKED":             TargetRefused,
	"PORT_BLOCKED":             TargetRefused,
	"NO_HOST_CONNECTION":       TargetRefused,
	"NO_RAY":                   Unusable,
}

func classifyZyte(status int, code string) Fault {
	switch {
	case code == "banned", status == 520, status == 521:
		return Banned
	case code == "user_suspended", code == "bad_proxy_auth", strings.HasPrefix(code, "/auth/"):
		return Denied
	case code == "/limits/over-domain-limit", code == "/limits/over-org-domain-limit":
		return TargetBusy
	case status == http.StatusServiceUnavailable:
		return Busy
	}
	return classifyStatus(status)
}

// brightDataDetails finds the code in Bright Data's Proxy-Status. Its manual writes it with _ and with -.
var brightDataDetails = regexp.MustCompile(`(?:^|,)\s*"?brd\.[^,]*?;\s*details="([a-z]+)[_-](\d+)`)

func findBrightDataCode(h h1.Header) string {
	code := h.Get("X-Brd-Err-Code")
	if match := brightDataDetails.FindStringSubmatch(strings.Join(h.Values("Proxy-Status"), ",")); match != nil && code == "" {
		return match[1] + "_" + match[2]
	}
	return code
}

var brightDataFaults = map[string]Fault{
	"policy_20220": TargetBusy, "policy_20221": TargetBusy, "policy_20223": TargetBusy,
	// The login can reach no site: its address, country or city is unavailable, or its zone is no proxy.
	"client_10060": Unusable, "client_10061": Unusable, "client_10062": Unusable, "client_10063": Unusable,
	"client_10090": Unusable, "peer_30030": Unusable, "policy_20230": Unusable,
	// The usage limit is reached.
	"client_10100": Denied,
}

func classifyBrightData(status int, code string) Fault {
	fault := classifyStatus(status)
	// This overrides a 402 too, which with these codes is about the site.
	if fault != Busy && (strings.HasPrefix(code, "policy_") || strings.HasPrefix(code, "target_")) {
		fault = TargetRefused
	}
	return cmp.Or(brightDataFaults[code], fault)
}

// proxyStatusFaults holds the error types of RFC 9209 that say more than their status.
var proxyStatusFaults = map[string]Fault{"connection_limit_reached": Busy, "proxy_configuration_error": Unusable, "proxy_loop_detected": Unusable}

// ParseProxyStatusError returns the RFC 9209 error type with which the nearest proxy marked a response as its own, or "".
func ParseProxyStatusError(h h1.Header) string {
	fields := h.Values("Proxy-Status")
	proxies := parseItems(fields[max(0, len(fields)-1):])
	if len(proxies) == 0 {
		return ""
	}
	nearest := proxies[len(proxies)-1].Params
	if _, isRelayed := nearest.Get("received-status"); isRelayed {
		return ""
	}
	errorType, _ := nearest.Get("error")
	return getText(errorType)
}
