//go:build !linux

package machine

import (
	"net/netip"
	"syscall"
)

// readLocalRoutes returns none: only Linux can accept traffic for a whole prefix.
func readLocalRoutes() ([]netip.Prefix, error) { return nil, nil }

// PrepareSource has nothing to do here.
func PrepareSource(syscall.RawConn) error { return nil }
