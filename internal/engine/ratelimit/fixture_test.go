package ratelimit

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

var startTime = outcome.At(time.Date(2030, 1, 1, 0, 0, 7, 0, time.UTC))

var served, forbidden = Outcome{Result: Served, Status: 200}, Outcome{Result: Blocked, Status: 403}

// A fixture sends requests one at a time through a limiter, round-robin, in virtual time.
type fixture struct {
	*Limiter
	t     testing.TB
	now   instant
	exits []Exit
	// respond is the origin.
	respond func(x Exit, r *Request) Outcome
	// ejectedUntil stands in for the balancer's cooldown.
	ejectedUntil map[Key]instant
	// No exit can send before retryAt. lastServedAt is the time of the last success.
	retryAt, lastServedAt instant

	servedCount, blockedCount, delayedCount int
}

func newFixture(t testing.TB, exitCount int, configure func(*policy.Policy)) *fixture {
	f := &fixture{Limiter: &Limiter{}, t: t, now: startTime, ejectedUntil: map[Key]instant{}}
	pol := *policy.Default()
	if configure != nil {
		configure(&pol)
	}
	f.Configure(&pol, 1)
	f.respond = func(Exit, *Request) Outcome { return served }
	for i := range exitCount {
		name := fmt.Sprint("exit", i)
		f.exits = append(f.exits, Exit{ID: exit.ID(name), Keys: [levelCount]Key{HashName(name)}})
	}
	return f
}

func (f *fixture) newRequest(target string, credential Key) *Request {
	return &Request{Policy: f.policy, Target: target, Credential: credential, Deadline: f.now.Add(30 * time.Second)}
}

// getDelay returns the delay of a request through one exit, with that of the origin.
func (f *fixture) getDelay(x Exit, r *Request) Delay {
	return cmp.Or(f.OriginDelay(r, f.now), f.ExitDelay(&x, r, f.now))
}

func (f *fixture) beginAttempt(x Exit, r *Request) (attempt Attempt) {
	f.Begin(&attempt, &x, r, f.now)
	return attempt
}

// send makes one attempt that takes a millisecond, whatever the limiter says.
func (f *fixture) send(x Exit, r *Request, out Outcome) Explanation {
	attempt := f.beginAttempt(x, r)
	f.now = f.now.Add(time.Millisecond)
	defer f.SetOpen(&attempt, false)
	return f.Report(&attempt, out, f.now)
}

// pickIndex returns the index of the canary if it is due, or else of the least recently used exit that may send, or -1.
func (f *fixture) pickIndex(r *Request) int {
	if canary := f.Canary(f.now); canary.Due {
		if i := slices.IndexFunc(f.exits, func(x Exit) bool { return x.ID == canary.Exit }); f.getDelay(f.exits[i], r).IsZero() {
			return i
		}
	}
	retryAt := f.now.Add(params.pollInterval)
	for i, x := range f.exits {
		until := max(f.ejectedUntil[x.Keys[addressLevel]], f.getDelay(x, r).Until)
		if until <= f.now && f.getDelay(x, r).IsZero() {
			return i
		}
		retryAt = min(retryAt, until)
	}
	f.retryAt = retryAt
	return -1
}

// crawl offers requests at a rate for a duration. One that cannot start at once is counted as delayed, and dropped.
func (f *fixture) crawl(rate float64, duration time.Duration) {
	for arrival, end := f.now, f.now.Add(duration); arrival < end; arrival = arrival.Add(toInterval(rate)) {
		f.now = max(f.now, arrival)
		f.RecordArrival(f.now)
		r := f.newRequest("/page", 0)
		i := -1
		if f.now >= f.retryAt {
			i = f.pickIndex(r)
		}
		if i < 0 {
			f.delayedCount++
			f.MarkSaturated(f.now)
			continue
		}
		x := f.exits[i]
		f.exits = append(slices.Delete(f.exits, i, i+1), x)
		out := f.respond(x, r)
		if explanation := f.send(x, r, out); out.Result != Blocked {
			f.servedCount, f.lastServedAt = f.servedCount+1, f.now
		} else if f.blockedCount++; explanation.Cause == None && f.isBlockedAlone(x) {
			f.ejectedUntil[x.Keys[addressLevel]] = f.now.Add(30 * time.Second)
		}
	}
}

// isBlockedAlone reports whether an exit was blocked repeatedly, for over a second, while others were served.
func (f *fixture) isBlockedAlone(x Exit) bool {
	m := &f.addresses[x.Keys[addressLevel]].meter
	return m.blockCount > 1 && f.lastServedAt > m.firstBlockAt.Add(time.Second)
}

func (f *fixture) getView() api.Limit {
	return f.View("shop.test", f.exits, f.now)
}

// A siteCounter is an origin's count of one key. It is written apart from the posterior's counters, to check them.
type siteCounter struct {
	kind   counterKind
	limit  int
	window time.Duration

	hits                 []instant
	windowStart          instant
	count, previousCount int
	level                float64
	bannedUntil          instant
}

var counterKinds = map[string]counterKind{
	"sliding": slidingWindow, "fixed": fixedWindow, "first request": firstRequestWindow, "weighted": weightedWindows, "leaky": leakyBucket,
}

// addHit counts a request, and reports whether it is within the limit.
func (c *siteCounter) addHit(now instant) bool {
	switch age := now.Sub(c.windowStart); {
	case c.kind == slidingWindow:
		c.hits = append(slices.DeleteFunc(c.hits, func(at instant) bool { return now.Sub(at) >= c.window }), now)
		return len(c.hits) <= c.limit
	case c.kind == leakyBucket:
		c.level, c.windowStart = max(0, c.level-float64(c.limit)*float64(age)/float64(c.window))+1, now
		return c.level <= float64(c.limit)
	case age < c.window:
	case c.kind == fixedWindow:
		c.windowStart, c.count = now-now%instant(c.window), 0
	case c.kind == weightedWindows && age < 2*c.window:
		c.windowStart, c.previousCount, c.count = c.windowStart.Add(c.window), c.count, 0
	default:
		c.windowStart, c.previousCount, c.count = now, 0, 0
	}
	c.count++
	return c.count+int(time.Duration(c.previousCount)*(c.window-now.Sub(c.windowStart))/c.window) <= c.limit
}

// enforceQuota makes the origin ban each key that exceeds a counter like model, and returns the keys that it ever bans.
func (f *fixture) enforceQuota(model siteCounter, banLength time.Duration, getKey func(Exit) Key) (banned map[Key]bool) {
	counters, banned := map[Key]*siteCounter{}, map[Key]bool{}
	f.respond = func(x Exit, _ *Request) Outcome {
		key := getKey(x)
		if counters[key] == nil {
			counter := model
			counters[key] = &counter
		}
		c := counters[key]
		if c.bannedUntil <= f.now && !c.addHit(f.now) {
			c.bannedUntil, banned[key] = f.now.Add(banLength), true
		}
		if c.bannedUntil > f.now {
			return forbidden
		}
		return served
	}
	return banned
}

func getAddress(x Exit) Key { return x.Keys[addressLevel] }
