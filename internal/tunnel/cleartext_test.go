package tunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestStatusesAreParsedHoweverTheBytesAreSplit(t *testing.T) {
	const (
		get       = "GET /a?b HTTP/1.1\r\nHost: x\r\n\r\n"
		forbidden = "HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno"
	)
	for name, c := range map[string]struct{ requests, responses, expected string }{
		"by length":         {get + get, forbidden + forbidden, "403 no;403 no;"},
		"chunked":           {get + get, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nab\r\n1\r\nc\r\n0\r\nSum: 1\r\n\r\n" + forbidden, "200 abc;403 no;"},
		"until the close":   {get, "HTTP/1.0 429 Slow\n\nwait", "429 wait;"},
		"truncated":         {get, forbidden[:len(forbidden)-1], "403 n truncated;"},
		"after HEAD":        {"HEAD / HTTP/1.0\r\n\r\n" + get, "HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\n" + forbidden, "200 ;403 no;"},
		"after a 304":       {get + get, "HTTP/1.1 304 Same\r\nContent-Length: 50\r\n\r\n" + forbidden, "304 ;403 no;"},
		"after a 100":       {"POST / HTTP/1.0\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n" + forbidden, "403 no;"},
		"up to a 101":       {get + get, "HTTP/1.1 101 Switching\r\n\r\n" + forbidden, "101 ;"},
		"up to non-HTTP":    {get + get, forbidden + "SSH-2.0\r\n\r\n" + forbidden, "403 no;"},
		"past stray lines":  {get + "\r\n" + get, "HTTP/1.1 200 OK\r\nno colon\r\nContent-Length: 1, 1\r\n\r\na\r\n" + forbidden, "200 a;403 no;"},
		"up to two lengths": {get + get, "HTTP/1.1 200 OK\r\nContent-Length: 1, 2\r\n\r\na" + forbidden, ""},
		"by absolute URL":   {"GET http://x/a HTTP/1.0\r\n\r\n", forbidden, "403 no;"},
		"not unsolicited":   {get, forbidden + forbidden, "403 no;"},
		"not of SMTP":       {"EHLO example.com\r\n\r\n", forbidden, ""},
	} {
		for _, step := range []int{1, 7, 1000} {
			var got string
			s := sniffer{prefixSize: testPrefixSize, isBlocked: func() bool { return false }, emit: func(x Exchange) {
				got += fmt.Sprintf("%d %s%s;", x.Cleartext.Response.Status, x.Cleartext.BodyPrefix, map[bool]string{true: " truncated"}[x.Truncated])
			}}
			for part := range slices.Chunk([]byte(c.requests), step) {
				s.parseClientData(part)
			}
			for part := range slices.Chunk([]byte(c.responses), step) {
				s.parseServerData(part)
			}
			if s.emitLastExchange(true); got != c.expected {
				t.Errorf("%s, in parts of %d: got %q, expected %q", name, step, got, c.expected)
			}
		}
	}
}

func newCleartextFixture(t *testing.T) (_ *fixture, fetchBytes func(size int) error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/4000000" {
			w.Header().Set("Content-Length", r.URL.Path[1:])
		}
		sizedHandler(w, r)
	}))
	t.Cleanup(server.Close)
	f := newFixture(t, server.Listener.Addr().String())
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return f.openTunnel(), nil }}}
	return f, func(size int) error {
		response, err := client.Get(fmt.Sprint("http://example.com/", size))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if string(body) != strings.Repeat("x", size) {
			return errors.Join(err, errors.New("the body is incomplete"))
		}
		return nil
	}
}

func TestSplicedCleartextResponsesKeepTheirFraming(t *testing.T) {
	f, fetchBytes := newCleartextFixture(t)
	sizes := []int{4000000, 10, 3000000, 20}
	for _, size := range sizes {
		f.requireNoError(fetchBytes(size))
	}
	for i, x := range f.waitForExchanges(len(sizes)) {
		if x.Cleartext.BodySize != int64(sizes[i]) || x.Cleartext.Response.Status != http.StatusOK {
			t.Errorf("a body of %d bytes was observed as %d", sizes[i], x.Cleartext.BodySize)
		}
	}
}

func TestBlockedCleartextTunnelClosesWithItsResponse(t *testing.T) {
	f, fetchBytes := newCleartextFixture(t)
	f.blocked.Store(true)
	for _, size := range []int{10, 3000000, 10} {
		f.requireNoError(fetchBytes(size))
	}
	if _, tunnels := f.readCounts(); tunnels != 3 {
		t.Errorf("3 blocks came by %d tunnels", tunnels)
	}
}

func TestRequestWaitsForAdmissionAndIsNotSentIfRefused(t *testing.T) {
	received := make(chan string, 1)
	f := newFixture(t, startServer(t, func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		received <- string(all)
	}))
	decisions := make(chan error)
	f.admit = func(context.Context) error { return <-decisions }
	client := f.openTunnel()
	const first = "GET /1 HTTP/1.0\r\n\r\n"
	_, _ = io.WriteString(client, first)
	decisions <- nil
	_, _ = io.WriteString(client, "GET /2 HTTP/1.0\r\n\r\n")
	decisions <- errors.New("the budget is spent")
	if got := <-received; got != first {
		t.Errorf("the server received %q", got)
	}
}
