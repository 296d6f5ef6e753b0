package engine

import (
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/balancer"
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/engine/share"
	"github.com/exitvane/exitvane/internal/outcome"
)

// maxPoolCount also ends a chain of fallbacks that loops.
const maxPoolCount = 8

// beginPick counts a call at its first Pick, and prepares it.
func (e *Engine) beginPick(c *Call, now instant) call.Delay {
	isFirst := c.origin == nil
	if isFirst {
		e.recordArrival(c, now)
	}
	// The caller may move the deadline between picks.
	if c.progress.DueAt, c.progress.WaitingSince = outcome.MaxInstant, now; !c.Deadline.IsZero() {
		c.progress.DueAt = e.startInstant.Add(c.Deadline.Sub(e.startedAt))
	}
	delay := e.prepareCall(c, now)
	if isFirst && len(c.sets) > 0 {
		c.sets[0].Subset.Pool.Retries.RecordRequest()
	}
	return delay
}

func (e *Engine) recordArrival(c *Call, now instant) {
	o := e.useOrigin(c.Origin)
	e.startCall(c, o, now)
	e.setPolicy(o, c.Policy)
	o.callCount++
	o.lastUsed = now
	o.RecordArrival(c.progress.CanRetry() && c.Session == "", now)
	o.limiter.RecordArrival(now)
	if c.Probe == nil {
		e.countRequest(c, now)
	} else {
		for _, id := range c.Probe.Exclude {
			c.excludeExit(e.registry.Lookup(id))
		}
	}
	if c.Session != "" {
		c.session = e.sessions.AcquireSession(&c.Request, now)
	}
}

// prepareCall applies what time has changed, and gives the call its candidate sets.
func (e *Engine) prepareCall(c *Call, now instant) call.Delay {
	if e.closed {
		return call.Reject(api.NoExit, call.DefaultRetryAfter, "the proxy is shutting down")
	}
	e.registry.ProcessTimers(now)
	c.origin.Advance(now)
	c.sets = c.setBuffer[:0]
	if c.tunnel != nil { // A tunnel outlasts changes to the pools.
		c.sets = append(c.sets, c.origin.EnsureCandidateSet(c.tunnel.pool.AllExits, now))
		return checkBudget(c.tunnel.pool, now)
	}
	if c.session != nil {
		c.session.ApplyConstraints(&c.Request)
	}
	first := e.registry.Pool(c.Pool)
	if first == nil {
		return call.Reject(api.UnknownPool, 0, "there is no pool named %q", c.Pool)
	}
	exitCount, loading := 0, false
	var buffer [maxPoolCount]*registry.Pool
	for _, p := range appendPools(buffer[:0], first, &c.Request) {
		if !p.IsBudgetExhausted() {
			subset := p.Subset(c.Country, now)
			c.sets = append(c.sets, c.origin.EnsureCandidateSet(subset, now))
			exitCount += len(subset.Exits)
			loading = loading || p.IsLoading() && (exitCount == 0 || c.Session != "")
		}
	}
	switch {
	case loading:
		return call.Delay{Until: now.Add(call.PollInterval)}
	case exitCount > 0:
		return call.Delay{}
	case first.IsBudgetExhausted():
		return checkBudget(first, now)
	case c.Country != "" && len(first.AllExits.Exits) > 0:
		return call.Reject(api.UnknownCountry, 0, "pool %q has no exit in country %q", c.Pool, c.Country)
	}
	return e.rejectExhausted(c, 0, now)
}

func checkBudget(pool *registry.Pool, now instant) call.Delay {
	if !pool.IsBudgetExhausted() {
		return call.Delay{}
	}
	reason, renewsAt := pool.DescribeExhaustedBudget(now)
	return call.Reject(api.BudgetSpent, renewsAt.Sub(now), "%s", reason)
}

// appendPools appends the pools that a request may use, in order.
func appendPools(pools []*registry.Pool, first *registry.Pool, r *Request) []*registry.Pool {
	pools = append(pools, first)
	for p := first.Fallback; p != nil && !r.PoolBound && r.Policy.Fallback; p = p.Fallback {
		if len(pools) == maxPoolCount || slices.Contains(pools, p) || r.Confined && !slices.Contains(r.Pools, p.Name()) {
			break
		}
		pools = append(pools, p)
	}
	return pools
}

