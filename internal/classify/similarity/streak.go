package similarity

import (
	"maps"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// A streak is a pair's latest responses, as far back as they are similar.
type streak struct {
	exit exit.ID
	fingerprint
	// responses counts them all, and length only those for which the exit was picked anew. A client that
	// keeps its connection may be polling, so its further responses say nothing about the exit.
	responses, length              int
	minRequestSize, maxRequestSize int32
	urlHash                        uint64
	// signature is nil until the streak becomes a candidate for a block.
	signature *outcome.Signature
	// contrasts counts different responses by other exits, and refutations the retries that got a similar one.
	contrasts, refutations int
	// reported counts the responses that detections have covered, and withheld those since that were not delivered.
	reported, withheld int
	// hasPredecessor is whether the pair had other responses before the streak.
	// retriable is whether the last response could be retried, in which case only a retry decides.
	hasPredecessor, retriable, known, blocked bool
}

func (s *streak) addResponse(sample *Sample, f fingerprint) {
	// Repeats of one URL are not independent. Errors count, because a retry can refute them.
	if sample.URLHash == 0 || sample.URLHash != s.urlHash || f.isError() || s.responses == 0 {
		if s.responses++; !sample.Reused {
			s.length++
		}
	}
	s.urlHash, s.minRequestSize, s.maxRequestSize = sample.URLHash, min(s.minRequestSize, f.requestSize), max(s.maxRequestSize, f.requestSize)
	if s.ticketBytes > 0 && f.ticketBytes == 0 {
		s.size, s.ticketBytes = f.size, 0
	}
}

// addContrast counts another exit's different response, if its request had a size like the streak's requests.
func (s *streak) addContrast(sample *Sample, f fingerprint) {
	// A counter in the URL gains a digit now and then.
	isComparable := f.requestSize >= s.minRequestSize-1 && f.requestSize <= s.maxRequestSize+1
	if isComparable && sample.Exit != s.exit && !f.isSimilar(s.fingerprint) && (!sample.Reused || s.known) {
		s.contrasts++
	}
}

// matchesRecord reports whether a learned signature alone makes s suspect.
func (s *streak) matchesRecord(r *record) bool {
	// Inside TLS a real page may have the block's size, so one such response among real pages is not enough.
	return r != nil && (s.blocked || !r.InBaseline && (!s.isEncrypted() || !s.hasPredecessor || s.responses > 1))
}

// A streakTable follows one origin's responses of one kind: cleartext or encrypted.
type streakTable struct {
	streaks  map[exit.ID]*streak
	sweptAt  time.Time
	baseline baseline
	// candidates are the streaks that collect evidence, oldest first.
	candidates []*streak
	// latest is the last of count responses. repeats counts the similar ones directly before it, by any exit.
	latest         fingerprint
	count, repeats int
}

// findOrAdd returns a streak that is not stored if the table is full. Once in sweepInterval, a full table keeps only its candidates.
func (t *streakTable) findOrAdd(id exit.ID, now time.Time) *streak {
	if t.streaks == nil {
		t.streaks = map[exit.ID]*streak{}
	}
	s := t.streaks[id]
	if s == nil && len(t.streaks) == maxStreaks && now.Sub(t.sweptAt) > sweepInterval {
		t.sweptAt = now
		t.deleteFunc(func(s *streak) bool { return !slices.Contains(t.candidates, s) })
	}
	if s == nil {
		if s = (&streak{exit: id}); len(t.streaks) < maxStreaks {
			t.streaks[id] = s
		}
	}
	return s
}

func (t *streakTable) deleteFunc(matches func(*streak) bool) {
	maps.DeleteFunc(t.streaks, func(_ exit.ID, s *streak) bool { return matches(s) })
	t.candidates = slices.DeleteFunc(t.candidates, matches)
}

func (t *streakTable) removeCandidate(s *streak) {
	if s != nil && s.signature != nil {
		t.candidates = slices.DeleteFunc(t.candidates, func(other *streak) bool { return other == s })
	}
}

// countRepeats discards all contrasts once every exit gets the same response.
func (t *streakTable) countRepeats(sample *Sample, f fingerprint) {
	if t.count++; !f.isSimilar(t.latest) {
		t.repeats = 0
	} else if !sample.Reused {
		t.repeats++
	}
	if t.latest = f; t.repeats == originWideRepeats {
		for _, s := range t.candidates {
			s.contrasts = 0
		}
	}
}

// addToBaseline takes a streak that has ended without being a block.
func (t *streakTable) addToBaseline(s *streak) {
	if s.length >= minStreak && t.baseline.countSimilar(s.fingerprint).streakProbability(s.length) < burstProbability {
		// The fingerprint comes in bursts, as in a range of missing pages, so other pairs' streaks of it prove nothing.
		for _, other := range t.candidates {
			if other.isSimilar(s.fingerprint) && !other.blocked {
				other.contrasts, other.length = 0, 1
			}
		}
	}
	if s.length > 0 {
		t.baseline = appendBounded(t.baseline, baselineEntry{s.fingerprint, s.length}, baselineSize)
	}
}

// assessStreak returns the baseline frequency and the length of s, and its probability by chance over the significance level.
// If no working exit has had the fingerprint, other pairs' repeats of it add to the length, so that a large pool need not be
// cycled through many times. The level is the Bonferroni correction of the origin's falsePositiveRate.
func (t *streakTable) assessStreak(s *streak) (count frequency, length int, relativeProbability float64) {
	count, length = t.baseline.countSimilar(s.fingerprint), s.length
	if count.similar == 0 && length > 1 && t.baseline.pagesVary() {
		for _, other := range t.candidates {
			if other != s && other.isSimilar(s.fingerprint) {
				length += max(0, other.length-1)
			}
		}
	}
	return count, length, count.streakProbability(length) * float64(min(t.count, maxComparisons)) / falsePositiveRate
}

// isBlockByContrast reports whether other exits' responses show s to be a block. r is its learned signature, or nil.
func (t *streakTable) isBlockByContrast(s *streak, r *record) bool {
	if s.matchesRecord(r) {
		return s.contrasts > 0
	}
	if s.contrasts < minContrasts || s.mayBePage() && !t.baseline.pagesVary() {
		return false
	}
	_, length, relativeProbability := t.assessStreak(s)
	return length >= minStreak && relativeProbability < 1
}

// justifiesRetry reports whether a cleartext streak is improbable enough to spend a request on.
func (t *streakTable) justifiesRetry(s *streak) bool {
	switch count, length, relativeProbability := t.assessStreak(s); {
	case length < minStreak, s.contrasts == 0 && (length == s.length || t.repeats >= originWideRepeats), s.mayBePage() && !t.baseline.pagesVary():
		return false
	case count.similar > 0:
		return relativeProbability < 1 // Random errors pass on a retry too, so here the retry adds no evidence.
	default:
		return !s.mayBePage() || relativeProbability < retryBayesFactor
	}
}
