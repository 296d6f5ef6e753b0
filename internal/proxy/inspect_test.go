package proxy

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

func newInspectingFixture(t *testing.T) *fixture {
	fx := newParallelFixture(t)
	fx.config.Issuer, fx.config.Inspects = mocknet.NewIssuer(), func(string) bool { return true }
	return fx
}

// startTLS speaks TLS in a tunnel, trusting only the CA that the proxy serves.
func (fx *fixture) startTLS(tunnel net.Conn, host string) *tls.Conn {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(fx.getURL("http://exitvane.internal/ca.pem").body))
	conn := tls.Client(tunnel, &tls.Config{ServerName: host, RootCAs: roots})
	fx.mustSucceed(conn.Handshake())
	return conn
}

func (fx *fixture) roundTrip(conn net.Conn, request string) fullResponse {
	fx.t.Helper()
	_, err := io.WriteString(conn, request)
	fx.mustSucceed(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	fx.mustSucceed(err)
	return fx.readFullResponse(response)
}

func TestInspectedRequestsAreRoutedAndRetriedOneByOne(t *testing.T) {
	for _, major := range []int{1, 2} {
		t.Run([]string{1: "HTTP1", 2: "HTTP2"}[major], func(t *testing.T) {
			fx := newInspectingFixture(t)
			shop := fx.AddSite("shop.test", nil)
			shop.BanIf(mocknet.Challenge, matchFirstExit())
			fx.startProxy(fx.StartExits(3)...)
			client := fx.newClient("")
			transport := client.Transport.(*http.Transport)
			transport.Protocols = new(http.Protocols)
			transport.Protocols.SetHTTP1(major == 1)
			transport.Protocols.SetHTTP2(major == 2)
			seen := map[string]bool{}
			for i := 0; len(seen) < 2 && i < 1000; i++ {
				r := fx.doRequest(client, http.MethodGet, "https://shop.test/", nil)
				if seen[r.body] = true; r.ProtoMajor != major || net.ParseIP(r.body) == nil {
					t.Fatalf("got %s %q", r.Proto, r.body)
				}
			}
			if len(seen) < 2 || fx.shared.TunnelCount() != 1 || shop.Visits()[0].Proto != []string{1: "HTTP/1.1", 2: "HTTP/2.0"}[major] {
				t.Errorf("addresses %v in %d tunnels; the site saw %s", seen, fx.shared.TunnelCount(), shop.Visits()[0].Proto)
			}
		})
	}
}

func TestInspectionReachesAnOriginWithoutHTTP2(t *testing.T) {
	fx := newInspectingFixture(t)
	origin := httptest.NewTLSServer(echoBody)
	defer origin.Close()
	fx.config.Roots.AddCert(origin.Certificate())
	// The test server's certificate is for example.com.
	fx.AddRawSite("example.com", func(c net.Conn, _ mocknet.Visit) {
		exitConn, err := net.Dial("tcp", origin.Listener.Addr().String())
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(c, exitConn) }()
		_, _ = io.Copy(exitConn, c)
		exitConn.Close()
	})
	fx.startProxy(fx.StartExits(1)...)
	body := strings.Repeat("b", 200_000)
	fx.expectResponse(fx.sendRequest(http.MethodPost, "https://example.com/", body), http.StatusOK, body)
}

func TestInspectedBodiesStreamOverHTTP2(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		for lines := bufio.NewScanner(r.Body); lines.Scan(); http.NewResponseController(w).Flush() {
			_, _ = w.Write(lines.Bytes())
		}
		w.Header().Set(http.TrailerPrefix+"Sum", "7")
	}))
	fx.startProxy(fx.StartExits(1)...)
	body, talk := io.Pipe()
	go func() { _, _ = io.WriteString(talk, "one\n") }()
	response, err := fx.newClient("").Post("https://shop.test/", "text/plain", body)
	fx.mustSucceed(err)
	fx.expectInput(response.Body, "one")
	_, _ = io.WriteString(talk, "two\n")
	fx.expectInput(response.Body, "two")
	talk.Close()
	if r := fx.readFullResponse(response); r.Trailer.Get("Sum") != "7" {
		t.Errorf("trailer %v", r.Trailer)
	}
}

