package config

import "net/http"

// Pool is a set of exits. It needs at least one list, exit or gateway.
type Pool struct {
	// Lists of exits, in files or at URLs.
	Lists []List `json:"exits,omitempty" caddyfile:"exits FILE|URL { }"`

	// Exits written out in the config.
	Exits []Exit `json:"exit,omitempty" caddyfile:"exit URL { }"`

	// Provider addresses that each stand for many exits.
	Gateways []Gateway `json:"gateway,omitempty" caddyfile:"gateway URL { }"`

	// The pool to use when this one has no exit for an origin.
	Fallback string `json:"fallback,omitempty" caddyfile:"fallback POOL"`

	// What traffic costs, such as "4.50/GB". A source's own price overrides it.
	Price Text `json:"price,omitempty" caddyfile:"price AMOUNT/SIZE…"`

	// The traffic after which the pool stops, such as "40GB/month". The period
	// is a day, week or month of the calendar in UTC. With an array, all apply.
	Budget TextList `json:"budget,omitempty" caddyfile:"budget SIZE/PERIOD…"`
}

// HasSources reports whether the pool has a list, exit or gateway.
func (p Pool) HasSources() bool { return len(p.Lists)+len(p.Exits)+len(p.Gateways) > 0 }

// SourceOptions are the defaults for the exits of one source.
type SourceOptions struct {
	// The protocol: http (the default), https, socks5, socks5h, socks4 or socks4a.
	Scheme string `json:"scheme,omitempty" caddyfile:"scheme SCHEME"`

	// The country, as a two-letter code.
	Country string `json:"country,omitempty" caddyfile:"country CODE"`

	// The number of the autonomous system.
	ASN Text `json:"asn,omitempty" caddyfile:"asn NUMBER"`

	// A label for exits that are likely to fail together, such as one purchase.
	Cohort string `json:"cohort,omitempty" caddyfile:"cohort LABEL"`

	// What traffic through these exits costs, such as "1.20/GB". Default: the pool's price.
	Price Text `json:"price,omitempty" caddyfile:"price AMOUNT/SIZE…"`

	// A front proxy through which these exits are reached, written as a line of a list.
	Via string `json:"via,omitempty" caddyfile:"via URL"`
}

// List is a file or URL with a list of exits. In JSON, a string stands for its source.
type List struct {
	// The path of a file, or an http:// or https:// URL.
	Source string `json:"source" shorthand:"true"`

	// The time between fetches of a URL. Default: 10m. A file is read when it changes.
	Refresh Duration `json:"refresh,omitempty" caddyfile:"refresh DURATION"`

	// Headers for the requests to a URL.
	Header http.Header `json:"header,omitempty" caddyfile:"header NAME VALUE"`

	SourceOptions
}

// Exit is one upstream proxy, or an address or prefix of this machine. In JSON, a string stands for its URL.
type Exit struct {
	// The proxy, in any form that a line of a list may have. Or an address of this
	// machine: local://ADDRESS, local://ADDRESS/BITS, or local:// for the system's choice.
	URL string `json:"url" shorthand:"true"`

	// As for a gateway, if the URL is a local prefix.
	Identities int `json:"identities,omitempty" caddyfile:"identities COUNT"`

	// How long an address of a local prefix is used. Default: unlimited.
	Lifetime Duration `json:"lifetime,omitempty" caddyfile:"lifetime DURATION"`

	// A link that gives the exit a new address. It is called when the exit is blocked and has no session.
	RotateURL string `json:"rotate_url,omitempty" caddyfile:"rotate_url URL"`

	// The minimum time between two calls of rotate_url. Default: 2m.
	RotateInterval Duration `json:"rotate_interval,omitempty" caddyfile:"rotate_interval DURATION"`

	SourceOptions
}

// Gateway is a provider's address with many exits behind it. In JSON, a string stands for its URL.
type Gateway struct {
	// The proxy, with {id} in its credentials or with a range of ports.
	// {country} and {COUNTRY} in the credentials take the client's choice.
	URL string `json:"url" shorthand:"true"`

	// How many identities rotating traffic shares. Default: 20.
	Identities int `json:"identities,omitempty" caddyfile:"identities COUNT"`

	// How long the provider keeps an identity on one address. Default: unlimited.
	Lifetime Duration `json:"lifetime,omitempty" caddyfile:"lifetime DURATION"`

	// Whether the provider changes the address on every connection.
	Rotating bool `json:"rotating,omitempty" caddyfile:"rotating [on|off]"`

	SourceOptions
}

// MaxIdentities is the upper limit of Identities.
const MaxIdentities = 100_000
