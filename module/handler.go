package module

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap/zapcore"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h1/nethttp"
	"github.com/exitvane/exitvane/internal/proxy"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler is a forward proxy that sends each request out by an exit. Requests
// that are not proxy requests go on to the next handler.
//
// It sets the placeholders {http.exitvane.exit}, {http.exitvane.attempts},
// {http.exitvane.session} and {http.exitvane.verdict}, and adds the same to the
// access log as the object "exitvane".
type Handler struct {
	config.Handler

	app    *App
	server *caddyhttp.Server
	proxy  *proxy.Proxy
	// name identifies the handler in errors and in the admin API.
	name        string
	inspectsAny bool
	// pools are those that clients may select, and users the names in basic_auth.
	pools, users []string
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.exitvane", New: func() caddy.Module { return new(Handler) }}
}

// UnmarshalJSON suggests the nearest name for an unknown key.
func (h *Handler) UnmarshalJSON(raw []byte) error { return config.Decode(raw, &h.Handler) }

// MarshalLogObject keeps the config's passwords out of Caddy's trace, which logs each handler that it calls.
func (h *Handler) MarshalLogObject(log zapcore.ObjectEncoder) error {
	log.AddString("name", h.name)
	return nil
}

const unlimitedIdleTimeout = 100 * 365 * 24 * time.Hour

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if !proxy.IsProxyRequest(r) {
		return next.ServeHTTP(w, r)
	}
	active, err := h.findActiveHandler(r.Context())
	if err != nil {
		return caddyhttp.Error(http.StatusServiceUnavailable, err)
	}
	if r.Method == http.MethodConnect && r.ProtoMajor >= 2 {
		// Such a tunnel is a request body to Caddy, which would end it after a
		// minute of inactivity. That is for idle_timeout to decide.
		if reads, _ := caddyhttp.IdleTimeoutsFromContext(r.Context()); reads != nil {
			reads.Override(unlimitedIdleTimeout, 0)
		}
	}
	// A client would mistake the server's own fields for the origin's.
	delete(w.Header(), "Server")
	delete(w.Header(), "Alt-Svc")
	isLogged := h.server.Logs != nil
	record := newAccessRecord(r, isLogged)
	nethttp.CallHandler(func(w h1.ResponseWriter, r *h1.Request) { h.serveWith(active, w, r, &record.Served) }, w, r)
	if isLogged {
		caddyshim.LogHijacked(w, r, record.Verdict != "")
	}
	return nil
}

// ServeDirect implements caddyshim.DirectHandler.
func (h *Handler) ServeDirect(w h1.ResponseWriter, r *h1.Request) (handled bool) {
	if r.Method != http.MethodConnect && !proxy.IsAbsoluteForm(r.Target) {
		return false
	}
	active, err := h.findActiveHandler(r.Context)
	if err == nil {
		h.serveWith(active, w, r, nil)
	}
	return err == nil
}

func (h *Handler) serveWith(active *Handler, w h1.ResponseWriter, r *h1.Request, served *proxy.Served) {
	if h.app.clients.IsDraining() && r.Method != http.MethodConnect {
		w.DisableKeepAlive()
	}
	active.proxy.Serve(w, r, served)
}

// findActiveHandler returns the handler that should serve. During a reload both servers
// may get requests, but the engine has the pools of only one of the two
// configs, and the new one may yet be rejected.
func (h *Handler) findActiveHandler(ctx context.Context) (*Handler, error) {
	activeApp := h.app.process.active.Load()
	if activeApp == h.app {
		return h, nil
	}
	// With several handlers on a server, they cannot be matched between the two configs.
	if activeApp != nil && h.app.findSoleHandler(h.server.Listen) == h {
		if counterpart := activeApp.findSoleHandler(h.server.Listen); counterpart != nil {
			return counterpart, nil
		}
	}
	select {
	case <-h.app.decided:
		if !h.app.isAccepted {
			return nil, errors.New("the config that opened this port was rejected")
		}
		return h, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// findSoleHandler returns nil unless exactly one handler has these addresses.
func (a *App) findSoleHandler(listen []string) *Handler {
	handlers := slices.DeleteFunc(slices.Clone(a.handlers), func(h *Handler) bool { return !slices.Equal(h.server.Listen, listen) })
	if len(handlers) != 1 {
		return nil
	}
	return handlers[0]
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
	_ caddyshim.DirectHandler     = (*Handler)(nil)
)
