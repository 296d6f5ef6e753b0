package proxy

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/upstream"
)

// forwardedRequest is the attemptStrategy of a request whose response is visible.
type forwardedRequest struct {
	requestState
	request h1.Request
	route   upstream.Route
	// content is a body that came with the request's head, and so needs no upload.
	content []byte
	// isTruncated is set if the response ended early on its way from the origin.
	isTruncated bool
}

// forwardRequest fills in fetch for the cache, unless that is nil.
func (adm *admission) forwardRequest(w h1.ResponseWriter, r *h1.Request, fetch *cache.Fetch) {
	if !decrementMaxForwards(r) {
		h1.NewProxyError(http.StatusOK, "proxy_internal_response", "Max-Forwards is 0, so the request ends at this proxy.").WriteResponse(w)
		return
	}
	f := adm.newForwardedRequest(r)
	// responded stays false if the response is aborted.
	responded := false
	if content, ok := r.Body.(*bytes.Buffer); ok {
		f.content = content.Bytes()
	} else if r.ContentLength != 0 {
		stop := f.startUpload(w, r)
		defer func() { stop(responded) }()
	}
	a, proxyErr := f.admitAndRun()
	defer f.releaseAccount()
	f.finishRequest()
	f.describeAttempts(a)
	f.describeFetch(fetch, a)
	defer f.logRequest(a, proxyErr)
	if r.Major == 1 && !f.body.snapshot().isComplete() {
		// The rest of the body may never be read, so nothing can follow it.
		w.DisableKeepAlive()
	}
	if proxyErr != nil {
		proxyErr.WriteResponse(w, f.appendAttemptFields(nil, nil)...)
	}
	responded = proxyErr != nil || f.deliverResponse(w, r, a)
}

func (adm *admission) newForwardedRequest(r *h1.Request) *forwardedRequest {
	f, t, client := new(forwardedRequest), &adm.target, &adm.client
	f.initState(r.Context, adm, f)
	f.Inspected = t.secure
	f.HasCredentials = r.Header.Has("Cookie") || r.Header.Has("Authorization")
	f.Credential = classify.HashCredential(r.Header, t.path)
	f.Replayable = r.ContentLength <= MaxReplayBody && slices.Contains(f.Policy.RetryMethods, r.Method)
	f.route = upstream.Route{
		Target: t.hostPort(), TLS: t.secure, ServerName: cmp.Or(t.serverName, t.host), Tunnel: t.fronted,
		Upgrade: prepareRequestHeader(r, t.inspected), Roots: f.proxy.config.Roots, ByteBudget: f.newByteBudget(), Client: t.profile,
	}
	if client.User != "" || client.Session != "" {
		// A user's name holds no colon.
		f.route.Owner = client.User + ":" + client.Session
	}
	f.request = h1.Request{Method: r.Method, Host: t.authority, Target: t.path, Header: r.Header, ContentLength: r.ContentLength, Metadata: r.Metadata}
	return f
}

// startUpload sets the upload up, and returns the function that ends it.
func (f *forwardedRequest) startUpload(w h1.ResponseWriter, r *h1.Request) (stop func(responded bool)) {
	ctx, cancel := context.WithCancel(f.ctx)
	f.ctx, f.body = ctx, &upload{source: r.Body, cancelRequest: cancel}
	f.body.state.replay = replayBuffer{budget: f.proxy.shared.replayBudget, length: r.ContentLength}
	return func(responded bool) {
		// gRPC, which asks for trailers, streams both ways and must see a response's end at once.
		isBidirectional := r.Major > 1 && r.Header.Has("TE")
		linger := responded && !isBidirectional && !f.body.snapshot().isComplete() && w.Flush() == nil
		f.body.stopReading(linger, func() { _ = w.SetReadDeadline(netx.PastDeadline) })
		cancel()
	}
}

func (f *forwardedRequest) buildRoute(a *upstreamAttempt) upstream.Route {
	route := f.route
	route.Exit, route.DialFilter = a.lease.Exit(), f.proxy.newDialFilter(a.lease.Exit())
	return route
}

func (f *forwardedRequest) ReuseConnection(a *upstreamAttempt) bool {
	// The replay budget may not cover a long body.
	needsValidation := !f.Replayable || f.request.ContentLength < 0 || f.request.ContentLength > replayBlockSize
	a.conn = f.proxy.shared.conns.Take(f.buildRoute(a), needsValidation)
	return a.conn != nil
}

