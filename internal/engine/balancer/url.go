package balancer

import (
	"slices"

	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/outcome"
)

// urlTable holds the evidence that some of an origin's URLs are refused on every exit.
type urlTable struct {
	urls     map[outcome.Target]*urlRecord
	urlOrder container.Deque[outcome.Target]
	// goodURLs is a ring of the last URLs that succeeded.
	goodURLs     [8]outcome.Target
	goodURLIndex uint8
	// forbiddenRate is the fraction of such URLs, above minForbiddenRate.
	forbiddenRate float64
}

type urlRecord struct {
	// likelihoodRatio is that of the failures since the URL's last success. They hit pairCount pairs, lastPair last.
	likelihoodRatio        float64
	pairCount              int
	lastPair               *Pair
	createdAt, succeededAt instant
	// hasWorked is set for a URL that succeeded shortly before these failures.
	hasWorked bool
}

// forbiddenProbability returns the probability that a URL is refused on every exit.
func (t *urlTable) forbiddenProbability(url *urlRecord) float64 {
	return toProbability(toOdds(minForbiddenRate+t.forbiddenRate) * url.likelihoodRatio)
}

// isForbidden reports whether several exits have shown that a URL is refused on all.
func (t *urlTable) isForbidden(url *urlRecord) bool {
	return url.pairCount > 1 && t.forbiddenProbability(url) >= 0.5
}

// ForbiddenProbability returns the probability that target is refused on every exit, by the failures recorded so far.
func (t *urlTable) ForbiddenProbability(target outcome.Target, now instant) float64 {
	if url := t.urls[target]; url != nil && now.Sub(url.createdAt) < urlLifetime && !url.hasWorked {
		return t.forbiddenProbability(url)
	}
	return minForbiddenRate + t.forbiddenRate
}

func (t *urlTable) ensureURL(target outcome.Target, now instant) *urlRecord {
	const maxURLRecords = 256
	if t.urls == nil {
		t.urls = map[outcome.Target]*urlRecord{}
	}
	if url := t.urls[target]; url != nil && now.Sub(url.createdAt) < urlLifetime {
		return url
	} else if url == nil {
		t.urlOrder.Push(target)
	}
	if t.urlOrder.Len() > maxURLRecords {
		delete(t.urls, t.urlOrder.Pop())
	}
	t.urls[target] = &urlRecord{likelihoodRatio: 1, createdAt: now, hasWorked: slices.Contains(t.goodURLs[:], target)}
	return t.urls[target]
}

// addURLFailure counts a failure against its URL, and returns the probability that the URL does not explain it.
func (t *urlTable) addURLFailure(f *Failure, attempt *Attempt, now instant) float64 {
	if f.Target == 0 {
		f.url = &urlRecord{}
		return 1
	}
	url, factor := t.ensureURL(f.Target, now), 1/(1-attempt.Predicted*f.weight)
	if f.Source == outcome.FromClient && !f.Pair.HasSeenPage {
		factor = opaqueURLFactor
	} else if f.Source != outcome.FromAttempt {
		factor = 1 / (1 - attempt.Baseline*f.weight)
	}
	if url.lastPair != f.Pair || !f.Pair.Exit.KeepsAddress() {
		f.urlFactor = min(factor, maxURLFactor)
		url.pairCount, url.likelihoodRatio = url.pairCount+1, min(url.likelihoodRatio*f.urlFactor, 1e9)
	}
	if f.url, f.first, url.lastPair = url, url.pairCount == 1, f.Pair; url.hasWorked {
		return 1
	}
	return 1 - t.forbiddenProbability(url)
}

// addURLSuccess clears the evidence against a URL, and returns its record, or nil.
func (t *urlTable) addURLSuccess(target outcome.Target, now instant) *urlRecord {
	t.forbiddenRate *= 1 - forbiddenRateGain
	if !slices.Contains(t.goodURLs[:], target) {
		t.goodURLs[int(t.goodURLIndex)%len(t.goodURLs)] = target
		t.goodURLIndex++
	}
	url := t.urls[target]
	if url != nil {
		*url = urlRecord{likelihoodRatio: 1, createdAt: now, succeededAt: now, hasWorked: true}
	}
	return url
}
