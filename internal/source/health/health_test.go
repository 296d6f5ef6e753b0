package health

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/source/geoip"
	"github.com/exitvane/exitvane/internal/source/geoip/geoiptest"
)

// fakeScheduler is a scheduler whose exits respond at once, but for those named "hung".
type fakeScheduler struct {
	mu                 sync.Mutex
	due                []engine.Check
	results            map[string][]outcome.CheckResult
	runningCheck, peak int
}

func (q *fakeScheduler) DueChecks(limit int) []engine.Check {
	q.mu.Lock()
	defer q.mu.Unlock()
	checks := q.due[:min(limit, len(q.due))]
	q.due, q.runningCheck = q.due[len(checks):], q.runningCheck+len(checks)
	q.peak = max(q.peak, q.runningCheck)
	return checks
}

func (q *fakeScheduler) CheckWakeup() <-chan struct{} { return nil }

func (q *fakeScheduler) CheckNow(id exit.ID) (engine.Check, error) {
	if id != "good" {
		return engine.Check{}, engine.ErrNotFound
	}
	return engine.Check{Exit: &exit.Exit{Host: "good"}}, nil
}

func (q *fakeScheduler) ReportCheck(c engine.Check, r outcome.CheckResult) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.runningCheck--
	q.results[c.Exit.Host] = append(q.results[c.Exit.Host], r)
}

func newQueuedRunner(hung, good int) (*Runner, *fakeScheduler) {
	q := &fakeScheduler{results: map[string][]outcome.CheckResult{}}
	for i := range hung + good {
		q.due = append(q.due, engine.Check{Exit: &exit.Exit{Host: map[bool]string{true: "hung", false: "good"}[i < hung]}})
	}
	r := NewRunner(q, nil)
	r.probe = func(ctx context.Context, c engine.Check) outcome.CheckResult {
		if c.Exit.Host == "hung" {
			<-ctx.Done()
		}
		if c.Exit.Host == "hung" {
			return outcome.CheckResult{Health: outcome.Undetermined}
		}
		return outcome.CheckResult{}
	}
	return r, q
}

func TestHungExitsDoNotStarveTheOthers(t *testing.T) {
	for hung, within := range map[int]time.Duration{0: time.Millisecond, 200: time.Second, 3000: 15 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			r, q := newQueuedRunner(hung, 500)
			r.limit = maxChecks
			r.Start()
			time.Sleep(within)
			r.Stop()
			if len(q.results["good"]) != 500 || len(q.results["hung"]) != hung || q.peak > maxChecks {
				t.Errorf("behind %d hung exits: %d good and %d hung were reported, %d at once", hung, len(q.results["good"]), len(q.results["hung"]), q.peak)
			}
		})
	}
}

func TestChecksLeaveMostDescriptorsToRequests(t *testing.T) {
	for _, descriptors := range []int{256, 1024} {
		synctest.Test(t, func(t *testing.T) {
			r, q := newQueuedRunner(2000, 10)
			r.limit = computeCheckLimit(uint64(descriptors))
			r.Start()
			time.Sleep(3 * time.Minute)
			r.Stop()
			if len(q.results["good"]) != 10 || q.peak > descriptors/4 {
				t.Errorf("with %d descriptors: %d checks at once, %d good exits reported", descriptors, q.peak, len(q.results["good"]))
			}
		})
	}
}

func TestStopFailsNoCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, q := newQueuedRunner(1, 0)
		r.Start()
		time.Sleep(10 * time.Second)
		r.Stop()
		if got := q.results["hung"]; len(got) != 1 || got[0].Health != outcome.Undetermined {
			t.Errorf("%+v", got)
		}
	})
}

func TestCheckNowReportsToTheScheduler(t *testing.T) {
	r, q := newQueuedRunner(0, 0)
	if _, err := r.CheckNow(t.Context(), "good"); err != nil || len(q.results["good"]) != 1 {
		t.Errorf("%v, %v", err, q.results)
	}
	if _, err := r.CheckNow(t.Context(), "other"); !errors.Is(err, engine.ErrNotFound) {
		t.Error(err)
	}
}

