package admin_test

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/admin"
)

func TestDashboardAuthorizesClients(t *testing.T) {
	const control, remote = "POST /exitvane/exits/" + good + "/enable", "192.0.2.9:4000"
	runWithFourExits(t, func(s *server) {
		d := admin.NewDashboard(s.api, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "page "+r.URL.Path) }),
			func(r *http.Request) bool { return r.Header.Get("User") != "" })
		for _, c := range []struct {
			request, peer, host, header string
			status                      int
			mention                     string
			unclaimed                   bool
		}{
			{request: "GET /exitvane/", status: 200, mention: "page /"},
			{request: "GET /exitvane/app.js", status: 200, mention: "page /app.js"},
			{request: "GET /exitvane/exits.js", status: 200, mention: "page /exits.js"},
			{request: "GET /", status: 302, mention: `"/exitvane/"`},
			{request: "GET /exitvane", status: 302},
			{request: "GET /exitvane/status", peer: "[::1]:4000", host: "[::1]:8080", status: 200, mention: "pools"},
			{request: "GET /exitvane/status", host: "LOCALHOST.", status: 200},
			{request: "GET /exitvane/status", host: "vane.localhost:80", status: 200},
			{request: "GET /exitvane/backup", status: 404},
			{request: "GET /exitvane/b%61ckup", status: 404},
			{request: "GET /config/", status: 404, unclaimed: true},
			{request: "POST /exitvane/", status: 404},

			{request: "GET /exitvane/", peer: remote, status: 403, mention: "basic_auth"},
			{request: "GET /exitvane/status", header: "X-Forwarded-For: 192.0.2.9", status: 403},
			{request: "GET /exitvane/status", host: "localhost.rebound.example", status: 403},
			{request: "GET /exitvane/status", host: "127.0.0.1.rebound.example", status: 403},
			{request: "GET /exitvane/status", peer: remote, host: "vane.example", header: "User: ann", status: 200},

			{request: control, status: 200},
			{request: control, header: "Sec-Fetch-Site: same-origin", status: 200},
			{request: control, header: "Sec-Fetch-Site: same-site", status: 403},
			{request: control, header: "Origin: http://other.example", status: 403},
			{request: "DELETE /exitvane/matrix", header: "Sec-Fetch-Site: cross-site", status: 403},

			{request: "GET http://localhost:8080/exitvane/status", header: "User: ann", status: 403, mention: "proxy", unclaimed: true},
			{request: "CONNECT localhost:8080", status: 403, unclaimed: true},
			{request: "GET /exitvane/status", header: "Proxy-Authorization: Basic eDp5", status: 403, unclaimed: true},
		} {
			method, target, _ := strings.Cut(c.request, " ")
			r, response := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
			r.RemoteAddr, r.Host = cmp.Or(c.peer, "127.0.0.1:4000"), cmp.Or(c.host, "127.0.0.1:8080")
			if name, value, ok := strings.Cut(c.header, ": "); ok {
				r.Header.Set(name, value)
			}
			claimed := d.HandlesRequest(r)
			d.ServeHTTP(response, r)
			if response.Code != c.status || !strings.Contains(response.Body.String(), c.mention) || claimed == c.unclaimed {
				s.t.Errorf("%+v: %d %s, claimed: %v", c, response.Code, response.Body, claimed)
			}
			if policy := response.Header().Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
				s.t.Errorf("%+v: the content policy is %q", c, policy)
			}
		}
	})
}
