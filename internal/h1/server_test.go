package h1

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/netx"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// respondByPath responds with the request's body, framed as the path says.
func respondByPath(w ResponseWriter, r *Request) {
	var body []byte
	if r.Body != nil && r.Target != "/unread" {
		body, _ = io.ReadAll(r.Body)
	}
	response := &Response{Status: http.StatusOK}
	switch r.Target {
	case "/panic":
		panic("expected")
	case "/short":
		response.Header.Add("Content-Length", "9")
	case "/unsized":
	default:
		response.Header.Add("content-length", fmt.Sprint(len(body)))
	}
	w.WriteHead(response)
	_, _ = w.Write(body)
	_ = w.Finish(ReadTrailer(r.Body))
}

func newTestServer(handler Handler) *Server {
	return &Server{Handler: handler, MaxHeadSize: 1000, OnPanic: func(any) {}}
}

// dialServer returns a connection that server serves, on which sent has been written.
func dialServer(t *testing.T, server *Server, sent string) *net.TCPConn {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	_ = client.SetDeadline(time.Now().Add(30 * time.Second))
	fmt.Fprint(client, sent)
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	go server.NewConn(netx.Wrap(accepted)).Serve()
	return client.(*net.TCPConn)
}

func expectInput(t *testing.T, conn net.Conn, expected string) {
	t.Helper()
	got := make([]byte, len(expected))
	if n, err := io.ReadFull(conn, got); string(got) != expected {
		t.Fatalf("got %.200q, %v; expected %.200q", got[:n], err, expected)
	}
}

func expectInputThenClose(t *testing.T, conn net.Conn, expected string) {
	t.Helper()
	if got, err := io.ReadAll(conn); string(got) != expected || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %.200q, %v; expected %.200q and a close", got, err, expected)
	}
}

const (
	http11       = " HTTP/1.1\r\nHost: a\r\n"
	lastRequest  = "GET /" + http11 + "Connection: close\r\n\r\n"
	emptyOK      = ok + "content-length: 0\r\n\r\n"
	lastResponse = ok + "content-length: 0\r\nConnection: close\r\n\r\n"
)

