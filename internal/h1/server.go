package h1

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

const (
	// maxDiscard is the largest unread body that is discarded to keep its connection alive, in bytes.
	maxDiscard = 256 << 10
	// lingerTimeout bounds the discarding of input before a close. Unread input would
	// turn the close into a reset, which drops the part of the response that has not been sent.
	lingerTimeout = 500 * time.Millisecond
)

// Server serves HTTP/1 on the connections that it is given. A timeout of 0 means none.
type Server struct {
	Handler Handler
	// OnPanic is called, on the panicking goroutine, with the value of a handler's panic.
	OnPanic func(value any)
	// OnState may be nil. It follows each connection as http.Server.ConnState does.
	OnState func(net.Conn, http.ConnState)
	// MaxHeadSize limits a request's head, in bytes.
	MaxHeadSize int
	// HeadTimeout covers a head from its first byte, or from the accept. IdleTimeout covers the wait for a further request.
	HeadTimeout, IdleTimeout time.Duration
	// ReadTimeout covers each read of a body, and WriteTimeout each write.
	ReadTimeout, WriteTimeout time.Duration

	shuttingDown atomic.Bool
	conns        sync.Map
	open         sync.WaitGroup
}

// Shutdown closes each connection as soon as it is idle, and returns when all
// are closed or hijacked. NewConn must not be called from then on.
func (s *Server) Shutdown() {
	s.shuttingDown.Store(true)
	for key := range s.conns.Range {
		if c := key.(*Conn); c.idle.CompareAndSwap(true, false) {
			_ = c.conn.Close()
		}
	}
	s.open.Wait()
}

// Conn is a client's connection. Its methods belong to one goroutine, which must end with Serve, Detach or Close.
type Conn struct {
	// TLS is copied to each request.
	TLS *tls.ConnectionState

	server     *Server
	conn       net.Conn
	remoteAddr string
	in         Reader
	watcher    disconnectWatcher
	writer     responseWriter
	// idle is cleared by whoever comes first: the next request, or Shutdown.
	idle     atomic.Bool
	released bool
}

// NewConn takes ownership of conn, and starts HeadTimeout. It does not block.
func (s *Server) NewConn(conn net.Conn) *Conn {
	c := &Conn{server: s, conn: conn, in: Reader{Source: conn}}
	c.watcher.conn = c
	c.watcher.Context, c.watcher.cancel = context.WithCancel(context.Background())
	c.idle.Store(true)
	s.open.Add(1)
	s.conns.Store(c, nil)
	c.reportState(http.StateNew)
	_ = conn.SetReadDeadline(netx.ComputeDeadline(s.HeadTimeout))
	return c
}

// NetConn returns the connection that NewConn was given.
func (c *Conn) NetConn() net.Conn { return c.conn }

func (c *Conn) reportState(state http.ConnState) {
	if c.server.OnState != nil {
		c.server.OnState(c.conn, state)
	}
}

// Peek waits until at least n bytes are buffered, and returns all that are.
func (c *Conn) Peek(n int) (buffered []byte, err error) {
	for len(c.in.Buffered()) < n && err == nil {
		err = c.in.fillBuffer()
	}
	return c.in.Buffered(), err
}

// Discard consumes n bytes that Peek has returned.
func (c *Conn) Discard(n int) { c.in.start += n }

// Detach gives the connection up, with the bytes that have been read and not consumed.
func (c *Conn) Detach() (net.Conn, []byte) {
	c.watcher.endRequest()
	buffered := bytes.Clone(c.in.Buffered())
	if len(buffered) == 0 {
		buffered = nil // An empty clone can still refer to the buffer.
	}
	_ = c.conn.SetDeadline(time.Time{})
	c.releaseConn(http.StateHijacked)
	return c.conn, buffered
}

// Close closes the connection, unless it has been detached or hijacked.
func (c *Conn) Close() {
	if !c.released {
		_ = c.conn.Close()
		c.watcher.cancel()
		c.releaseConn(http.StateClosed)
	}
}

func (c *Conn) releaseConn(state http.ConnState) {
	c.released = true
	c.idle.Store(false)
	c.in.Release()
	c.server.conns.Delete(c)
	c.reportState(state)
	c.server.open.Done()
}

// Serve serves requests until the connection is closed or hijacked.
func (c *Conn) Serve() {
	defer c.Close()
	for isFirst := true; ; isFirst = false {
		r, err := c.readRequest(isFirst)
		if err != nil {
			c.rejectMalformed(err)
			return
		}
		mayPipeline := keepsAlive(r.Header, r.Minor == 0)
		if !c.DispatchRequest(r, c.server.Handler) {
			if !c.released && c.writer.finished && (mayPipeline || c.writer.body != nil) {
				c.DrainInput()
			}
			return
		}
		_ = c.conn.SetReadDeadline(netx.ComputeDeadline(c.server.IdleTimeout))
	}
}

