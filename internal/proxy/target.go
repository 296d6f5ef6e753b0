package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/upstream"
)

// IsProxyRequest tells a request for another site from one for this server.
//
// HTTP/2 has no absolute form, so there a request is taken for a proxy's if it
// has Proxy-Authorization, or names another host than TLS did, or failing
// that another port than the one it came to.
func IsProxyRequest(r *http.Request) bool {
	if r.Method == http.MethodConnect {
		// An extended CONNECT opens a WebSocket with this server itself.
		return r.Header[":protocol"] == nil && (r.ProtoMajor < 3 || r.URL.Path == "")
	}
	if r.ProtoMajor < 2 {
		return IsAbsoluteForm(r.RequestURI)
	}
	if r.Header["Proxy-Authorization"] != nil {
		return true
	}
	authority := url.URL{Host: r.Host}
	if r.TLS != nil && r.TLS.ServerName != "" {
		return !strings.EqualFold(strings.TrimSuffix(authority.Hostname(), "."), r.TLS.ServerName)
	}
	local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && cmp.Or(authority.Port(), upstream.DefaultPort(r.TLS != nil)) != strconv.Itoa(local.Port)
}

// IsAbsoluteForm reports whether a valid HTTP/1 request target names a host.
func IsAbsoluteForm(target string) bool { return target != "" && target[0] != '/' && target != "*" }

// target is where a request or a tunnel goes.
type target struct {
	// host is normalised, and port never 0.
	host string
	port uint16
	// secure has us speak TLS with the origin.
	secure bool
	// serverName is the name that an inspected client gave in TLS.
	serverName string
	// profile has the TLS and HTTP/2 parameters of an inspected client.
	profile *upstream.ClientProfile
	// inspected marks a request from inside a tunnel, and fronted one whose authority names another host or port.
	inspected, fronted bool
	// authority and path are as the client wrote them. A tunnel has no path.
	authority, path string
	// assetRule applies to the request's type of asset.
	assetRule asset.Rule
}

// hostPort is host:port for the exit.
func (t target) hostPort() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

func newTarget(authority, defaultPort string) (target, *h1.ProxyError) {
	u := url.URL{Host: authority}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPort), 10, 16)
	if err != nil || port == 0 {
		return target{}, h1.NewBadRequest("The target %.100q needs a port from 1 to 65535.", authority)
	}
	host, ok := access.NormalizeHost(u.Hostname())
	if !ok {
		return target{}, h1.NewBadRequest("The target %.100q is not a host name or an address.", authority)
	}
	// The engine retains the host, and a part of the request's head would retain all of that.
	return target{host: strings.Clone(host), port: uint16(port), authority: authority}, nil
}

// parseTarget goes by the request line alone: some clients put the proxy's own address in Host.
func parseTarget(r *h1.Request) (target, *h1.ProxyError) {
	if r.Method == http.MethodConnect {
		return newTarget(r.Host, "")
	}
	scheme, _, _ := h1.SplitURL(r.Target)
	if r.Major >= 2 {
		// net/http accepts any :method, and one with a space would put a second target in the request line.
		if !httpguts.ValidHeaderFieldName(r.Method) {
			return target{}, h1.NewBadRequest("The method is not a token.")
		}
		// net/http does not keep :scheme.
		if scheme = "http"; strings.HasSuffix(r.Host, ":443") {
			scheme = "https"
		}
	}
	return newURLTarget(scheme, r.Host, extractPath(r))
}

func newURLTarget(scheme, authority, path string) (target, *h1.ProxyError) {
	secure := scheme == "https" || scheme == "wss"
	if !secure && scheme != "http" && scheme != "ws" {
		return target{}, h1.NewBadRequest("The scheme %.20q is not supported; use http, https or CONNECT.", scheme)
	}
	t, proxyErr := newTarget(authority, upstream.DefaultPort(secure))
	t.secure, t.path = secure, path
	return t, proxyErr
}

// extractPath cuts the path and query out of the request target, without decoding them.
func extractPath(r *h1.Request) string {
	if !IsAbsoluteForm(r.Target) {
		// HTTP/2 lets a space through, which would split our request line.
		return strings.ReplaceAll(r.Target, " ", "%20")
	}
	switch _, _, path := h1.SplitURL(r.Target); {
	case path == "" && r.Method == http.MethodOptions:
		return "*"
	case path == "" || path[0] == '?':
		return "/" + path
	default:
		return path
	}
}

// parseURL reads a URL that a person or a client has typed. A bare host stands for https.
func parseURL(rawURL string) (target, *h1.ProxyError) {
	// Clients report the URL that they asked for, but send no fragment.
	rawURL, _, _ = strings.Cut(rawURL, "#")
	if scheme, _, found := strings.Cut(rawURL, "://"); !found || strings.ContainsAny(scheme, "/?") {
		rawURL = "https://" + rawURL
	}
	// Only the authority is parsed: sites have paths that net/url refuses.
	path := extractPath(&h1.Request{Target: rawURL})
	u, err := url.Parse(strings.TrimSuffix(strings.TrimSuffix(rawURL, path), path[1:]))
	if err != nil || u.Host == "" {
		return target{}, h1.NewBadRequest("The url is not valid; expected one such as https://shop.example/page.")
	}
	return newURLTarget(u.Scheme, u.Host, path)
}

// ResolveRequest returns the engine's request for a GET of rawURL, as this handler would
// make it. An https URL is a tunnel unless its origin is inspected.
func (p *Proxy) ResolveRequest(rawURL string, client access.Client) (engine.Request, error) {
	t, proxyErr := parseURL(rawURL)
	if proxyErr != nil {
		return engine.Request{}, proxyErr
	}
	if denial := p.authorizer.CheckPool(client.User, client.Pool); denial != nil {
		return engine.Request{}, fmt.Errorf("the proxy would refuse this pool: %w", denial)
	}
	if denial := p.authorizer.CheckTarget(access.Client{Session: "any"}, t.host, t.port); denial != nil {
		return engine.Request{}, fmt.Errorf("the proxy would refuse this target: %w", denial)
	}
	a, isOpaque := admission{client: client, target: t}.copyToProxy(p), t.secure && !p.isInspected(t.host)
	if !isOpaque {
		a.target.assetRule = a.settings.Assets[asset.ClassifyRequest("", t.path)]
	}
	if a.target.assetRule.Deny {
		return engine.Request{}, errors.New("the proxy would respond with 204 and use no exit, because of assets deny")
	}
	request := a.newEngineRequest()
	if request.Replayable = true; isOpaque {
		request.Tunnel, request.Target = true, t.hostPort()
	}
	return request, nil
}

// formatURL is host:port for a tunnel.
func (t target) formatURL() string {
	switch {
	case t.path == "":
		return t.hostPort()
	case t.secure:
		return "https://" + strings.TrimSuffix(t.hostPort(), ":443") + t.path
	}
	return "http://" + strings.TrimSuffix(t.hostPort(), ":80") + t.path
}
