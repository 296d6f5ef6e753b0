package access

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// maxHost is the longest name that DNS can hold.
const maxHost = 253

var international = idna.New(idna.MapForLookup(), idna.StrictDomainName(false))

// NormalizeHost returns the one spelling of a host (without port) by which it is
// matched and learned about: lower case, in ASCII, without brackets, zone or
// trailing dot, and an address in its usual form however it was written. It
// reports false for what is neither a host name nor an address.
func NormalizeHost(host string) (normal string, ok bool) {
	normal, _, ok = parseHost(host)
	return normal, ok
}

// parseHost also returns the address, if the host is one.
func parseHost(host string) (normal string, addr netip.Addr, ok bool) {
	if len(host) > 4*maxHost {
		return "", addr, false
	}
	if strings.Contains(host, ":") {
		if host[0] == '[' && host[len(host)-1] == ']' {
			host = host[1 : len(host)-1]
		}
		addr, err := netip.ParseAddr(host)
		if err != nil {
			return "", addr, false
		}
		addr = addr.WithZone("").Unmap()
		return addr.String(), addr, true
	}
	if strings.ContainsFunc(host, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		if host, err = international.ToASCII(host); err != nil {
			return "", addr, false
		}
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if !isValidName(host) {
		return "", addr, false
	}
	if addr, ok := parseIPv4(host); ok {
		return addr.String(), addr, true
	}
	return host, addr, true
}

func isValidName(host string) bool {
	previous := byte('.')
	for i := range len(host) {
		b := host[i]
		if allowed := 'a' <= b && b <= 'z' || isDigit(b) || b == '-' || b == '_' || b == '.' && previous != '.'; !allowed {
			return false
		}
		previous = b
	}
	return previous != '.' && len(host) <= maxHost
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// parseIPv4 reads an address as an exit's inet_aton would: one to four numbers
// in decimal, octal or hex, of which the last fills the bytes that are left.
func parseIPv4(host string) (netip.Addr, bool) {
	var value uint64
	for bits := 32; bits > 0; bits -= 8 {
		part, rest, more := strings.Cut(host, ".")
		n, ok := parseNumber(part)
		if !ok || more && n > 255 || n>>bits != 0 {
			break
		}
		if !more {
			value |= n
			return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}), true
		}
		value, host = value|n<<(bits-8), rest
	}
	return netip.Addr{}, false
}

func parseNumber(part string) (uint64, bool) {
	if part == "" || !isDigit(part[0]) {
		return 0, false
	}
	base := 10
	if digits, ok := strings.CutPrefix(part, "0x"); ok {
		part, base = "0"+digits, 16
	} else if part[0] == '0' {
		base = 8
	}
	n, err := strconv.ParseUint(part, base, 32)
	return n, err == nil
}

// Pattern is a host, or *.host for all hosts below it at any depth, but not that host itself.
type Pattern string

// ParsePattern checks and normalises a pattern.
func ParsePattern(text string) (Pattern, error) {
	name, wild := strings.CutPrefix(text, "*.")
	host, addr, ok := parseHost(name)
	if !ok || wild && addr.IsValid() {
		return "", fmt.Errorf("%q is not a host or *.host; leave out any scheme, port and path", text)
	}
	// A partial address or a range would match no target, or an unintended one.
	if isAddressNotation(host) && (!addr.IsValid() || addr.Is4() && !strings.Contains(text, host)) {
		return "", fmt.Errorf("%q is neither a host name nor one address such as 192.0.2.1", text)
	}
	if wild {
		host = "*." + host
	}
	return Pattern(host), nil
}

// Match reports whether the pattern covers a host that NormalizeHost returned.
func (p Pattern) Match(host string) bool {
	if suffix, wild := strings.CutPrefix(string(p), "*"); wild {
		return strings.HasSuffix(host, suffix)
	}
	return host == string(p)
}

// HostTable maps patterns to values.
type HostTable[T any] map[Pattern]T

// Find returns the value for a host that NormalizeHost returned. Its own name wins over a pattern, and a longer pattern over a shorter.
func (t HostTable[T]) Find(host string) (value T, found bool) {
	value, found = t[Pattern(host)]
	for hasParent := len(t) > 0; hasParent && !found; {
		if _, host, hasParent = strings.Cut(host, "."); hasParent {
			value, found = t["*."+Pattern(host)]
		}
	}
	return value, found
}
