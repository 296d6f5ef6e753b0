package h2

import (
	"errors"
	"net"
	"strconv"
	"time"

	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
)

// serverStream is a client's request, and the h1.ResponseWriter for it.
type serverStream struct {
	stream
	server   *serverConn
	request  h1.Request
	metadata requestMetadata
	// expectsContinue is set while the client waits for a 100 or a final response.
	expectsContinue bool
	// head is held back, so that a response without a body is a single HEADERS frame. gRPC requires that.
	head    h1.Header
	hasBody bool
}

type requestBody struct{ *serverStream }

func (s requestBody) Read(p []byte) (int, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if s.expectsContinue && s.writeErr == nil {
		s.expectsContinue = false
		s.conn.queueHeaders(http2.HeadersFrameParam{StreamID: s.id}, h1.Header{{Name: ":status", Value: "100"}})
		s.conn.flushInBackground()
	}
	return s.readBuffered(p)
}

func (s requestBody) Trailer() h1.Header { return s.trailer }

func (s *serverStream) WriteHead(r *h1.Response) {
	s.head = append(make(h1.Header, 0, 1+len(r.Header)), h1.Field{Name: ":status", Value: strconv.Itoa(r.Status)})
	s.head, s.hasBody = appendFields(s.head, r.Header), r.HasBody(s.request.Method)
}

// queueHead needs the lock.
func (s *serverStream) queueHead(endStream bool) {
	if s.head == nil || s.writeErr != nil {
		return
	}
	s.conn.queueHeaders(http2.HeadersFrameParam{StreamID: s.id, EndStream: endStream}, s.head)
	if s.head, s.expectsContinue = nil, false; endStream {
		s.endSending()
	}
}

func (s *serverStream) Write(p []byte) (int, error) {
	if len(p) == 0 || !s.hasBody {
		return len(p), nil
	}
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.queueHead(false)
	if err := s.writeData(p, false); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *serverStream) Flush() error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.queueHead(false)
	s.conn.flushOutput()
	if errors.Is(s.writeErr, errStreamEnded) {
		return nil
	}
	return s.writeErr
}

func (s *serverStream) Finish(trailer h1.Header) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	defer s.conn.flushOutput()
	if s.queueHead(len(trailer) == 0); errors.Is(s.writeErr, errStreamEnded) {
		return nil
	}
	return s.writeEnd(trailer)
}

func (s *serverStream) Abort() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.queueHead(false)
	s.resetAndDiscard(http2.ErrCodeInternal)
}

func (s *serverStream) DisableKeepAlive() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.server.startDraining()
}

func (s *serverStream) SetReadDeadline(t time.Time) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.readDeadline = t
	s.readable.Broadcast()
	return nil
}

// SetWriteDeadline needs no lock, since only the handler's goroutine reads the deadline.
func (s *serverStream) SetWriteDeadline(t time.Time) error {
	s.writeDeadline = t
	return nil
}

func (s *serverStream) Hijack(*h1.Response) (net.Conn, []byte, error) {
	return nil, nil, errors.ErrUnsupported
}
