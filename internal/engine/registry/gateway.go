package registry

import (
	"cmp"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

// Gateway generates ephemeral exits behind one address of a provider. Pools that name the same gateway share it.
type Gateway struct {
	// DomainKey identifies the failure domain of the gateway's exits.
	DomainKey DomainKey

	registry *Registry
	config   exit.Gateway
	pools    []*Pool
	// nextPort counts the ports assigned, so that the least recently used comes next.
	nextPort uint32
	// reachedAt is when any of its exits last carried a request; failureCount counts their failures since.
	reachedAt    instant
	failureCount int
	lastFailure  lastEvent
	// dialedAt is when a check last connected to a port of its range.
	dialedAt instant
}

// getGatewayKey omits the settings that a reload can change without making it another gateway.
func getGatewayKey(config exit.Gateway) exit.Gateway {
	config.Identities, config.Lifetime = 0, 0
	return config
}

// ServesCountry reports whether the gateway has exits in a country; "" is any.
func (g *Gateway) ServesCountry(country string) bool {
	return country == "" || g.config.HasCountry() || g.config.Template.Country == country
}

// KeepsAddress reports whether a generated exit stays on one address.
func (g *Gateway) KeepsAddress() bool { return !g.config.Template.Rotating }

// IsFailing reports whether so many exits have failed consecutively that the gateway itself is at fault.
func (g *Gateway) IsFailing() bool {
	const minConsecutiveFailures = 3
	return g.failureCount >= minConsecutiveFailures
}

// getRotationSize returns the number of exits for rotating traffic. By default, half of a port range is left for sessions and replacements.
func (g *Gateway) getRotationSize(country string) int {
	switch c := &g.config; {
	case !g.ServesCountry(country):
		return 0
	case c.Template.Rotating && c.LastPort == 0:
		return 1
	case c.HasID():
		return cmp.Or(c.Identities, exit.DefaultIdentities)
	default:
		return min(c.Ports(), cmp.Or(c.Identities, min(exit.DefaultIdentities, (c.Ports()+1)/2)))
	}
}

// fillSubset adds the gateway's exits to s: those in old, and new ones as needed.
func (g *Gateway) fillSubset(s *Subset, old []*Exit, now instant) {
	missingCount := g.getRotationSize(s.country)
	for _, x := range old {
		if x.gateway == g && missingCount > 0 {
			s.addExit(x)
			missingCount--
		}
	}
	for range missingCount {
		g.addToSubset(s, now)
	}
}

// addToSubset adds one exit to s, unless s has all of the gateway's.
func (g *Gateway) addToSubset(s *Subset, now instant) {
	x, isNew := g.GenerateExit(s.country, now)
	if !s.Contains(x) {
		s.addExit(x)
	}
	if !isNew {
		s.Epoch++ // It may have pairs, which the subset's candidate sets must load.
	}
}

// GenerateExit returns a new exit. If all ports of a range are in use, it returns the one with the fewest pins.
func (g *Gateway) GenerateExit(country string, now instant) (x *Exit, isNew bool) {
	var leastUsedToken uint32
	for range g.config.Ports() + 1 {
		token := g.nextPort
		if g.nextPort++; g.config.HasID() {
			token = exit.FirstToken + g.registry.env.Rand.Uint32N(exit.LastToken-exit.FirstToken+1)
		}
		existing := g.registry.exits[g.config.GenerateExit(token, country).ID()]
		// An exit in no pool may belong to a stored session that has not been used yet.
		if existing == nil || !existing.InPool() && existing.PinCount == 0 {
			return g.createExit(token, country, now, now), true
		}
		if x == nil || existing.PinCount < x.PinCount {
			x, leastUsedToken = existing, token
		}
	}
	return g.createExit(leastUsedToken, country, now, now), false
}

// createExit returns the exit for token, with its lifetime starting at createdAt.
func (g *Gateway) createExit(token uint32, country string, createdAt, now instant) *Exit {
	generated := g.config.GenerateExit(token, country)
	x := g.registry.GetOrAddExit(generated.ID())
	if x.InPool() {
		return x
	}
	x.pools, x.gateway, x.Token, x.GatewayLogin = slices.Clone(g.pools), g, token, g.config.Login()
	if g.config.Lifetime > 0 && g.KeepsAddress() {
		x.ExpiresAt = createdAt.Add(g.config.Lifetime)
		g.registry.expiries.Add(x)
	}
	x.setListed(generated, now)
	x.updateUsable()
	return x
}

// RegenerateExit recreates the ephemeral exit id from the gateway that generates it, or else from
// the only one that has login, whose password may have changed. It returns nil if the pool has neither.
func (p *Pool) RegenerateExit(id exit.ID, login exit.Login, token uint32, country string, createdAt, now instant) *Exit {
	var matches []*Gateway
	for _, g := range p.Gateways {
		if g.config.GenerateExit(token, country).ID() == id {
			matches = []*Gateway{g}
			break
		} else if login != "" && g.config.Login() == login {
			matches = append(matches, g)
		}
	}
	if len(matches) != 1 {
		return nil
	}
	x := matches[0].createExit(token, country, createdAt, now)
	p.registry.HealthChecks.ScheduleCheck(x, now)
	return x
}

// IsEphemeral reports whether a gateway generated the exit (an identity). Such an exit is
// replaced when it fails, is not stored, and costs money to probe.
func (x *Exit) IsEphemeral() bool { return x.gateway != nil }

// ReplaceEphemeral gives rotating traffic a new exit instead of x, if x is ephemeral and its gateway has another.
func (x *Exit) ReplaceEphemeral(now instant) {
	if !x.IsEphemeral() || !x.KeepsAddress() {
		return
	}
	for _, s := range slices.Clone(x.subsets) {
		if successor, isNew := x.gateway.GenerateExit(s.country, now); isNew {
			s.removeExit(x)
			s.addExit(successor)
		}
	}
	x.retireIfUnused()
}

func (x *Exit) retireIfUnused() {
	if x.IsEphemeral() && len(x.subsets) == 0 && x.PinCount == 0 {
		x.retireEphemeral()
	}
}

// retireEphemeral removes an ephemeral exit. Its statistics remain in its gateway's failure domain.
func (x *Exit) retireEphemeral() {
	if !x.InPool() {
		return
	}
	x.registry.onRetired(x)
	for len(x.subsets) > 0 {
		x.subsets[0].removeExit(x)
	}
	x.pools, x.checkAt, x.ejectedUntil, x.isUsable = nil, 0, 0, false
	x.updateDomains()
	x.registry.deleteExit(x)
}

// RecordStall records an attempt that an ephemeral exit accepted and could not connect.
func (x *Exit) RecordStall(began instant) {
	if x.IsEphemeral() {
		x.gateway.lastFailure.recordEvent(x, began)
	}
}

// IsOnlyFailingExit reports whether x is ephemeral, and no other exit of its gateway has failed in the last minute.
func (x *Exit) IsOnlyFailingExit(now instant) bool {
	return x.IsEphemeral() && now.Sub(x.gateway.lastFailure.lastExcluding(x)) > time.Minute
}

// IsExpired reports whether x is ephemeral and past its lifetime.
func (x *Exit) IsExpired(now instant) bool { return x.ExpiresAt != 0 && now >= x.ExpiresAt }
