// Package h2 is the HTTP/2 codec. Its server records how a client opens a connection and
// orders its fields, and its client sends the same to an origin.
package h2

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Sizes from RFC 9113, in bytes.
const (
	frameHeaderSize        = 9
	defaultFrameSize       = 16 << 10
	defaultWindowSize      = 64<<10 - 1
	defaultHeaderTableSize = 4096
	maxWindowSize          = math.MaxInt32
)

const (
	// maxHeaderListSize bounds a header or a trailer from the peer, and any frame other than DATA.
	maxHeaderListSize = 64 << 10
	// largeWindowSize lets a stream carry 20 MB/s over a round trip of 50 ms.
	largeWindowSize = 1 << 20
	// soleStreamBufferSize is how far a connection's only stream is read ahead.
	soleStreamBufferSize = 256 << 10
	// budgetPollInterval is how often a paused reader checks whether other connections have freed memory.
	budgetPollInterval = 500 * time.Millisecond
	// closeTimeout bounds the last write and the last read of a connection that is closing.
	closeTimeout = time.Second
)

const errProtocol = http2.ConnectionError(http2.ErrCodeProtocol)

// role is what differs between a client and a server. Its methods are called with the lock held.
type role interface {
	// handleFrame sees each frame other than DATA, after conn has applied it.
	handleFrame(http2.Frame) error
	// isIgnoredStream reports whether frames on a stream that is no longer open are dropped without an error.
	isIgnoredStream(id uint32) bool
	// isIdleStream reports whether a stream has never been opened.
	isIdleStream(id uint32) bool
}

// conn is the part of a connection that clients and servers share: framing, settings and flow control.
// One goroutine reads. Frames to send are queued in output, which any goroutine may flush.
type conn struct {
	transport    net.Conn
	role         role
	isServer     bool
	budget       *Budget
	writeTimeout time.Duration
	input        *bufio.Reader
	// framer is read without the lock, and written with it.
	framer *http2.Framer

	// mu guards the rest, and all of the connection's streams. It is never held during I/O.
	mu sync.Mutex
	// changed wakes the reader, and those who wait for the peer's SETTINGS.
	changed sync.Cond
	streams map[uint32]*stream
	// err is set when the connection has ended, and writeErr when a write has failed.
	err, writeErr error

	output      outputBuffer
	flushing    bool
	encoder     *hpack.Encoder
	headerBlock outputBuffer
	// recentResets holds streams that we have reset, on which the peer's frames may still be in flight.
	recentResets []uint32

	// isPaused is set while the reader waits for buffer space.
	isPaused      bool
	receiveWindow receiveWindow
	sendWindow    int64
	// blockedSenders counts the streams that wait to send. sendQueue holds those that wait
	// for the connection's window or for room in output, rather than for their own window.
	blockedSenders int
	sendQueue      []*stream
	peer           peerSettings
}

type peerSettings struct {
	received                      bool
	initialWindowSize             int64
	maxStreams, maxHeaderListSize uint32
}

func (c *conn) initConn(transport net.Conn, r role, budget *Budget, writeTimeout time.Duration) {
	c.transport, c.role, c.budget, c.writeTimeout = transport, r, budget, writeTimeout
	c.changed.L, c.streams = &c.mu, map[uint32]*stream{}
	// TLS buffers a record already, so this only saves calls for small frames.
	c.input = bufio.NewReaderSize(transport, 1<<10)
	c.encoder = hpack.NewEncoder(&c.headerBlock)
	c.framer = http2.NewFramer(&c.output, c.input)
	c.framer.ReadMetaHeaders, c.framer.MaxHeaderListSize = hpack.NewDecoder(defaultHeaderTableSize, nil), maxHeaderListSize
	c.framer.SetMaxReadFrameSize(defaultFrameSize)
	c.receiveWindow.available, c.sendWindow = defaultWindowSize, defaultWindowSize
	c.peer = peerSettings{initialWindowSize: defaultWindowSize, maxStreams: math.MaxUint32, maxHeaderListSize: math.MaxUint32}
}

// readFrames returns the error that ends the connection.
func (c *conn) readFrames() error {
	for {
		header, err := c.framer.ReadFrameHeader()
		switch {
		case errors.Is(err, http2.ErrFrameTooLarge), err == nil && header.Type != http2.FrameData && header.Length > maxHeaderListSize:
			return http2.ConnectionError(http2.ErrCodeFrameSize)
		case err != nil:
			return err
		case !c.peer.received && (header.Type != http2.FrameSettings || header.Flags.Has(http2.FlagSettingsAck)):
			return errProtocol
		case header.Type == http2.FrameData:
			err = c.readData(header)
		default:
			err = c.readControlFrame(header)
		}
		if err = c.finishFrame(err); err != nil {
			return err
		}
	}
}

