package proxy

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
	"github.com/exitvane/exitvane/internal/upstream"
)

const (
	// maxScreeningWait is how long a CONNECT waits for the probe of one exit, before it takes that exit unscreened.
	maxScreeningWait = 3 * time.Second
	// maxScreenings is how many blocked exits one CONNECT passes over.
	maxScreenings = 32
	// probeTimeout limits a probe's wait for its turn, and again its exchange.
	probeTimeout = 20 * time.Second
	// maxProbeBody is how much of a probe's response is read, in bytes.
	maxProbeBody = 256 << 10
)

// screenExit probes the exit of a tunnel that is about to be given to the client, if
// the origin is known to block exits, and replaces the attempt for as long as that is blocked.
func (req *tunnelRequest) screenExit(a *upstreamAttempt, err *h1.ProxyError) (*upstreamAttempt, *h1.ProxyError) {
	if err != nil || req.Session != "" || !probesBlocks(req.Policy) {
		return a, err
	}
	origin, found := req.proxy.shared.prober.origins.Peek(req.Target)
	var blocked []exit.ID
	for found && err == nil && len(blocked) < maxScreenings && time.Since(req.arrivedAt) < req.Policy.RequestTimeout/2 {
		id := a.lease.ExitID()
		if !a.lease.KeepsAddress() || slices.Contains(blocked, id) {
			break
		}
		run, isNew := origin.beginScreening(id)
		if isNew {
			go req.newProbeSender(run).runInvestigation()
		}
		if run != nil {
			run.awaitVerdict(req.ctx, maxScreeningWait)
		}
		if !origin.isExitBlocked(id) || a.lease.WasEjected() && run == nil {
			break
		}
		blocked = append(blocked, id)
		a.releaseLease()
		req.Discard(a)
		a, err = req.runAttempts()
	}
	return a, err
}

// A probeSender runs one investigation under the access rules and limits of the client whose tunnel caused it.
type probeSender struct {
	*investigation
	*admission
	// profile is nil without a hello that parses. The probe then sends Go's.
	profile *upstream.ClientProfile
	// records are for the request log, which gets them with the verdict.
	records []requestlog.Request
}

func (c *requestState) newProbeSender(run *investigation) *probeSender {
	p, _ := c.proxy.findActive()
	s := &probeSender{investigation: run, admission: c.copyToProxy(p), profile: upstream.ParseClientHello(run.protocol.hello)}
	s.client.Session, s.client.Slot = "", ""
	s.target.secure, s.target.path, s.target.serverName = run.protocol.tls, s.settings.Policy.BlockProbe, s.target.host
	if _, err := netip.ParseAddr(s.target.host); err == nil && s.profile != nil {
		// A client that resolves names itself gives the site's only in its hello.
		s.target.serverName = cmp.Or(s.profile.ServerName, s.target.host)
	}
	return s
}

func (s *probeSender) newRequest(probe engine.ProbeRequest) engine.Request {
	request := s.newEngineRequest()
	request.Probe = &probe
	return request
}

// runInvestigation sends the probes, and reports the verdict before any tunnel can act on it.
func (s *probeSender) runInvestigation() {
	defer close(s.done)
	mu := &s.origin.mu
	mu.Lock()
	defer mu.Unlock()
	for probe, ok := s.NextProbe(time.Now()); ok; probe, ok = s.NextProbe(time.Now()) {
		isControl := s.NeedsControl()
		mu.Unlock()
		result := s.sendProbe(probe, isControl)
		mu.Lock()
		s.AddResult(result, time.Now())
	}
	if s.origin.running[s.suspect] == s.investigation {
		delete(s.origin.running, s.suspect)
	}
	s.reportVerdict(s.Finish(time.Now()))
	s.origin.isSuspect.Store(len(s.origin.running) > 0 || s.origin.state.HasConfirmedBlock())
}

// sendProbe returns the zero result if the probe may not be sent.
func (s *probeSender) sendProbe(probe blockprobe.Probe, isControl bool) blockprobe.Result {
	p, began := s.proxy, time.Now()
	c := &engine.Call{Request: s.newRequest(engine.ProbeRequest(probe))}
	if c.Deadline = began.Add(probeTimeout); s.history == nil {
		c.Deadline = began.Add(maxScreeningWait)
	}
	ctx, cancel := context.WithDeadline(p.shared.ctx, c.Deadline)
	defer cancel()
	if !probesBlocks(c.Policy) || s.checkTarget(p, s.client) != nil || p.admitExchange(ctx, c.User, c.Policy) != nil {
		return blockprobe.Result{}
	}
	defer p.config.Engine.FinishCall(c)
	lease, err := p.config.Engine.Pick(ctx, c)
	if err != nil {
		return blockprobe.Result{}
	}
	result, err := s.fetchPath(lease)
	result.Exit = lease.ExitID()
	description := describeResult(&result)
	if err != nil {
		failure := upstream.AsError(err)
		description, result.Reset = failure.Detail, blockprobe.IsReset(failure.Kind)
	}
	why := "its responses suggest a block"
	if isControl {
		why = "the control for a suspected block"
	} else if s.history == nil {
		why = "the origin has blocked other exits"
	}
	duration := api.Milliseconds(time.Since(began))
	s.records = append(s.records, requestlog.Request{
		Time: began, Method: http.MethodGet, URL: s.target.formatURL(), Origin: c.Origin, User: c.User, Status: result.Status, DurationMS: duration,
		Probe: true, Result: "A block probe, which confirmed no block.",
		Attempts: []api.Attempt{{Exit: result.Exit, Why: why, Result: description, DurationMS: duration}},
	})
	return result
}

