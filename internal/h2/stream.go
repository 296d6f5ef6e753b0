package h2

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
)

var errStreamEnded = errors.New("the stream has been ended")

// stream is the part of a stream that clients and servers share. Its methods need the connection's lock.
type stream struct {
	conn *conn
	// id is 0 until the stream is opened.
	id uint32
	// readable and writable wake the stream's reader and its sender.
	readable, writable sync.Cond
	// A client's stream has clientStream, which embeds it. A server's has cancelHandler.
	clientStream  *ClientStream
	cancelHandler context.CancelFunc

	headReceived bool
	// remainingLength is how much of a declared content-length has yet to arrive, or -1.
	remainingLength int64
	receiveWindow   receiveWindow
	buffer          receiveBuffer
	trailer         h1.Header
	// readErr is io.EOF after the peer's END_STREAM. It is returned once buffer is empty.
	readErr         error
	readDeadline    time.Time
	isReaderWaiting bool

	sendWindow int64
	// isQueued is set while the stream is in its connection's sendQueue.
	isQueued bool
	// writeErr is errStreamEnded after our END_STREAM.
	writeErr      error
	writeDeadline time.Time
}

func (s *stream) initStream(c *conn) {
	s.conn, s.buffer.budget, s.remainingLength = c, c.budget, -1
	s.readable.L, s.writable.L = &c.mu, &c.mu
}

func (s *stream) openWithID(id uint32, receiveWindowSize int64) {
	s.id, s.sendWindow, s.receiveWindow.available = id, s.conn.peer.initialWindowSize, receiveWindowSize
	s.conn.streams[id] = s
	s.conn.changed.Broadcast()
}

// removeIfClosed frees the stream's entry once both directions have ended.
func (s *stream) removeIfClosed() {
	if s.readErr != nil && s.writeErr != nil {
		delete(s.conn.streams, s.id)
	}
	s.readable.Broadcast()
}

// failWithError ends both directions. A body that has arrived in full can still be read.
func (s *stream) failWithError(err error) {
	if s.readErr == nil {
		s.readErr = err
	}
	s.writeErr = err
	s.writable.Signal()
	s.removeIfClosed()
	s.conn.changed.Broadcast()
	if s.cancelHandler != nil {
		s.cancelHandler()
	}
}

// resetAndDiscard resets the stream with code unless it is closed, and discards what has not been read.
func (s *stream) resetAndDiscard(code http2.ErrCode) {
	c := s.conn
	if c.streams[s.id] == s {
		c.resetStream(s.id, code, net.ErrClosed)
	}
	if c.isServer {
		c.replenishWindow(s.buffer.size)
	}
	for s.buffer.size > 0 {
		s.buffer.removeFirst()
	}
	s.readErr, s.writeErr = net.ErrClosed, net.ErrClosed
	s.readable.Broadcast()
	c.flushInBackground()
}

// endReceiving handles the peer's END_STREAM.
func (s *stream) endReceiving() error {
	if s.remainingLength > 0 {
		return http2.StreamError{StreamID: s.id, Code: http2.ErrCodeProtocol, Cause: errors.New("the body is shorter than its content-length")}
	}
	s.readErr = io.EOF
	s.removeIfClosed()
	return nil
}

func (s *stream) receiveTrailer(f *http2.MetaHeadersFrame) error {
	if s.readErr != nil {
		return newStreamError(s.id, http2.ErrCodeStreamClosed)
	}
	if !f.StreamEnded() || f.Truncated || len(f.PseudoFields()) > 0 {
		return newStreamError(s.id, http2.ErrCodeProtocol)
	}
	s.trailer = convertFields(f.Fields)
	return s.endReceiving()
}

func (s *stream) readBuffered(p []byte) (int, error) {
	c := s.conn
	for s.buffer.size == 0 && s.readErr == nil {
		s.isReaderWaiting = true
		c.changed.Broadcast()
		inTime := waitUntil(&s.readable, s.readDeadline)
		if s.isReaderWaiting = false; !inTime {
			return 0, os.ErrDeadlineExceeded
		}
	}
	n := s.buffer.readInto(p)
	s.replenishWindow(n)
	if c.isServer {
		c.replenishWindow(n)
	}
	c.flushInBackground()
	if s.buffer.size <= soleStreamBufferSize/2 {
		c.changed.Broadcast()
	}
	if s.buffer.size > 0 {
		return n, nil
	}
	return n, s.readErr
}

func (s *stream) replenishWindow(n int) {
	if increment := s.receiveWindow.recordConsumed(n); increment > 0 && s.readErr == nil {
		_ = s.conn.framer.WriteWindowUpdate(s.id, increment)
	}
}

// writeData queues p as the windows allow. It flushes only if the queue is long or it has to wait.
func (s *stream) writeData(p []byte, endStream bool) error {
	c := s.conn
	defer c.wakeNextSender()
	for s.writeErr == nil {
		n := int(max(0, min(int64(len(p)), defaultFrameSize, s.sendWindow, c.sendWindow)))
		switch {
		case len(p) == 0 || n > 0 && c.output.byteCount() < flushThreshold:
			s.sendWindow, c.sendWindow = s.sendWindow-int64(n), c.sendWindow-int64(n)
			if n > 0 || endStream {
				c.queueData(s.id, p[:n], endStream && n == len(p))
			}
			if p = p[n:]; len(p) > 0 {
				continue
			}
			if endStream {
				s.endSending()
			}
			return nil
		case !c.flushing && c.output.byteCount() > 0:
			c.flushOutput()
		case !s.waitToSend():
			return os.ErrDeadlineExceeded
		}
	}
	return s.writeErr
}

// waitToSend reports false if the write deadline has passed.
func (s *stream) waitToSend() bool {
	c := s.conn
	if s.isQueued = s.sendWindow > 0; s.isQueued {
		c.sendQueue = append(c.sendQueue, s)
	} else {
		c.wakeNextSender()
	}
	c.blockedSenders++
	c.changed.Broadcast()
	inTime := waitUntil(&s.writable, s.writeDeadline)
	c.blockedSenders--
	if s.isQueued {
		index := slices.Index(c.sendQueue, s)
		c.sendQueue, s.isQueued = slices.Delete(c.sendQueue, index, index+1), false
	}
	return inTime
}

// writeEnd queues END_STREAM, with a trailer unless that is empty.
func (s *stream) writeEnd(trailer h1.Header) error {
	fields := appendFields(nil, trailer)
	if len(fields) == 0 || s.writeErr != nil {
		return s.writeData(nil, true)
	}
	s.conn.queueHeaders(http2.HeadersFrameParam{StreamID: s.id, EndStream: true}, fields)
	s.endSending()
	return nil
}

func (s *stream) endSending() {
	s.writeErr = errStreamEnded
	s.removeIfClosed()
}