func (f *forwardedRequest) dialExit(a *upstreamAttempt, deadline time.Time) (err error) {
	a.conn, err = f.proxy.shared.conns.Dial(f.proxy.shared.ctx, f.buildRoute(a), deadline)
	return err
}

func (f *forwardedRequest) CanRepeat(sent bool) bool {
	body := f.body.snapshot()
	return (!sent || f.Replayable && body.replay.total <= MaxReplayBody) && !body.replay.dropped && !body.hasFailed()
}

func (f *forwardedRequest) sendAndReceive(a *upstreamAttempt, until time.Time) bool {
	var response *h1.Response
	var err error
	if !a.isWritten {
		a.isWritten, err = true, a.conn.Send(f.buildRequest(a))
	}
	if err == nil {
		if response, err = a.conn.Receive(until); netx.IsTimeout(err) {
			return false
		}
	}
	if err != nil {
		a.recordFailure(err)
		return true
	}
	a.responseStarted.Store(true)
	f.evaluateResponse(a, response)
	return true
}

// loginRejectionDelay is how long an exit gets to reject the login before a large body becomes unreplayable.
const loginRejectionDelay = 250 * time.Millisecond

func (f *forwardedRequest) buildRequest(a *upstreamAttempt) h1.Request {
	request := f.request
	if agents := f.proxy.config.UserAgents; len(agents) > 0 && f.Session != "" {
		_, seed := a.lease.Pin()
		request.Header = slices.Clone(request.Header)
		request.Header.Set("User-Agent", agents[seed%uint64(len(agents))])
	}
	if f.content != nil {
		request.Body = bytes.NewBuffer(f.content)
	} else if f.body != nil {
		var dropDelay time.Duration
		if a.conn.IsForwarded && a.dialTime > 0 {
			dropDelay = loginRejectionDelay + 2*a.dialTime
		}
		request.Body = f.body.newReader(a, dropDelay)
	}
	return request
}

// findFailure returns nil if a response is the origin's, and can be passed on.
func (f *forwardedRequest) findFailure(a *upstreamAttempt, response *h1.Response) *upstream.Error {
	exitErr := a.conn.FindExitError(response)
	if exitErr != nil && !exitErr.Sent {
		// The upload stops here, so that it can still be replayed.
		a.uploadStopped.Store(true)
		a.conn.Abort()
		exitErr = a.conn.VerifyDenial(f.proxy.shared.ctx, response, exitErr)
	}
	switch {
	case exitErr != nil:
	case response.Status == http.StatusSwitchingProtocols && !f.route.Upgrade:
		return &upstream.Error{Kind: outcome.Reset, Detail: "a 101 that was not asked for", Sent: true}
	case response.Status == http.StatusProxyAuthRequired:
		// The client would take it for this proxy's, and send its password.
		exitErr = &upstream.Error{Kind: outcome.Reset, Detail: "a 407 from beyond the exit", Sent: true}
		// Only a retry through another exit could show that the origin did not send it.
		if !f.Replayable || f.Session != "" {
			exitErr.Kind = outcome.Abandoned
		}
	}
	return exitErr
}

// evaluateResponse sets an attempt's outcome from its response, and buffers the start of the body.
func (f *forwardedRequest) evaluateResponse(a *upstreamAttempt, response *h1.Response) {
	if failure := f.findFailure(a, response); failure != nil {
		a.recordFailure(failure)
		return
	}
	now := time.Now()
	a.response = &pendingResponse{Response: response, conn: a.conn, memory: f.proxy.shared.scanBudget}
	// The latency runs from the last byte of the request.
	latency := max(0, min(now.Sub(a.sentAt), now.Sub(f.body.snapshot().progressAt)))
	head := classify.Response{Method: f.request.Method, Path: f.request.Target, Status: response.Status, Header: response.Header}
	var title string
	a.outcome, title = classifyResponse(f.settings.detector, head, a.response, now)
	a.outcome.Latency = latency
	if f.Policy.InferBlocks && f.Session == "" {
		size, err := strconv.ParseInt(response.Header.Get("Content-Length"), 10, 64)
		if err != nil {
			size, a.outcome.Partial = int64(len(a.response.buffered)), !a.response.isComplete()
		}
		a.outcome.Signature = head.Signature(size, title)
	}
	// No byte of a body that ended this early has reached the client, so another attempt can replace it.
	if a.response.isTruncated() && !a.outcome.Blocked && response.Status < http.StatusBadRequest {
		truncation := upstream.WrapIOError("reading the response", a.response.err)
		truncation.Sent = true
		a.recordFailure(truncation)
		a.outcome.Final = f.Session != ""
	}
}
