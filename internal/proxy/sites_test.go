package proxy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/need"
	"github.com/exitvane/exitvane/internal/proxy/attempt"
)

// addSiteAt makes example.com, for which httptest has a certificate, of a real server. Each of its responses takes delay longer.
func (fx *fixture) addSiteAt(addr string, delay time.Duration) {
	fx.AddRawSite("example.com", func(c net.Conn, _ mocknet.Visit) {
		exitConn, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer exitConn.Close()
		go func() {
			_, _ = io.Copy(c, exitConn)
			c.Close()
		}()
		buf := make([]byte, 32<<10)
		for n, err := c.Read(buf); err == nil; n, err = c.Read(buf) {
			time.Sleep(delay)
			_, _ = exitConn.Write(buf[:n])
		}
	})
}

func (fx *fixture) addTLSSite(origin *httptest.Server) {
	origin.Config.ErrorLog = log.New(io.Discard, "", 0)
	origin.StartTLS()
	fx.t.Cleanup(origin.Close)
	fx.config.Roots.AddCert(origin.Certificate())
	fx.addSiteAt(origin.Listener.Addr().String(), 0)
}

func TestOddlyFramedResponsesArriveFramedAnew(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("shop.test", respondWith("HTTP/1.1 200 OK\r\nno colon\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npage\r\n0\r\n\r\n"))
	fx.startProxy(fx.startSOCKSExit())
	if r := fx.getURL("http://shop.test/"); r.StatusCode != http.StatusOK || r.body != "page" {
		t.Errorf("got %d %q", r.StatusCode, r.body)
	}
}

func TestInspectionReachesASiteWithOnlyRSAKeyExchange(t *testing.T) {
	fx := newInspectingFixture(t)
	origin := httptest.NewUnstartedServer(echoBody)
	origin.TLS = &tls.Config{MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}}
	fx.addTLSSite(origin)
	fx.startProxy(fx.StartExits(1)...)
	fx.expectResponse(fx.sendRequest(http.MethodPost, "https://example.com/", "page"), http.StatusOK, "page")
}

func TestInspectionOutlastsASlowRenegotiation(t *testing.T) {
	fx := newInspectingFixture(t)
	keys := httptest.NewTLSServer(nil)
	keys.Close()
	fx.config.Roots.AddCert(keys.Certificate())
	key, err := x509.MarshalPKCS8PrivateKey(keys.TLS.Certificates[0].PrivateKey)
	fx.mustSucceed(err)
	file := filepath.Join(t.TempDir(), "site.pem")
	fx.mustSucceed(os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: keys.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))

	// Go's server cannot renegotiate. OpenSSL's does at the command "r", and sends any other input to its client.
	server := exec.CommandContext(t.Context(), need.FindProgram(t, "openssl"), "s_server", "-msg", "-tls1_2", "-cert", file, "-accept", "127.0.0.1:0")
	out, err := server.StdoutPipe()
	fx.mustSucceed(err)
	in, err := server.StdinPipe()
	fx.mustSucceed(err)
	fx.mustSucceed(server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	lines := bufio.NewScanner(out)
	await := func(pattern string) string {
		for maxSize := regexp.MustCompile(pattern); lines.Scan() && !maxSize.MatchString(lines.Text()); {
			continue
		}
		return lines.Text()
	}
	fx.addSiteAt(strings.TrimPrefix(await("^ACCEPT "), "ACCEPT "), inlineTimeout*2/3)
	go func() {
		await("^GET /")
		_, _ = io.WriteString(in, "r\n")
		await("^>>>.*Finished")
		_, _ = io.WriteString(in, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage")
	}()
	fx.startProxy(fx.StartExits(1)...)
	fx.expectResponse(fx.getURL("https://example.com/"), http.StatusOK, "page")
}

// refuseStreams speaks just enough HTTP/2 to reset each request with code.
func refuseStreams(code http2.ErrCode) func(*http.Server, *tls.Conn, http.Handler) {
	return func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings()
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if frame.Header().Type == http2.FrameHeaders {
				_ = framer.WriteRSTStream(frame.Header().StreamID, code)
			}
		}
	}
}

func newRefusingSite(code http2.ErrCode) *httptest.Server {
	origin := httptest.NewUnstartedServer(echoBody)
	origin.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	origin.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": refuseStreams(code)}
	return origin
}

func TestASiteThatRequiresHTTP1GetsItFromThenOn(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.addTLSSite(newRefusingSite(http2.ErrCodeHTTP11Required))
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	fx.expectResponse(fx.sendRequest(http.MethodPost, "https://example.com/", "order"), http.StatusOK, "order")
	fx.expectResponse(fx.sendRequest(http.MethodPost, "https://example.com/", "next", "Exitvane-Session", "other"), http.StatusOK, "next")
	if fx.expectNoFailures(); x.AcceptedCount() != 3 {
		t.Errorf("%d connections; expected one for HTTP/2, and one for each owner", x.AcceptedCount())
	}
}

