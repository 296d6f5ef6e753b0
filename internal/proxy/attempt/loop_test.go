package attempt_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/attempt"
)

type fakeAttempt struct {
	attempt.State
	lease *engine.Lease
	index int
}

// recorder is a Driver that logs its calls, as "step index".
type recorder struct {
	t        *testing.T
	engine   *engine.Engine
	call     engine.Call
	loop     attempt.Loop[*fakeAttempt]
	attempts []*fakeAttempt
	calls    []string
}

func newRecorder(t *testing.T, isReplayable bool) *recorder {
	r := &recorder{t: t, engine: engine.New(engine.Config{})}
	r.call.Request = engine.Request{Origin: "shop.test", Target: "/", Policy: policy.Default(), Pool: "main", Replayable: isReplayable}
	r.engine.SetPools([]engine.Pool{{Name: "main", Policy: r.call.Policy, Listed: true}})
	var exits []exit.Exit
	for i := range 8 {
		exits = append(exits, exit.Exit{Scheme: exit.HTTP, Host: fmt.Sprintf("10.0.%d.1", i), Port: 3128})
	}
	r.engine.SetExits("main", exits)
	r.loop.SetDriver(r)
	t.Cleanup(r.engine.Close)
	r.startAttempt()
	return r
}

func (r *recorder) startAttempt() {
	lease, err := r.engine.Pick(r.t.Context(), &r.call)
	if err != nil {
		r.t.Fatal(err)
	}
	r.loop.StartAttempt(lease)
}

func (r *recorder) finishConnect(index int) {
	r.loop.AdvanceAttempt(r.attempts[index], attempt.Result{})
}

func (r *recorder) finishExchange(index, status int) {
	r.loop.AdvanceAttempt(r.attempts[index], attempt.Result{Outcome: &outcome.Outcome{Kind: outcome.Responded, Status: status, Sent: true}, HasResponse: true})
}

func (r *recorder) resetStale(index int) {
	r.loop.AdvanceAttempt(r.attempts[index], attempt.Result{Outcome: &outcome.Outcome{Kind: outcome.Reset, Sent: true}, IsFailed: true, IsStale: true})
}

func (r *recorder) expectCalls(expected ...string) {
	r.t.Helper()
	if !slices.Equal(r.calls, expected) {
		r.t.Errorf("calls %q, expected %q", r.calls, expected)
	}
}

func (r *recorder) logCall(step string, a *fakeAttempt) {
	r.calls = append(r.calls, fmt.Sprint(step, " ", a.index))
}

func (r *recorder) NewAttempt(lease *engine.Lease) *fakeAttempt {
	r.attempts = append(r.attempts, &fakeAttempt{lease: lease, index: len(r.attempts)})
	return r.attempts[len(r.attempts)-1]
}

func (*recorder) Now() time.Time                         { return time.Now() }
func (*recorder) ReuseConnection(*fakeAttempt) bool      { return false }
func (*recorder) IsUploadActive(time.Time) bool          { return false }
func (r *recorder) CanRepeat(isSent bool) bool           { return !isSent || r.call.Replayable }
func (r *recorder) Connect(a *fakeAttempt, _ time.Time)  { r.logCall("connect", a) }
func (r *recorder) Exchange(a *fakeAttempt, _ time.Time) { r.logCall("exchange", a) }
func (r *recorder) Abort(a *fakeAttempt)                 { r.logCall("abort", a) }
func (r *recorder) Discard(a *fakeAttempt)               { r.logCall("discard", a) }

func (r *recorder) Release(a *fakeAttempt) {
	r.logCall("release", a)
	a.lease.Release(0, 0)
}

func (r *recorder) RecordReport(a *fakeAttempt, _ *outcome.Outcome, next engine.Next) {
	r.logCall(string(next.Verdict), a)
}

func TestBlockIsKeptUntilARetrySucceeds(t *testing.T) {
	r := newRecorder(t, true)
	r.finishConnect(0)
	if r.finishExchange(0, 403); r.loop.IsRunning() || !r.loop.ShouldRetry() {
		t.Fatal("expected a retry after status 403")
	}
	r.startAttempt()
	r.finishConnect(1)
	if r.finishExchange(1, 200); r.loop.ShouldRetry() || r.loop.TakeResponse() != r.attempts[1] {
		t.Error("expected the retry's response")
	}
	r.expectCalls("connect 0", "exchange 0", "blocked 0", "release 0", "connect 1", "exchange 1", "good 1", "discard 0")
}

func TestOnlyTheFirstDialToFinishSends(t *testing.T) {
	r := newRecorder(t, false)
	r.loop.StartHedge()
	r.finishConnect(1)
	r.finishConnect(0)
	r.loop.StartHedge()
	r.expectCalls("connect 0", "connect 1", "exchange 1", "release 0", "discard 0")
}

func TestStaleConnectionIsRedialedALimitedNumberOfTimes(t *testing.T) {
	r := newRecorder(t, true)
	for range attempt.MaxRedials + 1 {
		r.finishConnect(0)
		r.resetStale(0)
	}
	r.expectCalls(append(slices.Repeat([]string{"connect 0", "exchange 0"}, attempt.MaxRedials+1), "failed 0", "release 0", "discard 0")...)
}

func TestStaleConnectionNeverRepeatsASentPost(t *testing.T) {
	r := newRecorder(t, false)
	r.finishConnect(0)
	if r.resetStale(0); r.loop.ShouldRetry() {
		t.Error("expected no retry")
	}
	r.expectCalls("connect 0", "exchange 0", "neutral 0", "release 0", "discard 0")
}

func TestOnlyATimeoutCountsAgainstTheExit(t *testing.T) {
	for isTimeout, verdict := range map[bool]string{true: "failed", false: "neutral"} {
		r := newRecorder(t, true)
		r.finishConnect(0)
		r.loop.CancelAttempts(isTimeout)
		if r.finishExchange(0, 200); r.loop.ShouldRetry() || r.loop.TakeResponse() != nil {
			t.Error("expected no retry and no response after Cancel")
		}
		r.expectCalls("connect 0", "exchange 0", "abort 0", verdict+" 0", "release 0", "discard 0")
	}
}
