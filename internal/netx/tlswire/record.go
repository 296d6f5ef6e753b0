// Package tlswire handles the part of TLS that needs no keys: record framing and the two hellos.
package tlswire

import "encoding/binary"

// Numbers from RFC 8446 and RFC 5246.
const (
	RecordChangeCipherSpec = 20
	RecordHandshake        = 22
	RecordApplicationData  = 23
	HeaderSize             = 5

	majorVersion      = 3
	maxPlaintextSize  = 16 << 10
	maxCiphertextSize = maxPlaintextSize + 2048
)

// Scanner follows the records of one direction by their headers.
type Scanner struct {
	// Remaining is how much of the current payload has not been scanned.
	Remaining int
	// IsDesynced is set while the record boundary is unknown.
	IsDesynced bool

	header       [HeaderSize]byte
	headerLength int
}

// Scan calls onRecord for each record whose header ends in data, and returns how
// many bytes it could not parse. Once desynced, it tries each call's first byte for a header.
func (s *Scanner) Scan(data []byte, onRecord func(recordType byte, payloadSize int)) (unparsedSize int) {
	if s.IsDesynced && len(data) < HeaderSize {
		return len(data)
	}
	for len(data) > 0 {
		if s.Remaining > 0 {
			n := min(s.Remaining, len(data))
			s.Remaining, data = s.Remaining-n, data[n:]
			continue
		}
		n := copy(s.header[s.headerLength:], data)
		if s.headerLength += n; s.headerLength < HeaderSize {
			break
		}
		recordType, size := s.header[0], ParsePayloadSize(s.header[:])
		if recordType < RecordChangeCipherSpec || recordType > RecordApplicationData || s.header[1] != majorVersion || s.header[2] > majorVersion || size > maxCiphertextSize {
			*s = Scanner{IsDesynced: true}
			return len(data)
		}
		*s, data = Scanner{Remaining: size}, data[n:]
		onRecord(recordType, size)
	}
	return 0
}

// IsBetweenRecords reports whether the next byte begins a record.
func (s *Scanner) IsBetweenRecords() bool { return *s == Scanner{} }

// ParsePayloadSize returns the length field of a record's header.
func ParsePayloadSize(header []byte) int { return int(binary.BigEndian.Uint16(header[3:])) }

// CutRecord reports false unless data begins with a complete record.
func CutRecord(data []byte) (payload, rest []byte, ok bool) {
	if len(data) < HeaderSize || data[1] != majorVersion || len(data) < HeaderSize+ParsePayloadSize(data) {
		return nil, nil, false
	}
	end := HeaderSize + ParsePayloadSize(data)
	return data[HeaderSize:end], data[end:], true
}

// BeginsHandshake reports whether a peer's first bytes may be a TLS handshake.
func BeginsHandshake(data []byte) bool { return len(data) > 0 && data[0] == RecordHandshake }