func TestInspectedWebSocket(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("chat.test", upgradingEcho)
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("chat.test:443")
	conn := fx.startTLS(w, "chat.test")
	_, _ = io.WriteString(conn, "GET /ws HTTP/1.1\r\nHost: chat.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	in := bufio.NewReader(conn)
	if response, err := http.ReadResponse(in, nil); err != nil || response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatal(response, err)
	}
	_, _ = io.WriteString(conn, "ping")
	fx.expectInput(in, "welcomeping")
	conn.Close()
	fx.waitUntilReleased()
}

func TestInspectionInsideAnHTTP2Stream(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(1)...)
	stream := fx.connectStream("shop.test:443")
	fx.expectResponse(fx.roundTrip(fx.startTLS(stream, "shop.test"), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"), http.StatusOK, "Welcome")
	stream.Close()
	fx.waitUntilReleased()
}

func TestInnerRequestsInheritTheSessionAndShareNoConnectionWithAnother(t *testing.T) {
	fx := newInspectingFixture(t)
	shop := fx.AddSite("shop.test", nil)
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	client := fx.newClient("session-outer")
	for range 2 {
		fx.doRequest(client, http.MethodGet, "https://shop.test/", nil)
		fx.doRequest(client, http.MethodGet, "https://shop.test/", nil, "Exitvane-Session", "inner")
	}
	for _, name := range []string{"outer", "inner"} {
		if view, err := fx.engine.Session(api.SessionKey{Name: name}); err != nil || view.Requests != 2 {
			t.Errorf("session %s: %+v, %v", name, view, err)
		}
	}
	if x.AcceptedCount() != 2 || shop.Visits()[1].Header.Get("Exitvane-Session") != "" {
		t.Errorf("%d connections; the site saw %v", x.AcceptedCount(), shop.Visits()[1].Header)
	}
}

func TestInnerHostCannotLeadAwayFromThePermittedTarget(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	other := fx.AddSite("other.test", nil)
	fx.startProxy(fx.StartExits(1)...)
	for _, port := range []string{"443", "80"} {
		w, _ := fx.openTunnel("shop.test:" + port)
		var conn net.Conn = w
		if port == "443" {
			conn = fx.startTLS(w, "shop.test")
		}
		fx.expectResponse(fx.roundTrip(conn, "GET http://other.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n"), http.StatusOK, "Welcome to shop.test")
	}
	if len(other.Visits()) > 0 {
		t.Error("the other site was reached")
	}
}

func TestFalseCertificateNeverGetsTheRequest(t *testing.T) {
	fx := newInspectingFixture(t)
	shop := fx.AddSite("*.shop.test", nil)
	exits := fx.StartExits(2)
	exits[0].SetFault(mocknet.FalseCertificate)
	fx.startProxy(exits...)
	fx.repeatUntilFailure(func(host string) {
		fx.expectResponse(fx.sendRequest(http.MethodPost, "https://"+host+"/", "secret"), http.StatusOK, exits[1].Egress.String())
	})
	fx.waitUntil("the exit is named", func() bool {
		view, _ := fx.engine.Exit(exits[0].ID())
		return view.State == api.ExitStateEjected && strings.Contains(view.Reason, "certificate")
	})
	for _, v := range shop.Visits() {
		if v.Exit == exits[0] {
			t.Errorf("it saw %+v", v)
		}
	}
}

func TestUntrustedOriginIsA502ThatNamesTheCertificate(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.config.Roots = x509.NewCertPool()
	fx.AddSite("shop.test", nil)
	fx.startProxy(fx.StartExits(2)...)
	fx.expectResponse(fx.getURL("https://shop.test/"), http.StatusBadGateway, "certificate")
}

func TestDistrustingClientCausesOneLogLineAndNoFailure(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", nil)
	fx.startProxy(fx.StartExits(1)...)
	for range 3 {
		w, _ := fx.openTunnel("shop.test:443")
		if _, err := fx.getInside(w, "shop.test"); err == nil {
			t.Fatal("the handshake worked")
		}
	}
	fx.waitUntilReleased()
	if fx.logs.Len() != 1 || fx.logs.FilterMessageSnippet("trust").Len() != 1 {
		t.Errorf("logged %v", fx.logs.All())
	}
	fx.expectNoFailures()
}

func TestOnlyChosenOriginsAreInspected(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.config.Inspects = access.Pattern("*.shop.test").Match
	fx.AddSite("www.shop.test", nil)
	fx.AddSite("bank.test", nil)
	fx.startProxy(fx.StartExits(1)...)
	for host, inspected := range map[string]bool{"www.shop.test": true, "bank.test": false} {
		if r := fx.getURL("https://" + host + "/"); (r.Header.Get("Exitvane-Exit") != "") != inspected {
			t.Errorf("%s: %v", host, r.Header)
		}
	}
}

func TestOtherProtocolsPassThroughInspection(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.AddRawSite("mail.test", func(c net.Conn, v mocknet.Visit) {
		_, _ = io.WriteString(c, "220 ready")
		mocknet.EchoBytes(c, v)
	})
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("echo.test:443")
	w.writeString("SSH-2.0-x\r\n")
	w.expectInput("SSH-2.0-x\r\n")
	w, _ = fx.openTunnel("mail.test:25")
	w.expectInput("220 ready")
	w.writeString("HELO")
	w.expectInput("HELO")
}

func TestLateHelloIsInspectedAndCountsAsOneRequest(t *testing.T) {
	const requestCount = 10
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	var tunnels []net.Conn
	for range requestCount {
		w, _ := fx.openTunnel("shop.test:8443")
		tunnels = append(tunnels, w)
	}
	fx.waitUntil("the proxy waits for the server's greetings", func() bool { return len(x.ReceivedRequests()) == requestCount })
	for _, w := range tunnels {
		fx.expectResponse(fx.roundTrip(fx.startTLS(w, "shop.test"), "GET / HTTP/1.1\r\nHost: shop.test\r\n\r\n"), http.StatusOK, "Welcome")
		w.Close()
	}
	fx.waitUntil("the tunnels are closed", func() bool { return fx.shared.TunnelCount() == 0 })
	view, err := fx.engine.Origin("shop.test")
	if fx.expectNoFailures(); err != nil || view.LastHour.Attempts != requestCount || view.LastHour.Delivered != requestCount {
		t.Errorf("counts %+v, error %v", view.LastHour, err)
	}
	for _, usage := range fx.engine.ReportUsage(usage.ByPool, usage.Filter{}) {
		if usage.Requests != requestCount || usage.Delivered != requestCount {
			t.Errorf("usage %+v", usage)
		}
	}
}

func TestReloadThatDeniesItsTargetClosesAnInspectedWebSocket(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("chat.test", upgradingEcho)
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("chat.test:443")
	conn := fx.startTLS(w, "chat.test")
	_, _ = io.WriteString(conn, "GET /ws HTTP/1.1\r\nHost: chat.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	in := bufio.NewReader(conn)
	_, err := http.ReadResponse(in, nil)
	fx.mustSucceed(err)
	fx.expectInput(in, "welcome")
	reloadWithPorts := func(ports ...int) {
		fx.config.Access.Ports = ports
		successor, err := New(fx.shared, fx.config)
		fx.mustSucceed(err)
		fx.shared.Install([]*Proxy{successor})
	}
	reloadWithPorts(443)
	_, _ = io.WriteString(conn, "ping")
	fx.expectInput(in, "ping")
	reloadWithPorts(80)
	w.readUntilClose()
}
