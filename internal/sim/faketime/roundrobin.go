package faketime

import (
	"net/http"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

// A roundRobin is the baseline: a good load balancer that learns nothing. It
// takes the exits in turn, the paid ones too, and passes over those that refuse
// connections. After a failure or a status of rotate_on it tries the next, as
// often as retry_budget allows, and each try gets an equal part of the time.
type roundRobin struct {
	*network
	// upstreams has an entry for each exit, which is a gateway's if the exit is behind one.
	upstreams []exit.Gateway
	cursor    int
	token     uint32
}

func newRoundRobin(n *network) *roundRobin {
	rr := &roundRobin{network: n}
	for _, p := range []*sim.Pool{n.world.Cheap, n.world.Paid} {
		for _, e := range p.Exits {
			if p.SharesPort() {
				rr.upstreams = append(rr.upstreams, n.buildGateway(p))
			} else if e.Fault != sim.Dead {
				rr.upstreams = append(rr.upstreams, exit.Gateway{Template: toListedExit(e)})
			}
		}
	}
	rr.rng.Shuffle(len(rr.upstreams), func(i, j int) { rr.upstreams[i], rr.upstreams[j] = rr.upstreams[j], rr.upstreams[i] })
	return rr
}

func (rr *roundRobin) pollChecks()       {}
func (rr *roundRobin) stop() sim.Metrics { return nil }

func (rr *roundRobin) nextExit() *exit.Exit {
	rr.cursor = (rr.cursor + 1) % len(rr.upstreams)
	g := &rr.upstreams[rr.cursor]
	if !g.HasID() {
		return &g.Template
	}
	rr.token++
	generated := g.GenerateExit(rr.token, "")
	return &generated
}

// getMaxRetries is retry_budget, within the number of exits.
func (rr *roundRobin) getMaxRetries() int { return min(rr.policy.RetryBudget, len(rr.upstreams)) }

func (rr *roundRobin) getAttemptTimeout() time.Duration {
	return min(rr.world.Timeout(), rr.policy.RequestTimeout) / time.Duration(rr.getMaxRetries()+1)
}

// An attemptResult is how one attempt ended. via is set if it made a tunnel, and got if it had a response.
type attemptResult struct {
	via  *sim.Exit
	got  *sim.Response
	sent bool
}

// runAttempt makes one attempt, and abandons it after limit.
func (rr *roundRobin) runAttempt(r request, limit time.Duration, done func(attemptResult)) {
	var sent, ended bool
	var timeout *event
	end := func(t attemptResult) {
		if !ended {
			ended, t.sent = true, sent
			timeout.cancel()
			done(t)
		}
	}
	timeout = rr.scheduleAfter(limit, func() { end(attemptResult{}) })
	if len(rr.upstreams) == 0 {
		return
	}
	rr.dial(rr.nextExit(), r.Host, func(via *sim.Exit, failure *outcome.Outcome) {
		switch {
		case failure != nil || ended:
			end(attemptResult{})
		case rr.transport == opaque:
			end(attemptResult{via: via})
		default:
			sent = true
			rr.sendRequest(via, r.Hit, func(got *sim.Response, failure *outcome.Outcome) {
				sent = failure == nil || failure.Sent
				end(attemptResult{got: got})
			})
		}
	})
}

// runAttempts tries until an attempt works or no other may follow, and returns the last.
func (rr *roundRobin) runAttempts(r request, retries int, done func(attemptResult)) {
	limit, once := rr.getAttemptTimeout(), r.Post && rr.transport != opaque && !slices.Contains(rr.policy.RetryMethods, http.MethodPost)
	if retries == 0 || once {
		limit = rr.world.Timeout()
	}
	rr.runAttempt(r, limit, func(t attemptResult) {
		worked := t.via != nil || t.got != nil && !rr.policy.RotateOn.Has(t.got.Status)
		if worked || retries == 0 || once && t.sent {
			done(t)
			return
		}
		rr.runAttempts(r, retries-1, done)
	})
}

func (rr *roundRobin) forward(r request, done func(*sim.Response)) (cancel func()) {
	rr.runAttempts(r, rr.getMaxRetries(), func(t attemptResult) { done(t.got) })
	return func() {}
}

func (rr *roundRobin) connect(r request, done func(tunnel)) (cancel func()) {
	rr.runAttempts(r, rr.getMaxRetries(), func(t attemptResult) {
		if t.via == nil {
			done(nil)
			return
		}
		rr.sendHello(t.via, r.Host, func(failure *outcome.Outcome) {
			if failure != nil {
				done(nil)
				return
			}
			done(plainTunnel{rr.network, t.via})
		})
	})
	return func() {}
}

// A plainTunnel passes bytes, and takes no feedback.
type plainTunnel struct {
	network *network
	via     *sim.Exit
}

func (t plainTunnel) exchange(r request, done func(*sim.Response)) {
	t.network.sendRequest(t.via, r.Hit, func(got *sim.Response, _ *outcome.Outcome) { done(got) })
}

func (plainTunnel) sendFeedback(request, *sim.Response, bool) {}
func (plainTunnel) isOpen() bool                              { return true }
func (plainTunnel) close()                                    {}
