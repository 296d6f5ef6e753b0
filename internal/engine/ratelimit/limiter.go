// Package ratelimit keeps one origin's traffic within its limits: those that
// the policy sets, those that the origin announces in headers (announced.go),
// and those that it shows only by blocking.
//
// A limit that rejects the excess is cheap to observe, and is estimated from
// all traffic (threshold.go, throttle.go). A quota that bans is not, so one
// address, the canary, runs a few requests ahead of the others (canary.go). When it
// is banned, the others stay behind a second canary, which confirms or refutes the
// count (search.go). A posterior over the origin's possible counters (posterior.go)
// then gives the spacing of canary and followers (quota.go).
//
// The package does no I/O and reads no clock. A Limiter is not safe for concurrent use.
package ratelimit

import (
	"cmp"
	"hash/fnv"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

type instant = outcome.Instant

// Key identifies an address, a network, a credential or a route. It is the same on every node; 0 is none.
type Key = uint64

// HashName returns the key of a name.
func HashName(name string) Key {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return hash.Sum64()
}

// Exit is what the limiter needs to know of an exit.
type Exit struct {
	ID   exit.ID
	Pool string
	// Keys holds its address, which is 0 for a rotating gateway; an IPv6 address's /64; and its /24 or /48.
	Keys [levelCount]Key
	// Pinned is set if a session uses the exit, and Ephemeral for a gateway session, whose ban costs nothing. Neither is a canary.
	Pinned, Ephemeral bool
}

// Request is what the limiter needs to know of a request.
type Request struct {
	// Handler names the handler whose rate applies.
	Handler string
	Policy  *policy.Policy
	// Target is the path and query, or empty in an opaque tunnel.
	Target     string
	Credential Key
	Deadline   instant
	// Retry is set after a failed attempt, Sticky if the request cannot choose its exit, and Probe for a block probe.
	Retry, Sticky, Probe bool
}

// Result is how an attempt ended.
type Result uint8

// The results.
const (
	Unknown  Result = iota // the origin may have counted it, and its response was not seen
	Unsent                 // it never reached the origin
	Served                 // any response that is no failure
	Blocked                // a block, a 429, a server error or a reset
	Opened                 // an opaque tunnel works, and may still carry blocks
	Varied                 // a response in an opaque tunnel differed in size from the last
	Unvaried               // it had the same size
)

// StatusInferred is the status of a block that was inferred from response signatures.
const StatusInferred = -1

// Outcome describes an attempt that has ended.
type Outcome struct {
	Result Result
	// Status is 0 without a response.
	Status       int
	RetryAfter   time.Duration
	Announcement outcome.Announcement
	// HasHeaders is set if Announcement was parsed from all of a response's headers.
	HasHeaders bool
	// Repeated is set if the URL or the account is a likelier cause of a block than the address.
	Repeated bool
	// Pinned is set for a session, whose 429 may be its account's. Unreliable is set if the exit often fails on this origin at any load.
	Pinned, Unreliable bool
}

// Cause is the kind of limit that explains a block.
type Cause uint8

// The causes.
const (
	None         Cause = iota
	AddressLimit       // one address's rate or concurrency
	OriginRate
	Quota
	Announced
)

// Explanation gives the probability that a limit caused a block.
type Explanation struct {
	Cause       Cause
	Probability float64
	// Until is the end of the address's pause or ban, or 0.
	Until instant
}

// Limiter holds the limits of one origin. Call Configure before any other method.
// All counts and rates in it are this node's share.
type Limiter struct {
	// Events holds the events that the caller has yet to raise and remove.
	Events []api.Event

	policy    *policy.Policy
	nodeCount int
	// handlerTurns holds the earliest start of the next request of each handler that sets a rate.
	handlerTurns map[string]instant
	openCount    int
	arrivals     requestLog
	// Requests have been waiting for a limit from saturatedSince to saturatedAt.
	saturatedSince, saturatedAt instant
	// hasBlocked is set once an attempt has been blocked.
	hasBlocked bool
	// reportedAt is when a success inside a tunnel was last reported. While such reports come, an opened tunnel proves nothing.
	reportedAt instant

	backlog backlog
	meterTable
	search
	canary    canary
	quota     *learnedQuota
	bans      banEstimate
	throttle  originThrottle
	threshold *thresholds
	// exitRates are the rates that pair records hold for single exits.
	exitRates map[exit.ID]*adaptiveRate
	announced *announcements
	revisedAt instant
}

// Configure applies a policy and the number of nodes that share each limit.
func (l *Limiter) Configure(pol *policy.Policy, nodeCount int) {
	l.policy, nodeCount = pol, max(nodeCount, 1)
	if nodeCount == l.nodeCount {
		return
	}
	record := l.exportQuota()
	l.throttle.rate.base *= float64(l.nodeCount) / float64(nodeCount)
	if l.nodeCount = nodeCount; record != nil {
		l.importQuota(record, l.revisedAt)
	}
}

// Attempt is one request through one exit.
type Attempt struct {
	limiter   *Limiter
	address   *address
	startedAt instant
	// gap is the time since the address's previous request, and concurrency its open attempts with this one.
	// Both are 0 for a reconstructed attempt.
	gap         time.Duration
	concurrency int
	target      string
	credential  Key
	// reserved holds the announced counters that count the attempt as in flight.
	reserved                          *counterSet
	isOpen, inFlight, isReconstructed bool
}

// RecordArrival counts a client's request towards the demand.
func (l *Limiter) RecordArrival(now instant) { l.arrivals.add(now) }

// getDemand returns the recent arrivals a second, since a time if that is later.
func (l *Limiter) getDemand(since, now instant) float64 {
	return l.arrivals.getRate(max(since, now.Add(-params.demandSpan)), params.pollInterval, now)
}

// Begin counts an attempt. It needs one Report, and SetOpen(false) before or after that.
func (l *Limiter) Begin(attempt *Attempt, x *Exit, r *Request, now instant) {
	*attempt = Attempt{limiter: l, address: l.ensureAddress(x, now), startedAt: now, target: r.Target, credential: r.Credential, inFlight: true}
	l.throttle.nextTurn = advanceTurn(l.throttle.nextTurn, l.throttle.rate.get(now), now)
	if b := &l.backlog; now < b.until && !r.Retry {
		b.nextTurn = advanceTurn(b.nextTurn, (1+params.drainSurplus)*max(b.rate, l.getDemand(0, now)), now)
	}
	if r.Policy.Rate > 0 {
		if l.handlerTurns == nil {
			l.handlerTurns = map[string]instant{}
		}
		l.handlerTurns[r.Handler] = advanceTurn(l.handlerTurns[r.Handler], l.getNodeRate(r.Policy.Rate), now)
	}
	if a := attempt.address; a != nil {
		attempt.gap, attempt.concurrency = now.Sub(a.log.getLastTime()), a.openCount+1
		a.nextTurn = advanceTurn(a.nextTurn, l.getNodeRate(r.Policy.ExitRate), now)
		l.countCanaryTurn(a, r, now)
		for _, m := range a.meters {
			m.log.add(now)
			m.lastStartAt, m.inFlight = now, m.inFlight+1
		}
	}
	if l.announced != nil {
		l.announced.reserve(attempt)
	}
	l.SetOpen(attempt, true)
}

// Reconstruct returns an exit's latest attempt, or the one laterCount before it,
// for an outcome that arrives by feedback or from inside a tunnel. It needs only Report.
func (l *Limiter) Reconstruct(x *Exit, r *Request, laterCount int, now instant) Attempt {
	attempt := Attempt{limiter: l, address: l.ensureAddress(x, now), startedAt: now, target: r.Target, credential: r.Credential, isReconstructed: true}
	if a := attempt.address; a != nil && a.blockCount == 0 && len(a.log) > 0 {
		attempt.startedAt = a.log.getTimeOf(max(a.log.getTotal()-laterCount, 1))
	} else if a != nil {
		attempt.startedAt = cmp.Or(a.lastStartAt, now)
	}
	return attempt
}

// SetOpen says whether an attempt counts towards the concurrency limits.
func (l *Limiter) SetOpen(attempt *Attempt, isOpen bool) {
	if attempt.limiter != l || attempt.isOpen == isOpen {
		return
	}
	change := -1
	if attempt.isOpen = isOpen; isOpen {
		change = 1
	}
	if l.openCount += change; attempt.address != nil {
		attempt.address.openCount += change
	}
}

// Report learns from an attempt's outcome, and explains it if it is a block.
func (l *Limiter) Report(attempt *Attempt, out Outcome, now instant) Explanation {
	if attempt.limiter != l {
		return Explanation{}
	}
	if a := attempt.address; a != nil {
		if out.Result == Unvaried && l.isRepeatABlock(a, now) {
			out.Result, out.Status = Blocked, StatusInferred
		}
		l.endAttempt(attempt, &out, now)
	}
	attempt.inFlight = false
	switch {
	case l.readAnnouncement(attempt, &out, now):
		return Explanation{Cause: Announced, Probability: 1}
	case out.Result == Blocked:
		l.hasBlocked = true
		return l.recordBlock(attempt, &out, now)
	case out.Result == Served, out.Result == Varied, out.Result == Opened:
		l.recordSuccess(attempt, &out, now)
	}
	return Explanation{}
}

// isRepeatABlock counts a response of the same size as the last, on an origin whose responses vary. The canary's and
// a banned address's are blocks without a control: the followers may all be waiting, so none can serve as one.
func (l *Limiter) isRepeatABlock(a *address, now instant) bool {
	const minRepeatCount = 2
	a.repeatCount++
	return l.expectsReports(now) && (a.isBanned || a.repeatCount >= minRepeatCount && a == l.canary.address && l.isCanaryNeeded())
}

func (l *Limiter) expectsReports(now instant) bool {
	return l.reportedAt != 0 && now.Sub(l.reportedAt) < max(params.demandSpan, l.getLongestWindow())
}

// endAttempt takes the requests that the origin did not serve out of the logs.
func (l *Limiter) endAttempt(attempt *Attempt, out *Outcome, now instant) {
	a := attempt.address
	// An inferred block shows late. It covers all requests since the last one known to have been served.
	isInferred := out.Result == Blocked && out.Status == StatusInferred
	if index := a.log.findAfter(a.servedAt); isInferred && a.isWorking() && index < len(a.log) && l.expectsReports(now) {
		attempt.startedAt = min(attempt.startedAt, a.log[index].at)
	}
	if isInferred && a.servedAt >= attempt.startedAt {
		a.servedAt = a.log[:a.log.findAfter(attempt.startedAt-1)].getLastTime()
	}
	// A set quota counts blocked requests too, since the origin may.
	if out.Result == Unsent || out.Result == Blocked && len(l.policy.ExitQuota.Set) == 0 {
		for isInferred && a.log.getLastTime() > attempt.startedAt && a.removeRequest(a.log.getLastTime()) {
		}
		a.removeRequest(attempt.startedAt)
		l.canary.refundTurn(a)
	}
	if attempt.inFlight {
		for _, m := range a.meters {
			m.inFlight--
		}
	}
}

func (l *Limiter) recordSuccess(attempt *Attempt, out *Outcome, now instant) {
	l.throttle.recordSuccess(attempt, out.Result == Opened, now)
	a, servedAt := attempt.address, attempt.startedAt
	if a == nil {
		return
	}
	if a.hitCount, a.isUnreliable = 0, out.Unreliable && a.blockCount == 0; attempt.isReconstructed {
		l.reportedAt = now
	}
	if out.Result != Opened {
		a.throttleCount, a.repeatCount = 0, 0
	}
	if out.Result == Served && !attempt.isReconstructed {
		l.recordThresholdSuccess(attempt, now)
	} else if out.Result != Served {
		// A ban's first response varies too, and a tunnel opens whatever it carries. Either shows only that earlier requests were served.
		ordinal := a.log.getTotal() - max(a.openCount, 1)
		if out.Result == Opened {
			ordinal--
		}
		if ordinal < 1 || out.Result == Opened && l.expectsReports(now) {
			return
		}
		servedAt = a.log.getTimeOf(ordinal)
	}
	for _, m := range a.meters {
		l.recordServed(m, a, servedAt, now)
	}
	l.considerCanary(a, now)
}

// recordBlock tries the explanations from the most specific to the least.
func (l *Limiter) recordBlock(attempt *Attempt, out *Outcome, now instant) (explanation Explanation) {
	a, isThrottled := attempt.address, out.Status == outcome.TooManyRequests
	if m := l.findBannedMeter(a); m != nil {
		l.bans.recordFailedProbe(m, attempt.startedAt, out.RetryAfter, now)
		return Explanation{Cause: Quota, Probability: 1, Until: l.getProbeTime(m)}
	}
	if a != nil && !attempt.isReconstructed && out.Status != 0 {
		explanation = l.explainByThreshold(attempt, out, now)
	}
	switch {
	case explanation.Probability == 1:
		return explanation
	case isThrottled && out.Pinned:
		return Explanation{Cause: AddressLimit, Probability: 1}
	case isThrottled:
		explanation = l.explainThrottle(attempt, out, now)
	case !attempt.isReconstructed:
		l.throttle.accepted.add(now)
	}
	// A status that enforces a learned rate is no sign of a ban. A 429 is, as its address has paused since the last.
	isRateStatus := l.getLearnedRate(now) > 0 && out.Status == l.threshold.rateStatus && !isThrottled
	if a != nil && explanation.Cause != OriginRate && !isRateStatus && l.isLearning() && !a.exit.Ephemeral {
		l.recordPossibleBan(attempt, out, now)
	}
	if m := l.findBannedMeter(a); m != nil {
		return Explanation{Cause: Quota, Probability: 1, Until: l.getProbeTime(m)}
	}
	return explanation
}

func (l *Limiter) isLearning() bool { return l.policy.ExitQuota.IsLearned() }

// raiseLimitEvent marks the stored record as changed, and reports what is known now.
func (l *Limiter) raiseLimitEvent(now instant) {
	l.revisedAt = now
	l.Events = append(l.Events, api.Event{Kind: api.LimitLearned, Reason: new(l.summarize(now)).DescribeChange()})
}
