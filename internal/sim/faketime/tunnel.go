package faketime

import (
	"errors"
	"time"

	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

// As in package proxy: after the first silence a tunnel stops counting towards
// max_concurrent, and after the second it is closed if its lease is outdated.
const (
	quietAfter    = time.Second
	outdatedAfter = 30 * time.Second
)

// A leasedTunnel is an opaque tunnel through exitvane.
type leasedTunnel struct {
	proxy *engineProxy
	lease *engine.Tunnel
	via   *sim.Exit
	ctx   waiter
	// activeAt is when bytes last passed.
	activeAt      time.Duration
	quietEvent    *event
	quiet, closed bool
	// pending is the last exchange. Inside TLS its end shows only with the next request, or the close.
	pending *engine.Exchange
	// prober is nil for a session, and if probes are off.
	prober  *prober
	history blockprobe.Tunnel
}

func (c *call) newTunnel(a *simulatedAttempt) *leasedTunnel {
	t := &leasedTunnel{proxy: c.proxy, lease: &engine.Tunnel{Lease: a.lease}, via: a.via, ctx: waiter{loop: c.proxy.loop}}
	if c.Session == "" {
		t.prober = c.proxy.getProber(c.Origin)
	}
	t.countBytes(0, 0)
	return t
}

func (t *leasedTunnel) countBytes(sent, received int64) {
	if t.quiet {
		t.quiet = false
		t.lease.SetIdle(false)
	}
	t.lease.AddBytes(sent, received)
	t.activeAt = t.proxy.now
	t.quietEvent.cancel()
	t.quietEvent = t.proxy.scheduleAfter(quietAfter, func() {
		t.quiet = true
		t.lease.SetIdle(true)
	})
}

func (t *leasedTunnel) exchange(r request, done func(*sim.Response)) {
	previous := t.pending
	t.reportPendingExchange(false)
	t.countBytes(requestBytes, 0)
	var running *investigation
	if t.prober != nil && t.history.ShouldAwaitVerdict() {
		running = t.prober.running[t.lease.ExitID()]
	}
	running.awaitVerdict(maxVerdictWait, func() {
		err := errTunnelBlocked
		t.ctx.await(func() {
			if !t.closed && (t.prober == nil || t.prober.AdmitRequest(&t.history, t.proxy.Now())) {
				err = t.lease.AdmitRequest(&t.ctx, t.proxy.policy)
			}
		}, func() {
			if err != nil || t.closed {
				done(nil)
			} else {
				t.sendRequest(r, previous, done)
			}
		})
	})
}

var errTunnelBlocked = errors.New("the tunnel's exit is blocked")

func (t *leasedTunnel) sendRequest(r request, previous *engine.Exchange, done func(*sim.Response)) {
	if t.proxy.Trace {
		t.proxy.log("%s%s in the tunnel by %s", r.Host, r.Path, t.lease.ExitID())
	}
	t.proxy.sendRequest(t.via, r.Hit, func(response *sim.Response, _ *outcome.Outcome) {
		if response != nil && !t.closed {
			size := getHeadSize(response) + int64(response.Size())
			t.countBytes(0, size)
			t.pending = &engine.Exchange{
				Outcome:     outcome.Outcome{Kind: outcome.Tunneled, Sent: true, Signature: &outcome.Signature{Size: size}},
				RequestSize: requestBytes + len(r.Path),
			}
			// The end of a response is recognized only by its having the size of the previous one.
			if previous != nil && outcome.IsSimilarSize(previous.Signature.Size, size) && t.isBlocked() {
				t.close()
			}
		}
		done(response)
	})
}

func getHeadSize(response *sim.Response) int64 {
	return int64(headBytes + len(response.Header.Get("Location")))
}

func (t *leasedTunnel) isBlocked() bool {
	return t.prober != nil && t.prober.IsTunnelBlocked(&t.history, t.proxy.Now()) || t.history.Streak() > 1 && t.lease.IsBlocked()
}

func (t *leasedTunnel) reportPendingExchange(isLast bool) {
	x := t.pending
	if t.pending = nil; x == nil {
		return
	}
	t.lease.ReportExchange(*x)
	sample := blockprobe.Sample{
		Exit: t.lease.ExitID(), Rotating: !t.lease.KeepsAddress(), Size: x.Signature.Size, RequestSize: int64(x.RequestSize), Requests: 1, Last: isLast,
	}
	if t.prober == nil {
		t.history.AddSample(&sample)
	} else {
		t.prober.startInvestigation(t.prober.ObserveSample(&t.history, sample, t.proxy.Now()), sample.Exit, &t.history)
	}
}

func (t *leasedTunnel) sendFeedback(r request, got *sim.Response, blocked bool) {
	seen := t.proxy.classifyResponse(got, 0)
	f := engine.Feedback{Request: t.proxy.buildRequest(r), Status: seen.Status, Blocked: blocked, RetryAfter: seen.RetryAfter, RateLimit: seen.RateLimit}
	if r.session == "" && r.slot == "" {
		f.Exit = t.lease.ExitID()
	}
	receipt, err := t.proxy.engine.ReportFeedback(f)
	if t.proxy.Trace {
		t.proxy.log("%s%s reported %d: %+v %v", r.Host, r.Path, seen.Status, receipt, err)
	}
}

func (t *leasedTunnel) isOpen() bool {
	silence := t.proxy.now - t.activeAt
	if !t.closed && (silence >= t.proxy.policy.IdleTimeout || silence >= outdatedAfter && t.lease.IsOutdated()) {
		t.close()
	}
	return !t.closed
}

func (t *leasedTunnel) close() {
	t.closed = true
	t.ctx.cancel()
	t.reportPendingExchange(true)
	t.quietEvent.cancel()
	t.lease.Release(0, 0)
}
