package tunnel

import (
	"bytes"
	"errors"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

// tlsHandshake follows TLS up to the client's Finished, to learn how to interpret the record sizes after it.
type tlsHandshake struct {
	// partialHello holds each side's first bytes until its hello is complete.
	partialHello [2][]byte
	parsed       [2]bool
	// client and server are from the two hellos.
	client, server tlswire.Features
	unreadable     bool

	changedCipher, done bool
	// overhead is how many bytes encryption adds to a record.
	overhead int
}

func (h *tlsHandshake) parseHello(d direction, data []byte) {
	if h.parsed[d] {
		return
	}
	messageType, features := uint8(tlswire.ClientHello), &h.client
	if d == toClient {
		messageType, features = tlswire.ServerHello, &h.server
	}
	if h.partialHello[d] != nil {
		data = append(h.partialHello[d], data...)
	}
	hello, err := tlswire.ParseHello(data[:min(len(data), tlswire.MaxHelloSize)], messageType)
	if errors.Is(err, tlswire.ErrIncomplete) && len(data) < tlswire.MaxHelloSize {
		h.partialHello[d] = bytes.Clone(data)
		return
	}
	*features, h.parsed[d], h.partialHello[d] = hello.Features, true, nil
	// With early data, the Finished cannot be identified.
	h.unreadable = h.unreadable || err != nil || hello.EarlyData
}

// addClientRecord takes the client's records until done.
func (h *tlsHandshake) addClientRecord(kind byte, payloadSize int) {
	const (
		// TLS 1.3 adds a tag and the content type.
		overhead13 = 16 + 1
		// Before TLS 1.3 the overhead depends on the cipher, but a Finished always has this size.
		finishedSize = 16
	)
	switch {
	case h.server.TLS13:
		h.done, h.overhead = kind == tlswire.RecordApplicationData, overhead13
	case kind == tlswire.RecordChangeCipherSpec:
		h.changedCipher = true
	case kind == tlswire.RecordHandshake && h.changedCipher:
		h.done, h.overhead = true, payloadSize-finishedSize
	}
}

// mayBeHTTP is false once the hellos have ruled HTTP out.
func (h *tlsHandshake) mayBeHTTP() bool {
	namesOther := func(h tlswire.Features) bool { return h.HasALPN && !h.HTTP1 && !h.HTTP2 }
	return !h.unreadable && !namesOther(h.client) && !namesOther(h.server)
}

// mayBeHTTP2 is certain before TLS 1.3, which encrypts the server's choice.
func (h *tlsHandshake) mayBeHTTP2() bool { return h.server.HTTP2 || h.server.TLS13 && h.client.HTTP2 }
