package sim

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// A rateCounter is a site's count of one address.
type rateCounter struct {
	// windows has one count for each of the quota's limits.
	windows     []window
	bannedUntil float64
	// detectAt is when a lagging site will see an excess; 0 if there is none.
	detectAt   float64
	everBanned bool
	// isUnforeseeable marks a ban that a decrease of the quota caused.
	isUnforeseeable bool
}

// A window holds the times of the hits that still count, or for a leaky bucket its level.
type window struct {
	hits      []float64
	level, at float64
	// A weighted counter has level hits in the window that began at at, and previous in the one before.
	previous float64
}

func (q *Quota) getCounter() Counter {
	switch {
	case q.Kind != "":
		return q.Kind
	case q.Announce != "":
		return FromFirst
	}
	return Sliding
}

// getLimits returns those in force at a time, the main one first.
func (q *Quota) getLimits(now float64) []Limit {
	main := Limit{q.Hits, q.Window}
	if q.ChangeAt > 0 && now >= q.ChangeAt {
		main.Hits = q.ChangeTo
	}
	return append([]Limit{main}, q.Also...)
}

func (s *site) rateCounter(via *Exit) *rateCounter {
	key := via.ID
	if s.Quota.Shared {
		key = 0
	} else if s.Quota.BySubnet {
		key = via.subnet
	}
	if s.rateCounters[key] == nil {
		s.rateCounters[key] = &rateCounter{windows: make([]window, 1+len(s.Quota.Also))}
	}
	return s.rateCounters[key]
}

// checkQuota counts a hit, and reports whether the site takes it.
func (w *World) checkQuota(a *Response, s *site, via *Exit, now float64) bool {
	q := s.Quota
	if q == nil || via.paid {
		return true
	}
	m, limits := s.rateCounter(via), q.getLimits(now)
	if q.Ban > 0 && m.detectAt > 0 && now >= m.detectAt {
		s.banCounter(m, m.detectAt)
	}
	if now < m.bannedUntil {
		if q.Renew {
			m.bannedUntil = now + q.Ban
		}
		return false
	}
	within := m.hasRoom(q, limits, now)
	switch {
	case within && q.Ban == 0:
		m.detectAt = 0
	case !within && q.Lag > 0:
		if m.detectAt == 0 {
			m.detectAt = now + q.Lag
		}
		within = now < m.detectAt
	case !within && q.Ban > 0:
		s.banCounter(m, now)
	}
	if within || q.CountRefused {
		for i := range m.windows {
			m.windows[i].addHit(q.getCounter(), now)
		}
	}
	if q.Announce != "" {
		left, reset := m.windows[0].getRemaining(q.getCounter(), limits[0], now)
		q.Announce.writeHeaders(a, limits[0], left, reset, w.start.Add(Duration(now+reset)))
	}
	return within
}

func (m *rateCounter) hasRoom(q *Quota, limits []Limit, now float64) bool {
	room := true
	for i, limit := range limits {
		m.windows[i].expireHits(q.getCounter(), limit, now)
		left, _ := m.windows[i].getRemaining(q.getCounter(), limit, now)
		room = room && left > 0
	}
	return room
}

func (s *site) banCounter(m *rateCounter, from float64) {
	q := s.Quota
	m.bannedUntil, m.detectAt, m.everBanned = from+q.Ban, 0, true
	m.isUnforeseeable = q.ChangeAt > 0 && q.ChangeTo < q.Hits && Interval{q.ChangeAt, q.ChangeAt + q.Window + q.Lag}.Contains(from)
	banned := 0
	for _, other := range s.rateCounters {
		if other.bannedUntil > from && !other.isUnforeseeable {
			banned++
		}
	}
	s.maxBannedCount = max(s.maxBannedCount, banned)
}

// expireHits removes the hits that have left the window.
func (w *window) expireHits(kind Counter, limit Limit, now float64) {
	if kind == Leaky {
		w.level, w.at = max(0, w.level-(now-w.at)*float64(limit.Hits)/limit.Window), now
		return
	}
	if kind == Weighted {
		if age := now - w.at; age >= 2*limit.Window || w.level+w.previous == 0 {
			w.previous, w.level, w.at = 0, 0, now
		} else if age >= limit.Window {
			w.previous, w.level, w.at = w.level, 0, w.at+limit.Window
		}
		return
	}
	for len(w.hits) > 0 && w.getExpiry(kind, limit) <= now {
		if kind == Sliding {
			w.hits = w.hits[1:]
		} else {
			w.hits = w.hits[:0]
		}
	}
}

// getExpiry is when the oldest hit stops counting.
func (w *window) getExpiry(kind Counter, limit Limit) float64 {
	if kind == Fixed {
		return (math.Floor(w.hits[0]/limit.Window) + 1) * limit.Window
	}
	return w.hits[0] + limit.Window
}

func (w *window) addHit(kind Counter, now float64) {
	if kind == Leaky || kind == Weighted {
		w.level++
	} else {
		w.hits = append(w.hits, now)
	}
}

// getRemaining returns the hits that are left, and the seconds until the count is reset.
func (w *window) getRemaining(kind Counter, limit Limit, now float64) (left int, reset float64) {
	switch {
	case kind == Leaky:
		return max(0, int(float64(limit.Hits)-w.level)), w.level * limit.Window / float64(limit.Hits)
	case kind == Weighted:
		reset = w.at + limit.Window - now
		return max(0, limit.Hits-int(w.level+w.previous*reset/limit.Window)), reset
	case len(w.hits) == 0:
		return limit.Hits, limit.Window
	}
	return max(0, limit.Hits-len(w.hits)), w.getExpiry(kind, limit) - now
}

func (kind Announcement) writeHeaders(a *Response, limit Limit, left int, reset float64, resetAt time.Time) {
	prefix, when := "X-RateLimit-", resetAt.Unix()+1
	switch kind {
	case RateLimit:
		a.setHeader("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=%.0f`, limit.Hits, limit.Window))
		a.setHeader("RateLimit", fmt.Sprintf(`"default";r=%d;t=%.0f`, left, math.Ceil(reset)))
		return
	case XRateLimitMS:
		when = resetAt.UnixMilli() + 1
	case Remaining:
		prefix, when = "RateLimit-", int64(math.Ceil(reset))
	}
	a.setHeader(prefix+"Limit", strconv.Itoa(limit.Hits))
	a.setHeader(prefix+"Remaining", strconv.Itoa(left))
	a.setHeader(prefix+"Reset", strconv.FormatInt(when, 10))
}

// computeCapacity is the most hits that the quota lets one rate counter through in a time.
func (q *Quota) computeCapacity(length float64) float64 {
	if q.ChangeAt <= 0 || q.ChangeAt >= length {
		return q.computeCapacityIn(Interval{0, length})
	}
	return q.computeCapacityIn(Interval{0, q.ChangeAt}) + q.computeCapacityIn(Interval{q.ChangeAt, length})
}

func (q *Quota) computeCapacityIn(span Interval) float64 {
	lower := math.Inf(1)
	for _, limit := range q.getLimits(span[0]) {
		windows := (span[1] - span[0]) / limit.Window
		if q.getCounter() == Leaky {
			windows++ // The bucket starts empty.
		} else {
			windows = math.Ceil(windows)
		}
		lower = min(lower, windows*float64(limit.Hits))
	}
	return lower
}
