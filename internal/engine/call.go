package engine

import (
	"context"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/ratelimit"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Call is the state of one request across its attempts. Fill in Request; do not copy it after Pick.
type Call struct {
	Request

	progress call.Progress
	origin   *origin
	session  *session.Session
	// sets are the candidate sets of the last decision, the fallbacks' last.
	sets      []*balancer.CandidateSet
	setBuffer [2]*balancer.CandidateSet

	attemptCount atomic.Int32
	// firstLease saves an allocation, as most calls have no other.
	firstLease Lease
	lastLease  *Lease
	// failures wait for the end of the call.
	failures []*balancer.Failure
	// relayExits had worked, and responded to this request with what looks like an error of their own.
	relayExits []*registry.Exit
	// failedVia is an exit whose front proxy has failed. winner is the exit that delivered.
	failedVia, winner *registry.Exit
	// retryPayer is the pool whose retry budget paid for a retry, or nil.
	retryPayer *registry.Pool
	// tunnel is the lease of the tunnel that the request is in, or nil.
	tunnel *Lease
	// suspicion is a response that looked like a block, and awaits a retry.
	suspicion *similarity.Suspicion

	// exitDelay is the shortest delay that a rate limit put on any exit in the last pick.
	exitDelay ratelimit.Delay

	notBefore          instant
	backoff, waitTime  time.Duration
	finished, repinned bool
	// dryRun marks a call that is only being explained.
	dryRun bool
}

// Attempts returns how many leases the call has had.
func (c *Call) Attempts() int { return int(c.attemptCount.Load()) }

// excludeExit keeps the call off x, which may be nil. Each connection to a rotating gateway is another exit.
func (c *Call) excludeExit(x *registry.Exit) {
	if x != nil && x.KeepsAddress() && !c.progress.IsExcluded(x) {
		c.progress.Excluded = append(c.progress.Excluded, x)
	}
}

// findSet returns the first of the call's candidate sets whose pool holds x, or nil.
func (c *Call) findSet(x *registry.Exit) *balancer.CandidateSet {
	for _, set := range c.sets {
		if set.Subset.Pool.Contains(x) || set.Subset.Matches(x) {
			return set
		}
	}
	return nil
}

func (e *Engine) startCall(c *Call, o *origin, now instant) {
	c.origin, c.progress = o, call.Progress{Request: &c.Request, ArrivedAt: now, WaitingSince: now, DueAt: outcome.MaxInstant}
	if c.Target != "" {
		c.progress.URL = outcome.Target(maphash.String(e.urlSeed, c.Target)) | 1
	}
}

// Pick waits for an exit. Its error is a *Rejection or the context's.
// A call that was picked for must be ended with FinishCall.
func (e *Engine) Pick(ctx context.Context, c *Call) (*Lease, error) {
	for {
		lease, err := e.queues.awaitLease(ctx, c)
		if err != nil || lease.unconfirmedPin == nil || e.confirmPin(ctx, lease) {
			return lease, err
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
}

// FinishCall ends a call, once no more attempts will be started for it. Its leases may be reported and released later.
func (e *Engine) FinishCall(c *Call) {
	e.mu.Lock()
	defer e.unlock()
	if c.origin == nil || c.finished {
		return
	}
	c.finished = true
	c.origin.callCount--
	if c.session != nil {
		c.session.Release()
	}
	if len(c.failures) > 0 {
		now := e.readClock()
		finishFailures(c, now)
		e.markOriginChanged(c.origin, now)
	}
}

// ListAttempts returns a call's attempts in order. They do not keep the call alive.
func (e *Engine) ListAttempts(c *Call) (attempts []api.Attempt) {
	e.mu.Lock()
	defer e.unlock()
	for l := c.lastLease; l != nil; l = l.previous {
		a := api.Attempt{Exit: l.ExitID(), Why: l.reason.String(), Result: api.DescribeResult(l.verdict, l.status), DurationMS: api.Milliseconds(l.duration)}
		if f := l.failure; f != nil {
			a.Result = f.Describe()
			if a.Blamed, a.Because = f.LikeliestCause().Describe(); !f.IsSettled() {
				a.Review = func() (blamed api.Party, because string) {
					e.withLock(func(instant) { blamed, because = f.LikeliestCause().Describe() })
					return blamed, because
				}
			}
		} else if l.anomaly != nil {
			a.Result, a.Blamed, a.Because = l.anomaly.describe()
		}
		attempts = append(attempts, a)
	}
	slices.Reverse(attempts)
	return attempts
}
