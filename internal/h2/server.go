package h2

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx/workerpool"
)

const (
	maxConcurrentStreams = 250
	// maxHandlers also counts handlers whose streams the client has reset, so that resets cannot multiply its load.
	maxHandlers = 2 * maxConcurrentStreams
)

// Server serves one client's connection.
type Server struct {
	Handler h1.Handler
	Budget  *Budget
	// IdleTimeout bounds the time without a request, and each write to the connection.
	IdleTimeout time.Duration
	// RemoteAddr and TLS are copied to each request.
	RemoteAddr string
	TLS        *tls.ConnectionState
	// OnPreface is called once, before the first request is handled.
	OnPreface func(Preface)
	// OnIdleChange is called when the first handler starts, and when the last one returns.
	OnIdleChange func(idle bool)
	// OnPanic is given the value with which a handler has panicked. The stream is reset.
	OnPanic func(value any)
}

type serverConn struct {
	conn
	config       *Server
	preface      *Preface
	lastStreamID uint32
	handlerCount int
	// pending is a request whose handler starts after the next frame, its stream's WINDOW_UPDATE.
	pending        *serverStream
	hasLargeWindow bool
	// goAwayStreamID is the last stream that is served, once draining is set.
	draining       bool
	goAwayStreamID uint32
}

// ServeConn closes transport and returns when the connection has ended and all its handlers have returned.
func (server *Server) ServeConn(transport net.Conn) {
	c := &serverConn{config: server, preface: new(emptyPreface)}
	c.initConn(transport, c, server.Budget, server.IdleTimeout)
	c.isServer = true
	_ = c.framer.WriteSettings(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: maxConcurrentStreams},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: largeWindowSize},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderListSize},
	)
	c.mu.Lock()
	c.updateReadDeadline()
	c.flushInBackground()
	c.mu.Unlock()

	magic := make([]byte, len(http2.ClientPreface))
	_, err := io.ReadFull(c.input, magic)
	if err == nil && string(magic) != http2.ClientPreface {
		err = errProtocol
	}
	if err == nil {
		err = c.readFrames()
	}
	c.mu.Lock()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.startDraining()
	}
	lastStreamID := cmp.Or(c.goAwayStreamID, c.lastStreamID)
	c.mu.Unlock()
	c.shutDown(err, lastStreamID)

	c.mu.Lock()
	defer c.mu.Unlock()
	for c.handlerCount > 0 {
		c.changed.Wait()
	}
	if c.hasLargeWindow {
		c.budget.largeWindows.Add(-1)
	}
}

// updateReadDeadline is called when handlerCount has changed to or from 0.
func (c *serverConn) updateReadDeadline() {
	var deadline time.Time
	switch {
	case c.writeErr != nil:
		return
	case c.handlerCount > 0:
	case c.draining && !c.flushing:
		// Closing with unread input would reset the connection, and could destroy the last response.
		deadline = time.Now().Add(closeTimeout)
	default:
		deadline = time.Now().Add(c.config.IdleTimeout)
	}
	_ = c.transport.SetReadDeadline(deadline)
}

func (c *serverConn) startDraining() {
	if !c.draining {
		c.draining, c.goAwayStreamID = true, c.lastStreamID
		_ = c.framer.WriteGoAway(c.lastStreamID, http2.ErrCodeNo, nil)
	}
}

func (c *serverConn) isIdleStream(id uint32) bool { return id%2 == 0 || id > c.lastStreamID }

func (c *serverConn) isIgnoredStream(id uint32) bool {
	return c.draining && id > c.goAwayStreamID || slices.Contains(c.recentResets, id)
}

func (c *serverConn) handleFrame(frame http2.Frame) error {
	if c.lastStreamID == 0 {
		c.preface.addFrame(frame)
	}
	switch f := frame.(type) {
	case *http2.MetaHeadersFrame:
		return c.handleHeaders(f)
	case *http2.WindowUpdateFrame:
		if s := c.pending; s != nil {
			s.metadata.windowIncrement, c.pending = f.Increment, nil
			c.startHandler(s)
		}
	case *http2.PushPromiseFrame:
		return errProtocol
	}
	return nil
}

func (c *serverConn) handleHeaders(f *http2.MetaHeadersFrame) error {
	id := f.StreamID
	switch s := c.streams[id]; {
	case s != nil:
		return s.receiveTrailer(f)
	case id%2 == 0, id <= c.lastStreamID && !c.isIgnoredStream(id):
		return errProtocol
	case id <= c.lastStreamID:
		return nil
	case c.lastStreamID == 0:
		c.preface.firstStreamID = min(id, maxFirstStreamID+1)
		c.config.OnPreface(*c.preface)
	}
	c.lastStreamID = id
	switch {
	case c.draining:
		return nil
	case len(c.streams) >= maxConcurrentStreams || c.handlerCount >= maxHandlers:
		return newStreamError(id, http2.ErrCodeRefusedStream)
	case f.Priority.StreamDep == id:
		return newStreamError(id, http2.ErrCodeProtocol)
	case f.Truncated:
		return c.rejectRequest(f, "431", http2.ErrCodeNo)
	}
	s := &serverStream{server: c}
	if !s.parseRequest(f) {
		return c.rejectRequest(f, "400", http2.ErrCodeProtocol)
	}
	s.openWithID(id, largeWindowSize)
	if f.StreamEnded() {
		s.readErr = io.EOF
	}
	// A connection gets a large window only when it needs one, so that idle ones do not use up the budget.
	if length := s.request.ContentLength; (length < 0 || length > defaultWindowSize/2) && !c.hasLargeWindow && c.budget.acquireLargeWindow() {
		c.hasLargeWindow = true
		c.receiveWindow.available += largeWindowSize - defaultWindowSize
		_ = c.framer.WriteWindowUpdate(0, largeWindowSize-defaultWindowSize)
	}
	if c.isWindowUpdateBuffered(s) {
		c.pending = s
	} else {
		c.startHandler(s)
	}
	return nil
}

