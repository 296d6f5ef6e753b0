package module

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/caddyserver/caddy/v2"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/caddyshim/handover"
	"github.com/exitvane/exitvane/internal/proxy"
)

func init() { caddyshim.RegisterPersistentSockets(addListener) }

// A reload runs: new Provision, new Start, the old config's "stopping" event,
// old Stop, old Cleanup. That event is the first sure sign that Caddy has
// accepted the new config: until then another app may fail to start, and a
// changed pool would have moved sessions for good. So the new config is
// activated there, and a rejected one goes from Start to Cleanup without effect.

// Start activates this config if none is running, and otherwise registers it as the successor.
func (a *App) Start() error {
	if a.process.active.Load() == nil {
		a.activateConfig()
	} else {
		a.process.next.Store(a)
	}
	return nil
}

func (a *App) handleStopping() error {
	if caddy.Exiting() {
		a.process.getShutdownStart()
	}
	return a.activateSuccessor()
}

// Stop leaves the work to Cleanup, which runs after the HTTP servers have stopped.
func (*App) Stop() error { return nil }

// Cleanup shuts down if no config has followed, and releases what Provision acquired.
func (a *App) Cleanup() error {
	if a.state == nil {
		return nil
	}
	defer a.process.releaseReference()
	defer a.state.releaseReference()
	defer a.markDecided()
	a.process.next.CompareAndSwap(a, nil)
	// Another subscriber can abort the stopping event before it arrives here.
	if err := a.activateSuccessor(); a.process.active.Load() != a {
		return err
	}
	if caddy.Exiting() {
		ctx, cancel := context.WithDeadline(context.Background(), a.process.getShutdownStart().Add(caddyshim.GracePeriod(a.ctx)))
		defer cancel()
		a.process.drainTunnels(ctx)
	}
	a.process.active.Store(nil)
	a.stopPools()
	return a.state.closeStore()
}

func (a *App) activateConfig() {
	a.process.log.SetTarget(a.ctx.Logger())
	a.state.webhooks.SetReceivers(a.plan.Webhooks)
	a.state.openStore(a.plan.State)
	// All handlers share one cache, beside the state file if there is one.
	parent := cmp.Or(a.plan.State.Directory(), filepath.Join(caddy.AppDataDir(), appID))
	a.state.cache.Configure(filepath.Join(parent, "cache", a.plan.Environment), a.maxCacheSize, a.process.log.Named("cache"))
	var proxies []*proxy.Proxy
	for _, h := range a.handlers {
		h.prepareCA()
		proxies = append(proxies, h.proxy)
	}
	endConfigSwap := a.process.proxy.BeginConfigSwap()
	a.startPools()
	a.process.proxy.Install(proxies)
	endConfigSwap()
	a.checks.Start()
	a.isAccepted = true
	a.process.active.Store(a)
	a.markDecided()
	for _, listener := range a.pendingListeners {
		listener.Begin()
	}
}

// activateSuccessor does nothing unless this config is active and has a successor.
func (a *App) activateSuccessor() (err error) {
	next := a.process.next.Load()
	if next == nil || a.process.active.Load() != a {
		return nil
	}
	a.process.next.Store(nil)
	// The next store may be the same file, whose lock this one holds.
	if next.state != a.state || next.plan.State != a.plan.State {
		err = a.state.closeStore()
	}
	next.activateConfig()
	caddyshim.SkipShutdownDelay(a.ctx, next.ctx)
	a.stopPools()
	a.clients.WaitUntilIdle()
	return err
}

// addListener may run before or after activate, as Caddy starts apps in no fixed order.
func addListener(ctx caddy.Context, listener *handover.Generation) error {
	app, err := ctx.AppIfConfigured(appID)
	if err != nil {
		return err
	}
	if a := app.(*App); a.isAccepted {
		listener.Begin()
	} else {
		a.pendingListeners = append(a.pendingListeners, listener)
	}
	return nil
}
