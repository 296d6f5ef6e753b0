// Package nethttp adapts between the types of package h1 and those of net/http, in both
// directions. A request that passes through net/http handlers and back keeps its
// header's order, case and odd names, except where a handler has changed a field; so does its response.
package nethttp

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/h1"
)

// exchange carries around the net/http handlers what their types cannot hold.
type exchange struct {
	request *h1.Request
	// response is nil unless an h1.Handler has responded.
	response *h1.Response
}

type exchangeKey struct{}

// mergeHeader returns the fields of current, in the order and spelling that they have in
// original. A name that current lacks is kept if isRetained holds for its canonical form.
func mergeHeader(original h1.Header, current http.Header, isRetained func(name string) bool) h1.Header {
	merged, before := make(h1.Header, 0, len(original)), original.ToHTTP()
	for _, f := range original {
		name := http.CanonicalHeaderKey(f.Name)
		values, present := current[name]
		switch {
		case before[name] == nil:
		case !present && isRetained(name), slices.Equal(values, before[name]):
			merged = append(merged, f)
		default:
			before[name] = nil
			for _, value := range values {
				merged.Add(f.Name, sanitizeValue(value))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if _, known := before[name]; !known && httpguts.ValidHeaderFieldName(name) {
			for _, value := range current[name] {
				merged.Add(name, sanitizeValue(value))
			}
		}
	}
	return merged
}

func retainNone(string) bool { return false }

// sanitizeValue keeps a value that a handler has set from ending its line, as net/http does.
var sanitizeValue = strings.NewReplacer("\r", " ", "\n", " ", "\x00", " ").Replace
