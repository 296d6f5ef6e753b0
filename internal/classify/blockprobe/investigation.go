package blockprobe

import (
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

const statusNotFound = 404

// Result is the result of one probe.
type Result struct {
	// Exit is empty if no exit was available.
	Exit exit.ID
	// Status is 0 if no response came.
	Status int
	// Refused is whether the status or a rule marks the response as a block or a rate limit. Rule names the rule.
	Refused    bool
	Rule       string
	RetryAfter time.Duration
	// Reset is whether the exit was reached, and the connection to the origin then failed or ended with no response.
	Reset bool
	// MediaType is the Content-Type without parameters.
	MediaType string
	// HeadSize is the bytes of the head as HTTP/1 text, and BodySize those of the body.
	HeadSize, BodySize int64
}

// IsReset reports whether a probe that failed with kind has Reset set.
func IsReset(kind outcome.Kind) bool {
	return kind == outcome.Reset || kind == outcome.NoResponse || kind == outcome.TargetRefused
}

// Outcome returns a confirmed block as a client would report it.
func (r *Result) Outcome() outcome.Outcome {
	// A bare 429 stays a rate limit. Any other refusal is a block, whatever rotate_on says of its status.
	blocked := r.Status != outcome.TooManyRequests || r.Rule != "" || !r.Refused
	return outcome.Outcome{Kind: outcome.Responded, Status: r.Status, Blocked: blocked, RetryAfter: r.RetryAfter, Sent: true}
}

func (r *Result) isSuccess() bool { return r.Status/100 == 2 }
func (r *Result) isHTML() bool    { return strings.EqualFold(r.MediaType, "text/html") }
func (r *Result) isNormal() bool {
	return r.Status != 0 && r.Status < outcome.FirstServerError && !r.Refused
}

// isSameKind allows a page to differ in size by a factor of two, as it may between countries.
func (r *Result) isSameKind(other *Result) bool {
	if r.isSuccess() && !r.Refused && max(r.BodySize, other.BodySize) > 2*min(r.BodySize, other.BodySize) {
		return false
	}
	return r.Status == other.Status && r.MediaType == other.MediaType && r.Reset == other.Reset && r.Refused == other.Refused
}

// matchesSample reports whether the client could have got this very response.
func (r *Result) matchesSample(s *Sample) bool {
	if r.Status == 0 {
		return r.Reset && s.Size == 0
	}
	if !s.HTTP2 {
		return s.hasSize(r.HeadSize + r.BodySize)
	}
	// HPACK compresses the head by an unknown factor.
	return s.Size >= r.BodySize && s.sizeWithoutTickets() <= r.BodySize+r.HeadSize
}

// contrastsWith reports whether r, as a control, shows that the suspect's response depends on the exit.
func (r *Result) contrastsWith(suspect *Result) bool {
	if !r.isNormal() || r.isSameKind(suspect) {
		return false
	}
	// If both may be normal, it must be clear which was asked for. Of two pages, the block is the smaller.
	return suspect.Refused || r.Status == statusNotFound && suspect.Status != statusNotFound ||
		r.isSuccess() && (!suspect.isSuccess() || !r.isHTML() || r.BodySize > suspect.BodySize)
}

// Investigation is a sequence of probes about one suspect exit. Call NextProbe and AddResult
// in turn until NextProbe reports false, and then Finish.
type Investigation struct {
	origin *Origin
	sample Sample
	// backoff is nil for a screening, which has no suspect response.
	backoff *backoff
	results []Result
	// suspect is the result that may be a block, and control the one that confirms it.
	suspect, control *Result
	maxProbes        int
	// urgent is whether the responses changed abruptly, and exactMatch whether the suspect was refused with their very size.
	urgent, exactMatch bool
	// hasStreak is whether the suspect tunnel has had only such responses, from its start or since an abrupt change,
	// or several tunnels have begun with one.
	hasStreak bool
	// resumed is set for the one further control that an unresolved investigation gets.
	resumed bool
	// requested is the exit that the last probe named, if any. excluded are those that a control may not use.
	requested exit.ID
	excluded  []exit.ID
}

func (o *Origin) newInvestigation(s Sample, b *backoff, now time.Time) *Investigation {
	i := &Investigation{origin: o, sample: s, backoff: b, maxProbes: 1}
	if s.Rotating {
		// Each probe draws another address, which may or may not be blocked.
		i.maxProbes += params.controlsIfAmbiguous
	} else {
		o.setPair(s.Exit, probing, now)
	}
	return i
}

// canResume reports whether s shows a working exit, which the unresolved investigation lacked as its control.
func (o *Origin) canResume(s *Sample, now time.Time) bool {
	i := o.unresolved
	if i == nil || now.Sub(o.unresolvedAt) > o.Cooldown || o.isCoolingDown(s.Exit, now) {
		return false
	}
	return max(s.Size, i.sample.Size) > 2*min(s.Size, i.sample.Size) && !slices.Contains(i.excluded, s.Exit)
}

func (o *Origin) resumeInvestigation() *Investigation {
	i := *o.unresolved
	o.unresolved, i.maxProbes, i.resumed = nil, len(i.results)+1, true
	return &i
}

// NeedsControl reports whether the next probe is a control.
func (i *Investigation) NeedsControl() bool { return i.suspect != nil }

// Probe names the exit to probe. If Exit is empty, any exit that is not in Exclude will do.
type Probe struct {
	Exit    exit.ID
	Exclude []exit.ID
}

// NextProbe returns the probe to send, if the investigation needs another.
func (i *Investigation) NextProbe(now time.Time) (_ Probe, ok bool) {
	o := i.origin
	i.findControl(params.controlTTL, now)
	if i.control != nil || len(i.results) >= i.maxProbes {
		return Probe{}, false
	}
	if i.requested = i.sample.Exit; len(i.results) == 0 || i.sample.Rotating {
		return Probe{Exit: i.requested}, true
	}
	// An exit whose clients get other responses is the likeliest to work.
	for _, s := range slices.Backward(o.firstResponses) {
		if !s.hasSize(i.sample.sizeWithoutTickets()) && !slices.ContainsFunc(o.blockSizes, s.hasSize) &&
			!o.isCoolingDown(s.Exit, now) && !slices.Contains(i.excluded, s.Exit) {
			i.requested = s.Exit
			return Probe{Exit: s.Exit}, true
		}
	}
	i.requested = ""
	exclude := slices.DeleteFunc(slices.Clone(o.recentExits), func(id exit.ID) bool { return !o.isCoolingDown(id, now) })
	return Probe{Exclude: append(exclude, i.excluded...)}, true
}

// findControl takes the origin's last normal response if it is no older than maxAge.
func (i *Investigation) findControl(maxAge time.Duration, now time.Time) {
	o := i.origin
	usable := i.sample.Rotating || o.control.Exit != i.sample.Exit && o.pairs[o.control.Exit].status == passed
	if i.control == nil && i.suspect != nil && usable && now.Sub(o.controlTime) <= maxAge && o.control.contrastsWith(i.suspect) {
		i.control = new(o.control)
	}
}

// AddResult records the result of the probe that NextProbe returned last.
func (i *Investigation) AddResult(r Result, now time.Time) {
	o := i.origin
	i.results, i.excluded = append(i.results, r), append(i.excluded, i.requested, r.Exit)
	if r.Exit == "" {
		if i.requested == "" || i.requested == i.sample.Exit {
			// The pool has no further exit, so an older control must do.
			i.maxProbes = 0
			i.findControl(o.Cooldown, now)
		}
		return
	}
	o.tokens--
	if i.suspect == nil && (len(i.results) == 1 || i.sample.Rotating) {
		if controls := i.countControls(&r); controls > 0 {
			if i.exactMatch = controls == params.controlsIfMatched; !i.exactMatch && (!i.urgent || o.control.Status == 0) {
				// The path may be refused to everyone.
				controls = min(controls, int(o.tokens+params.maxDebt))
			}
			i.suspect, i.maxProbes = &r, max(i.maxProbes, 1+controls)
			return
		}
	}
	status := inconclusive
	if r.isNormal() && (i.suspect == nil || r.contrastsWith(i.suspect)) {
		status, o.control, o.controlTime = passed, r, now
	}
	if o.reservePair(r.Exit, now) {
		o.setPair(r.Exit, status, now)
	}
}

// countControls returns how many control probes the suspect's result justifies: none if it cannot be a block.
func (i *Investigation) countControls(r *Result) int {
	known := i.origin.refusal != nil && r.isSameKind(i.origin.refusal)
	matched := i.backoff != nil && r.matchesSample(&i.sample)
	switch {
	case i.sample.Rotating && !matched:
		return 0
	case r.Refused && i.hasStreak && isEqualSize(r.HeadSize+r.BodySize, i.sample.Size) && !i.sample.Rotating && !i.sample.HTTP2:
		return params.controlsIfMatched
	case r.Reset && i.urgent && !i.sample.Rotating:
		// A firewall may drop new connections while the open one still gets refusals.
		return params.controlsIfRefused
	case r.Refused, known:
		return params.controlsIfRefused
	case r.Status == statusNotFound && i.sample.HTTP2:
		return 0 // A missing file is too common for a match that is only approximate.
	case matched && (!r.isSuccess() || r.isHTML()):
		// The probe's path gets what the client's URLs get: an undeclared block, or a catch-all route.
		return params.controlsIfAmbiguous
	}
	return 0
}

// Verdict is the evidence that an investigation has produced about pairs.
type Verdict struct {
	// Blocked are the confirmed blocks, the suspect's first.
	Blocked []Result
	// Passed are the exits that got a normal response from an origin that refuses blocked exits the same path.
	Passed []exit.ID
}

// Finish ends the investigation.
func (i *Investigation) Finish(now time.Time) (v Verdict) {
	o := i.origin
	if o.pairs[i.sample.Exit].status == probing && !i.resumed {
		o.setPair(i.sample.Exit, inconclusive, now)
	}
	if i.control != nil {
		i.recordBlock()
	} else if i.backoff != nil && !i.resumed {
		i.extendBackoff()
		if i.suspect != nil && i.suspect.Status != statusNotFound && !i.sample.Rotating {
			o.unresolved, o.unresolvedAt = i, now
		}
	}
	for _, r := range i.results {
		switch {
		case r.Exit == "" || i.sample.Rotating:
		case i.control != nil && r.isSameKind(i.suspect):
			o.setPair(r.Exit, confirmed, now)
			v.Blocked = append(v.Blocked, r)
		case o.refusal != nil && o.pairs[r.Exit].status == passed:
			v.Passed = append(v.Passed, r.Exit)
		}
	}
	return v
}

func (i *Investigation) recordBlock() {
	o := i.origin
	o.refusal, o.tokens = i.suspect, min(max(o.tokens, 0)+params.blockReward, 2*params.blockReward)
	if i.backoff == nil {
		return
	}
	i.backoff.until, i.backoff.repeats = 0, 0
	o.budget.repayDebt(params.globalCost)
	if !slices.ContainsFunc(o.blockSizes, i.sample.hasSize) {
		o.blockSizes = appendBounded(o.blockSizes, i.sample.sizeWithoutTickets(), params.maxSizes)
	}
}

func (i *Investigation) extendBackoff() {
	o, b := i.origin, i.backoff
	const maxRepeats = 4
	requests := params.sizeBackoff * int64(min(len(i.results), params.controlsIfAmbiguous))
	switch {
	case i.exactMatch:
		// The whole pool is blocked, which may end for some exits at any time.
		requests, o.tokens = params.weakBackoff, max(o.tokens, 0)
	case b.key < 0 || len(i.results) == 0 || !i.results[0].isNormal():
		requests = params.weakBackoff
	}
	b.until, b.repeats = o.requests+requests<<(2*b.repeats), min(b.repeats+1, maxRepeats)
}
