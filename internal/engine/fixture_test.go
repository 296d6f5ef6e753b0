package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// newPolicy is the default policy with some settings, as a Caddyfile has them.
func newPolicy(t testing.TB, settings ...string) *policy.Policy {
	t.Helper()
	overrides := policy.Overrides{}
	for _, setting := range settings {
		words := strings.Fields(setting)
		field, err := policy.LookupField(words[0])
		if err == nil {
			overrides[field.Name], err = field.FromWords(words[1:])
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	p, err := policy.Default().WithOverrides(overrides)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// A fixture is an engine in fake time with one pool, "main", and one client.
type fixture struct {
	*Engine
	t      *testing.T
	policy *policy.Policy
	ids    []exit.ID
	// responses holds what an exit gets, for any origin or for "ORIGIN EXIT". The default is 200.
	responses map[string]outcome.Outcome
	// refused holds the paths that get a 403 on every exit.
	refused []string
	urls    int
	// leases holds the rotating leases that checkLease has seen. The engine's lock guards it.
	leases []*Lease

	eventsMu sync.Mutex
	events   []api.Event
}

const shop = "shop.test"

var (
	ok        = outcome.Outcome{Kind: outcome.Responded, Status: 200, Sent: true}
	forbidden = outcome.Outcome{Kind: outcome.Responded, Status: 403, Sent: true}
	broken    = outcome.Outcome{Kind: outcome.Responded, Status: 503, Sent: true}
	dead      = outcome.Outcome{Kind: outcome.ExitUnreachable}
)

func newThrottledOutcome(retryAfter time.Duration) outcome.Outcome {
	return outcome.Outcome{Kind: outcome.Responded, Status: 429, RetryAfter: retryAfter, Sent: true}
}

// newUnrelatedExits returns exits that share no failure domain.
func newUnrelatedExits(n int) []exit.Exit {
	exits := make([]exit.Exit, n)
	for i := range exits {
		exits[i] = exit.Exit{Scheme: exit.HTTP, Host: fmt.Sprintf("10.%d.%d.1", i/250, i%250), Port: 80}
	}
	return exits
}

// withFixture runs a test in fake time, and then checks the engine's invariants.
func withFixture(t *testing.T, exits []exit.Exit, test func(r *fixture), settings ...string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, Limits{}, exits, settings...)
		test(r)
		checkQuiescent(t, r.Engine)
	})
}

func newFixture(t *testing.T, limits Limits, exits []exit.Exit, settings ...string) *fixture {
	r := &fixture{Engine: New(Config{Rand: rand.NewPCG(1, 1), Limits: limits}), t: t, policy: newPolicy(t, settings...), responses: map[string]outcome.Outcome{}}
	t.Cleanup(r.Close)
	r.Subscribe(func(event api.Event) {
		r.eventsMu.Lock()
		defer r.eventsMu.Unlock()
		r.events = append(r.events, event)
	})
	r.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true}})
	r.SetExits("main", exits)
	for _, x := range exits {
		r.ids = append(r.ids, x.ID())
	}
	return r
}

func (r *fixture) setOutcome(outcome outcome.Outcome, ids ...exit.ID) {
	for _, id := range ids {
		r.responses[string(id)] = outcome
	}
}

// A requestResult is what became of one request.
type requestResult struct {
	exits     []exit.ID
	outcome   outcome.Outcome
	next      Next
	rejection *Rejection
	took      time.Duration
}

func (t requestResult) lastExit() exit.ID {
	if len(t.exits) == 0 {
		return ""
	}
	return t.exits[len(t.exits)-1]
}

func (r *fixture) newCall(changes ...func(*Request)) *Call {
	r.urls++
	c := &Call{Request: Request{
		Origin: shop, Target: "/" + strconv.Itoa(r.urls), Policy: r.policy, Pool: "main",
		Replayable: true, Deadline: time.Now().Add(r.policy.RequestTimeout),
	}}
	for _, change := range changes {
		change(&c.Request)
	}
	return c
}

func withOrigin(origin string) func(*Request) { return func(r *Request) { r.Origin = origin } }
func withPath(path string) func(*Request)     { return func(r *Request) { r.Target = path } }
func inSession(session string) func(*Request) { return func(r *Request) { r.Session = session } }
func withPost(r *Request)                     { r.Replayable = false }
func withTunnel(r *Request)                   { r.Tunnel, r.Target = true, r.Origin+":443" }

