package config

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/policy"
)

// Handler describes one forward proxy.
type Handler struct {
	// Exits given here form a pool of the handler's own, which is its default.
	Pool

	// The app's pools that clients may select; the first is the default. It may
	// be left out if the handler has its own exits, or the app has just one pool.
	Pools []string `json:"pools,omitempty" caddyfile:"pool NAME…"`

	// These apply to every origin.
	Rules

	// Groups of hosts that count as one origin, with their own settings. The most exact match wins.
	Origins []Origin `json:"origins,omitempty" caddyfile:"origin HOST… { }"`

	// Whether to decrypt TLS tunnels, so that statuses and pages can be seen:
	// true for all hosts, or a list of hosts.
	Inspect Inspect `json:"inspect,omitzero" caddyfile:"inspect [HOST…]"`

	// A shared HTTP cache for plain HTTP and inspected tunnels. Default: none.
	Cache *Cache `json:"cache,omitempty" caddyfile:"cache [on|off] { }"`

	// PEM files with roots to trust, beside the system's.
	Trust []string `json:"trust,omitempty" caddyfile:"trust FILE…"`

	// Accounts, one of which every client must give. Without these and
	// allow_clients, only loopback clients are served.
	BasicAuth []User `json:"basic_auth,omitempty" caddyfile:"basic_auth USER PASSWORD { }"`

	// Addresses and CIDRs, one of which must hold every client.
	AllowClients []string `json:"allow_clients,omitempty" caddyfile:"allow_clients CIDR…"`

	// The ports that may be reached. Default: all.
	Ports []int `json:"ports,omitempty" caddyfile:"ports PORT…"`

	// Rules for the hosts that may be reached; the first match wins. Literal
	// private addresses are denied unless a rule allows them.
	ACL []ACLRule `json:"acl,omitempty" caddyfile:"acl { }"`

	// Whether to respond with 407 until a client names a session or a slot.
	RequireSession bool `json:"require_session,omitempty" caddyfile:"require_session [on|off]"`

	// A file with one User-Agent on each line, from which each session gets one.
	UserAgents string `json:"user_agents,omitempty" caddyfile:"user_agents FILE"`
}

// User is a basic_auth account.
type User struct {
	// Name may hold hyphens, but no colon.
	Name string `json:"user"`
	// Password must not be empty.
	Password string `json:"password"`
	// Pools are the only ones of the handler's that this user may use, be it by
	// choice or as a fallback. The first is the user's default. Default: all.
	Pools []string `json:"pools,omitempty" caddyfile:"pool NAME…"`
	// Rate caps the user's requests to all origins together, such as "20/s".
	Rate Text `json:"rate,omitempty" caddyfile:"rate COUNT/PERIOD"`
	// Budget is the traffic after which the user's requests are rejected, such as "10GB/month". With an array, all apply.
	Budget TextList `json:"budget,omitempty" caddyfile:"budget SIZE/PERIOD…"`
}

// ACLRule is one line of an acl. Exactly one field is set. A subject is a host,
// *.host, an address, a CIDR, a range of addresses or "all".
type ACLRule struct {
	// Subjects that may be reached, even if they are private.
	Allow []string `json:"allow,omitempty" caddyfile:"allow SUBJECT…"`
	// Subjects that may not be reached.
	Deny []string `json:"deny,omitempty" caddyfile:"deny SUBJECT…"`
}

// Origin is a group of hosts that is learned about as one, under the name of the first.
type Origin struct {
	// Host names, each exact or as *.host.
	Hosts []string `json:"hosts"`

	// The app's pool that takes this origin's traffic, whatever the client or its
	// user's block chooses. A session has a pin of its own there.
	Pool string `json:"pool,omitempty" caddyfile:"pool NAME"`

	// Whether to decrypt this origin's TLS tunnels. Default: as the handler says.
	Inspect *bool `json:"inspect,omitempty" caddyfile:"inspect [on|off]"`

	// A policy without a name builds on the handler's. A rule for a type of asset
	// overrides the handler's, and rules for blocks add to the handler's.
	Rules
}