func (c *Conn) readRequest(isFirst bool) (*Request, error) {
	for timed := isFirst; ; {
		c.in.skipEmptyLines()
		head, err := c.in.takeHead(c.server.MaxHeadSize)
		if err != nil {
			return nil, err
		}
		if head != "" {
			return c.parseRequest(head)
		}
		if buffered := c.in.Buffered(); len(buffered) > 0 && !timed {
			timed = true
			_ = c.conn.SetReadDeadline(netx.ComputeDeadline(c.server.HeadTimeout))
		} else if len(buffered) == 0 && len(c.in.buf) > bufferSize {
			c.in.Release()
		}
		if err := c.in.fillBuffer(); err != nil {
			return nil, err
		}
	}
}

// parseRequest also validates as much of the body as has arrived, so that a malformed chunk reaches no handler if it can be helped.
func (c *Conn) parseRequest(head string) (*Request, error) {
	r, err := ParseRequest(head)
	if err != nil {
		return nil, err
	}
	decoder := NewRequestDecoder(r)
	for rest := c.in.Buffered(); len(rest) > 0 && !decoder.Done() && err == nil; {
		_, rest, err = decoder.Decode(rest)
	}
	return r, err
}

// rejectMalformed responds to a request that could not be parsed, if err says so.
func (c *Conn) rejectMalformed(err error) {
	if !errors.As(err, new(SyntaxError)) {
		return
	}
	rejection := NewBadRequest("The request is malformed: %v.", err)
	if errors.Is(err, ErrHeadTooLarge) || errors.Is(err, errTooManyFields) {
		rejection = NewClientError(http.StatusRequestHeaderFieldsTooLarge, "The request is too large: %v.", err)
	}
	c.DispatchRequest(&Request{Major: 1, Minor: 1}, func(w ResponseWriter, _ *Request) {
		w.DisableKeepAlive()
		rejection.WriteResponse(w)
	})
	c.DrainInput()
}

// DispatchRequest has handler serve r, whose body, if any, comes next on the connection. It
// completes r from the connection, and reports whether another request can follow.
func (c *Conn) DispatchRequest(r *Request, handler Handler) (keepAlive bool) {
	if !c.idle.CompareAndSwap(true, false) {
		return false
	}
	c.reportState(http.StateActive)
	if c.remoteAddr == "" {
		c.remoteAddr = c.conn.RemoteAddr().String()
	}
	r.Context, r.RemoteAddr, r.Conn, r.TLS = &c.watcher, c.remoteAddr, c.conn, c.TLS
	w := &c.writer
	*w = responseWriter{conn: c, method: r.Method, http10: r.Minor == 0, keepAlive: keepsAlive(r.Header, r.Minor == 0)}
	// What follows a CONNECT belongs to the tunnel, whatever length the request declares.
	if r.Method == http.MethodConnect && r.ContentLength != 0 {
		r.ContentLength, w.keepAlive = 0, false
	}
	if buffered := c.in.Buffered(); 0 < r.ContentLength && r.ContentLength <= int64(min(len(buffered), bufferSize)) {
		r.Body = bytes.NewBuffer(bytes.Clone(buffered[:r.ContentLength]))
		c.Discard(int(r.ContentLength))
	} else if r.ContentLength != 0 {
		w.body = newRequestBody(c, r)
		r.Body = w.body
	}
	c.watcher.beginRequest(r.Method == http.MethodConnect || !w.keepAlive, w.body != nil)
	c.runHandler(handler, r)
	w.releaseBuffer()
	if c.released {
		return false
	}
	c.watcher.endRequest()
	keepAlive = w.keepAlive && w.finished
	if w.body != nil && !w.body.endReads(keepAlive) {
		return false
	}
	w.body = nil
	c.idle.Store(true)
	c.reportState(http.StateIdle)
	return keepAlive && !c.server.shuttingDown.Load() && c.watcher.Err() == nil
}

func (c *Conn) runHandler(handler Handler, r *Request) {
	defer func() {
		if value := recover(); value != nil {
			c.writer.Abort()
			c.server.OnPanic(value)
		}
	}()
	handler(&c.writer, r)
}

// DrainInput half-closes the connection and discards its input for a moment. Call it before a Close that follows a response.
func (c *Conn) DrainInput() {
	_ = netx.CloseWrite(c.conn)
	_ = c.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, c.conn)
}
