package socks

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/proxy"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx/socks5"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	hello      = "\x05\x01\x00"
	helloLogin = "\x05\x02\x00\x02"
	rightLogin = "\x01\x03ann\x03p:w"
	welcome    = "\x05\x00"
	loggedIn   = "\x05\x02\x01\x00"
)

func encodeConnectRequest(name string) string {
	return "\x05\x01\x00\x03" + string([]byte{byte(len(name))}) + name + "\x00\x50"
}

func formatReply(c byte) string { return string(encodeReply(c)) }

// echoProxy rejects hosts of the form "STATUS.is.ERROR" accordingly. Other tunnels get their target and user, and then their own bytes.
func echoProxy(w h1.ResponseWriter, r *h1.Request) {
	user, password, given := (&http.Request{Header: http.Header{"Authorization": r.Header.Values("Proxy-Authorization")}}).BasicAuth()
	host, _, _ := net.SplitHostPort(r.Host)
	response, kind := &h1.Response{Status: http.StatusNoContent}, ""
	if given && password != "p:w" {
		response.Status = http.StatusProxyAuthRequired
	} else if n, _ := fmt.Sscanf(host, "%d.is.%s", &response.Status, &kind); n == 2 {
		response.Header.Add("Proxy-Status", "exitvane; error="+kind)
	} else if r.Method == http.MethodConnect {
		conn, buffered, _ := w.Hijack(&h1.Response{Status: http.StatusOK})
		defer conn.Close()
		fmt.Fprintf(conn, "[%s %s]%s", r.Host, user, buffered)
		_, _ = io.Copy(conn, conn)
		return
	}
	w.WriteHead(response)
	fmt.Fprint(w, "a body that SOCKS5 cannot carry")
	_ = w.Finish(nil)
}

func startServer(t *testing.T, timeout time.Duration) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go Serve(new(h1.Server).NewConn(conn), echoProxy, timeout)
		}
	}()
	return listener
}

func dialServer(t *testing.T, s net.Listener) *net.TCPConn {
	t.Helper()
	c, err := net.Dial("tcp", s.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(20 * time.Second))
	return c.(*net.TCPConn)
}

var conversations = []struct{ name, sent, expected string }{
	{"name", hello + encodeConnectRequest("Shop.Test") + "early", welcome + formatReply(socks5.Succeeded) + "[shop.test:80 ]early"},
	{"login", helloLogin + rightLogin + encodeConnectRequest("a") + "early", loggedIn + formatReply(socks5.Succeeded) + "[a:80 ann]early"},
	{"long payload", helloLogin + rightLogin + encodeConnectRequest("a") + strings.Repeat("z", 9000), loggedIn + formatReply(socks5.Succeeded) + "[a:80 ann]" + strings.Repeat("z", 9000)},
	{"IPv4", hello + "\x05\x01\x00\x01\xcb\x00\x71\x07\x01\xbb", welcome + formatReply(socks5.Succeeded) + "[203.0.113.7:443 ]"},
	{"IPv6", hello + "\x05\x01\x00\x04\x20\x01\x0d\xb8" + strings.Repeat("\x00", 11) + "\x01\x01\xbb", welcome + formatReply(socks5.Succeeded) + "[[2001:db8::1]:443 ]"},
	{"IPv6 as a name", hello + encodeConnectRequest("2001:db8::1"), welcome + formatReply(socks5.Succeeded) + "[[2001:db8::1]:80 ]"},
	{"line break in the user", helloLogin + "\x01\x04a\r\nb\x03p:w" + encodeConnectRequest("a"), loggedIn + formatReply(socks5.Succeeded) + "[a:80 a\r\nb]"},
	{"wrong password", helloLogin + "\x01\x03ann\x00", "\x05\x02\x01\x01"},
	{"wrong password, request sent ahead", helloLogin + "\x01\x03ann\x01x" + encodeConnectRequest("a"), "\x05\x02\x01\x01"},
	{"colon in the user", helloLogin + "\x01\x05ann:p\x01w", "\x05\x02\x01\x01"},
	{"wrong login version", helloLogin + "\x05", "\x05\x02\x01\x01"},
	{"GSSAPI only", "\x05\x01\x01", "\x05\xff"},
	{"BIND", hello + "\x05\x02\x00\x01\x00\x00\x00\x00\x00\x00", welcome + formatReply(socks5.CommandNotSupported)},
	{"UDP after a login", helloLogin + rightLogin + "\x05\x03\x00\x01\x00\x00\x00\x00\x00\x00", loggedIn + formatReply(socks5.CommandNotSupported)},
	{"unknown address type", hello + "\x05\x01\x00\x09", welcome + formatReply(socks5.AddressNotSupported)},
	{"empty name", hello + encodeConnectRequest(""), welcome + formatReply(socks5.HostUnreachable)},
	{"header in the name", hello + encodeConnectRequest("a:80 HTTP/1.1\r\nExitvane-Pool: b\r\nX: a"), welcome + formatReply(socks5.HostUnreachable)},
	{"denied", hello + encodeConnectRequest("403.is.http_request_denied"), welcome + formatReply(socks5.NotAllowed)},
	{"login needed", hello + encodeConnectRequest("407.is.http_request_denied"), welcome + formatReply(socks5.NotAllowed)},
	{"unreachable", helloLogin + rightLogin + encodeConnectRequest("502.is.dns_error"), loggedIn + formatReply(socks5.HostUnreachable)},
	{"refused", hello + encodeConnectRequest("502.is.connection_refused"), welcome + formatReply(socks5.ConnectionRefused)},
	{"timeout", hello + encodeConnectRequest("504.is.connection_timeout"), welcome + formatReply(socks5.TTLExpired)},
	{"no exit", hello + encodeConnectRequest("503.is.destination_unavailable"), welcome + formatReply(socks5.GeneralFailure)},
}

