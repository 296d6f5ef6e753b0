package h2

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/exitvane/exitvane/internal/h1"
)

const (
	// flushThreshold is the size of output at which a sender of DATA flushes or waits.
	flushThreshold = 4 * defaultFrameSize
	// maxOutputSize is the size of output at which the reader waits. A peer that sends and does not read causes that.
	maxOutputSize = 256 << 10
	// maxRecentResets exceeds the number of streams that a client may have open.
	maxRecentResets = 256
)

var outputPool = sync.Pool{New: func() any { return new([]byte) }}

// outputBuffer holds memory only between a Write and releaseMemory.
type outputBuffer struct{ bytes *[]byte }

func (b *outputBuffer) Write(p []byte) (int, error) {
	if b.bytes == nil {
		b.bytes = outputPool.Get().(*[]byte)
	}
	*b.bytes = append(*b.bytes, p...)
	return len(p), nil
}

func (b *outputBuffer) byteCount() int {
	if b.bytes == nil {
		return 0
	}
	return len(*b.bytes)
}

func (b *outputBuffer) releaseMemory() {
	if b.bytes != nil {
		*b.bytes = (*b.bytes)[:0]
		outputPool.Put(b.bytes)
		b.bytes = nil
	}
}

// The methods in this file need the lock.

// flushOutput writes the queued frames on this goroutine, unless another is doing so. It releases the lock meanwhile.
func (c *conn) flushOutput() {
	if !c.flushing && c.output.byteCount() > 0 {
		c.flushing = true
		c.writeOutput()
		c.flushing = false
		c.changed.Broadcast()
		c.flushInBackground()
	}
}

func (c *conn) flushInBackground() {
	if c.flushing || c.output.byteCount() == 0 {
		return
	}
	c.flushing = true
	go func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for c.output.byteCount() > 0 {
			c.writeOutput()
		}
		c.flushing = false
		c.changed.Broadcast()
	}()
}

// writeOutput leaves a failure for the reader to find: responses, and the peer's
// GOAWAY that says which requests it has processed, may still be waiting to be read.
func (c *conn) writeOutput() {
	batch := c.output
	defer batch.releaseMemory()
	c.output = outputBuffer{}
	c.changed.Broadcast()
	c.wakeNextSender()
	if c.writeErr != nil {
		return
	}
	c.mu.Unlock()
	_ = c.transport.SetWriteDeadline(time.Now().Add(c.writeTimeout))
	_, err := c.transport.Write(*batch.bytes)
	c.mu.Lock()
	if c.writeErr = err; errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.transport.SetReadDeadline(time.Now())
		c.failAllStreams(errors.New("the peer has stopped reading"))
	}
}

// wakeNextSender wakes one stream, which wakes the next in turn. Waking all would cost time quadratic in their number.
func (c *conn) wakeNextSender() {
	if len(c.sendQueue) > 0 && c.sendWindow > 0 && c.output.byteCount() < flushThreshold {
		c.sendQueue[0].writable.Signal()
	}
}

// queueData bypasses the framer, which would retain a copy of the largest frame.
func (c *conn) queueData(id uint32, data []byte, endStream bool) {
	var header [frameHeaderSize]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(data))<<8|uint32(http2.FrameData))
	if endStream {
		header[4] = byte(http2.FlagDataEndStream)
	}
	binary.BigEndian.PutUint32(header[5:], id)
	_, _ = c.output.Write(header[:])
	_, _ = c.output.Write(data)
}

// queueHeaders encodes fields, which must not be empty, into a HEADERS frame and any CONTINUATION frames.
func (c *conn) queueHeaders(frame http2.HeadersFrameParam, fields h1.Header) {
	const maxFragmentSize = defaultFrameSize - 5 // A priority takes 5 bytes.
	defer c.headerBlock.releaseMemory()
	for _, field := range fields {
		_ = c.encoder.WriteField(hpack.HeaderField(field))
	}
	block := *c.headerBlock.bytes
	n := min(len(block), maxFragmentSize)
	frame.BlockFragment, frame.EndHeaders = block[:n], n == len(block)
	_ = c.framer.WriteHeaders(frame)
	for block = block[n:]; len(block) > 0; block = block[n:] {
		n = min(len(block), defaultFrameSize)
		_ = c.framer.WriteContinuation(frame.StreamID, n == len(block), block[:n])
	}
}

// resetStream queues RST_STREAM, and fails the stream with err if it is open.
func (c *conn) resetStream(id uint32, code http2.ErrCode, err error) {
	_ = c.framer.WriteRSTStream(id, code)
	if c.isServer {
		c.recentResets = append(c.recentResets[max(0, len(c.recentResets)+1-maxRecentResets):], id)
	}
	if s := c.streams[id]; s != nil {
		s.failWithError(err)
	}
}
