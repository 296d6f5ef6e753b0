//go:build !unix

package netx

import "net"

// IsReadable cannot look without waiting here, so a closed connection is found out by its use.
func IsReadable(net.Conn) bool { return false }
