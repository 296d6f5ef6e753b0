package h1

import (
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

var errAborted = errors.New("the response was aborted")

// responseWriter is the ResponseWriter of an HTTP/1 connection. It holds a buffer only between a write and its flush.
type responseWriter struct {
	conn   *Conn
	body   *requestBody
	method string

	out      []byte
	deadline time.Time
	// remaining counts the bytes that Content-Length still calls for; it is -1 without one.
	remaining int64
	err       error

	http10, keepAlive, hasBody, chunked, finished bool
}

func (w *responseWriter) acquireBuffer() []byte {
	if w.out == nil {
		w.out = netx.GetBuffer(bufferSize)[:0]
	}
	return w.out
}

func (w *responseWriter) releaseBuffer() {
	netx.PutBuffer(w.out)
	w.out = nil
}

func (w *responseWriter) WriteHead(r *Response) {
	w.chooseFraming(r)
	out := r.appendStatusLine(w.acquireBuffer())
	needsCoding := w.chunked
	for _, f := range r.Header {
		switch {
		case f.Is("Transfer-Encoding") && needsCoding:
			out, needsCoding = AppendField(out, f.Name, "chunked"), false
		case f.Is("Transfer-Encoding"), f.Is("Connection"), f.Is("Content-Length") && w.hasBody && w.remaining < 0:
		default:
			out = AppendField(out, f.Name, f.Value)
		}
	}
	if needsCoding {
		out = AppendField(out, "Transfer-Encoding", "chunked")
	}
	if !w.keepAlive {
		out = AppendField(out, "Connection", "close")
	} else if w.http10 {
		out = AppendField(out, "Connection", "keep-alive")
	}
	w.out = append(out, "\r\n"...)
}

func (w *responseWriter) chooseFraming(r *Response) {
	w.hasBody, w.remaining = r.HasBody(w.method), -1
	if length, err := parseDecimalLength(r.Header.Get("Content-Length")); err == nil && w.hasBody {
		w.remaining = length
	}
	unsized := w.hasBody && w.remaining < 0
	w.chunked = unsized && !w.http10
	if w.body != nil && !w.body.beginResponse() || unsized && w.http10 || r.Header.HasToken("Connection", "close") || w.conn.server.shuttingDown.Load() {
		w.keepAlive = false
	}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	switch {
	case w.err != nil:
		return 0, w.err
	case !w.hasBody || len(p) == 0:
		return len(p), nil
	case w.remaining >= int64(len(p)):
		w.remaining -= int64(len(p))
	case w.remaining >= 0:
		return 0, http.ErrContentLength
	}
	var suffix []byte
	if w.out = w.acquireBuffer(); w.chunked {
		w.out, suffix = appendChunkSize(w.out, len(p)), crlf
	}
	if len(w.out)+len(p)+len(suffix) <= cap(w.out) {
		w.out = append(append(w.out, p...), suffix...)
		return len(p), nil
	}
	w.armDeadline()
	w.err = netx.WriteBuffers(w.conn.conn, w.out, p, suffix)
	if w.releaseBuffer(); w.err != nil {
		return 0, w.err
	}
	return len(p), nil
}

var crlf = []byte("\r\n")

func (w *responseWriter) armDeadline() {
	_ = w.conn.conn.SetWriteDeadline(netx.MinDeadline(w.deadline, netx.ComputeDeadline(w.conn.server.WriteTimeout)))
}

func (w *responseWriter) Flush() error {
	if len(w.out) > 0 && w.err == nil {
		w.armDeadline()
		_, w.err = w.conn.conn.Write(w.out)
	}
	w.releaseBuffer()
	return w.err
}

func (w *responseWriter) Finish(trailer Header) error {
	if w.chunked && !w.finished {
		w.out = AppendLastChunk(w.acquireBuffer(), trailer)
	}
	if w.Flush() == nil && w.remaining > 0 {
		w.Abort()
	}
	w.finished = w.err == nil
	return w.err
}

func (w *responseWriter) Abort() {
	if w.conn.released {
		return
	}
	// To an HTTP/1.0 client an orderly close is how a body ends.
	if tcp := netx.FindTCPConn(w.conn.conn); tcp != nil && w.http10 {
		_ = tcp.SetLinger(0)
	}
	w.err, w.finished = errAborted, false
	netx.Abort(w.conn.conn)
}

func (w *responseWriter) DisableKeepAlive() { w.keepAlive = false }

func (w *responseWriter) SetReadDeadline(deadline time.Time) error {
	if w.body == nil {
		return nil
	}
	return w.body.setDeadline(deadline)
}

func (w *responseWriter) SetWriteDeadline(deadline time.Time) error {
	w.deadline = deadline
	return nil
}

func (w *responseWriter) Hijack(head *Response) (net.Conn, []byte, error) {
	if w.conn.released {
		return nil, nil, http.ErrHijacked
	}
	if w.body != nil {
		w.body.endReads(false)
	}
	if head != nil {
		w.out = head.AppendHead(w.acquireBuffer())
	}
	if err := w.Flush(); err != nil {
		return nil, nil, err
	}
	w.err = http.ErrHijacked
	conn, buffered := w.conn.Detach()
	return conn, buffered, nil
}
