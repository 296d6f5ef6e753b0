package proxy

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/workerpool"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/proxy/attempt"
)

// inlineTimeout is how long a step runs before the client's context is watched. Most steps end within
// it, and an exchange then needs no goroutine, channel or timer. A disconnect is noticed that much later.
const inlineTimeout = 250 * time.Millisecond

var errTimedOut = errors.New("request_timeout has passed")

// steps tracks the running steps of one request. Those that block run on
// goroutines of their own, but every decision is taken on the request's.
type steps struct {
	// inline is an attempt whose step has ended without a goroutine.
	inline *upstreamAttempt
	// done receives an attempt from each of goroutineCount goroutines.
	done           chan *upstreamAttempt
	goroutineCount int
	timer          *time.Timer
}

// awaitAttempts drives the loop until no attempt is running. An error says why they were canceled.
func (c *requestState) awaitAttempts() error {
	defer c.detachSteps()
	for c.loop.IsRunning() {
		a, err := c.awaitStep()
		if err != nil {
			c.loop.CancelAttempts(errors.Is(err, errTimedOut) && !c.body.snapshot().isStalled)
			return err
		}
		if a != nil {
			c.loop.AdvanceAttempt(a, c.describeResult(a))
		}
	}
	return nil
}

// awaitStep returns the next attempt whose step ends, or nil after a timer event.
func (c *requestState) awaitStep() (a *upstreamAttempt, err error) {
	s := &c.steps
	if a, s.inline = s.inline, nil; a != nil {
		return a, nil
	}
	// A response that has begun is being scanned, which takes a bounded time.
	isScanning := func(a *upstreamAttempt) bool { return a.responseStarted.Load() }
	now, hedgeAt := time.Now(), c.loop.HedgeAt()
	wakeAt := netx.MinDeadline(hedgeAt, c.computeDeadline())
	if slices.ContainsFunc(c.loop.Running(), isScanning) {
		wakeAt = now.Add(scanTime)
	}
	var canceled <-chan struct{}
	if watchFrom := c.arrivedAt.Add(inlineTimeout); now.Before(watchFrom) {
		wakeAt = netx.MinDeadline(wakeAt, watchFrom)
	} else {
		canceled = c.ctx.Done()
	}
	if s.timer == nil {
		s.timer = time.NewTimer(wakeAt.Sub(now))
	} else {
		s.timer.Reset(wakeAt.Sub(now))
	}
	select {
	case a := <-s.done:
		s.goroutineCount--
		return a, nil
	case <-canceled:
		return nil, c.ctx.Err()
	case now = <-s.timer.C:
	}
	switch {
	case slices.ContainsFunc(c.loop.Running(), isScanning):
	case !now.Before(c.computeDeadline()):
		return nil, errTimedOut
	case !hedgeAt.IsZero() && !now.Before(hedgeAt):
		c.loop.StartHedge()
	}
	return nil, nil
}

// describeResult may be called only when a has no step running.
func (c *requestState) describeResult(a *upstreamAttempt) attempt.Result {
	if a.failure != nil && c.body.snapshot().hasFailed() {
		a.outcome.Kind = outcome.Abandoned
	}
	return attempt.Result{
		Outcome: &a.outcome, DialTime: a.dialTime, IsFailed: a.failure != nil, IsStale: a.failure != nil && a.failure.Stale,
		IsEstablished: a.isEstablished, HasResponse: a.response != nil, IsTruncated: a.response != nil && a.response.isTruncated(),
	}
}

// detachSteps leaves the steps that are still running to a goroutine that cleans up after them.
func (c *requestState) detachSteps() {
	if c.steps.timer != nil {
		c.steps.timer.Stop()
	}
	if done, count := c.steps.done, c.steps.goroutineCount; count > 0 {
		go func() {
			for range count {
				a := <-done
				c.requestMu.Lock()
				c.loop.CleanUpAttempt(a, c.describeResult(a))
				c.requestMu.Unlock()
			}
		}()
	}
	c.steps = steps{}
}

func (c *requestState) startGoroutine(a *upstreamAttempt, step func()) {
	if c.steps.done == nil {
		c.steps.done = make(chan *upstreamAttempt, 1)
	}
	c.steps.goroutineCount++
	done := c.steps.done
	workerpool.Go(func() {
		step()
		done <- a
	})
}

// The methods below implement attempt.Driver, together with Discard and those of each attemptStrategy.

func (*requestState) Now() time.Time { return time.Now() }

func (c *requestState) IsUploadActive(since time.Time) bool {
	body := c.body.snapshot()
	return !body.isComplete() || body.progressAt.After(since)
}

func (*requestState) NewAttempt(lease *engine.Lease) *upstreamAttempt {
	return &upstreamAttempt{lease: lease}
}

func (c *requestState) Connect(a *upstreamAttempt, now time.Time) {
	c.releaseConn(a)
	a.failure, a.isWritten = nil, false
	deadline := now.Add(c.Policy.ConnectTimeout)
	c.startGoroutine(a, func() {
		if err := c.strategy.dialExit(a, deadline); err != nil {
			a.recordFailure(err)
		} else {
			a.dialTime = time.Since(now)
		}
	})
}

func (c *requestState) Exchange(a *upstreamAttempt, sentAt time.Time) {
	a.sentAt = sentAt
	if len(c.loop.Running()) == 1 && c.strategy.sendAndReceive(a, netx.MinDeadline(sentAt.Add(inlineTimeout), c.loop.HedgeAt(), c.computeDeadline())) {
		c.steps.inline = a
		return
	}
	c.startGoroutine(a, func() { c.strategy.sendAndReceive(a, time.Time{}) })
}

func (c *requestState) RecordReport(a *upstreamAttempt, o *outcome.Outcome, next engine.Next) {
	a.next = next
	c.last, c.outcome, c.sent = a, *o, c.sent || o.Sent
	// A client must learn that its address has changed, even if a later attempt succeeds.
	if c.action != api.Repin || next.Action == api.Demote {
		c.action = cmp.Or(next.Action, c.action)
	}
	if a.isAborted.Load() {
		return // An aborted step may still be writing a.failure.
	}
	if c.policyErr = nil; a.failure != nil {
		c.policyErr, _ = errors.AsType[*h1.ProxyError](a.failure)
	}
	if c.isLocalFailure = a.failure != nil && a.failure.Local; c.isLocalFailure {
		c.proxy.handleShortage(a.failure)
	}
}

func (*requestState) Abort(a *upstreamAttempt) {
	a.isAborted.Store(true)
	if a.conn != nil {
		a.conn.Abort()
	}
	netx.Abort(a.tunnelConn)
}

func (c *requestState) Release(a *upstreamAttempt) {
	if !a.isAborted.Swap(true) && a.failure != nil {
		c.Abort(a)
	}
	a.releaseLease()
}
