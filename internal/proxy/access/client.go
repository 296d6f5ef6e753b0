package access

import (
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/exitvane/exitvane/internal/country"
	"github.com/exitvane/exitvane/internal/h1"
)

// MaxName is the longest name of a session, a slot or a user, in bytes.
const MaxName = 128

// Client is who is asking, and what they have selected. Any field may be empty,
// and at most one of Session and Slot is set.
type Client struct {
	// User is the basic_auth user. Without basic_auth it is empty, whatever the client says.
	User    string
	Session string
	Slot    string
	// Country is a lower-case ISO 3166 code.
	Country string
	// Pool is one of Config.Pools.
	Pool string
}

// selectors are the keywords of a proxy user, each with the header that does the same.
// A session comes after a slot, so that it wins.
var selectors = [...]struct{ keyword, header string }{
	{"slot", "Exitvane-Slot"},
	{"session", "Exitvane-Session"},
	{"country", "Exitvane-Country"},
	{"pool", "Exitvane-Pool"},
}

// ApplySelectors applies a request's Exitvane-* headers, which win over the proxy user.
// AdmitClient does so itself; call it for the requests inside an inspected tunnel.
func (auth *Authorizer) ApplySelectors(c Client, h h1.Header) (Client, *h1.ProxyError) {
	for _, s := range selectors {
		values := h.Values(s.header)
		if len(values) == 0 {
			continue
		}
		if slices.ContainsFunc(values, func(v string) bool { return v != values[0] }) {
			return Client{}, h1.NewBadRequest("The request has %s headers that differ.", s.header)
		}
		if values[0] == "" {
			continue
		}
		if denial := auth.applySelector(&c, s.keyword, values[0]); denial != nil {
			return Client{}, denial
		}
	}
	return c, nil
}

// readSelectors reads "session-NAME-country-XX" and the like, in any order.
// text is empty or begins with a keyword.
func (auth *Authorizer) readSelectors(c *Client, text string) *h1.ProxyError {
	for text != "" {
		key := findKeyword(text)
		var value string
		value, text = auth.cutValue(key, text[len(key)+1:])
		if key == "country" && c.Country != "" || key == "pool" && c.Pool != "" {
			return h1.NewBadRequest("The proxy user names a %s twice.", key)
		}
		if isSessionOrSlot(key) && (c.Session != "" || c.Slot != "") {
			return h1.NewBadRequest("The proxy user may name one session or one slot, not more.")
		}
		if denial := auth.applySelector(c, key, value); denial != nil {
			return denial
		}
	}
	return nil
}

// cutValue ends a value at the next keyword. A name may hold its own keyword,
// and a session's may hold "slot"; a pool's known name may hold any.
func (auth *Authorizer) cutValue(key, text string) (value, rest string) {
	from := 0
	if key == "pool" {
		for _, pool := range auth.config.Pools {
			if hasHyphenatedPrefix(text, pool) {
				from = max(from, len(pool))
			}
		}
	}
	for i := from; i < len(text); i++ {
		if text[i] != '-' {
			continue
		}
		next := findKeyword(text[i+1:])
		inName := isSessionOrSlot(key) && (next == key || next == "slot")
		if next != "" && !inName {
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}

func (auth *Authorizer) applySelector(c *Client, key, value string) *h1.ProxyError {
	switch {
	case value == "":
		return h1.NewBadRequest("The proxy user has nothing after %s-.", key)
	case len(value) > MaxName:
		return h1.NewBadRequest("The %s name has %d bytes; the limit is %d.", key, len(value), MaxName)
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return h1.NewBadRequest("The %s name must be UTF-8 text without control characters.", key)
	}
	switch key {
	case "session":
		c.Session, c.Slot = strings.Clone(value), "" // a copy, or the name would keep the password in memory
	case "slot":
		if c.Session == "" {
			c.Slot = strings.Clone(value)
		}
	case "country":
		code, ok := country.ParseCode(value)
		if !ok {
			return h1.NewBadRequest("The country %q is not a two-letter ISO 3166 code such as us, de or gb.", value)
		}
		c.Country = code
	case "pool":
		if denial := auth.CheckPool(c.User, value); denial != nil {
			return denial
		}
		c.Pool = strings.Clone(value)
	}
	return nil
}

// PoolsOf returns the pools that a user may use. The first is the default.
func (auth *Authorizer) PoolsOf(user string) []string {
	if pools, userPools := auth.userPools[user]; userPools {
		return pools
	}
	return auth.config.Pools
}

// IsRestricted reports whether a user may use only some pools.
func (auth *Authorizer) IsRestricted(user string) bool { return auth.userPools[user] != nil }

// CheckPool checks a user's choice of pool, which is empty for none.
func (auth *Authorizer) CheckPool(user, pool string) *h1.ProxyError {
	offered := slices.Contains(auth.config.Pools, pool)
	if pool == "" || offered && slices.Contains(auth.PoolsOf(user), pool) {
		return nil
	}
	choices := slices.DeleteFunc(slices.Clone(auth.PoolsOf(user)), func(own string) bool { return !slices.Contains(auth.config.Pools, own) })
	if offered {
		return h1.NewClientError(http.StatusForbidden, "The user %q may not use the pool %q, only: %s.", user, pool, strings.Join(choices, ", "))
	}
	return h1.NewBadRequest("The pool %q is not offered here; this proxy offers: %s.", pool, strings.Join(choices, ", "))
}

func isSessionOrSlot(key string) bool { return key == "session" || key == "slot" }

// findKeyword is the keyword with which text begins, if a hyphen follows it.
func findKeyword(text string) string {
	for _, s := range selectors {
		if n := len(s.keyword); len(text) > n && text[n] == '-' && strings.EqualFold(text[:n], s.keyword) {
			return s.keyword
		}
	}
	return ""
}

// skipUser drops what comes before the first selector. With no basic_auth it means nothing.
func skipUser(name string) string {
	for name != "" && findKeyword(name) == "" {
		_, name, _ = strings.Cut(name, "-")
	}
	return name
}

// hasHyphenatedPrefix reports whether text is words, or begins with words and a hyphen.
func hasHyphenatedPrefix(text, words string) bool {
	rest, ok := strings.CutPrefix(text, words)
	return ok && (rest == "" || rest[0] == '-')
}
