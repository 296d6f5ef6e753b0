package list

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/text/unicode/norm"

	"github.com/exitvane/exitvane/internal/exit"
)

const schemeHint = "expected http, https, socks5, socks5h, socks4 or socks4a"

// parseSchemeCell reads a scheme as lists write it, and takes the first of several. It gives "" for anything else.
func parseSchemeCell(s string) exit.Scheme {
	// Most cells are no scheme, and show it by their first letter.
	if s == "" || len(s) > 64 || s[0] < utf8.RuneSelf && !strings.Contains("hHsS[", s[:1]) {
		return ""
	}
	s = strings.ToLower(s)
	if i := strings.IndexAny(s, ",/|(+"); i > 0 {
		s = s[:i]
	}
	scheme := exit.Scheme(foldName(s))
	if scheme == "socks" || scheme == "socksv5" {
		return exit.SOCKS5
	}
	if i := slices.Index(exit.Schemes, scheme); i >= 0 {
		return exit.Schemes[i]
	}
	return ""
}

func isSOCKS(scheme exit.Scheme) bool { return strings.HasPrefix(string(scheme), "socks") }

// ParseASN reads 64500 or AS64500, with or without the network's name after it. It returns 0 for anything else.
func ParseASN(s string) uint32 {
	if len(s) > 2 && strings.EqualFold(s[:2], "as") {
		s = strings.TrimLeft(s[2:], "Nn -")
	}
	first, _, _ := strings.Cut(s, " ")
	if number := parseSpreadsheetInteger(s); number != 0 || first == s {
		return number
	}
	return parseSpreadsheetInteger(first)
}

var (
	groupedNumber = regexp.MustCompile(`^[1-9]\d{0,2}([,. '’]\d{3})+(\.00?)?$`)
	zeroFraction  = regexp.MustCompile(`[.,]0+$`)
	exponentForm  = regexp.MustCompile(`^\d([.,]\d+)?[eE]\+?\d\d?$`)
	numberMarks   = strings.NewReplacer(",", "", ".", "", " ", "", "'", "", "’", "")
)

// parseSpreadsheetInteger also reads what spreadsheets make of one: 8080.0, 8,080, 8.08E+03, '8080 and ="8080".
func parseSpreadsheetInteger(s string) uint32 {
	if s != "" && !isDigits(s) {
		s = strings.Trim(norm.NFKC.String(s), `'="`)
		if match := groupedNumber.FindStringSubmatch(s); match != nil {
			s = numberMarks.Replace(strings.TrimSuffix(s, match[2]))
		} else if exponentForm.MatchString(s) {
			number, _ := strconv.ParseFloat(strings.Replace(s, ",", ".", 1), 64)
			s = strconv.FormatFloat(number, 'f', -1, 64)
		} else {
			s = zeroFraction.ReplaceAllString(s, "")
		}
	}
	return uint32(parseDigits(s, math.MaxUint32))
}

// parseDigits returns 0 unless s is a decimal number of at most limit.
func parseDigits(s string, limit uint64) uint64 {
	if isDigits(s) {
		if number, _ := strconv.ParseUint(s, 10, 64); number <= limit {
			return number
		}
	}
	return 0
}

func isDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

// parsePortRange reads 8080 or 10001-10003. last is 0 for a single port, and first is 0 if s is invalid.
func parsePortRange(s string) (first, last uint16) {
	from, to, isRange := strings.Cut(s, "-")
	first, last = uint16(parseDigits(from, math.MaxUint16)), uint16(parseDigits(to, math.MaxUint16))
	if !isRange || first == last {
		return first, 0
	} else if first > last {
		return 0, 0
	}
	return first, last
}

// parsePortCell is parsePortRange for a port that has a cell to itself.
func parsePortCell(s string) (first, last uint16) {
	if number := parseSpreadsheetInteger(s); number > 0 && number <= math.MaxUint16 {
		return uint16(number), 0
	}
	return parsePortRange(strings.ReplaceAll(strings.ReplaceAll(s, " ", ""), "–", "-"))
}

