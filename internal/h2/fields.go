package h2

import (
	"net/textproto"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2/hpack"
)

// TranslateToHTTP1 returns the header to send to an HTTP/1.1 origin for a request with that h1.Request.Metadata.
// That of an HTTP/2 request keeps its order, with canonical names and one Cookie field (RFC 9113, section 8.2.3).
func TranslateToHTTP1(header h1.Header, metadata any) h1.Header {
	if _, isHTTP2 := metadata.(*requestMetadata); !isHTTP2 {
		return header
	}
	translated := canonicalizeNames(append(make(h1.Header, 0, len(header)+1), header...))
	if cookies := translated.Values("Cookie"); len(cookies) > 1 {
		translated.Set("Cookie", strings.Join(cookies, "; "))
	}
	if translated.Has("TE") {
		translated.Add("Connection", "TE")
	}
	return translated
}

func canonicalizeNames(header h1.Header) h1.Header {
	for i := range header {
		header[i].Name = textproto.CanonicalMIMEHeaderKey(header[i].Name)
	}
	return header
}

// isConnectionSpecific reports whether HTTP/2 forbids a field, whose name is in lower case (RFC 9113, section 8.2.2).
func isConnectionSpecific(field h1.Field) bool {
	switch field.Name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade":
		return true
	}
	return field.Name == "te" && !strings.EqualFold(field.Value, "trailers")
}

// appendFields appends those of header that HTTP/2 can carry, with their names in lower case.
func appendFields(fields, header h1.Header) h1.Header {
	for _, field := range header {
		if field.Name = strings.ToLower(field.Name); !isConnectionSpecific(field) && httpguts.ValidHeaderFieldValue(field.Value) {
			fields = append(fields, field)
		}
	}
	return fields
}

// convertFields leaves room for the fields that the proxy adds.
func convertFields(fields []hpack.HeaderField) h1.Header {
	header := make(h1.Header, len(fields), len(fields)+3)
	for i, field := range fields {
		header[i] = h1.Field(field)
	}
	return header
}

// parseContentLength returns -1 if header declares none.
func parseContentLength(header h1.Header) (length int64, ok bool) {
	length = -1
	for _, field := range header {
		if field.Name == "content-length" {
			n, err := strconv.ParseUint(field.Value, 10, 63)
			if err != nil || length >= 0 && length != int64(n) {
				return -1, false
			}
			length = int64(n)
		}
	}
	return length, true
}

func buildRequestFields(r h1.Request, metadata *requestMetadata) h1.Header {
	fields := append(make(h1.Header, 0, len(metadata.pseudoFields)+len(r.Header)), metadata.pseudoFields...)
	for i := range fields {
		switch fields[i].Name {
		case ":method":
			fields[i].Value = r.Method
		case ":authority":
			fields[i].Value = r.Host
		case ":path":
			fields[i].Value = r.Target
		}
	}
	if fields = appendFields(fields, r.Header); metadata == defaultMetadata {
		fields.Del("host")
	}
	return fields
}
