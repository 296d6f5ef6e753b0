package h1

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

const (
	// watchDelay is how long a handler waits on its context before the connection is watched.
	watchDelay = 50 * time.Millisecond
	// halfCloseWindow is how soon a client half-closes after its last request, if it does.
	halfCloseWindow = 500 * time.Millisecond
)

// disconnectWatcher is the context of a connection's requests. Noticing a disconnect takes a pending
// read on another goroutine, so that read starts only watchDelay after a handler has called Done.
type disconnectWatcher struct {
	context.Context
	cancel context.CancelFunc
	conn   *Conn

	mu    sync.Mutex
	timer *time.Timer
	// active is set while a handler runs, armed once it has called Done, and due watchDelay later.
	active, armed, due bool
	// bodyPending is set while the handler may still read the connection.
	bodyPending bool
	// halfCloseUntil is when the end of input starts to count as a disconnect.
	halfCloseUntil time.Time
	// readDone is closed when the read, if one was started, has returned.
	readDone chan struct{}
}

// Done implements context.Context.
func (w *disconnectWatcher) Done() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.active && !w.armed {
		w.armed = true
		if w.timer == nil {
			w.timer = time.AfterFunc(watchDelay, func() { w.setCondition(&w.due, true) })
		} else {
			w.timer.Reset(watchDelay)
		}
	}
	return w.Context.Done()
}

func (w *disconnectWatcher) beginRequest(isLastRequest, hasBody bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.active, w.due, w.bodyPending, w.halfCloseUntil = true, false, hasBody, time.Time{}
	if isLastRequest {
		w.halfCloseUntil = time.Now().Add(halfCloseWindow)
	}
}

// setCondition sets one of the watcher's conditions, and starts the read if all hold.
func (w *disconnectWatcher) setCondition(condition *bool, value bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if *condition = value; !w.active || !w.due || w.bodyPending || w.readDone != nil {
		return
	}
	_ = w.conn.conn.SetReadDeadline(time.Time{})
	readDone, halfCloseUntil := make(chan struct{}), w.halfCloseUntil
	w.readDone = readDone
	go func() {
		defer close(readDone)
		err := w.conn.in.fillBuffer()
		isHalfClose := errors.Is(err, io.EOF) && time.Now().Before(halfCloseUntil)
		if err != nil && !isHalfClose && !errors.Is(err, os.ErrDeadlineExceeded) {
			w.cancel()
		}
	}()
}

// endRequest returns once the watcher no longer uses the connection. It may leave the read deadline in the past.
func (w *disconnectWatcher) endRequest() {
	w.mu.Lock()
	if w.armed {
		w.timer.Stop()
	}
	readDone := w.readDone
	w.active, w.armed, w.readDone = false, false, nil
	w.mu.Unlock()
	if readDone != nil {
		_ = w.conn.conn.SetReadDeadline(netx.PastDeadline)
		<-readDone
	}
}
