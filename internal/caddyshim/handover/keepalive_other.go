//go:build !linux

package handover

import "net"

// InheritKeepAlive does nothing here, so net sets the options on each connection.
func InheritKeepAlive(*net.ListenConfig) {}
