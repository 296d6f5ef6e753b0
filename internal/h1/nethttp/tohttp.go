package nethttp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/h1"
)

// maxSniffed is how much of a body is held back to find its length and content type, in bytes.
const maxSniffed = 2 << 10

// ToHTTPRequest returns r as net/http's server would give it, without its body.
func ToHTTPRequest(ctx context.Context, r *h1.Request) *http.Request {
	converted := &http.Request{
		Method: r.Method, RequestURI: r.Target, URL: parseTarget(r), Host: r.Host,
		Proto: "HTTP/" + strconv.Itoa(r.Major) + "." + strconv.Itoa(r.Minor), ProtoMajor: r.Major, ProtoMinor: r.Minor,
		Header: r.Header.ToHTTP(), ContentLength: r.ContentLength, Body: http.NoBody, RemoteAddr: r.RemoteAddr, TLS: r.TLS,
	}
	converted.TransferEncoding = converted.Header["Transfer-Encoding"]
	delete(converted.Header, "Transfer-Encoding")
	delete(converted.Header, "Host")
	return converted.WithContext(ctx)
}

// parseTarget also accepts an invalid escape, which it leaves as it is.
func parseTarget(r *h1.Request) *url.URL {
	if r.Method == http.MethodConnect && !strings.HasPrefix(r.Target, "/") {
		return &url.URL{Host: r.Host}
	}
	if parsed, err := url.ParseRequestURI(r.Target); err == nil {
		return parsed
	}
	scheme, authority, pathAndQuery := h1.SplitURL(r.Target)
	if scheme == "" {
		pathAndQuery = r.Target
	}
	// Matchers must see the valid escapes decoded, or a lone % would get a path past them.
	rawPath, query, _ := strings.Cut(pathAndQuery, "?")
	path := validEscape.ReplaceAllStringFunc(rawPath, func(escape string) string {
		decoded, _ := url.PathUnescape(escape)
		return decoded
	})
	return &url.URL{Scheme: scheme, Host: authority, Path: path, RawQuery: query}
}

var validEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// CallHTTPHandler has a net/http handler serve r, with a context that derives from ctx.
func CallHTTPHandler(ctx context.Context, handler http.Handler, w h1.ResponseWriter, r *h1.Request) {
	writer := &httpWriter{ResponseWriter: w, exchange: exchange{request: r}, header: http.Header{}}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, exchangeKey{}, &writer.exchange))
	defer cancel()
	request := ToHTTPRequest(ctx, r)
	if r.Body != nil {
		request.Body = io.NopCloser(r.Body)
	}
	handler.ServeHTTP(writer, request)
	writer.finishResponse()
}

// httpWriter is an http.ResponseWriter over an h1.ResponseWriter.
type httpWriter struct {
	h1.ResponseWriter
	exchange
	header http.Header
	// head is set by WriteHeader. It is held, with the start of the body, until committed is set.
	head                *h1.Response
	held                []byte
	committed, hijacked bool
}

func (w *httpWriter) Header() http.Header { return w.header }

func (w *httpWriter) WriteHeader(status int) {
	if w.head != nil || w.hijacked || status < http.StatusOK && status != http.StatusSwitchingProtocols {
		return
	}
	w.head = &h1.Response{Status: status}
	if w.response == nil {
		w.head.Header = mergeHeader(nil, w.header, retainNone)
		return
	}
	w.head.Header = mergeHeader(w.response.Header, w.header, func(name string) bool { return name == "Transfer-Encoding" })
	if w.response.Status == status {
		w.head.Reason = w.response.Reason
	}
	w.commitHead(false)
}

// commitHead writes the head. To a net/http handler's own response it adds the fields that net/http would.
func (w *httpWriter) commitHead(isComplete bool) {
	if w.committed {
		return
	}
	w.committed = true
	addDefault := func(name, value string) {
		if _, set := w.header[name]; !set && w.response == nil {
			w.head.Header.Add(name, value)
		}
	}
	addDefault("Date", time.Now().UTC().Format(http.TimeFormat))
	if len(w.held) > 0 && w.header["Content-Encoding"] == nil {
		addDefault("Content-Type", http.DetectContentType(w.held))
	}
	if isComplete && w.head.HasBody(w.request.Method) {
		addDefault("Content-Length", strconv.Itoa(len(w.held)))
	}
	w.WriteHead(w.head)
	_, _ = w.ResponseWriter.Write(w.held) // A failure shows in the next call.
}

func (w *httpWriter) Write(p []byte) (int, error) {
	if w.hijacked {
		return 0, http.ErrHijacked
	}
	w.WriteHeader(http.StatusOK)
	var n int
	if !w.committed {
		n = min(len(p), maxSniffed-len(w.held))
		if w.held = append(w.held, p[:n]...); n == len(p) {
			return n, nil
		}
		w.commitHead(false)
	}
	written, err := w.ResponseWriter.Write(p[n:])
	return n + written, err
}

func (w *httpWriter) FlushError() error {
	if w.hijacked {
		return http.ErrHijacked
	}
	w.WriteHeader(http.StatusOK)
	w.commitHead(false)
	return w.ResponseWriter.Flush()
}

func (w *httpWriter) Flush()                  { _ = w.FlushError() }
func (w *httpWriter) EnableFullDuplex() error { return nil }

func (w *httpWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	head := cmp.Or(w.head, w.response)
	if w.committed {
		head = nil
	}
	conn, buffered, err := w.ResponseWriter.Hijack(head)
	if err != nil {
		return nil, nil, err
	}
	w.hijacked = true
	reader := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(buffered), conn), len(buffered))
	_, _ = reader.Peek(len(buffered))
	return conn, bufio.NewReadWriter(reader, bufio.NewWriterSize(conn, 512)), nil
}

func (w *httpWriter) finishResponse() {
	if w.hijacked {
		return
	}
	w.WriteHeader(http.StatusOK)
	var trailer h1.Header
	if w.response != nil {
		trailer = w.response.Trailer
	} else {
		trailer = mergeHeader(nil, extractTrailer(w.header), retainNone)
	}
	w.commitHead(len(trailer) == 0)
	_ = w.Finish(trailer)
}

// extractTrailer finds the trailer in a handler's header, by both of net/http's conventions.
func extractTrailer(header http.Header) http.Header {
	trailer, announced := http.Header{}, header["Trailer"]
	for key, values := range header {
		if name, isPrefixed := strings.CutPrefix(key, http.TrailerPrefix); isPrefixed || httpguts.HeaderValuesContainsToken(announced, key) {
			trailer[name] = values
		}
	}
	return trailer
}
