package classify

import (
	"strings"
	"testing"
)

func TestExitsOwnErrorIsDistinguishedFromTheOrigins(t *testing.T) {
	const squid = "X-Squid-Error: ERR_CONNECT_FAIL 111"
	for _, c := range []struct {
		status         int
		reason, header string
		expected       Fault
	}{
		{407, "", "", Denied},
		{407, "", "X-Squid-Error: ERR_CACHE_ACCESS_DENIED 0", Denied},
		{403, "", "X-Error-Description: not allowed", TargetRefused},
		{429, "", "X-Error-Description: threads", Busy},
		{404, "", "X-Error-Description: no such name", TargetRefused},
		{522, "", "X-Error-Description: timeout", TargetRefused},
		{402, "", "x-brd-err-code: policy_20130", TargetRefused},
		{502, "", "x-brd-err-code: client_10100", Denied},
		{400, "", `Proxy-Status: brd.brighdata.io; received-status=400; error=destination_ip_unroutable; details="client-10060: not allocated"`, Unusable},
		{403, "", "x-brd-err-code: policy_20230", Unusable},
		{525, "", "X-Error-Description: no exit found", Unusable},
		{429, "", "x-brd-err-code: policy_20220", TargetBusy},
		{429, "", "x-brd-err-code: policy_20222", Busy},
		{402, "", `Proxy-Status: brd.superproxy.io; received-status=402; details="policy_20140: no, not this"`, TargetRefused},
		{429, "", `Proxy-Status: cdn, brd.superproxy.io; received-status=429; error="http_request_denied"; details="policy_20223: slow"`, TargetBusy},
		{502, "", `Proxy-Status: brd.brighdata.io; received-status=502; details="client-10100: limit"`, Denied},
		{429, "", "Zyte-Error-Type: /limits/over-domain-limit", TargetBusy},
		{429, "", "Zyte-Error-Type: /limits/over-user-limit", Busy},
		{403, "HOST_BLOCKED", "", TargetRefused},
		{403, "PORT_BLOCKED", "", TargetRefused},
		{411, "", "", Denied},
		{468, "", "Content-Type: text/plain", TargetRefused},
		{402, "", "X-Webshare-Reason: bandwidthlimit", Denied},
		{502, "", "X-Webshare-Reason: target_connect_failed", TargetRefused},
		{407, "407 TRAFFIC_EXHAUSTED", "", Denied},
		{407, "THREADS_EXHAUSTED", "", Busy},
		{403, "403 SITE_PERMANENTLY_BLOCKED", "", TargetRefused},
		{503, "NO_RAY", "", Unusable},
		{464, "", "", TargetRefused},
		{465, "", "", Unusable},
		{466, "", "", Denied},
		{503, "", "X-Crawlera-Error: banned", Banned},
		{520, "", "Zyte-Error: /download/temporary-error", Banned},
		{503, "", "X-Crawlera-Error: serverbusy", Busy},
		{429, "", "X-Crawlera-Error: too_many_conns", Busy},
		{403, "", "X-Crawlera-Error: user_suspended", Denied},
		{593, "", "", TargetRefused},
		{597, "", "", Denied},
		{503, "", squid + "\nVia: 1.1 exit (squid)", TargetRefused},
		{500, "Unable to connect", "Server: tinyproxy/1.11.1", TargetRefused},
		{403, "Access denied", "Server: tinyproxy/1.11.1", Denied},
		{401, "Unauthorized", "Server: tinyproxy/1.11.1", Denied},
		{502, "", `Proxy-Status: cdn, exit; error=dns_error; details="a, b"`, TargetRefused},
		{503, "", `Proxy-Status: exit; error="connection_limit_reached"`, Busy},

		{200, "", squid, NoFault},
		{402, "", "", NoFault},
		{400, "", "X-Error-Message: no such size", NoFault},
		{403, "", "X-Error-Message: not your order", NoFault},
		{400, "", "X-Error-Description: no such size", NoFault},
		{404, "", "X-Error-Description: no such item\nServer: nginx", NoFault},
		{468, "", "Content-Type: text/html", NoFault},
		{422, "", "X-Error-Message: no such size", NoFault},
		{400, "", "X-Error-Message: no such size\nContent-Type: application/problem+json", NoFault},
		{403, "", "Proxy-Status: brd.superproxy.io; received-status=403", NoFault},
		{403, "403 Forbidden", "", NoFault},
		{429, "", "", NoFault},
		{502, "", "Via: 1.1 exit (squid)", NoFault},
		{520, "", "Server: cloudflare", NoFault},
		{401, "", "X-Error-Description: token expired", NoFault},
		{503, "", squid + "\nVia: 1.1 front (squid), 1.1 exit (squid)", NoFault},
		{504, "", "Proxy-Status: cdn; error=connection_timeout, exit", NoFault},
		{403, "", "Proxy-Status: exit; received-status=403", NoFault},
		{403, "", `Proxy-Status: exit; details="x; error=none"`, NoFault},
	} {
		got, detail := ClassifyExitError(ExitResponse{"GET", c.status, c.reason, newHeader(strings.Split(c.header, "\n")...), "proxy.example"}, ByStatus)
		if got != c.expected || (detail == "") != (got == NoFault) {
			t.Errorf("%d %s %q: got %v (%q), expected %v", c.status, c.reason, c.header, got, detail, c.expected)
		}
	}
}

