package upstream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/machine"
	"github.com/exitvane/exitvane/internal/outcome"
)

// A DialFilter decides which addresses a local exit may dial. It must be comparable.
type DialFilter interface {
	// CheckAddress returns an error if an address that host resolved to must not be dialed.
	CheckAddress(host string, address netip.AddrPort) *h1.ProxyError
}

// checkLocalAddress stands in for connecting to a proxy: the address must still be this machine's.
func checkLocalAddress(x *exit.Exit) error {
	if err := machine.CheckAddress(x.Source()); err != nil {
		return newError(outcome.ExitUnreachable, "choosing the source address", err)
	}
	return nil
}

// dialLocal connects to the target itself. Each address is filtered as it is
// dialled, so a name that resolves differently each time gains nothing.
func (d Dialer) dialLocal(ctx context.Context, x *exit.Exit, target string) (net.Conn, error) {
	if err := checkLocalAddress(x); err != nil {
		return nil, err
	}
	source := x.Source()
	host, _, _ := net.SplitHostPort(target)
	dialer := net.Dialer{KeepAlive: -1}
	dialer.Control = func(_, address string, socket syscall.RawConn) error {
		resolved, err := netip.ParseAddrPort(address)
		if err == nil && d.DialFilter != nil {
			if denial := d.DialFilter.CheckAddress(host, resolved); denial != nil {
				return denial
			}
		}
		if err != nil || !source.IsValid() {
			return err
		}
		return machine.PrepareSource(socket)
	}
	if source.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
	}
	conn, err := dialer.DialContext(ctx, "tcp", target)
	if err != nil {
		return nil, newLocalDialError(err, source)
	}
	return conn, nil
}

// newLocalDialError takes a failed dial as a proxy would: it concerns this target, not the exit.
func newLocalDialError(err error, source netip.Addr) *Error {
	const step = "connecting to the target"
	if denial, ok := errors.AsType[*h1.ProxyError](err); ok {
		return &Error{Kind: outcome.Abandoned, Detail: denial.Error(), cause: denial}
	}
	// That is net's error for a target with no address of the source's family.
	if _, ok := errors.AsType[*net.AddrError](err); ok && source.Is4() {
		err = errors.New("it has no IPv4 address")
	} else if ok {
		err = errors.New("it has no IPv6 address")
	}
	if netx.IsTimeout(err) {
		return newError(outcome.NoResponse, step, err)
	}
	return newError(outcome.TargetRefused, step, err)
}
