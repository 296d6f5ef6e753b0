package upstream

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	utls "github.com/refraction-networking/utls"
)

// renegotiationTimeout is the least time that an origin gets for each step of a second handshake.
const renegotiationTimeout = 5 * time.Second

var errInterleavedData = errors.New("application data arrived during a TLS renegotiation")

// prepareRenegotiation runs when a HelloRequest arrives, before uTLS reads it.
func (c *tlsConn) prepareRenegotiation() {
	hello := c.HandshakeState.Hello
	c.previousRandom, hello.Random = hello.Random, make([]byte, 32)
	_, _ = rand.Read(hello.Random)
	// RFC 5746, section 3.5: the second ClientHello has the extension, and not the signalling suite.
	hello.CipherSuites = slices.DeleteFunc(hello.CipherSuites, func(id uint16) bool { return id == utls.FAKE_TLS_EMPTY_RENEGOTIATION_INFO_SCSV })
	c.Extensions = slices.DeleteFunc(c.Extensions, func(e utls.TLSExtension) bool {
		_, isRenegotiationInfo := e.(*utls.RenegotiationInfoExtension)
		return isRenegotiationInfo
	})
	c.Extensions = slices.Insert(c.Extensions, 0, utls.TLSExtension(&utls.RenegotiationInfoExtension{Renegotiation: utls.RenegotiateFreelyAsClient}))
}

// Read also accepts a response from an origin that requests a renegotiation and does not wait for it. TLS 1.2
// allows that, but uTLS then fails permanently, so a second record layer with the same keys reads the rest.
// That fails with CBC suites, for which MakeConnWithCompleteHandshake gives a client an encrypter to read with.
func (c *tlsConn) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	if errors.Is(err, errInterleavedData) {
		c.reader = c.cloneRecordLayer()
		return c.reader.Read(p)
	}
	return n, err
}

func (c *tlsConn) cloneRecordLayer() io.Reader {
	state, dummyRecords := c.HandshakeState, new(bytes.Buffer)
	transport := &netx.SplitConn{Conn: &c.records, Reader: dummyRecords, Writer: dummyRecords}
	newLayer := func(isClient bool) *utls.Conn {
		return utls.MakeConnWithCompleteHandshake(transport, utls.VersionTLS12, state.ServerHello.CipherSuite,
			state.MasterSecret, c.previousRandom, state.ServerHello.Random, isClient)
	}
	// A new layer expects sequence number 1, which only reading records can advance.
	client, server, dummy := newLayer(true), newLayer(false), []byte{0}
	for range c.records.sequenceNumber - 1 {
		_, _ = server.Write(dummy)
		_, _ = client.Read(dummy)
	}
	transport.Reader, transport.Writer = &c.records, io.Discard
	return client
}

// recordConn lies beneath TLS and delivers one record at a time, so as to see a renegotiation before uTLS does.
type recordConn struct {
	net.Conn
	buffer *bufio.Reader
	// When the first handshake has ended, onHelloRequest is set if another may follow, and passThrough otherwise.
	onHelloRequest func()
	passThrough    bool

	// Only the reader uses these. sequenceNumber is that of the next record.
	remaining, sequenceNumber int
	renegotiating             bool
	readDeadline              time.Time
}

func (c *recordConn) Read(p []byte) (n int, err error) {
	if c.passThrough {
		if c.buffer != nil && c.buffer.Buffered() > 0 {
			return c.buffer.Read(p)
		}
		c.buffer = nil
		return c.Conn.Read(p)
	}
	// A handshake runs inside a read, and a deadline that was only meant to pause the read would break it permanently.
	if c.renegotiating && !c.readDeadline.IsZero() && time.Until(c.readDeadline) < renegotiationTimeout {
		_ = c.Conn.SetReadDeadline(time.Now().Add(renegotiationTimeout))
	}
	if c.remaining == 0 {
		err = c.beginRecord()
	}
	if err == nil {
		n, err = c.buffer.Read(p[:min(len(p), c.remaining)])
		c.remaining -= n
	}
	return n, err
}

func (c *recordConn) beginRecord() error {
	header, err := c.buffer.Peek(tlswire.HeaderSize)
	if err != nil {
		return err
	}
	switch recordType := header[0]; {
	case recordType == tlswire.RecordChangeCipherSpec:
		c.sequenceNumber = -1
	case c.sequenceNumber == 0 && c.renegotiating: // The origin's Finished.
		c.renegotiating = false
	case recordType == tlswire.RecordApplicationData && c.renegotiating:
		c.renegotiating = false
		return errInterleavedData
	case recordType == tlswire.RecordHandshake && c.onHelloRequest != nil && !c.renegotiating:
		c.renegotiating = true
		c.onHelloRequest()
	}
	c.remaining = tlswire.HeaderSize + tlswire.ParsePayloadSize(header)
	c.sequenceNumber++
	return nil
}

func (c *recordConn) SetReadDeadline(t time.Time) error {
	if !c.passThrough {
		c.readDeadline = t
	}
	return c.Conn.SetReadDeadline(t)
}
