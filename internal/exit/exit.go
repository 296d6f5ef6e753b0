// Package exit defines an upstream proxy, its id and the classes it belongs to.
package exit

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
	"unique"
)

// Scheme is the protocol that an exit speaks.
type Scheme string

// The schemes. The exit resolves names under all of them but SOCKS4.
const (
	HTTP    Scheme = "http"
	HTTPS   Scheme = "https"
	SOCKS5  Scheme = "socks5"
	SOCKS5H Scheme = "socks5h"
	SOCKS4  Scheme = "socks4"
	SOCKS4A Scheme = "socks4a"
)

// Schemes lists every scheme.
var Schemes = []Scheme{HTTP, HTTPS, SOCKS5, SOCKS5H, SOCKS4, SOCKS4A}

// ID names an exit wherever it is shown or stored. It holds no credentials.
type ID string

// Exit is an upstream proxy with its credentials, or an address of this machine.
type Exit struct {
	Scheme Scheme
	// Host is a lower-case name or an address, IPv6 without brackets.
	Host string
	Port uint16

	User     string `json:"-"`
	Password string `json:"-"`

	// Egress is the address that origins see, if the list gives it.
	Egress netip.Addr
	// Country is a lower-case ISO 3166 code, or empty.
	Country string
	ASN     uint32
	Cohort  string
	// Price is that of the exit's source, and overrides the pool's.
	Price Price

	// Gateway is the gateway that generated this exit, or empty.
	Gateway ID
	// Rotating marks a gateway that changes address on every connection.
	// Connections to it are never reused.
	Rotating bool
	// Via is the front proxy through which the exit is reached, or zero. As a handle it keeps Exit comparable by value.
	Via unique.Handle[Exit] `json:"-"`
}

// Price is an optional price of traffic. The zero value is unset, which differs from a price of 0.
type Price struct {
	PerGB float64
	IsSet bool
}

// PerGBOr returns the price of a GB, or defaultPerGB if the price is unset.
func (p Price) PerGBOr(defaultPerGB float64) float64 {
	if p.IsSet {
		return p.PerGB
	}
	return defaultPerGB
}

// FrontProxy returns the proxy through which the exit is reached, or nil.
func (e *Exit) FrontProxy() *Exit {
	if e.Via == (unique.Handle[Exit]{}) {
		return nil
	}
	return new(e.Via.Value())
}

// Addr is the address to dial.
func (e Exit) Addr() string {
	if strings.Contains(e.Host, ":") {
		return "[" + e.Host + "]:" + strconv.Itoa(int(e.Port))
	}
	return e.Host + ":" + strconv.Itoa(int(e.Port))
}

// ID is host:port, plus ~ and a hash of the credentials where there are any.
// That of a local exit is local:ADDRESS, or local alone.
func (e Exit) ID() ID {
	if e.Scheme == Local {
		return formatLocalID(e.Host)
	}
	return ID(e.Addr() + e.formatFingerprint())
}

// Login is a hash of all that identifies an exit except its password. It holds no credentials.
type Login string

// Login is empty for an exit without a password.
func (e Exit) Login() Login { return hashLogin(e, e.Egress.String()) }

func hashLogin(e Exit, more string) Login {
	if e.Password == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(e.Addr() + "\x00" + e.User + "\x00" + more))
	return Login(hex.EncodeToString(sum[:8]))
}

// String keeps credentials out of anything that prints an Exit.
func (e Exit) String() string { return string(e.ID()) }

// GoString does the same for %#v.
func (e Exit) GoString() string { return e.String() }

func (e Exit) formatFingerprint() string {
	if e.User == "" && e.Password == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(e.User + "\x00" + e.Password))
	return "~" + hex.EncodeToString(sum[:4])
}
