package list

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/exitvane/exitvane/internal/exit"
)

const addressFormatHint = "expected host:port or host:port:user:password"

var (
	errNoAddress     = errors.New("no host and port; " + addressFormatHint)
	errBadHost       = errors.New("the host is neither a name nor an IP address; " + addressFormatHint)
	errNoBrackets    = errors.New("an IPv6 address needs brackets; expected [2001:db8::1]:8080")
	errNoPassword    = errors.New("a user without a password; expected host:port:user:password, or host:port:user: if it is empty")
	errLoginEncoding = errors.New("the user or password has characters that cannot be read; save the list as UTF-8")
	errControl       = errors.New("the user or password holds a control character; remove it")
	errLocal         = errors.New("a list cannot name a local exit, as whoever writes the list could then make traffic leave from this machine; write `exit local://…` in the config")
	errSpacedUser    = errors.New("text before the user, or a user with a space; keep one exit a line, and write a space as %20 in a URL")
)

// layout is the order of an address's parts.
type layout uint8

const (
	noCredentials layout = iota
	hostColonUser
	userAtHost
	hostAtUser
	userColonHost
	layoutCount
)

func (l layout) String() string {
	return [layoutCount]string{"host:port", "host:port:user:password", "user:password@host:port", "host:port@user:password", "user:password:host:port"}[l]
}

func (l layout) endsInPassword() bool { return l == hostColonUser || l == hostAtUser }

// candidate is one parse of an address.
type candidate struct {
	exit.Exit
	lastPort uint16
	layout   layout
	kind     hostKind
	// template marks credentials that hold a gateway's placeholders.
	template bool
}

func (c *candidate) countPorts() int { return max(1, int(c.lastPort)-int(c.Port)+1) }

func (c *candidate) setCredentials(user, password string) error {
	c.User, c.Password = user, password
	c.template = hasPlaceholder(user) || hasPlaceholder(password)
	if hasInvalidEncoding(user) || hasInvalidEncoding(password) {
		return errLoginEncoding
	}
	return c.checkCredentials()
}

func (c *candidate) checkCredentials() error {
	if strings.ContainsFunc(c.User, unicode.IsControl) || strings.ContainsFunc(c.Password, unicode.IsControl) {
		return errControl
	}
	return nil
}

// rotationLink is what anti-detect browsers append to a mobile exit, with an optional {label}.
var rotationLink = regexp.MustCompile(`\[https?://[^\]]*\](\{[^}]*\})?$`)

// readAddress reads a host and port with whatever scheme and credentials are joined to them.
func readAddress(s string) (entry, error) {
	if strings.Contains(s, "[http") {
		s = rotationLink.ReplaceAllString(s, "")
	}
	scheme, s, err := cutScheme(s)
	if err != nil {
		return entry{}, err
	}
	if isBareIPv6(s) {
		return entry{}, errNoBrackets
	}
	// The common case: the line begins with its only IP address, so no other parse is possible.
	if strings.Count(s, ".") == 3 && !strings.ContainsAny(s, "@[") {
		if c, err := parseWithLayout(hostColonUser, s, false); err == nil && c.kind == ipAddress {
			c.Scheme = scheme
			return entry{candidate: c}, nil
		}
	}
	var found [layoutCount]candidate
	candidates := found[:0]
	for _, order := range [...]layout{userAtHost, hostColonUser, hostAtUser, userColonHost} {
		c, problem := parseWithLayout(order, s, scheme != "")
		err = cmp.Or(err, problem)
		if problem == nil && c.kind != noHost {
			c.Scheme = scheme
			candidates = append(candidates, c)
		}
	}
	if len(candidates) == 0 {
		return entry{}, cmp.Or(err, diagnoseAddress(s))
	}
	return chooseCandidate(candidates), nil
}

// chooseCandidate prefers the most reliable host: users are not called 203.0.113.1, and few
// are called gate.example. A URL is read as one unless only its user is an IP address.
func chooseCandidate(candidates []candidate) entry {
	isURL := candidates[0].Scheme != "" && candidates[0].layout == userAtHost
	if len(candidates) == 1 || isURL && candidates[1].kind != ipAddress {
		return entry{candidate: candidates[0]}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return int(b.kind) - int(a.kind) })
	if candidates[0].kind > candidates[1].kind || isURL {
		return entry{candidate: candidates[0]}
	}
	return entry{candidate: candidates[0], ambiguity: &ambiguity{about: ambiguousOrder, other: candidates[1]}}
}

