// Package similarity infers the blocks that no status or rule declares: a
// response that depends on the exit, and not on the URL, is a block.
//
// Similar consecutive responses of one pair form a streak. Streaks that end
// without intervention form the origin's baseline. A streak that is improbable
// under the baseline, while other exits get different responses, is verified by
// a retry on another exit or, where that is impossible, must grow longer.
//
// The package does no I/O and changes no pair.
package similarity

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

const (
	minStreak         = 3    // the fewest similar responses that can be a block
	minContrasts      = 3    // responses of other exits; one or two may have been in flight when the whole site changed
	originWideRepeats = 16   // similar responses in a row, by any exits, that show that all exits get the same
	falsePositiveRate = 1e-3 // for an origin's first maxComparisons responses together
	maxComparisons    = 10_000
	retryBayesFactor  = 100  // the evidence that a retry with a different response adds
	burstProbability  = 1e-3 // the probability below which a finished streak counts as a burst

	baselineSize, maxStreaks, maxCandidates = 96, 2048, 64 // bound an origin's memory, in streaks
	sweepInterval                           = time.Hour
)

// Detector follows the responses of one origin. The zero value is ready for use.
type Detector struct {
	cleartext, encrypted streakTable
	records              []*record
}

// Sample is a response that no status, rule or report has shown to be a failure.
type Sample struct {
	Exit exit.ID
	outcome.Signature
	// Partial means that the body continues beyond Size.
	Partial bool
	// URLHash is 0 inside TLS, where RequestSize is set instead. TicketBytes of Size may be session tickets.
	URLHash                  uint64
	RequestSize, TicketBytes int
	// Reused is whether an earlier response came by the same tunnel.
	Reused bool
	// Retriable is whether the response can be withheld and the request sent by another exit.
	Retriable bool
	// Counted is whether the response has been counted as delivered.
	Counted bool
	// Verifies is the suspicion for which this response is the retry, if any.
	Verifies *Suspicion
}

// Result is what follows from a sample.
type Result struct {
	// Varied is whether it differs from the pair's last response, as real pages do.
	Varied bool
	// Blocked is whether it belongs to a streak that is a block, and Recovered whether it has ended one.
	Blocked, Recovered bool
	// Suspicion asks for a retry on an exit that CanVerify it.
	Suspicion *Suspicion
	// Detections may name other exits than the sample's.
	Detections []Detection
	// Learned is the shape that has just been added, if any.
	Learned *api.Shape
	// Changed is whether ListStored has changed.
	Changed bool
}

// IsWithheld reports whether the response must not count as a page.
func (r *Result) IsWithheld() bool { return r.Suspicion != nil || r.Blocked }

// Detection says that a pair is blocked.
type Detection struct {
	Exit      exit.ID
	Signature outcome.Signature
	// Responses counts the pair's blocked responses since its last detection. Of these, Delivered were counted as pages.
	Responses, Delivered int
}

// Suspicion is a response that is withheld until a retry classifies it.
type Suspicion struct {
	exit exit.ID
	fingerprint
}

// CanVerify reports whether a retry on an exit would confirm or refute a suspicion.
func (d *Detector) CanVerify(id exit.ID, suspicion *Suspicion) bool {
	s := d.cleartext.streaks[id]
	if s == nil || s.blocked || s.isSimilar(suspicion.fingerprint) {
		return false
	}
	return s.hasPredecessor && s.responses < minStreak || !suspicion.mayBePage() && s.isSuccess()
}

// RemoveExit deletes a pair's streaks, because stronger evidence has come or the pair is gone.
func (d *Detector) RemoveExit(id exit.ID) {
	for _, t := range []*streakTable{&d.cleartext, &d.encrypted} {
		t.removeCandidate(t.streaks[id])
		delete(t.streaks, id)
	}
}

func (d *Detector) selectTable(f fingerprint) *streakTable {
	if f.isEncrypted() {
		return &d.encrypted
	}
	return &d.cleartext
}

// Observe adds a sample.
func (d *Detector) Observe(sample Sample, now time.Time) (result Result) {
	f := newFingerprint(sample.Signature, sample.TicketBytes, sample.RequestSize)
	if sample.Verifies != nil {
		d.verifySuspicion(&sample, f, &result, now)
	}
	if sample.Partial {
		return result
	}
	t := d.selectTable(f)
	s, r := t.findOrAdd(sample.Exit, now), d.findRecord(f)
	differs := s.responses > 0 && !f.isSimilar(s.fingerprint)
	if differs {
		result.Recovered, result.Varied = s.blocked, r == nil
		d.endStreak(t, s, &result)
	}
	if t.countRepeats(&sample, f); differs || s.responses == 0 {
		*s = streak{exit: s.exit, fingerprint: f, hasPredecessor: differs, minRequestSize: f.requestSize, maxRequestSize: f.requestSize}
	}
	if s.addResponse(&sample, f); r == nil && (differs || f.isSuccess()) {
		d.compareWithCandidates(t, &sample, f, &result, now)
	}
	if s.length > 1 || r != nil {
		d.classifyCandidate(t, s, r, &sample, &result, now)
	}
	return result
}

