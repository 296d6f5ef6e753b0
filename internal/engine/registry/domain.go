package registry

import (
	"cmp"
	"hash/fnv"
	"iter"
	"net/netip"
	"slices"
	"strconv"

	"github.com/exitvane/exitvane/internal/exit"
)

// byAddress is the kind of the domains of exits that have one egress address. Only pins use those.
const byAddress = exit.DomainKindCount

// DomainKey identifies a failure domain.
type DomainKey struct {
	Kind exit.DomainKind
	Name string
}

// FailureDomain is a set of exits that fail together: a cohort, a gateway, an ASN, a range or an address.
type FailureDomain struct {
	DomainKey
	members []*Exit
	// pinCount is the sum of an address's members' pin counts.
	pinCount int
}

// IsInformative reports whether one member's outcome predicts another's. It is false for nil.
func (d *FailureDomain) IsInformative() bool {
	return d != nil && (len(d.members) > 1 || d.Kind == exit.ByGateway)
}

// IsDomainGone reports whether a failure domain has no member left, once any list has been read.
func (r *Registry) IsDomainGone(key DomainKey) bool { return r.hasListedExit && r.domains[key] == nil }

// ExitsInRange yields the members of a range, and nothing for another kind of domain.
func (r *Registry) ExitsInRange(key DomainKey) iter.Seq[*Exit] {
	var members []*Exit
	if d := r.domains[key]; d != nil && key.Kind == exit.ByRange {
		members = slices.Clone(d.members) // The caller may release the lock.
	}
	return slices.Values(members)
}

// updateDomains recomputes x.Domains. An exit in no pool has none.
func (x *Exit) updateDomains() {
	var names exit.FailureDomains
	if x.InPool() {
		names[exit.ByCohort], names[exit.ByGateway] = x.Listed.Cohort, string(x.Listed.Gateway)
		if x.ASN != 0 {
			names[exit.ByASN] = "AS" + strconv.FormatUint(uint64(x.ASN), 10)
		}
		if addr := cmp.Or(x.Egress, x.dialAddress); addr.IsValid() {
			names[exit.ByRange] = exit.Range(addr).String()
		}
	}
	for kind, name := range names {
		x.Domains[kind] = x.changeDomain(x.Domains[kind], DomainKey{exit.DomainKind(kind), name})
	}
}

// setAddress moves x and its pins to an address, or to none if egress is zero.
func (x *Exit) setAddress(egress netip.Addr) {
	name, _ := egress.MarshalText() // It cannot fail, and is empty for the zero address.
	pinCount := x.PinCount
	x.addPins(-pinCount)
	x.address = x.changeDomain(x.address, DomainKey{byAddress, string(name)})
	x.addPins(pinCount)
}

// changeDomain moves x from old, which may be nil, to the domain key, and returns that. An empty name is no domain.
func (x *Exit) changeDomain(old *FailureDomain, key DomainKey) *FailureDomain {
	domains, index := x.registry.domains, &x.memberIndexes[key.Kind]
	if old != nil && old.DomainKey == key {
		return old
	}
	if old != nil {
		last := len(old.members) - 1
		old.members[*index], old.members[last].memberIndexes[key.Kind] = old.members[last], *index
		if old.members = slices.Delete(old.members, last, last+1); last == 0 {
			delete(domains, old.DomainKey)
		}
	}
	if key.Name == "" {
		return nil
	}
	if domains[key] == nil {
		domains[key] = &FailureDomain{DomainKey: key}
	}
	d := domains[key]
	*index, d.members = int32(len(d.members)), append(d.members, x)
	return d
}

// DomainNames returns the names of the exit's failure domains.
func (x *Exit) DomainNames() (names exit.FailureDomains) {
	for kind, d := range x.Domains {
		if d != nil {
			names[kind] = d.Name
		}
	}
	return names
}

// SharesAddress reports whether x and y have the same egress address. y may be nil.
func (x *Exit) SharesAddress(y *Exit) bool {
	return x == y || y != nil && x.address != nil && x.address == y.address
}

// ExitsWithSameAddress returns the exits known to have x's egress address, including x.
func (x *Exit) ExitsWithSameAddress() []*Exit { return cmp.Or(x.address, &FailureDomain{}).members }

// RateLimitKeys returns hashes of the exit's egress address, of that address's /64 if it is IPv6, and of its range.
// They are the same on every node. Each is 0 if it is unknown, and all are for a rotating gateway.
func (x *Exit) RateLimitKeys() (address, prefix, network uint64) {
	if keys := &x.rateLimitKeys; keys[0] == 0 && x.KeepsAddress() {
		if keys[0] = hashName(string(x.id)); x.address != nil {
			keys[0] = hashName(x.address.Name)
		}
		if x.Egress.Unmap().Is6() {
			keys[1] = hashName(netip.PrefixFrom(x.Egress, 64).Masked().String())
		}
		if d := x.Domains[exit.ByRange]; d != nil {
			keys[2] = hashName(d.Name)
		}
	}
	return x.rateLimitKeys[0], x.rateLimitKeys[1], x.rateLimitKeys[2]
}

func hashName(name string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return hash.Sum64()
}
