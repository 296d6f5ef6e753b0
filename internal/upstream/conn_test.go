package upstream

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
)

func TestReceiveDeadlineAppliesWhileExitDoesNotReadLargeHead(t *testing.T) {
	proxyEnd, exitEnd := net.Pipe()
	defer exitEnd.Close()
	_ = proxyEnd.SetWriteDeadline(time.Now().Add(10 * time.Second))
	c := &Conn{transport: new(transport)}
	c.wire.Conn, c.in.Source = proxyEnd, &c.wire
	defer c.Close()

	cookie := strings.Repeat("x", maxInlineWrite)
	header := h1.Header{{Name: "Cookie", Value: cookie}}
	if err := c.Send(h1.Request{Method: http.MethodPut, Host: "shop.test", Target: "/", Header: header, Body: strings.NewReader("hi"), ContentLength: 2}); err != nil {
		t.Fatal(err)
	}
	if _, err := c.Receive(time.Now().Add(time.Millisecond)); !netx.IsTimeout(err) {
		t.Fatalf("Receive returned %v, expected a timeout", err)
	}
	request, err := http.ReadRequest(bufio.NewReader(exitEnd))
	if err != nil {
		t.Fatal(err)
	}
	if body, _ := io.ReadAll(request.Body); string(body) != "hi" || request.Header.Get("Cookie") != cookie {
		t.Errorf("the exit got the body %q and a cookie of %d bytes", body, len(request.Header.Get("Cookie")))
	}
}
