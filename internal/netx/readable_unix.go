//go:build unix

package netx

import (
	"net"
	"syscall"
)

// IsReadable reports, without waiting, whether a read would return bytes, the end or an error.
func IsReadable(conn net.Conn) bool {
	raw, err := FindTCPConn(conn).SyscallConn()
	if err != nil {
		return true
	}
	var errno syscall.Errno
	err = raw.Control(func(fd uintptr) { errno = peekByte(fd) })
	return err != nil || errno != syscall.EAGAIN
}