func cutScheme(s string) (scheme exit.Scheme, rest string, err error) {
	name, rest, _ := strings.Cut(s, ":")
	if name == "" || len(name) > 12 || !unicode.IsLetter(rune(name[0])) || strings.ContainsAny(name, ".,;|@ \t") {
		return "", s, nil
	}
	scheme = parseSchemeCell(name)
	if rest, isURL := strings.CutPrefix(rest, "//"); isURL {
		if exit.IsLocalURL(s) {
			return "", "", errLocal
		}
		if scheme == "" {
			return "", "", fmt.Errorf("scheme %q is unknown; %s", name, schemeHint)
		}
		return scheme, rest, nil
	}
	// socks5:host:port has an odd number of parts; socks5:password:host:port is a user.
	if host, _, _ := strings.Cut(rest, ":"); scheme != "" && strings.Count(rest, ":")%2 == 1 && !strings.Contains(rest, "@") {
		if _, kind := parseHost(host); kind >= domainName {
			return scheme, rest, nil
		}
	}
	return "", s, nil
}

// parseWithLayout returns the zero candidate if s does not have that layout at all.
func parseWithLayout(order layout, s string, hasScheme bool) (candidate, error) {
	hostPort, credentials, joined := splitByLayout(order, s)
	if !joined && order != hostColonUser {
		return candidate{}, nil
	}
	host, port := cutPort(strings.TrimSuffix(hostPort, "/"))
	var c candidate
	if c.Port, c.lastPort = parsePortRange(port); c.Port == 0 {
		return candidate{}, nil
	}
	if c.Host, c.kind = parseHost(host); c.kind == noHost || credentials == "" {
		return c, nil
	}
	user, password, both := strings.Cut(credentials, ":")
	switch {
	case !both && order == userColonHost:
		return candidate{}, nil
	case !both && order == hostColonUser:
		if c.Country = parseUnlabelledCountry(user); c.Country == "" {
			return candidate{}, errNoPassword
		}
		return c, nil
	case strings.ContainsFunc(user, func(r rune) bool { return isPadding(r) || r == ',' || r == '|' }):
		return candidate{}, errSpacedUser
	}
	c.layout = order
	if err := c.setCredentials(user, password); err != nil || !hasScheme || order != userAtHost {
		return c, err
	}
	c.User, c.Password = unescapeCredential(user), unescapeCredential(password)
	return c, c.checkCredentials()
}

func splitByLayout(order layout, s string) (hostPort, credentials string, joined bool) {
	switch order {
	case userAtHost:
		at := strings.LastIndexByte(s, '@')
		return s[at+1:], s[:max(at, 0)], at >= 0
	case hostAtUser:
		return strings.Cut(s, "@")
	case userColonHost:
		host, _ := cutPort(s)
		colon := strings.LastIndexByte(host, ':')
		if strings.HasSuffix(host, "]") {
			colon = strings.LastIndex(host, ":[")
		}
		return s[colon+1:], s[:max(colon, 0)], colon >= 0
	}
	_, rest := cutHost(s)
	if _, credentials, joined = strings.Cut(rest, ":"); joined {
		s = s[:len(s)-len(credentials)-1]
	}
	return s, credentials, joined
}

// cutHost splits at the first colon outside an IPv6 address's brackets.
func cutHost(s string) (host, rest string) {
	if end := strings.Index(s, "]:"); end >= 0 && s[0] == '[' {
		return s[:end+1], s[end+2:]
	}
	host, rest, _ = strings.Cut(s, ":")
	return host, rest
}

func cutPort(s string) (host, port string) {
	colon := strings.LastIndexByte(s, ':')
	if colon < 0 {
		return s, ""
	}
	return s[:colon], s[colon+1:]
}

// unescapeCredential leaves alone a password such as 100%, which was evidently never escaped.
func unescapeCredential(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil {
		return decoded
	}
	return s
}

func isBareIPv6(s string) bool {
	if !strings.Contains(s, "::") && strings.Count(s, ":") < 7 {
		return false
	}
	host, _ := cutPort(s[strings.LastIndexByte(s, '@')+1:])
	_, err := netip.ParseAddr(host)
	return err == nil && strings.Contains(host, ":")
}

// diagnoseAddress says what is wrong with an address that has no valid parse.
func diagnoseAddress(s string) error {
	for _, part := range []string{s, s[strings.LastIndexByte(s, '@')+1:]} {
		host, rest := cutHost(strings.TrimSuffix(part, "/"))
		port := rest[:strings.IndexAny(rest+":", ":@ \t")]
		_, kind := parseHost(host)
		switch first, _ := parsePortRange(port); {
		case first != 0 && kind == noHost && !strings.ContainsFunc(host, isPadding):
			return errBadHost
		case first == 0 && (kind == ipAddress || kind == domainName && !strings.Contains(part, "@")):
			return fmt.Errorf("%w; %s", newPortError(port, kind == ipAddress), addressFormatHint)
		}
	}
	if strings.Contains(s, "::") {
		return errNoBrackets
	}
	return errNoAddress
}