// Rules are the settings that both a handler and an origin have.
type Rules struct {
	// The name of a policy, or an object of settings with an optional "name"
	// to build on. Default: "balanced".
	Policy policy.Choice `json:"policy,omitzero" caddyfile:"policy [NAME] { }"`

	// Types of assets to deny, or to send through another pool.
	Assets Assets `json:"assets,omitzero" caddyfile:"assets deny|allow|pool [NAME] TYPE…"`

	// Rules by which a response counts as a block.
	BlockIf []blockrule.Rule `json:"block_if,omitempty" caddyfile:"block_if status|header|body|body_regexp|redirect VALUE…"`

	// Rules that a 200 to a GET must meet, or it counts as a block.
	BlockUnless []blockrule.Rule `json:"block_unless,omitempty" caddyfile:"block_unless header|body|body_regexp VALUE…"`

	// Which built-in signals of challenge pages to ignore. Default: none.
	Challenges Challenges `json:"challenges,omitzero" caddyfile:"challenges off [VENDOR…]"`
}

// Challenges turns the built-in signals of challenge pages off.
type Challenges struct {
	// The vendors whose signals are ignored, or "all".
	Off []string `json:"off,omitempty"`
}

// UnmarshalJSON also accepts a Caddyfile's words, as in "off cloudflare".
func (c *Challenges) UnmarshalJSON(raw []byte) error {
	var words string
	if json.Unmarshal(raw, &words) == nil {
		return c.AddWords(strings.Fields(words))
	}
	type object Challenges
	return json.Unmarshal(raw, (*object)(c))
}

// AddWords adds the arguments of a challenges directive.
func (c *Challenges) AddWords(words []string) error {
	if len(words) == 0 || words[0] != "off" {
		return errors.New("challenges is written as: challenges off [VENDOR…]")
	}
	if len(words) == 1 {
		c.Off = append(c.Off, blockrule.AllVendors)
	}
	for _, word := range words[1:] {
		c.Off = append(c.Off, strings.ToLower(word))
	}
	return blockrule.CheckVendors(c.Off)
}

// Inspect selects the TLS tunnels that are decrypted.
type Inspect struct {
	All   bool
	Hosts []string
}

// MarshalJSON writes a boolean or the hosts.
func (i Inspect) MarshalJSON() ([]byte, error) {
	if i.All || len(i.Hosts) == 0 {
		return json.Marshal(i.All)
	}
	return json.Marshal(i.Hosts)
}

// UnmarshalJSON reads a boolean or a list of hosts.
func (i *Inspect) UnmarshalJSON(raw []byte) error {
	if json.Unmarshal(raw, &i.All) != nil && json.Unmarshal(raw, &i.Hosts) != nil {
		return errors.New("inspect: expected true, false or a list of hosts")
	}
	return nil
}

// Cache turns the shared HTTP cache on. In JSON, true stands for the defaults and false for no cache.
type Cache struct {
	// The disk space that entries may take, such as "2GB". Default: 1GB.
	MaxSize Text `json:"max_size,omitempty" caddyfile:"max_size SIZE…"`

	// What is stored: "static" (the default) for scripts, stylesheets, images, fonts and media, or "all".
	Store string `json:"store,omitempty" caddyfile:"store static|all"`

	isOff bool
}

// UnmarshalJSON reads an object or a boolean.
func (c *Cache) UnmarshalJSON(raw []byte) error {
	var isOn bool
	if json.Unmarshal(raw, &isOn) == nil {
		c.isOff = !isOn
		return nil
	}
	type object Cache
	return json.Unmarshal(raw, (*object)(c))
}

// IsOn reports whether the cache is configured and not false. c may be nil.
func (c *Cache) IsOn() bool { return c != nil && !c.isOff }

// Assets has rules by type of asset: image, font, media, stylesheet or script.
type Assets struct {
	// The types that get an empty 204 at once.
	Deny []asset.Type `json:"deny,omitempty"`

	// The types that an origin forwards as usual, despite a rule of its handler.
	Allow []asset.Type `json:"allow,omitempty"`

	// The types that go through another pool, by the name of that pool.
	Pool map[string][]asset.Type `json:"pool,omitempty"`
}
