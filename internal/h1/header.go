// Package h1 is the HTTP/1 codec and server loop. Its message types keep the
// order, case and repeats of header fields, and serve HTTP/2 as well.
package h1

import (
	"encoding/base64"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"strings"
)

// Field is one header or trailer field. It converts to and from hpack.HeaderField.
type Field struct {
	Name, Value string
	// Sensitive marks a field that HPACK must never index. HTTP/1 ignores it.
	Sensitive bool
}

// Is reports whether the field has the given name, in any case.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// HasPrefix reports whether the field's name begins with prefix, in any case.
func (f Field) HasPrefix(prefix string) bool {
	return len(f.Name) >= len(prefix) && strings.EqualFold(f.Name[:len(prefix)], prefix)
}

// Header holds fields in wire order. Its methods match names in any case.
type Header []Field

// Index returns the index of the first field called name, or -1.
func (h Header) Index(name string) int {
	for i := range h {
		if h[i].Is(name) {
			return i
		}
	}
	return -1
}

// Has reports whether a field is called name.
func (h Header) Has(name string) bool { return h.Index(name) >= 0 }

// Get returns the value of the first field called name, or "".
func (h Header) Get(name string) string {
	if i := h.Index(name); i >= 0 {
		return h[i].Value
	}
	return ""
}

// Values returns the values of all fields called name, or nil.
func (h Header) Values(name string) (values []string) {
	for i := range h {
		if h[i].Is(name) {
			values = append(values, h[i].Value)
		}
	}
	return values
}

// HasToken reports whether the comma-separated list in the fields called name contains token, in any case.
func (h Header) HasToken(name, token string) bool {
	for i := range h {
		if !h[i].Is(name) {
			continue
		}
		for element := range strings.SplitSeq(h[i].Value, ",") {
			if strings.EqualFold(textproto.TrimString(element), token) {
				return true
			}
		}
	}
	return false
}

// Add appends a field.
func (h *Header) Add(name, value string) { *h = append(*h, Field{Name: name, Value: value}) }

// Set leaves one field called name, with the position and spelling of the first. If there is none, it appends one.
func (h *Header) Set(name, value string) {
	i := h.Index(name)
	if i < 0 {
		h.Add(name, value)
		return
	}
	(*h)[i].Value = value
	rest := (*h)[i+1:]
	rest.Del(name)
	*h = (*h)[:i+1+len(rest)]
}

// Del removes all fields called name.
func (h *Header) Del(name string) {
	*h = slices.DeleteFunc(*h, func(f Field) bool { return f.Is(name) })
}

// AppendLines appends the fields to b as HTTP/1 lines, without the empty line that ends a header.
func (h Header) AppendLines(b []byte) []byte {
	for i := range h {
		b = AppendField(b, h[i].Name, h[i].Value)
	}
	return b
}

// AppendField appends one HTTP/1 field line to b.
func AppendField(b []byte, name, value string) []byte {
	b = append(append(b, name...), ": "...)
	return append(append(b, value...), "\r\n"...)
}

// ToHTTP returns the fields under their canonical names.
func (h Header) ToHTTP() http.Header {
	converted := make(http.Header, len(h))
	for _, f := range h {
		converted.Add(f.Name, f.Value)
	}
	return converted
}

// FromHTTP returns the fields of header, sorted by name.
func FromHTTP(header http.Header) Header {
	converted := make(Header, 0, len(header))
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			converted.Add(name, value)
		}
	}
	return converted
}

// FormatBasicAuth returns the value of Authorization or Proxy-Authorization for a login.
func FormatBasicAuth(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}
