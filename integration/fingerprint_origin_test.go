package integration_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/proxy/intercept"
)

// fingerprintOrigin records what a TLS server can observe of each request and its connection.
type fingerprintOrigin struct {
	leaves    *intercept.CertificateCache
	protocols []string

	mu sync.Mutex
	// observations holds one line for each property of the latest request, by method and path.
	observations map[string][]string
}

func newFingerprintOrigin(protocols ...string) *fingerprintOrigin {
	return &fingerprintOrigin{leaves: intercept.NewCertificateCache(mocknet.NewIssuer()), protocols: protocols, observations: map[string][]string{}}
}

func (o *fingerprintOrigin) recordRequest(request string, lines ...[]string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.observations[request] = slices.Concat(lines...)
}

func (o *fingerprintOrigin) takeObservations() map[string][]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	taken := o.observations
	o.observations = map[string][]string{}
	delete(taken, "GET /favicon.ico")
	return taken
}

func (o *fingerprintOrigin) serveConn(plain net.Conn, _ mocknet.Visit) {
	var helloLines []string
	conn := tls.Server(plain, &tls.Config{NextProtos: o.protocols, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		helloLines = []string{
			"JA4 " + computeJA4(hello), "cipher order " + joinHex(hello.CipherSuites), "groups " + joinHex(hello.SupportedCurves),
			"ALPN " + strings.Join(hello.SupportedProtos, ","), "extension order " + joinHex(hello.Extensions),
		}
		if joinHex(hello.CipherSuites[:1]) == "" { // Chromium begins with GREASE, and shuffles its extensions.
			helloLines = helloLines[:len(helloLines)-1]
		}
		return o.leaves.Get(hello.ServerName)
	}})
	if conn.Handshake() != nil {
		return
	}
	if conn.ConnectionState().NegotiatedProtocol == "h2" {
		o.serveHTTP2(conn, helloLines)
	} else {
		o.serveHTTP1(conn, helloLines)
	}
}

func (o *fingerprintOrigin) serveHTTP1(conn net.Conn, helloLines []string) {
	var raw bytes.Buffer
	for input := bufio.NewReader(io.TeeReader(conn, &raw)); ; raw.Reset() {
		r, err := http.ReadRequest(input)
		if err != nil {
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		o.recordRequest(r.Method+" "+r.RequestURI, helloLines, strings.Split(raw.String(), "\r\n"))
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nok")
	}
}

func (o *fingerprintOrigin) serveHTTP2(conn net.Conn, connectionLines []string) {
	_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = framer.WriteSettings()
	for inPreface := true; ; {
		frame, err := framer.ReadFrame()
		if err != nil {
			return
		}
		header := frame.Header()
		switch f := frame.(type) {
		case *http2.SettingsFrame:
			if !f.IsAck() {
				connectionLines = append(connectionLines, "SETTINGS")
				_ = f.ForeachSetting(func(s http2.Setting) error {
					connectionLines = append(connectionLines, s.String())
					return nil
				})
				_ = framer.WriteSettingsAck()
			}
		case *http2.WindowUpdateFrame:
			if inPreface {
				connectionLines = append(connectionLines, fmt.Sprint("WINDOW_UPDATE ", f.Increment))
			}
		case *http2.PriorityFrame:
			connectionLines = append(connectionLines, fmt.Sprint("PRIORITY ", f.StreamID, f.PriorityParam))
		case *http2.MetaHeadersFrame:
			inPreface = false
			lines := []string{fmt.Sprint("HEADERS ", f.StreamID, f.Flags, f.Priority)}
			for _, field := range f.Fields {
				lines = append(lines, field.String())
			}
			o.recordRequest(f.PseudoValue("method")+" "+f.PseudoValue("path"), connectionLines, lines)
		}
		if (header.Type == http2.FrameHeaders || header.Type == http2.FrameData) && header.Flags.Has(http2.FlagDataEndStream) {
			const status200 = 0x88 // HPACK's static entry.
			_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: header.StreamID, BlockFragment: []byte{status200}, EndHeaders: true})
			_ = framer.WriteData(header.StreamID, true, []byte("ok"))
		}
	}
}

// joinHex leaves out GREASE values.
func joinHex[T ~uint16](values []T) string {
	var words []string
	for _, value := range values {
		if value&0x0f0f != 0x0a0a {
			words = append(words, fmt.Sprintf("%04x", uint16(value)))
		}
	}
	return strings.Join(words, ",")
}

// computeJA4 is for a ClientHello that offers TLS 1.3 and names a host.
func computeJA4(hello *tls.ClientHelloInfo) string {
	const serverNameID, alpnID = 0, 16
	hash := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:12] }
	count := func(values []uint16) int { return strings.Count(joinHex(values), ",") + 1 }
	alpn := "00"
	if len(hello.SupportedProtos) > 0 {
		first := hello.SupportedProtos[0]
		alpn = first[:1] + first[len(first)-1:]
	}
	extensions := slices.DeleteFunc(slices.Sorted(slices.Values(hello.Extensions)), func(id uint16) bool { return id == serverNameID || id == alpnID })
	return fmt.Sprintf("t13d%02d%02d%s_%s_%s", count(hello.CipherSuites), count(hello.Extensions), alpn,
		hash(joinHex(slices.Sorted(slices.Values(hello.CipherSuites)))), hash(joinHex(extensions)+"_"+joinHex(hello.SignatureSchemes)))
}
