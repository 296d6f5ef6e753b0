package h2

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
)

var (
	// ErrUnprocessed means that the origin has not acted on the request, which is safe to send again (RFC 9113, section 8.7).
	ErrUnprocessed = errors.New("the request was not processed")
	// ErrHTTP1Required is an ErrUnprocessed.
	ErrHTTP1Required = fmt.Errorf("%w: the origin requires HTTP/1.1", ErrUnprocessed)
	// ErrHeaderTooLarge means that the request's header exceeds the origin's SETTINGS_MAX_HEADER_LIST_SIZE.
	ErrHeaderTooLarge = h1.NewClientError(http.StatusRequestHeaderFieldsTooLarge, "The header is larger than the origin's SETTINGS_MAX_HEADER_LIST_SIZE.")
)

const (
	clientWriteTimeout = time.Minute
	// settingsTimeout is how long WaitForSettings waits.
	settingsTimeout = time.Second
	// safeHeaderListSize is a size that is sent without knowing the origin's limit.
	safeHeaderListSize  = 4 << 10
	maxInterimResponses = 16
	// maxStreamsPerConn applies if the origin allows more.
	maxStreamsPerConn = 1000
)

// ClientConn is a connection to an origin. It is safe for concurrent use.
type ClientConn struct {
	conn
	preface      Preface
	nextStreamID uint32
	// reservedCount counts the streams that NewStream has returned and that are not yet open.
	reservedCount int
	// draining is set when no more streams may be opened.
	draining bool
}

// NewClientConn takes over transport, and reserves the first stream. preface is sent along with that stream's request.
func NewClientConn(transport net.Conn, preface Preface, budget *Budget) (*ClientConn, *ClientStream) {
	if preface == (Preface{}) {
		preface = defaultPreface
	}
	c := &ClientConn{preface: preface, nextStreamID: preface.firstStreamID}
	c.initConn(transport, c, budget, clientWriteTimeout)
	c.framer.ReadMetaHeaders = hpack.NewDecoder(preface.headerTableSize, nil)
	c.framer.SetMaxReadFrameSize(preface.maxFrameSize)
	c.receiveWindow.available = preface.connectionWindowSize
	_, _ = c.output.Write([]byte(http2.ClientPreface + preface.frames))
	first := c.NewStream()
	go func() { c.shutDown(c.readFrames(), 0) }()
	return c, first
}

// NewStream reserves a stream, or returns nil if the connection cannot take one now.
// Until the origin's SETTINGS arrive it takes only one.
func (c *ClientConn) NewStream() *ClientStream {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isUsable() || len(c.streams)+c.reservedCount >= c.streamLimit() || c.isCongested() {
		return nil
	}
	c.reservedCount++
	s := &ClientStream{client: c, reserved: true}
	s.initStream(&c.conn)
	s.clientStream = s
	return s
}

func (c *ClientConn) streamLimit() int {
	if !c.peer.received {
		return 1
	}
	return int(min(c.peer.maxStreams, maxStreamsPerConn))
}

// isCongested reports whether a new stream would wait behind one that is not being read.
func (c *ClientConn) isCongested() bool { return c.isPaused && c.budget.isExhausted() }

// WaitForSettings waits briefly for the origin's SETTINGS, and returns how many streams they allow at a time.
func (c *ClientConn) WaitForSettings() (streamLimit int, received bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitForSettings()
	return c.streamLimit(), c.peer.received
}

func (c *ClientConn) waitForSettings() {
	for deadline := time.Now().Add(settingsTimeout); !c.peer.received && c.err == nil && waitUntil(&c.changed, deadline); {
		continue
	}
}

// IsUsable reports whether the connection can carry more requests, now or when a stream has ended.
func (c *ClientConn) IsUsable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isUsable()
}

func (c *ClientConn) isUsable() bool {
	return c.err == nil && c.writeErr == nil && !c.draining && c.nextStreamID < math.MaxInt32
}

// IsClosed reports whether the connection has ended.
func (c *ClientConn) IsClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err != nil
}

// Close fails all streams and closes the transport.
func (c *ClientConn) Close() {
	c.mu.Lock()
	c.failAllStreams(net.ErrClosed)
	c.mu.Unlock()
	_ = c.transport.Close()
}

