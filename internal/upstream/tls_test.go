package upstream

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	utls "github.com/refraction-networking/utls"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/mocknet/need"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/outcome"
)

func checkNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// buildHelloRecords returns the ClientHello of one of uTLS's presets, in records of at most recordSize bytes.
func buildHelloRecords(t testing.TB, id utls.ClientHelloID, recordSize int) (records []byte) {
	conn := utls.UClient(nil, &utls.Config{ServerName: "example.com"}, id)
	checkNoError(t, conn.BuildHandshakeState())
	message, err := conn.HandshakeState.Hello.Marshal()
	checkNoError(t, err)
	for payload := range slices.Chunk(message, recordSize) {
		records = append(append(records, tlswire.RecordHandshake, 3, 1, byte(len(payload)>>8), byte(len(payload))), payload...)
	}
	return records
}

func buildProfile(t testing.TB, id utls.ClientHelloID) *ClientProfile {
	profile := mustParseClientHello(t, buildHelloRecords(t, id, 200))
	return profile
}

func mustParseClientHello(t testing.TB, data []byte) *ClientProfile {
	t.Helper()
	profile := ParseClientHello(data[:min(len(data), tlswire.MaxHelloSize)])
	if profile == nil {
		t.Fatalf("%.100x is not a ClientHello", data)
	}
	return profile
}

// recordOpenSSLProfile returns the ClientHello of openssl s_client.
func recordOpenSSLProfile(t *testing.T) *ClientProfile {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	checkNoError(t, err)
	defer listener.Close()
	client := exec.Command(need.FindProgram(t, "openssl"), "s_client", "-servername", "example.com", "-connect", listener.Addr().String())
	checkNoError(t, client.Start())
	defer client.Wait() //nolint:errcheck // its handshake fails
	conn, err := listener.Accept()
	checkNoError(t, err)
	defer conn.Close()
	for data, buf := []byte(nil), make([]byte, 4096); ; {
		n, err := conn.Read(buf)
		checkNoError(t, err)
		data = append(data, buf[:n]...)
		if profile := ParseClientHello(data); profile != nil {
			return profile
		}
	}
}

// tlsOrigin is a real TLS server that a mock exit reaches as example.com.
type tlsOrigin struct {
	route Route
	mu    sync.Mutex
	// received holds the bytes that each connection sent.
	received []*bytes.Buffer
}

// testCertificate is valid for example.com.
var testCertificate = sync.OnceValue(func() tls.Certificate {
	server := httptest.NewTLSServer(nil)
	server.Close()
	return server.TLS.Certificates[0]
})

func newTLSOrigin(t *testing.T, addr string) *tlsOrigin {
	world, o := mocknettest.New(t), new(tlsOrigin)
	world.AddRawSite("example.com", func(client net.Conn, _ mocknet.Visit) {
		server, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		received := new(bytes.Buffer)
		o.mu.Lock()
		o.received = append(o.received, received)
		o.mu.Unlock()
		go func() {
			defer server.Close()
			buf := make([]byte, 4096)
			for n, err := client.Read(buf); err == nil; n, err = client.Read(buf) {
				o.mu.Lock()
				received.Write(buf[:n])
				o.mu.Unlock()
				_, _ = server.Write(buf[:n])
			}
		}()
		_, _ = io.Copy(client, server)
	})
	o.route = Route{Exit: new(world.StartExit(mocknet.ExitConfig{}).Spec()), Target: "example.com:443", TLS: true, Roots: x509.NewCertPool()}
	leaf, err := x509.ParseCertificate(testCertificate().Certificate[0])
	checkNoError(t, err)
	o.route.Roots.AddCert(leaf)
	return o
}

func startGoOrigin(t *testing.T, config *tls.Config) *tlsOrigin {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.TLS = config
	server.StartTLS()
	t.Cleanup(server.Close)
	return newTLSOrigin(t, server.Listener.Addr().String())
}

// openSSLOrigin is an openssl s_server with its standard input and output.
type openSSLOrigin struct {
	*tlsOrigin
	input  io.Writer
	output *bufio.Scanner
}

// waitForLine returns the next line of output that matches pattern, or "" at its end.
func (o *openSSLOrigin) waitForLine(pattern string) string {
	for expected := regexp.MustCompile(pattern); o.output.Scan() && !expected.MatchString(o.output.Text()); {
		continue
	}
	return o.output.Text()
}

