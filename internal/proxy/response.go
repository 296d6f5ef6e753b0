package proxy

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/upstream"
)

// usageReportInterval is how many bytes of a body pass before the engine is told of them.
const usageReportInterval = 256 << 10

// deliverResponse sends the client an attempt's response, frees all that the attempt holds, and reports whether all of it was sent.
func (f *forwardedRequest) deliverResponse(w h1.ResponseWriter, r *h1.Request, a *upstreamAttempt) (complete bool) {
	response := a.response
	if response.Status == http.StatusSwitchingProtocols {
		f.switchProtocols(w, r, a)
		return true
	}
	defer f.Discard(a)
	defer a.releaseLease()
	response.Header = f.appendAttemptFields(stripHopByHop(response.Header), a)
	if !response.isComplete() {
		w.WriteHead(response.Response)
		if !f.streamBody(w, a) {
			f.isTruncated = response.isTruncated() && f.ctx.Err() == nil
			// An idle timeout or a spent budget says nothing of the exit.
			if f.isTruncated && upstream.WrapIOError("", response.err).Kind == outcome.Reset {
				a.lease.ReportTruncation()
			}
			w.Abort()
			return false
		}
		return w.Finish(stripTrailer(a.conn.Trailer())) == nil
	}
	trailer := stripTrailer(a.conn.Trailer())
	// The exit is not kept waiting for a slow client.
	a.releaseLease()
	f.releaseConn(a)
	if r.Major == 1 && len(trailer) == 0 && !f.body.snapshot().isComplete() && response.HasBody(r.Method) {
		// The client then sees the response's end while the rest of its body is awaited.
		response.Header.Set("Content-Length", strconv.Itoa(len(response.buffered)))
	}
	_ = w.SetWriteDeadline(time.Now().Add(f.Policy.IdleTimeout))
	w.WriteHead(response.Response)
	_, _ = w.Write(response.buffered)
	return w.Finish(trailer) == nil
}

// streamBody passes the body on as it comes, and reports whether all of it did.
func (f *forwardedRequest) streamBody(w h1.ResponseWriter, a *upstreamAttempt) bool {
	response, conn := a.response, a.conn
	stop := context.AfterFunc(f.ctx, conn.Abort)
	defer func() {
		if !stop() {
			conn.Abort()
		}
	}()
	defer a.idleTimer.stopTimer()
	var size int64
	for uncounted := 0; ; {
		a.idleTimer.restartTimer(a.lease)
		_ = w.SetWriteDeadline(time.Now().Add(f.Policy.IdleTimeout))
		if _, err := w.Write(response.buffered); err != nil {
			return false
		}
		size += int64(len(response.buffered))
		if response.isComplete() {
			// The engine is told of a size that was known only at the body's end.
			if a.outcome.Partial && a.outcome.Signature != nil {
				signature := *a.outcome.Signature
				signature.Size = size
				a.lease.ReportSignature(signature)
			}
			return true
		}
		if err := w.Flush(); err != nil || response.err != nil {
			return false
		}
		if uncounted += len(response.buffered); uncounted >= usageReportInterval {
			a.lease.AddBytes(conn.TakeTraffic())
			uncounted = 0
		}
		response.err = response.readAt(0, time.Now().Add(f.Policy.IdleTimeout))
	}
}

// switchProtocols passes a 101 on, and makes a tunnel of the two connections.
func (f *forwardedRequest) switchProtocols(w h1.ResponseWriter, r *h1.Request, a *upstreamAttempt) {
	head := a.response.Response
	if head.Header = stripHopByHop(head.Header, "upgrade"); !head.Header.Has("Connection") {
		head.Header.Add("Connection", "Upgrade")
	}
	head.Header = f.appendAttemptFields(head.Header, a)
	a.lease.AddBytes(a.conn.TakeTraffic())
	exitConn := a.conn.Hijack()
	a.conn = nil
	f.Discard(a)
	downstream := f.hijackClient(w, r, head)
	if downstream == nil {
		a.releaseLease()
		netx.Abort(exitConn)
		return
	}
	f.releaseAccount()
	// The lease retains the request's state, which must not retain the connection's context.
	f.ctx = nil
	f.newTunnel(downstream, exitConn, f.newObserver(a)).RelayBytes(nil)
}
