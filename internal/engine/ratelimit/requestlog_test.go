package ratelimit

import (
	"math"
	"testing"
	"time"
)

func TestLongLogStaysSmallAndCountsRecentRequestsAfterAnIdleTime(t *testing.T) {
	const burstCount = 100_000
	var log requestLog
	now := startTime
	for range 2 {
		now = now.Add(24 * time.Hour)
		for range burstCount {
			now = now.Add(time.Millisecond)
			log.add(now)
		}
	}
	for _, expected := range []int{10, 64, 1000, 50_000} {
		count := log.countSince(now.Add(-time.Duration(expected-1) * time.Millisecond))
		if math.Abs(float64(count-expected)) > 1 || len(log) > 512 {
			t.Errorf("counted %d of the last %d requests, in %d entries", count, expected, len(log))
		}
	}
}