func newCheck(x *mocknet.Exit, probeURL string) engine.Check {
	spec, p := x.Spec(), policy.Default()
	p.ProbeURL = probeURL
	return engine.Check{Exit: &spec, Policy: p}
}

func TestProbeFindsTheEgressAddressAndLocatesIt(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("ip.test", mocknet.Echo)
	x := w.StartExit(mocknet.ExitConfig{})
	// Such an exit must pass, since it serves plain requests.
	x.SetFault(mocknet.RefuseConnect)
	geo, _ := geoip.Open(geoiptest.WriteFile(t, map[string]mmdbtype.Map{x.Egress.String() + "/32": geoiptest.MaxMind("DE", 64500)}))
	if got := RunCheck(t.Context(), newCheck(x, "http://ip.test/"), geo, nil); got != (outcome.CheckResult{Egress: x.Egress, Country: "de", ASN: 64500}) {
		t.Errorf("%+v", got)
	}
}

func TestProbeOnlyConnectsUnlessAskedForMore(t *testing.T) {
	x := mocknettest.New(t).StartExit(mocknet.ExitConfig{})
	forbidden := newCheck(x, "http://ip.test/")
	forbidden.ConnectOnly = true
	for _, check := range []engine.Check{newCheck(x, ""), forbidden} {
		if got := RunCheck(t.Context(), check, nil, nil); got != (outcome.CheckResult{}) || len(x.ReceivedRequests()) > 0 {
			t.Errorf("%+v, %v", got, x.ReceivedRequests())
		}
	}
	x.Kill()
	if got := RunCheck(t.Context(), forbidden, nil, nil); got.Health != outcome.Unreachable {
		t.Errorf("%+v", got)
	}
}

func TestProbeSaysWhyItFailed(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("empty.test", mocknet.Status(204))
	w.AddSite("guarded.test", mocknet.Challenge)
	w.AddSite("silent.test", mocknet.Silence)
	x := w.StartExit(mocknet.ExitConfig{})
	for target, detail := range map[string]string{"http://empty.test/": "204", "http://guarded.test/": "challenge"} {
		if got := RunCheck(t.Context(), newCheck(x, target), nil, nil); got.Health != outcome.Unresponsive || !strings.Contains(got.Detail, detail) {
			t.Errorf("%s: %+v", target, got)
		}
	}
	check := newCheck(x, "http://empty.test/")
	check.Policy.ExpectedStatus, check.Policy.RequestTimeout, check.Policy.ConnectTimeout = policy.StatusesOf(204), policy.Forever, policy.Forever
	if got := RunCheck(t.Context(), check, nil, nil); got != (outcome.CheckResult{}) {
		t.Errorf("expected status: %+v", got)
	}
	check = newCheck(x, "http://silent.test/")
	check.Policy.RequestTimeout = 50 * time.Millisecond
	if got := RunCheck(t.Context(), check, nil, nil); got.Health == outcome.Up || got.Health == outcome.Undetermined {
		t.Errorf("silence: %+v", got)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if got := RunCheck(cancelled, check, nil, nil); got.Health != outcome.Undetermined {
		t.Errorf("cancelled: %+v", got)
	}
}

func TestParseEchoReadsResponsesOfAddressServices(t *testing.T) {
	for body, expected := range map[string]string{
		"203.0.113.1\n":                       "{203.0.113.1  0}",
		`"2001:db8::1"`:                       "{2001:db8::1  0}",
		`{"origin": "10.0.0.1, 203.0.113.1"}`: "{203.0.113.1  0}",
		`{"ip":"203.0.113.1","country":"DE","org":"AS64500 Example"}`:       "{203.0.113.1 de 64500}",
		`{"query":"203.0.113.1","country":"France","as":"AS7 X","org":"3"}`: "{203.0.113.1 fr 7}",
		"h=ip.test\r\nip=203.0.113.1\r\nloc=NL\r\n":                         "{203.0.113.1 nl 0}",
		"<p>Served by 203.0.113.1</p>":                                      "{invalid IP  0}",
		`{"country":"DE"}`:                                                  "{invalid IP  0}",
	} {
		if got := fmt.Sprint(ParseEcho([]byte(body))); got != expected {
			t.Errorf("%q: got %s, expected %s", body, got, expected)
		}
	}
}
