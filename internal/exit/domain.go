package exit

import "net/netip"

// DomainKind is a way in which exits fail together.
type DomainKind uint8

// The kinds of failure domain, from the widest to the narrowest.
const (
	ByCohort DomainKind = iota
	ByGateway
	ByASN
	ByRange
	DomainKindCount = 4
)

func (k DomainKind) String() string {
	return [DomainKindCount]string{"cohort", "gateway", "asn", "range"}[k]
}

// FailureDomains holds an exit's failure domain of each kind, or "" where it has none:
// a cohort's label, a gateway's id, "AS64500", "203.0.113.0/24".
type FailureDomains [DomainKindCount]string

// Range is the /24 or /48 around an address.
func Range(addr netip.Addr) netip.Prefix {
	addr = addr.Unmap().WithZone("")
	bits := 48
	if addr.Is4() {
		bits = 24
	}
	return netip.PrefixFrom(addr, bits).Masked()
}
