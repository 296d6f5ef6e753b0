// Package access decides who may use the proxy, what a client has asked for by
// its user name and headers, and which targets may be reached.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/h1"
)

// Config is a handler's access settings. The zero value serves loopback
// clients, and lets them reach every port of every public target.
type Config struct {
	// Users are the basic_auth accounts. If there are any, every client needs one.
	Users []config.User
	// AllowClients are CIDRs or addresses. If there are any, every client must be in one.
	AllowClients []string
	// Ports are the ports that may be reached; none means all.
	Ports []int
	// ACL is tried in order, and the first match wins.
	ACL []config.ACLRule
	// Pools are the pools that a client may select.
	Pools []string
	// RequireSession refuses traffic that names neither a session nor a slot.
	RequireSession bool
}

// maxCredentials is the longest user:password, in bytes.
const maxCredentials = 1024

// Authorizer applies a Config. It is safe for concurrent use.
type Authorizer struct {
	config   Config
	accounts []account
	clients  []netip.Prefix
	acl      []subject
	// userPools holds the pools of each user who may not use all.
	userPools map[string][]string
}

// account holds a digest, so that comparing takes the same time whatever the lengths.
type account struct {
	name     string
	password [sha256.Size]byte
}

// New checks a Config and makes an Authorizer of it.
func New(c Config) (*Authorizer, error) {
	auth := &Authorizer{config: c, userPools: map[string][]string{}}
	for _, user := range c.Users {
		if err := validateUser(user); err != nil {
			return nil, err
		}
		if len(user.Pools) > 0 {
			auth.userPools[user.Name] = user.Pools
		}
		auth.accounts = append(auth.accounts, account{user.Name, sha256.Sum256([]byte(user.Password))})
	}
	for _, client := range c.AllowClients {
		prefixes, err := parseAddressSet(client)
		if err != nil {
			return nil, fmt.Errorf("allow_clients: %w", err)
		}
		auth.clients = append(auth.clients, prefixes...)
	}
	for _, port := range c.Ports {
		if port < 1 || port > 65535 {
			return nil, fmt.Errorf("ports: %d is not between 1 and 65535", port)
		}
	}
	for _, rule := range c.ACL {
		subjects, err := compileRule(rule)
		if err != nil {
			return nil, err
		}
		auth.acl = append(auth.acl, subjects...)
	}
	return auth, nil
}

func validateUser(u config.User) error {
	switch {
	case u.Name == "":
		return errors.New("basic_auth: the user name is empty")
	case strings.Contains(u.Name, ":"):
		return errors.New("basic_auth: a user name cannot hold a colon; expected USER PASSWORD")
	case u.Password == "":
		return fmt.Errorf("basic_auth: the password of %q is empty; if it comes from the environment, set the variable", u.Name)
	case len(u.Name) > MaxName || len(u.Password) > 255:
		return fmt.Errorf("basic_auth: a user name may have %d bytes and a password 255", MaxName)
	}
	return nil
}

// AdmitClient checks a client, and reads what it selects. remoteAddr is the socket's
// peer as in http.Request.RemoteAddr. Call it for every request, since clients
// change their user name on one connection.
func (auth *Authorizer) AdmitClient(remoteAddr string, h h1.Header) (Client, *h1.ProxyError) {
	if denial := auth.admitPeer(remoteAddr); denial != nil {
		return Client{}, denial
	}
	name, password, denial := parseCredentials(h)
	if denial != nil {
		return Client{}, denial
	}
	user, selectors, denial := auth.authenticateUser(name, password)
	if denial != nil {
		return Client{}, denial
	}
	client := Client{User: user}
	if denial := auth.readSelectors(&client, selectors); denial != nil {
		return Client{}, denial
	}
	return auth.ApplySelectors(client, h)
}

func (auth *Authorizer) admitPeer(remoteAddr string) *h1.ProxyError {
	if len(auth.clients) == 0 && len(auth.accounts) > 0 {
		return nil
	}
	peer := peerAddr(remoteAddr)
	switch {
	case len(auth.clients) == 0 && !peer.IsLoopback():
		return h1.NewClientError(http.StatusForbidden, "This proxy serves only loopback clients until basic_auth or allow_clients is set.")
	case len(auth.clients) > 0 && !slices.ContainsFunc(auth.clients, func(p netip.Prefix) bool { return p.Contains(peer) }):
		return h1.NewClientError(http.StatusForbidden, "The client address %s is not in allow_clients.", peer)
	}
	return nil
}

func peerAddr(remoteAddr string) netip.Addr {
	if remoteAddr == "@" {
		return loopback // a Unix socket
	}
	peer, _ := netip.ParseAddrPort(remoteAddr) // the zero address is in no range
	return peer.Addr().Unmap().WithZone("")
}

// parseCredentials reads Proxy-Authorization. One that cannot be read is refused even
// where no password is needed, since it may have been meant to name a session.
func parseCredentials(h h1.Header) (name, password string, denial *h1.ProxyError) {
	value := h.Get("Proxy-Authorization")
	if value == "" {
		return "", "", nil
	}
	scheme, encoded, _ := strings.Cut(value, " ")
	encoded = strings.Trim(encoded, " =")
	if base64.RawStdEncoding.DecodedLen(len(encoded)) > maxCredentials {
		return "", "", h1.NewBadRequest("The proxy user and password are longer than %d bytes.", maxCredentials)
	}
	var room [128]byte
	decoded, err := base64.RawStdEncoding.AppendDecode(room[:0], []byte(encoded))
	if err != nil || !strings.EqualFold(scheme, "Basic") {
		return "", "", h1.NewClientError(http.StatusProxyAuthRequired, "Proxy-Authorization must use the Basic scheme.")
	}
	name, password, _ = strings.Cut(string(decoded), ":")
	return name, password, nil
}

// authenticateUser splits a proxy user into an account's name and the selectors after it.
func (auth *Authorizer) authenticateUser(name, password string) (user, selectors string, denial *h1.ProxyError) {
	if len(auth.accounts) == 0 {
		return "", skipUser(name), nil
	}
	if name == "" {
		return "", "", h1.NewClientError(http.StatusProxyAuthRequired, "This proxy needs a user name and password.")
	}
	digest := sha256.Sum256([]byte(password))
	for i := range auth.accounts {
		a := &auth.accounts[i]
		right := subtle.ConstantTimeCompare(digest[:], a.password[:]) == 1
		if right && len(a.name) > len(user) && hasHyphenatedPrefix(name, a.name) {
			user = a.name
		}
	}
	if user != "" {
		selectors = strings.TrimPrefix(name[len(user):], "-")
	}
	if user == "" || selectors != "" && findKeyword(selectors) == "" {
		return "", "", h1.NewClientError(http.StatusProxyAuthRequired, "The proxy user or password is wrong; the user may be followed by -session-, -slot-, -country- and -pool-.")
	}
	return user, selectors, nil
}
