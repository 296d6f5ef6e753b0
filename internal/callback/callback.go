// Package callback calls a URL from the config that is itself a credential, such
// as a webhook or a rotation link. No error holds more of the URL than its host.
package callback

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/exitvane/exitvane/internal/classify"
)

// Request describes one call.
type Request struct {
	Method, URL string
	Header      http.Header
	Body        io.Reader
	Timeout     time.Duration
	// Transport is nil for the default.
	Transport http.RoundTripper
}

// StatusError is a response whose status is not 2xx.
type StatusError struct {
	Code       int
	RetryAfter time.Duration
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the server responded with status %d", e.Code)
}

// RetryAfter returns the delay that the response behind err asked for, or 0.
func RetryAfter(err error) time.Duration {
	if status, ok := errors.AsType[*StatusError](err); ok {
		return status.RetryAfter
	}
	return 0
}

// HostOf returns the only part of a URL that may be shown.
func HostOf(rawURL string) string {
	if u, err := url.Parse(rawURL); err == nil {
		return u.Host
	}
	return ""
}

// Send makes the call, and succeeds on a 2xx status.
func Send(ctx context.Context, r Request) error {
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, r.Body)
	if err != nil {
		return errors.New("the URL is malformed")
	}
	request.Header.Set("User-Agent", "exitvane")
	maps.Copy(request.Header, r.Header)
	// A connection that is reused may be replayed by net/http, and these calls are not idempotent.
	request.Close, request.Host = true, r.Header.Get("Host")
	client := http.Client{Transport: r.Transport, Timeout: r.Timeout, CheckRedirect: followOnSameHost}
	response, err := client.Do(request)
	if err != nil {
		return redactError(err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return &StatusError{response.StatusCode, classify.ParseRetryAfter(response.Header, time.Now())}
	}
	return nil
}

// followOnSameHost keeps the headers and the Referer from other hosts, and a POST from turning into a GET.
func followOnSameHost(next *http.Request, previous []*http.Request) error {
	first := previous[0]
	if len(previous) > 5 || next.Method != first.Method || next.URL.Hostname() != first.URL.Hostname() || first.URL.Scheme == "https" && next.URL.Scheme != "https" {
		return http.ErrUseLastResponse
	}
	return nil
}

// redactError drops the URL, and any quotation of a response, which may echo the URL.
func redactError(err error) error {
	failure, _ := errors.AsType[*url.Error](err)
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	}
	if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	}
	if failure != nil && failure.Timeout() {
		return errors.New("the server did not respond within the timeout")
	}
	return errors.New("the server closed the connection, or its response is malformed")
}
