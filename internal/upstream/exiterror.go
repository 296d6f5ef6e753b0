package upstream

import (
	"context"
	"crypto/x509"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
)

var faultKinds = map[classify.Fault]outcome.Kind{
	classify.Denied:        outcome.ExitDenied,
	classify.Busy:          outcome.ExitBusy,
	classify.TargetRefused: outcome.TargetRefused,
	classify.Unusable:      outcome.ExitUnreachable,
	classify.Banned:        outcome.TargetRefused,
	// A limit on one site is paced as if the site had set it.
	classify.TargetBusy: outcome.Responded,
}

// FindExitError returns the error that a response stands for if the exit wrote it,
// and nil if it is the origin's.
func (c *Conn) FindExitError(r *h1.Response) *Error {
	if r.Status < http.StatusBadRequest || !c.IsForwarded && !c.route.TLS {
		return nil
	}
	fault, detail := c.classifyFault(c.describeResponse(r))
	if fault == classify.NoFault {
		return nil
	}
	e := newExitError(r, fault, detail)
	// Any other error of the exit's may follow delivery.
	e.Sent = r.Status != http.StatusProxyAuthRequired || !c.IsForwarded
	return e
}

func (c *Conn) describeResponse(r *h1.Response) classify.ExitResponse {
	return classify.ExitResponse{Method: c.method, Status: r.Status, Reason: r.Reason, Header: r.Header, ExitHost: c.route.Exit.Host}
}

// denialProbeTimeout bounds VerifyDenial. An exit rejects a login at once, but can be slow to resolve a name.
const denialProbeTimeout = 3 * time.Second

// VerifyDenial takes the FindExitError for a 407 to a forwarded request. An exit passes an origin's 407 on
// as it is, so the exit is asked for a host that cannot exist, with the same login. The result
// is nil if the exit accepts that login, and has Sent set if the exit cannot be asked.
func (c *Conn) VerifyDenial(ctx context.Context, r *h1.Response, denial *Error) *Error {
	hasMark := func(confidence classify.Confidence) bool {
		fault, _ := classify.ClassifyExitError(c.describeResponse(r), confidence)
		return fault != classify.NoFault
	}
	if hasMark(classify.ByProviderMark) {
		return denial
	}
	deadline := time.Now().Add(denialProbeTimeout)
	probe, err := Dial(ctx, Route{Exit: c.route.Exit, Roots: c.route.Roots}, deadline)
	if err != nil {
		denial.Sent = true
		return denial
	}
	defer probe.Close()
	_ = probe.Send(h1.Request{Method: http.MethodHead, Host: invalidHost, Target: "/"}) // A failure shows in Receive.
	response, err := probe.Receive(deadline)
	// An exit that checks the target before the login forbids that host or stalls in resolving it, which leaves only its marks.
	isInconclusive := err != nil || response.Status == http.StatusForbidden
	if isInconclusive && hasMark(classify.ByCommonMark) || err == nil && response.Status == http.StatusProxyAuthRequired {
		return denial
	}
	return nil
}

// classifyFault asks for more proof inside TLS, where only a provider that ends TLS itself can write.
func (c *Conn) classifyFault(reply classify.ExitResponse) (classify.Fault, string) {
	if c.IsForwarded {
		return classify.ClassifyExitError(reply, classify.ByStatus)
	}
	fault, detail := classify.ClassifyExitError(reply, classify.ByCommonMark)
	if fault != classify.NoFault && c.isPubliclyTrusted() {
		return classify.ClassifyExitError(reply, classify.ByProviderMark)
	}
	return fault, detail
}

// isPubliclyTrusted reports whether the origin's certificate leads to one of the system's roots.
func (c *Conn) isPubliclyTrusted() bool {
	secure, ok := c.wire.Conn.(*tlsConn)
	if !ok || c.route.Roots == nil {
		return true
	}
	for _, chain := range secure.ConnectionState().VerifiedChains {
		if _, err := chain[len(chain)-1].Verify(x509.VerifyOptions{}); err == nil {
			return true
		}
	}
	return false
}

// newConnectError reads a reply to CONNECT that is not a success.
func newConnectError(r *h1.Response) *Error {
	fault, detail := classify.ClassifyConnectError(r.Status, r.Reason, r.Header)
	if fault == classify.NoFault {
		fault, detail = classify.Unusable, "the exit's reply to CONNECT makes no sense"
	}
	return newExitError(r, fault, detail)
}

func newExitError(r *h1.Response, fault classify.Fault, detail string) *Error {
	status := r.Status
	if fault == classify.TargetBusy {
		status = http.StatusTooManyRequests
	}
	return &Error{
		Kind: faultKinds[fault], Detail: detail, Status: status, Banned: fault == classify.Banned,
		RetryAfter: classify.ParseRetryAfter(r.Header, time.Now()),
	}
}
