// Package file keeps one node's state in a bbolt file, and recovers from the file's faults.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

const (
	// saveInterval leaves the other half of the documented 2 seconds to the disk.
	saveInterval = time.Second
	// stallTimeout is how long pins wait for a disk that neither writes nor fails.
	stallTimeout = 5 * time.Second
)

var errStalled = errors.New("the disk has not finished a write in " + stallTimeout.String())

// Backend keeps state in a file. It queues nothing: records that cannot be
// written are dropped, and a later rewrite from memory replaces them.
type Backend struct {
	path, environment string
	engine            *engine.Engine
	monitor           *monitor.Monitor

	requests chan writeRequest
	// isWritable is false while there is no file, or the disk has stalled.
	isWritable atomic.Bool
	stop, done chan struct{}

	// Only the writer goroutine uses the remaining fields. file is nil while it cannot be opened.
	ticker *time.Ticker
	file   *logFile
	// loadedInfo describes the file that was last merged.
	loadedInfo fs.FileInfo
	// needsRewrite is set while the file lacks something that Drain will not repeat. It is not tried before retryAt.
	needsRewrite bool
	retryAt      time.Time
	errorCount   int
	// logBytes is the size of the log, and liveBytes its size when it was last rewritten.
	logBytes, liveBytes int
	// orphans are the batches that a failed rewrite wrote. They only use disk space.
	orphans []uint64
}

// A writeRequest asks to save pin or, if that is nil, all changes. done is closed afterwards.
type writeRequest struct {
	pin  *engine.SessionRecord
	done chan struct{}
}

// Open loads the file into the engine, and saves the engine's changes from then on.
func Open(path, environment string, e *engine.Engine, m *monitor.Monitor) *Backend {
	b := &Backend{
		path: path, environment: environment, engine: e, monitor: m, needsRewrite: codec.HasState(e), ticker: time.NewTicker(saveInterval),
		requests: make(chan writeRequest, codec.BatchRecords), stop: make(chan struct{}), done: make(chan struct{}),
	}
	e.SetPinStore(b)
	b.tryWithBackoff(b.openFile)
	go b.runWriter()
	return b
}

// CommitPin returns once the pin is on the disk. With one node there is no competing pin.
func (b *Backend) CommitPin(ctx context.Context, pin engine.SessionRecord) engine.SessionRecord {
	pin.Unsettled = false
	ctx, cancel := context.WithTimeoutCause(ctx, stallTimeout, errStalled)
	defer cancel()
	if errors.Is(b.submitRequest(ctx, &pin), errStalled) {
		b.isWritable.Store(false)
		b.monitor.RecordFailure(errStalled)
	}
	return pin
}

// Sync returns once the engine's changes are on the disk, unless that is failing.
func (b *Backend) Sync(ctx context.Context) { _ = b.submitRequest(ctx, nil) }

// submitRequest waits for the writer to serve a request. Its error is the cause of ctx's end.
func (b *Backend) submitRequest(ctx context.Context, pin *engine.SessionRecord) error {
	if !b.isWritable.Load() {
		return nil
	}
	request := writeRequest{pin, make(chan struct{})}
	for queue := b.requests; ; queue = nil {
		select {
		case queue <- request:
		case <-request.done:
			return nil
		case <-b.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (b *Backend) runWriter() {
	defer close(b.done)
	defer b.ticker.Stop()
	for {
		select {
		case first := <-b.requests:
			b.serveRequests(first)
		case <-b.ticker.C:
			b.saveChanges()
			if !time.Now().Before(b.retryAt) {
				b.maintainLog()
			}
		case <-b.stop:
			if b.saveChanges(); b.needsRewrite {
				b.maintainLog()
			}
			b.closeFile()
			return
		}
	}
}

// serveRequests is a group commit: the requests that queued during one write
// share the next, so a single pin waits for no timer and a group for two writes.
func (b *Backend) serveRequests(first writeRequest) {
	group := []writeRequest{first}
	for range len(b.requests) {
		group = append(group, <-b.requests)
	}
	var pins engine.Records
	for _, request := range group {
		if request.pin != nil {
			pins.Sessions = append(pins.Sessions, *request.pin)
		}
	}
	if b.saveRecords(pins); len(pins.Sessions) < len(group) {
		b.saveChanges()
	}
	for _, request := range group {
		close(request.done)
	}
}

// Close saves the remaining changes, and fails if any state is unsaved.
func (b *Backend) Close() error {
	close(b.stop)
	<-b.done
	b.engine.SetPinStore(nil)
	if b.needsRewrite {
		return fmt.Errorf("state was not saved to %s: %s", b.path, b.monitor.Status().Problem)
	}
	return nil
}
