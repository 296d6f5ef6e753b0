package proxy

import (
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/tunnel"
)

// idleTimer releases a transfer's concurrency permit while no bytes move, as a tunnel does. Otherwise
// a few event streams, or clients that have stopped reading, would block all other requests.
type idleTimer struct {
	mu    sync.Mutex
	lease *engine.Lease
	timer *time.Timer
	// isRunning is set while the timer runs, and isIdle once it has expired.
	isRunning, isIdle bool
}

// restartTimer begins a wait for bytes, and ends any earlier one.
func (t *idleTimer) restartTimer(lease *engine.Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.markActive()
	t.lease, t.isRunning = lease, true
	if t.timer == nil {
		t.timer = time.AfterFunc(tunnel.IdleAfter, t.markIdle)
	} else {
		t.timer.Reset(tunnel.IdleAfter)
	}
}

func (t *idleTimer) stopTimer() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.markActive()
}

func (t *idleTimer) markActive() {
	if t.isRunning {
		t.timer.Stop()
	}
	if t.isIdle {
		t.lease.SetIdle(false)
	}
	t.isRunning, t.isIdle = false, false
}

func (t *idleTimer) markIdle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isRunning && !t.isIdle {
		t.isIdle = true
		t.lease.SetIdle(true)
	}
}
