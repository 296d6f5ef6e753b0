package similarity

import "slices"

// A baseline holds an origin's latest streaks that ended without intervention.
// Only a working exit ends a streak, so it samples the origin's normal responses.
type baseline []baselineEntry

type baselineEntry struct {
	fingerprint
	length int
}

// appendBounded appends item, and drops the oldest item beyond limit.
func appendBounded[T any](items []T, item T, limit int) []T {
	return append(items[max(0, len(items)+1-limit):], item)
}

// A frequency is how many of the baseline's responses are similar to a fingerprint.
type frequency struct{ similar, total int }

func (b baseline) countSimilar(f fingerprint) (count frequency) {
	for _, e := range b {
		// A streak's responses lie around its first, so streaks twice the tolerance apart may overlap.
		if count.total += e.length; e.isWithin(f, 2*e.sizeTolerance(f)) {
			count.similar += e.length
		}
	}
	return count
}

// streakProbability is the probability of length similar responses in a row if the exit
// has no effect. It draws from a Pólya urn, because the frequency is only an estimate.
func (f frequency) streakProbability(length int) float64 {
	const maxLength = 256
	probability := 1.0
	for i := 1; i <= min(length, maxLength); i++ {
		probability *= float64(f.similar+i) / float64(f.total+i)
	}
	return probability
}

// pagesVary reports whether streaks are short and have many fingerprints. If they
// do not, an exit that gets other pages may just be in another country.
func (b baseline) pagesVary() bool {
	const minDistinct = 16 // Pages that differ only by country, a 404 and a redirect seldom make so many.
	total, distinct := 0, make([]fingerprint, 0, minDistinct)
	for _, e := range b {
		if total += e.length; len(distinct) < minDistinct && !slices.ContainsFunc(distinct, e.isSimilar) {
			distinct = append(distinct, e.fingerprint)
		}
	}
	return len(distinct) == minDistinct && total < 2*len(b)
}