func startOpenSSLOrigin(t *testing.T, options ...string) *openSSLOrigin {
	key, err := x509.MarshalPKCS8PrivateKey(testCertificate().PrivateKey)
	checkNoError(t, err)
	file := filepath.Join(t.TempDir(), "origin.pem")
	checkNoError(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testCertificate().Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	server := exec.CommandContext(t.Context(), need.FindProgram(t, "openssl"), append([]string{"s_server", "-cert", file, "-accept", "127.0.0.1:0"}, options...)...)
	output, err := server.StdoutPipe()
	checkNoError(t, err)
	input, err := server.StdinPipe()
	checkNoError(t, err)
	checkNoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	o := &openSSLOrigin{input: input, output: bufio.NewScanner(output)}
	o.tlsOrigin = newTLSOrigin(t, strings.TrimPrefix(o.waitForLine("^ACCEPT "), "ACCEPT "))
	return o
}

// fetchPath expects a complete 200 response, and returns the ClientHello of each connection that it took.
func (o *tlsOrigin) fetchPath(t *testing.T, client *ClientProfile, path string) (hellos []*ClientProfile) {
	t.Helper()
	o.route.Client = client
	conn, err := Dialer{}.dialTLS(t.Context(), o.route, true)
	checkNoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: example.com\r\n\r\n")
	checkNoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	checkNoError(t, err)
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("status %d, body error %v", response.StatusCode, err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, received := range o.received {
		hello := mustParseClientHello(t, received.Bytes())
		hellos = append(hellos, hello)
	}
	o.received = nil
	return hellos
}

func TestOriginReceivesTheClientsParametersWithFreshKeys(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		origin := startGoOrigin(t, &tls.Config{MaxVersion: version})
		for _, id := range []utls.ClientHelloID{utls.HelloChrome_133, utls.HelloFirefox_120, utls.HelloSafari_16_0, utls.HelloGolang} {
			client := buildProfile(t, id)
			hellos := origin.fetchPath(t, client, "/")
			if len(hellos) != 1 || hellos[0].fingerprint != client.fingerprint || len(hellos[0].hello) != len(client.hello) {
				t.Fatalf("%s: the origin received %d hellos, the first\n%x\nexpected the parameters of\n%x", id.Str(), len(hellos), hellos[0].hello, client.hello)
			}
			sent, received := utls.UnmarshalClientHello(client.hello[tlswire.HeaderSize:]), utls.UnmarshalClientHello(hellos[0].hello[tlswire.HeaderSize:])
			last := len(sent.KeyShares) - 1
			if bytes.Equal(sent.Random, received.Random) || bytes.Equal(sent.SessionId, received.SessionId) || bytes.Equal(sent.KeyShares[last].Data, received.KeyShares[last].Data) {
				t.Errorf("%s: the client's random, session id or key share was copied", id.Str())
			}
		}
	}
}

func TestFingerprintIgnoresExtensionOrderAndGREASE(t *testing.T) {
	first, second, other := buildProfile(t, utls.HelloChrome_133), buildProfile(t, utls.HelloChrome_133), buildProfile(t, utls.HelloFirefox_120)
	if (Route{TLS: true, Client: first, Exit: new(exit.Exit)}).toPoolKey().fingerprint != second.fingerprint || first.fingerprint == other.fingerprint {
		t.Errorf("fingerprints %x, %x and %x", first.fingerprint, second.fingerprint, other.fingerprint)
	}
}

func TestSessionTicketIsNotForwarded(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		origin := startGoOrigin(t, &tls.Config{MaxVersion: version})
		config := &tls.Config{ServerName: "example.com", RootCAs: origin.route.Roots, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		for range 2 {
			tunnel, err := Dialer{}.OpenTunnel(t.Context(), origin.route.Exit, origin.route.Target)
			checkNoError(t, err)
			conn := tls.Client(tunnel, config)
			_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
			_, _ = io.ReadAll(conn)
			conn.Close()
		}
		resuming := origin.fetchPath(t, nil, "/")[1]
		hasTicket := func(p *ClientProfile) bool {
			hello := utls.UnmarshalClientHello(p.hello[tlswire.HeaderSize:])
			return len(hello.PskIdentities)+len(hello.SessionTicket) > 0
		}
		if forwarded := origin.fetchPath(t, resuming, "/")[0]; !hasTicket(resuming) || hasTicket(forwarded) {
			t.Errorf("version %x: the client sent a ticket: %t; the origin received one: %t", version, hasTicket(resuming), hasTicket(forwarded))
		}
	}
}

func TestHandshakeFallsBackWhenTheOriginSelectsWhatIsUnsupported(t *testing.T) {
	openssl, firefox := recordOpenSSLProfile(t), buildProfile(t, utls.HelloFirefox_120)
	for name, c := range map[string]struct {
		client        *ClientProfile
		options       string
		expectedDials int
	}{
		"HelloRetryRequest":  {openssl, "-groups P-384", 1},
		"encrypt-then-MAC":   {openssl, "-tls1_2 -cipher ECDHE-RSA-AES128-SHA", 2},
		"CBC-SHA384":         {openssl, "-tls1_2 -serverpref -cipher ECDHE-RSA-AES256-SHA384:ECDHE-RSA-AES128-SHA", 2},
		"second key share":   {firefox, "-groups P-256", 2},
		"no suite in common": {buildProfile(t, utls.HelloGolang), "-tls1_2 -cipher AES128-GCM-SHA256", 2},
	} {
		t.Run(name, func(t *testing.T) {
			if hellos := startOpenSSLOrigin(t, strings.Fields("-www "+c.options)...).fetchPath(t, c.client, "/"); len(hellos) != c.expectedDials {
				t.Errorf("%d dials, expected %d", len(hellos), c.expectedDials)
			}
		})
	}
}

func TestHandshakeFallsBackWhenTheOriginRequestsAnUnsupportedGroup(t *testing.T) {
	config := &tls.Config{ServerName: "example.com", CurvePreferences: []tls.CurveID{tls.X25519, tls.SecP384r1MLKEM1024}}
	var hello bytes.Buffer
	_ = tls.Client(&netx.SplitConn{Reader: new(bytes.Buffer), Writer: &hello}, config).Handshake()
	client := mustParseClientHello(t, hello.Bytes())
	if hellos := startGoOrigin(t, config).fetchPath(t, client, "/"); len(hellos) != 2 || hellos[0].fingerprint != client.fingerprint {
		t.Errorf("%d dials, expected the client's offer and then one without that group", len(hellos))
	}
}

func TestRenegotiationSucceedsRepeatedly(t *testing.T) {
	for _, client := range []*ClientProfile{nil, recordOpenSSLProfile(t), buildProfile(t, utls.HelloChrome_133)} {
		// s_server renegotiates at the command "r", and sends any other input to its client.
		origin := startOpenSSLOrigin(t, "-msg", "-tls1_2")
		go func() {
			origin.waitForLine("^GET /")
			for range 2 {
				_, _ = io.WriteString(origin.input, "r\n")
				origin.waitForLine("^>>>.*Finished")
			}
			_, _ = io.WriteString(origin.input, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage")
		}()
		origin.fetchPath(t, client, "/")
	}
}

func TestResponseThatInterruptsARenegotiationIsReceived(t *testing.T) {
	origin := startOpenSSLOrigin(t, "-www", "-tls1_2")
	for _, client := range []*ClientProfile{nil, recordOpenSSLProfile(t), buildProfile(t, utls.HelloChrome_133)} {
		origin.fetchPath(t, client, "/reneg")
	}
}

func TestFalseCertificateIsDetectedWithAClientProfile(t *testing.T) {
	world := mocknettest.New(t)
	world.AddSite("example.com", nil)
	x := world.StartExit(mocknet.ExitConfig{})
	route := Route{Exit: new(x.Spec()), Target: "example.com:443", TLS: true, Roots: world.Roots(), Client: buildProfile(t, utls.HelloChrome_133)}
	conn, err := Dial(t.Context(), route, time.Time{})
	checkNoError(t, err)
	if conn.Close(); conn.h2 == nil {
		t.Error("HTTP/2 was not negotiated")
	}
	x.SetFault(mocknet.FalseCertificate)
	if _, err := Dial(t.Context(), route, time.Time{}); err == nil || AsError(err).Kind != outcome.FalseCertificate || x.AcceptedCount() != 2 {
		t.Errorf("error %v after %d connections", err, x.AcceptedCount())
	}
}

func FuzzParseClientHello(f *testing.F) {
	for _, id := range []utls.ClientHelloID{utls.HelloChrome_120, utls.HelloFirefox_120, utls.HelloSafari_16_0} {
		f.Add(buildHelloRecords(f, id, 1<<14))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		profile := ParseClientHello(data)
		if profile == nil {
			return
		}
		for mode := range defaultHello {
			conn := newTLSConn(nil, Route{Target: "example.com:443", Client: profile}, mode, true)
			if hello := conn.HandshakeState.Hello; len(hello.PskIdentities)+len(hello.SessionTicket) > 0 {
				t.Error("a ticket was forwarded")
			}
		}
	})
}
