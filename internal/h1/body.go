package h1

import (
	"bytes"
	"math"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	errChunk = SyntaxError("a chunk is malformed")
	// maxChunkLine limits a chunk's size line with its extensions, in bytes.
	maxChunkLine = 4 << 10
)

// decoderState is what comes next in a body.
type decoderState uint8

const (
	bodyDone decoderState = iota
	sizedData
	dataUntilClose
	chunkSize
	chunkData
	chunkEnd
	trailerFields
)

// BodyDecoder removes the framing from a body that it is given in slices of any
// size. It does no I/O, so it serves both a reader and an observer of a tunnel.
// The zero value is a body that has ended.
type BodyDecoder struct {
	// Trailer is set once the body has ended.
	Trailer Header

	state decoderState
	// remaining counts the bytes left in the sized body or the chunk.
	remaining int64
	// partial holds an incomplete framing line or trailer.
	partial          []byte
	strict, endsConn bool
}

func newSizedDecoder(length int64) BodyDecoder {
	if length == 0 {
		return BodyDecoder{}
	}
	return BodyDecoder{state: sizedData, remaining: length}
}

// Done reports whether the body has ended.
func (d *BodyDecoder) Done() bool { return d.state == bodyDone }

// EndsAtClose reports whether only the connection's close ends the body.
func (d *BodyDecoder) EndsAtClose() bool { return d.state == dataUntilClose }

// EndsConnection reports whether no message may follow the body: it ends at the
// close, or another recipient could frame it differently.
func (d *BodyDecoder) EndsConnection() bool { return d.endsConn }

// PayloadAhead returns how many payload bytes come before the next framing or the end.
func (d *BodyDecoder) PayloadAhead() int64 {
	if d.state == dataUntilClose {
		return math.MaxInt64
	}
	return d.remaining
}

// SkipPayload accounts for n payload bytes, at most PayloadAhead, that did not pass through Decode.
func (d *BodyDecoder) SkipPayload(n int64) {
	if d.remaining == 0 {
		return
	}
	if d.remaining -= n; d.remaining == 0 && d.state == sizedData {
		d.state = bodyDone
	} else if d.remaining == 0 {
		d.state = chunkEnd
	}
}

// Decode consumes one run of payload, or one line of framing, from the start of
// data. Call it until rest is empty or Done holds. payload is a part of data.
func (d *BodyDecoder) Decode(data []byte) (payload, rest []byte, err error) {
	if n := min(d.PayloadAhead(), int64(len(data))); n > 0 || len(data) == 0 || d.Done() {
		d.SkipPayload(n)
		return data[:n], data[n:], nil
	}
	_, rest, complete := bytes.Cut(data, []byte("\n"))
	line := data[:len(data)-len(rest)]
	if size := len(d.partial) + len(line); size > MaxHeadSize {
		return nil, nil, ErrHeadTooLarge
	} else if size > maxChunkLine && d.state != trailerFields {
		return nil, nil, errChunk
	}
	if len(d.partial) > 0 || !complete || d.state == trailerFields {
		d.partial = append(d.partial, line...)
		line = d.partial
	}
	switch {
	case !complete:
	case d.state == trailerFields:
		err = d.parseTrailer()
	default:
		d.partial = d.partial[:0]
		err = d.parseChunkLine(string(line))
	}
	return nil, rest, err
}

func (d *BodyDecoder) parseChunkLine(raw string) error {
	line, _ := cutLine(raw)
	if d.strict && (len(raw) != len(line)+len("\r\n") || !httpguts.ValidHeaderFieldValue(line)) {
		return errChunk
	}
	if d.state == chunkEnd {
		if line != "" {
			return errChunk
		}
		d.state = chunkSize
		return nil
	}
	digits, _, _ := strings.Cut(line, ";")
	if !d.strict {
		digits = strings.TrimRight(digits, " \t")
	}
	size, err := strconv.ParseUint(digits, 16, 63)
	if err != nil {
		return errChunk
	}
	if d.remaining, d.state = int64(size), chunkData; size == 0 {
		d.state = trailerFields
	}
	return nil
}

