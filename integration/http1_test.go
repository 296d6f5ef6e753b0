package integration_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

const (
	oddFields    = "zeta: 1\r\napi_key: k\r\nhOST: shop.test\r\nX-Repeated: a\r\nx.y: 2\r\nx-repeated: b\r\nPragma: no-cache\r\ntransfer-encoding: chunked\r\n"
	hopFields    = "pROXY-connection: keep-alive\r\nEXITVANE-SLOT: s\r\nkeep-ALIVE: 5\r\nconnection: x-hop\r\nX-HOP: 1\r\n"
	oddBody      = "Last: z\r\n\r\n2\r\nhi\r\n0\r\nsum_1: 7\r\n\r\n"
	oddResponse  = "HTTP/1.1 200 Fine\r\n" + oddFields
	oddPathQuery = "/100%/a%2Fb|?q=%zz"
)

var exitvaneField = regexp.MustCompile(`Exitvane-.*\n`)

// readThrough reads until the input ends with suffix, or fails.
func readThrough(in *bufio.Reader, suffix string) (text string) {
	for err := error(nil); err == nil && !strings.HasSuffix(text, suffix); {
		var line string
		line, err = in.ReadString('\n')
		text += line
	}
	return text
}

// startRecordingOrigin serves shop.test behind a SOCKS5 exit, which changes no byte. It returns the handler's line for that exit.
func startRecordingOrigin(t *testing.T) (exits string, requests <-chan string) {
	world, received := mocknettest.New(t), make(chan string, 100)
	world.AddRawSite("shop.test", func(conn net.Conn, _ mocknet.Visit) {
		var raw bytes.Buffer
		for in := bufio.NewReader(io.TeeReader(conn, &raw)); ; raw.Reset() {
			head := readThrough(in, "\r\n\r\n")
			if strings.Contains(head, "chunked") {
				readThrough(in, "sum_1: 7\r\n\r\n")
			} else if head == "" {
				return
			}
			received <- raw.String()
			fmt.Fprint(conn, oddResponse+hopFields+oddBody)
		}
	})
	return "exits " + mocknettest.WriteListFile(t, world.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5})) + "\n", received
}

