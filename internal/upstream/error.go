// Package upstream talks to one exit, over HTTP, HTTPS, SOCKS5 or SOCKS4.
// It makes no decisions: its errors say who failed and whether anything was sent.
package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/machine"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Error is a failure on the way through an exit. Its text holds no credentials.
type Error struct {
	// Kind says who failed. It is outcome.Abandoned if the caller gave up or the fault was local.
	Kind outcome.Kind
	// Detail says what happened, in a few words.
	Detail string
	// Sent is whether any of the request may have reached the origin.
	Sent bool
	// Local marks a fault of this machine, such as running out of descriptors.
	Local bool
	// Stale marks a failure that a new connection should avoid, and that counts against nobody: a reused
	// one closed before the response began, or the origin declined the request over HTTP/2.
	Stale bool
	// Banned marks a provider's report that the origin blocked the request.
	Banned bool
	// Status and RetryAfter are from the exit's own response, if it gave one in HTTP.
	Status     int
	RetryAfter time.Duration

	// deniedByRule marks a SOCKS reply that the proxy's own rules forbid the target.
	deniedByRule bool
	cause        error
}

func (e *Error) Error() string { return e.Detail }
func (e *Error) Unwrap() error { return e.cause }

// Outcome converts the error for the engine.
func (e *Error) Outcome() outcome.Outcome {
	o := outcome.Outcome{Kind: e.Kind, Status: e.Status, Detail: e.Detail, RetryAfter: e.RetryAfter, Sent: e.Sent}
	if e.Banned && e.Sent {
		o.Kind, o.Blocked = outcome.Responded, true
	}
	return o
}

// AsError returns the *Error in err. Any other error is nobody's fault.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Kind: outcome.Abandoned, Detail: describeCause(err), cause: err}
}

// protocolError is a reply that violates its protocol.
type protocolError = h1.SyntaxError

// newError attributes err, met during step, to kind, unless the fault is our own. A *h1.ProxyError
// means that a rule or a limit of this proxy has stopped the attempt.
func newError(kind outcome.Kind, step string, err error) *Error {
	shortage := machine.DetectShortage(err)
	e := &Error{Kind: kind, Detail: step + ": " + describeCause(err), Local: shortage != machine.NoShortage, cause: err}
	if shortage == machine.OutOfPorts {
		e.Detail = step + ": no local port is free"
	}
	if e.Local || errors.Is(err, context.Canceled) || errors.As(err, new(*h1.ProxyError)) {
		e.Kind = outcome.Abandoned
	}
	return e
}

// WrapIOError describes a connection that failed during step, after the exit had accepted it.
func WrapIOError(step string, err error) *Error {
	if netx.IsTimeout(err) {
		return newError(outcome.NoResponse, step, err)
	}
	return newError(outcome.Reset, step, err)
}

// describeCause drops the addresses and system call names that net wraps around a cause.
func describeCause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve " + dns.Name
	}
	switch {
	case netx.IsTimeout(err):
		return "timed out"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed):
		return "connection closed"
	}
	return err.Error()
}
