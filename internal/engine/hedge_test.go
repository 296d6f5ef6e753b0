package engine

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

func withInspection(r *Request) { r.Inspected = true }

// pollHedge asks for a hedge of a sent request as the attempt loop does, until one starts or duration has passed.
// The health checks that become due meanwhile end with finding.
func (r *fixture) pollHedge(slow *Lease, duration time.Duration, finding outcome.Health) *Lease {
	_, delay := slow.HedgeDelays()
	for deadline := time.Now().Add(duration); delay > 0 && time.Now().Add(delay).Before(deadline); {
		time.Sleep(delay)
		r.runChecks(func(Check) outcome.CheckResult { return outcome.CheckResult{Health: finding} })
		var hedge *Lease
		if hedge, delay = slow.AcquireHedge(true); hedge != nil {
			return hedge
		}
	}
	return nil
}

var fastResponse = outcome.Outcome{Kind: outcome.Responded, Status: 200, Latency: 10 * time.Millisecond}

func TestSlowURLIsSentOnce(t *testing.T) {
	plain, gateway := func(*Request) {}, []exit.Exit{{Scheme: exit.HTTP, Host: "gateway.test", Port: 80, Rotating: true}}
	for name, test := range map[string]struct {
		exits       []exit.Exit
		warmupCount int
		change      func(*Request)
	}{
		"under inspect, as the first request": {newUnrelatedExits(10), 0, withInspection},
		"under inspect, on an untried exit":   {newUnrelatedExits(10), 3, withInspection},
		"plain, as the first request":         {newUnrelatedExits(10), 0, plain},
		"plain, on an untried exit":           {newUnrelatedExits(10), 3, plain},
		"plain, on an exit that has worked":   {newUnrelatedExits(10), 40, plain},
		"plain, on a new rotating gateway":    {gateway, 0, plain},
		"plain, on a rotating gateway":        {gateway, 40, plain},
	} {
		withFixture(t, test.exits, func(r *fixture) {
			r.responses["*"] = fastResponse
			r.sendRequests(test.warmupCount)
			for range 5 {
				slow, release := r.acquireLease(test.change)
				if hedge := r.pollHedge(slow, 19*time.Second, outcome.Up); hedge != nil {
					t.Errorf("%s: the request was hedged", name)
					hedge.Release(0, 0)
				}
				slow.Report(ok)
				release()
			}
		})
	}
}

func TestExitThatDeniesTheResponsivenessCheckIsNeitherHedgedNorEjected(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.runChecks(passCheck)
		slow, release := r.acquireLease()
		defer release()
		expectEqual(r, "hedge", r.pollHedge(slow, 15*time.Second, outcome.Denied), nil)
		expectEqual(r, "the exit's state", r.getExit(slow.ExitID()).State, api.ExitReachable)
	})
}

func TestSentRequestIsHedgedIfItsExitIgnoresACheck(t *testing.T) {
	withFixture(t, newUnrelatedExits(10), func(r *fixture) {
		r.responses["*"] = fastResponse
		r.sendRequests(3)
		for _, maxDelay := range []time.Duration{6 * time.Second, time.Second} {
			slow, release := r.acquireLease()
			hedge := r.pollHedge(slow, maxDelay, outcome.Undetermined)
			if hedge == nil {
				t.Fatalf("no hedge within %v", maxDelay)
			}
			hedge.Report(ok)
			hedge.Release(0, 0)
			slow.Report(outcome.Outcome{Kind: outcome.NoResponse, Sent: true})
			release()
		}
		for name, change := range map[string]func(*Request){"a POST": withPost, "a session's request": inSession("cart")} {
			slow, release := r.acquireLease(change)
			time.Sleep(5 * time.Second)
			hedge, _ := slow.AcquireHedge(true)
			expectEqual(r, name+" is hedged", hedge != nil, false)
			release()
		}
	})
}
