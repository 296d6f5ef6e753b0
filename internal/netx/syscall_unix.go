//go:build unix && (race || !linux)

package netx

import (
	"errors"
	"syscall"
)

// Package syscall tells the race detector that a write to a socket happens before its read.

func receiveBytes(fd uintptr, p []byte) (int, syscall.Errno) {
	n, err := syscall.Read(int(fd), p)
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func sendBytes(fd uintptr, p []byte) (int, syscall.Errno) {
	n, err := syscall.Write(int(fd), p)
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

func peekByte(fd uintptr) syscall.Errno {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno
}
