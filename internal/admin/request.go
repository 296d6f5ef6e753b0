package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
)

// request is what a route is served with. In a GET, an empty parameter counts as absent.
type request struct {
	*http.Request
	*Backend
	w         http.ResponseWriter
	shutdowns *sync.Map
	values    url.Values
	// err is the first invalid parameter, and replaces the route's result. A route with side effects checks it first.
	err          error
	hasResponded bool
}

// beginResponse is for a route that writes its own response.
func (r *request) beginResponse(contentType string) io.Writer {
	r.w.Header().Set("Content-Type", contentType)
	r.hasResponded = true
	return r.w
}

// parseQuery validates the names of the parameters, and lets HOST:PORT stand for an exit with credentials, in the path and in the filter.
func (r *request) parseQuery(route route) (err error) {
	if r.values, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return newBadRequestError("the query cannot be read: %v", err)
	}
	known := strings.Fields(route.params)
	for _, name := range slices.Sorted(maps.Keys(r.values)) {
		if !slices.Contains(known, name) {
			return newBadRequestError("unknown parameter %q; this route takes %s", name, cmp.Or(joinWords(known), "none"))
		} else if len(r.values[name]) > 1 {
			return newBadRequestError("parameter %s is given %d times; give it once", name, len(r.values[name]))
		}
	}
	if route.method != get {
		if err := r.checkControl(route.path, known); err != nil {
			return err
		}
	}
	if resolveID := r.newExitIDResolver(); strings.Contains(route.path, "exits/{id}") {
		r.SetPathValue("id", string(resolveID(r.getPathExit())))
	} else if r.values.Has("exit") {
		r.values.Set("exit", string(resolveID(r.getExitParam())))
	}
	return r.err
}

// routesWithBody are the paths whose handlers read a request body.
var routesWithBody = []string{"feedback", "origins/{id}/pause", "exits/disable", "exits/enable", "pools/{name}/exits"}

// checkControl rejects a POST or DELETE whose filter is empty, misplaced or missing.
// Ignoring such a filter, as a GET does, would apply the control to more than the caller meant.
func (r *request) checkControl(path string, params []string) error {
	for _, name := range slices.Sorted(maps.Keys(r.values)) {
		value := strings.TrimSpace(r.getParam(name))
		// Feedback is no operator's control, and its empty user is a client without a login.
		if (value == "" || name == "origin" && normalizeHost(value) == "") && path != "feedback" {
			return newBadRequestError("parameter %s is %q, which names nothing; give it a value or leave it out", name, r.getParam(name))
		}
	}
	takesBody := slices.Contains(routesWithBody, path)
	if !takesBody && hasBodyContent(r.Request) {
		return newBadRequestError("this route takes no body; give its parameters in the query string")
	}
	if !slices.Contains(params, "all") {
		return nil
	}
	isAll := parseChoice(r, "all", "true") != ""
	switch isFiltered := len(r.values) > len(r.values["all"]) || takesBody && r.ContentLength != 0; {
	case isAll && isFiltered:
		return newBadRequestError("all=true cannot be combined with a filter; give one or the other")
	case !isAll && !isFiltered:
		filters := slices.DeleteFunc(slices.Clone(params), func(name string) bool { return name == "all" })
		return newBadRequestError("this route needs a filter (%s), or all=true to apply to everything", joinWords(filters))
	}
	return nil
}

// hasBodyContent consumes the start of the body. It ignores the empty JSON values that some clients always send.
func hasBodyContent(r *http.Request) bool {
	const prefixLength = 64
	prefix, err := io.ReadAll(io.LimitReader(r.Body, prefixLength))
	return err != nil || len(prefix) == prefixLength || !slices.Contains([]string{"", "{}", "null"}, string(bytes.TrimSpace(prefix)))
}

func (r *request) readBody(maxBytes int64) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(r.w, r.Body, maxBytes))
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, newStatusError(http.StatusRequestEntityTooLarge, "the body is larger than the limit of %s", humanize.IBytes(uint64(maxBytes)))
	} else if err != nil {
		return nil, newBadRequestError("the body cannot be read: %v", err)
	}
	return body, nil
}

// decodeBody reads an optional JSON body into target. expected describes it for the error.
func (r *request) decodeBody(target any, expected string) (hasBody bool, err error) {
	const maxBytes = 1 << 20 // about 30,000 exit ids
	decoder := json.NewDecoder(http.MaxBytesReader(r.w, r.Body, maxBytes))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(target); err != nil && !errors.Is(err, io.EOF) {
		return true, newBadRequestError("the body cannot be read: %v; %s", err, expected)
	}
	return err == nil, nil
}
