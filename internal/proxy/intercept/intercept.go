// Package intercept terminates a client's TLS inside an inspected tunnel, with leaf certificates from a local CA.
package intercept

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

// CompleteHello reads conn until data, the client's first bytes, holds a whole ClientHello or cannot be one.
func CompleteHello(conn net.Conn, data []byte) []byte {
	for {
		if _, err := tlswire.ParseHello(data, tlswire.ClientHello); !errors.Is(err, tlswire.ErrIncomplete) {
			return data
		}
		more, err := netx.ReadAvailable(conn)
		if data = append(data, more...); err != nil {
			return data // The error recurs in the handshake.
		}
	}
}

// Conn is the server's side of TLS. It sends the records of one write with one system call.
type Conn struct {
	*tls.Conn
	transport tlswire.Transport
}

// NewConn prepares the handshake on conn. prefersHTTP1 decides for a client that offers both versions of HTTP.
func NewConn(conn net.Conn, prefersHTTP1 bool, getCertificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *Conn {
	config := &tls.Config{
		GetCertificate: getCertificate, NextProtos: []string{"h2", "http/1.1"}, DynamicRecordSizingDisabled: true,
		// A ticket could not be used, since each connection has its own keys.
		SessionTicketsDisabled: true,
	}
	if prefersHTTP1 {
		config.NextProtos = []string{"http/1.1", "h2"}
	}
	c := &Conn{transport: tlswire.Transport{Conn: conn}}
	c.Conn = tls.Server(&c.transport, config)
	return c
}

func (c *Conn) Write(p []byte) (int, error) { return c.transport.WriteBatch(c.Conn, p) }
