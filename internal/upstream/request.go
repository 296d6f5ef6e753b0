package upstream

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"golang.org/x/sync/semaphore"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
)

// appendHead writes the absolute form for a forwarder, and the origin form if that is nil.
// Host, Content-Length and Transfer-Encoding keep their position and spelling, but not their value.
func appendHead(b []byte, r *h1.Request, forwarder *exit.Exit) []byte {
	b = append(append(b, r.Method...), ' ')
	if forwarder != nil {
		b = append(append(b, "http://"...), r.Host...)
	}
	// RFC 9112, section 3.2.4: OPTIONS * is an absolute URL without a path.
	if forwarder == nil || r.Target != "*" {
		b = append(b, r.Target...)
	}
	b = append(b, " HTTP/1.1\r\n"...)
	needsHost, needsFraming := r.Header.Has("Host"), r.ContentLength != 0
	if !needsHost {
		b = h1.AppendField(b, "Host", r.Host)
		// HTTP/2 needs no length for an empty body, but HTTP/1.1 servers respond with 411 without one.
		needsFraming = needsFraming || r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch
	}
	framing, framed := h1.Field{Name: "Transfer-Encoding", Value: "chunked"}, false
	if r.ContentLength >= 0 {
		framing = h1.Field{Name: "Content-Length", Value: strconv.FormatInt(r.ContentLength, 10)}
	}
	for _, f := range r.Header {
		switch {
		case f.Is("Host") && needsHost:
			b, needsHost = h1.AppendField(b, f.Name, r.Host), false
		case f.Is(framing.Name) && !framed:
			b, framed = h1.AppendField(b, f.Name, framing.Value), true
		case !f.Is("Host") && !f.Is("Content-Length") && !f.Is("Transfer-Encoding"):
			b = h1.AppendField(b, f.Name, f.Value)
		}
	}
	if needsFraming && !framed {
		b = h1.AppendField(b, framing.Name, framing.Value)
	}
	if forwarder != nil {
		b = appendLogin(b, forwarder)
	}
	return append(b, "\r\n"...)
}

// A large buffer cuts the system calls of a long upload.
const smallUploadBufferSize, largeUploadBufferSize = 16 << 10, 128 << 10

// largeBufferPermits keeps all large buffers together within 8 MiB.
var largeBufferPermits = semaphore.NewWeighted(64)

// writeBody streams the body. It leaves the framing open if the body fails, so
// that the origin cannot take a part for the whole.
func writeBody(w io.Writer, body io.Reader, length int64) error {
	size := smallUploadBufferSize
	if (length < 0 || length > smallUploadBufferSize) && largeBufferPermits.TryAcquire(1) {
		defer largeBufferPermits.Release(1)
		size = largeUploadBufferSize
	}
	buf := netx.GetBuffer(size)
	defer netx.PutBuffer(buf)
	if length >= 0 {
		_, err := io.CopyBuffer(w, body, buf)
		return err
	}
	// Each chunk is framed where it was read, behind room for its size.
	const framingRoom = 16
	for {
		n, err := body.Read(buf[framingRoom : len(buf)-framingRoom])
		out := buf[:0]
		if n > 0 {
			out = h1.AppendChunk(out, buf[framingRoom:framingRoom+n])
		}
		ended := errors.Is(err, io.EOF)
		if ended {
			out, err = h1.AppendLastChunk(out, h1.ReadTrailer(body)), nil
		}
		if err == nil && len(out) > 0 {
			_, err = w.Write(out)
		}
		if ended || err != nil {
			return err
		}
	}
}
