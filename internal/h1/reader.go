package h1

import (
	"bytes"
	"errors"
	"io"
	"net/http"

	"github.com/exitvane/exitvane/internal/netx"
)

const (
	// bufferSize is that of a Reader until a head outgrows it, and of a response's write buffer.
	bufferSize          = 8 << 10
	maxInterimResponses = 16
	errInterim          = SyntaxError("more than 16 interim responses")
)

// Reader reads messages from Source. Unlike bufio.Reader it holds memory only
// until Release, and each method can be called again after a read has timed out.
type Reader struct {
	Source io.Reader
	// Body decodes the current message's body.
	Body BodyDecoder

	buf        []byte
	start, end int
	// scanned is how many buffered bytes are known not to contain the head's end.
	scanned      int
	interimCount int
}

// Buffered returns the bytes that have been read from Source and not consumed.
func (r *Reader) Buffered() []byte { return r.buf[r.start:r.end] }

// BorrowBuffer lends the buffer, which must be empty, for composing a request.
func (r *Reader) BorrowBuffer() []byte {
	if r.buf == nil {
		r.buf = netx.GetBuffer(bufferSize)
	}
	return r.buf[:0]
}

// Release frees the buffer, and drops all state but Source.
func (r *Reader) Release() {
	netx.PutBuffer(r.buf)
	*r = Reader{Source: r.Source}
}

// fillBuffer reads once, and grows the buffer if it is full.
func (r *Reader) fillBuffer() error {
	r.BorrowBuffer()
	if r.start > 0 {
		r.end, r.start = copy(r.buf, r.Buffered()), 0
	}
	if r.end == len(r.buf) {
		r.buf = append(r.buf, make([]byte, len(r.buf))...)
	}
	n, err := r.Source.Read(r.buf[r.end:])
	if r.end += n; n > 0 {
		return nil
	}
	return err
}

// skipEmptyLines drops the line ends that may follow the previous body.
func (r *Reader) skipEmptyLines() { r.start = r.end - len(bytes.TrimLeft(r.Buffered(), "\r\n")) }

// takeHead consumes a head of at most limit bytes. It returns "" if the buffer does not hold all of it.
func (r *Reader) takeHead(limit int) (string, error) {
	buffered := r.Buffered()
	buffered = buffered[:min(len(buffered), limit)]
	if n := HeadLength(buffered[r.scanned:]); n > 0 {
		n += r.scanned
		r.start, r.scanned = r.start+n, 0
		return string(buffered[:n]), nil
	}
	if len(buffered) == limit {
		return "", ErrHeadTooLarge
	}
	r.scanned += bytes.LastIndexByte(buffered[r.scanned:], '\n') + 1
	return "", nil
}

// ReadResponse reads the head of the response to method, and skips interim responses other than 101.
func (r *Reader) ReadResponse(method string) (*Response, error) {
	for {
		r.skipEmptyLines()
		// Another protocol is rejected at its first bytes, as it may never send an empty line.
		if n := min(r.end-r.start, len(versionPrefix)); string(r.Buffered()[:n]) != versionPrefix[:n] {
			return nil, errNotHTTP
		}
		head, err := r.takeHead(MaxHeadSize)
		if head == "" && err == nil {
			if err = r.fillBuffer(); err == nil {
				continue
			}
		}
		if err != nil {
			return nil, err
		}
		response, err := ParseResponse(head)
		switch {
		case err != nil:
			return nil, err
		case response.Status < http.StatusOK && response.Status != http.StatusSwitchingProtocols:
			if r.interimCount++; r.interimCount > maxInterimResponses {
				return nil, errInterim
			}
			continue
		case method != http.MethodConnect:
			r.Body, err = NewResponseDecoder(response, method)
		}
		return response, err
	}
}

// ReadBody decodes all that is buffered, and reads from Source only if that yields
// no payload. It returns io.EOF together with the last bytes where it can.
func (r *Reader) ReadBody(p []byte) (n int, err error) {
	for err == nil && !r.Body.Done() {
		ahead, buffered := r.Body.PayloadAhead(), r.Buffered()
		switch {
		case n == len(p) && ahead > 0, n > 0 && len(buffered) == 0:
			return n, nil
		case len(buffered) > 0:
			if ahead > 0 {
				buffered = buffered[:min(len(buffered), len(p)-n)]
			}
			var payload, rest []byte
			payload, rest, err = r.Body.Decode(buffered)
			r.start += len(buffered) - len(rest)
			n += copy(p[n:], payload)
		case ahead > 0 && (r.Body.state != chunkData || ahead >= bufferSize):
			// No framing is near, so the payload needs no copy.
			n, err = r.Source.Read(p[:min(int64(len(p)), ahead)])
			r.Body.SkipPayload(int64(n))
		default:
			err = r.fillBuffer()
		}
	}
	switch {
	case r.Body.Done():
	case !errors.Is(err, io.EOF):
		return n, err
	case !r.Body.EndsAtClose():
		return n, io.ErrUnexpectedEOF
	}
	r.Body.state = bodyDone
	return n, io.EOF
}
