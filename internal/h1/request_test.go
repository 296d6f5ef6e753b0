package h1

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

const (
	post        = "POST http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n"
	chunkedPost = post + "Transfer-Encoding: chunked\r\n\r\n"
)

var requestCases = []struct {
	name, wire, body string
	err              error
}{
	{"no body", post + "\r\nGET", "", nil},
	{"sized", post + "content-LENGTH:\t5 \r\n\r\nhello, and more", "hello", nil},
	{"chunked", post + "Transfer-Encoding: Chunked\r\n\r\n2;x=\"y\"\r\nhi\r\n00A\r\n0123456789\r\n0\r\nSum: 7\r\n\r\nGET", "hi0123456789", nil},
	{"HTTP/1.0 without Host", "GET http://shop.test/100% HTTP/1.0\r\n\r\n", "", nil},
	{"CONNECT without Host", "CONNECT [::1]:443 HTTP/1.1\r\n\r\n", "", nil},
	{"length and chunks", post + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "", errTwoFramings},
	{"chunks in HTTP/1.0", "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", "", errTwoFramings},
	{"two lengths", post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\na", "", errContentLength},
	{"list of lengths", post + "Content-Length: 1, 1\r\n\r\na", "", errContentLength},
	{"signed length", post + "Content-Length: +1\r\n\r\na", "", errContentLength},
	{"empty length", post + "Content-Length:\r\n\r\n", "", errContentLength},
	{"overflowing length", post + "Content-Length: 9223372036854775808\r\n\r\n", "", errContentLength},
	{"other coding", post + "Transfer-Encoding: gzip, chunked\r\n\r\n", "", errTransferEncoding},
	{"chunked twice", post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n", "", errTransferEncoding},
	{"Kelvin sign in the coding", post + "Transfer-Encoding: chun\u212aed\r\n\r\n", "", errTransferEncoding},
	{"space before a colon", post + "Content-Length : 1\r\n\r\na", "", errFieldName},
	{"folded line", post + "A: b\r\n c\r\n\r\n", "", errFieldName},
	{"no colon", post + "oops\r\n\r\n", "", errFieldName},
	{"bare LF", post + "A: b\nContent-Length: 1\r\n\r\na", "", errLineEnd},
	{"bare LF at the end", post + "\n", "", errLineEnd},
	{"bare CR", post + "A: b\rContent-Length: 1\r\n\r\na", "", errFieldValue},
	{"NUL", post + "A: \x00\r\n\r\n", "", errFieldValue},
	{"no Host", "GET http://shop.test/ HTTP/1.1\r\n\r\n", "", errHost},
	{"two Hosts", post + "host: shop.test\r\n\r\n", "", errHost},
	{"space in Host", "GET / HTTP/1.1\r\nHost: a b\r\n\r\n", "", errHost},
	{"space in the target", "GET /a b HTTP/1.0\r\n\r\n", "", errRequestLine},
	{"tab in the target", "GET /a\tb HTTP/1.0\r\n\r\n", "", errTarget},
	{"no scheme", "GET shop.test/ HTTP/1.0\r\n\r\n", "", errTarget},
	{"backslash in the authority", "GET http://a\\@b/ HTTP/1.0\r\n\r\n", "", errTarget},
	{"fragment in the authority", "GET http://a#@b/ HTTP/1.0\r\n\r\n", "", errTarget},
	{"another version", "GET / HTTP/2.0\r\n\r\n", "", errRequestLine},
	{"bare LF after a chunk size", chunkedPost + "2\nhi\r\n0\r\n\r\n", "", errChunk},
	{"bare LF after a chunk", chunkedPost + "2\r\nhi\n0\r\n\r\n", "hi", errChunk},
	{"bare CR in an extension", chunkedPost + "2;\rx\r\nhi\r\n0\r\n\r\n", "", errChunk},
	{"prefixed chunk size", chunkedPost + "0x2\r\nhi\r\n0\r\n\r\n", "", errChunk},
	{"endless extension", chunkedPost + "2;" + strings.Repeat("x", maxChunkLine), "", errChunk},
	{"request line as a trailer", chunkedPost + "0\r\nGET / HTTP/1.1\r\n\r\n", "", errFieldName},
	{"short body", post + "Content-Length: 5\r\n\r\nhel", "hel", io.ErrUnexpectedEOF},
}

// readRequest reads one request with its body, and returns the input that follows it.
func readRequest(wire string, wrap func(io.Reader) io.Reader) (r *Request, body, rest string, err error) {
	n := HeadLength([]byte(wire))
	if r, err = ParseRequest(wire[:n]); err != nil {
		return nil, "", "", err
	}
	source := strings.NewReader(wire[n:])
	in := Reader{Source: wrap(source), Body: NewRequestDecoder(r)}
	body, err = readBody(&in)
	return r, body, wire[len(wire)-source.Len()-len(in.Buffered()):], err
}

var readerWrappers = []func(io.Reader) io.Reader{
	func(r io.Reader) io.Reader { return r },
	func(r io.Reader) io.Reader { return &slowReader{r: r} },
}

func TestAmbiguousRequestsAreRejectedHoweverTheyArrive(t *testing.T) {
	for _, c := range requestCases {
		for _, wrap := range readerWrappers {
			if _, body, _, err := readRequest(c.wire, wrap); body != c.body || !errors.Is(err, c.err) {
				t.Errorf("%s: got %q, %v; expected %q, %v", c.name, body, err, c.body, c.err)
			}
		}
	}
}

func TestHeaderMethodsKeepPositionAndSpelling(t *testing.T) {
	r, err := ParseRequest("GET http://ann:pw@Shop.Test:81?q HTTP/1.0\r\nb_1: x\r\nA: 1, Two\r\nB_1: y\r\nc.d:\r\na: 3\r\n\r\n")
	if err != nil {
		t.Fatal(err)
	}
	if h := r.Header; r.Host != "Shop.Test:81" || !h.HasToken("a", "two") || h.HasToken("a", "tw") || !h.Has("C.D") || !slices.Equal(h.Values("b_1"), []string{"x", "y"}) {
		t.Errorf("got %+v", r)
	}
	r.Header.Set("B_1", "z")
	r.Header.Del("a")
	r.Header.Set("New", "n")
	if got := string(r.Header.AppendLines(nil)); got != "b_1: z\r\nc.d: \r\nNew: n\r\n" {
		t.Errorf("got %q", got)
	}
}

// FuzzRequestParserAgreesWithNetHTTP checks that net/http reads the same message from every request that is accepted.
func FuzzRequestParserAgreesWithNetHTTP(f *testing.F) {
	for _, c := range requestCases {
		f.Add(c.wire)
	}
	f.Fuzz(func(t *testing.T, wire string) {
		r, body, rest, err := readRequest(wire, readerWrappers[0])
		if _, slowBody, slowRest, slowErr := readRequest(wire, readerWrappers[1]); body != slowBody || (err == nil) != (slowErr == nil) || err == nil && rest != slowRest {
			t.Fatalf("at once: %q, %v; byte by byte: %q, %v", body, err, slowBody, slowErr)
		}
		if err != nil {
			return
		}
		// net/url rejects targets that origins accept, and net/http a Trailer field that names a framing field.
		in := bufio.NewReaderSize(strings.NewReader(strings.Replace(wire, " "+r.Target+" ", " / ", 1)), 2*MaxHeadSize)
		reference, err := http.ReadRequest(in)
		if err != nil {
			if !r.Header.Has("Trailer") {
				t.Fatalf("net/http rejects the head: %v", err)
			}
			return
		}
		for name, values := range reference.Header {
			if !slices.Equal(values, r.Header.Values(name)) && name != "Cache-Control" {
				t.Fatalf("%s is %q, but %q for net/http", name, r.Header.Values(name), values)
			}
		}
		referenceBody, err := io.ReadAll(reference.Body)
		if err != nil && (strings.Contains(wire, "000000000") || len(wire) > maxChunkLine) {
			return // net/http limits the digits of a chunk size, and the share of framing.
		}
		if referenceRest, _ := io.ReadAll(in); err != nil || string(referenceBody) != body || string(referenceRest) != rest || reference.Method != r.Method {
			t.Fatalf("the body is %q before %q, but %q before %q for net/http (%v)", body, rest, referenceBody, referenceRest, err)
		}
	})
}
