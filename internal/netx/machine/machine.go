// Package machine knows which addresses are this machine's, and sends from them.
package machine

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// addressCacheTTL is how long a reading of the system's addresses is used. Reading
// them for each connection would cost more than making it.
const addressCacheTTL = 2 * time.Second

var addressCache struct {
	sync.Mutex
	prefixes []netip.Prefix
	read     time.Time
}

// listAddresses returns the addresses of the interfaces, and the prefixes that are
// routed to this machine. The last good reading stands in for one that fails.
func listAddresses() []netip.Prefix {
	addressCache.Lock()
	defer addressCache.Unlock()
	if time.Since(addressCache.read) >= addressCacheTTL {
		if prefixes, err := readAddresses(); err == nil {
			addressCache.prefixes, addressCache.read = prefixes, time.Now()
		}
	}
	return addressCache.prefixes
}

func readAddresses() ([]netip.Prefix, error) {
	interfaces, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	prefixes, err := readLocalRoutes()
	for _, address := range interfaces {
		if network, err := netip.ParsePrefix(address.String()); err == nil {
			prefixes = append(prefixes, toHostPrefix(network.Addr()))
		}
	}
	return prefixes, err
}

func toHostPrefix(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func isLocalPrefix(prefix netip.Prefix) bool {
	return slices.ContainsFunc(listAddresses(), func(own netip.Prefix) bool {
		return own.Bits() <= prefix.Bits() && own.Contains(prefix.Addr())
	})
}

// IsLocalAddress reports whether a connection to an address ends on this machine.
func IsLocalAddress(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLoopback() || addr.IsUnspecified() || isLocalPrefix(toHostPrefix(addr))
}

// CheckSource says whether the machine can send from every address of a
// prefix and receive the replies, and otherwise how to bring that about.
func CheckSource(prefix netip.Prefix) error {
	switch {
	case !prefix.IsValid() || isLocalPrefix(prefix):
		return nil
	case prefix.IsSingleIP():
		return fmt.Errorf("this machine cannot send from %s; add it to an interface, as in `ip address add %s dev eth0` "+
			"(behind NAT, write the private address that stands for it)", prefix.Addr(), prefix)
	}
	return fmt.Errorf("this machine cannot send from all of %s; have the prefix routed here, and on Linux run `ip route add local %[1]s dev lo`", prefix)
}

// CheckAddress is CheckSource for one address.
func CheckAddress(source netip.Addr) error { return CheckSource(toHostPrefix(source)) }
