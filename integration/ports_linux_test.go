package integration_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
)

func TestRunningOutOfLocalPortsEjectsNoExit(t *testing.T) {
	if !enterNamespace(t) {
		return
	}
	_, _, _, list := startShopWithExits(t, 1)
	c := harness.Start(t, harness.FormatSite("", list+"policy {\nmax_concurrent unlimited\n}"))
	setPorts := func(ports string) {
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", []byte(ports), 0); err != nil {
			t.Fatal(err)
		}
	}
	setPorts("61000 61003")
	refusals := 0
	for port := 62000; port < 62012; port++ {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{Port: port}}
		conn, err := dialer.Dial("tcp", c.Addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		_, _ = io.WriteString(conn, "CONNECT shop.test:443 HTTP/1.0\r\n\r\n")
		reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
		if err != nil {
			t.Fatal(err)
		}
		if reply.StatusCode == http.StatusOK {
			continue
		}
		refusals++
		if status := reply.Header.Get("Proxy-Status"); !strings.Contains(status, "no local port is free") {
			t.Errorf("got %s: %s", reply.Status, status)
		}
	}
	if refusals == 0 {
		t.Fatal("the ports did not run out")
	}
	c.WaitForLog("ip_local_port_range")
	setPorts("32768 60999")
	expectResponse(t, "with ports to spare", c.Get("", "http://shop.test/"), http.StatusOK)
}
