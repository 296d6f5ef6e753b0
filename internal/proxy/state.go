package proxy

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/attempt"
	"github.com/exitvane/exitvane/internal/upstream"
)

// attemptStrategy is what the attempts of a request do: forward it, open a tunnel, or replay a
// ClientHello. dialExit and sendAndReceive run on any goroutine, and touch only their attempt.
type attemptStrategy interface {
	attempt.Driver[*upstreamAttempt]
	dialExit(a *upstreamAttempt, deadline time.Time) error
	// sendAndReceive sends, unless it has already, and waits until the attempt has an
	// outcome. It reports false if until, unless that is zero, comes first.
	sendAndReceive(a *upstreamAttempt, until time.Time) bool
}

// upstreamAttempt is one try on one exit.
type upstreamAttempt struct {
	attempt.State
	lease *engine.Lease

	// The request's goroutine owns these.
	sentAt time.Time
	next   engine.Next

	// Whichever goroutine runs the attempt's current step owns these.
	outcome   outcome.Outcome
	failure   *upstream.Error
	isWritten bool
	// isEstablished marks a tunnel that is ready for use, and so has no outcome yet.
	isEstablished bool
	response      *pendingResponse
	firstBytes    []byte

	// These do not change during sendAndReceive. A request has conn, and a tunnel has tunnelConn.
	conn       *upstream.Conn
	tunnelConn net.Conn
	dialTime   time.Duration

	responseStarted atomic.Bool
	isAborted       atomic.Bool
	uploadStopped   atomic.Bool
	idleTimer       idleTimer
}

func (a *upstreamAttempt) recordFailure(err error) {
	a.failure = upstream.AsError(err)
	a.outcome = a.failure.Outcome()
}

func (a *upstreamAttempt) releaseLease() {
	var sent, received int64
	if a.conn != nil {
		sent, received = a.conn.TakeTraffic()
	}
	a.lease.Release(sent, received)
}

// requestState tracks one request or tunnel through its attempts.
type requestState struct {
	engine.Call
	admission
	ctx      context.Context
	strategy attemptStrategy
	// body is nil unless the request's body is streamed. Its progress suspends request_timeout.
	body      *upload
	arrivedAt time.Time
	// timeoutAt is when request_timeout expires, not counting upload time.
	timeoutAt time.Time

	loop  attempt.Loop[*upstreamAttempt]
	steps steps

	// last is the attempt that ended last, with outcome. If it was aborted, its step may still be running.
	last                 *upstreamAttempt
	outcome              outcome.Outcome
	isLocalFailure, sent bool
	action               api.Action
	// policyErr is set if a rule or a limit of this proxy has stopped an attempt.
	policyErr *h1.ProxyError

	// accountDone is set while the request is open in its user's account.
	accountDone func()
	// attemptID is the one that the client was given, if any.
	attemptID string

	// requestMu orders the reports of orphaned dials with changes to Request.Deadline.
	requestMu sync.Mutex
}

func (c *requestState) initState(ctx context.Context, a *admission, strategy attemptStrategy) {
	c.ctx, c.admission, c.strategy, c.Request = ctx, *a, strategy, a.newEngineRequest()
	c.loop.SetDriver(strategy)
	c.arrivedAt = time.Now()
	c.timeoutAt = c.arrivedAt.Add(c.Policy.RequestTimeout)
}

func (c *requestState) computeDeadline() time.Time { return c.timeoutAt.Add(c.body.snapshot().elapsed) }

// runAttempts makes attempts until one is worth delivering to the client.
func (c *requestState) runAttempts() (*upstreamAttempt, *h1.ProxyError) {
	for {
		if !c.loop.IsRunning() {
			c.renewDeadline()
			lease, err := c.pickAcrossReloads()
			if err != nil {
				return c.selectResponse(err)
			}
			c.loop.StartAttempt(lease)
		}
		if err := c.awaitAttempts(); !c.loop.ShouldRetry() {
			return c.selectResponse(err)
		}
	}
}

// renewDeadline tells the engine of a deadline that an upload, or a tunnel's late first use, has moved.
func (c *requestState) renewDeadline() {
	if c.Policy.RequestTimeout != policy.Forever {
		c.requestMu.Lock()
		c.Deadline = c.computeDeadline()
		c.requestMu.Unlock()
	}
}

func (c *requestState) finishRequest() { c.proxy.config.Engine.FinishCall(&c.Call) }

// Discard frees what an attempt holds. No goroutine may be running it.
func (c *requestState) Discard(a *upstreamAttempt) {
	if a.response != nil {
		a.response.releaseBuffer()
		a.response = nil
	}
	netx.Abort(a.tunnelConn)
	c.releaseConn(a)
}

// releaseConn gives an attempt's connection back to the pool, which closes it if it is of no more use.
func (c *requestState) releaseConn(a *upstreamAttempt) {
	if a.conn != nil {
		c.proxy.shared.conns.Put(a.conn)
		a.conn = nil
	}
}

var exitFaults = []outcome.Kind{outcome.ExitUnreachable, outcome.ExitDenied, outcome.ExitBusy}

// selectResponse chooses what the client gets when no further attempt will be made.
func (c *requestState) selectResponse(err error) (*upstreamAttempt, *h1.ProxyError) {
	if a := c.loop.TakeResponse(); a != nil {
		return a, nil
	}
	rejection, isRejected := errors.AsType[*engine.Rejection](err)
	switch {
	case c.policyErr != nil:
		return nil, c.policyErr
	case c.body.snapshot().hasFailed():
		return nil, h1.NewBadRequest("The request's body ended early or is malformed.")
	case errors.Is(err, errTimedOut) && c.body.snapshot().isStalled:
		return nil, h1.NewClientError(http.StatusRequestTimeout,
			"The request's body stalled for longer than request_timeout (%s); part of it was sent.", c.Policy.RequestTimeout)
	case errors.Is(err, errTimedOut), isRejected && rejection.Cause == api.TimedOut:
		return nil, newTimeoutError(c.Policy.RequestTimeout, c.sent)
	case c.isLocalFailure:
		return nil, newResourceError(c.outcome.Detail)
	case isRejected && (c.last == nil || slices.Contains(exitFaults, c.outcome.Kind) && !c.sent):
		return nil, newRejectionError(rejection, c.outcome.Detail)
	case err != nil && !isRejected:
		return nil, h1.NewProxyError(http.StatusServiceUnavailable, "proxy_internal_error", "The request was cancelled before a response came.")
	}
	return nil, newOutcomeError(c.outcome, c.sent)
}

// describeAttempts describes a, or else the last attempt, for the access log.
func (c *requestState) describeAttempts(a *upstreamAttempt) {
	if c.served == nil {
		return
	}
	c.served.Origin, c.served.Attempts, c.served.Action = c.Origin, c.Attempts(), c.action
	if a = cmp.Or(a, c.last); a != nil {
		c.served.Exit, c.served.Verdict = a.lease.ExitID(), a.next.Verdict
	}
}
