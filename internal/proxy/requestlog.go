package proxy

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// This file writes the records of requests that failed or needed a retry. For any other it only compares a few fields.

func isFailure(v outcome.Verdict) bool { return v != "" && v != outcome.Good && v != outcome.Neutral }

// logRequest runs after the client has been sent a's response, or else proxyErr.
func (f *forwardedRequest) logRequest(a *upstreamAttempt, proxyErr *h1.ProxyError) {
	r := requestlog.Request{Method: f.request.Method}
	switch {
	case proxyErr != nil:
		r.Status, r.Result, r.Failed = proxyErr.Status, proxyErr.Detail, true
	case f.isTruncated:
		r.Status, r.Result, r.Failed = a.outcome.Status, "The response was truncated.", true
	case isFailure(a.next.Verdict) || a.outcome.Status >= http.StatusInternalServerError:
		r.Status, r.Result, r.Failed = a.outcome.Status, fmt.Sprintf("The origin's response, which is a failure (%s).", a.outcome.Describe()), true
	case a.next.Withheld:
		r.Status, r.Result, r.Failed = a.outcome.Status, "The origin's response, which looks like a block.", true
	case f.Attempts() > 1:
		r.Status, r.Result = a.outcome.Status, "The origin's response."
	default:
		return
	}
	f.addToRequestLog(r)
}

// logHandshake runs after a's first bytes have come through an established tunnel, or proxyErr has ended it.
func (req *tunnelRequest) logHandshake(a *upstreamAttempt, proxyErr *h1.ProxyError) {
	r := requestlog.Request{Method: http.MethodConnect, Status: http.StatusOK}
	switch {
	case proxyErr != nil:
		r.Result, r.Failed = "A tunnel that was closed. "+proxyErr.Detail, true
	case isFailure(a.next.Verdict):
		r.Result, r.Failed = fmt.Sprintf("A tunnel that gave no response (%s).", req.outcome.Describe()), true
	case req.Attempts() > 1:
		r.Result = "A tunnel."
	default:
		return
	}
	req.addToRequestLog(r)
}

// addToRequestLog completes a record. It finishes the request first, because fault attribution is final only then.
func (c *requestState) addToRequestLog(r requestlog.Request) {
	c.finishRequest()
	r.Time, r.DurationMS = c.arrivedAt, api.Milliseconds(time.Since(c.arrivedAt))
	r.ID, r.URL, r.Origin, r.User, r.Session = c.attemptID, c.target.formatURL(), c.Origin, c.User, c.Session
	r.Method, r.Action = strings.Clone(r.Method), c.action
	r.Attempts = c.proxy.config.Engine.ListAttempts(&c.Call)
	c.proxy.config.Requests.Add(r)
}

// logDenial records an authenticated client that asked for a forbidden target.
// Other clients leave no record, or anyone could evict those of the users.
func (a *admission) logDenial(method string, denial *h1.ProxyError) {
	// Clients repeat a request after a 407 by themselves, with the name of their session.
	if a.settings == nil || denial.Status == http.StatusProxyAuthRequired {
		return
	}
	a.proxy.config.Requests.Add(requestlog.Request{
		Time: time.Now(), Method: strings.Clone(method), URL: a.target.formatURL(), Origin: a.originName(), User: a.client.User, Session: a.client.Session,
		Status: denial.Status, Result: denial.Detail, Failed: true,
	})
}

// logReport is for a failure that only the client could see.
func (p *Proxy) logReport(r feedbackReport, t target, f *engine.Feedback, receipt *api.Receipt) {
	if !isFailure(receipt.Verdict) {
		return
	}
	url := receipt.Origin
	if t.path != "" {
		url = t.formatURL()
	}
	result := "blocked"
	if !r.Blocked {
		result = fmt.Sprint("status ", r.Status)
	}
	p.config.Requests.Add(requestlog.Request{
		Time: time.Now(), ID: r.Attempt, Method: "REPORT", URL: url, Origin: receipt.Origin, User: f.User, Session: f.Session,
		Status: r.Status, Result: "A failure that the client reported.", Failed: true,
		Attempts: []api.Attempt{{
			Exit: receipt.Exit, Why: "not known, as the report came afterwards", Result: result,
			Blamed: receipt.Blamed, Because: receipt.Because,
		}},
	})
}
