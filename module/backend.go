package module

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// newAdminBackend returns the admin routes' view of this config.
func (a *App) newAdminBackend() admin.Backend {
	return admin.Backend{
		Engine: a.state.engine, Events: a.state.events, Requests: a.state.requests, Cache: &a.state.cache,
		Sources: a.Sources, RefreshSources: a.refreshSources, EditAddedExits: a.editAddedExits, ProbeExit: a.checks.CheckNow,
		Store: a.state.getStoreStatus, WriteBackup: a.state.writeBackup,
		Handlers: a.describeHandlers, Users: a.describeUsers, Policies: a.describePolicies,
		ResolveOrigin: a.resolveOrigin, ResolveRequest: a.resolveRequest, SubmitFeedback: a.submitFeedback,
	}
}

func (a *App) describeUsers() (users []admin.User) {
	for _, h := range a.handlers {
		for _, name := range h.users {
			pools, limits := h.proxy.TermsOf(name)
			account := a.state.accounts.Account(name)
			user := admin.User{Name: name, Handler: h.name, Pools: pools, Rate: float64(limits.Rate), Refused: account.RefusalCount.Load()}
			user.Budgets = account.ReadBudgets(limits.Budgets)
			user.Budget = api.FindBindingBudget(user.Budgets)
			users = append(users, user)
		}
	}
	return users
}

func (a *App) describeHandlers() (all []admin.Handler) {
	for _, h := range a.handlers {
		all = append(all, admin.Handler{Ports: caddyshim.PortsOf(h.server), NeedsLogin: len(h.users) > 0, NeedsSession: h.RequireSession})
	}
	return all
}

func (a *App) describePolicies() (all []admin.Policy) {
	for _, name := range a.plan.Policies.Names() {
		p := admin.Policy{Name: name, BuiltIn: policy.IsBuiltIn(name), Aliases: policy.ListAliases(name), UsedBy: []string{}}
		settings, _ := a.plan.Policies.Get(name)
		p.Settings, _ = settings.MarshalJSON()
		for _, h := range a.handlers {
			p.UsedBy = append(p.UsedBy, listPolicyUsers(&h.Handler, name, h.name)...)
		}
		all = append(all, p)
	}
	return all
}

// listHandlersForUser returns all handlers, those that would accept user first.
func (a *App) listHandlersForUser(user string) []*Handler {
	var accepting, others []*Handler
	for _, h := range a.handlers {
		if slices.Contains(h.users, user) || user == "" && len(h.users) == 0 {
			accepting = append(accepting, h)
		} else {
			others = append(others, h)
		}
	}
	return append(accepting, others...)
}

// resolveOrigin returns the host itself if any handler leaves it ungrouped, since traffic then has that origin.
func (a *App) resolveOrigin(host string) string {
	name, ok := access.NormalizeHost(host)
	if !ok {
		return host
	}
	group := ""
	for _, h := range a.handlers {
		origin := h.proxy.OriginOf(name)
		if origin == name {
			return name
		}
		group = cmp.Or(group, origin)
	}
	return cmp.Or(group, name)
}

var errNoHandler = errors.New("no exitvane handler is configured")

func (a *App) resolveRequest(url string, client access.Client) (engine.Request, error) {
	for _, h := range a.listHandlersForUser(client.User) {
		if client.Pool == "" || slices.Contains(h.pools, client.Pool) {
			return h.proxy.ResolveRequest(url, client)
		}
	}
	if client.Pool != "" {
		return engine.Request{}, fmt.Errorf("no handler offers the pool %q", client.Pool)
	}
	return engine.Request{}, errNoHandler
}

// submitFeedback tries each handler, as they may group hosts into origins differently.
func (a *App) submitFeedback(user string, report []byte) (receipt api.Receipt, err error) {
	err = errNoHandler
	for _, h := range a.listHandlersForUser(user) {
		if receipt, err = h.proxy.HandleFeedback(user, bytes.NewReader(report)); !errors.Is(err, engine.ErrNotFound) {
			break
		}
	}
	return receipt, err
}
