package proxy

import (
	"context"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
	"github.com/exitvane/exitvane/internal/upstream"
)

func newConnectResponse(header h1.Header) *h1.Response {
	return &h1.Response{Status: http.StatusOK, Reason: "Connection established", Header: header}
}

// tunnelRequest is the attemptStrategy of a CONNECT whose contents are opaque. It runs
// twice: to open the tunnel, and then, if no bytes come back, to replay the ClientHello.
type tunnelRequest struct {
	requestState
	// hello is nil in the first run.
	hello []byte
}

func (req *tunnelRequest) serveConnect(w h1.ResponseWriter, r *h1.Request) {
	a, proxyErr := req.screenExit(req.admitAndRun())
	req.releaseAccount()
	req.describeAttempts(a)
	if proxyErr != nil {
		req.finishRequest()
		fields := req.appendAttemptFields(nil, nil)
		req.addToRequestLog(requestlog.Request{Method: http.MethodConnect, Status: proxyErr.Status, Result: proxyErr.Detail, Failed: true})
		rejectRequest(w, r, proxyErr, fields...)
		return
	}
	if downstream := req.hijackClient(w, r, newConnectResponse(req.appendAttemptFields(make(h1.Header, 0, 3), a))); downstream != nil {
		req.startRelay(downstream, a)
	} else {
		req.discardUnused(a)
	}
}

func (a *admission) newTunnelRequest(ctx context.Context) *tunnelRequest {
	req := new(tunnelRequest)
	req.initState(ctx, a, req)
	req.Tunnel, req.Replayable, req.Target = true, true, a.target.hostPort()
	return req
}

// discardUnused gives up a tunnel that was never used.
func (req *tunnelRequest) discardUnused(a *upstreamAttempt) {
	a.lease.MarkUnused()
	a.releaseLease()
	req.Discard(a)
	req.finishRequest()
}

func (req *tunnelRequest) ReuseConnection(*upstreamAttempt) bool { return false }

// CanRepeat always holds, because only a ClientHello is sent.
func (req *tunnelRequest) CanRepeat(bool) bool { return true }

func (req *tunnelRequest) dialExit(a *upstreamAttempt, deadline time.Time) (err error) {
	dialer := upstream.Dialer{Roots: req.proxy.config.Roots, Deadline: deadline, DialFilter: req.proxy.newDialFilter(a.lease.Exit())}
	a.tunnelConn, err = dialer.OpenTunnel(req.proxy.shared.ctx, a.lease.Exit(), req.Target)
	if err == nil {
		a.tunnelConn = upstream.WithBudget(a.tunnelConn, req.newByteBudget())
	}
	return err
}

func (req *tunnelRequest) sendAndReceive(a *upstreamAttempt, until time.Time) bool {
	if a.isEstablished = req.hello == nil; a.isEstablished {
		return true
	}
	// A server's first bytes belong to setting the tunnel up.
	limit := a.sentAt.Add(req.Policy.ConnectTimeout)
	deadline := netx.MinDeadline(until, limit)
	_ = a.tunnelConn.SetReadDeadline(deadline)
	if !a.isWritten {
		a.isWritten = true
		// A write that fails shows in the read.
		n, _ := a.tunnelConn.Write(req.hello)
		a.lease.AddBytes(int64(n), 0)
	}
	switch first, err := netx.ReadAvailable(a.tunnelConn); {
	case err == nil:
		a.firstBytes, a.outcome = first, newTunnelOutcome(a.sentAt)
	case netx.IsTimeout(err) && deadline.Before(limit):
		return false
	default:
		a.recordFailure(upstream.WrapIOError("waiting for the response to the TLS hello", err))
		a.outcome.Sent = true
	}
	return true
}

// newTunnelOutcome returns the outcome of a tunnel whose client sent its first bytes at sentAt, which may be zero.
func newTunnelOutcome(sentAt time.Time) outcome.Outcome {
	o := outcome.Outcome{Kind: outcome.Tunneled, Sent: true}
	if !sentAt.IsZero() {
		o.Latency = time.Since(sentAt)
	}
	return o
}