func (c *ClientConn) isIdleStream(id uint32) bool { return id%2 == 1 && id >= c.nextStreamID }

func (c *ClientConn) isIgnoredStream(uint32) bool { return true }

func (c *ClientConn) handleFrame(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		switch s := c.streams[f.StreamID]; {
		case s != nil && s.headReceived:
			return s.receiveTrailer(f)
		case s != nil:
			return s.clientStream.receiveHead(f)
		case c.isIdleStream(f.StreamID):
			return errProtocol
		}
	case *http2.PushPromiseFrame:
		// The client's SETTINGS may allow push. The block is decoded only for the HPACK state.
		decoder := c.framer.ReadMetaHeaders
		decoder.SetEmitEnabled(false)
		if _, err := decoder.Write(f.HeaderBlockFragment()); err != nil || decoder.Close() != nil {
			return http2.ConnectionError(http2.ErrCodeCompression)
		}
		_ = c.framer.WriteRSTStream(f.PromiseID, http2.ErrCodeCancel)
	case *http2.GoAwayFrame:
		c.draining = true
		streamCount := len(c.streams) // The loop removes streams.
		for id, s := range c.streams {
			// An origin may count the stream that caused the error as processed, and be slow to close.
			isCause := f.ErrCode == http2.ErrCodeHTTP11Required && streamCount == 1 && id == c.nextStreamID-2 ||
				f.ErrCode != http2.ErrCodeNo && s.clientStream.exceedsHeaderLimit()
			if id > f.LastStreamID || isCause && !s.headReceived {
				s.failWithError(newPeerError("sent GOAWAY", f.ErrCode, true))
			}
		}
	}
	return nil
}

// ClientStream carries one request. It belongs to one goroutine, except for Close.
type ClientStream struct {
	stream
	client   *ClientConn
	reserved bool

	method         string
	metadata       *requestMetadata
	headerListSize uint32
	interimCount   int
	response       *h1.Response
}

// Send sends the head of r, which may be an HTTP/1 request with a path as its Target, and starts on its body. Receive reports any failure.
func (s *ClientStream) Send(r h1.Request) {
	metadata, isHTTP2 := r.Metadata.(*requestMetadata)
	if !isHTTP2 {
		metadata = defaultMetadata
	}
	fields := buildRequestFields(r, metadata)
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	s.method, s.metadata = r.Method, metadata
	for _, field := range fields {
		s.headerListSize += hpack.HeaderField(field).Size()
	}
	if s.headerListSize > safeHeaderListSize {
		c.flushInBackground()
		c.waitForSettings()
	}
	if !s.reserved {
		return // Close has been called.
	}
	s.endReservation()
	if !c.isUsable() || len(c.streams) >= c.streamLimit() || s.exceedsHeaderLimit() {
		s.failWithError(errors.Join(ErrUnprocessed, c.err))
		return
	}
	s.openWithID(c.nextStreamID, c.preface.streamWindowSize)
	c.nextStreamID += 2
	c.queueHeaders(http2.HeadersFrameParam{StreamID: s.id, EndStream: r.Body == nil, Priority: s.translatePriority()}, fields)
	// A client that announces a tiny window opens it later, which is not replayed.
	increment := min(int64(metadata.windowIncrement), maxWindowSize-s.receiveWindow.available)
	if increment = max(increment, defaultFrameSize-s.receiveWindow.available); increment > 0 {
		s.receiveWindow.available += increment
		_ = c.framer.WriteWindowUpdate(s.id, uint32(increment))
	}
	if r.Body == nil {
		s.endSending()
	} else {
		go s.sendBody(r.Body)
	}
	// Another stream's body may have filled the socket, and the caller must not block.
	if len(c.streams) == 1 {
		c.flushOutput()
	} else {
		c.flushInBackground()
	}
}

func (s *ClientStream) exceedsHeaderLimit() bool {
	return s.headerListSize > s.conn.peer.maxHeaderListSize
}

func (s *ClientStream) endReservation() {
	if s.reserved {
		s.reserved = false
		s.client.reservedCount--
	}
}