// sendRequest sends one request. Each attempt takes 10 ms.
func (r *fixture) sendRequest(changes ...func(*Request)) (t requestResult) {
	r.t.Helper()
	c, began := r.newCall(changes...), time.Now()
	defer func() { r.FinishCall(c); t.took = time.Since(began) }()
	for {
		l, err := r.Pick(r.t.Context(), c)
		if err != nil {
			if !errors.As(err, &t.rejection) {
				r.t.Fatal(err)
			}
			return t
		}
		time.Sleep(10 * time.Millisecond)
		t.exits, t.outcome = append(t.exits, l.ExitID()), r.getResponse(c, l.ExitID())
		t.next = l.Report(t.outcome)
		l.Release(100, 900)
		if !t.next.Retry {
			return t
		}
	}
}

func (r *fixture) getResponse(c *Call, id exit.ID) outcome.Outcome {
	if slices.Contains(r.refused, c.Target) {
		return forbidden
	}
	for _, key := range []string{c.Origin + " " + string(id), string(id), "*"} {
		if outcome, found := r.responses[key]; found {
			return outcome
		}
	}
	if c.Tunnel {
		return outcome.Outcome{Kind: outcome.Tunneled, Sent: true}
	}
	return ok
}

// sendRequests sends n requests, and counts the attempts on each exit.
func (r *fixture) sendRequests(n int, changes ...func(*Request)) map[exit.ID]int {
	r.t.Helper()
	hits := map[exit.ID]int{}
	for range n {
		for _, id := range r.sendRequest(changes...).exits {
			hits[id]++
		}
	}
	return hits
}

// warmUp gives every pair a success.
func (r *fixture) warmUp(changes ...func(*Request)) { r.sendRequests(2*len(r.ids), changes...) }

// sendUntilExit sends requests until one has gone by an exit, and returns that one.
func (r *fixture) sendUntilExit(id exit.ID, changes ...func(*Request)) requestResult {
	r.t.Helper()
	for range 200 {
		if t := r.sendRequest(changes...); slices.Contains(t.exits, id) {
			return t
		}
	}
	r.t.Fatalf("200 requests did not go by %s", id)
	return requestResult{}
}

// acquireLease takes a lease, which is given back when the returned function is called.
func (r *fixture) acquireLease(changes ...func(*Request)) (*Lease, func()) {
	r.t.Helper()
	c := r.newCall(changes...)
	l, err := r.Pick(r.t.Context(), c)
	if err != nil {
		r.t.Fatal(err)
	}
	return l, func() { l.Release(0, 0); r.FinishCall(c) }
}

func (r *fixture) getCell(id exit.ID) api.Cell {
	for cell := range r.Cells(shop, id) {
		return cell
	}
	return api.Cell{State: api.StateUntried}
}

func (r *fixture) countState(state api.PairState) (n int) {
	for cell := range r.Cells(shop, "") {
		if cell.State == state {
			n++
		}
	}
	return n
}

func (r *fixture) getExit(id exit.ID) api.Exit {
	r.t.Helper()
	v, err := r.Exit(id)
	if err != nil {
		r.t.Fatal(err)
	}
	return v
}

func (r *fixture) getOrigin() api.Origin {
	r.t.Helper()
	v, err := r.Origin(shop)
	if err != nil {
		r.t.Fatal(err)
	}
	return v
}

func (r *fixture) getSession(name string) api.Session {
	r.t.Helper()
	v, err := r.Session(api.SessionKey{Name: name})
	if err != nil {
		r.t.Fatal(err)
	}
	return v
}

func (r *fixture) countEvents(kind api.EventKind) (n int) {
	r.eventsMu.Lock()
	defer r.eventsMu.Unlock()
	for _, event := range r.events {
		if event.Kind == kind {
			n++
		}
	}
	return n
}

// runChecks reports a result for the checks that are due, and returns them.
func (r *fixture) runChecks(result func(Check) outcome.CheckResult) []Check {
	due := r.DueChecks(1000)
	for _, c := range due {
		r.ReportCheck(c, result(c))
	}
	return due
}

func passCheck(Check) outcome.CheckResult { return outcome.CheckResult{} }

func expectEqual[T comparable](r *fixture, what string, got, expected T) {
	r.t.Helper()
	if got != expected {
		r.t.Errorf("%s: got %v, expected %v", what, got, expected)
	}
}

func expectBetween[T int | float64 | time.Duration](r *fixture, what string, got, low, high T) {
	r.t.Helper()
	if got < low || got > high {
		r.t.Errorf("%s: got %v, expected %v to %v", what, got, low, high)
	}
}

func getError[T any](_ T, err error) error { return err }
