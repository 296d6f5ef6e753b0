package registry

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/exitvane/exitvane/internal/exit"
)

// List is a list of exits with derived data, which is computed outside the engine's lock.
type List struct {
	exits    []exit.Exit
	ids      []exit.ID
	metadata []listMetadata
	// idByLogin is empty for a login that several exits share.
	idByLogin map[exit.Login]exit.ID
}

// listMetadata is what an exit's list implies about it.
type listMetadata struct {
	login exit.Login
	// dialAddress is set if the host is an IP address that no other exit shares.
	dialAddress     netip.Addr
	credentialGroup *credentialGroup
}

// A credentialGroup is the exits of a list whose passwords probably change together: those with
// equal credentials, or else all those with unique credentials.
type credentialGroup struct {
	size int
	// accepted is when a member last accepted its login.
	accepted lastEvent
}

// NewList computes the derived data for exits.
func NewList(exits []exit.Exit) List {
	l := List{exits, make([]exit.ID, len(exits)), make([]listMetadata, len(exits)), map[exit.Login]exit.ID{}}
	countByHost, groups, uniqueGroup := map[string]int{}, map[[2]string]*credentialGroup{}, new(credentialGroup)
	for i, x := range exits {
		credentials := [2]string{x.User, x.Password}
		if groups[credentials] == nil {
			groups[credentials] = new(credentialGroup)
		}
		groups[credentials].size++
		countByHost[x.Host]++
		l.ids[i], l.metadata[i] = x.ID(), listMetadata{login: x.Login(), credentialGroup: groups[credentials]}
	}
	for i, x := range exits {
		m := &l.metadata[i]
		if m.credentialGroup.size == 1 {
			m.credentialGroup = uniqueGroup
			uniqueGroup.size++
		}
		if countByHost[x.Host] == 1 {
			m.dialAddress, _ = netip.ParseAddr(x.Host) // A host name has no range.
		}
		if id, isKnown := l.idByLogin[m.login]; isKnown && id != l.ids[i] {
			l.idByLogin[m.login] = ""
		} else if m.login != "" {
			l.idByLogin[m.login] = l.ids[i]
		}
	}
	return l
}

// SetExits replaces the pool's listed exits.
func (p *Pool) SetExits(list List, now instant) {
	r, old := p.registry, p.listed
	p.aliasChangedPasswords(list)
	for _, x := range old {
		x.pools = deleteItem(x.pools, p)
	}
	p.listed, p.isLoaded = make([]*Exit, 0, len(list.exits)), true
	for _, i := range r.env.Rand.Perm(len(list.exits)) {
		if x := r.GetOrAddExit(list.ids[i]); !p.Contains(x) {
			x.pools, x.listMetadata, p.listed = insertPool(x.pools, p), list.metadata[i], append(p.listed, x)
			x.setListed(list.exits[i], now)
		}
	}
	p.rebuildSubsets(now)
	for _, x := range old {
		if !x.InPool() {
			x.updateUsable()
			x.updateDomains()
		}
	}
	for _, x := range p.listed {
		if x.updateUsable(); x.checkAt == 0 && !x.isChecking {
			r.HealthChecks.ScheduleCheck(x, now)
		}
	}
}

// aliasChangedPasswords finds each exit whose login matches exactly one entry of list with a new ID, which contains a
// hash of the password. The exit keeps its first ID, under which its pairs and pins are stored, and the new one is an alias.
func (p *Pool) aliasChangedPasswords(list List) {
	previous := p.listed
	if !p.isLoaded || p.HasUnreadList {
		// The previous list is known only from the store.
		stored := slices.DeleteFunc(slices.Collect(maps.Values(p.registry.exits)), func(x *Exit) bool { return x.Listed != nil || x.storedPool != p.Name() })
		previous = append(stored, previous...)
	}
	matches := map[exit.ID][]*Exit{}
	for _, x := range previous {
		if id := list.idByLogin[x.login]; id != "" && p.registry.Lookup(id) == nil {
			matches[id] = append(matches[id], x)
		}
	}
	for id, exits := range matches {
		if len(exits) == 1 {
			exits[0].setAlias(id)
			exits[0].markUnsaved()
		}
	}
}

func (x *Exit) setAlias(id exit.ID) {
	delete(x.registry.aliases, x.alias)
	if x.alias = id; id != "" {
		x.registry.aliases[id] = x
	}
}

func (x *Exit) recordLoginAccepted(began instant) {
	if x.credentialGroup != nil {
		x.credentialGroup.accepted.recordEvent(x, began)
	}
}

// MayHaveStalePassword reports whether x's credential group has other members, and none has accepted its
// login after since. The provider may then have changed all their passwords.
func (x *Exit) MayHaveStalePassword(since instant) bool {
	group := x.credentialGroup
	return group != nil && group.size > 1 && group.accepted.lastExcluding(x) < since
}
