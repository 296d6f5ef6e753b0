package ratelimit

import (
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
)

// announce returns a response that leaves remaining of limit until an hour after startTime.
func (f *fixture) announce(remaining, limit int, resource Key) Outcome {
	reset := startTime.Add(time.Hour).Sub(f.now)
	return Outcome{Result: Served, Status: 200, Announcement: outcome.Announcement{Made: true, Remaining: remaining, Limit: limit, Reset: reset, Resource: resource}}
}

// checkDelayed fails unless exactly the requests in delayed have to wait through the first exit.
func (f *fixture) checkDelayed(credential Key, delayed, sent []string) {
	f.t.Helper()
	for i, target := range append(delayed, sent...) {
		if d := f.getDelay(f.exits[0], f.newRequest(target, credential)); d.IsZero() == (i < len(delayed)) || !d.IsZero() && !d.PerRequest {
			f.t.Errorf("%s with credential %d: got delay %+v", target, credential, d)
		}
	}
}

func TestSpentRouteDelaysNoOtherRoute(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.send(f.exits[0], f.newRequest("/items/1", 0), f.announce(4900, 5000, 0))
	f.send(f.exits[0], f.newRequest("/api/about", 0), Outcome{Result: Served, Status: 200, HasHeaders: true})
	f.send(f.exits[0], f.newRequest("/search?q=a", 0), f.announce(0, 30, 0))
	f.send(f.exits[0], f.newRequest("/api/users/7/login", 0), f.announce(0, 5, 0))
	f.checkDelayed(0, []string{"/search?q=b", "/api/users/8/login"}, []string{"/items/2", "/api/about", "/", "/unseen", "/api/users/7"})
	f.now = f.now.Add(time.Hour)
	f.checkDelayed(0, nil, []string{"/search"})
}

func TestSpentCredentialDelaysNoOther(t *testing.T) {
	f := newFixture(t, 1, nil)
	spent := f.announce(0, 60, 0)
	spent.Result, spent.Status, spent.RetryAfter = Blocked, 429, time.Hour
	if explanation := f.send(f.exits[0], f.newRequest("/items", 1), spent); explanation != (Explanation{Cause: Announced, Probability: 1}) {
		t.Errorf("got %+v", explanation)
	}
	f.checkDelayed(1, []string{"/items"}, nil)
	f.checkDelayed(2, nil, []string{"/items"})
	f.checkDelayed(0, nil, []string{"/items"})
}

func TestNamedResourceJoinsItsRoutes(t *testing.T) {
	const core, search = 1, 2
	f := newFixture(t, 1, nil)
	f.send(f.exits[0], f.newRequest("/users/1", 0), f.announce(1, 60, core))
	f.send(f.exits[0], f.newRequest("/search/code", 0), f.announce(9, 10, search))
	f.send(f.exits[0], f.newRequest("/repos/1", 0), f.announce(0, 60, core))
	f.checkDelayed(0, []string{"/users/2", "/repos/2"}, []string{"/search/code", "/unseen"})
}

func TestPartitionHashNameEachAddressStillLimitsAll(t *testing.T) {
	f := newFixture(t, 3, nil)
	for remaining := 1; remaining >= 0; remaining-- {
		for _, x := range f.exits {
			f.send(x, f.newRequest("/items", 0), f.announce(remaining, 2, x.Keys[addressLevel]))
		}
	}
	f.checkDelayed(0, []string{"/items"}, nil)
}

func TestRoutesThatContinueOneCountShareABucket(t *testing.T) {
	f := newFixture(t, 1, nil)
	for i, name := range []string{"ant", "bee", "cat", "dog", "elk", "fox"} {
		f.send(f.exits[0], f.newRequest("/wiki/"+name, 0), f.announce(5-i, 6, 0))
	}
	// Another section may be in the bucket too, so it would wait a short while, but is never rejected.
	f.checkDelayed(0, []string{"/wiki/fox", "/wiki/gnu"}, []string{"/about"})
}

func TestTunnelsAreDelayedOnlyWhileReportsAgreeOnOneLimit(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.send(f.exits[0], f.newRequest("", 0), f.announce(0, 30, 0))
	f.checkDelayed(0, []string{""}, []string{"/"})
	f.send(f.exits[0], f.newRequest("", 0), f.announce(0, 5, 0))
	f.checkDelayed(0, nil, []string{""})
}

func TestCachedResponseChangesNoBucket(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.send(f.exits[0], f.newRequest("/items", 0), f.announce(0, 60, 0))
	f.send(f.exits[0], f.newRequest("/items", 0), Outcome{Result: Served, Status: 200, Announcement: outcome.Announcement{IsCached: true}})
	f.checkDelayed(0, []string{"/items"}, nil)
}

func TestWholeAnnouncedQuotaCanBeUsedAtOnce(t *testing.T) {
	const limit = 50
	f := newFixture(t, 1, nil)
	r := f.newRequest("/items", 0)
	f.send(f.exits[0], r, f.announce(limit-1, limit, 0))
	for i := 1; i <= limit; i++ {
		if d := f.getDelay(f.exits[0], r); d.IsZero() != (i < limit) {
			t.Fatalf("request %d of %d: got delay %+v", i+1, limit, d)
		}
		f.beginAttempt(f.exits[0], r)
	}
}

func TestScopeOfAnAnnouncedQuotaIsInferred(t *testing.T) {
	const exitCount, limit = 12, 40
	for scope, getKey := range map[api.LimitScope]func(Exit) Key{
		api.ByAddress: getAddress, api.ByRange: func(x Exit) Key { return x.Keys[rangeLevel] }, api.ByAccount: func(Exit) Key { return 0 },
	} {
		f, used := newFixture(t, exitCount, nil), map[Key]int{}
		for i := range f.exits {
			f.exits[i].Keys[rangeLevel] = HashName(fmt.Sprint(i % 3))
		}
		f.respond = func(x Exit, _ *Request) Outcome {
			if used[getKey(x)]++; used[getKey(x)] > limit {
				return forbidden
			}
			return f.announce(limit-used[getKey(x)], limit, 0)
		}
		f.crawl(50, 20*time.Second)
		if view := f.getView(); view.Scope != scope || f.blockedCount > 0 || f.servedCount != limit*len(used) {
			t.Errorf("by %s: %d served, %d blocked, view %q", scope, f.servedCount, f.blockedCount, view.Text)
		}
	}
}

func TestAnnouncementsOfManyCredentialsExpire(t *testing.T) {
	f := newFixture(t, 1, nil)
	for i := range 20_000 {
		f.now = f.now.Add(time.Second)
		announcement := outcome.Announcement{Made: true, Remaining: 5, Limit: 10, Reset: time.Minute}
		f.send(f.exits[0], f.newRequest(fmt.Sprintf("/%c%c%c", 'a'+i%26, 'a'+i/26%26, 'a'+i/676), Key(i)), Outcome{Result: Served, Status: 200, Announcement: announcement})
	}
	if n := f.announced; len(n.buckets) > 1024 || len(n.routes) > maxRouteCount+3 {
		t.Errorf("%d buckets and %d routes are kept", len(n.buckets), len(n.routes))
	}
}
