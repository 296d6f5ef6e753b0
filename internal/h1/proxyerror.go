package h1

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// ProxyError is an error response that the proxy generates itself (RFC 9209).
type ProxyError struct {
	Status int
	// Type is the error type for Proxy-Status.
	Type string
	// Detail is one sentence. What it repeats of the client's input is quoted and short.
	Detail     string
	RetryAfter time.Duration
	Header     Header
	Cause      error
}

func (e *ProxyError) Error() string { return e.Detail }
func (e *ProxyError) Unwrap() error { return e.Cause }

// NewProxyError formats the detail as fmt.Sprintf does.
func NewProxyError(status int, errorType, format string, args ...any) *ProxyError {
	return &ProxyError{Status: status, Type: errorType, Detail: fmt.Sprintf(format, args...)}
}

// NewClientError returns a 4xx, with the type that goes with its status.
func NewClientError(status int, format string, args ...any) *ProxyError {
	if status == http.StatusForbidden || status == http.StatusProxyAuthRequired {
		return NewProxyError(status, "http_request_denied", format, args...)
	}
	return NewProxyError(status, "http_request_error", format, args...)
}

// NewBadRequest returns a 400.
func NewBadRequest(format string, args ...any) *ProxyError {
	return NewClientError(http.StatusBadRequest, format, args...)
}

// WriteResponse sends the error, with fields added to its header.
func (e *ProxyError) WriteResponse(w ResponseWriter, fields ...Field) {
	// A structured string holds printable ASCII only (RFC 8941).
	detail := strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, e.Detail)
	h := slices.Concat(Header(fields), e.Header)
	h.Add("Proxy-Status", "exitvane; error="+e.Type+"; details="+strconv.Quote(detail))
	if e.Status == http.StatusProxyAuthRequired {
		h.Add("Proxy-Authenticate", `Basic realm="exitvane", charset="UTF-8"`)
	}
	if e.RetryAfter > 0 {
		h.Add("Retry-After", strconv.FormatInt(int64((e.RetryAfter-1)/time.Second+1), 10))
	}
	WriteLocalResponse(w, e.Status, "text/plain; charset=utf-8", []byte(e.Detail+"\n"), h...)
}

// WriteLocalResponse sends a complete response that the proxy generates itself.
func WriteLocalResponse(w ResponseWriter, status int, contentType string, body []byte, fields ...Field) {
	h := Header(fields)
	h.Add("Content-Type", contentType)
	h.Add("Content-Length", strconv.Itoa(len(body)))
	h.Add("Date", time.Now().UTC().Format(http.TimeFormat))
	h.Add("X-Content-Type-Options", "nosniff")
	h.Add("Cache-Control", "no-store")
	w.WriteHead(&Response{Status: status, Header: h})
	_, _ = w.Write(body)
	_ = w.Finish(nil)
}
