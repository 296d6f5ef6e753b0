package balancer

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// A Failure is a failed attempt. It stays pending until a control, a success that began later, shows that the origin
// works. It then counts once, weighted by the probability that neither its URL, an outage nor a rate limit caused it.
type Failure struct {
	outcome.Sample
	Pair  *Pair
	Cause api.FailureCause
	// weight is the probability that no rate limit explains the failure. hazard is that of its Attempt.
	weight, hazard float64
	// urlFactor is this failure's part of url.likelihoodRatio. first is set if no other pair had failed url.
	url       *urlRecord
	urlFactor float64
	// final is set once no retry follows. delivered is set if the same request has succeeded on another exit.
	first, final, delivered bool
}

// IsSettled reports whether Cause can no longer change.
func (f *Failure) IsSettled() bool { return f.Cause != api.CausePending && f.Pair.provisional != f }

// LikeliestCause is Cause, except that a pending failure of a URL that is known to be forbidden already shows as that.
func (f *Failure) LikeliestCause() api.FailureCause {
	if f.Cause == api.CausePending && f.url != nil && !f.url.hasWorked && f.Pair.Origin.isForbidden(f.url) {
		return api.CauseForbiddenURL
	}
	return f.Cause
}

// isCompared reports whether the failure's URL has since worked on another exit.
func (f *Failure) isCompared() bool { return f.delivered || f.url.succeededAt >= f.Began }

// attribution holds an origin's unexplained failures.
type attribution struct {
	urlTable
	// pending failures wait for a control. provisional ones have ejected their pair, and wait for a result for their URL.
	pending, provisional []*Failure
	// controlAt is the start of the latest attempt that showed the origin to work.
	controlAt instant
	// Since a client reported a server error at reportedAt, so many tunnels have opened.
	reportedAt  instant
	tunnelCount int
}

// maxPendingFailures bounds each list of an attribution.
const maxPendingFailures = 128

// RecordFailure makes a failure pending. weight is the probability that no rate limit explains it.
// The caller must pass the result to FinishFailure once its request makes no more attempts.
func (o *Origin) RecordFailure(attempt *Attempt, sample *outcome.Sample, weight float64, now instant) *Failure {
	p := attempt.Pair
	f := &Failure{Sample: *sample, Pair: p, weight: weight, urlFactor: 1, hazard: attempt.hazard}
	responsibility := weight * o.addURLFailure(f, attempt, now)
	o.hasFailed, p.LastFailure, p.inconclusive = true, now, false
	o.recordExploration(attempt, false)
	if sample.Source != outcome.FromAttempt && p.IsEjected(now) {
		o.panicResults.successes = max(0, o.panicResults.successes-1) // Its tunnel has counted as a success.
	}
	o.observeRawFailure(attempt, sample.Source, responsibility)
	if o.isForbidden(f.url) {
		o.dismissProvisional(func(other *Failure) bool { return other.url == f.url }, api.CauseForbiddenURL, now)
	}
	if len(o.pending) == maxPendingFailures {
		o.dismissPending(o.pending[0].is, api.CauseUnexplained, now)
	}
	o.pending = append(o.pending, f)
	p.pendingCount++
	o.CountTowardsOutage(attempt, sample, responsibility, now)
	return f
}

func (f *Failure) is(other *Failure) bool { return f == other }

// IsRetryFutile reports whether f's URL is refused on every exit while the origin serves others.
func (o *Origin) IsRetryFutile(f *Failure, now instant) bool {
	const certainty = 0.85
	othersWork := now.Sub(o.LastSuccess) < maxControlDelay && o.Breaker.missedSuccesses < breakerThreshold/2
	return f.url != nil && f.Pair.Exit.KeepsAddress() && o.forbiddenProbability(f.url) >= certainty && othersWork && o.blockProbability() >= 0.5
}

// FinishFailure notes that no retry of f follows. delivered is whether its request succeeded on another attempt.
func (o *Origin) FinishFailure(f *Failure, delivered bool, now instant) {
	switch f.final, f.delivered = true, delivered; {
	case f.Cause != api.CausePending:
	case o.Breaker.IsOpen() && !delivered:
		o.dismissPending(f.is, api.CauseOutage, now)
	case delivered, o.controlAt >= f.Began && f.Source == outcome.FromAttempt, f.Source != outcome.FromAttempt && f.Source != outcome.FromTunnel:
		// A report or an inferred block comes with its own control: the client or the other exits.
		o.resolvePending(f.is, 0, now)
	case f.Kind == outcome.FalseCertificate:
		o.dismissPending(f.is, api.CauseOutage, now)
	case o.LastSuccess == 0:
		o.dismissPending(f.is, api.CauseUnexplained, now)
	}
}

// RecordConfirmedFailure counts an earlier failure on x, now that the same client has succeeded on another exit.
func (o *Origin) RecordConfirmedFailure(x *registry.Exit, sample *outcome.Sample, now instant) {
	if p := o.EnsurePair(x); p.LastSuccess < sample.Began {
		o.attributeFailure(&Failure{Sample: *sample, Pair: p, weight: 1, url: &urlRecord{}, urlFactor: 1, delivered: true}, 0, now)
		p.DropIfUnused()
	}
}

