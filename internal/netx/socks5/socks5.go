// Package socks5 has the wire format of RFC 1928 and RFC 1929, for the client in upstream and the server in proxy/socks.
package socks5

import (
	"encoding/binary"
	"net"
	"net/netip"
)

// The first byte of a message, the authentication methods, the one command and the address types.
const (
	Version      = 5
	LoginVersion = 1

	MethodNone         = 0
	MethodPassword     = 2
	MethodUnacceptable = 0xff

	CommandConnect = 1

	AddressIPv4 = 1
	AddressName = 3
	AddressIPv6 = 4
)

// MaxFieldSize limits a name, a user and a password.
const MaxFieldSize = 255

// The reply codes.
const (
	Succeeded byte = iota
	GeneralFailure
	NotAllowed
	NetworkUnreachable
	HostUnreachable
	ConnectionRefused
	TTLExpired
	CommandNotSupported
	AddressNotSupported
)

// AppendField appends a field with its length byte.
func AppendField(b []byte, field string) []byte { return append(append(b, byte(len(field))), field...) }

// FindFieldEnd returns where the field ends whose length byte is at data[offset], or a lower bound if data is too short.
func FindFieldEnd(data []byte, offset int) int {
	if len(data) <= offset {
		return offset + 1
	}
	return offset + 1 + int(data[offset])
}

// HeadSize is how many bytes precede the address in a request or a reply. The last is the address type.
const HeadSize = 4

// EncodeMessage returns a request with a command as code, or a reply.
func EncodeMessage(code byte, host string, port uint16) []byte {
	message := []byte{Version, code, 0}
	switch addr, err := netip.ParseAddr(host); {
	case err != nil:
		message = AppendField(append(message, AddressName), host)
	case addr.Is4():
		message = append(append(message, AddressIPv4), addr.AsSlice()...)
	default:
		message = append(append(message, AddressIPv6), addr.AsSlice()...)
	}
	return binary.BigEndian.AppendUint16(message, port)
}

// MeasureMessage returns the size of the request or reply with which data begins, or a
// lower bound if data is too short. For an unknown address type it returns HeadSize.
func MeasureMessage(data []byte) int {
	const portSize = 2
	switch {
	case len(data) < HeadSize:
	case data[3] == AddressIPv4:
		return HeadSize + net.IPv4len + portSize
	case data[3] == AddressIPv6:
		return HeadSize + net.IPv6len + portSize
	case data[3] == AddressName:
		return FindFieldEnd(data, HeadSize) + portSize
	}
	return HeadSize
}
