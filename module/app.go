// Package module plugs exitvane into Caddy: the app, the handlers, the listener wrapper
// and the admin routes. It only wires; the config's schema and the work are under internal/.
package module

import (
	"errors"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddypki"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/caddyshim/handover"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/geoip"
	"github.com/exitvane/exitvane/internal/source/health"
	"github.com/exitvane/exitvane/module/resolve"
)

const appID = "exitvane"

func init() { caddy.RegisterModule(new(App)) }

// App holds the pools, policies and state that exitvane handlers share. It
// needs no config if each handler brings its own exits.
type App struct {
	config.App

	ctx     caddy.Context
	plan    *resolve.App
	process *processState
	state   *environmentState
	geo     *geoip.DB
	checks  *health.Runner
	api     *admin.API
	// openAuthority opens the CA at its first call, which is never during Provision.
	openAuthority func() (*caddypki.CA, error)
	// countOwnPools returns how many handlers have a pool of their own.
	countOwnPools func() int

	// The handlers' Provision completes these, and they do not change after Start.
	sources    map[string]*source.Manager
	handlers   []*Handler
	ownPorts   access.OwnPorts
	trustFiles []string
	// maxCacheSize is the largest max_size of any handler, or 0 if none has a cache.
	maxCacheSize int64

	// addedExitsMutex keeps an older reading of the added exits from replacing a newer one.
	addedExitsMutex sync.Mutex
	// stopPools stops the health checks and what startPools began, and waits for them.
	stopPools func()

	// pendingListeners begin to accept when this config is activated.
	pendingListeners []*handover.Generation
	clients          handover.Clients

	// decided is closed by markDecided once this config is activated or rejected. isAccepted then says which.
	decided     chan struct{}
	markDecided func()
	isAccepted  bool
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(App) }}
}

// UnmarshalJSON suggests the nearest name for an unknown key.
func (a *App) UnmarshalJSON(raw []byte) error { return config.Decode(raw, &a.App) }

// Provision checks the config and reads its files. It changes nothing that a
// running config uses, and writes nothing, since it also serves `caddy validate`.
func (a *App) Provision(ctx caddy.Context) (err error) {
	a.ctx, a.decided, a.sources = ctx, make(chan struct{}), map[string]*source.Manager{}
	a.markDecided = sync.OnceFunc(func() { close(a.decided) })
	a.openAuthority = sync.OnceValues(func() (*caddypki.CA, error) { return caddyshim.OpenAuthority(ctx) })
	a.countOwnPools = sync.OnceValue(func() int { return countPendingOwnPools(ctx) })
	a.ownPorts.Admin = caddyshim.AdminPort(ctx)
	if a.plan, err = resolve.NewApp(&a.App); err != nil {
		return err
	}
	if a.geo, err = geoip.Open(a.plan.GeoIPFiles...); err != nil {
		return err
	}
	a.process = acquireProcess()
	a.state = acquireEnvironment(a.plan.Environment, a.process.log)
	a.checks = health.NewRunner(a.state.engine, a.geo)
	a.api = admin.New(a.newAdminBackend())
	return errors.Join(a.openSources(), caddyshim.OnStopping(ctx, a.handleStopping), registerMetrics(ctx))
}

// getApp returns the app of the config being provisioned, configured or not.
func getApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.App(appID)
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
