package machine

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// On Windows, syscall.EMFILE and the other POSIX names are values that Go invents and no system call returns.
const (
	addressInUse        = windows.WSAEADDRINUSE
	addressNotAvailable = windows.WSAEADDRNOTAVAIL
)

var descriptorErrnos = []syscall.Errno{
	windows.WSAEMFILE, windows.WSAENOBUFS,
	windows.ERROR_TOO_MANY_OPEN_FILES, windows.ERROR_NOT_ENOUGH_MEMORY, windows.ERROR_NO_SYSTEM_RESOURCES,
}
