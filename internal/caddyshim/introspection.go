package caddyshim

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/exitvane/exitvane/internal/config"
)

// What a handler can learn of the HTTP config around it while it is being
// provisioned. Caddy drops a route's raw JSON only once all of that route's
// handlers are loaded, so the route of the handler at hand and all later ones
// are still there to be read.

// ServerOf returns the server whose handler is being provisioned.
func ServerOf(ctx caddy.Context) *caddyhttp.Server {
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		return server
	}
	return new(caddyhttp.Server)
}

// HTTPApp returns the HTTP app, which may be half provisioned.
func HTTPApp(ctx caddy.Context) *caddyhttp.App {
	if app, err := ctx.AppIfConfigured("http"); err == nil {
		return app.(*caddyhttp.App)
	}
	return new(caddyhttp.App)
}

// PortsOf lists the ports on which a server listens.
func PortsOf(server *caddyhttp.Server) (ports []uint16) {
	for _, listen := range server.Listen {
		if address, err := caddy.ParseNetworkAddress(listen); err == nil && address.StartPort > 0 {
			for port := address.StartPort; port <= address.EndPort; port++ {
				ports = append(ports, uint16(port))
			}
		}
	}
	return ports
}

// CheckSiteAddress rejects a site that is named by a host. A proxy request
// names its target, so it would miss the route and get Caddy's empty 200.
func CheckSiteAddress(server *caddyhttp.Server) error {
	i := slices.IndexFunc(server.Routes, func(r caddyhttp.Route) bool { return r.HandlersRaw != nil })
	if i < 0 {
		return nil
	}
	var hosts []string
	for _, set := range server.Routes[i].MatcherSets {
		before := len(hosts)
		for _, matcher := range set {
			if host, ok := matcher.(*caddyhttp.MatchHost); ok {
				hosts = append(hosts, *host...)
			}
		}
		if len(hosts) == before {
			return nil
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	port := append(PortsOf(server), 8080)[0]
	return fmt.Errorf("the site address has a host (%[1]s), so proxy requests, which name other hosts, would never reach exitvane; "+
		"write the address as :%[2]d, and choose the interface with `bind`, as in `bind 127.0.0.1` (for a proxy behind TLS, write `:%[2]d, %[1]s:%[2]d`; in JSON, drop the route's host matcher)",
		hosts[0], port)
}

// AllowOtherHosts handles strict_sni_host, which responds with 421 to a request
// that names another host than TLS did, as every proxy request does. Caddy turns
// it on for client_auth, so that a client cannot bypass one name's TLS policy by naming
// another. With a single policy there is none to bypass, so it is turned off again.
func AllowOtherHosts(server *caddyhttp.Server) error {
	policies := server.TLSConnPolicies
	switch {
	case server.StrictSNIHost == nil || !*server.StrictSNIHost || len(policies) == 0:
		return nil
	case len(policies) == 1 && policies[0].ClientAuthentication != nil && policies[0].ClientAuthentication.Active():
		server.StrictSNIHost = new(false)
		return nil
	}
	return errors.New("strict_sni_host is on for this port, by that option or by a site's client_auth, so every proxy request would get a 421; " +
		"give the proxy a port of its own without that option, where it can have its own client_auth")
}

// PendingHandlers yields the config of each exitvane handler that is not loaded yet, with its server.
func PendingHandlers(ctx caddy.Context) iter.Seq2[*caddyhttp.Server, *config.Handler] {
	return func(yield func(*caddyhttp.Server, *config.Handler) bool) {
		servers := HTTPApp(ctx).Servers
		for _, key := range slices.Sorted(maps.Keys(servers)) {
			raw, _ := json.Marshal(servers[key]) // It was read from JSON.
			for _, handler := range findHandlers(raw) {
				if !yield(servers[key], handler) {
					return
				}
			}
		}
	}
}

func findHandlers(raw json.RawMessage) (found []*config.Handler) {
	var members map[string]json.RawMessage
	var items []json.RawMessage
	if json.Unmarshal(raw, &members) == nil && string(members["handler"]) == `"exitvane"` {
		delete(members, "handler")
		handler := new(config.Handler)
		_ = config.Decode(caddyconfig.JSON(members, nil), handler) // The handler's own Provision reports an error.
		return []*config.Handler{handler}
	}
	if json.Unmarshal(raw, &items) != nil {
		items = slices.Collect(maps.Values(members))
	}
	for _, item := range items {
		found = append(found, findHandlers(item)...)
	}
	return found
}