func (c *serverConn) rejectRequest(f *http2.MetaHeadersFrame, status string, code http2.ErrCode) error {
	c.queueHeaders(http2.HeadersFrameParam{StreamID: f.StreamID, EndStream: true}, h1.Header{{Name: ":status", Value: status}})
	if f.StreamEnded() && code == http2.ErrCodeNo {
		return nil
	}
	return newStreamError(f.StreamID, code)
}

// isWindowUpdateBuffered reports whether the next frame is a valid WINDOW_UPDATE for s, and has arrived.
// httpx and Firefox send one with each request.
func (c *serverConn) isWindowUpdateBuffered(s *serverStream) bool {
	const frameSize = frameHeaderSize + 4
	next, _ := c.input.Peek(min(frameSize, c.input.Buffered()))
	if len(next) < frameSize || binary.BigEndian.Uint32(next) != 4<<8|uint32(http2.FrameWindowUpdate) || binary.BigEndian.Uint32(next[5:]) != s.id {
		return false
	}
	increment := int64(binary.BigEndian.Uint32(next[frameHeaderSize:]))
	return increment > 0 && s.sendWindow+increment <= maxWindowSize
}

func (c *serverConn) startHandler(s *serverStream) {
	if c.handlerCount++; c.handlerCount == 1 {
		c.updateReadDeadline()
		c.config.OnIdleChange(false)
	}
	workerpool.Go(func() { c.runHandler(s) })
}

func (c *serverConn) runHandler(s *serverStream) {
	defer func() {
		if value := recover(); value != nil {
			c.config.OnPanic(value)
		}
		c.finishHandler(s)
	}()
	c.config.Handler(s, &s.request)
}

func (c *serverConn) finishHandler(s *serverStream) {
	s.cancelHandler()
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(s.writeErr, errStreamEnded) {
		s.resetAndDiscard(http2.ErrCodeNo)
	} else {
		s.resetAndDiscard(http2.ErrCodeInternal)
	}
	for c.draining && c.flushing && c.handlerCount == 1 && c.err == nil {
		c.changed.Wait()
	}
	if c.handlerCount--; c.handlerCount == 0 {
		c.updateReadDeadline()
		c.config.OnIdleChange(true)
		c.changed.Broadcast()
	}
}

// parseRequest initialises s from f, and reports whether the request is well formed (RFC 9113, section 8.1.1).
// It is strict, since the request may be translated to HTTP/1.1 on a connection that is reused.
func (s *serverStream) parseRequest(f *http2.MetaHeadersFrame) bool {
	fields, pseudoCount := convertFields(f.Fields), len(f.PseudoFields())
	pseudo, header := fields[:pseudoCount:pseudoCount], fields[pseudoCount:]
	r := &s.request
	*r = h1.Request{
		Method: pseudo.Get(":method"), Target: pseudo.Get(":path"), Host: cmp.Or(pseudo.Get(":authority"), header.Get("host")),
		Major: 2, Header: header, RemoteAddr: s.server.config.RemoteAddr, TLS: s.server.config.TLS, Metadata: &s.metadata,
	}
	scheme := pseudo.Get(":scheme")
	isValidTarget := (scheme == "https" || scheme == "http") && !strings.Contains(r.Target, "\t") &&
		(strings.HasPrefix(r.Target, "/") || r.Target == "*" && r.Method == http.MethodOptions)
	if r.Method == http.MethodConnect {
		isValidTarget = pseudoCount == 2 && pseudo.Has(":authority")
		r.Target = r.Host
	}
	length, isValidLength := parseContentLength(header)
	if !isValidTarget || !isValidLength || length > 0 && f.StreamEnded() || pseudo.Has(":protocol") ||
		!httpguts.ValidHeaderFieldName(r.Method) || !httpguts.ValidHostHeader(r.Host) || slices.ContainsFunc(header, isConnectionSpecific) {
		return false
	}
	s.initStream(&s.server.conn)
	s.headReceived, s.remainingLength = true, length
	s.metadata = requestMetadata{source: s.server.preface, streamID: f.StreamID, pseudoFields: pseudo, priority: f.Priority}
	r.Context, s.cancelHandler = context.WithCancel(context.Background())
	if !f.StreamEnded() && length != 0 {
		r.ContentLength, r.Body, s.expectsContinue = length, requestBody{s}, header.HasToken("expect", "100-continue")
	}
	return true
}
