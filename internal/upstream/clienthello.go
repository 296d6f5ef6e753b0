package upstream

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"slices"

	utls "github.com/refraction-networking/utls"
	"golang.org/x/crypto/cryptobyte"

	"github.com/exitvane/exitvane/internal/h2"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

// ClientProfile holds the connection parameters that a client sent, so that an origin can be sent the same. It is immutable.
type ClientProfile struct {
	// hello is the ClientHello in one TLS record. uTLS consumes a parsed one, so each dial parses it again.
	hello []byte
	// ServerName is the client's SNI, or "".
	ServerName string
	// fingerprint covers the inputs of JA4, and the groups. Like JA4 it ignores GREASE and
	// the order of extensions, which Chromium changes for each connection.
	fingerprint string
	preface     h2.Preface
	// poolKey is equal for clients that may share a connection.
	poolKey string
}

// WithPreface returns a copy of p that also has the client's HTTP/2 parameters. p may be nil.
func (p *ClientProfile) WithPreface(preface h2.Preface) *ClientProfile {
	if p == nil {
		return nil
	}
	extended := *p
	extended.preface, extended.poolKey = preface, p.fingerprint+preface.Key()
	return &extended
}

// ParseClientHello records the ClientHello with which data begins. data is not retained.
// It returns nil if there is none, or if an extension is repeated, on which uTLS would panic.
func ParseClientHello(data []byte) *ClientProfile {
	hello, err := tlswire.ParseHello(data, tlswire.ClientHello)
	entries, seen, hasRepeat := []string{string(appendWithoutGREASE(slices.Clone(hello.Version), hello.Suites))}, map[uint16]bool{}, false
	hello.ForEachExtension(func(id uint16, data cryptobyte.String) {
		hasRepeat, seen[id] = hasRepeat || seen[id], true
		entry := binary.BigEndian.AppendUint16(nil, id)
		switch {
		case isGREASE(id), isConnectionSpecific(id):
			return
		case id == tlswire.ExtensionALPN:
			entry = append(entry, data...)
		case id == tlswire.ExtensionSupportedVersions && data.Skip(1), id == tlswire.ExtensionSupportedGroups, id == tlswire.ExtensionSignatureAlgorithms:
			entry = appendWithoutGREASE(entry, data)
		}
		entries = append(entries, string(entry))
	})
	if err != nil || hasRepeat {
		return nil
	}
	slices.Sort(entries[1:])
	var input []byte
	for _, entry := range entries {
		input = append(binary.AppendUvarint(input, uint64(len(entry))), entry...)
	}
	sum := sha256.Sum256(input)
	record := slices.Concat([]byte{tlswire.RecordHandshake, 3, 1, 0, 0}, hello.Message)
	return &ClientProfile{hello: record, ServerName: hello.ServerName, fingerprint: string(sum[:]), poolKey: string(sum[:])}
}

// isGREASE reports whether value is one of those that RFC 8701 reserves.
func isGREASE(value uint16) bool { return value&0x0f0f == 0x0a0a && value>>8 == value&0xff }

// isConnectionSpecific reports whether an extension refers to an earlier handshake of the client's. A ticket would link two exits.
func isConnectionSpecific(id uint16) bool {
	return id == tlswire.ExtensionPreSharedKey || id == tlswire.ExtensionEarlyData || id == tlswire.ExtensionCookie
}

func appendWithoutGREASE(b []byte, values cryptobyte.String) []byte {
	for value := uint16(0); values.ReadUint16(&value); {
		if !isGREASE(value) {
			b = binary.BigEndian.AppendUint16(b, value)
		}
	}
	return b
}

// helloMode says how much of the client's ClientHello a handshake offers. Each mode is the fallback of those before it.
type helloMode uint8

const (
	exactHello helloMode = iota
	// supportedGroupsHello leaves out the groups and key shares that uTLS cannot complete. The JA4 is unchanged.
	supportedGroupsHello
	// supportedSuitesHello also leaves out such cipher suites and extensions.
	supportedSuitesHello
	// defaultHello is Go's own.
	defaultHello
)

