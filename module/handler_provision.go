package module

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy"
	"github.com/exitvane/exitvane/internal/proxy/intercept"
	"github.com/exitvane/exitvane/internal/upstream"
)

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	h.server = caddyshim.ServerOf(ctx)
	h.name = formatHandlerName(h.server)
	if h.app, err = getApp(ctx); err != nil {
		return err
	}
	if err := cmp.Or(caddyshim.CheckSiteAddress(h.server), caddyshim.AllowOtherHosts(h.server), h.checkPolicyNames(ctx)); err != nil {
		return err
	}
	plan, err := h.app.plan.AddHandler(&h.Handler, h.name, h.chooseOwnPoolName())
	if err != nil {
		return err
	}
	h.pools, h.inspectsAny = plan.Proxy.Pools, plan.Proxy.Inspects != nil
	for _, user := range plan.Proxy.Access.Users {
		h.users = append(h.users, user.Name)
	}
	h.app.maxCacheSize = max(h.app.maxCacheSize, plan.Proxy.Cache.MaxSize)
	// The health checks serve all handlers, so they trust what any of them does.
	h.app.trustFiles = append(h.app.trustFiles, plan.TrustFiles...)
	if h.app.checks.Roots, err = upstream.LoadRoots(h.app.trustFiles...); err != nil {
		return err
	}
	if h.proxy, err = proxy.New(h.app.process.proxy, h.attachRuntime(plan.Proxy)); err != nil {
		return err
	}
	h.app.handlers = append(h.app.handlers, h)
	h.server.RegisterConnState(h.app.clients.ObserveConnState)
	caddyshim.UsePersistentSockets(ctx, h.server)
	return cmp.Or(h.app.openSources(), caddyshim.InstallFrontend(ctx, h.server))
}

// attachRuntime adds the parts of the running server to c.
func (h *Handler) attachRuntime(c proxy.Config) proxy.Config {
	state := h.app.state
	c.Engine, c.Accounts, c.Requests, c.CacheManager, c.Logger = state.engine, state.accounts, state.requests, &state.cache, state.log.Logger
	c.IsOwn, c.HoldTunnels = h.app.ownPorts.Contains, h.server.Logs != nil
	c.Name, c.Listener = h.name, strings.Join(h.server.Listen, " ")
	// Caddy provisions a server's handlers in order, so the name is the same after a reload.
	for _, earlier := range h.app.handlers {
		if earlier.server == h.server {
			c.Name += "+"
		}
	}
	if h.inspectsAny {
		c.Issuer = h.app.readSigningAuthority
	}
	if h.inspectsAny && h.server.Logs != nil {
		c.LogInside = newInspectedRequestLogger(caddyshim.NewAccessLog(h.app.ctx, h.server))
	}
	return c
}

func (a *App) readSigningAuthority() (intercept.Authority, error) {
	ca, err := a.openAuthority()
	for err == nil {
		// A renewal between the two reads would pair a chain with another's key.
		if chain, key := ca.IntermediateCertificateChain(), ca.IntermediateKey(); chain[0] == ca.IntermediateCertificateChain()[0] {
			return intercept.Authority{Root: ca.RootCertificate(), Chain: chain, Key: key}, nil
		}
	}
	return intercept.Authority{}, err
}

// prepareCA creates the CA when the config is activated, so that it is on disk before the first client needs it.
func (h *Handler) prepareCA() {
	if !h.inspectsAny {
		return
	}
	if _, err := h.app.openAuthority(); err != nil {
		h.app.process.log.Error("inspected tunnels will fail until the CA can be opened and the config is reloaded", zap.Error(err))
	}
}

func formatHandlerName(server *caddyhttp.Server) string {
	return "the handler on " + strings.Join(caddyshim.AddressesOf(server), ", ")
}

// countPendingOwnPools must be called while the first handler that has a pool of its own is provisioned.
func countPendingOwnPools(ctx caddy.Context) (count int) {
	for _, c := range caddyshim.PendingHandlers(ctx) {
		if c.HasSources() {
			count++
		}
	}
	return count
}

var invalidNameCharacters = regexp.MustCompile(`[^A-Za-z0-9.]+`)

// chooseOwnPoolName depends on where the handler listens and not on its exits, so
// that pins and budgets survive a change of those.
func (h *Handler) chooseOwnPoolName() string {
	pools, ports := h.app.plan.Pools, caddyshim.PortsOf(h.server)
	if h.app.countOwnPools() <= 1 && pools["default"] == nil {
		return "default"
	}
	base := fmt.Sprint("port", append(ports, 0)[0])
	// Caddy provisions servers in no fixed order, so those on one port need more than a counter.
	for _, other := range caddyshim.HTTPApp(h.app.ctx).Servers {
		if other != h.server && slices.Equal(caddyshim.PortsOf(other), ports) {
			base = "at" + invalidNameCharacters.ReplaceAllString(strings.Join(caddyshim.AddressesOf(h.server), "_"), "_")
		}
	}
	name := base
	for n := 2; pools[name] != nil; n++ {
		name = fmt.Sprint(base, "_", n)
	}
	return name
}

// checkPolicyNames names every user of a missing policy, not just the first:
// it may have been deleted through the config API.
func (h *Handler) checkPolicyNames(ctx caddy.Context) error {
	for _, origin := range append([]config.Origin{{Rules: h.Rules}}, h.Origins...) {
		name := origin.Policy.Name
		if _, err := h.app.plan.Policies.Get(name); err != nil {
			var users []string
			for server, c := range caddyshim.PendingHandlers(ctx) {
				users = append(users, listPolicyUsers(c, name, formatHandlerName(server))...)
			}
			return fmt.Errorf("policy %s is in use by %s, so it must be defined: %w", name, strings.Join(users, " and "), err)
		}
	}
	return nil
}

// listPolicyUsers names the parts of a handler that use a policy.
func listPolicyUsers(c *config.Handler, policyName, handlerName string) (users []string) {
	if policy.ResolveAlias(c.Policy.Name) == policyName {
		users = append(users, handlerName)
	}
	for _, o := range c.Origins {
		if o.Policy.Name != "" && policy.ResolveAlias(o.Policy.Name) == policyName {
			users = append(users, fmt.Sprintf("origin %s in %s", strings.Join(o.Hosts, " "), handlerName))
		}
	}
	return users
}