// fetchPath gets the probe's path on a connection of its own, and releases the lease.
func (s *probeSender) fetchPath(lease *engine.Lease) (result blockprobe.Result, err error) {
	p := s.proxy
	ctx, cancel := context.WithTimeout(p.shared.ctx, probeTimeout)
	defer cancel()
	// One probe is no evidence by itself, but the origin's rate limiter has seen it.
	report := outcome.Outcome{Final: true}
	var sent, received int64
	defer func() {
		lease.Report(report)
		lease.Release(sent, received)
	}()
	conn, err := upstream.Dial(ctx, upstream.Route{
		Exit: lease.Exit(), Target: s.target.hostPort(), TLS: s.target.secure, ServerName: s.target.serverName, Tunnel: true,
		// A probe carries no secret and delivers nothing, and the client may trust a CA that we do not know.
		Client: s.profile, SkipVerify: true,
		Roots: p.config.Roots, DialFilter: p.newDialFilter(lease.Exit()), ByteBudget: s.newByteBudget(),
	}, time.Time{})
	if err != nil {
		return result, err
	}
	defer conn.Close()
	host := strings.TrimSuffix(target{host: s.target.serverName, port: s.target.port}.hostPort(), ":"+upstream.DefaultPort(s.target.secure))
	page, err := conn.FetchPage(ctx, host, s.target.path, h1.Header{{Name: "Accept-Encoding", Value: "gzip"}}, maxProbeBody)
	report.Sent = true
	if sent, received = conn.TakeTraffic(); page == nil {
		return result, err
	}
	return s.classifyProbe(&page.Response, staticBody{page.Body, err == nil && len(page.Body) < maxProbeBody}), nil
}

func (s *probeSender) classifyProbe(response *h1.Response, body staticBody) blockprobe.Result {
	head := classify.Response{Method: http.MethodGet, Path: s.target.path, Status: response.Status, Header: response.Header}
	if head.Path == policy.DefaultBlockProbe {
		// block_unless describes pages, so it must not apply to this file; it applies only to a GET.
		head.Method = ""
	}
	o, _ := classifyResponse(s.settings.detector, head, body, time.Now())
	mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	return blockprobe.Result{
		Status: o.Status, Refused: o.Verdict(s.settings.Policy).IsRefusal(), Rule: o.Detail, RetryAfter: o.RetryAfter, MediaType: mediaType,
		HeadSize: int64(len("HTTP/1.1 200 \r\n\r\n") + len(response.Reason) + len(response.Header.AppendLines(nil))), BodySize: int64(len(body.prefix)),
	}
}

// reportVerdict gives the verdict to the engine, and the probes to the request log. It needs the origin's lock.
func (s *probeSender) reportVerdict(verdict blockprobe.Verdict) {
	config, request := &s.proxy.config, s.newRequest(engine.ProbeRequest{})
	for _, id := range verdict.Passed {
		config.Engine.ReportProbe(engine.ProbeReport{Request: request, Exit: id, Outcome: outcome.Outcome{Kind: outcome.Responded, Status: http.StatusOK, Sent: true}})
	}
	for _, result := range verdict.Blocked {
		report := engine.ProbeReport{Request: request, Exit: result.Exit, Outcome: result.Outcome()}
		if report.Detail = "a block confirmed by a probe: " + describeResult(&result); result.Exit == s.suspect && s.target.secure && s.history != nil {
			report.Responses = s.history.Streak()
		}
		config.Engine.ReportProbe(report)
	}
	for _, record := range s.records {
		attempt := &record.Attempts[0]
		if slices.ContainsFunc(verdict.Blocked, func(r blockprobe.Result) bool { return r.Exit == attempt.Exit }) {
			record.Result, record.Failed = "A block probe, which confirmed a block.", true
			attempt.Blamed, attempt.Because = "pair", "A control probe through another exit got a normal response"
		}
		config.Requests.Add(record)
	}
}

func describeResult(r *blockprobe.Result) string {
	if r.Reset {
		return "no response"
	}
	return cmp.Or(r.Rule, fmt.Sprint("status ", r.Status))
}