// applyHello makes conn send the client's parameters with fresh keys.
func (p *ClientProfile) applyHello(conn *utls.UConn, mode helloMode, offerH2 bool) error {
	getExitSpec, err := (&utls.Fingerprinter{AllowBluntMimicry: true, RealPSKResumption: true}).RawClientHello(p.hello)
	if err != nil {
		return err
	}
	if mode >= supportedSuitesHello {
		getExitSpec.CipherSuites = slices.DeleteFunc(getExitSpec.CipherSuites, func(id uint16) bool { return !isSupportedSuite(id) })
	}
	getExitSpec.Extensions = slices.DeleteFunc(getExitSpec.Extensions, func(e utls.TLSExtension) bool { return !adaptExtension(e, mode, offerH2) })
	ensureKeyShare(getExitSpec)
	if err := conn.ApplyPreset(getExitSpec); err != nil {
		return err
	}
	state := &conn.HandshakeState
	if keys := state.State13.KeyShareKeys; keys.Ecdhe == nil {
		keys.Ecdhe = keys.MlkemEcdhe // uTLS requires it even if the only key share is a hybrid one.
	}
	// The session id's length follows the message header, the version and the random.
	state.Hello.SessionId = state.Hello.SessionId[:min(p.hello[tlswire.HeaderSize+4+2+32], 32)]
	return conn.BuildHandshakeState()
}

// adaptExtension prepares an extension for a new connection, and reports whether it is to be sent.
func adaptExtension(extension utls.TLSExtension, mode helloMode, offerH2 bool) (keep bool) {
	switch e := extension.(type) {
	case utls.PreSharedKeyExtension:
		return false
	case *utls.GenericExtension:
		return !isConnectionSpecific(e.Id) && (e.Id != tlswire.ExtensionEncryptThenMAC || mode < supportedSuitesHello)
	case *utls.FakeDelegatedCredentialsExtension:
		return mode < supportedSuitesHello
	case *utls.ALPNExtension:
		e.AlpnProtocols = slices.DeleteFunc(e.AlpnProtocols, func(name string) bool { return name == "h2" && !offerH2 })
		return len(e.AlpnProtocols) > 0
	case *utls.GREASEEncryptedClientHelloExtension:
		if len(e.EncapsulatedKey) == 32 {
			e.EncapsulatedKey = nil // uTLS then generates an X25519 key, which random bytes are distinguishable from.
		}
		// uTLS subtracts the AEAD tag from the client's length, which may underflow.
		return e.CandidatePayloadLens[0] < 1<<14
	case *utls.SignatureAlgorithmsExtension:
		for i, scheme := range e.SupportedSignatureAlgorithms {
			if isGREASE(uint16(scheme)) {
				e.SupportedSignatureAlgorithms[i] = 0x0a0a + 0x1010*rand.N[utls.SignatureScheme](16)
			}
		}
	case *utls.SupportedCurvesExtension:
		if mode >= supportedGroupsHello {
			e.Curves = slices.DeleteFunc(e.Curves, func(id utls.CurveID) bool { return !isClassicalGroup(id) && !isGREASE(uint16(id)) })
		}
	case *utls.KeyShareExtension:
		e.KeyShares = filterKeyShares(e.KeyShares, mode)
	}
	return true
}

// filterKeyShares drops the shares that uTLS cannot generate. It retains the private key
// of only the first classical share, so in a fallback mode that one alone is offered.
func filterKeyShares(shares []utls.KeyShare, mode helloMode) []utls.KeyShare {
	classicalCount := 0
	return slices.DeleteFunc(shares, func(share utls.KeyShare) bool {
		switch {
		case isClassicalGroup(share.Group):
			classicalCount++
			return classicalCount > 1 && mode != exactHello
		case share.Group == utls.X25519MLKEM768, share.Group == utls.X25519Kyber768Draft00:
			return mode != exactHello
		}
		return !isGREASE(uint16(share.Group))
	})
}

// ensureKeyShare offers the client's first classical group if none of its own shares is left.
func ensureKeyShare(getExitSpec *utls.ClientHelloSpec) {
	var groups []utls.CurveID
	var shares *utls.KeyShareExtension
	for _, extension := range getExitSpec.Extensions {
		switch e := extension.(type) {
		case *utls.SupportedCurvesExtension:
			groups = e.Curves
		case *utls.KeyShareExtension:
			shares = e
		}
	}
	isUsable := func(share utls.KeyShare) bool { return !isGREASE(uint16(share.Group)) }
	if i := slices.IndexFunc(groups, isClassicalGroup); i >= 0 && shares != nil && !slices.ContainsFunc(shares.KeyShares, isUsable) {
		shares.KeyShares = append(shares.KeyShares, utls.KeyShare{Group: groups[i]})
	}
}

func isClassicalGroup(id utls.CurveID) bool {
	return id == utls.X25519 || id == utls.CurveP256 || id == utls.CurveP384 || id == utls.CurveP521
}

// isSupportedSuite also accepts the values that a server never selects.
func isSupportedSuite(id uint16) bool {
	hasID := func(suite *utls.CipherSuite) bool { return suite.ID == id }
	return isGREASE(id) || id == utls.FAKE_TLS_EMPTY_RENEGOTIATION_INFO_SCSV ||
		slices.ContainsFunc(utls.CipherSuites(), hasID) || slices.ContainsFunc(utls.InsecureCipherSuites(), hasID)
}
