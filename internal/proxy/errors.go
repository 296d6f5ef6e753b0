package proxy

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
)

// newRejectionError takes the last failure of an exit, if there was one.
func newRejectionError(r *engine.Rejection, failure string) *h1.ProxyError {
	e := &h1.ProxyError{Status: http.StatusServiceUnavailable, Type: "destination_unavailable", Detail: r.Reason, RetryAfter: r.RetryAfter}
	if !strings.Contains(r.Reason, failure) {
		e.Detail = fmt.Sprintf("%s (last failure: %s).", strings.TrimSuffix(r.Reason, "."), failure)
	}
	switch r.Cause {
	case api.UnknownPool:
		// A client's own choice was checked as it came, so a reload has taken this pool away.
		e.RetryAfter = time.Second
	case api.UnknownCountry:
		e.Status, e.Type = http.StatusBadRequest, "http_request_error"
	case api.QueueFull:
		e.Type = "connection_limit_reached"
	}
	return e
}

func newTimeoutError(limit time.Duration, sent bool) *h1.ProxyError {
	const format = "No response began within request_timeout (%s); the request was %s."
	if sent {
		return h1.NewProxyError(http.StatusGatewayTimeout, "http_response_timeout", format, limit, "sent and may have reached the origin")
	}
	return h1.NewProxyError(http.StatusGatewayTimeout, "connection_timeout", format, limit, "not sent")
}

func newResourceError(detail string) *h1.ProxyError {
	e := h1.NewProxyError(http.StatusServiceUnavailable, "proxy_internal_error", "This proxy has run out of a resource (%s).", detail)
	e.RetryAfter = time.Second
	return e
}

// newOutcomeError describes the last failure of a request that got no response. An unusable
// exit is a 503, as is having none.
func newOutcomeError(o outcome.Outcome, sent bool) *h1.ProxyError {
	e := &h1.ProxyError{Status: http.StatusBadGateway, Type: "connection_terminated", RetryAfter: o.RetryAfter}
	what := "The connection through the exit broke"
	switch o.Kind {
	case outcome.NoResponse:
		e.Status, e.Type, what = http.StatusGatewayTimeout, "connection_timeout", "The exit did not connect within connect_timeout"
	case outcome.TargetRefused:
		e.Type, what = "destination_unavailable", "The exit would not or could not reach the target"
	case outcome.Responded:
		e.Type, what = "destination_unavailable", "The exit's provider says that the origin blocked the request"
		if !o.Blocked {
			e.Status, what = http.StatusServiceUnavailable, "The exit's provider limits requests to this origin"
			e.RetryAfter = max(e.RetryAfter, time.Second)
		}
	case outcome.FalseCertificate:
		e.Type, what = "tls_certificate_error", "The origin's certificate could not be verified"
	case outcome.ExitUnreachable, outcome.ExitDenied, outcome.ExitBusy:
		e.Status, e.Type, what = http.StatusServiceUnavailable, "destination_unavailable", "The last exit tried could not be used"
		e.RetryAfter = max(e.RetryAfter, time.Second)
	}
	fate := "was not sent"
	if sent {
		fate = "may have reached the origin"
	}
	e.Detail = fmt.Sprintf("%s (%s); the request %s.", what, o.Detail, fate)
	return e
}
