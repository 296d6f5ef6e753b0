package h1

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

// requestBody reads a request's body from its connection, on any goroutine.
type requestBody struct {
	conn    *Conn
	trailer Header
	// discardable is set if the declared length is at most maxDiscard.
	discardable bool
	// reading is held across each Read.
	reading sync.Mutex

	mu       sync.Mutex
	deadline time.Time
	// awaitsContinue is set while the client may be waiting for a 100.
	awaitsContinue bool
	// err is io.EOF once the body has ended.
	err    error
	closed bool
}

func newRequestBody(c *Conn, r *Request) *requestBody {
	c.in.Body = NewRequestDecoder(r)
	return &requestBody{
		conn: c, discardable: 0 < r.ContentLength && r.ContentLength <= maxDiscard,
		awaitsContinue: r.Minor > 0 && strings.EqualFold(r.Header.Get("Expect"), "100-continue"),
	}
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if err := b.prepareRead(); err != nil {
		return 0, err
	}
	n, err := b.conn.in.ReadBody(p)
	if err == nil {
		return n, nil
	}
	b.mu.Lock()
	b.err = err
	b.mu.Unlock()
	if errors.Is(err, io.EOF) {
		b.trailer = b.conn.in.Body.Trailer
		b.conn.watcher.setCondition(&b.conn.watcher.bodyPending, false)
	}
	return n, err
}

func (b *requestBody) Trailer() Header { return b.trailer }

func (b *requestBody) prepareRead() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.err != nil:
		return b.err
	case b.closed:
		return http.ErrBodyReadAfterClose
	case b.awaitsContinue:
		b.awaitsContinue = false
		_ = b.conn.conn.SetWriteDeadline(netx.ComputeDeadline(b.conn.server.WriteTimeout))
		_, _ = io.WriteString(b.conn.conn, "HTTP/1.1 100 Continue\r\n\r\n") // A failure shows in the read.
	}
	return b.conn.conn.SetReadDeadline(netx.MinDeadline(b.deadline, netx.ComputeDeadline(b.conn.server.ReadTimeout)))
}

func (b *requestBody) setDeadline(deadline time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.deadline = deadline; b.err != nil || b.closed {
		return nil
	}
	return b.conn.conn.SetReadDeadline(netx.MinDeadline(deadline, netx.ComputeDeadline(b.conn.server.ReadTimeout)))
}

// beginResponse rules out a 100, and reports whether the body allows another request on the connection.
func (b *requestBody) beginResponse() (keepAlive bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	keepAlive = errors.Is(b.err, io.EOF) || b.err == nil && b.discardable && !b.awaitsContinue
	b.awaitsContinue = false
	return keepAlive
}

// endReads ends all reads, discards the rest of the body if asked to, and reports whether all of it has been consumed.
func (b *requestBody) endReads(discard bool) (consumed bool) {
	if discard {
		_ = b.setDeadline(netx.ComputeDeadline(b.conn.server.HeadTimeout))
		_, _ = io.Copy(io.Discard, b)
	}
	_ = b.setDeadline(netx.PastDeadline)
	b.reading.Lock()
	defer b.reading.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return errors.Is(b.err, io.EOF)
}
