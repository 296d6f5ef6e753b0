package api

import (
	"time"
)

// Counts counts requests by outcome.
type Counts struct {
	Requests uint64 `json:"requests"`
	// Delivered requests got a response that was no failure.
	Delivered uint64 `json:"delivered"`
	// Opaque requests passed through a tunnel, and nothing is known of their responses.
	Opaque   uint64 `json:"unseen"`
	Attempts uint64 `json:"attempts"`
	// Blocked attempts were refused, challenged, throttled or hung up on by the origin.
	Blocked uint64 `json:"blocked"`
}

// Add sums two counts.
func (c *Counts) Add(other Counts) {
	c.Requests += other.Requests
	c.Delivered += other.Delivered
	c.Opaque += other.Opaque
	c.Attempts += other.Attempts
	c.Blocked += other.Blocked
}

// Retract subtracts delivered and opaque requests, as far as there are any, and returns how many.
func (c *Counts) Retract(wrong Counts) Counts {
	taken := Counts{Requests: min(c.Requests, wrong.Requests), Delivered: min(c.Delivered, wrong.Delivered), Opaque: min(c.Opaque, wrong.Opaque)}
	c.Requests -= taken.Requests
	c.Delivered -= taken.Delivered
	c.Opaque -= taken.Opaque
	return taken
}

// Bucket is the counts of one minute or hour.
type Bucket struct {
	Start time.Time `json:"start"`
	Counts
}

// SumBuckets adds buckets up.
func SumBuckets(buckets []Bucket) (total Counts) {
	for _, b := range buckets {
		total.Add(b.Counts)
	}
	return total
}
