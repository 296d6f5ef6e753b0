package tlswire

import (
	"cmp"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// firstReadSize is how much is read while a record's size is not known. It holds most messages whole.
	firstReadSize = 4 << 10
	// bufferSize holds 64 KiB of plaintext with the overhead of TLS and HTTP/2.
	bufferSize = 66 << 10
	// maxBuffers bounds the buffers, which a stalled peer can hold. Without one, records pass singly.
	maxBuffers = 32
)

type buffer [bufferSize]byte

var (
	bufferPool sync.Pool
	// bufferCount follows the garbage collector, since a connection can be abandoned with a buffer.
	bufferCount atomic.Int32
)

// acquireBuffer returns nil if maxBuffers are in use.
func acquireBuffer() *buffer {
	b, _ := bufferPool.Get().(*buffer)
	if b == nil && bufferCount.Load() < maxBuffers {
		b = new(buffer)
		bufferCount.Add(1)
		runtime.AddCleanup(b, func(struct{}) { bufferCount.Add(-1) }, struct{}{})
	}
	return b
}

// Transport lies beneath a TLS connection, and moves several records with one system call. TLS libraries
// make at least one for each record of 16 KiB. It holds a buffer only while a batch passes.
type Transport struct {
	net.Conn

	readBuffer *buffer
	unread     []byte
	records    Scanner

	// writeMu is needed since TLS also writes from within a read.
	writeMu sync.Mutex
	// pending is not nil while a batch is collected.
	pending []byte
}

// Read ends where a large record does. TLS retains its input buffer for as long as the
// connection lasts, and doubles it if a read brings a part of the next record.
func (t *Transport) Read(p []byte) (n int, err error) {
	// In the middle of a large record, more of them are likely to follow.
	if t.readBuffer == nil && t.records.Remaining > firstReadSize {
		if t.readBuffer = acquireBuffer(); t.readBuffer != nil {
			n, err = t.Conn.Read(t.readBuffer[:])
			t.unread = t.readBuffer[:n]
		}
	}
	switch {
	case t.readBuffer != nil:
		n = copy(p[:min(len(p), cmp.Or(t.records.Remaining, HeaderSize-t.records.headerLength))], t.unread)
		if t.unread = t.unread[n:]; len(t.unread) == 0 {
			bufferPool.Put(t.readBuffer)
			t.readBuffer, t.unread = nil, nil
		}
		if n > 0 {
			err = nil // A connection repeats its error.
		}
	case t.records.Remaining > 0:
		n, err = t.Conn.Read(p[:min(len(p), t.records.Remaining)])
	default:
		n, err = t.Conn.Read(p[:min(len(p), firstReadSize)])
	}
	t.records.Scan(p[:n], func(byte, int) {})
	return n, err
}

// WriteBatch writes p to secure, the TLS connection on top of t. Calls must not overlap.
func (t *Transport) WriteBatch(secure io.Writer, p []byte) (int, error) {
	var batch *buffer
	if len(p) > maxPlaintextSize {
		batch = acquireBuffer()
	}
	if batch == nil {
		return secure.Write(p)
	}
	defer bufferPool.Put(batch)
	t.writeMu.Lock()
	t.pending = batch[:0]
	t.writeMu.Unlock()
	n, err := secure.Write(p)
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	if flushErr := t.flushPending(); err == nil {
		err = flushErr
	}
	t.pending = nil
	return n, err
}

// Write batches only application data. A batch cannot end during a renegotiation, whose records must not wait for it.
func (t *Transport) Write(p []byte) (int, error) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	isBatched := 0 < len(p) && len(p) <= cap(t.pending) && p[0] == RecordApplicationData
	if !isBatched || len(t.pending)+len(p) > cap(t.pending) {
		if err := t.flushPending(); err != nil {
			return 0, err
		}
	}
	if !isBatched {
		return t.Conn.Write(p)
	}
	t.pending = append(t.pending, p...)
	return len(p), nil
}

func (t *Transport) flushPending() (err error) {
	if len(t.pending) > 0 {
		_, err = t.Conn.Write(t.pending)
		t.pending = t.pending[:0]
	}
	return err
}

// NetConn returns the connection beneath t.
func (t *Transport) NetConn() net.Conn { return t.Conn }
