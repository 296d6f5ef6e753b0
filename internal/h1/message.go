package h1

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

// Request is a client's request, in any version of HTTP. A handler may modify it.
type Request struct {
	Method string
	// Target is the request target byte for byte; in HTTP/2, :path.
	Target string
	// Host is the authority of Target if it has one, and otherwise the Host field or :authority.
	Host         string
	Major, Minor int
	// Header has no pseudo-header fields. Host and the framing fields stay where the client put them.
	Header Header
	// ContentLength is -1 if the body's size is not declared. Body is nil if ContentLength is 0.
	ContentLength int64
	// Body is a *bytes.Buffer if all of it came with the head. ReadTrailer returns its trailer.
	Body io.Reader

	// Context ends when the client disconnects or resets the stream.
	Context    context.Context
	RemoteAddr string
	// Conn is the client's connection, for its addresses and options only, and TLS its state. Either may be nil.
	Conn net.Conn
	TLS  *tls.ConnectionState
	// Metadata is passed from an HTTP/2 server to an HTTP/2 client: pseudo-header order, priority and the like.
	Metadata any
}

// ReadTrailer returns the trailer of a request's body that has returned io.EOF. A body provides one by a Trailer method.
func ReadTrailer(body io.Reader) Header {
	if body, ok := body.(interface{ Trailer() Header }); ok {
		return body.Trailer()
	}
	return nil
}

// Response is the head of a response.
type Response struct {
	Status int
	// Reason is the reason phrase, in which some providers name their errors.
	Reason string
	Header Header
	// Trailer is set once the body has ended.
	Trailer Header

	http10 bool
}

// HasBody reports whether a body can follow the head, in response to a request with that method.
func (r *Response) HasBody(method string) bool {
	return method != http.MethodHead && r.Status >= http.StatusOK && r.Status != http.StatusNoContent && r.Status != http.StatusNotModified
}

// AppendHead appends the head to b as HTTP/1.1, with the fields as they are.
func (r *Response) AppendHead(b []byte) []byte {
	return append(r.Header.AppendLines(r.appendStatusLine(b)), "\r\n"...)
}

func (r *Response) appendStatusLine(b []byte) []byte {
	b = append(strconv.AppendInt(append(b, "HTTP/1.1 "...), int64(r.Status), 10), ' ')
	return append(append(b, cmp.Or(r.Reason, http.StatusText(r.Status))...), "\r\n"...)
}

// KeepsAlive reports whether the peer accepts another request on the connection.
func (r *Response) KeepsAlive() bool { return keepsAlive(r.Header, r.http10) }

func keepsAlive(h Header, http10 bool) bool {
	hasToken := func(token string) bool {
		return h.HasToken("Connection", token) || h.HasToken("Proxy-Connection", token)
	}
	return !hasToken("close") && (!http10 || hasToken("keep-alive"))
}

// ResponseWriter sends one response: WriteHead, any number of Write and Flush, and then Finish
// or Abort. It adds only the framing that its protocol needs. It belongs to the handler's
// goroutine, except for SetReadDeadline.
type ResponseWriter interface {
	// WriteHead buffers the final response's head, and does not retain r. An empty Reason means the
	// standard one. HTTP/2 omits Connection and Transfer-Encoding.
	WriteHead(r *Response)
	// Write may buffer. It discards the body of a response that cannot have one.
	io.Writer
	Flush() error
	// Finish ends the body, with a trailer unless that is empty, and flushes.
	// The request's body can still be read afterwards.
	Finish(trailer Header) error
	// Abort ends the response so that the client cannot take it for complete.
	Abort()
	// DisableKeepAlive closes the connection after this response; in HTTP/2, by GOAWAY. Call it before WriteHead.
	DisableKeepAlive()
	// SetReadDeadline applies to the request's body, including a read that is pending.
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
	// Hijack replaces WriteHead: it sends head, a 101 or the 200 to a CONNECT, unless that is
	// nil, and returns the connection with the bytes that were read beyond the request.
	Hijack(head *Response) (conn net.Conn, buffered []byte, err error)
}

// Handler serves one request. It must not use w or r.Body after it returns.
type Handler func(w ResponseWriter, r *Request)
