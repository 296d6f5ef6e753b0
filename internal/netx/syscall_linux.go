//go:build !race

package netx

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sockets are non-blocking, so these calls bypass the scheduler. An ordinary system call
// wakes the runtime's monitor thread, which then hands the processor to another thread during each send.

func receiveBytes(fd uintptr, p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

func sendBytes(fd uintptr, p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func peekByte(fd uintptr) unix.Errno {
	var b byte
	_, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&b)), 1, unix.MSG_PEEK, 0, 0)
	return errno
}
