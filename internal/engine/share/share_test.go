package share

import (
	"testing"
	"time"
)

// acquireAll acquires permits until the limiter denies one, and returns their number.
func acquireAll(l *Limiter, user string, capacity int, now time.Time) (taken int) {
	for ; l.held < capacity && l.Allows(user, capacity, now); taken++ {
		l.Acquire(user, now)
	}
	return taken
}

func TestHeavyUserLeavesPermitsForRecentUser(t *testing.T) {
	var l Limiter
	now := time.Unix(1000, 0)
	l.Acquire("bob", now)
	l.Release("bob")
	if got := acquireAll(&l, "ann", 40, now); got != 38 {
		t.Errorf("beside a user with one request at a time, the flood got %d of 40", got)
	}
	acquireAll(&l, "ann", 40, now.Add(demandWindow))
	if acquireAll(&l, "ann", 40, now.Add(2*demandWindow)); l.held != 40 {
		t.Errorf("alone, the flood got %d of 40", l.held)
	}
}

func TestTwoHeavyUsersConvergeOnEqualShares(t *testing.T) {
	var l Limiter
	now := time.Unix(1000, 0)
	acquireAll(&l, "ann", 40, now)
	l.Release("ann")
	l.Acquire("bob", now)
	for range 100 {
		l.Release("ann")
		acquireAll(&l, "ann", 40, now)
		acquireAll(&l, "bob", 40, now)
	}
	if ann, bob := l.users["ann"].held, l.users["bob"].held; ann != 20 || bob != 20 {
		t.Errorf("they hold %d and %d", ann, bob)
	}
}

func TestManyQuietUsersKeepNoMoreThanAQuarterIdle(t *testing.T) {
	var l Limiter
	now := time.Unix(1000, 0)
	for user := 'a'; user <= 'z'; user++ {
		l.Acquire(string(user), now)
		l.Release(string(user))
	}
	if got := acquireAll(&l, "ann", 16, now); got != 12 {
		t.Errorf("the flood got %d of 16", got)
	}
}
