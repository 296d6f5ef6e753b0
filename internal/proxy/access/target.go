package access

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/h1"
	"go4.org/netipx"
)

// subject is one subject of a rule. With neither a pattern nor prefixes it is "all".
type subject struct {
	text     string
	allow    bool
	pattern  Pattern
	prefixes []netip.Prefix
}

func compileRule(r config.ACLRule) ([]subject, error) {
	if (len(r.Allow) > 0) == (len(r.Deny) > 0) {
		return nil, errors.New("acl: a rule is either allow or deny, with at least one host, *.host, CIDR or all")
	}
	var subjects []subject
	for _, text := range slices.Concat(r.Allow, r.Deny) {
		s := subject{text: text, allow: len(r.Allow) > 0}
		var err error
		if s.prefixes, err = parseAddressSet(text); err != nil && !isAddressNotation(text) {
			if err = nil; text != "all" {
				s.pattern, err = ParsePattern(text)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("acl: %w", err)
		}
		subjects = append(subjects, s)
	}
	return subjects, nil
}

func (s *subject) matchTarget(host string, addr netip.Addr) bool {
	if s.prefixes != nil {
		return slices.ContainsFunc(s.prefixes, func(p netip.Prefix) bool { return p.Contains(addr) || p.Contains(extractEmbeddedIPv4(addr)) })
	}
	return s.pattern == "" || s.pattern.Match(host)
}

// CheckTarget checks that an admitted client may reach a target. It applies
// require_session, so requests to the proxy's own host, which need none, do not go through it.
//
// Names are resolved by the exit, so a CIDR covers only literal addresses here.
func (auth *Authorizer) CheckTarget(c Client, host string, port uint16) *h1.ProxyError {
	normal, addr, ok := parseHost(host)
	switch {
	case auth.config.RequireSession && c.Session == "" && c.Slot == "":
		return h1.NewClientError(http.StatusProxyAuthRequired, "This proxy needs a session: put session-NAME or slot-NAME in the proxy user, or send Exitvane-Session.")
	case !ok:
		return h1.NewBadRequest("The target %.80q is not a host name or an address.", host)
	case port == 0:
		return h1.NewBadRequest("The target's port must be between 1 and 65535.")
	case len(auth.config.Ports) > 0 && !slices.Contains(auth.config.Ports, int(port)):
		return h1.NewClientError(http.StatusForbidden, "Port %d is not among this proxy's ports.", port)
	case isLocalhost(normal):
		addr = loopback
	}
	i := slices.IndexFunc(auth.acl, func(s subject) bool { return s.matchTarget(normal, addr) })
	switch kind := describeNonPublic(addr); {
	case i >= 0 && !auth.acl[i].allow:
		return h1.NewClientError(http.StatusForbidden, "The target %s is denied by the acl rule \"deny %s\".", normal, auth.acl[i].text)
	case i < 0 && kind != "":
		return h1.NewProxyError(http.StatusForbidden, "destination_ip_prohibited", "The target %s is a %s address, which is denied unless the acl allows it.", normal, kind)
	}
	return nil
}

// CheckResolved checks an address that a permitted host has resolved to on this
// machine. A rule that names the host does not open a private address, since
// whoever runs that name's DNS would then choose which.
func (auth *Authorizer) CheckResolved(host string, addr netip.Addr) *h1.ProxyError {
	kind, isOwnName := describeNonPublic(addr), isLocalhost(host) && addr.IsLoopback()
	i := slices.IndexFunc(auth.acl, func(s subject) bool {
		return isOwnName && s.matchTarget(host, loopback) || s.matchTarget(host, addr) && (s.pattern == "" || kind == "")
	})
	switch {
	case i >= 0 && !auth.acl[i].allow:
		return h1.NewClientError(http.StatusForbidden, "The target %s resolves to an address that is denied by the acl rule \"deny %s\".", host, auth.acl[i].text)
	case i < 0 && kind != "":
		// The address is left out, or clients could map this network's names.
		return h1.NewProxyError(http.StatusForbidden, "destination_ip_prohibited", "The target %s resolves to a %s address, which is denied unless the acl allows that address.", host, kind)
	}
	return nil
}

func isLocalhost(host string) bool {
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

var (
	loopback     = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	thisNetwork  = netip.MustParsePrefix("0.0.0.0/8")
	carrierNAT   = netip.MustParsePrefix("100.64.0.0/10")
	siteLocal    = netip.MustParsePrefix("fec0::/10")
	nat64        = netip.MustParsePrefix("64:ff9b::/96")
	v4Compatible = netip.MustParsePrefix("::/96")
)

// extractEmbeddedIPv4 is the IPv4 address that an IPv6 address stands for, or else the address itself.
func extractEmbeddedIPv4(addr netip.Addr) netip.Addr {
	if nat64.Contains(addr) || v4Compatible.Contains(addr) && !addr.IsLoopback() {
		raw := addr.As16()
		return netip.AddrFrom4([4]byte(raw[12:]))
	}
	return addr
}

// describeNonPublic names the kind of an address that leads into the exit's own host or network.
func describeNonPublic(addr netip.Addr) string {
	switch addr = extractEmbeddedIPv4(addr); {
	case !addr.IsValid():
		return ""
	case addr.IsLoopback(), thisNetwork.Contains(addr):
		return "loopback"
	case addr.IsLinkLocalUnicast():
		return "link-local"
	case addr.IsPrivate(), carrierNAT.Contains(addr), siteLocal.Contains(addr):
		return "private"
	case !addr.IsGlobalUnicast():
		return "multicast or broadcast"
	}
	return ""
}

// parseAddressSet reads an address, a CIDR or a range such as 192.0.2.1-192.0.2.9, as the prefixes that cover it.
func parseAddressSet(text string) ([]netip.Prefix, error) {
	if span, err := netipx.ParseIPRange(text); err == nil {
		return netipx.IPRangeFrom(span.From().Unmap(), span.To().Unmap()).Prefixes(), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return nil, fmt.Errorf("%q is not an address, a CIDR such as 192.0.2.0/24, or a range such as 192.0.2.1-192.0.2.9", text)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
	}
	return []netip.Prefix{prefix.Masked()}, nil
}

// isAddressNotation reports whether text can only have been meant as addresses: it has a prefix length,
// or its last label begins with a digit or is a wildcard after digits. No top-level domain does.
func isAddressNotation(text string) bool {
	labels := strings.Split(strings.TrimRight(text, ".*xX"), ".")
	last := labels[len(labels)-1]
	return strings.Contains(text, "/") || last != "" && isDigit(last[0]) && strings.Trim(last, "0123456789-") == ""
}
