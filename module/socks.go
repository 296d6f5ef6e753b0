package module

import (
	"net"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func init() { caddy.RegisterModule(Socks{}) }

// Socks lets SOCKS5 clients use a port on which an exitvane handler serves
// HTTP, with the same accounts, sessions and rules.
type Socks struct{}

// CaddyModule returns the Caddy module information.
func (Socks) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners.exitvane_socks", New: func() caddy.Module { return new(Socks) }}
}

// WrapListener changes nothing: the handler's own listener wrapper serves SOCKS5 if it finds this one.
func (*Socks) WrapListener(l net.Listener) net.Listener { return l }

// EnablesSOCKS implements caddyshim.SOCKSMarker.
func (*Socks) EnablesSOCKS() {}

// UnmarshalCaddyfile is here because Caddy looks for it on a listener wrapper itself.
func (*Socks) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() || d.NextBlock(0) {
		return d.Err("exitvane_socks takes no settings")
	}
	return nil
}

var (
	_ caddy.ListenerWrapper = (*Socks)(nil)
	_ caddyfile.Unmarshaler = (*Socks)(nil)
)
