package netx

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// lazyDeadline is the deadline of one direction. Most deadlines are moved long before they pass, several times
// in a request. So the connection's own is moved only if it is too late for a call, or has passed too early.
type lazyDeadline struct {
	tcp *net.TCPConn
	arm func(*net.TCPConn, time.Time) error

	mu               sync.Mutex
	requested, armed time.Time
	// busy is set during a call, expired once armed has, and exact if others use the connection too.
	busy, expired, exact bool
}

func (d *lazyDeadline) setDeadline(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requested = t
	if d.exact || d.busy && d.isArmedTooLate() {
		d.applyDeadline()
	}
	return nil
}

func (d *lazyDeadline) isArmedTooLate() bool {
	return !d.requested.IsZero() && (d.armed.IsZero() || d.requested.Before(d.armed))
}

func (d *lazyDeadline) applyDeadline() {
	d.armed, d.expired = d.requested, false
	_ = d.arm(d.tcp, d.armed) // It fails only on a closed connection, as the next call will.
}

// beginCall comes before a call. Calls must not overlap.
func (d *lazyDeadline) beginCall() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy = true
	if d.expired || d.isArmedTooLate() {
		d.applyDeadline()
	}
}

// endCall takes the call's error, and reports whether the call was interrupted too early and must be made again.
func (d *lazyDeadline) endCall(err error) (again bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy, d.expired = false, err != nil && errors.Is(err, os.ErrDeadlineExceeded)
	return d.expired && !d.requested.Equal(d.armed)
}

func (d *lazyDeadline) makeExact() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.exact {
		d.exact = true
		d.applyDeadline()
	}
}
