package engine

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

var seeds = flag.Int("seeds", 12, "how many random runs the invariants are checked in")

// TestInvariantsHoldUnderRandomTraffic mixes every kind of call, outcome and
// operator's action, and checks each lease as it is granted.
func TestInvariantsHoldUnderRandomTraffic(t *testing.T) {
	for seed := range uint64(*seeds) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			settings := [][]string{
				{}, {"max_concurrent 1", "retry_budget 3"}, {"failure_threshold 1", "ban_scope exit", "cooldown 1s", "quarantine 2s"},
				{"max_session_requests 3", "sticky_by_host on", "min_hold 0s", "exit_rate 20/s"},
			}[seed%4]
			exits := newRangedExits(3, 4)
			for i := range exits {
				exits[i].Country = []string{"de", "fr"}[i%2]
			}
			r := newFixture(t, Limits{Origins: 4, Pairs: 30, Sessions: 4, Slots: 3, Queue: 6}, exits, settings...)
			r.SetPinStore(acceptingPinStore{})
			gateways := []exit.Gateway{
				{Template: exit.Exit{Host: "a.test", User: "{id}-{country}"}, Identities: 2, Lifetime: 3 * time.Second},
				{Template: exit.Exit{Host: "b.test", Port: 1}, LastPort: 3},
				{Template: exit.Exit{Host: "c.test", Rotating: true}},
			}
			configure := func(n int) {
				r.SetPools([]Pool{
					{Name: "main", Fallback: "spare", Policy: r.policy, Listed: true, Gateways: gateways[1:max(1, n-1)], Budgets: usage.Budgets{Day: seed % 3 * 1500}},
					{Name: "spare", Policy: r.policy, Gateways: gateways[:n], Budgets: usage.Budgets{Day: seed % 2 * 1000}},
				})
			}
			configure(3)
			var clients sync.WaitGroup
			for i := range 1500 {
				own := rand.New(rand.NewPCG(seed, uint64(i)))
				c := r.newCall(newRandomRequest(own))
				clients.Go(func() { r.runRandomCall(c, own) })
				time.Sleep(time.Duration(rng.IntN(40_000_000)))
				if i%10 == 0 {
					r.applyRandomControl(rng, exits, configure)
					checkCounts(t, r.Engine)
				}
				if t.Failed() {
					break
				}
			}
			clients.Wait()
			checkQuiescent(t, r.Engine)
			if t.Failed() {
				t.Logf("seed %d", seed)
			}
		})
	}
}

type acceptingPinStore struct{}

func (acceptingPinStore) CommitPin(_ context.Context, pin SessionRecord) SessionRecord { return pin }

func newRandomRequest(rng *rand.Rand) func(*Request) {
	return func(r *Request) {
		r.Origin, r.Target = fmt.Sprint(rng.IntN(1+rng.IntN(6)), ".test"), fmt.Sprint(rng.IntN(20))
		r.Replayable, r.Tunnel, r.Country = rng.IntN(5) > 0, rng.IntN(4) == 0, []string{"", "", "", "de"}[rng.IntN(4)]
		switch name := fmt.Sprint(rng.IntN(6)); rng.IntN(5) {
		case 0:
			r.Session = name
		case 1:
			r.Slot = name
		}
	}
}

func newRandomOutcome(rng *rand.Rand) outcome.Outcome {
	if rng.IntN(3) > 0 {
		return ok
	}
	return []outcome.Outcome{
		forbidden, forbidden, broken, dead, newThrottledOutcome(time.Second), {Kind: outcome.Tunneled}, {}, {Kind: outcome.Reset, Sent: true}, {Kind: outcome.NoResponse},
		{Kind: outcome.TargetRefused}, {Kind: outcome.ExitDenied}, {Kind: outcome.ExitBusy}, {Kind: outcome.Responded, Status: 404},
	}[rng.IntN(13)]
}

