package integration_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

func openTunnelsAs(t *testing.T, c *harness.Caddy, user, target string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", c.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Timeout))
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.0\r\nProxy-Authorization: Basic %s\r\n\r\n", target, base64.StdEncoding.EncodeToString([]byte(user+":secret")))
	if reply, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect}); err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("CONNECT %s as %s: %v, %v", target, user, reply, err)
	}
	return conn
}

func expectPageOn(t *testing.T, conn net.Conn, host string) {
	t.Helper()
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: %s\r\n\r\n", host)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("%s: %v", host, err)
	}
	if body, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", host, reply.Status, body)
	}
}

func TestOpenConnectionsFollowAReloadsPoolsUsersAndACL(t *testing.T) {
	t.Parallel()
	world, _, _, list := startShopWithExits(t, 1)
	world.AddSite("news.test", nil)
	world.AddRawSite("echo.test", mocknet.EchoBytes)
	world.AddRawSite("chat.test", mocknet.EchoBytes)
	common := "inspect shop.test news.test\ntrust " + mocknettest.WriteCAFile(t, world) + "\nbasic_auth ann secret\n"
	c := harness.Start(t, harness.FormatSite("pool old {\n"+list+"}", common+"basic_auth bob secret"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.Get("ann:secret", "http://exitvane.internal/ca.pem").Body))
	inspected := func(user, host string) net.Conn {
		conn := tls.Client(openTunnelsAs(t, c, user, host+":443"), &tls.Config{ServerName: host, RootCAs: roots})
		expectPageOn(t, conn, host)
		return conn
	}
	opaque := func(user, host string) net.Conn {
		conn := openTunnelsAs(t, c, user, host+":7")
		expectEcho(t, conn, "before")
		return conn
	}
	keptInspected, keptOpaque := inspected("ann", "shop.test"), opaque("ann", "echo.test")
	revoked := map[string]net.Conn{
		"a removed user's inspected connection":      inspected("bob", "shop.test"),
		"a removed user's tunnel":                    opaque("bob", "echo.test"),
		"an inspected connection to a denied target": inspected("ann", "news.test"),
		"a tunnel to a denied target":                opaque("ann", "chat.test"),
	}

	mustReload(t, c, harness.FormatSite("pool new {\n"+list+"}", common+"acl {\ndeny news.test chat.test\n}"))
	for range 2 {
		expectPageOn(t, keptInspected, "shop.test")
	}
	expectEcho(t, keptOpaque, "after")
	for name, conn := range revoked {
		if _, err := conn.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
			t.Errorf("%s stayed open: %v", name, err)
		}
	}
}
