// Package dashboard holds the operator's page: plain ES modules and style
// sheets, served as they are written. It reads the admin routes beside it.
package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

//go:embed page
var files embed.FS

// mediaTypes stands in for the system's table, which on Windows can call a
// script text/plain. A browser would then refuse to run it.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Page serves the page at "/" and its files below. It checks no access.
func Page() http.Handler { return http.HandlerFunc(servePageFile) }

func servePageFile(w http.ResponseWriter, r *http.Request) {
	name := cmp.Or(strings.TrimPrefix(r.URL.Path, "/"), "index.html")
	content, err := files.ReadFile("page/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// Browsers must revalidate each time, or an upgrade would mix old modules with new.
	sum := sha256.Sum256(content)
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	w.Header().Set("Content-Type", mediaTypes[path.Ext(name)])
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
