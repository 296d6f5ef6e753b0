package ratelimit

import (
	"math"
	"slices"
	"sort"
	"time"
)

// A requestLog holds the start times of requests, oldest first. Once it is long,
// older entries are merged, and counts between them are interpolated.
type requestLog []logEntry

// A logEntry says that total requests had started by a time.
type logEntry struct {
	at    instant
	total int
}

func (log requestLog) getTotal() int { return log.getTotalBefore(len(log)) }

func (log requestLog) getTotalBefore(index int) int {
	if index == 0 {
		return 0
	}
	return log[index-1].total
}

func (log requestLog) getLastTime() instant {
	if len(log) == 0 {
		return 0
	}
	return log[len(log)-1].at
}

func (log *requestLog) add(at instant) {
	// The last exactCount requests keep entries of their own. An older entry spans at most 1/precision of its age.
	const minMergeLength, exactCount, precision = 192, 64, 8
	entries, total := *log, log.getTotal()
	if len(entries) == cap(entries) && len(entries) >= minMergeLength {
		merged := entries[:1]
		for i := 1; i < len(entries); i++ {
			if i == len(entries)-1 || precision*(entries[i+1].total-merged.getTotal()) > total-entries[i].total-exactCount {
				merged = append(merged, entries[i])
			}
		}
		entries = slices.Grow(merged, len(merged)/2) // The next merge is then many requests away.
	}
	*log = append(entries, logEntry{max(at, entries.getLastTime()), total + 1})
}

// remove takes out the request that started at a time, if it still has an entry.
func (log *requestLog) remove(at instant) (isRemoved bool) {
	entries := *log
	index := entries.findAfter(at) - 1
	if index < 0 || entries[index].at != at {
		return false
	}
	for i := index; i < len(entries); i++ {
		entries[i].total--
	}
	if entries[index].total == entries.getTotalBefore(index) {
		*log = slices.Delete(entries, index, index+1)
	}
	return true
}

// findAfter returns the index of the first entry later than a time.
func (log requestLog) findAfter(at instant) int {
	return sort.Search(len(log), func(i int) bool { return log[i].at > at })
}

// countUntil returns how many requests had started by a time.
func (log requestLog) countUntil(at instant) int {
	index := log.findAfter(at)
	if index == 0 || index == len(log) {
		return log.getTotalBefore(index)
	}
	before, after := log[index-1], log[index]
	return before.total + int(float64(after.total-before.total)*float64(at-before.at)/float64(after.at-before.at))
}

// countBetween returns how many requests started from one time to another, both included.
func (log requestLog) countBetween(from, to instant) int {
	return max(0, log.countUntil(to)-log.countUntil(from-1))
}

func (log requestLog) countSince(from instant) int { return log.getTotal() - log.countUntil(from-1) }

// getRate returns the requests a second since a time, or since the log began if that is later, over at least minSpan.
func (log requestLog) getRate(since instant, minSpan time.Duration, now instant) float64 {
	if len(log) == 0 {
		return 0
	}
	return float64(log.countSince(since)) / max(now.Sub(max(since, log[0].at)), minSpan).Seconds()
}

// getTimeOf returns the time by which the request with this ordinal, from 1, had started.
func (log requestLog) getTimeOf(ordinal int) instant {
	return log[sort.Search(len(log)-1, func(i int) bool { return log[i].total >= ordinal })].at
}

// getNextStart returns when a request may start, so that the last count requests
// and it are no denser than one per interval. That holds under a sliding, fixed or
// weighted window and under a leaky bucket. If the wait would be long, up to burst
// requests in two windows start at once, which no such counter can read as more.
func (log requestLog) getNextStart(interval time.Duration, count, burst int, now instant) (start instant) {
	total, window := log.getTotal(), time.Duration(count)*interval
	for i := len(log) - 1; i >= 0 && total-log[i].total < count; i-- {
		start = max(start, log[i].at.Add(time.Duration(total-log[i].total+1)*interval))
		if burst == 0 && start > now.Add(params.timerTolerance) && i == len(log)-1 {
			break // The caller asks again then, and most addresses of a saturated pool end here.
		}
	}
	if start.Sub(now) > params.maxSpacingDelay && log.countSince(now.Add(-2*window)) < burst {
		return 0
	}
	return start.Add(-min(params.timerTolerance, window/100))
}

// findBurstStart returns the start of the run of requests, from earliest to end,
// that a quota most likely counted: all of them at a steady rate, and the latest after a speed-up.
func (log requestLog) findBurstStart(earliest, end instant) (start instant) {
	const spanExponent, steadyBias = 0.8, 1.25
	first, last := log.findAfter(earliest-1), log.findAfter(end)
	if first >= last {
		return end
	}
	total := log.getTotalBefore(last)
	// The padding keeps a few requests that happen to be close from passing for a speed-up.
	padding := 2 * float64(end-log[first].at) / float64(total-log.getTotalBefore(first))
	bestScore := 0.0
	for _, entry := range log[first:last] {
		if score := float64(total-entry.total+1) / math.Pow(float64(end-entry.at)+padding+1, spanExponent); score > bestScore {
			if start, bestScore = entry.at, score; entry == log[first] {
				bestScore *= steadyBias
			}
		}
	}
	return start
}