// decideCall is prepareCall and leaseExit.
func (e *Engine) decideCall(c *Call, now instant) (*Lease, call.Delay) {
	if delay := e.prepareCall(c, now); delay.IsBlocking() {
		return nil, delay
	}
	return e.leaseExit(c, now)
}

// leaseExit gives a prepared call its exit, or says why there is none yet. It never waits itself.
func (e *Engine) leaseExit(c *Call, now instant) (*Lease, call.Delay) {
	switch {
	case c.notBefore > now:
		return nil, call.Delay{Until: c.notBefore, IsPrivate: true}
	case c.tunnel != nil:
		return e.leaseWithoutPermit(c, c.tunnel.pair.Exit, c.sets[0], now)
	case c.Probe != nil && c.Probe.Exit != "":
		if x := e.registry.Lookup(c.Probe.Exit); x != nil && x.InPool() && !x.IsDisabled && c.findSet(x) != nil {
			return e.leaseWithoutPermit(c, x, c.findSet(x), now)
		}
		return nil, call.Reject(api.NoExit, 0, "exit %s is not available to this request", c.Probe.Exit)
	case c.session != nil:
		return e.leasePinnedExit(c, now)
	}
	if delay := c.origin.admitCall(c, now); delay.IsBlocking() {
		return nil, delay
	}
	var choice balancer.Choice
	delay := e.selectExit(c, &choice, false, now)
	for i := 0; choice.Exhausted && i < len(c.sets); i++ {
		e.registry.HealthChecks.ExpediteEjected(c.sets[i].Subset, now)
	}
	if delay.IsBlocking() {
		return nil, delay
	}
	if len(c.failures) > 0 && c.progress.SpentRetries > 0 && !admitRetry(c, now) {
		return nil, call.Reject(api.NoExit, call.DefaultRetryAfter, "retries have not been helping, so they are cut back")
	}
	lease := e.grantLease(c, &choice, now)
	if c.isSticky() {
		lease.sticky = e.commitSticky(c, &choice, now)
	}
	return lease, call.Delay{}
}

// fillQuery describes the call to the picker. It takes a pointer, since a Query is too large to copy for each pick.
func (e *Engine) fillQuery(q *balancer.Query, c *Call) {
	p := &c.progress
	q.Sets, q.Policy, q.Tunnel, q.Excluded, q.FailedVia = c.sets, c.Policy, c.Tunnel, p.Excluded, c.failedVia
	q.WaitingSince, q.Deadline, q.IsRetry, q.CanRetry = p.WaitingSince, p.DueAt, p.SpentRetries > 0, p.CanRetry()
	q.Freed, q.Contended = e.queues.freed, e.queues.permitQueues.Len() > 0
	if len(c.failures) > 0 {
		q.LastFailure = c.failures[len(c.failures)-1]
	}
}

// selectExit sets choice for rotating traffic: the sticky exit, the canary, or the balancer's pick.
func (e *Engine) selectExit(c *Call, choice *balancer.Choice, isHedge bool, now instant) call.Delay {
	o, q, isSticky := c.origin, &balancer.Query{Hedge: isHedge}, false
	e.fillQuery(q, c)
	if q.Delay = o.newExitDelayFunc(c, now); c.suspicion != nil {
		// Not every healthy exit can verify a suspicion: one that gets a block page with status 200 looks healthy.
		q.Filter = func(x *registry.Exit) bool { return o.signatures.CanVerify(x.ID(), c.suspicion) }
		if *choice = o.Pick(q, now); choice.Exit != nil {
			return call.Delay{}
		}
		q.Filter = nil
	}
	if c.isSticky() && !isHedge {
		*choice, isSticky = e.selectSticky(c, q, now)
	}
	if !isSticky {
		*choice = e.selectWithCanary(c, q, now)
	}
	switch {
	case choice.ShouldWait():
		return o.explainWait(c, choice, isSticky, now)
	case choice.Exit == nil && (isHedge || q.IsRetry && !choice.Exhausted):
		return call.Reject(api.NoExit, call.DefaultRetryAfter, "no other exit can be tried for %s", c.Origin)
	case choice.Exit == nil:
		return e.rejectExhausted(c, choice.ReturnsAt, now)
	}
	return call.Delay{NeedsPermit: len(e.fairShares) > 0 && !e.isWithinFairShare(c.User, choice, now)}
}