func (r *fixture) runRandomCall(c *Call, rng *rand.Rand) {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Duration(rng.IntN(3e9)))
	defer cancel()
	var lateLease *Lease
	defer func() {
		if r.FinishCall(c); lateLease != nil {
			lateLease.Report(newRandomOutcome(rng))
			lateLease.Release(1, 1)
		}
	}()
	for retry := true; retry; {
		l, err := r.Pick(ctx, c)
		if err != nil {
			return
		}
		r.checkLease(l)
		time.Sleep(time.Duration(rng.IntN(200_000_000)))
		if lateLease == nil && rng.IntN(10) == 0 {
			if lateLease, _ = l.AcquireHedge(false); lateLease != nil {
				r.checkLease(lateLease)
			}
		}
		outcome := newRandomOutcome(rng)
		retry = l.Report(outcome).Retry
		// Only the first report and the first release count.
		l.Report(forbidden)
		l.Release(1, 1)
		l.SetIdle(false)
		l.Release(1, 1)
	}
}

// checkLease checks the admission rules for a lease that has just been granted.
func (r *fixture) checkLease(l *Lease) {
	r.lock()
	defer r.unlock()
	x, c := l.pair.Exit, l.call
	if l.pin != nil || !x.InPool() {
		return
	}
	if country := x.Country; c.Country != "" && country != c.Country {
		r.t.Errorf("%s is not in %s", x.ID(), c.Country)
	}
	r.leases = append(slices.DeleteFunc(r.leases, func(other *Lease) bool { return other.idle }), l)
	carried := 0
	for _, other := range r.leases {
		if other.pair.Exit == x {
			carried++
		}
	}
	if carried > x.MaxPermits() {
		r.t.Errorf("%s was given attempt %d of %d", x.ID(), carried, x.MaxPermits())
	}
	if l.wasEjected && !slices.Contains([]api.PickReason{api.PickPanic, api.PickCanary, api.PickEarlyProbe, api.PickOutageProbe, api.PickFallback}, l.reason) {
		r.t.Errorf("%s was picked while it is ejected, as %v", x.ID(), l.reason)
	}
}

func (r *fixture) applyRandomControl(rng *rand.Rand, exits []exit.Exit, configure func(gateways int)) {
	id, origin, session := exits[rng.IntN(len(exits))].ID(), fmt.Sprint(rng.IntN(3), ".test"), api.SessionKey{Name: fmt.Sprint(rng.IntN(6))}
	// Errors are for names that do not exist just now, which is part of the test.
	switch rng.IntN(14) {
	case 0:
		r.SetExits("main", exits[rng.IntN(4):])
	case 1:
		configure(rng.IntN(4))
	case 2:
		_, _ = r.SetDisabled(id, rng.IntN(3) == 0)
	case 3:
		_, _ = r.ReleaseExit(id)
	case 4:
		_, _ = r.ReleaseOrigin(origin)
	case 5:
		r.ForgetPairs(origin, "")
	case 6:
		_ = r.RepinSession(session)
	case 7:
		_ = r.DeleteSession(session)
	case 8:
		r.MergeRecords(r.DrainChanges())
	case 9, 10:
		_, _ = r.ReportFeedback(Feedback{Request: r.newCall(newRandomRequest(rng)).Request, Status: []int{200, 403, 429}[rng.IntN(3)]})
	case 11:
		r.ExplainRequest(r.newCall(newRandomRequest(rng)).Request)
		r.Status()
	default:
		r.runChecks(func(Check) outcome.CheckResult {
			return outcome.CheckResult{Health: []outcome.Health{outcome.Up, outcome.Up, outcome.Up, outcome.Unreachable}[rng.IntN(4)]}
		})
	}
}

// TestDismissalRestoresTheRecord gives pairs random histories, and then a URL that fails everywhere.
func TestDismissalRestoresTheRecord(t *testing.T) {
	for seed := range uint64(30) {
		withFixture(t, newUnrelatedExits(6), func(r *fixture) {
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 40 {
				clear(r.responses)
				r.setOutcome(forbidden, r.ids[rng.IntN(3)])
				r.sendRequest()
				time.Sleep(time.Duration(rng.IntN(20)) * time.Second)
			}
			clear(r.responses)
			r.sendRequests(3)
			before := map[exit.ID]api.Cell{}
			for _, id := range r.ids {
				before[id] = r.getCell(id)
			}
			r.refused = []string{"/private"}
			for _, id := range r.sendRequest(withPath("/private")).exits {
				expectEqual(r, fmt.Sprint("the record, with seed ", seed), r.getCell(id), before[id])
			}
		})
	}
}