func TestServerFramesResponsesAndKeepsConnectionsOnlyWhenSafe(t *testing.T) {
	large := strings.Repeat("x", 100_000)
	for name, c := range map[string]struct{ sent, expected string }{
		"pipelined":         {"PUT /" + http11 + "Content-Length: 2\r\n\r\nhi\r\n" + lastRequest, ok + "content-length: 2\r\n\r\nhi" + lastResponse},
		"trailer":           {"PUT /unsized" + http11 + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nx_y: 7\r\n\r\n" + lastRequest, chunked + "2\r\nhi\r\n0\r\nx_y: 7\r\n\r\n" + lastResponse},
		"large chunk":       {"PUT /unsized" + http11 + "Content-Length: 100000\r\n\r\n" + large + lastRequest, chunked + "186a0\r\n" + large + "\r\n0\r\n\r\n" + lastResponse},
		"HEAD":              {"HEAD /short" + http11 + "\r\n" + lastRequest, ok + "Content-Length: 9\r\n\r\n" + lastResponse},
		"HTTP/1.0":          {"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET / HTTP/1.0\r\n\r\n", ok + "content-length: 0\r\nConnection: keep-alive\r\n\r\n" + lastResponse},
		"HTTP/1.0, unsized": {"PUT /unsized HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi", ok + "Connection: close\r\n\r\nhi"},
		"unread body":       {"PUT /unread" + http11 + "Content-Length: 100000\r\n\r\n" + large + lastRequest, emptyOK + lastResponse},
		"unread chunks":     {"PUT /unread" + http11 + "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n" + lastRequest, lastResponse},
		"withheld body":     {"PUT /unread" + http11 + "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n", lastResponse},
		"CONNECT with body": {"CONNECT a:1" + http11 + "Content-Length: 50\r\n\r\n" + lastRequest, lastResponse},
		"short response":    {"GET /short" + http11 + "\r\n" + lastRequest, ok + "Content-Length: 9\r\n\r\n"},
		"panic":             {"GET /panic" + http11 + "\r\n" + lastRequest, ""},
	} {
		t.Run(name, func(t *testing.T) {
			expectInputThenClose(t, dialServer(t, newTestServer(respondByPath), c.sent), c.expected)
		})
	}
}

func TestServerSendsContinueWhenTheBodyIsRead(t *testing.T) {
	conn := dialServer(t, newTestServer(respondByPath), "PUT /"+http11+"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
	expectInput(t, conn, "HTTP/1.1 100 Continue\r\n\r\n")
	fmt.Fprint(conn, "hi"+lastRequest)
	expectInputThenClose(t, conn, ok+"content-length: 2\r\n\r\nhi"+lastResponse)
}

func TestServerTimeoutsCloseStalledConnections(t *testing.T) {
	const timeout = 50 * time.Millisecond
	server := newTestServer(respondByPath)
	server.IdleTimeout = timeout
	expectInputThenClose(t, dialServer(t, server, "GET /"+http11+"\r\n"), emptyOK)

	server = newTestServer(respondByPath)
	server.HeadTimeout = timeout
	expectInputThenClose(t, dialServer(t, server, "GET /"), "")

	server = newTestServer(respondByPath)
	server.ReadTimeout = timeout
	expectInputThenClose(t, dialServer(t, server, "PUT /"+http11+"Content-Length: 2\r\n\r\n"), lastResponse)
}

func TestContextEndsOnDisconnectButNotOnPipeliningOrAnEarlyHalfClose(t *testing.T) {
	canceled := make(chan struct{})
	server := newTestServer(func(w ResponseWriter, r *Request) {
		timeout := 3 * watchDelay
		if r.Target == "/wait" {
			timeout = time.Minute
		}
		select {
		case <-r.Context.Done():
			close(canceled)
		case <-time.After(timeout):
			respondByPath(w, r)
		}
	})
	conn := dialServer(t, server, "GET /"+http11+"\r\n")
	time.Sleep(2 * watchDelay)
	fmt.Fprint(conn, lastRequest)
	expectInput(t, conn, emptyOK)
	_ = conn.CloseWrite()
	expectInputThenClose(t, conn, lastResponse)

	dialServer(t, server, "GET /wait"+http11+"\r\n").Close()
	<-canceled
}

func TestShutdownClosesIdleConnectionsAndWaitsForResponses(t *testing.T) {
	started, release, returned := make(chan struct{}), make(chan struct{}), make(chan struct{})
	server := newTestServer(func(w ResponseWriter, r *Request) {
		if r.Target == "/wait" {
			close(started)
			<-release
		}
		respondByPath(w, r)
	})
	idle, busy := dialServer(t, server, "GET /"+http11+"\r\n"), dialServer(t, server, "GET /wait"+http11+"\r\n")
	expectInput(t, idle, emptyOK)
	<-started
	go func() {
		server.Shutdown()
		close(returned)
	}()
	expectInputThenClose(t, idle, "")
	select {
	case <-returned:
		t.Error("Shutdown returned before the response")
	default:
	}
	close(release)
	expectInputThenClose(t, busy, lastResponse)
	<-returned
}

func TestClosingResponseArrivesWholeDespiteUnreadPipelinedRequest(t *testing.T) {
	body := strings.Repeat("x", 1<<20)
	started, pipelined := make(chan struct{}), make(chan struct{})
	conn := dialServer(t, newTestServer(func(w ResponseWriter, _ *Request) {
		close(started)
		<-pipelined
		w.DisableKeepAlive()
		w.WriteHead(&Response{Status: http.StatusOK})
		_, _ = io.WriteString(w, body)
		_ = w.Finish(nil)
	}), "GET /"+http11+"\r\n")
	<-started
	fmt.Fprint(conn, lastRequest)
	close(pipelined)
	time.Sleep(lingerTimeout / 10) // The response's end then waits in the server's socket.
	expectInputThenClose(t, conn, ok+"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n100000\r\n"+body+"\r\n0\r\n\r\n")
}

func TestServerRejectsAMalformedRequestAndCloses(t *testing.T) {
	for sent, expected := range map[string]string{
		"PUT /" + http11 + "Transfer-Encoding: chunked\r\n\r\nz\r\n" + lastRequest: `^HTTP/1.1 400 .*Connection: close.*` + string(errChunk) + `\.\n$`,
		"GET /" + http11 + "\r\nGET /" + strings.Repeat("x", 1000):                 `^` + emptyOK + `HTTP/1.1 431 .*Connection: close.*` + string(ErrHeadTooLarge) + `\.\n$`,
	} {
		got, err := io.ReadAll(dialServer(t, newTestServer(respondByPath), sent))
		if err != nil || !regexp.MustCompile("(?s)"+expected).Match(got) {
			t.Errorf("got %q, %v; expected %q", got, err, expected)
		}
	}
}
