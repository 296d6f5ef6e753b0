package machine

import (
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// The offsets of rtm_dst_len and rtm_type in a struct rtmsg.
const (
	routeBitsAt = 1
	routeTypeAt = 7
)

// readLocalRoutes returns the prefixes that `ip route add local` has made this machine's.
func readLocalRoutes() (prefixes []netip.Prefix, err error) {
	table, err := syscall.NetlinkRIB(syscall.RTM_GETROUTE, syscall.AF_UNSPEC)
	if err != nil {
		return nil, err
	}
	routes, err := syscall.ParseNetlinkMessage(table)
	if err != nil {
		return nil, err
	}
	for _, route := range routes {
		if route.Header.Type != syscall.RTM_NEWROUTE || route.Data[routeTypeAt] != syscall.RTN_LOCAL {
			continue
		}
		attributes, err := syscall.ParseNetlinkRouteAttr(&route)
		if err != nil {
			return nil, err
		}
		for _, attribute := range attributes {
			if addr, ok := netip.AddrFromSlice(attribute.Value); ok && attribute.Attr.Type == syscall.RTA_DST {
				prefixes = append(prefixes, netip.PrefixFrom(addr, int(route.Data[routeBitsAt])))
			}
		}
	}
	return prefixes, nil
}

// PrepareSource readies a socket for being bound to a source that CheckSource has passed.
func PrepareSource(socket syscall.RawConn) error {
	// Where an option is refused, the bind that follows tells whether it mattered.
	return socket.Control(func(fd uintptr) {
		// IPv6 binds to an address that is routed here, but on no interface, only with this.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1)
		// The port is then chosen at connect, so that one port can serve many targets.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1)
	})
}