// recordControl handles a response on p that shows the origin to work.
func (o *Origin) recordControl(p *Pair, sample *outcome.Sample, now instant) {
	const minTunnelCount, minQuietTime = 5, 2 * time.Second
	// While clients report server errors, an open tunnel shows nothing until several have drawn no report.
	if o.reportedAt != 0 && sample.Kind == outcome.Tunneled {
		if o.tunnelCount++; o.tunnelCount < minTunnelCount && now.Sub(o.reportedAt) < minQuietTime {
			return
		}
	}
	o.reportedAt, o.controlAt = 0, max(o.controlAt, sample.Began)
	url := o.addURLSuccess(sample.Target, now)
	if outageProbability, isControl := o.endFailureRun(p, sample.Began, now); isControl && len(o.pending) > 0 {
		o.resolvePending(func(f *Failure) bool { return f.Began <= sample.Began && (f.final || f.url == url) }, outageProbability, now)
	}
	if url != nil {
		for _, f := range extractFailures(&o.provisional, func(f *Failure) bool { return f.url == url }) {
			f.Pair.commitProvisional(now)
		}
	}
}

// extractFailures removes and returns the failures that match.
func extractFailures(list *[]*Failure, match func(*Failure) bool) (matched []*Failure) {
	*list = slices.DeleteFunc(*list, func(f *Failure) bool {
		isMatch := match(f)
		if isMatch {
			matched = append(matched, f)
		}
		return isMatch
	})
	return matched
}

func (o *Origin) resolvePending(match func(*Failure) bool, outageProbability float64, now instant) {
	for _, f := range extractFailures(&o.pending, match) {
		f.Pair.pendingCount--
		f.Cause = o.attributeFailure(f, outageProbability, now)
		f.Pair.DropIfUnused()
	}
}

// dismissPending ends pending failures without a control.
func (o *Origin) dismissPending(match func(*Failure) bool, cause api.FailureCause, now instant) {
	for _, f := range extractFailures(&o.pending, match) {
		f.Pair.pendingCount--
		if f.Cause = cause; cause == api.CauseUnexplained {
			f.markHalfOpen(now)
		}
		f.Pair.DropIfUnused()
	}
}

// dismissProvisional ends the ejections whose failures have another cause. They never entered a history.
func (o *Origin) dismissProvisional(match func(*Failure) bool, cause api.FailureCause, now instant) {
	for _, f := range extractFailures(&o.provisional, match) {
		f.Cause, f.Pair.provisional = cause, nil
		if f.Pair.suspend(notSuspended, 0, now); f.Pair.IsUntried() {
			f.Pair.Drop(environment.Forgotten) // Stores and other nodes may have seen the ejection.
		}
	}
}

// markHalfOpen applies a failure that stays unexplained, at half its weight and without a trial.
func (f *Failure) markHalfOpen(now instant) {
	if p := f.Pair; !p.IsDropped && p.LastSuccess < f.Ended && p.provisional == nil {
		p.setBelief(f.computePosterior(f.weight/2, 0, now), now)
		p.lastBad, p.kind, p.status, p.inconclusive = f.Ended, f.Kind, uint16(f.Status), false
		p.requeue(now)
		p.markChanged()
	}
}

func (f *Failure) computePosterior(weight, forbiddenProbability float64, now instant) belief {
	b := f.Pair.computeBelief(now)
	f.applyTo(&b, weight, forbiddenProbability)
	return b
}

