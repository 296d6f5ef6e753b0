package tunnel

import (
	"context"

	"github.com/exitvane/exitvane/internal/h1"
)

// Observer accounts for a tunnel's traffic and admits its requests. Both directions call it concurrently.
type Observer interface {
	// AddBytes adds bytes, and Release adds the last of them when the tunnel has ended.
	AddBytes(sent, received int64)
	Release(sent, received int64)
	// SetIdle is called when the tunnel has been silent for IdleAfter, and when it resumes.
	SetIdle(isIdle bool)
	// IsOutdated reports whether the exit must no longer be used, so that Config.OutdatedAfter applies.
	IsOutdated() bool
	// AdmitRequest waits until the next request may be forwarded. After an error it never is.
	AdmitRequest(ctx context.Context) error
	// ObserveExchange takes an exchange that has ended. Inside TLS, that shows only with the next request.
	ObserveExchange(Exchange)
	// IsBlocked reports whether to close the tunnel at the end of a response.
	IsBlocked() bool
}

// Exchange is a request and its response, as far as they are visible in transit.
type Exchange struct {
	// RequestSize and ResponseSize are plaintext bytes with the heads. TicketBytes of ResponseSize may be TLS session tickets.
	RequestSize, ResponseSize, TicketBytes int64
	// Requests is 1 unless HTTP/2 requests overlap.
	Requests int
	// Inexact means that ResponseSize is not that of one complete response.
	Inexact bool
	// Truncated means that the exit's side ended within the response.
	Truncated bool
	// IsHTTP is false if only the turns of the two sides suggest HTTP.
	IsHTTP  bool
	IsHTTP2 bool
	// MayBeUpgraded means that it could as well be a message and its reply on a WebSocket.
	MayBeUpgraded bool
	// Last is whether the tunnel ends with the exchange.
	Last bool
	// Cleartext is nil inside TLS.
	Cleartext *Cleartext
}

// Cleartext is what unencrypted HTTP/1 shows of an exchange.
type Cleartext struct {
	Request *h1.Request
	// Response is nil until its head has passed.
	Response *h1.Response
	// BodyPrefix is the start of the response's body, without chunk framing. It is valid only during ObserveExchange.
	BodyPrefix []byte
	BodySize   int64
}
