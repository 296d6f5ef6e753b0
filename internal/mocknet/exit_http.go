package mocknet

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

func (x *Exit) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Host == "" {
		http.Error(w, "this is a proxy", http.StatusBadRequest)
		return
	}
	c := getConn(r)
	login := http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}
	user, password, _ := login.BasicAuth()
	port, _ := strconv.Atoi(cmp.Or(r.URL.Port(), "80")) // net/url has checked it
	fault := x.admitRequest(c, Request{
		Method: r.Method, Target: r.RequestURI, Host: r.URL.Hostname(),
		User: user, Password: password, Header: r.Header.Clone(),
	}, port)

	plain := r.Method != http.MethodConnect
	if plain && fault.kind != response && !fault.endsConnection() && c.site.raw == nil {
		c.site.serveHTTP(w, buildForwardedRequest(r), c.visit)
		return
	}
	if !c.hijack(w) {
		return
	}
	switch {
	case fault.kind == response:
		c.send(fault.head)
		if plain && r.ContentLength != 0 {
			c.hang() // the body is in the way of another request
		} else {
			x.world.exitServer.serve(c)
		}
	case !plain:
		x.grantTunnel(c, fault, "HTTP/1.1 200 Connection established\r\n\r\n")
	case fault.endsConnection():
		fault.endConnection(c)
	default:
		c.pushBack(recordHead(buildForwardedRequest(r)))
		c.site.serveConn(c, x.world.ca)
	}
}

// buildForwardedRequest is a plain request as an exit passes it on.
func buildForwardedRequest(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Del("Proxy-Authorization")
	r.Header.Del("Proxy-Connection")
	_, rest, _ := strings.Cut(r.RequestURI, "://")
	r.RequestURI = "/"
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		r.RequestURI += strings.TrimPrefix(rest[i:], "/")
	}
	r.URL.Scheme, r.URL.Host, r.URL.Path = "", "", cmp.Or(r.URL.Path, "/")
	return r
}

func recordHead(r *http.Request) []byte {
	var head strings.Builder
	fmt.Fprintf(&head, "%s %s %s\r\nHost: %s\r\n", r.Method, r.RequestURI, r.Proto, r.Host)
	for _, coding := range r.TransferEncoding {
		fmt.Fprintf(&head, "Transfer-Encoding: %s\r\n", coding)
	}
	_ = r.Header.Write(&head) // a Builder does not fail
	return []byte(head.String() + "\r\n")
}