// translatePriority maps the client's dependency to this connection's stream ids. A parent that
// went by another connection, or has ended, becomes the root. Ids from the preface are kept.
func (s *ClientStream) translatePriority() http2.PriorityParam {
	priority := s.metadata.priority
	parentID := priority.StreamDep
	if parentID < s.client.preface.firstStreamID {
		return priority
	}
	priority.StreamDep = 0
	for id, other := range s.conn.streams {
		if metadata := other.clientStream.metadata; metadata.source == s.metadata.source && metadata.streamID == parentID {
			priority.StreamDep = id
		}
	}
	return priority
}

// sendBody leaves the stream open if body fails, so that the origin cannot take a part for the whole.
func (s *ClientStream) sendBody(body io.Reader) {
	buffer := netx.GetBuffer(chunkSize)
	defer netx.PutBuffer(buffer)
	for c := s.conn; ; {
		n, readErr := body.Read(buffer)
		var fields h1.Header
		ended := errors.Is(readErr, io.EOF)
		if ended {
			fields = h1.ReadTrailer(body)
		}
		c.mu.Lock()
		err := s.writeData(buffer[:n], ended && len(fields) == 0)
		if err == nil && len(fields) > 0 {
			err = s.writeEnd(fields)
		}
		// After a full read more is likely to be ready, and can share the write.
		if n == chunkSize {
			c.flushInBackground()
		} else {
			c.flushOutput()
		}
		c.mu.Unlock()
		if err != nil || readErr != nil {
			return
		}
	}
}

func (s *ClientStream) receiveHead(f *http2.MetaHeadersFrame) error {
	code := f.PseudoValue("status")
	status, err := strconv.Atoi(code)
	response := &h1.Response{Status: status, Header: convertFields(f.RegularFields())}
	length, isValidLength := parseContentLength(response.Header)
	isInterim := status < http.StatusOK
	if f.Truncated {
		return http2.StreamError{StreamID: s.id, Code: http2.ErrCodeCancel, Cause: errors.New("the response's header is larger than 64 KiB")}
	}
	if len(code) != 3 || err != nil || status < http.StatusContinue || status == http.StatusSwitchingProtocols ||
		isInterim && (f.StreamEnded() || s.interimCount == maxInterimResponses) {
		return newStreamError(s.id, http2.ErrCodeProtocol)
	}
	if isInterim {
		s.interimCount++
		return nil
	}
	if !isValidLength {
		response.Header.Del("content-length") // END_STREAM delimits the body.
	}
	if s.metadata == defaultMetadata {
		canonicalizeNames(response.Header)
	}
	if s.response, s.headReceived = response, true; response.HasBody(s.method) {
		s.remainingLength = length
	}
	s.readable.Broadcast()
	if f.StreamEnded() {
		return s.endReceiving()
	}
	return nil
}

// Receive waits for the head of the final response. After os.ErrDeadlineExceeded it may be called again.
func (s *ClientStream) Receive(deadline time.Time) (*h1.Response, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for s.response == nil && s.readErr == nil {
		if !waitUntil(&s.readable, deadline) {
			return nil, os.ErrDeadlineExceeded
		}
	}
	switch {
	case s.response != nil:
		return s.response, nil
	case s.exceedsHeaderLimit():
		return nil, ErrHeaderTooLarge
	}
	return nil, s.readErr
}

// ReadBody returns io.EOF along with the last bytes where it can. With a deadline that has passed
// it returns only what is buffered; after os.ErrDeadlineExceeded it may be called again.
func (s *ClientStream) ReadBody(p []byte, deadline time.Time) (int, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.readDeadline = deadline
	return s.readBuffered(p)
}

// Trailer returns the response's trailer, once ReadBody has returned io.EOF.
func (s *ClientStream) Trailer() h1.Header { return s.trailer }

// Close cancels the stream unless it is complete, and makes pending calls fail. It must be called at least once.
// If the request was sent and no response came, the connection may be the cause, and takes no new streams.
func (s *ClientStream) Close() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.endReservation()
	if s.id != 0 && s.response == nil {
		s.client.draining = true
	}
	s.resetAndDiscard(http2.ErrCodeCancel)
}
