package ratelimit

import (
	"math/rand/v2"
	"testing"
	"time"
)

var tooManyRequests = Outcome{Result: Blocked, Status: 429, RetryAfter: time.Second}

// enforceRate makes the origin reject, without a ban, what exceeds a token bucket for each key.
func (f *fixture) enforceRate(rate, burst float64, block Outcome, getKey func(Exit) Key) {
	fullAt := map[Key]instant{}
	f.respond = func(x Exit, _ *Request) Outcome {
		next := max(fullAt[getKey(x)], f.now).Add(toInterval(rate))
		if next.Sub(f.now) > scaleDuration(toInterval(rate), burst) {
			return block
		}
		fullAt[getKey(x)] = next
		return served
	}
}

func TestRateWithoutBansIsFollowed(t *testing.T) {
	const exitCount, totalRate, seconds = 20, 40, 120
	for name, test := range map[string]struct {
		rate, burst float64
		block       Outcome
		getKey      func(Exit) Key
	}{
		"429 for the origin":         {totalRate, totalRate, tooManyRequests, func(Exit) Key { return 0 }},
		"429 for each address":       {totalRate / exitCount, 2, tooManyRequests, getAddress},
		"503 for each, with a burst": {totalRate / exitCount, 10, Outcome{Result: Blocked, Status: 503}, getAddress},
		"503 for each, without":      {totalRate / exitCount, 1, Outcome{Result: Blocked, Status: 503}, getAddress},
	} {
		f := newFixture(t, exitCount, nil)
		f.enforceRate(test.rate, test.burst, test.block, test.getKey)
		f.crawl(5*totalRate, seconds*time.Second)
		if f.servedCount < 0.75*totalRate*seconds || f.blockedCount > f.servedCount/15 {
			t.Errorf("%s: %d of %d allowed requests, with %d blocks", name, f.servedCount, totalRate*seconds, f.blockedCount)
		}
	}
}

func TestRandom429sDoNotSlowTheOriginForLong(t *testing.T) {
	f, rng := newFixture(t, 100, nil), rand.New(rand.NewPCG(1, 0))
	f.respond = func(Exit, *Request) Outcome {
		if rng.Float64() < 0.2 {
			return Outcome{Result: Blocked, Status: 429}
		}
		return served
	}
	f.crawl(20, time.Minute)
	f.delayedCount = 0
	if f.crawl(20, time.Minute); f.delayedCount > 120 {
		t.Errorf("%d of 1,200 requests were delayed, at a rate of %g", f.delayedCount, f.Rate(f.policy, f.now))
	}
}

func TestLongPauseOfOneRouteSparesTheOthers(t *testing.T) {
	f := newFixture(t, 3, nil)
	f.crawl(10, time.Second)
	for _, x := range f.exits {
		f.send(x, f.newRequest("/search", 0), Outcome{Result: Blocked, Status: 429, RetryAfter: time.Hour})
	}
	f.now = f.now.Add(5 * time.Second)
	f.checkDelayed(0, []string{"/search"}, []string{"/page"})
}

func TestConcurrencyLimitIsLearned(t *testing.T) {
	const limit, offered = 2, 4
	f := newFixture(t, 8, nil)
	r := f.newRequest("/page", 0)
	for round := range 50 {
		for _, x := range f.exits {
			var attempts []Attempt
			for len(attempts) < offered && f.getDelay(x, r).IsZero() {
				attempts = append(attempts, f.beginAttempt(x, r))
			}
			if round > 40 && len(attempts) != limit {
				t.Fatalf("round %d: %s has %d attempts open", round, x.ID, len(attempts))
			}
			f.now = f.now.Add(10 * time.Millisecond)
			for i := len(attempts) - 1; i >= 0; i-- {
				f.Report(&attempts[i], map[bool]Outcome{true: served, false: {Result: Blocked, Status: 503}}[i < limit], f.now)
				f.SetOpen(&attempts[i], false)
			}
		}
	}
	if view := f.getView(); view.Concurrent != limit || f.Diagnosis(f.now) != "exit_limited" {
		t.Errorf("got %+v", view)
	}
}
