package ratelimit

import (
	"slices"
	"time"
)

// The levels at which an origin may count requests, narrowest first. Only an announced limit can have accountLevel.
const (
	addressLevel = iota
	prefixLevel
	rangeLevel
	accountLevel
	levelCount = accountLevel
)

// A meter holds the requests that the origin may count under one key.
type meter struct {
	key         Key
	level       int
	log         requestLog
	inFlight    int
	lastStartAt instant
	// servedAt is the start of the latest request known to have been served, and recoveredAt that of the first after a ban.
	servedAt, recoveredAt instant
	// members holds some addresses that were served. blockedMember has had persistent blocks since the last success.
	members       [4]*address
	blockedMember *address
	blockRun
}

// A blockRun is a meter's blocks since its last success.
type blockRun struct {
	// blockCount leaves out the blocks that the URL may explain.
	blockCount int
	// firstBlockAt is the start of the first blocked attempt, and lastBlockAt the end of the last.
	firstBlockAt, lastBlockAt instant
	status                    int
	retryAfter                time.Duration
	// isPersistent is set once the blocks are too many to be random, and isBanned once a quota explains them.
	isPersistent, isBanned bool
	// isInWave is set if the run began just after those of several other addresses.
	isInWave bool
}

func (m *meter) isWorking() bool { return m.servedAt != 0 && m.blockCount == 0 }

// isIdle reports whether the outcome of a blocked meter's last attempt is in, or overdue.
func (m *meter) isIdle(now instant) bool {
	return m.inFlight == 0 && (m.blockCount == 0 || m.lastStartAt <= m.lastBlockAt || now.Sub(m.lastStartAt) > time.Second)
}

// An address is one egress address on this origin.
type address struct {
	meter
	// meters holds its own meter and those of its known networks, narrowest first.
	meters []*meter
	// exit is the last to have used it.
	exit                  Exit
	openCount             int
	nextTurn, pausedUntil instant
	// sequence is the origin's request count at its last use.
	sequence int
	// Since its last success it has had hitCount 429s, of which throttleCount paused it, and repeatCount unvaried responses.
	hitCount, throttleCount, repeatCount int
	// skippedUntil keeps it from being the canary. So does isUnreliable, which is set if its last success was not expected.
	skippedUntil instant
	isUnreliable bool
	blocks       blockHistory
}

// getMeter returns the meter at a level, or nil. a may be nil.
func (a *address) getMeter(level int) *meter {
	for i := 0; a != nil && i < len(a.meters); i++ {
		if a.meters[i].level == level {
			return a.meters[i]
		}
	}
	return nil
}

func (a *address) removeRequest(startedAt instant) (isRemoved bool) {
	for _, m := range a.meters[1:] {
		m.log.remove(startedAt)
	}
	return a.log.remove(startedAt)
}

// A meterTable holds the addresses and networks that have been used on an origin.
type meterTable struct {
	addresses map[Key]*address
	networks  map[Key]*meter
	// servedCounts counts the meters at each level that have been served.
	servedCounts [levelCount]int
	sweepSize    int
	// inherited is what any meter may have sent before a restart.
	inherited requestLog
}

// newAddress returns an address that is linked to the networks known so far, without storing it.
func (t *meterTable) newAddress(x *Exit) *address {
	a := &address{exit: *x, meter: meter{key: x.Keys[addressLevel], log: slices.Clone(t.inherited)}}
	a.meters = append(make([]*meter, 0, levelCount), &a.meter)
	for level := prefixLevel; level < levelCount; level++ {
		if key := x.Keys[level]; t.networks[key] != nil {
			a.meters = append(a.meters, t.networks[key])
		} else if key != 0 {
			a.meters = append(a.meters, &meter{key: key, level: level, log: slices.Clone(t.inherited)})
		}
	}
	return a
}

// ensureAddress returns an exit's address, which is nil for a rotating gateway.
func (l *Limiter) ensureAddress(x *Exit, now instant) *address {
	a := l.addresses[x.Keys[addressLevel]]
	if a != nil {
		a.exit = *x
	} else if x.Keys[addressLevel] != 0 {
		if len(l.addresses) >= l.sweepSize {
			l.Sweep(now)
		}
		a = l.newAddress(x)
		l.addAddress(a)
	}
	return a
}

func (t *meterTable) addAddress(a *address) {
	t.addresses[a.key] = a
	for _, m := range a.meters[1:] {
		t.networks[m.key] = m
	}
}

// Sweep forgets idle addresses and expired announcements. It also runs whenever the number of addresses has doubled.
func (l *Limiter) Sweep(now instant) {
	// In a small pool even old counts can matter, and cost little.
	const minSweepSize, minIdleTime = 64, 10 * time.Minute
	l.announced.sweep(now)
	idleSince := now.Add(-max(minIdleTime, 2*l.getLongestWindow()))
	isInUse := func(m *meter) bool { return m.inFlight > 0 || m.lastStartAt >= idleSince || m.isBanned }
	// The maps are rebuilt, since a map never shrinks.
	previous := l.meterTable
	l.addresses, l.networks = map[Key]*address{}, map[Key]*meter{}
	for key, m := range previous.networks {
		if isInUse(m) {
			l.networks[key] = m
		}
	}
	for _, a := range previous.addresses {
		if len(previous.addresses) < minSweepSize || isInUse(&a.meter) || a.openCount > 0 || a.pausedUntil > now || a == l.canary.address {
			l.addAddress(a)
		}
	}
	l.sweepSize = max(minSweepSize, 2*len(l.addresses))
}

// countWorkingMeters returns about how many meters at a level can take traffic.
func (l *Limiter) countWorkingMeters(level int) float64 {
	return float64(max(min(l.servedCounts[level], len(l.addresses))-len(l.bans.meters), 1))
}

// getLongestWindow returns the longest window of a set or learned quota, or 0.
func (l *Limiter) getLongestWindow() time.Duration {
	if set := l.policy.ExitQuota.Set; len(set) > 0 {
		return set[len(set)-1].Window
	} else if l.quota != nil {
		return time.Duration(l.quota.lookback) * l.quota.followerInterval
	}
	return 0
}
