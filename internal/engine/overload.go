package engine

import (
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// isHalted reports whether the origin takes no request for now, except perhaps a probe.
func (o *origin) isHalted(now instant) bool {
	_, until := o.limiter.Hold(now)
	return max(o.pausedUntil, until) > now || o.Breaker.IsOpen()
}

// latestStart returns the latest time at which the call's next attempt is of use.
func (c *Call) latestStart(now instant) instant {
	o, p := c.origin, &c.progress
	clientTimeout := o.clientTimeout.Get(now)
	if clientTimeout > 0 && o.isHalted(now) {
		clientTimeout = 0
	}
	return ratelimit.LatestStart(p.ArrivedAt, p.WaitingSince, p.DueAt, clientTimeout, o.Latency.For(c.Tunnel).UpperBound())
}

func (c *Call) recordClientWait(abandoned bool, now instant) {
	if c.Probe == nil { // A probe has no client, and its lease always ends as abandoned.
		c.origin.clientTimeout.Record(now.Sub(c.progress.ArrivedAt), c.waitTime, abandoned, now)
	}
}

// admitToQueue says how a call waits behind the others in q, or rejects it if its turn would come too late.
func admitToQueue(c *Call, q *queue, now instant) call.Delay {
	o, latest := c.origin, c.latestStart(now)
	delay := o.admitCall(c, now)
	if rate := o.limiter.Rate(c.Policy, now); rate > 0 && o.pausedUntil <= now {
		if turn := max(now, delay.Until).Add(time.Duration(float64(q.waiters.Len()) / rate * float64(time.Second))); turn >= latest {
			return o.rejectHeld(fmt.Sprintf("is paced at %.3g requests a second, and %d are waiting", rate, q.waiters.Len()), turn, now)
		}
	}
	switch {
	case now.Add(q.delay.Estimate(q.waiters.Len())) >= latest:
		return rejectLate(c, q, now)
	case delay.Rejection != nil || delay.IsPrivate:
		return delay
	case o.Breaker.IsOpen():
		return call.Delay{Until: now} // The arrival itself brings the next probe forward.
	}
	return call.Delay{Until: now.Add(call.PollInterval)}
}

// rejectLate rejects a call that cannot be sent in time. q is its queue, or nil.
func rejectLate(c *Call, q *queue, now instant) call.Delay {
	if reason, until := c.origin.describeHold(now); reason != "" {
		return c.origin.rejectHeld(reason, until, now)
	}
	if q != nil && q.delay.HasSamples() {
		return call.Reject(api.QueueFull, max(q.delay.Estimate(q.waiters.Len()), call.DefaultRetryAfter), "%s is asked for more than its exits can carry, and %d requests are waiting", c.Origin, q.waiters.Len())
	}
	return call.Reject(api.TimedOut, call.DefaultRetryAfter, "no exit came free for %s within request_timeout (%v), so the request was not sent", c.Origin, c.Policy.RequestTimeout)
}

// wasCutShort reports whether an attempt timed out only because its call had spent its time in a queue.
func (l *Lease) wasCutShort(result *outcome.Outcome, now instant) bool {
	c := l.call
	return result.Kind == outcome.NoResponse && c.waitTime > 0 && now.Add(call.PollInterval) >= c.progress.DueAt &&
		now.Sub(l.began) < max(c.waitTime, c.origin.Latency.For(c.Tunnel).UpperBound())
}
