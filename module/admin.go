package module

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/dashboard"
	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/telemetry/metrics"
)

func init() { caddy.RegisterModule(adminRoutes{}) }

// adminRoutes puts exitvane's routes on Caddy's admin endpoint, under /exitvane/.
type adminRoutes struct{}

// CaddyModule returns the Caddy module information.
func (adminRoutes) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.exitvane", New: func() caddy.Module { return new(adminRoutes) }}
}

// Routes implements caddy.AdminRouter.
func (adminRoutes) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{{Pattern: admin.Prefix, Handler: caddy.AdminHandlerFunc(serveAdmin)}}
}

// Provision implements caddy.Provisioner. /metrics keeps this config's registry
// even if the config is then rejected, perhaps before the app has been provisioned.
func (adminRoutes) Provision(ctx caddy.Context) error { return registerMetrics(ctx) }

func serveAdmin(w http.ResponseWriter, r *http.Request) error {
	app := findActiveApp()
	if app == nil {
		return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config does not use exitvane")}
	}
	app.api.ServeHTTP(w, r)
	return nil
}

// findActiveApp returns the app of the active config, or nil. The result is not cached,
// because the admin endpoint that a rejected config set up stays in service.
func findActiveApp() *App {
	found, _ := caddy.ActiveContext().AppIfConfigured(appID)
	app, ok := found.(*App)
	if ok {
		<-app.decided // Caddy makes a config active shortly before activate has run.
	}
	return app
}

var (
	_ caddy.AdminRouter = adminRoutes{}
	_ caddy.Provisioner = adminRoutes{}
)

// collector reports on the active config, whichever config's registry is scraped.
var collector = metrics.New(func() *metrics.Source {
	if app := findActiveApp(); app != nil {
		return &metrics.Source{Engine: app.state.engine, Lists: app.Sources(), IsStateOK: app.state.getStoreStatus().Problem == "", Cache: app.state.cache.Status()}
	}
	return nil
})

// registerMetrics adds exitvane's metrics to the registry of the config being provisioned.
func registerMetrics(ctx caddy.Context) error {
	err := ctx.GetMetricsRegistry().Register(collector)
	if _, isDuplicate := errors.AsType[prometheus.AlreadyRegisteredError](err); err != nil && !isDuplicate {
		return fmt.Errorf("registering metrics: %w", err)
	}
	return nil
}

func init() { caddy.RegisterModule(Dashboard{}) }

// Dashboard serves exitvane's dashboard and admin routes under /exitvane/, and
// passes other requests on. Unless a handler before it has authenticated the
// user, it serves only clients on this machine.
type Dashboard struct{ server *admin.Dashboard }

// CaddyModule returns the Caddy module information.
func (Dashboard) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.exitvane_dashboard", New: func() caddy.Module { return new(Dashboard) }}
}

// Provision implements caddy.Provisioner.
func (d *Dashboard) Provision(ctx caddy.Context) error {
	app, err := getApp(ctx)
	if err != nil {
		return err
	}
	app.ownPorts.Dashboards = append(app.ownPorts.Dashboards, caddyshim.PortsOf(caddyshim.ServerOf(ctx))...)
	d.server = admin.NewDashboard(app.api, dashboard.Page(), isAuthenticated)
	return nil
}

func isAuthenticated(r *http.Request) bool {
	repl, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
	return ok && repl.ReplaceAll("{http.auth.user.id}", "") != ""
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if !d.server.HandlesRequest(r) {
		return next.ServeHTTP(w, r)
	}
	d.server.ServeHTTP(w, r)
	return nil
}

var (
	_ caddy.Provisioner           = (*Dashboard)(nil)
	_ caddyhttp.MiddlewareHandler = (*Dashboard)(nil)
)
