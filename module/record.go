package module

import (
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/proxy"
)

// accessRecord exposes how a request was served to placeholders and the access log.
// Both read it only on demand, so a request that is not logged pays nothing.
type accessRecord struct{ proxy.Served }

func newAccessRecord(request *http.Request, isLogged bool) *accessRecord {
	r, ctx := new(accessRecord), request.Context()
	if repl, ok := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		repl.Map(r.lookupPlaceholder)
	}
	if extra, ok := ctx.Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields); ok && isLogged {
		extra.Set(zap.Object(appID, r))
	}
	return r
}

// newInspectedRequestLogger gives each request inside an inspected tunnel its own access log entry.
func newInspectedRequestLogger(log *caddyshim.AccessLog) proxy.InsideLogger {
	return func(connect *h1.Request, w h1.ResponseWriter, request *h1.Request, serve func(h1.ResponseWriter, *proxy.Served)) {
		r := new(accessRecord)
		log.ServeAndLog(connect, w, request, zap.Object(appID, r), func(w h1.ResponseWriter) { serve(w, &r.Served) })
	}
}

func (r *accessRecord) listTextFields() [7][2]string {
	return [...][2]string{
		{"exit", string(r.Exit)}, {"verdict", string(r.Verdict)}, {"origin", r.Origin},
		{"user", r.User}, {"session", r.Session}, {"slot", r.Slot}, {"action", string(r.Action)},
	}
}

func (r *accessRecord) lookupPlaceholder(key string) (any, bool) {
	name, hasPrefix := strings.CutPrefix(key, "http.exitvane.")
	if !hasPrefix {
		return nil, false
	}
	if name == "attempts" {
		return r.Attempts, true
	}
	for _, text := range r.listTextFields() {
		if text[0] == name {
			return text[1], true
		}
	}
	return nil, false
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (r *accessRecord) MarshalLogObject(log zapcore.ObjectEncoder) error {
	for _, text := range r.listTextFields() {
		if text[1] != "" {
			log.AddString(text[0], text[1])
		}
	}
	log.AddInt("attempts", r.Attempts)
	return nil
}