// finishFrame resets the stream if err is a stream error, and sends what the frame has caused.
func (c *conn) finishFrame(err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if streamErr, ok := errors.AsType[http2.StreamError](err); ok {
		if c.role.isIdleStream(streamErr.StreamID) {
			return http2.ConnectionError(streamErr.Code)
		}
		c.resetStream(streamErr.StreamID, streamErr.Code, streamErr)
		err = nil
	}
	// The reader must not block in a write: the peer may be blocked in one too.
	c.flushInBackground()
	for c.output.byteCount() > maxOutputSize && c.err == nil {
		c.changed.Wait()
	}
	return cmp.Or(err, c.err)
}

func (c *conn) readControlFrame(header http2.FrameHeader) error {
	frame, err := c.framer.ReadFrameForHeader(header)
	if streamErr, ok := errors.AsType[http2.StreamError](err); ok && header.Type == http2.FrameHeaders {
		if streamErr.Cause == nil {
			return errProtocol // The block was not decoded, so the HPACK state is lost.
		}
		// The frame still opens a stream. An unknown pseudo-header field is invalid in any message.
		frame, err = &http2.MetaHeadersFrame{HeadersFrame: &http2.HeadersFrame{FrameHeader: header}, Fields: []hpack.HeaderField{{Name: ":invalid"}}}, nil
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.applyFrame(frame); err != nil {
		return err
	}
	return c.role.handleFrame(frame)
}

func (c *conn) applyFrame(frame http2.Frame) error {
	id := frame.Header().StreamID
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			return c.applySettings(f)
		}
	case *http2.PingFrame:
		if !f.IsAck() {
			return c.framer.WritePing(true, f.Data)
		}
	case *http2.WindowUpdateFrame:
		return c.applyWindowUpdate(id, int64(f.Increment))
	case *http2.PriorityFrame:
		if f.StreamDep == id {
			return newStreamError(id, http2.ErrCodeProtocol)
		}
	case *http2.RSTStreamFrame:
		if c.role.isIdleStream(id) {
			return errProtocol
		}
		if s := c.streams[id]; s != nil {
			s.failWithError(newPeerError("reset the stream", f.ErrCode, f.ErrCode == http2.ErrCodeRefusedStream))
		}
	}
	return nil
}

func (c *conn) applySettings(f *http2.SettingsFrame) error {
	windowChange := -c.peer.initialWindowSize
	err := f.ForeachSetting(func(setting http2.Setting) error {
		switch setting.ID {
		case http2.SettingHeaderTableSize:
			if size := min(setting.Val, defaultHeaderTableSize); size != c.encoder.MaxDynamicTableSize() {
				c.encoder.SetMaxDynamicTableSize(size)
			}
		case http2.SettingInitialWindowSize:
			c.peer.initialWindowSize = int64(setting.Val)
		case http2.SettingMaxConcurrentStreams:
			c.peer.maxStreams = setting.Val
		case http2.SettingMaxHeaderListSize:
			c.peer.maxHeaderListSize = setting.Val
		}
		return setting.Valid()
	})
	if err != nil {
		return err
	}
	windowChange += c.peer.initialWindowSize
	for _, s := range c.streams {
		if s.sendWindow += windowChange; s.sendWindow > maxWindowSize {
			return http2.ConnectionError(http2.ErrCodeFlowControl)
		}
		s.writable.Signal()
	}
	c.peer.received = true
	c.changed.Broadcast()
	return c.framer.WriteSettingsAck()
}

func (c *conn) applyWindowUpdate(id uint32, increment int64) error {
	switch s := c.streams[id]; {
	case id == 0:
		if c.sendWindow += increment; c.sendWindow > maxWindowSize {
			return http2.ConnectionError(http2.ErrCodeFlowControl)
		}
		c.wakeNextSender()
	case s != nil:
		if s.sendWindow += increment; s.sendWindow > maxWindowSize {
			return newStreamError(id, http2.ErrCodeFlowControl)
		}
		if !s.isQueued {
			s.writable.Signal()
		}
	case c.role.isIdleStream(id):
		return errProtocol
	}
	return nil
}

// readData reads a DATA frame straight into its stream's buffer. The framer would retain a copy of the largest frame.
func (c *conn) readData(header http2.FrameHeader) error {
	size, padding := int(header.Length), 0
	if header.Flags.Has(http2.FlagDataPadded) {
		if size == 0 {
			return errProtocol
		}
		length, err := c.input.ReadByte()
		if err != nil {
			return err
		}
		size, padding = size-1-int(length), int(length)
	}
	if size < 0 || header.StreamID == 0 {
		return errProtocol
	}
	s, streamErr := c.admitData(header, size)
	if _, isFatal := errors.AsType[http2.ConnectionError](streamErr); isFatal {
		return streamErr
	}
	for size > 0 {
		c.waitForBufferSpace(s, size)
		chunk := netx.GetBuffer(chunkSize)[:min(size, chunkSize)]
		if _, err := io.ReadFull(c.input, chunk); err != nil {
			return err
		}
		size -= len(chunk)
		if err := c.deliverData(s, chunk, size == 0 && header.Flags.Has(http2.FlagDataEndStream)); err != nil {
			streamErr = err
		}
	}
	if _, err := c.input.Discard(padding); err != nil {
		return err
	}
	return streamErr
}

