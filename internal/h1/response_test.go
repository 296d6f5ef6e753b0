package h1

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
)

// slowReader gives one byte at a time, with a timeout before each.
type slowReader struct {
	r        io.Reader
	timesOut bool
}

func (s *slowReader) Read(p []byte) (int, error) {
	if s.timesOut = !s.timesOut; s.timesOut {
		return 0, os.ErrDeadlineExceeded
	}
	return s.r.Read(p[:1])
}

// readResponse reads one response to a GET, going on after each timeout.
func readResponse(wire io.Reader) (*Response, string, error) {
	in := Reader{Source: wire}
	defer in.Release()
	response, err := in.ReadResponse(http.MethodGet)
	for errors.Is(err, os.ErrDeadlineExceeded) {
		response, err = in.ReadResponse(http.MethodGet)
	}
	if err != nil {
		return nil, "", err
	}
	body, err := readBody(&in)
	response.Trailer = in.Body.Trailer
	return response, body, err
}

// readBody reads to the end of a body, and continues after each timeout.
func readBody(in *Reader) (body string, err error) {
	for buf := make([]byte, 7); err == nil || errors.Is(err, os.ErrDeadlineExceeded); {
		var n int
		n, err = in.ReadBody(buf)
		body += string(buf[:n])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return body, err
}

const (
	ok      = "HTTP/1.1 200 OK\r\n"
	chunked = ok + "Transfer-Encoding: chunked\r\n\r\n"
)

var responseCases = []struct {
	name, wire, body string
	err              error
}{
	{"sized", ok + "Content-Length: 5\r\n\r\nhello, and more", "hello", nil},
	{"until close", "HTTP/1.0 200\r\n\r\nhello", "hello", nil},
	{"bare line feeds", "HTTP/1.1 200 OK\nContent-Length: 2\n\nhi", "hi", nil},
	{"chunks", chunked + "5;x=y\r\nhello\r\nA \r\n0123456789\r\n0\r\n\r\n", "hello0123456789", nil},
	{"chunks beat a length", ok + "Content-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", nil},
	{"interim responses", "\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early\r\nLink: x\r\n\r\n" + ok + "\r\nhi", "hi", nil},
	{"no body after 304", "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", "", nil},
	{"repeated length", ok + "Content-Length: 2, 2\r\nContent-Length: 2\r\n\r\nhi", "hi", nil},
	{"two lengths", ok + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi!", "", errContentLength},
	{"signed length", ok + "Content-Length: +2\r\n\r\nhi", "", errContentLength},
	{"unknown coding", ok + "Transfer-Encoding: gzip\r\n\r\n", "", errTransferEncoding},
	{"short body", ok + "Content-Length: 5\r\n\r\nhel", "hel", io.ErrUnexpectedEOF},
	{"no last chunk", chunked + "2\r\nhi\r\n", "hi", io.ErrUnexpectedEOF},
	{"overlong chunk", chunked + "1\r\nhi\r\n0\r\n\r\n", "h", errChunk},
	{"huge chunk size", chunked + "ffffffffffffffff\r\n", "", errChunk},
	{"status 000", "HTTP/1.1 000 Unknown\r\n\r\n", "", errStatus},
	{"another protocol", "SSH-2.0-OpenSSH\r\n", "", errNotHTTP},
	{"a line with no colon", ok + "oops\r\nContent-Length: 2\r\n\r\nhi!", "hi", nil},
	{"chunked twice", ok + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", nil},
	{"chunked twice in a line", ok + "Transfer-Encoding: chunked, chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "hi", nil},
	{"no coding", ok + "Transfer-Encoding: identity\r\nContent-Length: 2\r\n\r\nhi!", "hi", nil},
	{"as many lines as allowed", ok + strings.Repeat("a:\n", maxFields) + "\nhi", "hi", nil},
	{"one line more", ok + strings.Repeat("a:\n", maxFields+1) + "\nhi", "", errTooManyFields},
	{"endless interim responses", strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", maxInterimResponses+1), "", errInterim},
}

func TestResponsesAreFramedAsRFC9112SaysHoweverTheyArrive(t *testing.T) {
	for _, c := range responseCases {
		for _, wire := range []io.Reader{strings.NewReader(c.wire), &slowReader{r: strings.NewReader(c.wire)}} {
			if _, body, err := readResponse(wire); body != c.body || !errors.Is(err, c.err) {
				t.Errorf("%s from %T: %q, %v; expected %q, %v", c.name, wire, body, err, c.body, c.err)
			}
		}
	}
}

func TestFieldsAreUnfoldedAndTrailersKept(t *testing.T) {
	response, _, err := readResponse(strings.NewReader(ok + "x-a : one\r\n\ttwo\r\nSet-Cookie: a\r\nbad name: x\r\nSet-Cookie: b\r\n" +
		"Transfer-Encoding: chunked\r\n\r\n0\r\nSum: 7\r\n\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	h := response.Header
	if h.Get("X-A") != "one two" || strings.Join(h.Values("Set-Cookie"), "") != "ab" || len(h) != 4 || response.Trailer.Get("Sum") != "7" {
		t.Errorf("header %v, trailer %v", h, response.Trailer)
	}
}

func TestAValueCannotSmuggleAnotherField(t *testing.T) {
	response, _, err := readResponse(strings.NewReader(ok + "A: b\rSet-Cookie: c\x00d\r\n\r\n"))
	if err != nil || len(response.Header) != 1 || response.Header.Get("A") != "b Set-Cookie: c d" {
		t.Errorf("got %+v, %v", response, err)
	}
}

func TestHeadIsRejectedOnlyPastItsLimit(t *testing.T) {
	head := func(size int) io.Reader {
		return strings.NewReader(ok + "A: " + strings.Repeat("x", size-len(ok+"A: \r\n\r\n")) + "\r\n\r\n")
	}
	if _, _, err := readResponse(head(MaxHeadSize)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, _, err := readResponse(head(MaxHeadSize + 1)); !errors.Is(err, ErrHeadTooLarge) {
		t.Errorf("past the limit: %v", err)
	}
}

// FuzzResponseParserAgreesWithNetHTTP compares the parser with itself on a slowReader, and with net/http.
func FuzzResponseParserAgreesWithNetHTTP(f *testing.F) {
	for _, c := range responseCases {
		f.Add(c.wire)
	}
	f.Fuzz(func(t *testing.T, wire string) {
		response, body, err := readResponse(strings.NewReader(wire))
		_, slowBody, slowErr := readResponse(&slowReader{r: strings.NewReader(wire)})
		if body != slowBody || (err == nil) != (slowErr == nil) {
			t.Fatalf("at once: %q, %v; by the byte: %q, %v", body, err, slowBody, slowErr)
		}
		if err != nil {
			return
		}
		for _, f := range append(response.Header, Field{Value: response.Reason}) {
			if strings.ContainsAny(f.Name+f.Value, "\r\n\x00") {
				t.Fatalf("the field %q: %q could split a response", f.Name, f.Value)
			}
		}
		// net/http keeps a space before a colon, and ignores chunking from HTTP/1.0.
		theirs, err := http.ReadResponse(bufio.NewReader(strings.NewReader(wire)), nil)
		if err != nil || theirs.StatusCode < http.StatusOK || !theirs.ProtoAtLeast(1, 1) || strings.Contains(wire, " :") {
			return
		}
		if theirBody, err := io.ReadAll(theirs.Body); err == nil && (string(theirBody) != body || theirs.StatusCode != response.Status) {
			t.Fatalf("we read %d %q, net/http %d %q", response.Status, body, theirs.StatusCode, theirBody)
		}
	})
}

func TestNoContentResponseThatDeclaresBodyEndsConnection(t *testing.T) {
	for fields, expected := range map[string]bool{"": false, "Content-Length: 0\r\n": false, "Content-Length: 10\r\n": true, "Transfer-Encoding: chunked\r\n": true} {
		in := Reader{Source: strings.NewReader("HTTP/1.1 204 No Content\r\n" + fields + "\r\n")}
		if _, err := in.ReadResponse(http.MethodGet); err != nil || !in.Body.Done() || in.Body.EndsConnection() != expected {
			t.Errorf("with %q: error %v, EndsConnection %t; expected %t", fields, err, in.Body.EndsConnection(), expected)
		}
	}
}
