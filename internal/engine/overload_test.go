package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// takeAllPermits takes all permits of a pool of one exit, until the returned function is called.
func (r *fixture) takeAllPermits() (release func()) {
	var releases []func()
	for range r.policy.MaxConcurrent {
		_, done := r.acquireLease()
		releases = append(releases, done)
	}
	return func() {
		for _, done := range releases {
			done()
		}
	}
}

func TestExcessOverARateIsRejectedAtOnceWithRetryAfter(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.responses["*"] = outcome.Outcome{Kind: outcome.Responded, Status: 200, Sent: true, Latency: 800 * time.Millisecond}
		r.sendRequest()
		var clients sync.WaitGroup
		var served, refused atomic.Int32
		for range 64 {
			c := r.newCall()
			clients.Go(func() {
				defer r.FinishCall(c)
				began := time.Now()
				l, err := r.Pick(r.t.Context(), c)
				if refusal, ok := errors.AsType[*Rejection](err); ok {
					refused.Add(1)
					expectEqual(r, "the wait for a refusal", time.Since(began), 0)
					expectBetween(r, "Retry-After", refusal.RetryAfter, time.Second, time.Minute)
					return
				}
				served.Add(1)
				expectBetween(r, "time left for the response", time.Until(c.Deadline), 800*time.Millisecond, r.policy.RequestTimeout)
				l.Release(0, 0)
			})
		}
		clients.Wait()
		expectBetween(r, "served", int(served.Load()), 34, 39)
		expectEqual(r, "refused", refused.Load(), 64-served.Load())
	}, "rate 2/s")
}

func TestTimeLostInTheQueueIsNoEvidence(t *testing.T) {
	for queued, expected := range map[time.Duration]outcome.Verdict{19 * time.Second: outcome.Neutral, time.Second: outcome.Failed} {
		withFixture(t, newUnrelatedExits(1), func(r *fixture) {
			r.warmUp()
			time.AfterFunc(queued, r.takeAllPermits())
			l, done := r.acquireLease()
			defer done()
			time.Sleep(time.Until(l.call.Deadline))
			expectEqual(r, fmt.Sprint("silence after a wait of ", queued), l.Report(outcome.Outcome{Kind: outcome.NoResponse, Sent: true}).Verdict, expected)
		})
	}
}

func TestNoHedgeIsSentWhileTheOriginAsksForAPause(t *testing.T) {
	withFixture(t, newUnrelatedExits(6), func(r *fixture) {
		r.warmUp()
		slow, done := r.acquireLease()
		defer done()
		r.responses["*"] = newThrottledOutcome(time.Minute)
		for r.getOrigin().Diagnosis != api.RateLimited {
			r.sendRequest()
		}
		time.Sleep(5 * time.Second)
		hedge, _ := slow.AcquireHedge(true)
		expectEqual(r, "hedge", hedge, nil)
	})
}

func TestPanicUnderTheLockReleasesIt(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.warmUp()
		for name, provoke := range map[string]func(){
			"pick": func() {
				_, _ = r.Pick(r.t.Context(), &Call{Request: Request{Origin: "other.test", Session: "no policy"}})
			},
			"explain": func() { r.ExplainRequest(Request{Origin: shop, Pool: "main"}) },
			"walk":    func() { visitAll(r.Engine, r.registry.Exits(), func(*registry.Exit, instant) { panic("in a walk") }) },
		} {
			func() {
				defer func() { expectEqual(r, name+" panics", recover() != nil, true) }()
				provoke()
			}()
			expectEqual(r, "the next request after "+name, r.sendRequest().next.Verdict, outcome.Good)
		}
		r.ForgetPairs("", "")
		r.withLock(func(instant) { r.removeOrigin("other.test") }) // Its call was never finished.
	})
}
