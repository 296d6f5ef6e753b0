package tlswire

import (
	"errors"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/net/http/httpguts"
)

// Numbers from the IANA TLS registries.
const (
	ClientHello = 1
	ServerHello = 2

	ExtensionServerName          = 0
	ExtensionSupportedGroups     = 10
	ExtensionSignatureAlgorithms = 13
	ExtensionALPN                = 16
	ExtensionEncryptThenMAC      = 22
	ExtensionPreSharedKey        = 41
	ExtensionEarlyData           = 42
	ExtensionSupportedVersions   = 43
	ExtensionCookie              = 44
)

// MaxHelloSize is how many bytes ParseHello takes.
const MaxHelloSize = 32 << 10

// The errors of ParseHello.
var (
	ErrIncomplete = errors.New("the TLS hello is incomplete")
	ErrNoHello    = errors.New("the first bytes are not a TLS hello")
)

// Features are what a ClientHello offers, or a ServerHello selects.
type Features struct {
	EarlyData, TLS13      bool
	HasALPN, HTTP1, HTTP2 bool
}

// Hello is a ClientHello or a ServerHello.
type Hello struct {
	Features
	ServerName string
	// Message is a copy of the handshake message, without record headers. Version and Suites are parts of it.
	Message, Version []byte
	Suites           cryptobyte.String
	// IsFollowed is set if more bytes came after the message.
	IsFollowed bool

	extensions cryptobyte.String
}

// ParseHello parses the message with which data begins. It may span several records.
func ParseHello(data []byte, messageType uint8) (h Hello, err error) {
	if len(data) > MaxHelloSize {
		return h, ErrNoHello
	}
	for len(data) > 0 {
		if data[0] != RecordHandshake || len(data) > 1 && data[1] != majorVersion {
			return h, ErrNoHello
		}
		payload, rest, ok := CutRecord(data)
		if !ok {
			break
		}
		h.Message, data = append(h.Message, payload...), rest
		if len(h.Message) > 0 && h.Message[0] != messageType {
			return h, ErrNoHello
		}
		var body cryptobyte.String
		if message := cryptobyte.String(h.Message); message.Skip(1) && message.ReadUint24LengthPrefixed(&body) {
			h.Message, h.IsFollowed = h.Message[:len(h.Message)-len(message)], len(message)+len(data) > 0
			err = h.parseBody(body, messageType)
			return h, err
		}
	}
	return h, ErrIncomplete
}

func (h *Hello) parseBody(body cryptobyte.String, messageType uint8) error {
	const randomSize, suiteAndCompressionSize = 32, 3
	var sessionID, compressions cryptobyte.String
	ok := body.ReadBytes(&h.Version, 2) && body.Skip(randomSize) && body.ReadUint8LengthPrefixed(&sessionID)
	if messageType == ServerHello {
		ok = ok && body.Skip(suiteAndCompressionSize)
	} else {
		ok = ok && body.ReadUint16LengthPrefixed(&h.Suites) && body.ReadUint8LengthPrefixed(&compressions)
	}
	if !ok || !body.Empty() && !body.ReadUint16LengthPrefixed(&h.extensions) || !h.ForEachExtension(h.parseExtension) {
		return ErrNoHello
	}
	return nil
}

// ForEachExtension visits the extensions in wire order, and reports whether their list is well formed.
func (h *Hello) ForEachExtension(visit func(id uint16, data cryptobyte.String)) bool {
	for list := h.extensions; !list.Empty(); {
		var id uint16
		var data cryptobyte.String
		if !list.ReadUint16(&id) || !list.ReadUint16LengthPrefixed(&data) {
			return false
		}
		visit(id, data)
	}
	return true
}

func (h *Hello) parseExtension(id uint16, data cryptobyte.String) {
	var list, name cryptobyte.String
	switch id {
	case ExtensionServerName:
		// The list's length and the name's type come first.
		if data.Skip(2+1) && data.ReadUint16LengthPrefixed(&name) && httpguts.ValidHostHeader(string(name)) {
			h.ServerName = string(name)
		}
	case ExtensionEarlyData:
		h.EarlyData = true
	case ExtensionSupportedVersions:
		h.TLS13 = true
	case ExtensionALPN:
		for data.ReadUint16LengthPrefixed(&list); list.ReadUint8LengthPrefixed(&name); {
			h.HasALPN = true
			h.HTTP1 = h.HTTP1 || string(name) == "http/1.1" || string(name) == "http/1.0"
			h.HTTP2 = h.HTTP2 || string(name) == "h2"
		}
	}
}

// CheckReplayable returns nil if data is one ClientHello and no more. That asks the origin to do nothing, so it can be sent twice.
func CheckReplayable(data []byte) error {
	hello, err := ParseHello(data, ClientHello)
	if err == nil && (hello.IsFollowed || hello.EarlyData) {
		return errors.New("the TLS hello is followed by data")
	}
	return err
}