// attributeFailure applies a failure that has its control, and returns its most probable cause.
func (o *Origin) attributeFailure(f *Failure, outageProbability float64, now instant) api.FailureCause {
	if o.Breaker.coversSample(&f.Sample) {
		return api.CauseOutage
	}
	p, pol, isAttempt := f.Pair, f.Policy, f.Source == outcome.FromAttempt
	compared, forbiddenProbability := f.isCompared(), 0.0
	// One failure is weak evidence against a URL. A client's report is taken at its word until a second exit fails too.
	if !compared && (f.url.pairCount > 1 || isAttempt && !f.url.hasWorked) {
		forbiddenProbability = o.forbiddenProbability(f.url)
	}
	if f.first && outageProbability < 0.5 {
		o.forbiddenRate += forbiddenRateGain * forbiddenProbability * (1 - o.forbiddenRate)
	}
	if f.Began >= p.Until {
		p.commitProvisional(now)
	}
	switch {
	case f.Kind == outcome.FalseCertificate:
		reason := "it presented a false certificate for " + o.Name + ", where other exits show the true one"
		p.Exit.StartBan(outcome.BadCertificate, reason, now.Add(max(pol.Quarantine, pol.MaxQuarantine)), now)
		return api.CauseFalseCertificate
	case p.IsDropped, p.provisional != nil, p.suspension != paused && (f.Began < p.decidedAt && p.IsFailing() || f.Began < p.Until):
		return api.CausePairBlocked // Concurrent failures count once, and attempts during an ejection do not extend it.
	case !compared && isAttempt && now.Sub(f.Ended) > max(pol.Cooldown, maxControlDelay):
		f.markHalfOpen(now)
		return api.CauseUnexplained
	}

	b := f.computePosterior(f.weight*(1-outageProbability), forbiddenProbability, now)
	isResponsible := f.weight*(1-forbiddenProbability)*(1-outageProbability) >= 0.5
	refuted := p.confirmedAt > f.Began && p.Exit.KeepsAddress() && isAttempt
	if p.hazard = max(p.hazard, f.hazard); refuted {
		if b.observeSuccess(); isResponsible {
			o.recordRetestSuccess(b, 1)
		}
	}
	// Failures that each may be their URL's can still add up to a block.
	if refuted || !isResponsible && (!isAttempt || b.blockedProbability() < certainBlock) {
		p.setBelief(b, now)
		return selectAlternativeCause(f, forbiddenProbability, outageProbability)
	}
	if p.trialCount == 0 && (f.Verdict.IsRefusal() || f.Kind == outcome.Reset) {
		o.addToGroups(p.Exit, false)
	}
	isCertain := p.streak > 0 || pol.FailureThreshold == 1 || !isAttempt || f.Pinned || f.RetryAfter > 0
	if !p.Exit.KeepsAddress() || !isCertain && b.blockedProbability() < ejectionThreshold {
		o.commitFailure(f, b, false, now)
		return api.CausePairUnreliable
	}
	o.ejectPair(f, now)
	return api.CausePairBlocked
}

func selectAlternativeCause(f *Failure, forbiddenProbability, outageProbability float64) api.FailureCause {
	switch strongest := max(forbiddenProbability, outageProbability, 1-f.weight); {
	case strongest < 0.25:
		return api.CauseTransient
	case strongest == forbiddenProbability:
		return api.CauseForbiddenURL
	case strongest == outageProbability:
		return api.CauseOutage
	}
	return api.CausePairThrottled
}

// ejectPair starts a cooldown or a quarantine. It is provisional unless the URL of f has been compared on another exit.
func (o *Origin) ejectPair(f *Failure, now instant) {
	p, pol, streak := f.Pair, f.Policy, int(f.Pair.streak)+1
	until, reason, event := now.Add(backoff.EjectionTime(streak, pol, o.table.env.Rand)), ejected, api.PairEjected
	if ban := f.BanDuration(); ban > 0 {
		until, reason = max(until, now.Add(ban)), banned
	}
	if streak >= pol.FailureThreshold {
		event = api.PairQuarantined
	}
	p.provisional, o.provisional = f, append(o.provisional, f)
	p.suspend(reason, until, now)
	o.raiseEvent(event, p.Exit.ID(), f.Describe(), until, now)
	if f.isCompared() || f.Target == 0 || pol.BanScope == policy.BanExit || len(o.provisional) > maxPendingFailures {
		p.commitProvisional(now)
	}
	p.Exit.ReplaceEphemeral(now)
}

// commitProvisional enters the failure that has ejected the pair, if any, into its history.
func (p *Pair) commitProvisional(now instant) {
	if o, f := p.Origin, p.provisional; f != nil {
		p.provisional, o.provisional = nil, slices.DeleteFunc(o.provisional, f.is)
		o.commitFailure(f, f.computePosterior(1, 0, now), true, now)
	}
}

// commitFailure is the only function that holds a failure against a pair. b is the pair's belief after it.
func (o *Origin) commitFailure(f *Failure, b belief, ejects bool, now instant) {
	p, x := f.Pair, f.Pair.Exit
	if p.awaitsRetest {
		o.persistence.Add(true)
	}
	if ejects || p.trialCount == 0 || !x.KeepsAddress() {
		o.addToDomains(p, false, now)
	}
	if p.IsDropped {
		return
	}
	if p.streak == 0 {
		p.blockedSince = uint32(f.Ended.Time().Unix())
	}
	// A failure is in doubt if the pair had worked, or if no retry has ruled out its URL.
	isInDoubt := p.goodCount > 0 && (p.HasSeenPage || f.Kind != outcome.Responded) || !f.isCompared() && f.Source == outcome.FromAttempt
	p.awaitsRetest = isInDoubt && !p.awaitsRetest && p.streak == 0 && x.KeepsAddress()
	p.setBelief(b, now)
	p.addFailure(f, ejects)
	p.unsavedTrials.Bad, p.inconclusive = addSaturating(p.unsavedTrials.Bad, 1), false
	p.requeue(now)
	p.markChanged()
	if !p.IsHealthy() {
		o.checkRange(p, now)
	}
	if ejects && f.Policy.BanScope == policy.BanExit {
		x.StartBan(outcome.Banned, f.Describe()+" on "+o.Name+", and ban_scope is exit", p.Until, now)
	}
	if f.IsCutOff() {
		x.RecordNoResponse(o.Name, &f.Sample, now)
	} else if f.Kind == outcome.TargetRefused {
		x.RecordConnectError(o.Name, &f.Sample, now)
	}
}
