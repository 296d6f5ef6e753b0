package mocknet

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Fault is a way for an exit to misbehave. It meets the requests and tunnels
// that begin after Exit.Set. The zero Fault is Healthy.
type Fault struct {
	kind  faultKind
	hosts []string
	// tunnelsOnly exempts plain requests.
	tunnelsOnly bool

	status int
	head   string
	bytes  int
	pause  time.Duration
}

type faultKind uint8

const (
	healthy faultKind = iota
	hangOnAccept
	closeOnAccept
	hangOnRequest
	closeOnRequest
	closeOnReuse
	hangInTunnel
	resetInTunnel
	garbage
	response
	falseCertificate
	delay
	trickle
	cut
	stall
)

var (
	// Healthy is no fault.
	Healthy = Fault{}

	// HangOnAccept accepts a connection and never speaks: no TLS handshake, no SOCKS greeting.
	HangOnAccept = Fault{kind: hangOnAccept}
	// CloseOnAccept accepts a connection and closes it at once.
	CloseOnAccept = Fault{kind: closeOnAccept}
	// HangOnRequest reads a request or a CONNECT and never responds.
	HangOnRequest = Fault{kind: hangOnRequest}
	// CloseOnRequest reads a request or a CONNECT and closes the connection.
	CloseOnRequest = Fault{kind: closeOnRequest}
	// CloseOnReuse closes a kept-alive connection just as a second request comes on it.
	CloseOnReuse = Fault{kind: closeOnReuse}
	// HangInTunnel grants a tunnel and passes nothing. A plain request gets no response.
	HangInTunnel = Fault{kind: hangInTunnel}
	// ResetInTunnel grants a tunnel and resets it at the client's first bytes. A plain request is reset too.
	ResetInTunnel = Fault{kind: resetInTunnel}
	// Garbage responds with bytes of no protocol.
	Garbage = Fault{kind: garbage}
	// FalseCertificate shows a certificate from an unknown CA inside its tunnels.
	FalseCertificate = Fault{kind: falseCertificate}

	// Status000 responds with "HTTP/1.1 000".
	Status000 = RespondWith(0, "Unknown")
	// DenyLogin refuses all credentials, with a 407 or as SOCKS does.
	DenyLogin = RespondWith(http.StatusProxyAuthRequired, "", "Proxy-Authenticate", `Basic realm="mocknet"`)
	// RefuseConnect responds to CONNECT with 403, keeps the socket open, and serves plain requests.
	RefuseConnect = RespondWith(http.StatusForbidden, "").TunnelsOnly()

	// QuotaSpent, TooManyThreads, TargetForbidden and NoRoute are errors as providers and Squid write them.
	QuotaSpent      = RespondWith(http.StatusPaymentRequired, "", "X-Webshare-Reason", "bandwidthlimit")
	TooManyThreads  = RespondWith(http.StatusTooManyRequests, "", "X-Error-Description", "Too many concurrent sessions")
	TargetForbidden = RespondWith(http.StatusForbidden, "SITE_PERMANENTLY_BLOCKED")
	NoRoute         = RespondWith(http.StatusServiceUnavailable, "", "X-Squid-Error", "ERR_CONNECT_FAIL 111")

	noSuchHost = RespondWith(http.StatusServiceUnavailable, "", "X-Squid-Error", "ERR_DNS_FAIL 0")
)

// RespondWith makes the exit write an error of its own, and keep the socket open.
// An empty reason is the usual phrase; header is names and values in turn.
// A SOCKS exit sends the nearest reply code.
func RespondWith(status int, reason string, header ...string) Fault {
	var head strings.Builder
	fmt.Fprintf(&head, "HTTP/1.1 %03d %s\r\n", status, cmp.Or(reason, http.StatusText(status)))
	for pair := range slices.Chunk(header, 2) {
		fmt.Fprintf(&head, "%s\r\n", strings.Join(pair, ": "))
	}
	return Fault{kind: response, status: status, head: head.String() + "Content-Length: 0\r\n\r\n"}
}

// Delay waits before serving each request or granting each tunnel.
func Delay(d time.Duration) Fault { return Fault{kind: delay, pause: d} }

// Trickle sends everything a byte at a time, with a pause before each.
func Trickle(pause time.Duration) Fault { return Fault{kind: trickle, pause: pause} }

// CutAfter closes the connection after n bytes of a response's body, or of TLS in a tunnel.
func CutAfter(n int) Fault { return Fault{kind: cut, bytes: n} }

// StallAfter stops sending where CutAfter would close.
func StallAfter(n int) Fault { return Fault{kind: stall, bytes: n} }

// ForHosts limits a fault to some target hosts. It does not suit those that come before any request.
func (f Fault) ForHosts(hosts ...string) Fault {
	f.hosts = hosts
	return f
}

// TunnelsOnly limits a fault to CONNECT.
func (f Fault) TunnelsOnly() Fault {
	f.tunnelsOnly = true
	return f
}

func (f Fault) selectForRequest(r Request) Fault {
	if f.hosts != nil && !slices.Contains(f.hosts, r.Host) || f.tunnelsOnly && r.Method != http.MethodConnect || f.kind == closeOnReuse && !r.Reused {
		return Healthy
	}
	return f
}

// endsConnection reports whether the fault leaves a request without a valid response.
func (f Fault) endsConnection() bool {
	return f.kind >= hangOnAccept && f.kind <= garbage
}

// endConnection applies a fault for which endsConnection is true.
func (f Fault) endConnection(c *conn) {
	switch f.kind {
	case hangOnAccept, hangOnRequest, hangInTunnel:
		c.hang()
	case garbage:
		c.send("\x07\xfe\x13 this is no protocol at all\r\n\r\n")
		c.hang()
	case resetInTunnel:
		c.reset()
	default:
		c.Close()
	}
}
