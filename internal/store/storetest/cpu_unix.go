//go:build unix

package storetest

import (
	"syscall"
	"time"
)

// MeasureCPU is the processor time that f costs this process. Unlike the time that
// passes, it depends little on what else the machine is doing.
func MeasureCPU(f func()) time.Duration {
	used := func() time.Duration {
		var u syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // fails only for an unknown target
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	before := used()
	f()
	return used() - before
}
