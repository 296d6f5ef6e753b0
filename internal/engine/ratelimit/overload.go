package ratelimit

import (
	"cmp"
	"time"
)

// With more demand than capacity, a FIFO queue serves each request just as its time runs
// out, and delivers nothing. So a request starts only while it has time left for a
// response, and one whose turn would come later is rejected on arrival.

// LatestStart returns the last useful start of a request that has waited since waitingSince.
// clientTimeout is 0 if it is unknown, and slowLatency is that of an unusually slow response.
func LatestStart(arrivedAt, waitingSince, deadline instant, clientTimeout, slowLatency time.Duration) instant {
	// A client's timeout covers the whole request, of which a tunnel's opening is only the start.
	const usableShare = 0.9
	if clientTimeout > 0 {
		deadline = min(deadline, arrivedAt.Add(scaleDuration(clientTimeout, usableShare)))
	}
	// Half of slowLatency covers most responses. A request with little time may still queue for half of it.
	return deadline.Add(-max(0, min(slowLatency, deadline.Sub(waitingSince))/2))
}

// QueueDelay estimates the wait in a queue from the time that each position took to advance.
type QueueDelay struct {
	resetAt                instant
	sampleCount            int
	waitSeconds, positions float64
}

// Reset discards the estimate, and every wait that spans now: the queue is halted for another reason than load.
func (q *QueueDelay) Reset(now instant) { *q = QueueDelay{resetAt: now} }

// Record counts a request that leaves the queue, which it entered at queuedAt behind aheadCount others.
func (q *QueueDelay) Record(queuedAt instant, aheadCount int, now instant) {
	const decay = 0.98 // about 50 requests count
	if queuedAt > q.resetAt {
		q.sampleCount++
		q.waitSeconds, q.positions = decay*q.waitSeconds+now.Sub(queuedAt).Seconds(), decay*q.positions+float64(aheadCount+1)
	}
}

// HasSamples reports whether the queue has advanced since the last Reset.
func (q *QueueDelay) HasSamples() bool { return q.sampleCount > 0 }

// Estimate returns the wait behind aheadCount requests, or 0 while there are too few samples.
func (q *QueueDelay) Estimate(aheadCount int) time.Duration {
	const minSampleCount = 8
	if q.sampleCount < minSampleCount {
		return 0
	}
	return scaleDuration(time.Second, float64(aheadCount+1)*q.waitSeconds/q.positions)
}

// ClientTimeout learns the clients' own timeout, where that is shorter than request_timeout.
// It shows as several queued requests that are abandoned at the same age.
type ClientTimeout struct {
	abandonedCount  int
	firstAt, lastAt instant
	age             time.Duration
}

const clientTimeoutLifetime = time.Minute

// Record counts a request that was queued for queuedTime, and has been answered or abandoned at an age.
func (c *ClientTimeout) Record(age, queuedTime time.Duration, isAbandoned bool, now instant) {
	const ageTolerance, maxAbandonedCount = 0.05, 32
	excess := (age - c.age).Seconds() / age.Seconds()
	if excess > ageTolerance || now.Sub(c.lastAt) > clientTimeoutLifetime {
		*c = ClientTimeout{firstAt: now}
	}
	switch {
	case !isAbandoned || 2*queuedTime < age:
	case c.abandonedCount == 0 || excess >= -ageTolerance:
		c.abandonedCount, c.lastAt, c.age = min(c.abandonedCount+1, maxAbandonedCount), now, cmp.Or(c.age, age)
	default: // A majority at a lower age replaces an outlier.
		if c.abandonedCount--; c.abandonedCount == 0 {
			*c = ClientTimeout{}
		}
	}
}

// Get returns the timeout, or 0 if it is unknown.
func (c *ClientTimeout) Get(now instant) time.Duration {
	const minAbandonedCount, minSpan = 3, time.Second
	if c.abandonedCount < minAbandonedCount || c.lastAt.Sub(c.firstAt) < minSpan || now.Sub(c.lastAt) > clientTimeoutLifetime {
		return 0
	}
	return c.age
}
