package engine

import (
	"fmt"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify/similarity"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// This file connects package similarity to the rest of the engine.

// observeSignature shows the detector a response that no stronger sign has classified, before the engine learns from it.
func observeSignature(l *Lease, sample *outcome.Sample, input similarity.Sample, now instant) similarity.Result {
	// Requests by a rotating gateway have no address in common.
	if !l.call.Policy.InferBlocks || sample.Pinned || sample.Verdict.IsFailure() || !l.pair.Exit.KeepsAddress() {
		return similarity.Result{}
	}
	switch {
	case sample.Signature != nil:
		input.Signature, input.Partial = *sample.Signature, sample.Partial
	case sample.Kind == outcome.Responded && input.Verifies != nil:
		input.Status, input.Partial = sample.Status, true
	default:
		return similarity.Result{}
	}
	if input.Exit = l.ExitID(); sample.Kind == outcome.Responded {
		input.URLHash = uint64(sample.Target)
	}
	result := l.call.origin.signatures.Observe(input, now.Time())
	if sample.Varied = result.Varied; result.IsWithheld() {
		sample.Verdict, sample.Withheld = outcome.Neutral, true
	}
	return result
}

// observeAttemptSignature is observeSignature for a cleartext attempt, which a retry can verify.
func (e *Engine) observeAttemptSignature(l *Lease, sample *outcome.Sample, now instant) similarity.Result {
	c := l.call
	retriable := !l.hedged && !l.isHedge && !c.finished && c.winner == nil && c.progress.CanRetry() && !sample.Final
	result := observeSignature(l, sample, similarity.Sample{Verifies: c.suspicion, Retriable: retriable}, now)
	if result.Suspicion != nil {
		c.suspicion = result.Suspicion
		c.progress.SpentRetries++
		c.excludeExit(l.pair.Exit)
	}
	if sample.Withheld {
		l.anomaly = &anomaly{*sample.Signature, result.Blocked}
	}
	for _, found := range result.Detections {
		for earlier := l.previous; earlier != nil; earlier = earlier.previous {
			if earlier.anomaly != nil && earlier.ExitID() == found.Exit {
				earlier.anomaly.confirmed = true
			}
		}
	}
	return result
}

// An anomaly is a response that looked like a block, kept for the request log.
type anomaly struct {
	signature outcome.Signature
	confirmed bool
}

func (a *anomaly) describe() (failure string, blamed api.Party, because string) {
	if a.confirmed {
		return "an inferred block: " + a.signature.String(), "pair", "Other exits get different responses"
	}
	return a.signature.String() + ", which looked like a block", "nobody", "No retry showed that the response depends on the exit"
}

// applyDetections ejects the pairs that the detector has found blocked. l is the lease whose response led to that.
func (e *Engine) applyDetections(l *Lease, result *similarity.Result, now instant) {
	o := l.call.origin
	if result.Learned != nil {
		e.env.RaiseEvent(api.Event{Kind: api.SignatureLearned, Origin: o.Name, Reason: result.Learned.Describe()}, now)
	}
	if result.Recovered && !l.pair.IsEjected(now) {
		// An open tunnel does not refute a block, unless that was inferred from responses that have since changed.
		sample := l.newSample(&outcome.Outcome{Kind: outcome.Responded}, outcome.FromSignature, now)
		o.RecordSuccess(new(o.Predict(l.pair, now)), sample, true, now)
	}
	for _, found := range result.Detections {
		if found.Delivered > 0 && e.onDeliveredBlocks != nil {
			e.onDeliveredBlocks(o.Name, found.Exit)
		}
		x := e.registry.Lookup(found.Exit)
		if x == nil || !x.InPool() {
			continue
		}
		blocked := &Lease{engine: e, call: &Call{Request: l.call.Request, finished: true}}
		blocked.call.Target = "" // The detector has compared URLs itself.
		e.reconstructLease(blocked, o, x, now)
		e.countDetection(blocked, found, now)
		// Responses that a tunnel carries during an ejection do not extend it.
		if blocked.began = now; !blocked.pair.IsEjected(now) {
			sample := blocked.newSample(&outcome.Outcome{Kind: outcome.Responded, Blocked: true, Sent: true, Detail: "an inferred block: " + found.Signature.String()}, outcome.FromSignature, now)
			sample.Repeats = found.Responses - 1
			e.recordSample(blocked, sample, now)
			finishFailures(blocked.call, now)
		}
		blocked.pair.DropIfUnused()
	}
}

// ReportSignature records the signature of a response that was only partly known at Report, once it has ended.
func (l *Lease) ReportSignature(whole outcome.Signature) {
	l.engine.withLock(func(now instant) {
		if l.call.origin.IsDropped || l.verdict.IsFailure() {
			return
		}
		sample := l.newSample(&outcome.Outcome{Kind: outcome.Responded, Status: whole.Status, Signature: &whole}, outcome.FromAttempt, now)
		result := observeSignature(l, sample, similarity.Sample{Counted: true}, now)
		if l.engine.applyDetections(l, &result, now); result.Changed {
			l.engine.markOriginChanged(l.call.origin, now)
		}
	})
}

// ForgetSignature deletes a learned signature of an origin, and returns how many ejected pairs that has released.
func (e *Engine) ForgetSignature(name, id string) (releasedCount int, err error) {
	found := false
	err = e.withOrigin(name, func(o *origin, now instant) {
		var exits []exit.ID
		if exits, found = o.signatures.Forget(id, now.Time()); found {
			releasedCount = e.releasePairs(o, exits, now)
			e.raiseManual(api.Event{Origin: name}, "shape "+id+" forgotten", now)
			e.markOriginChanged(o, now)
		}
	})
	if err == nil && !found {
		return 0, fmt.Errorf("shape %q of %s: %w", id, name, ErrNotFound)
	}
	return releasedCount, err
}

// releasePairs ends the ejections that a forgotten signature has caused, and returns how many were still in force.
func (e *Engine) releasePairs(o *origin, exits []exit.ID, now instant) (releasedCount int) {
	for _, id := range exits {
		if p := o.FindPair(e.registry.Lookup(id)); p != nil && p.IsEjected(now) {
			releasedCount += o.releaseExit(p.Exit, now)
		}
	}
	return releasedCount
}