// newPortError quotes the port only if asked to and if it is nearly one: in a
// line that cannot be read, any part may be the password.
func newPortError(s string, quote bool) error {
	name := "the port"
	if quote && s != "" && len(s) <= 5 && isDigits(s[:1]) {
		name = fmt.Sprintf("port %q", s)
	}
	switch from, to, _ := strings.Cut(s, "-"); {
	case s == "":
		return errors.New("the port is missing")
	case isDigits(s):
		return errors.New(name + " is not between 1 and 65535")
	case isDigits(from) && isDigits(to):
		return errors.New("the port range does not rise between 1 and 65535")
	}
	return errors.New(name + " is not a number")
}

// hostKind ranks how sure we can be that a word is a host and not a user name.
type hostKind uint8

const (
	noHost hostKind = iota
	bareName
	domainName
	ipAddress
)

// parseHost gives a host in the form that an Exit holds. IPv6 needs its brackets.
func parseHost(s string) (string, hostKind) {
	if s != "" && isDigits(s[:1]) {
		if addr, err := netip.ParseAddr(s); err == nil && addr.Is4() {
			return s, ipAddress
		}
	}
	if inner, ok := strings.CutPrefix(s, "["); ok {
		if addr, err := netip.ParseAddr(strings.TrimSuffix(inner, "]")); err == nil && addr.Zone() == "" && strings.HasSuffix(s, "]") {
			return addr.Unmap().String(), ipAddress
		}
		return "", noHost
	}
	if !isASCII(s) {
		ascii, err := idna.Lookup.ToASCII(s)
		if err != nil {
			return "", noHost
		}
		s = ascii
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	if s == "" || len(s) > 253 || strings.ContainsFunc(s, isInvalidInHost) || strings.Contains(s, "..") ||
		s[0] == '.' || s[0] == '-' || s[len(s)-1] == '.' {
		return "", noHost
	}
	switch last := s[strings.LastIndexByte(s, '.')+1:]; {
	case !strings.ContainsFunc(last, unicode.IsLetter):
		return parsePaddedIPv4(s)
	case last == s && s != "localhost":
		return s, bareName
	case isDigits(last[:1]):
		// No top-level domain begins with a digit: this is a mistyped address.
		return "", noHost
	}
	return s, domainName
}

func isInvalidInHost(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
}

// parsePaddedIPv4 reads leading zeros as padding, which lists add so that they sort.
func parsePaddedIPv4(s string) (string, hostKind) {
	if strings.Count(s, ".") == 3 {
		if addr, err := netip.ParseAddr(leadingZeros.ReplaceAllString(s, "$1")); err == nil {
			return addr.String(), ipAddress
		}
	}
	return "", noHost
}

var leadingZeros = regexp.MustCompile(`\b0+(\d)`)

// parseHostCell reads a host that has a cell to itself, where IPv6 needs no brackets.
func parseHostCell(s string) (string, hostKind) {
	if strings.Count(s, ":") > 1 && s[0] != '[' {
		s = "[" + s + "]"
	}
	return parseHost(s)
}

func parseAddressCell(s string) netip.Addr {
	if host, kind := parseHostCell(s); kind == ipAddress {
		return netip.MustParseAddr(host)
	}
	return netip.Addr{}
}

// foldName reduces a name to its lower-case letters and digits, without accents.
func foldName(s string) string {
	if !isASCII(s) {
		s = norm.NFKD.String(s)
	}
	return strings.Map(func(r rune) rune {
		if isAlphanumeric(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, s)
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf })
}

func equalsAnyFold(s string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return len(s) == len(word) && strings.EqualFold(s, word) })
}

// isPadding covers white space and the invisible characters that come along
// when text is copied, joined or exported.
func isPadding(r rune) bool {
	if r < utf8.RuneSelf {
		return r == ' ' || r == 0 || r >= '\t' && r <= '\r'
	}
	return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r)
}

func trimPadding(s string) string { return strings.TrimFunc(s, isPadding) }
