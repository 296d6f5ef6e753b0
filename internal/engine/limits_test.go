package engine

import (
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// noCanary gives every exit the same turns.
const noCanary = "exit_quota off"

func TestCanaryGetsSlightlyMoreThanAnEqualShare(t *testing.T) {
	withFixture(t, newUnrelatedExits(9), func(r *fixture) {
		hits := slices.Sorted(maps.Values(r.sendRequests(1000)))
		expectBetween(r, "the smallest share", hits[0], 106, 112)
		expectBetween(r, "the second largest", hits[7], 106, 112)
		expectBetween(r, "the canary's", hits[8], 116, 135)
	})
}

func TestAQuotaThatIsSetBindsRequestsAndSessions(t *testing.T) {
	for name, c := range map[string]struct {
		as   func(*Request)
		free int
	}{"requests": {func(*Request) {}, 6}, "a session": {cart, 3}} {
		withFixture(t, newUnrelatedExits(2), func(r *fixture) {
			for range c.free {
				expectEqual(r, name+" within the quota", r.sendRequest(c.as).took, 10*time.Millisecond)
			}
			expectBetween(r, name+" beyond it", r.sendRequest(c.as).took, 9*time.Second, 11*time.Second)
			expectEqual(r, "diagnosis", r.getOrigin().Diagnosis, api.Quota)
		}, "exit_quota 3/10s")
	}
}

func TestARequestBeyondTheQuotaIsRefusedAtOnceIfItsTurnIsTooLate(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		r.sendRequests(6)
		late := r.sendRequest()
		if late.rejection == nil {
			t.Fatalf("it went by %v", late.exits)
		}
		expectEqual(r, "its wait", late.took, 0)
		expectBetween(r, "Retry-After", late.rejection.RetryAfter, 59*time.Minute, 62*time.Minute)
	}, "exit_quota 3/1h")
}

func TestExchangesInATunnelCountTowardsTheQuota(t *testing.T) {
	withFixture(t, newUnrelatedExits(1), func(r *fixture) {
		l, done := r.acquireLease(withTunnel)
		defer done()
		l.Report(outcome.Outcome{Kind: outcome.Tunneled, Sent: true})
		through, began := &Tunnel{Lease: l}, time.Now()
		for i := range 7 {
			if err := through.AdmitRequest(r.t.Context(), r.policy); err != nil {
				t.Fatal(err)
			}
			expectEqual(r, "the window of an exchange", int(time.Since(began)/(10*time.Second)), i/3)
		}
	}, "exit_quota 3/10s", "exit_concurrent 1")
}

func TestCapsOnOpenRequestsHoldTheNextBack(t *testing.T) {
	for setting, most := range map[string]int{"exit_concurrent 2": 6, "origin_concurrent 4": 4} {
		withFixture(t, newUnrelatedExits(3), func(r *fixture) {
			r.warmUp()
			var ends []func()
			for range most {
				_, done := r.acquireLease()
				defer done()
				ends = append(ends, done)
			}
			expectEqual(r, setting+": the wait for another origin", r.sendRequest(withOrigin("news.test")).took, 10*time.Millisecond)
			time.AfterFunc(time.Second, ends[0])
			expectBetween(r, setting+": the wait", r.sendRequest().took, time.Second, 1200*time.Millisecond)
		}, setting)
	}
}

// A strictSite bans for a minute an address that sends over 30 requests in 10 s.
type strictSite struct {
	mu     sync.Mutex
	hits   map[exit.ID][]time.Time
	banned map[exit.ID]time.Time
	pages  int
}

func (s *strictSite) response(id exit.ID) outcome.Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	recent := slices.DeleteFunc(s.hits[id], func(hit time.Time) bool { return time.Since(hit) >= 10*time.Second })
	s.hits[id] = recent
	if time.Since(s.banned[id]) < time.Minute {
		return forbidden
	}
	if len(recent) == 30 {
		s.banned[id] = time.Now()
		return forbidden
	}
	s.hits[id] = append(recent, time.Now())
	s.pages++
	return ok
}

// runCrawl sends requests without a pause, until a deadline.
func (s *strictSite) runCrawl(r *fixture, request Request, latency time.Duration, end time.Time) {
	for time.Now().Before(end) {
		c := &Call{Request: request}
		c.Target, c.Deadline = time.Now().String(), time.Now().Add(10*time.Second)
		for retry := true; retry; {
			l, err := r.Pick(r.t.Context(), c)
			time.Sleep(latency)
			if err != nil {
				break
			}
			retry = l.Report(s.response(l.ExitID())).Retry
			l.Release(0, 0)
		}
		r.FinishCall(c)
	}
}

func TestTwoNodesTogetherStayWithinALearnedQuota(t *testing.T) {
	const exits, length = 40, 2 * time.Minute
	withFixture(t, newUnrelatedExits(exits), func(a *fixture) {
		nodes := []*fixture{a, newFixture(a.t, Limits{}, newUnrelatedExits(exits))}
		site := &strictSite{hits: map[exit.ID][]time.Time{}, banned: map[exit.ID]time.Time{}}
		end := time.Now().Add(length)
		var workers sync.WaitGroup
		for n, node := range nodes {
			node.SetPinStore(acceptingPinStore{})
			node.SetNodes(len(nodes))
			request := node.newCall().Request
			for i := range 8 {
				// No two workers wake at one instant, so that their order is never left to the scheduler.
				latency := 50*time.Millisecond + time.Duration(1)<<(8*n+i)
				workers.Go(func() { site.runCrawl(node, request, latency, end) })
			}
		}
		for time.Now().Before(end) {
			time.Sleep(time.Second)
			first, second := nodes[0].DrainChanges(), nodes[1].DrainChanges()
			nodes[0].MergeRecords(second)
			nodes[1].MergeRecords(first)
		}
		workers.Wait()
		expectBetween(a, "exits that were ever banned", len(site.banned), 1, exits/4)
		expectBetween(a, "the share of the allowed pages", float64(site.pages)/(exits*3*length.Seconds()), 0.6, 1)
	})
}