// isWithinFairShare reports whether a user may take the chosen permit.
func (e *Engine) isWithinFairShare(user string, choice *balancer.Choice, now instant) bool {
	const unlimitedPermits = 10_000 // An exit with more has nothing to divide.
	pool, maxPermits := choice.Set.Subset.Pool, choice.Exit.MaxPermits()
	fairShare := e.fairShares[pool.Name()]
	return fairShare == nil || maxPermits > unlimitedPermits || fairShare.Allows(user, pool.AllExits.UsableCount*maxPermits, now.Time())
}

// admitRetry charges a retry to the pool's retry budget, unless it is likely to help, and reports whether it may start.
func admitRetry(c *Call, now instant) bool {
	const helpfulRate = 0.15
	if o := c.origin; o.retryResults.Estimate(0, 1) < helpfulRate && o.Breaker.ClosedAt < c.progress.ArrivedAt {
		c.retryPayer = c.sets[0].Subset.Pool
		return c.retryPayer.Retries.TryAcquire(now)
	}
	return true
}

// grantLease starts an attempt on the chosen exit.
func (e *Engine) grantLease(c *Call, choice *balancer.Choice, now instant) *Lease {
	o, x, l := c.origin, choice.Exit, &c.firstLease
	if l.call != nil {
		l = new(Lease)
	}
	l.engine, l.call, l.previous, l.pool, l.exit, l.reason, l.began = e, c, c.lastLease, x.Pool(), x.Listed, choice.Reason, now
	l.attempt = o.BeginAttempt(x, choice.Reason, now)
	l.pair, l.wasEjected = l.attempt.Pair, l.attempt.Pair.IsEjected(now)
	if choice.Set != nil {
		l.pool = choice.Set.Subset.Pool
	}
	// Clients without a name are one user, so a pool that has only those needs no fair shares.
	if l.fairShare = e.fairShares[l.pool.Name()]; l.fairShare == nil && c.User != "" {
		l.fairShare = new(share.Limiter)
		e.fairShares[l.pool.Name()] = l.fairShare
	}
	o.beginLimitedAttempt(l, now)
	l.setPermitHeld(true)
	if c.Session == "" {
		e.setHedgeDelays(l)
	}
	c.attemptCount.Add(1)
	c.lastLease = l
	return l
}

// rejectExhausted rejects a call for which no exit is left, with one event per episode. returnsAt is when an ejection ends, or 0.
func (e *Engine) rejectExhausted(c *Call, returnsAt, now instant) call.Delay {
	exitCount, usableCount, example := 0, 0, ""
	for _, set := range c.sets {
		exits := set.Subset.Exits
		exitCount, usableCount = exitCount+len(exits), usableCount+set.Subset.UsableCount
		if len(exits) > 0 && example == "" {
			example, _ = exits[0].Ejection()
		}
	}
	reason := api.DescribeExhaustion(c.Pool, c.Origin, exitCount, usableCount, example)
	if o := c.origin; !c.dryRun && c.failedVia == nil {
		// With every exit down the episode is the pool's, however many origins meet it.
		isNew := !o.exhausted
		if o.exhausted = true; usableCount == 0 {
			isNew = e.registry.Pool(c.Pool).SetExhausted(true)
		}
		if isNew {
			e.env.RaiseEvent(api.Event{Kind: api.PoolExhausted, Pool: c.Pool, Origin: c.Origin, Reason: reason, Until: returnsAt.TimeIfFuture(now)}, now)
		}
		o.updateDiagnosis(now)
	}
	return call.Reject(api.NoExit, min(max(returnsAt.Sub(now), call.DefaultRetryAfter), c.Policy.MaxQuarantine), "%s", reason)
}