func (d *Detector) endStreak(t *streakTable, s *streak, result *Result) {
	if t.removeCandidate(s); !s.blocked {
		t.addToBaseline(s)
	}
	if r := d.findRecord(s.fingerprint); r != nil && s.blocked {
		r.Exits, result.Changed = slices.DeleteFunc(slices.Clone(r.Exits), func(id exit.ID) bool { return id == s.exit }), true
	} else if r != nil && !r.InBaseline {
		r.InBaseline, result.Changed = true, true
	}
}

// compareWithCandidates counts a working exit's response against the candidates.
// It tests only one of them, in turn, which bounds the work for a sample.
func (d *Detector) compareWithCandidates(t *streakTable, sample *Sample, f fingerprint, result *Result, now time.Time) {
	var next *streak
	for i := range t.candidates {
		s := t.candidates[(t.count+i)%len(t.candidates)]
		if result.Varied || !s.mayBePage() {
			s.addContrast(sample, f)
		}
		if next == nil && !s.retriable && s.reported < s.responses && s.contrasts > 0 {
			next = s
		}
	}
	if next != nil && t.isBlockByContrast(next, d.findRecord(next.fingerprint)) {
		d.addDetection(t, next, api.ProofByComparison, result, now)
	}
}

// classifyCandidate decides on the sample that has just extended s. r is its learned signature, or nil.
func (d *Detector) classifyCandidate(t *streakTable, s *streak, r *record, sample *Sample, result *Result, now time.Time) {
	if s.signature == nil {
		s.signature = new(sample.Signature)
	}
	if s.retriable, s.known = sample.Retriable, r != nil; !slices.Contains(t.candidates, s) {
		t.candidates = appendBounded(t.candidates, s, maxCandidates)
	}
	switch {
	case sample.Verifies != nil: // A request is retried for one suspicion only.
	case !sample.Retriable:
		detected := t.isBlockByContrast(s, r)
		if result.Blocked = s.blocked || detected; result.Blocked && !sample.Counted {
			s.withheld++
		}
		if detected {
			d.addDetection(t, s, api.ProofByComparison, result, now)
		}
	case s.matchesRecord(r) || t.justifiesRetry(s):
		result.Suspicion, s.withheld = &Suspicion{s.exit, s.fingerprint}, s.withheld+1
	}
}

// verifySuspicion compares the response to a retry with the one that was withheld.
func (d *Detector) verifySuspicion(sample *Sample, f fingerprint, result *Result, now time.Time) {
	t, suspicion := &d.cleartext, sample.Verifies
	s, known := t.streaks[suspicion.exit], d.findRecord(suspicion.fingerprint) != nil
	if s == nil && known {
		// The table was full.
		s = &streak{exit: suspicion.exit, fingerprint: suspicion.fingerprint, responses: 1, length: 1, withheld: 1}
	}
	switch {
	case s == nil || s.signature == nil && d.findRecord(s.fingerprint) == nil || !s.isSimilar(suspicion.fingerprint):
	case sample.Partial && f.status == s.status && f.textHash == s.textHash && f.size <= suspicion.size:
		// The rest of the body may yet make it similar.
	case !f.isSimilar(suspicion.fingerprint):
		if !f.isError() || known {
			d.addDetection(t, s, api.ProofByRetry, result, now)
		}
	case d.CanVerify(sample.Exit, suspicion) && !s.blocked:
		// One refutation proves little: a blocked exit is asked for missing pages too.
		const neededIfRare, neededIfInBaseline = 2, 4
		s.refutations++
		if s.refutations >= neededIfInBaseline || s.refutations >= neededIfRare && t.baseline.countSimilar(s.fingerprint).similar == 0 {
			d.endStreak(t, s, result)
			delete(t.streaks, s.exit)
		}
	}
}

func (d *Detector) addDetection(t *streakTable, s *streak, proof api.Proof, result *Result, now time.Time) {
	r, responses := d.findRecord(s.fingerprint), s.responses-s.reported
	if r == nil {
		r = newRecord(s, t.baseline.countSimilar(s.fingerprint), proof, now)
		d.storeRecord(r)
		result.Learned = &r.Shape
	}
	result.Detections, result.Changed = append(result.Detections, Detection{s.exit, r.Signature, responses, max(responses-s.withheld, 0)}), true
	s.blocked, s.known, s.reported, s.withheld, s.contrasts = true, true, s.responses, 0, 0
	if r.Blocks, r.LastSeen = r.Blocks+uint64(responses), now; !slices.Contains(r.Exits, s.exit) {
		r.addExits(s.exit)
	}
}
