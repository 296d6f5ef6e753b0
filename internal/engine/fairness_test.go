package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"
)

// siteTime is how long the site takes in these tests.
const siteTime = 100 * time.Millisecond

// sendTimedRequest makes one request, and says whether it was served.
func (r *fixture) sendTimedRequest(ctx context.Context, request Request) bool {
	request.Target, request.Deadline = fmt.Sprint(time.Now().UnixNano()), time.Now().Add(request.Policy.RequestTimeout)
	c := &Call{Request: request}
	defer r.FinishCall(c)
	l, err := r.Pick(ctx, c)
	time.Sleep(siteTime)
	if err == nil {
		l.Report(ok)
		l.Release(0, 0)
	}
	return err == nil
}

// measureUnderFlood has 200 clients send flood in a loop, and gives the 95th percentile of 100 quiet
// requests, one after another, and how many of the flood's were served in a second meanwhile.
func (r *fixture) measureUnderFlood(quiet Request, flood func(client int) Request) (p95 time.Duration, floodRate float64) {
	ctx, stop := context.WithCancel(r.t.Context())
	var clients sync.WaitGroup
	served, began := make([]int, 200), time.Now()
	r.sendTimedRequest(ctx, quiet)
	for i := range served {
		request := flood(i)
		clients.Go(func() {
			for ctx.Err() == nil {
				if r.sendTimedRequest(ctx, request) {
					served[i]++
				}
			}
		})
	}
	took := make([]time.Duration, 100)
	for i := range took {
		time.Sleep(37 * time.Millisecond)
		sent := time.Now()
		expectEqual(r, "the quiet request is served", r.sendTimedRequest(ctx, quiet), true)
		took[i] = time.Since(sent)
	}
	stop()
	clients.Wait()
	for _, n := range served {
		floodRate += float64(n) / time.Since(began).Seconds()
	}
	slices.Sort(took)
	return took[94], floodRate
}

func byUser(user string) func(*Request) { return func(r *Request) { r.User = user } }

func TestOneUsersFloodDoesNotSlowAnother(t *testing.T) {
	for _, origins := range []int{1, 50} {
		withFixture(t, newUnrelatedExits(10), func(r *fixture) {
			r.warmUp()
			p95, floodRate := r.measureUnderFlood(r.newCall(byUser("bob")).Request, func(client int) Request {
				return r.newCall(byUser("ann"), withOrigin([]string{shop, fmt.Sprint(client%origins, ".test")}[min(client%origins, 1)])).Request
			})
			expectBetween(r, "bob's 95th percentile", p95, siteTime, siteTime*11/10)
			expectBetween(r, "what is left to ann of 400 a second", floodRate, 340, 400)
		})
	}
}

func TestUsersTakeTurnsAtARateLimitedOrigin(t *testing.T) {
	for _, session := range []string{"", "cart"} {
		withFixture(t, newUnrelatedExits(10), func(r *fixture) {
			p95, floodRate := r.measureUnderFlood(r.newCall(byUser("bob"), inSession(session)).Request, func(int) Request { return r.newCall(byUser("ann")).Request })
			expectBetween(r, "bob's 95th percentile", p95, siteTime, siteTime+time.Second)
			expectBetween(r, "ann's part of 2 a second", floodRate, 0.9, 1.1)
		}, "rate 2/s")
	}
}

func TestOneHandlersRateBindsOnlyItsOwnTraffic(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.warmUp()
		paced := r.newCall(func(c *Request) { c.Handler, c.Policy = "paced", newPolicy(t, "rate 2/s") }).Request
		p95, floodRate := r.measureUnderFlood(r.newCall().Request, func(int) Request { return paced })
		expectEqual(r, "the other handler's 95th percentile", p95, siteTime)
		expectBetween(r, "the paced handler's rate", floodRate, 1.9, 2.1)
	})
}
