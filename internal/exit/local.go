package exit

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// Local is the scheme of an exit that is no proxy, but an address of this
// machine. It is not among Schemes, so that no list can name one. Its Host is
// the address, or empty for the system's choice.
const Local Scheme = "local"

const localURL = string(Local) + "://"

// IsLocalURL reports whether a line is meant as a local exit.
func IsLocalURL(line string) bool { return strings.HasPrefix(strings.ToLower(line), localURL) }

// ParseLocal reads local://, local://ADDRESS or local://ADDRESS/BITS. An
// address is the prefix that holds only itself, and none is the zero prefix.
func ParseLocal(line string) (netip.Prefix, error) {
	text := strings.NewReplacer("[", "", "]", "").Replace(strings.TrimSuffix(line[len(localURL):], "/"))
	if text == "" {
		return netip.Prefix{}, nil
	}
	prefix, err := netip.ParsePrefix(text)
	if addr, badAddr := netip.ParseAddr(text); badAddr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch addr := prefix.Addr(); {
	case err != nil:
		// The text is not repeated, as a mistaken one may hold a password.
		return prefix, errors.New("a local exit is local://, local://ADDRESS or local://ADDRESS/BITS, with no name, port or login")
	case addr.Is4In6() || !addr.IsGlobalUnicast() && !addr.IsLoopback():
		return prefix, fmt.Errorf("%s cannot be the source of a request; for the system's choice write local://", text)
	}
	return prefix.Masked(), nil
}

// WithSource gives the exit that sends from an address, which is zero for the system's choice.
func (e Exit) WithSource(source netip.Addr) Exit {
	e.Scheme = Local
	if source.IsValid() {
		e.Host = source.String()
	}
	// A private address is translated on the way, to one that only a probe can tell.
	if source.IsGlobalUnicast() && !source.IsPrivate() {
		e.Egress = source
	}
	return e
}

// Source is a local exit's address, or zero for the system's choice.
func (e Exit) Source() netip.Addr {
	source, _ := netip.ParseAddr(e.Host) // Only "" is no address.
	return source
}

func formatLocalID(source string) ID {
	return ID(strings.TrimSuffix(string(Local)+":"+source, ":"))
}

// maxSequentialBits is the most host bits of a prefix whose addresses are used
// in sequence, as ports are. In a larger one they are random, and seldom collide.
const maxSequentialBits = 16

func countHostBits(prefix netip.Prefix) int { return prefix.Addr().BitLen() - prefix.Bits() }

// getSequentialRange says which addresses of a small prefix are used. The first names the
// network, and the last of IPv4 is for broadcasts, unless there are only those two.
func getSequentialRange(prefix netip.Prefix) (first, count uint32) {
	size := uint32(1) << countHostBits(prefix)
	switch {
	case size <= 2:
		return 0, size
	case prefix.Addr().Is4():
		return 1, size - 2
	}
	return 1, size - 1
}

// pickAddress gives the address that a token stands for. Random ones are spread
// over the whole prefix, so that those of a /48 lie in many /64s.
func pickAddress(prefix netip.Prefix, token uint32) netip.Addr {
	var host [16]byte
	if countHostBits(prefix) <= maxSequentialBits {
		first, count := getSequentialRange(prefix)
		binary.BigEndian.PutUint32(host[12:], first+token%count)
	} else {
		sum := sha256.Sum256(binary.BigEndian.AppendUint32(prefix.Addr().AsSlice(), token))
		host = [16]byte(sum[:])
	}
	raw := prefix.Addr().As16()
	for bit := range countHostBits(prefix) {
		i := len(raw) - 1 - bit/8
		raw[i] |= host[i] & (1 << (bit % 8))
	}
	return netip.AddrFrom16(raw).Unmap()
}
