package caddyshim

import (
	"context"
	"errors"
	"net"
	"net/http"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/h1/nethttp"
	"github.com/exitvane/exitvane/internal/proxy/frontend"
)

// DirectHandler is a Caddy handler that can also take a proxy request straight from the HTTP/1 server loop.
type DirectHandler interface {
	// ServeDirect reports false, and does nothing, if r is not for this handler.
	ServeDirect(w h1.ResponseWriter, r *h1.Request) (handled bool)
}

// SOCKSMarker is the listener wrapper whose presence turns SOCKS5 on.
type SOCKSMarker interface{ EnablesSOCKS() }

// drainingListeners holds each frontend.Listener, of any config, until it has drained.
var drainingListeners sync.Map

// serverFrontend is the last listener wrapper of a server with an exitvane handler.
type serverFrontend struct {
	ctx         caddy.Context
	server      *caddyhttp.Server
	httpServer  **http.Server
	servesSOCKS bool
	wrapHandler sync.Once
}

// InstallFrontend has package frontend serve a server's HTTP/1 proxy clients, whose requests net/http would
// reorder or reject. Caddy has loaded the listener wrappers before any handler, so this one goes into its private list.
func InstallFrontend(ctx caddy.Context, server *caddyhttp.Server) error {
	wrappers, httpServer := findPrivateField[[]caddy.ListenerWrapper](server, "listenerWrappers"), findPrivateField[*http.Server](server, "server")
	placeholder, err := caddy.GetModule("caddy.listeners.tls")
	if wrappers == nil || httpServer == nil || err != nil {
		return errors.New("this version of Caddy sets up its listeners in an unknown way; build exitvane with the version in its go.mod")
	}
	f := &serverFrontend{ctx: ctx, server: server, httpServer: httpServer}
	for _, wrapper := range *wrappers {
		switch wrapper.(type) {
		case *serverFrontend:
			return nil
		case SOCKSMarker:
			f.servesSOCKS = true
		}
	}
	// Without the placeholder for TLS, Caddy would apply a wrapper both before and after TLS.
	if len(*wrappers) == 0 {
		*wrappers = append(*wrappers, placeholder.New().(caddy.ListenerWrapper))
	}
	*wrappers = append(*wrappers, f)
	server.RegisterOnStop(awaitDrainedListeners)
	return nil
}

// findPrivateField returns nil if server has no field of that name and type.
func findPrivateField[T any](server *caddyhttp.Server, name string) *T {
	field := reflect.ValueOf(server).Elem().FieldByName(name)
	if !field.IsValid() || field.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(field.Addr().UnsafePointer())
}

// awaitDrainedListeners gives requests the grace period when Caddy exits, as Caddy does for those that net/http serves.
func awaitDrainedListeners(ctx context.Context) error {
	if !caddy.Exiting() {
		return nil
	}
	for listener := range drainingListeners.Range {
		select {
		case <-listener.(*frontend.Listener).Drained():
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// WrapListener implements caddy.ListenerWrapper. All of the config has been provisioned by now.
func (f *serverFrontend) WrapListener(inner net.Listener) net.Listener {
	config := *f.httpServer
	// The server serves no listener before the first has been wrapped.
	f.wrapHandler.Do(func() { config.Handler = nethttp.RetainHiddenFields(config.Handler) })
	lacksHTTP1 := func(protocols []string) bool { return protocols != nil && !slices.Contains(protocols, "h1") }
	if lacksHTTP1(f.server.Protocols) || slices.ContainsFunc(f.server.ListenProtocols, lacksHTTP1) {
		return inner
	}
	server := &h1.Server{
		Handler: f.callRoutes, OnState: config.ConnState,
		// net/http allows this much more than MaxHeaderBytes.
		MaxHeadSize: config.MaxHeaderBytes + 4<<10, HeadTimeout: config.ReadHeaderTimeout, IdleTimeout: config.IdleTimeout,
		OnPanic: func(value any) {
			if value != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
				config.ErrorLog.Printf("http: panic serving a proxy client: %v\n%s", value, debug.Stack())
			}
		},
	}
	if direct := f.findDirectHandler(); direct != nil {
		server.ReadTimeout, server.WriteTimeout = time.Duration(f.server.ReadIdleTimeout), time.Duration(f.server.WriteIdleTimeout)
		server.Handler = func(w h1.ResponseWriter, r *h1.Request) {
			if !direct.ServeDirect(w, r) {
				f.callRoutes(w, r)
			}
		}
	}
	listener := frontend.Listen(inner, server, f.servesSOCKS)
	drainingListeners.Store(listener, nil)
	go func() {
		<-listener.Drained()
		drainingListeners.Delete(listener)
	}()
	return listener
}

// callRoutes passes a request through Caddy's routes, as net/http would.
func (f *serverFrontend) callRoutes(w h1.ResponseWriter, r *h1.Request) {
	config := *f.httpServer
	if config.ReadTimeout > 0 {
		_ = w.SetReadDeadline(time.Now().Add(config.ReadTimeout))
	}
	if config.WriteTimeout > 0 {
		_ = w.SetWriteDeadline(time.Now().Add(config.WriteTimeout))
	}
	ctx := context.WithValue(context.WithValue(r.Context, http.ServerContextKey, config), http.LocalAddrContextKey, r.Conn.LocalAddr())
	nethttp.CallHTTPHandler(config.ConnContext(ctx, r.Conn), f.server, w, r)
}

// findDirectHandler returns the handler that every request reaches first, unless Caddy would log, count or time a request on its way there.
func (f *serverFrontend) findDirectHandler() DirectHandler {
	s := f.server
	if s.Logs != nil || s.Errors != nil || HTTPApp(f.ctx).Metrics != nil || s.ReadTimeout > 0 || s.WriteTimeout > 0 || s.ReadMinRate > 0 || s.WriteMinRate > 0 {
		return nil
	}
	for routes := s.Routes; len(routes) > 0 && len(routes[0].MatcherSets) == 0 && len(routes[0].Handlers) > 0; {
		subroute, ok := routes[0].Handlers[0].(*caddyhttp.Subroute)
		if !ok {
			direct, _ := routes[0].Handlers[0].(DirectHandler)
			return direct
		}
		routes = subroute.Routes
	}
	return nil
}