// parseTrailer ends the body if the last line in d.partial is empty.
func (d *BodyDecoder) parseTrailer() (err error) {
	lastLine := d.partial[bytes.LastIndexByte(d.partial[:len(d.partial)-1], '\n')+1:]
	switch {
	case HeadLength(lastLine) == 0:
		return nil
	case string(d.partial) == "\r\n":
	case d.strict:
		d.Trailer, err = parseStrictFields(string(d.partial))
	default:
		d.Trailer, err = parseLenientFields(string(d.partial))
	}
	if err == nil {
		d.state, d.partial = bodyDone, nil
	}
	return err
}

const (
	errContentLength    = SyntaxError("Content-Length is not a single decimal number")
	errTransferEncoding = SyntaxError("Transfer-Encoding is not chunked")
	errTwoFramings      = SyntaxError("Transfer-Encoding is used with Content-Length or with HTTP/1.0")
)

// parseContentLength applies RFC 9112, section 6.3, and rejects every case that it lets a recipient reject.
func (r *Request) parseContentLength() (int64, error) {
	coding, length := r.Header.Index("Transfer-Encoding"), r.Header.Index("Content-Length")
	switch {
	case coding >= 0 && (length >= 0 || r.Minor == 0):
		return 0, errTwoFramings
	case coding >= 0:
		if value := r.Header[coding].Value; len(value) != len("chunked") || !strings.EqualFold(value, "chunked") || r.Header[coding+1:].Has("Transfer-Encoding") {
			return 0, errTransferEncoding
		}
		return -1, nil
	case length < 0:
		return 0, nil
	case r.Header[length+1:].Has("Content-Length"):
		return 0, errContentLength
	}
	return parseDecimalLength(r.Header[length].Value)
}

func parseDecimalLength(digits string) (int64, error) {
	length, err := strconv.ParseUint(digits, 10, 63)
	if err != nil {
		return 0, errContentLength
	}
	return int64(length), nil
}

// NewRequestDecoder returns the decoder for the body of a request from ParseRequest.
func NewRequestDecoder(r *Request) BodyDecoder {
	if r.ContentLength < 0 {
		return BodyDecoder{state: chunkSize, strict: true}
	}
	return newSizedDecoder(r.ContentLength)
}

// NewResponseDecoder returns the decoder for the body of a response to method. It
// leaves Content-Length in r.Header only if that frames the body, and then once.
func NewResponseDecoder(r *Response, method string) (BodyDecoder, error) {
	if !r.HasBody(method) {
		// A server that declares a body for a 204 may send it too, and it would precede the next response.
		declaresBody := r.Header.Has("Transfer-Encoding") || strings.Trim(r.Header.Get("Content-Length"), "0") != ""
		return BodyDecoder{endsConn: r.Status == http.StatusNoContent && declaresBody}, nil
	}
	// As in browsers, "chunked" twice is a field that was added twice.
	codings, chunked := r.Header.Values("Transfer-Encoding"), false
	for coding := range strings.SplitSeq(strings.Join(codings, ","), ",") {
		switch strings.ToLower(textproto.TrimString(coding)) {
		case "chunked":
			chunked = true
		case "identity", "":
		default:
			return BodyDecoder{}, errTransferEncoding
		}
	}
	first := r.Header.Index("Content-Length")
	if chunked {
		r.Header.Del("Content-Length")
		return BodyDecoder{state: chunkSize, endsConn: len(codings) > 1 || len(codings[0]) > len("chunked") || first >= 0}, nil
	}
	if first < 0 {
		return BodyDecoder{state: dataUntilClose, endsConn: true}, nil
	}
	digits, _, isList := strings.Cut(r.Header[first].Value, ",")
	if isList || r.Header[first+1:].Has("Content-Length") {
		for other := range strings.SplitSeq(strings.Join(r.Header.Values("Content-Length"), ","), ",") {
			if textproto.TrimString(other) != digits {
				return BodyDecoder{}, errContentLength
			}
		}
		r.Header.Set("Content-Length", digits)
	}
	length, err := parseDecimalLength(digits)
	return newSizedDecoder(length), err
}

// AppendChunk appends data, which must not be empty, to b as one chunk.
func AppendChunk(b, data []byte) []byte {
	return append(append(appendChunkSize(b, len(data)), data...), "\r\n"...)
}

func appendChunkSize(b []byte, size int) []byte {
	return append(strconv.AppendInt(b, int64(size), 16), "\r\n"...)
}

// AppendLastChunk appends the end of a chunked body to b.
func AppendLastChunk(b []byte, trailer Header) []byte {
	return append(trailer.AppendLines(append(b, "0\r\n"...)), "\r\n"...)
}
