package registry

import (
	"slices"

	"github.com/exitvane/exitvane/internal/api"
)

// outageDetector distinguishes an outage of the local network from faults of exits.
type outageDetector struct {
	// failed holds the previously working exits that have failed since startedAt, with no success on any exit.
	failed    []*Exit
	startedAt instant
	isDown    bool
	// reached has the start times of attempts: a response that was in flight is no evidence about the time since.
	reached lastEvent
}

// lastEvent holds the time of the last event, and of the last one on a different exit.
type lastEvent struct {
	exit       *Exit
	at, before instant
}

func (l *lastEvent) recordEvent(x *Exit, at instant) {
	if l.exit != x {
		l.before = l.at
	}
	l.exit, l.at = x, at
}

func (l *lastEvent) lastExcluding(x *Exit) instant {
	if l.exit == x {
		return l.before
	}
	return l.at
}

// An outage takes this many consecutive exit failures, and this many for each exit that is still usable.
const minOutageFailures, minFailuresPerSurvivor = 5, 4

// recordFailure counts an exit's failure, and reports whether the local network seems to be down.
func (d *outageDetector) recordFailure(x *Exit, now instant) bool {
	if !x.HasResponded && !x.isReachable {
		return d.isDown
	}
	if len(d.failed) == 0 {
		d.startedAt = now
	}
	d.failed = append(d.failed, x)
	// x still counts as usable. If it is the last of its pool, two failures suffice.
	usableCount := x.Pool().AllExits.UsableCount
	if !d.isDown && len(d.failed) > 1 && (usableCount <= 1 || len(d.failed) >= max(minOutageFailures, minFailuresPerSurvivor*usableCount)) {
		d.isDown = true
		const reason = "nearly all exits failed at once: the fault may be in this machine's network, or at the provider"
		x.registry.env.RaiseEvent(api.Event{Kind: api.NetworkDown, Reason: reason}, now)
	}
	return d.isDown
}

// recordSuccess counts a success. If that ends an outage, the exits that failed in it are
// restored immediately: a dead one costs only a failed dial.
func (d *outageDetector) recordSuccess(x *Exit, began, now instant) {
	d.reached.recordEvent(x, began)
	for i := 0; !x.wasReached && i < len(x.subsets); i++ {
		x.subsets[i].Reached = append(x.subsets[i].Reached, x)
	}
	x.wasReached = true
	if g := x.gateway; g != nil {
		g.reachedAt, g.failureCount = max(g.reachedAt, began), 0
	}
	if len(d.failed) == 0 || began < d.startedAt {
		return
	}
	// The success of an exit that failed with the others shows that their common cause has ended.
	isWidespread, hadFailed := len(d.failed) >= minOutageFailures, slices.Contains(d.failed, x)
	if hadFailed && (d.isDown || isWidespread) || d.isDown && isWidespread {
		for _, other := range d.failed {
			if !other.IsBanned() && other != x {
				other.ejectionCount = 0
				other.clearEjection("", now)
			}
		}
	}
	if d.isDown {
		x.registry.env.RaiseEvent(api.Event{Kind: api.NetworkUp, Exit: x.id, Reason: "exits can be reached again"}, now)
	}
	d.failed, d.isDown = nil, false
}
