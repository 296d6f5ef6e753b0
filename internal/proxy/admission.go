package proxy

import (
	"cmp"
	"errors"
	"net/http"
	"net/netip"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/tunnel"
	"github.com/exitvane/exitvane/internal/upstream"
)

// An admission is a client and its target, as one config has admitted them.
type admission struct {
	proxy    *Proxy
	client   access.Client
	target   target
	settings *originSettings
	// peer and login are the client's address and Proxy-Authorization, for a later config to check again.
	peer, login string
	// served is filled in for the access log. It may be nil.
	served *Served
}

// admitRequest sets as much of the admission as it has established, also with an error.
func (a *admission) admitRequest(r *h1.Request) (denial *h1.ProxyError) {
	if a.client, denial = a.proxy.authorizer.AdmitClient(r.RemoteAddr, r.Header); denial != nil {
		return denial
	}
	if a.target, denial = parseTarget(r); denial != nil {
		return denial
	}
	a.settings = a.proxy.origins.findSettings(a.target.host)
	if denial := a.checkTarget(a.proxy, a.client); denial != nil {
		return denial
	}
	return a.proxy.rejectOwnListener(a.target)
}

func (a *admission) checkTarget(p *Proxy, client access.Client) *h1.ProxyError {
	if a.target.host == OwnHost {
		return nil
	}
	return p.authorizer.CheckTarget(client, a.target.host, a.target.port)
}

func (p *Proxy) rejectOwnListener(t target) *h1.ProxyError {
	if t.host != OwnHost && p.config.IsOwn != nil && p.config.IsOwn(t.host, t.port) {
		return h1.NewProxyError(http.StatusForbidden, "proxy_loop_detected", "The target %s is, or could lead to, this server's own admin endpoint or dashboard.", t.hostPort())
	}
	return nil
}

// authorizeUnder applies another proxy's access rules, and returns the client as that proxy sees it.
func (a *admission) authorizeUnder(p *Proxy) (access.Client, *h1.ProxyError) {
	client, denial := p.authorizer.AdmitClient(a.peer, h1.Header{
		{Name: "Proxy-Authorization", Value: a.login},
		{Name: "Exitvane-Session", Value: a.client.Session}, {Name: "Exitvane-Slot", Value: a.client.Slot},
		{Name: "Exitvane-Country", Value: a.client.Country}, {Name: "Exitvane-Pool", Value: a.client.Pool},
	})
	if denial != nil {
		return client, denial
	}
	return client, a.checkTarget(p, client)
}

// copyToProxy returns the admission with p's settings for its target.
func (a admission) copyToProxy(p *Proxy) *admission {
	a.proxy, a.settings = p, p.origins.findSettings(a.target.host)
	return &a
}

func (a *admission) originName() string { return cmp.Or(a.settings.name, a.target.host) }

// describeClient begins the record for the access log.
func (a *admission) describeClient() {
	if a.served != nil {
		*a.served = Served{User: a.client.User, Session: a.client.Session, Slot: a.client.Slot}
	}
}

func (a *admission) describeOrigin() {
	if a.served != nil {
		a.served.Origin = a.originName()
	}
}

func (a *admission) newEngineRequest() engine.Request {
	client, pools := &a.client, a.proxy.authorizer.PoolsOf(a.client.User)
	r := engine.Request{
		Origin: a.originName(), Target: a.target.path, Policy: a.settings.Policy,
		Pool: cmp.Or(client.Pool, pools[0]), PoolBound: client.Pool != "", Country: client.Country,
		Handler: a.proxy.config.Name, User: client.User, Session: client.Session, Slot: client.Slot,
		Pools: pools, Confined: a.proxy.authorizer.IsRestricted(client.User),
	}
	pool, ignoresCountry := a.settings.Pool, a.settings.IgnoresCountry
	if rule := a.target.assetRule; rule.Pool != "" {
		pool, ignoresCountry = rule.Pool, rule.IgnoresCountry
	}
	if pool != "" {
		r.Pool, r.PoolBound, r.Routed = pool, false, true
	}
	if ignoresCountry {
		r.Country = ""
	}
	if r.Session != "" {
		r.Site = findRegistrableDomain(a.target.host)
	}
	return r
}

// hijackClient sends the response that makes a tunnel of a client's connection, and takes that over. It returns nil if it cannot.
func (a *admission) hijackClient(w h1.ResponseWriter, r *h1.Request, head *h1.Response) *tunnel.Client {
	conn, buffered, err := w.Hijack(head)
	if errors.Is(err, http.ErrNotSupported) {
		h1.NewProxyError(http.StatusInternalServerError, "proxy_internal_error", "A handler before exitvane keeps it from taking over the connection.").WriteResponse(w)
	}
	if err != nil {
		return nil
	}
	isStream := r.Major > 1
	// The wrapper with which Caddy's access log counts bytes cannot half-close.
	if _, canHalfClose := conn.(netx.HalfCloser); !canHalfClose && r.Conn != nil && r.Conn != conn {
		conn = &netx.SplitConn{Conn: r.Conn, Reader: conn, Writer: conn}
	}
	// A stream lasts only as long as its handler, and served is read when the handler returns.
	holdsHandler := isStream || a.served != nil && a.proxy.config.HoldTunnels
	if !holdsHandler {
		a.served = nil
	}
	return &tunnel.Client{Conn: netx.Wrap(conn), BufferedInput: buffered, IsSpliceable: !isStream && r.TLS == nil, HoldsHandler: holdsHandler}
}

// dialFilter applies a handler's rules on targets to the addresses that a local exit dials.
type dialFilter struct{ proxy *Proxy }

// newDialFilter returns nil for an upstream proxy, whose pooled connections can then serve any handler.
func (p *Proxy) newDialFilter(x *exit.Exit) upstream.DialFilter {
	if x.Scheme != exit.Local {
		return nil
	}
	return dialFilter{p}
}

func (f dialFilter) CheckAddress(host string, address netip.AddrPort) *h1.ProxyError {
	addr := address.Addr().Unmap().WithZone("")
	if isOwn := f.proxy.config.IsOwn; isOwn != nil && isOwn(addr.String(), address.Port()) {
		return h1.NewProxyError(http.StatusForbidden, "proxy_loop_detected", "The target %s resolves to this server itself.", host)
	}
	return f.proxy.authorizer.CheckResolved(host, addr)
}
