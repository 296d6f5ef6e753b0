//go:build !linux

package netx

import "net"

// Wrap returns conn as it is.
func Wrap(conn net.Conn) net.Conn { return conn }

// Cork does nothing here, so a close follows the last bytes in a packet of its own.
func Cork(net.Conn) {}
