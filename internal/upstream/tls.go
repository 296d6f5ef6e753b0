package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"

	utls "github.com/refraction-networking/utls"

	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/outcome"
)

// defaultProfile is Go's own ClientHello, with the RSA key exchange that browsers still offer. Some origins have no other.
var defaultProfile = sync.OnceValue(func() *ClientProfile {
	config := &tls.Config{
		ServerName: "exitvane.invalid", NextProtos: []string{"h2", "http/1.1"},
		CurvePreferences: []tls.CurveID{tls.X25519MLKEM768, tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521},
		CipherSuites: []uint16{
			tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA,
		},
	}
	for _, suite := range tls.CipherSuites() {
		config.CipherSuites = append(config.CipherSuites, suite.ID)
	}
	var hello bytes.Buffer
	_ = tls.Client(&netx.SplitConn{Reader: new(bytes.Buffer), Writer: &hello}, config).Handshake() // It fails after the ClientHello.
	return ParseClientHello(hello.Bytes())
})

// dialTLS opens a tunnel along route and completes a TLS handshake with the origin. If the origin and uTLS
// cannot agree on the client's offer, it dials again with a fallback; nothing of a request has been sent by then.
func (d Dialer) dialTLS(ctx context.Context, route Route, offerH2 bool) (net.Conn, error) {
	mode := exactHello
	if route.Client == nil {
		mode = defaultHello
	}
	for {
		fallback := mode
		conn, err := d.connectExit(ctx, route.Exit, route.Target, func(ctx context.Context, conn net.Conn) (net.Conn, error) {
			tunnel, err := requestTunnel(ctx, conn, route.Exit, route.Target)
			if err != nil {
				return nil, err
			}
			secure := newTLSConn(tunnel, route, mode, offerH2)
			if err = secure.runHandshake(); err != nil {
				fallback = secure.selectFallback(err)
			}
			return secure, err
		})
		if fallback <= mode {
			return conn, err
		}
		mode = fallback
	}
}

// tlsConn is a TLS connection to an origin. No session is resumed: a ticket would show the origin that two exits are one client.
type tlsConn struct {
	*utls.UConn
	records   recordConn
	transport tlswire.Transport
	config    *utls.Config
	mode      helloMode
	// reader is UConn, unless application data has interrupted a renegotiation.
	reader io.Reader
	// previousRandom is the client random of the handshake before a renegotiation.
	previousRandom []byte
}

func newTLSConn(conn net.Conn, route Route, mode helloMode, offerH2 bool) *tlsConn {
	c := &tlsConn{mode: mode, transport: tlswire.Transport{Conn: conn}}
	c.records = recordConn{Conn: &c.transport, buffer: bufio.NewReader(&c.transport)}
	host, _, _ := net.SplitHostPort(route.Target)
	applyProfile := func(profile *ClientProfile, mode helloMode) error {
		c.config = &utls.Config{
			ServerName: cmp.Or(route.ServerName, host), RootCAs: route.Roots, InsecureSkipVerify: route.SkipVerify,
			DynamicRecordSizingDisabled: true, // Only Go begins with small records.
		}
		c.UConn = utls.UClient(&c.records, c.config, utls.HelloCustom)
		return profile.applyHello(c.UConn, mode, offerH2)
	}
	if mode == defaultHello || applyProfile(route.Client, mode) != nil {
		c.mode = defaultHello
		_ = applyProfile(defaultProfile(), exactHello) // An error would recur in the handshake.
	}
	c.config.MinVersion = utls.VersionTLS12
	return c
}

// runHandshake returns an *Error.
func (c *tlsConn) runHandshake() error {
	const step = "TLS with the origin"
	err := c.Handshake()
	if invalid, ok := errors.AsType[*utls.CertificateVerificationError](err); ok {
		return newError(outcome.FalseCertificate, step, invalid.Err)
	}
	if err != nil {
		return WrapIOError(step, err)
	}
	c.reader = c.UConn
	// HTTP/2 forbids renegotiation (RFC 9113, section 9.2.1).
	if state := c.ConnectionState(); state.Version < utls.VersionTLS13 && state.NegotiatedProtocol != "h2" {
		c.config.Renegotiation, c.records.onHelloRequest = utls.RenegotiateFreelyAsClient, c.prepareRenegotiation
	} else {
		c.config.Renegotiation, c.records.passThrough = utls.RenegotiateNever, true
		c.HandshakeState, c.Extensions = utls.PubClientHandshakeState{}, nil // Frees the key shares and the hello.
	}
	return nil
}

// selectFallback returns the mode that may succeed after the handshake has failed with err, or exactHello if there is none.
func (c *tlsConn) selectFallback(err error) helloMode {
	if c.mode == defaultHello || netx.IsTimeout(err) || AsError(err).Kind != outcome.Reset {
		return exactHello
	}
	selected := c.HandshakeState.ServerHello
	// With a CBC suite the origin may have selected encrypt-then-MAC, and may then close the connection without an alert.
	usesCBC := selected != nil && strings.Contains(utls.CipherSuiteName(selected.CipherSuite), "_CBC_")
	switch {
	case netx.IsClosedByPeer(err) && !usesCBC:
		return exactHello
	case selected == nil && isRemoteAlert(err):
		return defaultHello
	case selected == nil:
		return exactHello
	case usesCBC || !isSupportedSuite(selected.CipherSuite):
		return max(c.mode+1, supportedSuitesHello)
	}
	return c.mode + 1
}

// isRemoteAlert goes by the error's form, as the alert's type is not exported.
func isRemoteAlert(err error) bool {
	opErr, ok := errors.AsType[*net.OpError](err)
	return ok && opErr.Op == "remote error"
}

func (c *tlsConn) Write(p []byte) (int, error) { return c.transport.WriteBatch(c.UConn, p) }

func (c *tlsConn) NetConn() net.Conn { return c.transport.Conn }

// LoadRoots returns the system's roots with the certificates of PEM files added, or nil for no files.
func LoadRoots(files ...string) (*x509.CertPool, error) {
	if len(files) == 0 {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("trust: %w", err)
		}
		if !roots.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("trust: %s holds no certificate; expected PEM, beginning with -----BEGIN CERTIFICATE-----", file)
		}
	}
	return roots, nil
}
