package admin

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// contentPolicy lets the page load and call nothing but its own site, run no
// inline script, and not be framed.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Dashboard serves the page and the routes to browsers.
type Dashboard struct {
	api     http.Handler
	page    http.Handler
	origins http.CrossOriginProtection
	// isAuthenticated reports whether an earlier handler has authenticated the user.
	isAuthenticated func(*http.Request) bool
}

// NewDashboard serves page at Prefix, beside the routes. The page sees paths
// with the prefix taken off, "/" for itself and "/app.js" for a file.
func NewDashboard(api *API, page http.Handler, isAuthenticated func(*http.Request) bool) *Dashboard {
	// The dashboard serves neither the backup nor the routes that add exits.
	exposed := slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return r.path == "backup" || strings.HasPrefix(r.path, "pools/") })
	return &Dashboard{api: api.newHandler(exposed), page: http.StripPrefix(strings.TrimSuffix(Prefix, "/"), page), isAuthenticated: isAuthenticated}
}

// HandlesRequest reports whether a request is for the dashboard's paths. A Caddy
// handler passes others on to the next, proxy requests among them.
func (d *Dashboard) HandlesRequest(r *http.Request) bool {
	return !isProxyRequest(r) && (redirectsToPage(r.URL.Path) || strings.HasPrefix(r.URL.Path, Prefix))
}

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	if err := d.authorizeRequest(r); err != nil {
		writeJSON(w, nil, err)
		return
	}
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case isRead && redirectsToPage(r.URL.Path):
		http.Redirect(w, r, Prefix, http.StatusFound)
	case isRead && isPageFile(r.URL.Path):
		d.page.ServeHTTP(w, r)
	default:
		d.api.ServeHTTP(w, r)
	}
}

func (d *Dashboard) authorizeRequest(r *http.Request) error {
	if isProxyRequest(r) {
		return newStatusError(http.StatusForbidden, "the dashboard cannot be reached through a proxy request; open its address directly")
	}
	if !d.isAuthenticated(r) {
		const remedy = "; put basic_auth or forward_auth before exitvane_dashboard to open it to others"
		if !isLoopback(extractHost(r.RemoteAddr)) || isForwarded(r) {
			return newStatusError(http.StatusForbidden, "without a login the dashboard serves only clients on this machine"+remedy)
		}
		// A web page can point its own name at 127.0.0.1, but cannot change the name it sends.
		if host := extractHost(r.Host); host != "localhost" && !strings.HasSuffix(host, ".localhost") && !isLoopback(host) {
			return newStatusError(http.StatusForbidden, "without a login the dashboard is served only as localhost or a loopback address"+remedy)
		}
	}
	if d.origins.Check(r) != nil {
		return newStatusError(http.StatusForbidden, "a page from another origin cannot change anything here")
	}
	return nil
}

func redirectsToPage(path string) bool { return path == "/" || path+"/" == Prefix }

// isPageFile reports whether a path lies under Prefix and outside every route.
func isPageFile(path string) bool {
	rest, ok := strings.CutPrefix(path, Prefix)
	first, _, _ := strings.Cut(rest, "/")
	return ok && !slices.ContainsFunc(routes, func(r route) bool { return strings.HasPrefix(r.path+"/", first+"/") })
}

func isProxyRequest(r *http.Request) bool {
	return r.Method == http.MethodConnect || r.URL.IsAbs() || r.Header.Get("Proxy-Authorization") != "" || r.Header.Get("Proxy-Connection") != ""
}

// isForwarded reports whether the socket's peer declares that it forwards for another client.
func isForwarded(r *http.Request) bool {
	return r.Header.Get("Forwarded") != "" || r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Via") != ""
}

func extractHost(hostport string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostport}).Hostname()), ".")
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.Unmap().IsLoopback()
}