func TestHandshakesGetTheRightReplyHoweverTheyArrive(t *testing.T) {
	s := startServer(t, time.Minute)
	for _, c := range conversations {
		for _, sent := range []io.Reader{strings.NewReader(c.sent), iotest.OneByteReader(strings.NewReader(c.sent))} {
			conn := dialServer(t, s)
			_, _ = io.Copy(conn, sent)
			_ = conn.CloseWrite()
			if got, _ := io.ReadAll(conn); string(got) != c.expected {
				t.Errorf("%s, %T: got %.80q, expected %.80q", c.name, sent, got, c.expected)
			}
		}
	}
}

func TestARealClientLogsInOrIsToldThatItCannot(t *testing.T) {
	s := startServer(t, time.Minute)
	connect := func(password string) (net.Conn, error) {
		dialer, _ := proxy.SOCKS5("tcp", s.Addr().String(), &proxy.Auth{User: "ann", Password: password}, nil)
		return dialer.Dial("tcp", "shop.test:443")
	}
	if _, err := connect("wrong"); err == nil || !strings.Contains(err.Error(), "authentication failed") {
		t.Errorf("with a wrong password: %v", err)
	}
	for range 2 {
		c, err := connect("p:w")
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(c, "ping\n")
		if got, _ := bufio.NewReader(c).ReadString('\n'); got != "[shop.test:443 ann]ping\n" {
			t.Errorf("got %q", got)
		}
		c.Close()
	}
}

func TestTheDeadlineEndsAStalledHandshakeButNoTunnel(t *testing.T) {
	s := startServer(t, 500*time.Millisecond)
	tunnel, stalled := dialServer(t, s), dialServer(t, s)
	fmt.Fprint(tunnel, hello+encodeConnectRequest("a"))
	in := bufio.NewReader(tunnel)
	if _, err := in.ReadString(']'); err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(stalled, helloLogin+rightLogin+"\x05")
	if _, err := io.ReadAll(stalled); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the stalled handshake was left open")
	}
	fmt.Fprint(tunnel, "still here\n")
	if got, err := in.ReadString('\n'); got != "still here\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

// scriptedConn is a client that has sent all that it will.
type scriptedConn struct {
	net.Conn
	input io.Reader
}

func (s scriptedConn) Read(p []byte) (int, error) { return s.input.Read(p) }
func (scriptedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (scriptedConn) RemoteAddr() net.Addr         { return &net.TCPAddr{} }

func FuzzHandshakeYieldsOnlyItsOwnRequests(f *testing.F) {
	for _, c := range conversations {
		f.Add([]byte(c.sent[1:min(len(c.sent), 200)]))
	}
	f.Fuzz(func(t *testing.T, rest []byte) {
		collectRequests := func(input io.Reader) (heads string) {
			pipe, _ := net.Pipe()
			Serve(new(h1.Server).NewConn(scriptedConn{pipe, input}), func(_ h1.ResponseWriter, r *h1.Request) {
				head := r.Method + " " + r.Target + " HTTP/1.0\r\n" + string(r.Header.AppendLines(nil)) + "\r\n"
				parsed, err := h1.ParseRequest(head)
				if err != nil || len(parsed.Header) > 1 || r.Method != http.MethodConnect && parsed.Host != loginHost {
					t.Fatalf("got %q, %v", head, err)
				}
				heads += head
			}, time.Minute)
			return heads
		}
		sent := append([]byte{socks5.Version}, rest...)
		if atOnce, byByte := collectRequests(bytes.NewReader(sent)), collectRequests(iotest.OneByteReader(bytes.NewReader(sent))); atOnce != byByte {
			t.Fatalf("at once %q, but byte by byte %q", atOnce, byByte)
		}
	})
}
