package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/upstream"
)

// admitAndRun runs the request once the user's rate and budget allow it. Call releaseAccount when the response has been passed on.
func (c *requestState) admitAndRun() (*upstreamAttempt, *h1.ProxyError) {
	accounts := c.proxy.config.Accounts
	if limits := c.proxy.config.Limits[c.User]; limits != (usage.Limits{}) {
		// The other half of request_timeout is left for the attempts.
		maxWait := c.Policy.RequestTimeout / 2
		err := accounts.Account(c.User).AdmitRequest(c.ctx, limits, maxWait)
		if err == nil {
			c.accountDone, err = accounts.Account(c.User).ReserveBudget(c.ctx, limits.Budgets, maxWait-time.Since(c.arrivedAt))
		}
		if err != nil {
			return nil, newUserLimitError(err)
		}
	}
	a, proxyErr := c.runAttempts()
	if proxyErr != nil && c.last == nil {
		accounts.Account(c.User).DelayRefusal(c.ctx)
	}
	return a, proxyErr
}

// releaseAccount ends the request as far as its user's budget goes. A tunnel
// does so when it opens: it may stay for hours, and is closed if the budget runs out.
func (c *requestState) releaseAccount() {
	if c.accountDone != nil {
		c.accountDone()
		c.accountDone = nil
	}
}

// admitExchange holds a further request in a tunnel to its user's limits, as the active config has them.
func (p *Proxy) admitExchange(ctx context.Context, user string, settings *policy.Policy) error {
	p, _ = p.findActive()
	limits := p.config.Limits[user]
	if limits == (usage.Limits{}) {
		return nil
	}
	return p.config.Accounts.Account(user).AdmitRequest(ctx, limits, settings.RequestTimeout/2)
}

// newUserLimitError is a 503, as for a pool's budget: clients would take a 429 for the origin's.
func newUserLimitError(err error) *h1.ProxyError {
	refusal, refused := errors.AsType[*usage.Refusal](err)
	if !refused {
		return h1.NewProxyError(http.StatusServiceUnavailable, "proxy_internal_error", "The request was cancelled while it was queued.")
	}
	return &h1.ProxyError{Status: http.StatusServiceUnavailable, Type: "http_request_denied", Detail: refusal.Reason, RetryAfter: refusal.RetryAfter}
}

// userBudget charges a connection's bytes to a user's budget.
type userBudget struct {
	proxy   *Proxy
	user    string
	account *usage.Account
}

// newByteBudget is nil for a user without a budget.
func (a *admission) newByteBudget() upstream.ByteBudget {
	if a.proxy.config.Limits[a.client.User].Budgets == (usage.Budgets{}) {
		return nil
	}
	return userBudget{a.proxy, a.client.User, a.proxy.config.Accounts.Account(a.client.User)}
}

func (b userBudget) Consume(byteCount int) *h1.ProxyError {
	// A tunnel outlasts reloads, and one of them may have raised the budget.
	p, _ := b.proxy.findActive()
	if err := b.account.SpendBytes(p.config.Limits[b.user].Budgets, byteCount); err != nil {
		return newUserLimitError(err)
	}
	return nil
}

// TermsOf returns the pools that a user may use, and their limits.
func (p *Proxy) TermsOf(user string) (pools []string, limits usage.Limits) {
	return p.authorizer.PoolsOf(user), p.config.Limits[user]
}
