package ratelimit

import (
	"cmp"
	"maps"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// announcements keeps the limits that an origin states in headers. A bucket belongs to
// a credential and to a resource: the one that the origin names, or else the route.
// A request whose bucket is not known is never delayed.
type announcements struct {
	routes   routeTable
	buckets  map[bucketKey]*bucket
	counters map[counterKey]*counter
	// latest is the bucket that was last updated.
	latest    *bucket
	sweepSize int
}

type bucketKey struct{ credential, resource Key }

// A counterKey holds one of the keys that the origin may count a bucket by: an address, a network or accountKey.
type counterKey struct {
	bucket *bucket
	key    Key
}

const accountKey Key = 1

// A bucket is one announced limit.
type bucket struct {
	limit  int
	window time.Duration
	// sharing is the evidence, for each level above the address, that its addresses share a count.
	sharing [accountLevel + 1]int
	// expiresAt is when all that it holds is out of date, and spentAt when nothing last remained.
	expiresAt, spentAt instant
}

// A level is shared from this much evidence on.
const minSharing = 3

// getLevel returns the broadest level at which the origin is known to count.
func (b *bucket) getLevel() (level int) {
	for level = accountLevel; level > addressLevel && b.sharing[level] < minSharing; {
		level--
	}
	return level
}

// A counter is the origin's last statement under one key.
type counter struct {
	remaining, inFlight int
	// unseenCount counts the requests since resetAt whose responses were not seen.
	unseenCount int
	// startedAt is the start of the last request.
	resetAt, updatedAt, startedAt instant
	// sentCount counts the responses in the present window, the last of them through lastAddress.
	sentCount   int
	lastAddress *address
}

// A counterSet holds an attempt's counter at each level, or nil where it has no key.
type counterSet [accountLevel + 1]*counter

func (n *announcements) ensureCounters(b *bucket, a *address) *counterSet {
	counters, keys := &counterSet{}, [accountLevel + 1]Key{accountLevel: accountKey}
	if a != nil {
		copy(keys[:], a.exit.Keys[:])
	}
	for level, key := range keys {
		if counters[level] = n.counters[counterKey{b, key}]; counters[level] == nil && key != 0 {
			counters[level] = &counter{}
			n.counters[counterKey{b, key}] = counters[level]
		}
	}
	return counters
}

// addAnnouncedDelay delays a request whose bucket is spent: for an exit, or with x nil, for all exits together.
func (l *Limiter) addAnnouncedDelay(d *Delay, x *Exit, r *Request, now instant) {
	// A wait of up to this long needs no spacing to avoid it.
	const maxWait = 10 * time.Second
	resource, isCertain := l.announced.routes.findResource(r.Target)
	b, key := l.announced.buckets[bucketKey{r.Credential, resource}], accountKey
	if b == nil || (b.getLevel() == accountLevel) != (x == nil) || l.policy.ExitQuota.Off {
		return
	} else if x != nil {
		key = x.Keys[b.getLevel()]
	}
	c := l.announced.counters[counterKey{b, key}]
	if c == nil {
		return
	}
	remaining := c.remaining
	if now.Sub(c.resetAt) > b.window {
		remaining = b.limit
	} else if c.resetAt <= now {
		remaining = 1 // A sliding window frees only one request at its reset, so the first response has to tell.
	}
	switch {
	case remaining >= c.inFlight*l.nodeCount+min(l.nodeCount, b.limit) || c.resetAt <= now && c.inFlight == 0:
		// Once demand has exceeded the bucket, even spacing serves clients steadily instead of rejecting them until each reset.
		if left := c.resetAt.Sub(c.startedAt); left > maxWait && now.Sub(b.spentAt) < 2*b.window && l.wasSaturated(2*b.window, now) {
			turn := c.startedAt.Add(left * time.Duration(l.nodeCount) / time.Duration(max(remaining-c.inFlight, 0)+2))
			if d.extend(min(turn, c.resetAt.Add(-maxWait), r.Deadline.Add(-maxWait)), api.BucketSpent, now) {
				d.PerRequest, d.Provisional = true, true
			}
		}
	case c.inFlight > 0 && remaining > 0:
		d.Busy, d.PerRequest = true, d.PerRequest || d.IsZero()
	case (isCertain || c.resetAt < r.Deadline) && d.extend(c.resetAt, api.BucketSpent, now):
		d.PerRequest = true
	}
}

// reserve counts an attempt as in flight in its bucket.
func (n *announcements) reserve(attempt *Attempt) {
	resource, _ := n.routes.findResource(attempt.target)
	if b := n.buckets[bucketKey{attempt.credential, resource}]; b != nil {
		attempt.reserved = n.ensureCounters(b, attempt.address)
		for _, c := range attempt.reserved {
			if c != nil {
				c.inFlight, c.startedAt = c.inFlight+1, attempt.startedAt
			}
		}
	}
}

func (attempt *Attempt) releaseCounters(out *Outcome) {
	for _, c := range attempt.reserved {
		if c == nil {
			continue
		}
		// The origin counts a request whose response was not seen.
		if c.inFlight--; !out.Announcement.Made && (out.Result == Unknown || out.Result == Opened) {
			if c.remaining = max(0, c.remaining-1); c.resetAt <= attempt.startedAt {
				c.unseenCount++
			}
		}
	}
	attempt.reserved = nil
}

// readAnnouncement records what a response says, and reports whether it is a block for a spent bucket.
func (l *Limiter) readAnnouncement(attempt *Attempt, out *Outcome, now instant) (isSpent bool) {
	if attempt.reserved != nil {
		attempt.releaseCounters(out)
	}
	announcement := &out.Announcement
	if !announcement.Made || l.policy.ExitQuota.Off {
		if l.announced != nil && out.Result == Served && out.HasHeaders && !announcement.IsCached {
			l.announced.routes.assignResource(attempt.target, *announcement)
		}
		return false
	}
	if l.announced == nil {
		l.announced = &announcements{routes: routeTable{}, buckets: map[bucketKey]*bucket{}, counters: map[counterKey]*counter{}}
		defer l.raiseLimitEvent(now)
	}
	reset := cmp.Or(announcement.Reset, out.RetryAfter, announcement.Window, params.defaultReset)
	if isSpent = out.Result == Blocked && announcement.Remaining == 0; isSpent {
		reset = max(reset, out.RetryAfter)
	}
	l.announced.update(attempt, announcement, now.Add(min(reset, params.maxReset)), l.nodeCount, now)
	return isSpent
}

func (n *announcements) update(attempt *Attempt, announcement *outcome.Announcement, resetAt instant, nodeCount int, now instant) {
	const maxSharing, refutationWeight = 2 * minSharing, 2
	if len(n.counters) >= n.sweepSize {
		n.sweep(now)
	}
	key, remaining := bucketKey{attempt.credential, n.routes.assignResource(attempt.target, *announcement)}, announcement.Remaining
	if n.buckets[key] == nil {
		n.buckets[key] = &bucket{}
	}
	b := n.buckets[key]
	b.limit = cmp.Or(announcement.Limit, max(b.limit, remaining+1))
	b.window = cmp.Or(announcement.Window, max(b.window, min(announcement.Reset, params.maxReset)))
	if b.expiresAt, n.latest = max(b.expiresAt, resetAt.Add(max(b.window, params.defaultReset))), b; remaining == 0 {
		b.spentAt = now
	}
	// isUnexplained is set while more has been used than the requests under the narrower keys account for.
	isUnexplained := true
	for level, c := range n.ensureCounters(b, attempt.address) {
		if c == nil {
			continue
		}
		isSameWindow := c.resetAt > attempt.startedAt && resetAt.Sub(c.resetAt).Abs() <= params.resetRounding
		if level > addressLevel && isSameWindow && (c.lastAddress != attempt.address || attempt.address == nil) {
			if attempt.startedAt >= c.updatedAt && remaining >= max(c.remaining, 1) {
				b.sharing[level] = max(b.sharing[level]-refutationWeight, -maxSharing)
			} else if isUnexplained && remaining <= c.remaining && c.remaining-remaining <= nodeCount*(c.inFlight+c.sentCount+1) {
				b.sharing[level] = min(b.sharing[level]+1, maxSharing)
			}
		}
		c.update(attempt, b.limit, remaining, resetAt, now)
		isUnexplained = isUnexplained && b.limit-remaining > nodeCount*(c.sentCount+c.inFlight)
	}
}

func (c *counter) update(attempt *Attempt, limit, remaining int, resetAt, now instant) {
	// Responses overtake each other, so one that was already in flight can only lower the remainder.
	isNewWindow := resetAt > c.resetAt.Add(params.resetRounding) || c.resetAt <= attempt.startedAt
	if isNewWindow || attempt.startedAt >= c.updatedAt && !attempt.isReconstructed {
		if c.remaining, c.resetAt = remaining, resetAt; isNewWindow && remaining >= limit-c.sentCount {
			c.sentCount = 0
		}
		// A report does not include the tunnels that were opened after its own.
		if attempt.isReconstructed && c.unseenCount < limit {
			c.remaining = min(remaining, limit-c.unseenCount)
		}
		c.unseenCount = 0
	} else if resetAt >= c.resetAt.Add(-params.resetRounding) {
		c.remaining = min(c.remaining, remaining)
	}
	c.sentCount, c.updatedAt, c.lastAddress = c.sentCount+1, now, attempt.address
}

// sweep drops the counters and buckets that are out of date. It also runs whenever the number of counters has doubled.
func (n *announcements) sweep(now instant) {
	const minSweepSize, maxCounterCount = 1024, 1 << 18
	if n == nil {
		return
	}
	isFull := len(n.counters) >= maxCounterCount
	maps.DeleteFunc(n.buckets, func(_ bucketKey, b *bucket) bool { return isFull || now > b.expiresAt })
	maps.DeleteFunc(n.counters, func(key counterKey, c *counter) bool {
		return isFull || c.inFlight == 0 && now > c.resetAt.Add(max(key.bucket.window, params.defaultReset))
	})
	n.sweepSize = min(max(minSweepSize, 2*len(n.counters)), maxCounterCount)
}
