package nethttp

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// CallHandler has an h1.Handler serve a request from net/http. If the handler
// aborts its response, CallHandler panics with http.ErrAbortHandler.
func CallHandler(handler h1.Handler, w http.ResponseWriter, r *http.Request) {
	request := &h1.Request{
		Method: r.Method, Target: r.RequestURI, Host: r.Host, Major: r.ProtoMajor, Minor: r.ProtoMinor,
		ContentLength: r.ContentLength, Context: r.Context(), RemoteAddr: r.RemoteAddr, TLS: r.TLS,
	}
	writer := &writer{ResponseWriter: w, ResponseController: http.NewResponseController(w), request: r}
	trailer := func() h1.Header { return h1.FromHTTP(r.Trailer) }
	if writer.exchange, _ = r.Context().Value(exchangeKey{}).(*exchange); writer.exchange != nil {
		original := writer.exchange.request
		request.Header, request.Conn = mergeHeader(original.Header, r.Header, isHiddenFromHandlers), original.Conn
		trailer = func() h1.Header { return h1.ReadTrailer(original.Body) }
	} else {
		hidden, _ := r.Context().Value(hiddenFieldsKey{}).(h1.Header)
		request.Header = mergeHeader(hidden, r.Header, isHiddenFromHandlers)
		if len(r.Trailer) > 0 {
			request.Header.Add("Trailer", strings.Join(slices.Sorted(maps.Keys(r.Trailer)), ", "))
		}
	}
	if r.ContentLength != 0 {
		// Otherwise net/http would consume the rest of the body when an early response is written.
		_ = writer.EnableFullDuplex()
		request.Body = body{r.Body, trailer}
	}
	if handler(writer, request); writer.aborted {
		panic(http.ErrAbortHandler)
	}
}

type hiddenFieldsKey struct{}

// RetainHiddenFields wraps Caddy's server, which removes the fields with _ or . in their names, so that CallHandler finds them.
func RetainHiddenFields(server http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name := range r.Header {
			if isHiddenFromHandlers(name) {
				r = r.WithContext(context.WithValue(r.Context(), hiddenFieldsKey{}, h1.FromHTTP(r.Header)))
				break
			}
		}
		server.ServeHTTP(w, r)
	})
}

// isHiddenFromHandlers reports whether net/http or Caddy removes a field before any handler runs.
func isHiddenFromHandlers(name string) bool {
	return name == "Host" || name == "Transfer-Encoding" || strings.ContainsAny(name, "_.")
}

// body provides its trailer to h1.ReadTrailer.
type body struct {
	io.Reader
	getTrailer func() h1.Header
}

func (b body) Trailer() h1.Header { return b.getTrailer() }

// writer is an h1.ResponseWriter over an http.ResponseWriter.
type writer struct {
	http.ResponseWriter
	*http.ResponseController
	request *http.Request
	// exchange is nil unless the request came through CallHTTPHandler.
	exchange *exchange
	aborted  bool
}

func (w *writer) WriteHead(r *h1.Response) {
	header := w.Header()
	// Empty values keep net/http from adding these fields.
	header["Date"], header["Content-Type"], header["Content-Length"] = nil, nil, nil
	maps.Copy(header, r.Header.ToHTTP())
	delete(header, "Transfer-Encoding")
	if w.exchange != nil {
		w.exchange.response = &h1.Response{Status: r.Status, Reason: r.Reason, Header: slices.Clone(r.Header)}
	}
	w.WriteHeader(r.Status)
}

// Finish leaves the flush to the handler's return, so that HTTP/2 can end the stream with its last frame.
func (w *writer) Finish(trailer h1.Header) error {
	if w.exchange != nil {
		w.exchange.response.Trailer = trailer
		return nil
	}
	for name, values := range trailer.ToHTTP() {
		w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

func (w *writer) Abort()            { w.aborted = true }
func (w *writer) DisableKeepAlive() { w.Header().Set("Connection", "close") }

func (w *writer) Hijack(head *h1.Response) (net.Conn, []byte, error) {
	if w.request.ProtoMajor > 1 {
		w.WriteHead(head)
		return &streamConn{writer: w}, nil, w.Flush()
	}
	if w.exchange != nil {
		w.exchange.response = head
	}
	conn, buffers, err := w.ResponseController.Hijack()
	if err != nil {
		return nil, nil, err
	}
	if w.exchange == nil {
		_ = conn.SetDeadline(time.Time{})
		_, _ = conn.Write(head.AppendHead(nil)) // A failure shows in the tunnel's first read.
	}
	buffered, _ := buffers.Peek(buffers.Reader.Buffered())
	return conn, bytes.Clone(buffered), nil
}
