// Package caddyfile turns exitvane's Caddyfile syntax into its JSON config.
// It parses the syntax, and has package resolve validate the result, so that an error has a file and a line.
package caddyfile

import (
	"cmp"
	"errors"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/module"
	"github.com/exitvane/exitvane/module/resolve"
)

const (
	name          = "exitvane"
	dashboardName = "exitvane_dashboard"
)

func init() {
	httpcaddyfile.RegisterGlobalOption(name, parseGlobalOption)

	// A site's redirects, rewrites and logins are meant for its own pages, not
	// for requests to other sites, so the proxy comes before them.
	httpcaddyfile.RegisterHandlerDirective(name, parseHandler)
	httpcaddyfile.RegisterDirectiveOrder(name, httpcaddyfile.Before, "redir")

	// The dashboard comes after a site's logins, and before its catch-all handlers.
	httpcaddyfile.RegisterHandlerDirective(dashboardName, parseDashboard)
	httpcaddyfile.RegisterDirectiveOrder(dashboardName, httpcaddyfile.Before, "invoke")
}

func readFirstLine(d *caddyfile.Dispenser) line {
	d.Next()
	return readLine(d)
}

func parseGlobalOption(d *caddyfile.Dispenser, earlier any) (any, error) {
	l := readFirstLine(d)
	switch {
	case earlier != nil:
		return nil, l.wrapError(errors.New("appears twice in the global options; join the two blocks"))
	case len(l.args) > 0:
		return nil, l.wrapError(errors.New("takes a block, and no arguments"))
	}
	var app config.App
	if err := parseBlock(l, &app); err != nil {
		return nil, err
	}
	return httpcaddyfile.App{Name: name, Value: caddyconfig.JSON(app, nil)}, l.addPosition(resolve.CheckApp(&app))
}

func parseHandler(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	l := readFirstLine(h.Dispenser)
	if len(l.args) > 0 {
		return nil, l.wrapError(errors.New("takes a block, and no arguments; a list goes inside it, as `exits FILE`"))
	}
	var app config.App
	if option, ok := h.Option(name).(httpcaddyfile.App); ok {
		_ = config.Decode(option.Value, &app) // parseGlobalOption has encoded it.
	}
	handler := new(module.Handler)
	if err := cmp.Or(parseBlock(l, &handler.Handler), checkUniqueNames(l)); err != nil {
		return nil, err
	}
	return handler, l.addPosition(resolve.CheckHandler(&app, &handler.Handler))
}

func parseDashboard(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	if l := readFirstLine(h.Dispenser); len(l.args)+len(l.block) > 0 {
		return nil, l.wrapError(errors.New("takes no settings; to open it to others, put basic_auth in the same site"))
	}
	return new(module.Dashboard), nil
}
