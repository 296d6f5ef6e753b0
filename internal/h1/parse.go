package h1

import (
	"bytes"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	// MaxHeadSize limits a response's head and any trailer, in bytes.
	MaxHeadSize = 64 << 10
	// maxFields limits a header or trailer. Short lines take far more memory as fields than as bytes.
	maxFields = 1024
	// spareFields is the capacity that a parsed header has for fields that the proxy adds.
	spareFields   = 3
	versionPrefix = "HTTP/1."
)

// SyntaxError describes a message that violates HTTP/1 or exceeds a limit. It
// never quotes the message, which could contain credentials.
type SyntaxError string

func (e SyntaxError) Error() string { return string(e) }

// ErrHeadTooLarge is the error for a head or a trailer that exceeds its limit.
const ErrHeadTooLarge = SyntaxError("the header exceeds the size limit")

const (
	errTooManyFields = SyntaxError("the header has more than 1,024 lines")
	errRequestLine   = SyntaxError("the request line is not METHOD TARGET HTTP/1.x")
	errTarget        = SyntaxError("the request target is not a path, an absolute URL or, for CONNECT, host:port")
	errHost          = SyntaxError("the request does not have exactly one valid Host header")
	errLineEnd       = SyntaxError("a line does not end in CRLF")
	errFieldName     = SyntaxError("a header line is folded, or has no valid name before its colon")
	errFieldValue    = SyntaxError("a header value contains a control character")
	errNotHTTP       = SyntaxError("the response is not HTTP")
	errStatus        = SyntaxError("the response has no valid status")
)

// HeadLength returns the length of the lines up to and including an empty one, or 0 if b has none.
func HeadLength(b []byte) int {
	for offset := 0; ; {
		n := bytes.IndexByte(b[offset:], '\n') + 1
		if n == 0 {
			return 0
		}
		if n == 1 || n == 2 && b[offset] == '\r' {
			return offset + n
		}
		offset += n
	}
}

func isVersion(s string) bool {
	minor, ok := strings.CutPrefix(s, versionPrefix)
	return ok && len(minor) == 1 && '0' <= minor[0] && minor[0] <= '9'
}

// ParseRequest parses a request up to its empty line. It rejects whatever two recipients could
// read differently, because connections to exits are shared between users. Strings in the result are parts of head.
func ParseRequest(head string) (*Request, error) {
	line, fields, _ := strings.Cut(head, "\r\n")
	method, line, _ := strings.Cut(line, " ")
	target, version, _ := strings.Cut(line, " ")
	if !httpguts.ValidHeaderFieldName(method) || !isVersion(version) {
		return nil, errRequestLine
	}
	r := &Request{Method: method, Target: target, Major: 1, Minor: int(version[len(versionPrefix)] - '0')}
	var err error
	if r.Header, err = parseStrictFields(fields); err != nil {
		return nil, err
	}
	if r.Host, err = r.parseHost(); err != nil {
		return nil, err
	}
	if r.ContentLength, err = r.parseContentLength(); err != nil {
		return nil, err
	}
	return r, nil
}

// parseHost validates the target and the Host field, and returns the authority that applies (RFC 9112, section 3.2).
func (r *Request) parseHost() (string, error) {
	for i := range len(r.Target) {
		if r.Target[i] < ' ' || r.Target[i] == 0x7f {
			return "", errTarget
		}
	}
	i, host := r.Header.Index("Host"), r.Header.Get("Host")
	if r.Header[i+1:].Has("Host") || !httpguts.ValidHostHeader(host) || i < 0 && r.Minor > 0 && r.Method != http.MethodConnect {
		return "", errHost
	}
	switch {
	case strings.HasPrefix(r.Target, "/"), r.Target == "*":
		return host, nil
	case r.Method == http.MethodConnect:
		host = strings.TrimSuffix(r.Target, "/")
		host = host[strings.LastIndexByte(host, '@')+1:]
	default:
		_, host, _ = SplitURL(r.Target)
	}
	if host == "" || !httpguts.ValidHostHeader(host) {
		return "", errTarget
	}
	return host, nil
}

// SplitURL splits an absolute URL without decoding it, and drops its user information. The
// last result is the path and query, which may be empty. All are empty if url is not absolute.
func SplitURL(url string) (scheme, authority, pathAndQuery string) {
	scheme, authority, found := strings.Cut(url, "://")
	if !found || !httpguts.ValidHeaderFieldName(scheme) {
		return "", "", ""
	}
	if i := strings.IndexAny(authority, "/?"); i >= 0 {
		authority, pathAndQuery = authority[:i], authority[i:]
	}
	// URL parsers disagree on whether these end an authority.
	if strings.ContainsAny(authority, `#\`) {
		return "", "", ""
	}
	return strings.ToLower(scheme), authority[strings.LastIndexByte(authority, '@')+1:], pathAndQuery
}

func newHeader(block string) (Header, error) {
	lineCount := strings.Count(block, "\n") - 1 // The last line is empty.
	if lineCount > maxFields {
		return nil, errTooManyFields
	}
	return make(Header, 0, lineCount+spareFields), nil
}

func parseStrictFields(block string) (Header, error) {
	header, err := newHeader(block)
	for err == nil && block != "\r\n" {
		end := strings.IndexByte(block, '\n')
		if end < 1 || block[end-1] != '\r' {
			return nil, errLineEnd
		}
		name, value, found := strings.Cut(block[:end-1], ":")
		if !found || !httpguts.ValidHeaderFieldName(name) {
			return nil, errFieldName
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return nil, errFieldValue
		}
		header.Add(name, textproto.TrimString(value))
		block = block[end+1:]
	}
	return header, err
}

// ParseResponse parses a response up to its empty line, as leniently as browsers do. Strings in the result are parts of head.
func ParseResponse(head string) (*Response, error) {
	line, fields := cutLine(head)
	version, line, _ := strings.Cut(line, " ")
	code, reason, _ := strings.Cut(strings.TrimLeft(line, " "), " ")
	status, err := strconv.Atoi(code)
	if !isVersion(version) || len(code) != 3 || err != nil || status < http.StatusContinue {
		return nil, errStatus
	}
	header, err := parseLenientFields(fields)
	if err != nil {
		return nil, err
	}
	return &Response{Status: status, Reason: replaceControls(reason), Header: header, http10: version == "HTTP/1.0"}, nil
}

// parseLenientFields unfolds lines and drops space before a colon (RFC 9112, section 5). It omits a line without a valid name.
func parseLenientFields(block string) (Header, error) {
	header, err := newHeader(block)
	for err == nil {
		var line string
		if line, block = cutLine(block); line == "" {
			break
		}
		if isFolded(block) {
			line, block = unfoldLine(line, block)
		}
		name, value, found := strings.Cut(line, ":")
		if name = strings.TrimRight(name, " \t"); found && httpguts.ValidHeaderFieldName(name) {
			header.Add(name, textproto.TrimString(replaceControls(value)))
		}
	}
	return header, err
}

// replaceControls replaces the characters that could end a line early for the client (RFC 9110, section 5.5).
func replaceControls(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(s, "\r", " "), "\x00", " ")
}

func isFolded(block string) bool { return block != "" && (block[0] == ' ' || block[0] == '\t') }

func unfoldLine(line, block string) (unfolded, rest string) {
	parts := []string{line}
	for isFolded(block) {
		line, block = cutLine(block)
		parts = append(parts, textproto.TrimString(line))
	}
	return strings.Join(parts, " "), block
}

func cutLine(s string) (line, rest string) {
	line, rest, _ = strings.Cut(s, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}