func TestGenericErrorHeaderIsAMarkOnlyThroughItsProvider(t *testing.T) {
	for _, c := range []struct {
		host, header string
		expected     Fault
	}{
		{"pr.oxylabs.io", "X-Error-Description: unsupported parameters", TargetRefused},
		{"gate.decodo.com", "x-error-message: bad request", TargetRefused},
		{"pr.oxylabs.io", "X-Error-Message: no such size", NoFault},
		{"notdecodo.com", "X-Error-Message: no such size", NoFault},
	} {
		if got, _ := ClassifyExitError(ExitResponse{"GET", 400, "", newHeader(c.header), c.host}, ByStatus); got != c.expected {
			t.Errorf("%s through %s: got %v, expected %v", c.header, c.host, got, c.expected)
		}
	}
}

func TestA411ToARequestWithABodyIsTheOrigins(t *testing.T) {
	for reason, expected := range map[string]Fault{"Length Required": NoFault, "Your account has been blocked": Denied} {
		if got, _ := ClassifyExitError(ExitResponse{"POST", 411, reason, nil, ""}, ByStatus); got != expected {
			t.Errorf("%s: got %v, expected %v", reason, got, expected)
		}
	}
}

func TestMarkBelowTheMinimumConfidenceIsIgnored(t *testing.T) {
	for proof, reply := range map[Confidence]ExitResponse{
		ByStatus:       {Status: 407},
		ByCommonMark:   {Status: 503, Header: newHeader("X-Squid-Error: ERR_DNS_FAIL 0")},
		ByProviderMark: {Status: 502, Header: newHeader("X-Brd-Err-Code: target_40001")},
	} {
		for minConfidence := range ByProviderMark + 1 {
			if got, _ := ClassifyExitError(reply, minConfidence); (got != NoFault) != (proof >= minConfidence) {
				t.Errorf("%+v, asking for proof %d: got %v", reply, minConfidence, got)
			}
		}
	}
}

func TestAnExitThatRequiresAnotherAuthSchemeSaysWhich(t *testing.T) {
	for challenge, expected := range map[string]string{
		`Digest realm="a, Basic b", nonce="1"`: "requires Digest",
		`Negotiate, NTLM`:                      "requires Negotiate",
		`Digest realm="a", Basic realm="a"`:    "credentials or quota refused",
	} {
		if fault, detail := ClassifyConnectError(407, "", newHeader("Proxy-Authenticate: "+challenge)); fault != Denied || !strings.Contains(detail, expected) {
			t.Errorf("%s: %v, %q", challenge, fault, detail)
		}
	}
}

func TestEveryRefusalOfConnectIsTheExits(t *testing.T) {
	for expected, statuses := range map[Fault][]int{
		NoFault:       {200, 204},
		Denied:        {401, 402, 407, 411, 467, 511},
		Busy:          {429},
		TargetRefused: {400, 403, 404, 405, 500, 501, 502, 503, 504},
		Unusable:      {0, 302, 465},
	} {
		for _, status := range statuses {
			if got, _ := ClassifyConnectError(status, "", nil); got != expected {
				t.Errorf("%d: got %v, expected %v", status, got, expected)
			}
		}
	}
}

func TestDetailsRepeatNoProvidersSentence(t *testing.T) {
	for _, name := range []string{"X-Error-Description", "X-Brd-Err-Msg", "X-Webshare-Reason", "Zyte-Error"} {
		if _, detail := ClassifyConnectError(407, "bad login alice:s3cret", newHeader(name+": bad login alice:s3cret")); strings.Contains(detail, "alice") {
			t.Errorf("%s: %q", name, detail)
		}
	}
}

func FuzzProxyStatusErrorIsAWordOfTheHeader(f *testing.F) {
	f.Add(`a, "b,c"; error=dns_error; details="x\"y"`)
	f.Add(`"`)
	f.Fuzz(func(t *testing.T, value string) {
		if kind := ParseProxyStatusError(newHeader("Proxy-Status: " + value)); !strings.Contains(value, kind) {
			t.Errorf("%q from %q", kind, value)
		}
	})
}
