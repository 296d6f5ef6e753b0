package faketime

import (
	"net/http"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

// These have the values and meanings that they have in package proxy.
const (
	maxScreeningWait = 3 * time.Second
	maxVerdictWait   = time.Second
	probeTimeout     = 20 * time.Second
	maxScreenings    = 32
)

// A prober sends one origin's block probes over the simulated network. Package blockprobe takes the decisions.
type prober struct {
	*blockprobe.Origin
	proxy   *engineProxy
	host    string
	running map[exit.ID]*investigation
}

type investigation struct {
	*blockprobe.Investigation
	*prober
	suspect exit.ID
	// history is the suspect tunnel's, and nil for a screening.
	history  *blockprobe.Tunnel
	onFinish []func()
}

// getProber returns nil if the policy turns probes off.
func (e *engineProxy) getProber(host string) *prober {
	if e.probers[host] == nil && e.policy.InferBlocks && e.policy.BlockProbe != "" {
		e.probers[host] = &prober{blockprobe.NewOrigin(&e.probeBudget), e, host, map[exit.ID]*investigation{}}
		e.probers[host].Cooldown = e.policy.Cooldown
	}
	return e.probers[host]
}

// startInvestigation does nothing for nil.
func (p *prober) startInvestigation(plan *blockprobe.Investigation, suspect exit.ID, history *blockprobe.Tunnel) *investigation {
	if plan == nil {
		return nil
	}
	i := &investigation{Investigation: plan, prober: p, suspect: suspect, history: history}
	p.running[suspect] = i
	p.proxy.pendingCount++
	p.proxy.post(i.sendNextProbe)
	return i
}

// awaitVerdict calls then after the verdict or the timeout, or immediately if i is nil.
func (i *investigation) awaitVerdict(timeout time.Duration, then func()) {
	if i == nil {
		then()
		return
	}
	timer := i.proxy.AfterFunc(timeout, then)
	i.onFinish = append(i.onFinish, func() {
		if timer.Stop() {
			then()
		}
	})
}

func (i *investigation) buildRequest(probe engine.ProbeRequest) engine.Request {
	return engine.Request{Origin: i.host, Target: i.proxy.policy.BlockProbe, Policy: i.proxy.policy, Pool: cheapPool, Probe: &probe}
}

func (i *investigation) sendNextProbe() {
	e := i.proxy
	probe, ok := i.NextProbe(e.Now())
	if !ok {
		i.reportVerdict()
		return
	}
	c := &engine.Call{Request: i.buildRequest(engine.ProbeRequest(probe))}
	if c.Deadline = e.Now().Add(probeTimeout); i.history == nil {
		c.Deadline = e.Now().Add(maxScreeningWait)
	}
	done := func(result blockprobe.Result) {
		e.engine.FinishCall(c)
		i.AddResult(result, e.Now())
		i.sendNextProbe()
	}
	var lease *engine.Lease
	ctx := &waiter{loop: e.loop}
	ctx.await(func() { lease, _ = e.engine.Pick(ctx, c) }, func() {
		if lease == nil {
			done(blockprobe.Result{})
		} else {
			i.fetchPath(lease, done)
		}
	})
}

// fetchPath gets the probe's path through a new tunnel, and releases the lease.
func (i *investigation) fetchPath(lease *engine.Lease, done func(blockprobe.Result)) {
	e, isSent := i.proxy, false
	finish := func(response *sim.Response, failure *outcome.Outcome) {
		result := blockprobe.Result{Exit: lease.ExitID(), Reset: response == nil && failure != nil && blockprobe.IsReset(failure.Kind)}
		if response != nil {
			o := e.classifyResponse(response, 0)
			result.Status, result.Refused, result.RetryAfter = o.Status, o.Verdict(e.policy).IsRefusal(), o.RetryAfter
			result.MediaType, result.HeadSize, result.BodySize = sim.ContentType, getHeadSize(response), int64(response.Size())
		}
		lease.Report(outcome.Outcome{Sent: isSent, Final: true})
		lease.Release(requestBytes, result.HeadSize+result.BodySize)
		done(result)
	}
	e.dial(lease.Exit(), i.host, func(via *sim.Exit, failure *outcome.Outcome) {
		if failure != nil {
			finish(nil, failure)
			return
		}
		e.sendHello(via, i.host, func(failure *outcome.Outcome) {
			if isSent = failure == nil; isSent {
				e.sendRequest(via, sim.Hit{Host: i.host, Path: e.policy.BlockProbe}, finish)
			} else {
				finish(nil, failure)
			}
		})
	})
}

func (i *investigation) reportVerdict() {
	e := i.proxy
	verdict, request := i.Finish(e.Now()), i.buildRequest(engine.ProbeRequest{})
	if i.running[i.suspect] == i {
		delete(i.running, i.suspect)
	}
	if e.LogEvents {
		e.log("probes of %s for %s: %+v", i.suspect, i.host, verdict)
	}
	for _, id := range verdict.Passed {
		e.engine.ReportProbe(engine.ProbeReport{Request: request, Exit: id, Outcome: outcome.Outcome{Kind: outcome.Responded, Status: http.StatusOK, Sent: true}})
	}
	for _, result := range verdict.Blocked {
		report := engine.ProbeReport{Request: request, Exit: result.Exit, Outcome: result.Outcome()}
		if result.Exit == i.suspect && i.history != nil {
			report.Responses = i.history.Streak()
		}
		e.engine.ReportProbe(report)
	}
	e.pendingCount--
	for _, callback := range i.onFinish {
		callback()
	}
}

// screenExit calls then with whether the exit of a new tunnel is blocked, after a probe if the origin needs one.
func (c *call) screenExit(lease *engine.Lease, then func(isBlocked bool)) {
	p, id := c.proxy.probers[c.Origin], lease.ExitID()
	if p == nil || c.Session != "" || !lease.KeepsAddress() || len(c.blockedExits) >= maxScreenings || slices.Contains(c.blockedExits, id) {
		then(false)
		return
	}
	screening := p.running[id]
	if screening == nil || !p.HasConfirmedBlock() {
		screening = p.startInvestigation(p.ScreenExit(id, c.Now()), id, nil)
	}
	screening.awaitVerdict(maxScreeningWait, func() {
		then(p.IsBlocked(id, c.Now()) && (screening != nil || !lease.WasEjected()))
	})
}