func TestASiteThatRefusesEveryStreamIsNotRedialledForEver(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.addTLSSite(newRefusingSite(http2.ErrCodeRefusedStream))
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	fx.expectResponse(fx.sendRequest(http.MethodPost, "https://example.com/", "order"), http.StatusBadGateway, "was not sent")
	if x.AcceptedCount() != 1+attempt.MaxRedials {
		t.Errorf("%d connections", x.AcceptedCount())
	}
}

func TestAnEarlyResponseReachesAClientThatSendsAllBeforeItReads(t *testing.T) {
	const size = 20 << 20
	for _, scheme := range []string{"http", "https"} {
		fx := newFixture(t)
		fx.config.Issuer, fx.config.Inspects = mocknet.NewIssuer(), func(string) bool { return true }
		fx.AddSite("shop.test", mocknet.Status(http.StatusUnauthorized))
		fx.startProxy(fx.startSOCKSExit())
		var conn net.Conn = fx.dialProxy("")
		if scheme == "https" {
			w, _ := fx.openTunnel("shop.test:443")
			conn = fx.startTLS(w, "shop.test")
		}
		request := fmt.Sprintf("POST %s://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nContent-Length: %d\r\n\r\n", scheme, size)
		fx.expectResponse(fx.roundTrip(conn, request+strings.Repeat("b", size)), http.StatusUnauthorized, "")
	}
}

func TestAnEarlyResponseDoesNotResetAnHTTP2ClientsUpload(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("shop.test", respondWith("HTTP/1.1 401 No\r\nContent-Length: 2\r\n\r\nno"))
	fx.startProxy(fx.startSOCKSExit())
	w := fx.dialProxy(http2.ClientPreface)
	var head bytes.Buffer
	fields := hpack.NewEncoder(&head)
	for name, value := range map[string]string{":method": "POST", ":scheme": "http", ":authority": "shop.test", ":path": "/"} {
		fx.mustSucceed(fields.WriteField(hpack.HeaderField{Name: name, Value: value}))
	}
	framer := http2.NewFramer(w, w)
	fx.mustSucceed(framer.WriteSettings())
	fx.mustSucceed(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: head.Bytes(), EndHeaders: true}))
	for responded := false; ; {
		frame, err := framer.ReadFrame()
		fx.mustSucceed(err)
		data, isData := frame.(*http2.DataFrame)
		switch {
		case frame.Header().Type == http2.FrameRSTStream, isData && data.StreamEnded() && !responded:
			t.Fatalf("the stream was ended under the upload, by %v", frame)
		case isData && data.StreamEnded():
			return
		case isData:
			responded = true
			fx.mustSucceed(framer.WriteData(1, true, []byte("the body")))
		}
	}
}

func TestAnHTTP2ResponseOfHeadersAloneStaysSo(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("rpc.test", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", "5")
		w.Header()["Content-Length"] = nil
	}))
	fx.startProxy(fx.StartExits(1)...)
	client := fx.newClient("")
	for range 40 {
		// Go's client knows a length that no header gives only when the stream has ended with the head.
		r := fx.doRequest(client, http.MethodPost, "https://rpc.test/", strings.NewReader("call"), "Te", "trailers")
		if r.ProtoMajor != 2 || r.ContentLength != 0 || r.Header["Content-Length"] != nil || r.Header.Get("Grpc-Status") != "5" {
			t.Fatalf("got %s with length %d and %v", r.Proto, r.ContentLength, r.Header)
		}
	}
}

func TestRequestsAtOnceShareAnHTTP2ConnectionAndOutliveOneThatIsCancelled(t *testing.T) {
	const requests = 20
	fx := newInspectingFixture(t)
	fx.policy.MaxConcurrent = 2 * requests
	var arrived atomic.Int32
	proceed := make(chan struct{})
	fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		arrived.Add(1)
		<-proceed
		fmt.Fprint(w, r.URL.Path, strings.Repeat(".", 100_000))
	}))
	x := fx.StartExit(mocknet.ExitConfig{Latency: 50 * time.Millisecond})
	fx.startProxy(x)
	var clients sync.WaitGroup
	for i := range requests {
		path := fmt.Sprintf("/%d.", i)
		clients.Go(func() {
			if r := fx.sendRequest(http.MethodPost, "https://shop.test"+path, ""); !strings.HasPrefix(r.body, path) {
				t.Errorf("%s got %d %.50q", path, r.StatusCode, r.body)
			}
		})
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://shop.test/", nil)
	fx.mustSucceed(err)
	clients.Go(func() { _, _ = fx.newClient("").Do(cancelled) })
	fx.waitUntil("all have arrived", func() bool { return arrived.Load() == requests+1 })
	cancel()
	fx.waitUntil("one has left", func() bool { return fx.countActive() == requests })
	close(proceed)
	clients.Wait()
	if fx.expectNoFailures(); x.AcceptedCount() != 1 {
		t.Errorf("%d connections", x.AcceptedCount())
	}
}
