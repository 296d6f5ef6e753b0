package faketime

import (
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/attempt"
	"github.com/exitvane/exitvane/internal/sim"
)

// A call drives the proxy's attempt loop for one request or tunnel, over the simulated network.
type call struct {
	engine.Call
	proxy   *engineProxy
	request request
	// done gets the attempt to deliver, or nil.
	done func(*simulatedAttempt)

	loop                     attempt.Loop[*simulatedAttempt]
	ctx                      waiter
	hedgeEvent, timeoutEvent *event

	// hasHello is set once a tunnel has been given to the client. blockedExits are those that failed their screening before.
	hasHello     bool
	blockedExits []exit.ID
}

type simulatedAttempt struct {
	attempt.State
	lease *engine.Lease
	via   *sim.Exit
	// isReused is whether the connection has carried an earlier request.
	isReused bool
	response *sim.Response
	outcome  outcome.Outcome
}

func (v *engineProxy) newCall(r request) *call {
	c := &call{Call: engine.Call{Request: v.buildRequest(r)}, proxy: v, request: r, ctx: waiter{loop: v.loop}}
	c.loop.SetDriver(c)
	return c
}

func (c *call) run(done func(*simulatedAttempt)) {
	c.done = done
	c.proxy.pendingCount++
	if timeout := c.Policy.RequestTimeout; timeout != policy.Forever {
		c.Deadline = c.Now().Add(timeout)
		c.timeoutEvent = c.proxy.scheduleAfter(timeout, func() { c.cancelAttempts(true) })
	}
	c.pickExit()
}

func (c *call) pickExit() {
	var lease *engine.Lease
	var err error
	c.ctx.await(func() { lease, err = c.proxy.engine.Pick(&c.ctx, &c.Call) }, func() {
		if err != nil {
			c.logTrace("rejected: %v", err)
			c.finish()
			return
		}
		c.loop.StartAttempt(lease)
		// The client may have disconnected, or the deadline passed, at the instant of the pick.
		if isTimeout := !c.Deadline.IsZero() && !c.Now().Before(c.Deadline); isTimeout || c.ctx.isCanceled {
			c.cancelAttempts(isTimeout)
		} else {
			c.scheduleNextStep()
		}
	})
}

// scheduleNextStep does what the loop needs after a change of its state.
func (c *call) scheduleNextStep() {
	c.hedgeEvent.cancel()
	switch {
	case c.loop.IsRunning():
		if at := c.loop.HedgeAt(); !at.IsZero() {
			c.hedgeEvent = c.proxy.scheduleAfter(at.Sub(c.Now()), func() {
				c.loop.StartHedge()
				c.scheduleNextStep()
			})
		}
	case c.loop.ShouldRetry():
		c.pickExit()
	default:
		c.finish()
	}
}

// handleStepResult returns the loop a step's result. That of an attempt which has lost changes nothing else.
func (c *call) handleStepResult(a *simulatedAttempt, result attempt.Result) {
	wasRunning := c.loop.IsRunning()
	c.loop.AdvanceAttempt(a, result)
	if wasRunning {
		c.scheduleNextStep()
	}
}

func (c *call) disconnect() {
	c.ctx.cancel()
	c.cancelAttempts(false)
}

// cancelAttempts does nothing during a Pick, which has its own deadline and context.
func (c *call) cancelAttempts(isTimeout bool) {
	if c.loop.IsRunning() {
		c.loop.CancelAttempts(isTimeout)
		c.scheduleNextStep()
	}
}

// finish ends a run of the loop. A tunnel has two: one to connect, and one for the client's hello.
func (c *call) finish() {
	a := c.loop.TakeResponse()
	if a != nil && c.Tunnel && !c.hasHello {
		c.screenExit(a.lease, func(isBlocked bool) { c.acceptTunnel(a, isBlocked) })
		return
	}
	c.timeoutEvent.cancel()
	c.proxy.engine.FinishCall(&c.Call)
	c.proxy.pendingCount--
	c.done(a)
}