// admitData charges a frame with size bytes of data to the windows. It returns nil if the data is to be discarded.
func (c *conn) admitData(header http2.FrameHeader, size int) (*stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id, overhead := header.StreamID, int(header.Length)-size
	if c.role.isIdleStream(id) {
		return nil, errProtocol
	}
	if c.receiveWindow.available -= int64(header.Length); c.receiveWindow.available < 0 {
		return nil, http2.ConnectionError(http2.ErrCodeFlowControl)
	}
	c.replenishWindow(overhead)
	s := c.streams[id]
	switch {
	case s == nil && c.role.isIgnoredStream(id):
		return nil, nil
	case s == nil, s.readErr != nil:
		return nil, newStreamError(id, http2.ErrCodeStreamClosed)
	case int64(header.Length) > s.receiveWindow.available:
		return nil, newStreamError(id, http2.ErrCodeFlowControl)
	case !s.headReceived, s.remainingLength >= 0 && int64(size) > s.remainingLength:
		return nil, newStreamError(id, http2.ErrCodeProtocol)
	}
	s.receiveWindow.available -= int64(header.Length)
	s.replenishWindow(overhead)
	if s.remainingLength >= 0 {
		s.remainingLength -= int64(size)
	}
	if size == 0 && header.Flags.Has(http2.FlagDataEndStream) {
		return nil, s.endReceiving()
	}
	return s, nil
}

// deliverData takes ownership of data. s may be nil.
func (c *conn) deliverData(s *stream, data []byte, endStream bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	discard := s == nil || s.readErr != nil
	// A client does not let the connection's window fill, since its streams belong to different requesters.
	if discard || !c.isServer {
		c.replenishWindow(len(data))
	}
	if discard {
		netx.PutBuffer(data)
		return nil
	}
	s.buffer.appendChunk(data)
	s.readable.Broadcast()
	if endStream {
		return s.endReceiving()
	}
	return nil
}

// waitForBufferSpace leaves size bytes of data for s, which may be nil, in the kernel. That bounds memory
// where windows do not, but it delays the connection's other streams, so with those it is a last resort.
func (c *conn) waitForBufferSpace(s *stream, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for s != nil && s.readErr == nil && c.mustPauseReading(s, size) {
		c.isPaused = true
		c.flushInBackground()
		waitUntil(&c.changed, time.Now().Add(budgetPollInterval))
	}
	c.isPaused = false
}

func (c *conn) mustPauseReading(s *stream, size int) bool {
	isSoleStream := len(c.streams) == 1
	switch {
	case c.blockedSenders > 0: // The WINDOW_UPDATE that a sender needs may be queued behind this data.
		return s.buffer.size >= largeWindowSize && c.budget.isExhausted()
	case c.budget.isExhausted(), c.isServer && isSoleStream && c.budget.bufferedBytes.Load() >= maxReadAheadBytes:
		return s.buffer.size > 0 || isSoleStream && size > chunkSize/2 && !s.isReaderWaiting
	}
	return !c.isServer && isSoleStream && s.buffer.size >= soleStreamBufferSize
}

func (c *conn) replenishWindow(n int) {
	if increment := c.receiveWindow.recordConsumed(n); increment > 0 {
		_ = c.framer.WriteWindowUpdate(0, increment)
	}
}

// shutDown fails all streams with err, sends GOAWAY if the peer caused it, and closes the transport.
func (c *conn) shutDown(err error, lastStreamID uint32) {
	c.mu.Lock()
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		_ = c.framer.WriteGoAway(lastStreamID, http2.ErrCode(code), nil)
	} else if errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) {
		err = io.ErrUnexpectedEOF // To a stream's reader, these mean a complete body and a wait that can be resumed.
	}
	c.failAllStreams(err)
	c.flushInBackground()
	for deadline := time.Now().Add(closeTimeout); c.flushing && waitUntil(&c.changed, deadline); {
		continue
	}
	c.mu.Unlock()
	_ = c.transport.Close()
}

func (c *conn) failAllStreams(err error) {
	if c.err == nil {
		c.err = err
	}
	for _, s := range c.streams {
		s.failWithError(c.err)
	}
	c.changed.Broadcast()
}

// waitUntil waits once on cond, but not past deadline unless that is zero. It reports false if deadline had passed.
func waitUntil(cond *sync.Cond, deadline time.Time) bool {
	if !deadline.IsZero() {
		timeout := time.Until(deadline)
		if timeout <= 0 {
			return false
		}
		defer time.AfterFunc(timeout, func() {
			cond.L.Lock()
			defer cond.L.Unlock()
			cond.Broadcast()
		}).Stop()
	}
	cond.Wait()
	return true
}

func newStreamError(id uint32, code http2.ErrCode) error {
	return http2.StreamError{StreamID: id, Code: code}
}

// newPeerError describes the peer's RST_STREAM or GOAWAY.
func newPeerError(action string, code http2.ErrCode, unprocessed bool) error {
	switch {
	case code == http2.ErrCodeHTTP11Required:
		return ErrHTTP1Required
	case unprocessed:
		return fmt.Errorf("%w: the peer %s with %v", ErrUnprocessed, action, code)
	}
	return fmt.Errorf("the peer %s with %v", action, code)
}
