package mocknet

import (
	"maps"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// GatewayConfig describes a provider's gateway.
type GatewayConfig struct {
	Scheme exit.Scheme
	// User and Password may hold {id}, {country} and {COUNTRY}. The gateway
	// takes 8 digits for an id, and a country only in that letter case or left out.
	User, Password string
	// Ports is the size of a port range, in which each port keeps an address; 0 means one port.
	Ports int
	// Lifetime is how long an identity keeps its address before that changes unannounced; 0 means without limit.
	Lifetime time.Duration
	// Rotating gives every connection a new address.
	Rotating bool
	// Country is where addresses are when no country is asked for.
	Country string
	Latency time.Duration
}

// Gateway is an exit with many addresses. Faults and records work as for any Exit.
type Gateway struct {
	*Exit
	config GatewayConfig
	// forms are the credentials that it takes: with a country, and without.
	forms []*regexp.Regexp

	mu         sync.Mutex
	identities map[identityKey]identity
}

type identityKey struct {
	port        int
	id, country string
}

// StartGateway starts a gateway.
func (w *World) StartGateway(config GatewayConfig) *Gateway {
	g := &Gateway{config: config, identities: make(map[identityKey]identity)}
	anywhere := exit.Gateway{Template: exit.Exit{User: config.User, Password: config.Password}}.GenerateExit(exit.LastToken, "")
	g.forms = []*regexp.Regexp{
		credentialsForm(config.User, config.Password),
		credentialsForm(anywhere.User, anywhere.Password),
	}
	g.Exit = w.startServing(ExitConfig{Scheme: config.Scheme, User: config.User, Password: config.Password, Latency: config.Latency}, max(1, config.Ports), g.checkLogin)
	return g
}

func credentialsForm(user, password string) *regexp.Regexp {
	const id = `(?P<id>[1-9]\d{7})`
	return regexp.MustCompile("^" + strings.NewReplacer(
		`\{id\}`, id, strconv.Itoa(exit.LastToken), id,
		`\{country\}`, `(?P<country>[a-z]{2})`, `\{COUNTRY\}`, `(?P<country>[A-Z]{2})`,
	).Replace(regexp.QuoteMeta(user+"\n"+password)) + "$")
}

// URL is the gateway as a Caddyfile's gateway line has it, with its placeholders and port range.
func (g *Gateway) URL() string {
	u := strings.NewReplacer("%7B", "{", "%7D", "}").Replace(g.Exit.URL())
	if last := g.Spec().LastPort; last != 0 {
		u += "-" + strconv.Itoa(int(last))
	}
	return u
}

// Spec is the gateway as the engine takes it.
func (g *Gateway) Spec() exit.Gateway {
	spec := exit.Gateway{Template: g.Exit.Spec(), Lifetime: g.config.Lifetime}
	spec.Template.Rotating = g.config.Rotating
	if len(g.ports) > 1 {
		spec.LastPort = uint16(g.ports[len(g.ports)-1])
	}
	return spec
}

// ID is the id of the gateway's class.
func (g *Gateway) ID() exit.ID { return g.Spec().ID() }

// Addresses lists the addresses that its identities have now.
func (g *Gateway) Addresses() []netip.Addr {
	g.mu.Lock()
	defer g.mu.Unlock()
	var addresses []netip.Addr
	for _, who := range g.identities {
		if !g.isExpired(who) {
			addresses = append(addresses, who.egress)
		}
	}
	return addresses
}

func (g *Gateway) isExpired(who identity) bool {
	return g.config.Lifetime > 0 && time.Since(who.since) > g.config.Lifetime
}

func (g *Gateway) checkLogin(c *conn, user, password string) (identity, bool) {
	key, ok := g.parseLogin(user + "\n" + password)
	if !ok {
		return identity{}, false
	}
	key.port = c.LocalAddr().(*net.TCPAddr).Port
	generate := func() identity { return identity{c.exit.world.newEgress(), key.country, time.Now()} }
	if g.config.Rotating {
		if c.egress == nil {
			c.egress = new(generate())
		}
		return *c.egress, true
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	who, known := g.identities[key]
	if !known || g.isExpired(who) {
		maps.DeleteFunc(g.identities, func(_ identityKey, who identity) bool { return g.isExpired(who) })
		who = generate()
		g.identities[key] = who
	}
	return who, true
}

func (g *Gateway) parseLogin(credentials string) (key identityKey, ok bool) {
	key.country = g.config.Country
	for _, form := range g.forms {
		match := form.FindStringSubmatch(credentials)
		if match == nil {
			continue
		}
		if i := form.SubexpIndex("id"); i >= 0 {
			key.id = match[i]
		}
		if i := form.SubexpIndex("country"); i >= 0 {
			key.country = strings.ToLower(match[i])
		}
		return key, true
	}
	return key, false
}