func (c *call) acceptTunnel(a *simulatedAttempt, isBlocked bool) {
	switch {
	case c.ctx.isCanceled:
		c.Release(a)
		c.finish()
	case isBlocked:
		c.blockedExits = append(c.blockedExits, a.lease.ExitID())
		c.Release(a)
		c.pickExit()
	default:
		c.hasHello = true
		c.loop.ResumeAttempt(a, c.Now())
		c.scheduleNextStep()
	}
}

func (c *call) logTrace(format string, args ...any) {
	if c.proxy.Trace {
		c.proxy.log("%s%s "+format, append([]any{c.Origin, c.request.Path}, args...)...)
	}
}

func (c *call) getRoute(a *simulatedAttempt) route {
	r := route{exit: a.lease.ExitID(), session: c.Session}
	if c.proxy.transport != forwarded {
		r.host = c.Origin
	}
	return r
}

func (c *call) Now() time.Time              { return c.proxy.Now() }
func (c *call) CanRepeat(isSent bool) bool  { return !isSent || c.Replayable }
func (*call) IsUploadActive(time.Time) bool { return false }
func (*call) Abort(*simulatedAttempt)       {}

func (*call) NewAttempt(lease *engine.Lease) *simulatedAttempt {
	return &simulatedAttempt{lease: lease}
}

func (c *call) ReuseConnection(a *simulatedAttempt) bool {
	route := c.getRoute(a)
	if idle := c.proxy.idle[route]; len(idle) > 0 && c.Replayable {
		a.via, a.isReused, c.proxy.idle[route] = idle[len(idle)-1], true, idle[:len(idle)-1]
	}
	return a.isReused
}

func (c *call) Connect(a *simulatedAttempt, now time.Time) {
	c.proxy.dial(a.lease.Exit(), c.Origin, func(via *sim.Exit, failure *outcome.Outcome) {
		if a.via, a.isReused = via, false; failure != nil {
			c.handleFailure(a, failure)
		} else {
			c.handleStepResult(a, attempt.Result{DialTime: c.proxy.Since(now)})
		}
	})
}

func (c *call) Exchange(a *simulatedAttempt, sentAt time.Time) {
	done := func(response *sim.Response, failure *outcome.Outcome) {
		switch latency := c.proxy.Since(sentAt); {
		case failure != nil:
			c.handleFailure(a, failure)
			return
		case c.Tunnel:
			a.outcome = outcome.Outcome{Kind: outcome.Tunneled, Sent: true, Latency: latency}
		default:
			a.response, a.outcome = response, c.proxy.classifyResponse(response, latency)
		}
		c.handleStepResult(a, attempt.Result{Outcome: &a.outcome, HasResponse: response != nil})
	}
	switch {
	case c.Tunnel && !c.hasHello:
		c.proxy.post(func() { c.handleStepResult(a, attempt.Result{IsEstablished: true}) })
	case c.Tunnel:
		c.proxy.sendHello(a.via, c.Origin, func(failure *outcome.Outcome) { done(nil, failure) })
	default:
		c.proxy.sendRequest(a.via, c.request.Hit, done)
	}
}

func (c *call) handleFailure(a *simulatedAttempt, failure *outcome.Outcome) {
	a.outcome = *failure
	c.handleStepResult(a, attempt.Result{Outcome: &a.outcome, IsFailed: true, IsStale: failure == resetSent && a.isReused})
}

func (c *call) RecordReport(a *simulatedAttempt, o *outcome.Outcome, next engine.Next) {
	if c.proxy.Trace {
		c.logTrace("by %s: kind %d, status %d, %+v", a.lease.ExitID(), o.Kind, o.Status, next)
	}
}

func (*call) Release(a *simulatedAttempt) {
	if a.response == nil {
		a.lease.Release(0, 0)
	} else {
		a.lease.Release(requestBytes, int64(headBytes+a.response.Size()))
	}
}

func (c *call) Discard(a *simulatedAttempt) {
	if a.response != nil && !a.lease.Exit().Rotating {
		route := c.getRoute(a)
		c.proxy.idle[route] = append(c.proxy.idle[route], a.via)
	}
}
