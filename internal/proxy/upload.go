package proxy

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
)

var (
	errBodyDropped  = errors.New("the body was not kept, and cannot be sent again")
	errAttemptEnded = errors.New("the attempt has ended")
)

// upload streams a client's body to each attempt in turn, and keeps its beginning for the next.
type upload struct {
	source io.Reader
	// cancelRequest ends the request when the body cannot be read.
	cancelRequest func()
	// reading is held across each read of source.
	reading sync.Mutex

	mu    sync.Mutex
	state uploadState
}

// uploadState is the part of an upload that its lock guards.
type uploadState struct {
	replay replayBuffer
	// isStalled is set while a read of source waits for the client, and stopped once attempts may read no more.
	isStalled, stopped bool
	// err is io.EOF once all has been read.
	err error
	// progressAt is when bytes were last sent, and elapsed the total time that sending has taken.
	progressAt time.Time
	elapsed    time.Duration
}

func (s uploadState) isComplete() bool { return errors.Is(s.err, io.EOF) }
func (s uploadState) hasFailed() bool  { return s.err != nil && !s.isComplete() }

// snapshot also works on a nil upload, which stands for no body.
func (u *upload) snapshot() uploadState {
	if u == nil {
		return uploadState{err: io.EOF}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.state
}

// newReader returns the body from its start, for one attempt. The reader waits
// for dropDelay before it drops the replay buffer.
func (u *upload) newReader(a *upstreamAttempt, dropDelay time.Duration) io.Reader {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.state.progressAt = time.Now()
	return &uploadReader{upload: u, attempt: a, dropDelay: dropDelay}
}

type uploadReader struct {
	*upload
	attempt   *upstreamAttempt
	dropDelay time.Duration
	offset    int64
}

func (r *uploadReader) Read(p []byte) (int, error) {
	n, err := r.readReplayed(p)
	if n == 0 && err == nil {
		n, err = r.readSource(p)
	}
	r.offset += int64(n)
	return n, err
}

func (u *upload) Trailer() h1.Header { return stripTrailer(h1.ReadTrailer(u.source)) }

// readReplayed returns what was read for an earlier attempt; nothing, if this one has caught up.
func (r *uploadReader) readReplayed(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isStopped():
		return 0, errAttemptEnded
	case r.offset == r.state.replay.total:
		return 0, r.state.err
	case r.state.replay.dropped:
		r.cancelRequest()
		return 0, errBodyDropped
	}
	r.recordProgress()
	return r.state.replay.copyAt(p, r.offset), nil
}

// isStopped needs the lock.
func (r *uploadReader) isStopped() bool {
	return r.state.stopped || r.attempt.isAborted.Load() || r.attempt.uploadStopped.Load()
}

func (r *uploadReader) readSource(p []byte) (int, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	if n, err := r.readReplayed(p); n > 0 || err != nil {
		return n, err
	}
	size, err := r.reserveReplay(len(p))
	if err != nil {
		return 0, err
	}
	n, err := r.readWithIdleTimer(p[:size])

	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.isStalled = false
	r.state.replay.appendBytes(p[:n])
	r.recordProgress()
	if r.state.err = err; err != nil && !errors.Is(err, io.EOF) && !r.state.stopped {
		r.cancelRequest()
	}
	return n, err
}

// readWithIdleTimer releases the attempt's concurrency permit if the client stalls. Once a response has begun, that owns the timer.
func (r *uploadReader) readWithIdleTimer(p []byte) (int, error) {
	a := r.attempt
	if !a.responseStarted.Load() {
		a.idleTimer.restartTimer(a.lease)
	}
	n, err := r.source.Read(p)
	if !a.responseStarted.Load() {
		a.idleTimer.stopTimer()
	}
	return n, err
}

// reserveReplay returns how many of maxSize bytes to read. It reserves replay capacity first, because
// a retry may be decided during the read. Without capacity it drops the replay buffer.
func (r *uploadReader) reserveReplay(maxSize int) (size int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStopped() {
		return 0, errAttemptEnded
	}
	if size = r.state.replay.reserveCapacity(maxSize); size == 0 {
		r.mu.Unlock()
		time.Sleep(r.dropDelay)
		r.mu.Lock()
		if r.isStopped() {
			return 0, errAttemptEnded
		}
		r.state.replay.dropBlocks()
	}
	r.state.isStalled = true
	return cmp.Or(size, maxSize), nil
}

func (u *upload) recordProgress() {
	now := time.Now()
	u.state.elapsed += now.Sub(u.state.progressAt)
	u.state.progressAt = now
}

// After an early response, the rest of a body is read for at most lingerTimeout, and until it pauses for lingerIdleTimeout.
const (
	lingerTimeout     = 30 * time.Second
	lingerIdleTimeout = time.Second
)

// stopReading ends all use of the client's body, which must not outlast its handler. interrupt
// must make a pending read return. With linger the rest is read first: many clients
// read no response until they have sent all, and unread bytes end in a reset.
func (u *upload) stopReading(linger bool, interrupt func()) {
	u.mu.Lock()
	u.state.stopped = true
	u.state.replay.dropBlocks()
	u.mu.Unlock()
	if u.snapshot().isComplete() {
		return
	}
	if !linger {
		interrupt()
		u.reading.Lock()
		defer u.reading.Unlock()
		return
	}
	// A timer that fires late must not touch a finished request.
	var once sync.Once
	defer once.Do(func() {})
	idleTimer := time.AfterFunc(lingerIdleTimeout, func() { once.Do(interrupt) })
	defer idleTimer.Stop()
	u.reading.Lock()
	defer u.reading.Unlock()
	buf := netx.GetBuffer(netx.CopyBufferSize)
	defer netx.PutBuffer(buf)
	for err, end := u.snapshot().err, time.Now().Add(lingerTimeout); err == nil && time.Now().Before(end); {
		idleTimer.Reset(lingerIdleTimeout)
		_, err = u.source.Read(buf)
	}
}
