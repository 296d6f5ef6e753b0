package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
)

// OwnHost is the host name of the proxy's own endpoints.
const OwnHost = "exitvane.internal"

// Serve responds to a proxy request, and fills in served unless that is nil.
func (p *Proxy) Serve(w h1.ResponseWriter, r *h1.Request, served *Served) {
	a := admission{proxy: p, peer: r.RemoteAddr, login: r.Header.Get("Proxy-Authorization"), served: served}
	denial := a.admitRequest(r)
	switch a.describeClient(); {
	case denial != nil:
		a.logDenial(r.Method, denial)
		rejectRequest(w, r, denial)
	case r.Method != http.MethodConnect:
		a.serveRequest(w, r)
	case p.isInspected(a.target.host):
		a.inspectTunnel(w, r)
	default:
		a.newTunnelRequest(r.Context).serveConnect(w, r)
	}
}

func rejectRequest(w h1.ResponseWriter, r *h1.Request, proxyErr *h1.ProxyError, fields ...h1.Field) {
	// Bytes sent ahead for the tunnel must not be read as the next request. A 407 is
	// exempt, because some clients authenticate only on the same connection.
	if r.Method == http.MethodConnect && r.Major == 1 && proxyErr.Status != http.StatusProxyAuthRequired {
		w.DisableKeepAlive()
	}
	proxyErr.WriteResponse(w, fields...)
}

func (p *Proxy) isInspected(host string) bool {
	return host == OwnHost || p.certificates != nil && p.config.Inspects != nil && p.config.Inspects(host)
}

// serveRequest serves an admitted request, be it plain or from inside an inspected tunnel.
func (a *admission) serveRequest(w h1.ResponseWriter, r *h1.Request) {
	if a.target.host != OwnHost {
		a.serveWithCache(w, r)
	} else if proxyErr := a.proxy.serveOwnHost(w, r, a.client.User, a.target.path); proxyErr != nil {
		proxyErr.WriteResponse(w)
	}
}

func (p *Proxy) serveOwnHost(w h1.ResponseWriter, r *h1.Request, user, path string) *h1.ProxyError {
	switch path, _, _ = strings.Cut(path, "?"); path {
	case "/feedback":
		return p.serveFeedback(w, r, user)
	case "/ca.pem":
		return p.serveCA(w, r)
	case "/login":
		// A SOCKS5 login is checked by this request.
		w.WriteHead(&h1.Response{Status: http.StatusNoContent})
		_ = w.Finish(nil)
		return nil
	}
	return h1.NewClientError(http.StatusNotFound, "%s serves POST /feedback and GET /ca.pem.", OwnHost)
}

func (p *Proxy) serveFeedback(w h1.ResponseWriter, r *h1.Request, user string) *h1.ProxyError {
	if r.Header.Has("Origin") {
		return h1.NewClientError(http.StatusForbidden, "Feedback is not taken from web pages: the request carries Origin.")
	}
	if r.Method != http.MethodPost {
		return newMethodError(http.MethodPost)
	}
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return h1.NewClientError(http.StatusUnsupportedMediaType, "Feedback needs Content-Type: application/json.")
	}
	receipt, err := p.HandleFeedback(user, cmp.Or[io.Reader](r.Body, http.NoBody))
	if proxyErr, ok := errors.AsType[*h1.ProxyError](err); ok {
		return proxyErr
	} else if errors.Is(err, engine.ErrNotFound) {
		return h1.NewClientError(http.StatusNotFound, "%v", err)
	} else if err != nil {
		return h1.NewBadRequest("%v", err)
	}
	body, _ := json.Marshal(receipt) // It holds strings only.
	h1.WriteLocalResponse(w, http.StatusOK, "application/json", append(body, '\n'))
	return nil
}

func (p *Proxy) serveCA(w h1.ResponseWriter, r *h1.Request) *h1.ProxyError {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return newMethodError("GET, HEAD")
	}
	if p.certificates == nil {
		return h1.NewClientError(http.StatusNotFound, "There is no CA, since inspect is off.")
	}
	pem, err := p.certificates.RootPEM()
	if err != nil {
		return h1.NewProxyError(http.StatusInternalServerError, "proxy_internal_error", "The CA cannot be read: %v.", err)
	}
	h1.WriteLocalResponse(w, http.StatusOK, "application/x-pem-file", pem)
	return nil
}

func newMethodError(allowed string) *h1.ProxyError {
	rejection := h1.NewClientError(http.StatusMethodNotAllowed, "Only %s can be used here.", allowed)
	rejection.Header.Add("Allow", allowed)
	return rejection
}
