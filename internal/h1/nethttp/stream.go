package nethttp

import (
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

// streamConn is an HTTP/2 or HTTP/3 CONNECT stream as a connection. It has no deadlines,
// since one that passes would end the stream. Its handler must outlast all reads and writes.
type streamConn struct {
	writer *writer

	mu              sync.Mutex
	writing, closed bool
}

func (s *streamConn) Read(p []byte) (int, error) { return s.writer.request.Body.Read(p) }

func (s *streamConn) Write(p []byte) (int, error) {
	if !s.setWriting(true) {
		return 0, net.ErrClosed
	}
	defer s.setWriting(false)
	n, err := s.writer.Write(p)
	if err != nil {
		return n, err
	}
	return n, s.writer.Flush()
}

func (s *streamConn) setWriting(writing bool) (open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = writing && !s.closed
	return !s.closed
}

func (s *streamConn) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	if s.writing {
		_ = http.NewResponseController(unwrapWriter(s.writer.ResponseWriter)).SetWriteDeadline(netx.PastDeadline)
	}
	return s.writer.request.Body.Close()
}

// unwrapWriter returns the server's own writer. Unlike its wrappers, it can be used during a write.
func unwrapWriter(w http.ResponseWriter) http.ResponseWriter {
	for {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return w
		}
		w = wrapper.Unwrap()
	}
}

func (*streamConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*streamConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*streamConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (*streamConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (*streamConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
