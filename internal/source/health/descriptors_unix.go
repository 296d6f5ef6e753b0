//go:build unix

package health

import (
	"math"
	"syscall"
)

// getDescriptorLimit is how many files and sockets the process may have open.
func getDescriptorLimit() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxUint64
	}
	return uint64(limit.Cur) //nolint:unconvert // It is signed on some systems.
}
