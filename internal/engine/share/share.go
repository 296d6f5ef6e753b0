// Package share divides a pool's concurrency permits fairly between users. Fair queueing alone is not
// enough: a user who holds every permit makes all others wait for one.
package share

import "time"

const (
	// demandWindow is the minimum time for which a user's peak demand is remembered.
	demandWindow = 10 * time.Second
	// At most capacity/reserveDivisor permits are reserved for users who are idle at the moment.
	reserveDivisor = 4
)

// Limiter counts the permits that each user holds. The zero value is ready to use.
type Limiter struct {
	users map[string]*userState
	held  int
	// windowStart is the start of the current demand window.
	windowStart time.Time
}

type userState struct {
	// peak is the maximum of held in the current window, and previousPeak in the one before.
	held, peak, previousPeak int
}

// estimateDemand is one above the recent peak, since arrivals come in bursts.
func (h *userState) estimateDemand() int { return max(h.peak, h.previousPeak) + 1 }

// Acquire counts a permit as held by user.
func (l *Limiter) Acquire(user string, now time.Time) {
	l.rotateWindow(now)
	h := l.users[user]
	if h == nil {
		h = new(userState)
		l.users[user] = h
	}
	l.held++
	h.held++
	h.peak = max(h.peak, h.held)
}

// Release undoes one Acquire.
func (l *Limiter) Release(user string) {
	l.held--
	l.users[user].held--
}

func (l *Limiter) rotateWindow(now time.Time) {
	if l.users == nil {
		l.users = map[string]*userState{}
	}
	if now.Sub(l.windowStart) < demandWindow {
		return
	}
	for user, h := range l.users {
		if h.peak == 0 {
			delete(l.users, user)
		}
		h.previousPeak, h.peak = h.peak, h.held
	}
	l.windowStart = now
}

// Allows reports whether user may acquire one more of capacity permits. Below an equal share that is
// always so. Above it, the other users' recent demand is reserved.
func (l *Limiter) Allows(user string, capacity int, now time.Time) bool {
	l.rotateWindow(now)
	own := l.users[user]
	if own == nil || len(l.users) == 1 {
		return true
	}
	fairShare := max(capacity/len(l.users), 1)
	if own.held < fairShare {
		return true
	}
	unmet := 0
	for _, other := range l.users {
		unmet += max(min(other.estimateDemand(), fairShare)-other.held, 0)
	}
	reserve := min(unmet, max(capacity/reserveDivisor, 1))
	return reserve == 0 || capacity-l.held > reserve
}
