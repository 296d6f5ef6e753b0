package faketime_test

import (
	"runtime/debug"
	"testing"
)

// TestMain trades memory for CPU time: a simulation allocates fast and retains little.
func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	debug.SetMemoryLimit(1 << 30)
	m.Run()
}
