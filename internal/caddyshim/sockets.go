package caddyshim

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/exitvane/exitvane/internal/caddyshim/handover"
)

// persistentNetwork is TCP on a socket that outlives reloads. Caddy's own TCP opens
// a new socket for each config, and resets what is queued on the old one.
const persistentNetwork = "exitvane"

// sockets holds each socket for as long as some config listens on it.
var sockets = caddy.NewUsagePool()

// RegisterPersistentSockets must be called from init. Each server's generation on a socket
// is given to add, with the context of the server's config.
func RegisterPersistentSockets(add func(caddy.Context, *handover.Generation) error) {
	caddy.RegisterNetwork(persistentNetwork, func(ctx context.Context, _, host, ports string, offset uint, config net.ListenConfig) (any, error) {
		caddyCtx, ok := ctx.(caddy.Context)
		if !ok {
			return nil, errors.New("the network " + persistentNetwork + " is only for servers with an exitvane handler")
		}
		address, err := caddy.ParseNetworkAddress(net.JoinHostPort(host, ports))
		if err != nil {
			return nil, err
		}
		generation, err := newGeneration(ctx, address.At(offset), config)
		if err != nil {
			return nil, err
		}
		if err := add(caddyCtx, generation); err != nil {
			return nil, errors.Join(err, generation.Close())
		}
		return generation, nil
	})
	caddyhttp.RegisterNetworkHTTP3(persistentNetwork, "udp")
}

// UsePersistentSockets moves a server's TCP addresses to persistentNetwork. A handler cannot
// add a listener wrapper, and users should not have to.
func UsePersistentSockets(ctx caddy.Context, server *caddyhttp.Server) {
	for i, listen := range server.Listen {
		address, err := caddy.ParseNetworkAddress(listen)
		if err == nil && address.Network == "tcp" && address.StartPort > 0 && !isClaimedTwice(ctx, listen) {
			server.Listen[i] = persistentNetwork + "/" + strings.TrimPrefix(listen, "tcp/")
		}
	}
}

// isClaimedTwice finds a mistake that Caddy reports only if the address is left as it is.
func isClaimedTwice(ctx caddy.Context, listen string) bool {
	claims := 0
	for _, server := range HTTPApp(ctx).Servers {
		if slices.Contains(server.Listen, listen) {
			claims++
		}
	}
	return claims > 1
}

// AddressesOf returns a server's addresses as the user wrote them.
func AddressesOf(server *caddyhttp.Server) []string {
	addresses := make([]string, len(server.Listen))
	for i, listen := range server.Listen {
		addresses[i] = strings.TrimPrefix(listen, persistentNetwork+"/")
	}
	return addresses
}

type socketKey struct {
	address   caddy.NetworkAddress
	keepAlive net.KeepAliveConfig
}

type persistentSocket struct{ *handover.Socket }

func (s persistentSocket) Destruct() error { return s.Close() }

func newGeneration(ctx context.Context, address caddy.NetworkAddress, config net.ListenConfig) (*handover.Generation, error) {
	key := socketKey{address, config.KeepAliveConfig}
	socket, _, err := sockets.LoadOrNew(key, func() (caddy.Destructor, error) {
		handover.InheritKeepAlive(&config)
		l, err := address.Listen(ctx, 0, config)
		if err != nil {
			return nil, err
		}
		return persistentSocket{handover.NewSocket(l.(net.Listener))}, nil
	})
	if err != nil {
		return nil, err
	}
	return socket.(persistentSocket).NewGeneration(func() error {
		_, err := sockets.Delete(key)
		return err
	}), nil
}
