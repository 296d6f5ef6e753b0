package mocknet

import (
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
)

var (
	// Echo responds with the visitor's egress address and nothing else.
	Echo http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, GetVisit(r).Egress)
	})

	// Challenge is a 200 that only its body shows to be a block.
	Challenge = HTML(http.StatusOK, `<!DOCTYPE html><html><head><title>Just a moment...</title></head>`+
		`<body><script>window._cf_chl_opt={cType:'managed'};</script></body></html>`)

	// Reset ends the connection without a response; a tunnel, before any TLS.
	Reset http.Handler = drop{}
	// Silence never responds.
	Silence http.Handler = drop{silently: true}
)

// drop is a refusal below HTTP.
type drop struct{ silently bool }

func (d drop) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	if d.silently {
		_, _ = io.Copy(io.Discard, r.Body) // or the server would not notice the client leaving
		<-r.Context().Done()
	}
	getConn(r).reset()
	panic(http.ErrAbortHandler)
}

// Status responds with a status and a line of text. header is names and values in turn.
func Status(status int, header ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Add(pair[0], pair[len(pair)-1])
		}
		http.Error(w, http.StatusText(status), status)
	})
}

// HTML responds with a fixed page.
func HTML(status int, page string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Content-Length", strconv.Itoa(len(page)))
		w.WriteHeader(status)
		fmt.Fprint(w, page)
	})
}

// Page is an ordinary page that names its host and the visitor's address.
var Page http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	v := GetVisit(r)
	HTML(http.StatusOK, fmt.Sprintf("<!DOCTYPE html><title>%[1]s</title><p>Welcome to %[1]s. Your address is %[2]s.</p>\n",
		html.EscapeString(v.Host), v.Egress)).ServeHTTP(w, r)
})

// EchoBytes is a raw site that sends back what it gets, until the client half-closes.
func EchoBytes(c net.Conn, _ Visit) { _, _ = io.Copy(c, c) }