func writeSelfSignedCertificate(t *testing.T, c *harness.Caddy) {
	certificateServer := httptest.NewTLSServer(nil)
	certificateServer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(certificateServer.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	c.WriteFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateServer.Certificate().Raw})))
	c.WriteFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func dialProxy(t *testing.T, c *harness.Caddy, config *tls.Config) net.Conn {
	conn, err := net.Dial("tcp", c.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if config != nil {
		return tls.Client(conn, config)
	}
	return conn
}

func TestHTTP1MessagesPassUnchangedAndMalformedOnesReachNoExit(t *testing.T) {
	t.Parallel()
	exits, requests := startRecordingOrigin(t)
	c := harness.New(t)
	writeSelfSignedCertificate(t, c)
	for _, setup := range []struct{ name, site, handler string }{
		{name: "default"},
		{name: "access log", site: "log {\noutput discard\n}"},
		{name: "TLS listener", site: "tls cert.pem key.pem"},
		{name: "inspect", handler: "inspect"},
	} {
		config := fmt.Sprintf("{\nauto_https disable_redirects\n}\n:{$PORT} {\nbind 127.0.0.1\n%s\nexitvane {\n%s%s\n}\n}\n", setup.site, exits, setup.handler)
		if setup.name == "default" {
			c.Start(config)
		} else {
			mustReload(t, c, config)
		}
		conn, target := dialProxy(t, c, nil), "http://shop.test"+oddPathQuery
		switch setup.name {
		case "TLS listener":
			conn = tls.Client(conn, &tls.Config{ServerName: "example.com", InsecureSkipVerify: true})
		case "inspect":
			conn, _ = c.OpenTunnel("shop.test:80")
			target = oddPathQuery
		}
		in := bufio.NewReader(conn)
		for range 2 {
			fmt.Fprint(conn, "POST "+target+" HTTP/1.1\r\n"+oddFields+hopFields+oddBody)
			if actual := exitvaneField.ReplaceAllString(readThrough(in, "sum_1: 7\r\n\r\n"), ""); actual != oddResponse+oddBody {
				t.Fatalf("%s: the client got %q", setup.name, actual)
			}
			if actual := <-requests; actual != "POST "+oddPathQuery+" HTTP/1.1\r\n"+oddFields+oddBody {
				t.Errorf("%s: the origin got %q", setup.name, actual)
			}
		}
		fmt.Fprint(conn, "POST "+target+" HTTP/1.1\r\nContent-Length: 3\r\n"+oddFields+oddBody)
		if actual, _ := io.ReadAll(in); !strings.HasPrefix(string(actual), "HTTP/1.1 400") || !strings.Contains(string(actual), "Proxy-Status") || len(requests) > 0 {
			t.Errorf("%s: an ambiguous request got %q, and %d reached the origin", setup.name, actual, len(requests))
		}
	}
}

func TestEarlierHandlersAndOtherSitesShareAConnectionWithTheProxy(t *testing.T) {
	t.Parallel()
	exits, requests := startRecordingOrigin(t)
	c := harness.Start(t, `:{$PORT} {
	bind 127.0.0.1
	route {
		respond /private/* "denied" 403
		request_header X-Added yes
		request_header -Zeta
		request_header X-Repeated c
		header >Pragma changed
		exitvane {
			`+exits+`		}
		respond "local page"
	}
}
http://other.test:{$PORT} {
	bind 127.0.0.1
	respond "other site"
}
`)
	const proxied = "POST http://shop.test/ HTTP/1.1\r\n" + oddFields + oddBody
	conn := dialProxy(t, c, nil)
	in := bufio.NewReader(conn)
	fmt.Fprint(conn, proxied)
	if actual, expected := exitvaneField.ReplaceAllString(readThrough(in, "sum_1: 7\r\n\r\n"), ""), strings.Replace(oddResponse+oddBody, "no-cache", "changed", 1); actual != expected {
		t.Errorf("the client got %q, expected %q", actual, expected)
	}
	edit := strings.NewReplacer("http://shop.test", "", "zeta: 1\r\n", "", ": a\r", ": c\r", "x-repeated: b\r\n", "", "Last: z\r\n", "Last: z\r\nX-Added: yes\r\n")
	if actual := <-requests; actual != edit.Replace(proxied) {
		t.Errorf("the origin got %q, expected %q", actual, edit.Replace(proxied))
	}
	// The second connection begins with a request that is not for the proxy, so net/http serves it.
	for _, conn := range []net.Conn{conn, dialProxy(t, c, nil)} {
		in := bufio.NewReader(conn)
		for _, step := range [][2]string{
			{"/ HTTP/1.1\r\nHost: other.test", "other site"}, {"/ HTTP/1.1\r\nHost: localhost", "local page"},
			{"http://shop.test/%70rivate/a HTTP/1.1\r\nHost: shop.test", "denied"}, {"http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\napi_key: k", "hi"},
		} {
			fmt.Fprint(conn, "GET "+step[0]+"\r\n\r\n")
			response, err := http.ReadResponse(in, nil)
			if err != nil {
				t.Fatal(err)
			}
			isLocal := step[1] != "hi"
			if body, _ := io.ReadAll(response.Body); string(body) != step[1] || isLocal != (response.Header.Get("Date") != "") || isLocal != (response.ContentLength > 0) {
				t.Errorf("%q got %q with %v", step[0], body, response.Header)
			}
		}
		if actual := <-requests; !strings.Contains(strings.ToLower(actual), "api_key: k") {
			t.Errorf("the origin got %q", actual)
		}
	}
	fmt.Fprint(conn, "GET http://shop.test/%70rivate/100% HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	if actual := readThrough(in, "\r\n\r\n"); !strings.HasPrefix(actual, "HTTP/1.1 403") {
		t.Errorf("a lone %% got a path past a matcher: %q", actual)
	}
}

func TestHTTP2ClientsOfATLSListenerKeepOddHeaderNames(t *testing.T) {
	t.Parallel()
	exits, requests := startRecordingOrigin(t)
	c := harness.New(t)
	writeSelfSignedCertificate(t, c)
	c.Start("{\nauto_https disable_redirects\n}\n:{$PORT} {\nbind 127.0.0.1\ntls cert.pem key.pem\nexitvane {\n" + exits + "}\n}\n")
	client, err := (&http2.Transport{AllowHTTP: true}).NewClientConn(dialProxy(t, c, &tls.Config{ServerName: "example.com", InsecureSkipVerify: true, NextProtos: []string{"h2"}})) //nolint:staticcheck // Its replacement cannot take an open connection.
	if err != nil {
		t.Fatal(err)
	}
	request, _ := http.NewRequest(http.MethodGet, "http://shop.test/", nil)
	request.Header.Set("api_key", "k")
	response, err := client.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatal(response, err)
	}
	defer response.Body.Close()
	if actual := <-requests; !strings.Contains(strings.ToLower(actual), "api_key: k") {
		t.Errorf("the origin got %q", actual)
	}
}
