package balancer

import (
	"cmp"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
)

// A domain is the record of one failure domain on one origin: a range, an ASN, a gateway or a cohort.
// Its Ratio counts members that were found to work or to be blocked, not their every request.
type domain struct {
	Ratio
	trialCount int
	// members holds a range's pairs that have had a result. Of a larger range than a /24, it is a sample.
	members []*Pair
	// A range is isolated from isolatedAt to until, except for the members that an operator has exempted.
	isolatedAt, until instant
	exempt            []exit.ID
}

// domainTable holds an origin's failure domains.
type domainTable struct {
	domains map[registry.DomainKey]*domain
	// storedKeys names the domains that are saved: gateways and isolated ranges. Others are rebuilt from their pairs.
	storedKeys []registry.DomainKey
	// isolatedUntil is the latest end of any isolation.
	isolatedUntil instant
}

func (t *domainTable) ensureDomain(key registry.DomainKey, isStored bool) *domain {
	const maxStoredDomains = 256
	if t.domains == nil {
		t.domains = map[registry.DomainKey]*domain{}
	}
	if t.domains[key] == nil {
		t.domains[key] = &domain{}
	}
	if isStored && !slices.Contains(t.storedKeys, key) {
		t.storedKeys = container.AppendBounded(t.storedKeys, key, maxStoredDomains)
	}
	return t.domains[key]
}

// estimateDomain returns the success probability of an untried member of a failure domain, given its prior.
func (t *domainTable) estimateDomain(key registry.DomainKey, prior float64) float64 {
	if d := t.domains[key]; d != nil {
		return d.Estimate(prior, 1)
	}
	return prior
}

// addToDomains counts a result in the failure domains of its exit, before it enters the pair's history.
func (o *Origin) addToDomains(p *Pair, success bool, now instant) {
	isChange := p.trialCount == 0 || success != (p.LastSuccess > p.lastBad) || !p.Exit.KeepsAddress()
	// An exit's range can become known late, so a pair joins it again in each window.
	if window := instant(p.policy().IsolateRange.Window); isChange || now/window != p.LastSuccess/window {
		o.joinDomains(p, isChange, success)
	}
}

// joinDomains makes p a member of its range. If isTrial is set, it counts success in all its domains.
func (t *domainTable) joinDomains(p *Pair, isTrial, success bool) {
	const maxMembers = 256
	for _, class := range p.Exit.Domains {
		if !class.IsInformative() {
			continue
		}
		d := t.ensureDomain(class.DomainKey, class.Kind == exit.ByGateway)
		if isTrial {
			d.Add(success)
			d.trialCount++
		}
		if class.Kind == exit.ByRange && !slices.Contains(d.members, p) {
			d.members = container.AppendBounded(d.members, p, maxMembers)
		}
	}
}

// checkRange applies isolate_range to the range of a pair that has just been blocked.
func (o *Origin) checkRange(p *Pair, now instant) {
	const minBlocked = 3 // Fewer may be chance.
	class, pol := p.Exit.Domains[exit.ByRange], p.policy()
	if !class.IsInformative() {
		return
	}
	d, triedCount, blockedCount := o.ensureDomain(class.DomainKey, false), 0, 0
	for _, member := range d.members {
		if !member.IsDropped && now.Sub(max(member.LastSuccess, member.lastBad)) <= pol.IsolateRange.Window {
			triedCount++
			blockedCount += toCount(member.lastBad >= member.LastSuccess && member.suspension != overQuota)
		}
	}
	if now >= d.until && blockedCount >= minBlocked && float64(blockedCount) > pol.IsolateRange.Share*float64(triedCount) {
		o.isolateRange(class.DomainKey, now, now.Add(pol.Quarantine))
		o.raiseEvent(api.RangeIsolated, "", api.DescribeIsolation(class.Name, blockedCount, triedCount), d.until, now)
	}
}

func (t *domainTable) isolateRange(key registry.DomainKey, from, until instant) {
	d := t.ensureDomain(key, true)
	d.isolatedAt, d.until, d.exempt, t.isolatedUntil = from, until, nil, max(t.isolatedUntil, until)
}

// IsolatedUntil returns the end of the isolation that applies to x, or 0.
func (o *Origin) IsolatedUntil(x *registry.Exit, now instant) instant {
	if now < o.isolatedUntil {
		return cmp.Or(o.findIsolatedRange(x, now), &domain{}).until
	}
	return 0
}

// findIsolatedRange returns the range of x if its isolation applies to x. A member that worked just before it began stays in use.
func (o *Origin) findIsolatedRange(x *registry.Exit, now instant) *domain {
	if x.Domains[exit.ByRange] == nil {
		return nil
	}
	d, p := o.domains[x.Domains[exit.ByRange].DomainKey], o.pairs[x]
	if d == nil || now >= d.until || p != nil && d.isolatedAt.Sub(p.LastSuccess) <= o.Policy().IsolateRange.Window || slices.Contains(d.exempt, x.ID()) {
		return nil
	}
	return d
}

// EndIsolations lets all ranges be used again, and returns how many were isolated.
func (o *Origin) EndIsolations(now instant) (rangeCount int) {
	for _, d := range o.domains {
		if d.until > now {
			d.isolatedAt, d.until = now, now
			rangeCount++
		}
	}
	return rangeCount
}
