package caddyshim

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"
)

// DefaultGracePeriod replaces Caddy's unlimited default, which one kept-alive tunnel could exhaust.
const DefaultGracePeriod = 10 * time.Second

// GracePeriod returns how long tunnels may continue after a shutdown begins.
func GracePeriod(ctx caddy.Context) time.Duration {
	return cmp.Or(time.Duration(HTTPApp(ctx).GracePeriod), DefaultGracePeriod)
}

type eventHandlerFunc func() error

func (f eventHandlerFunc) Handle(context.Context, caddy.Event) error { return f() }

// OnStopping calls handle when ctx's config is about to stop. In a reload, the next config has been accepted by then.
func OnStopping(ctx caddy.Context, handle func() error) error {
	events, err := ctx.App("events")
	if err != nil {
		return err
	}
	return events.(*caddyevents.App).On("stopping", eventHandlerFunc(handle))
}

// SkipShutdownDelay keeps a reload that closes no listener from waiting for
// shutdown_delay. Caddy finds that out by counting its own sockets, which persistent
// ones are not. Call it before the old config's HTTP app stops.
func SkipShutdownDelay(old, next caddy.Context) {
	staying := listAddresses(next)
	if !slices.ContainsFunc(listAddresses(old), func(address string) bool { return !slices.Contains(staying, address) }) {
		HTTPApp(old).ShutdownDelay = 0
	}
}

func listAddresses(ctx caddy.Context) (addresses []string) {
	for _, server := range HTTPApp(ctx).Servers {
		addresses = append(addresses, AddressesOf(server)...)
	}
	return addresses
}
