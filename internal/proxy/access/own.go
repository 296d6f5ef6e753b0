package access

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/netx/machine"
)

// OwnPorts keeps the admin endpoint and the dashboard out of the proxy's
// reach. Both trust loopback clients, and an exit on this machine is one.
type OwnPorts struct {
	// Admin and Dashboards are fixed before the first request.
	Admin      uint16
	Dashboards []uint16
	// proxyHere is set once an upstream proxy has been seen to run on this machine.
	proxyHere atomic.Bool
}

const httpPort, httpsPort = 80, 443

// Contains reports whether a target is, or may be, one of the guarded listeners.
func (o *OwnPorts) Contains(host string, port uint16) bool {
	if port != o.Admin && !slices.Contains(o.Dashboards, port) {
		return false
	}
	if _, err := netip.ParseAddr(host); err == nil || o.isLocal(host) {
		return o.isLocal(host)
	}
	// A name can be made to resolve to loopback for the exit alone, so names are refused on
	// the admin endpoint's port, and on a dashboard's if a proxy runs here.
	if port == o.Admin {
		return true
	}
	if here := o.proxyHere.Load(); !here || port != httpPort && port != httpsPort {
		return here
	}
	// The web's own ports cannot be given up. There our resolver's word must do.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupHost(ctx, host)
	return slices.ContainsFunc(addresses, o.isLocal)
}

// AddExits takes all exits, to learn whether one runs on this machine.
func (o *OwnPorts) AddExits(exits ...exit.Exit) {
	// A local:// exit has each address filtered as it is dialled.
	if slices.ContainsFunc(exits, func(e exit.Exit) bool { return e.Scheme != exit.Local && o.isLocal(e.Host) }) {
		o.proxyHere.Store(true)
	}
}

func (o *OwnPorts) isLocal(host string) bool {
	addr, err := netip.ParseAddr(host)
	if err != nil {
		return isLocalhost(host)
	}
	return machine.IsLocalAddress(addr)
}
