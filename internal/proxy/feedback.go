package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// MaxFeedback is the limit on a feedback body, in bytes.
const MaxFeedback = 16 << 10

// feedbackReport is the JSON of feedback.
type feedbackReport struct {
	Attempt    string          `json:"attempt"`
	Slot       string          `json:"slot"`
	Session    string          `json:"session"`
	URL        string          `json:"url"`
	Status     int             `json:"status"`
	Blocked    bool            `json:"blocked"`
	RetryAfter retryAfter      `json:"retry_after"`
	Headers    reportedHeaders `json:"headers"`
}

// retryAfter takes seconds, a duration such as "90s", a time since the epoch, or the origin's Retry-After as it came.
type retryAfter time.Duration

func (r *retryAfter) UnmarshalJSON(data []byte) error {
	text := strings.Trim(string(data), `"`)
	if text == "null" || text == "" {
		return nil
	}
	wait, ok := classify.ParseWait(text, "", time.Now())
	if !ok {
		return errors.New("retry_after must be seconds or an HTTP date")
	}
	*r = retryAfter(wait)
	return nil
}

// HandleFeedback reads a client's report, in JSON, and gives it to the engine on behalf of user.
func (p *Proxy) HandleFeedback(user string, body io.Reader) (receipt api.Receipt, err error) {
	r, proxyErr := readReport(body)
	if proxyErr != nil {
		return receipt, proxyErr
	}
	a, ref, proxyErr := p.resolveReport(user, r)
	if proxyErr != nil {
		return receipt, proxyErr
	}
	now := time.Now()
	feedback := engine.Feedback{
		Request: a.newEngineRequest(), Exit: ref.exit, Status: r.Status, RateLimit: classify.ParseRateLimit(h1.Header(r.Headers), now),
		RetryAfter: cmp.Or(time.Duration(r.RetryAfter), classify.ParseRetryAfter(h1.Header(r.Headers), now)),
		Blocked:    r.Blocked || a.settings.detector.MatchHead(classify.Response{Status: r.Status}) != "",
	}
	verdict := (&outcome.Outcome{Kind: outcome.Responded, Status: r.Status, Blocked: feedback.Blocked, Sent: true}).Verdict(feedback.Policy)
	receipt = api.Receipt{Origin: feedback.Origin, Verdict: verdict, Action: api.Keep, State: api.StateUntried}
	if verdict.IsFailure() {
		receipt.Action = api.RetrySame
		a.purgeBlock(ref)
	}
	// An attempt without an exit was a cache hit, which is no evidence about any exit.
	if r.Attempt == "" || ref.exit != "" {
		receipt, err = p.config.Engine.ReportFeedback(feedback)
	}
	if err == nil {
		p.logReport(r, a.target, &feedback, &receipt)
	}
	return receipt, err
}

func readReport(body io.Reader) (r feedbackReport, proxyErr *h1.ProxyError) {
	data, err := io.ReadAll(io.LimitReader(body, MaxFeedback+1))
	if err != nil {
		return r, h1.NewBadRequest("The feedback could not be read.")
	}
	if len(data) > MaxFeedback {
		return r, h1.NewClientError(http.StatusRequestEntityTooLarge, "Feedback is limited to %d bytes.", MaxFeedback)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return r, h1.NewBadRequest("In the feedback, %s cannot be a JSON %s.", wrong.Field, wrong.Value)
		}
		return r, h1.NewBadRequest("The feedback is not valid (%.100s); expected a JSON object of attempt, slot or session, url, status or blocked, retry_after and headers.", err)
	}
	if decoder.More() {
		return r, h1.NewBadRequest("The feedback must be one JSON object.")
	}
	return r, r.validateFields()
}

func (r feedbackReport) validateFields() *h1.ProxyError {
	name := cmp.Or(r.Attempt, r.Slot, r.Session)
	switch {
	case name == "" || name != r.Attempt+r.Slot+r.Session:
		return h1.NewBadRequest("The feedback needs exactly one of attempt, slot and session.")
	case r.URL == "" && r.Attempt == "":
		return h1.NewBadRequest("The feedback needs the url that was asked for.")
	case r.Status == 0 && !r.Blocked:
		return h1.NewBadRequest(`The feedback needs a status, or "blocked": true.`)
	case r.Status != 0 && (r.Status < 100 || r.Status > 999):
		return h1.NewBadRequest("The status %d is not from 100 to 999.", r.Status)
	}
	return nil
}

// resolveReport finds the request that a report is about. ref is zero unless it names an attempt.
func (p *Proxy) resolveReport(user string, r feedbackReport) (_ *admission, ref attemptRef, proxyErr *h1.ProxyError) {
	a := admission{client: access.Client{User: user, Session: r.Session, Slot: r.Slot}}
	if r.URL != "" {
		if a.target, proxyErr = parseURL(r.URL); proxyErr != nil {
			return nil, ref, proxyErr
		}
	}
	if r.Attempt == "" {
		return a.copyToProxy(p), ref, nil
	}
	ref, ok := p.shared.ids.decodeID(user, r.Attempt)
	a.target.host, a.client.Session = cmp.Or(a.target.host, ref.host), ref.session
	if !ok {
		proxyErr = h1.NewClientError(http.StatusNotFound, "The attempt id is unknown: it is another user's, or was not given out since this server started.")
		proxyErr.Cause = engine.ErrNotFound
	} else if p.OriginOf(a.target.host) != p.OriginOf(ref.host) {
		proxyErr = h1.NewBadRequest("The attempt went to %s, but the url is on %s.", ref.host, a.target.host)
	}
	return a.copyToProxy(p), ref, proxyErr
}

// reportedHeaders takes a response's headers as clients hold them: each name, in any case, with a text or a list of texts.
type reportedHeaders h1.Header

func (h *reportedHeaders) UnmarshalJSON(data []byte) error {
	malformed := errors.New("headers must be an object of names, each with a string or a list of strings")
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil {
		return malformed
	}
	for name, raw := range members {
		values := make([]string, 1)
		if json.Unmarshal(raw, &values[0]) != nil && json.Unmarshal(raw, &values) != nil {
			return malformed
		}
		for _, value := range values {
			(*h1.Header)(h).Add(name, value)
		}
	}
	return nil
}
