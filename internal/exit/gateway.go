package exit

import (
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Gateway is one provider address behind which there are many exits. They are
// told apart by {id} in the credentials or by the port, or not at all when the
// template is Rotating. A routed prefix of this machine is a gateway too, and
// its addresses are the exits.
type Gateway struct {
	// Template may hold {id}, {country} and {COUNTRY} in its user and
	// password. Its Country is used when the client asks for none.
	Template Exit
	// LastPort ends a range that begins at the template's port; 0 means no range.
	LastPort uint16
	// Prefix is set instead if the template is Local.
	Prefix netip.Prefix
	// Identities is how many are kept for rotating traffic; 0 means DefaultIdentities.
	Identities int
	// Lifetime is how long the provider keeps an identity; 0 means indefinitely.
	Lifetime time.Duration
}

// DefaultIdentities is how many identities a gateway keeps for rotating traffic.
const DefaultIdentities = 20

// Tokens for {id} have 8 digits and no leading zero, which suits the providers
// that require a number as well as those that require exactly 8 characters.
const (
	FirstToken = 10_000_000
	LastToken  = 99_999_999
)

// ID names the gateway as a class.
func (g Gateway) ID() ID {
	if g.Prefix.IsValid() {
		return formatLocalID(g.Prefix.String())
	}
	if g.LastPort == 0 {
		return g.Template.ID()
	}
	return ID(g.Template.Addr() + "-" + strconv.Itoa(int(g.LastPort)) + g.Template.formatFingerprint())
}

// Login is as for an exit.
func (g Gateway) Login() Login { return hashLogin(g.Template, strconv.Itoa(int(g.LastPort))) }

// HasID reports whether tokens are random, not sequential: the
// credentials hold {id}, or the prefix is a large one.
func (g Gateway) HasID() bool {
	return g.hasPlaceholder("{id}") || g.Prefix.IsValid() && countHostBits(g.Prefix) > maxSequentialBits
}

// HasCountry reports whether the gateway can be asked for any country.
func (g Gateway) HasCountry() bool {
	return g.hasPlaceholder("{country}") || g.hasPlaceholder("{COUNTRY}")
}

func (g Gateway) hasPlaceholder(placeholder string) bool {
	return strings.Contains(g.Template.User, placeholder) || strings.Contains(g.Template.Password, placeholder)
}

// Ports is the number of ports that the gateway has, or of addresses in a small prefix.
func (g Gateway) Ports() int {
	if g.Prefix.IsValid() && !g.HasID() {
		_, count := getSequentialRange(g.Prefix)
		return int(count)
	}
	return max(1, int(g.LastPort)-int(g.Template.Port)+1)
}

// GenerateExit returns the exit that a token stands for. The token fills {id} and
// chooses the port; the same token and country always give the same exit.
func (g Gateway) GenerateExit(token uint32, country string) Exit {
	e := g.Template
	e.Gateway = g.ID()
	if g.Prefix.IsValid() {
		return e.WithSource(pickAddress(g.Prefix, token))
	}
	e.Port += uint16(token % uint32(g.Ports()))
	if country != "" && g.HasCountry() {
		e.Country = country
	}
	fill := strings.NewReplacer("{id}", strconv.Itoa(int(token)), "{country}", e.Country, "{COUNTRY}", strings.ToUpper(e.Country))
	for _, field := range []*string{&e.User, &e.Password} {
		if e.Country == "" {
			*field = stripCountry(*field)
		}
		*field = fill.Replace(*field)
	}
	return e
}

var countryParameter = regexp.MustCompile(`(^|__|[-_;,+])(?i:(?:country|cc|cr|region)[-_.=])?\{(?:country|COUNTRY)\}([-_;,+])?`)

// stripCountry drops the whole country parameter, key and one separator
// included: providers read its absence as "anywhere", and an empty value as an error.
func stripCountry(credential string) string {
	return countryParameter.ReplaceAllStringFunc(credential, func(match string) string {
		if parts := countryParameter.FindStringSubmatch(match); parts[2] != "" {
			return parts[1]
		}
		return ""
	})
}
