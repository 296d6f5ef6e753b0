package caddyshim

import (
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h1/nethttp"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// AccessLog writes lines like Caddy's own for requests that its server never
// sees. Sending them through the server instead would expose them to the site's other handlers.
type AccessLog struct {
	config *caddyhttp.ServerLogConfig
	logger *zap.Logger
}

// NewAccessLog follows the config of a server that has an access log.
func NewAccessLog(ctx caddy.Context, server *caddyhttp.Server) *AccessLog {
	return &AccessLog{server.Logs, ctx.Logger(new(caddyhttp.App)).Named("log.access")}
}

// ServeAndLog runs serve for a request inside a tunnel, and logs it where the tunnel's CONNECT is logged.
func (l *AccessLog) ServeAndLog(connect *h1.Request, w h1.ResponseWriter, r *h1.Request, extra zap.Field, serve func(h1.ResponseWriter)) {
	started, recorder, body := time.Now(), &responseRecorder{ResponseWriter: w}, &countedBody{Reader: r.Body}
	if r.Body != nil {
		r.Body = body
	}
	credentials, logged := l.config.ShouldLogCredentials, nethttp.ToHTTPRequest(connect.Context, r)
	logged.RemoteAddr = connect.RemoteAddr
	serve(recorder)
	level := zap.InfoLevel
	if recorder.status >= http.StatusInternalServerError {
		level = zap.ErrorLevel
	}
	if !credentials {
		// These queries travelled under TLS, so they may well hold a key.
		logged.RequestURI = requestlog.RedactQueryValues(logged.RequestURI)
		redactQueryValues(logged.Header["Referer"])
		redactQueryValues(recorder.header["Location"])
	}
	for _, name := range l.selectLoggerNames(connect) {
		l.logger.Named(name).Log(level, "handled request",
			zap.Object("request", caddyhttp.LoggableHTTPRequest{Request: logged, ShouldLogCredentials: credentials}),
			zap.Int64("bytes_read", body.read.Load()), zap.String("user_id", ""), zap.Duration("duration", time.Since(started)),
			zap.Int("size", recorder.size), zap.Int("status", recorder.status),
			zap.Object("resp_headers", caddyhttp.LoggableHTTPHeader{Header: recorder.header, ShouldLogCredentials: credentials}), extra)
	}
}

type responseRecorder struct {
	h1.ResponseWriter
	status, size int
	header       http.Header
}

func (w *responseRecorder) WriteHead(r *h1.Response) {
	w.status, w.header = r.Status, r.Header.ToHTTP()
	w.ResponseWriter.WriteHead(r)
}

func (w *responseRecorder) Write(p []byte) (int, error) {
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *responseRecorder) Hijack(r *h1.Response) (net.Conn, []byte, error) {
	w.status, w.header = r.Status, r.Header.ToHTTP()
	return w.ResponseWriter.Hijack(r)
}

func redactQueryValues(urls []string) {
	for i := range urls {
		urls[i] = requestlog.RedactQueryValues(urls[i])
	}
}

// selectLoggerNames chooses as Caddy does: by log_skip, log_name, and then the host.
func (l *AccessLog) selectLoggerNames(connect *h1.Request) (names []string) {
	if skip, _ := caddyhttp.GetVar(connect.Context, caddyhttp.LogSkipVar).(bool); skip {
		return nil
	}
	host := strings.ToLower((&url.URL{Host: connect.Host}).Hostname())
	matchesHost := func(pattern string) bool { return certmagic.MatchWildcard(host, pattern) }
	names, mapped := l.config.LoggerNames[host]
	for pattern, loggers := range l.config.LoggerNames {
		if !mapped && matchesHost(pattern) {
			names, mapped = loggers, true
		}
	}
	switch {
	case mapped:
	case l.config.SkipUnmappedHosts || slices.ContainsFunc(l.config.SkipHosts, matchesHost):
		return nil
	default:
		names = []string{l.config.DefaultLoggerName}
	}
	if chosen, ok := caddyhttp.GetVar(connect.Context, caddyhttp.AccessLoggerNameVarKey).([]any); ok {
		names = nil
		for _, value := range chosen {
			name, _ := value.(string)
			names = append(names, name)
		}
	}
	return names
}

// countedBody may still be read by an upload when the line is written.
type countedBody struct {
	io.Reader
	read atomic.Int64
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.read.Add(int64(n))
	return n, err
}

func (b *countedBody) Trailer() h1.Header { return h1.ReadTrailer(b.Reader) }

// LogHijacked records in the access log a response that was written on the
// hijacked connection, which it would show as status 0. Nothing more is sent.
// attempted says whether the request got as far as an exit.
func LogHijacked(w http.ResponseWriter, request *http.Request, attempted bool) {
	for {
		if recorder, ok := w.(caddyhttp.ResponseRecorder); ok {
			switch {
			case recorder.Status() != 0:
			case request.Method == http.MethodConnect:
				recorder.WriteHeader(http.StatusOK)
			case request.Header.Get("Upgrade") != "" && attempted:
				recorder.WriteHeader(http.StatusSwitchingProtocols)
			}
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return
		}
		w = wrapper.Unwrap()
	}
}
