package usage

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// History holds an origin's counts for the last hour by the minute, and for the last two days by the hour.
type History struct {
	// Only periods with traffic have a bucket. The last of each is current until minuteEnd.
	minutes, hours []api.Bucket
	minuteEnd      outcome.Instant
}

const historySpan = 48 * time.Hour

// AddCounts counts in the current minute and hour.
func (h *History) AddCounts(c api.Counts, now outcome.Instant) {
	if now >= h.minuteEnd {
		h.minutes = ensureBucket(h.Minutes(now), now.Time().Truncate(time.Minute))
		h.hours = ensureBucket(h.Hours(now), now.Time().Truncate(time.Hour))
		h.minuteEnd = outcome.At(now.Time().Truncate(time.Minute)).Add(time.Minute)
	}
	h.minutes[len(h.minutes)-1].Add(c)
	h.hours[len(h.hours)-1].Add(c)
}

func ensureBucket(buckets []api.Bucket, start time.Time) []api.Bucket {
	if len(buckets) > 0 && !buckets[len(buckets)-1].Start.Before(start) {
		return buckets
	}
	return append(buckets, api.Bucket{Start: start})
}

// RetractCounts subtracts up to amount from the last hour, the latest minutes first, and returns how much it subtracted.
func (h *History) RetractCounts(amount api.Counts, now outcome.Instant) (retracted api.Counts) {
	minutes, hour := trimBuckets(h.minutes, now.Add(-time.Hour)), len(h.hours)-1
	for i := len(minutes) - 1; i >= 0 && amount != (api.Counts{}); i-- {
		for hour > 0 && h.hours[hour].Start.After(minutes[i].Start) {
			hour--
		}
		part := amount.Retract(minutes[i].Retract(amount))
		h.hours[hour].Retract(part)
		retracted.Add(part)
	}
	return retracted
}

// Minutes returns a copy of the last hour.
func (h *History) Minutes(now outcome.Instant) []api.Bucket {
	return slices.Clone(trimBuckets(h.minutes, now.Add(-time.Hour)))
}

// Hours returns a copy of the last two days.
func (h *History) Hours(now outcome.Instant) []api.Bucket {
	return slices.Clone(trimBuckets(h.hours, now.Add(-historySpan)))
}

// trimBuckets returns the buckets that start after cutoff.
func trimBuckets(buckets []api.Bucket, cutoff outcome.Instant) []api.Bucket {
	for len(buckets) > 0 && outcome.At(buckets[0].Start) <= cutoff {
		buckets = buckets[1:]
	}
	return buckets
}

// RestoreHours takes stored hours, unless this node has counted some itself: counts are not shared.
func (h *History) RestoreHours(hours []api.Bucket) {
	if len(h.minutes) == 0 && len(hours) > 0 {
		h.hours = append(slices.DeleteFunc(h.hours, func(b api.Bucket) bool { return !b.Start.Before(hours[0].Start) }), hours...)
	}
}
