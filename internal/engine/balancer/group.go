package balancer

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/engine/registry"
)

const (
	// maxGroups exceeds the number of large CDNs. maxGroupExits bounds the records of one group.
	maxGroups, maxGroupExits = 32, 20_000
	// maxTopExits is enough exits to spread a crawl over.
	maxTopExits = 32
)

// Groups holds each exit's record on all origins, and on each WAF group: the origins behind one CDN or bot filter.
// These records are priors for untried pairs. They never eject one.
type Groups struct {
	global group
	all    []*group
}

// A group holds the first trials of exits on origins that block alike. Each origin counts once for each exit.
type group struct {
	// name comes from response headers, and is empty for the global group.
	name                    string
	evicted                 bool
	originCount, blockCount int
	exits                   map[*registry.Exit]Ratio
	// newExits is how exits without a record have fared, and lowRanked those with a bad one.
	newExits, lowRanked Ratio
	topExits            []*registry.Exit
	topIndex            int
}

// membership is an origin's relation to the groups. It counts the origin's own first trials.
type membership struct {
	group                  *group
	trialCount, blockCount int
}

// ForgetExits deletes the records of the exits that match.
func (gs *Groups) ForgetExits(match func(*registry.Exit) bool) {
	for _, g := range append([]*group{&gs.global}, gs.all...) {
		g.topExits = slices.DeleteFunc(g.topExits, match)
		if maps.DeleteFunc(g.exits, func(x *registry.Exit, _ Ratio) bool { return match(x) }); len(g.exits) == 0 {
			*g = group{name: g.name}
		}
	}
}

// baseRate returns the success probability of an exit without a record.
func (g *group) baseRate() float64 { return g.newExits.Estimate(0.5, 1) }

// predictSuccess goes by the record of x, calibrated by how exits with a bad record have really fared: on unrelated origins a record means little.
func (g *group) predictSuccess(x *registry.Exit) float64 {
	record, known := g.exits[x]
	rate := record.Estimate(g.baseRate(), 1)
	return max(rate, g.lowRanked.Estimate(rate, 1)*float64(toCount(known)))
}

// irrelevanceProbability returns the probability that a run of exits with a bad record would all work, as they do where records predict nothing.
func (g *group) irrelevanceProbability() float64 {
	const prior, runLength = 0.93, 25
	return math.Pow(g.lowRanked.Estimate(prior, 1), runLength)
}

func (g *group) addTrial(x *registry.Exit, success bool) {
	if g.exits == nil {
		g.exits = map[*registry.Exit]Ratio{}
	}
	record, known := g.exits[x]
	if g.blockCount += toCount(!success); !known {
		g.newExits.Add(success)
		for other := range g.exits {
			if len(g.exits) < maxGroupExits {
				break
			}
			delete(g.exits, other)
		}
	} else if record.mean() < 1-matchingMargin {
		g.lowRanked.Add(success)
	}
	record.Add(success)
	if g.exits[x] = record; success && !slices.Contains(g.topExits, x) {
		g.addTopExit(x)
	}
}

// addTopExit keeps x. Once there are maxTopExits, they take turns to be compared with a new one, and the worse goes.
func (g *group) addTopExit(x *registry.Exit) {
	if len(g.topExits) < maxTopExits {
		g.topExits = append(g.topExits, x)
		return
	}
	g.topIndex = (g.topIndex + 1) % maxTopExits
	if other := g.topExits[g.topIndex]; !other.IsUsable() || g.exits[other].Estimate(g.baseRate(), 1) < g.exits[x].Estimate(g.baseRate(), 1) {
		g.topExits[g.topIndex] = x
	}
}

// GroupName returns the name that the origin's responses give its WAF group, or "".
func (o *Origin) GroupName() string {
	if g := o.membership.group; g != nil {
		return g.name
	}
	return ""
}

// SetGroupName joins the group that a response has named. The first name stands. A new group may evict the one with the fewest origins.
func (o *Origin) SetGroupName(name string) {
	if name == "" || o.membership.group != nil {
		return
	}
	gs := &o.table.Groups
	index := slices.IndexFunc(gs.all, func(g *group) bool { return g.name == name })
	if index < 0 {
		if len(gs.all) == maxGroups {
			victim := slices.MinFunc(gs.all, func(a, b *group) int { return a.originCount - b.originCount })
			gs.all = slices.DeleteFunc(gs.all, func(g *group) bool { return g == victim })
			*victim = group{name: victim.name, evicted: true}
		}
		index, gs.all = len(gs.all), append(gs.all, &group{name: strings.Clone(name)})
	}
	o.membership.group = gs.all[index]
	o.membership.group.originCount++
}

// addToGroups shares a first trial with other origins. A gateway's identity does not last long enough to have a record.
func (o *Origin) addToGroups(x *registry.Exit, success bool) {
	if x.IsEphemeral() {
		return
	}
	m, gs := &o.membership, &o.table.Groups
	gs.global.originCount += toCount(m.trialCount == 0)
	gs.global.addTrial(x, success)
	m.trialCount, m.blockCount = m.trialCount+1, m.blockCount+toCount(!success)
	if m.group != nil && !m.group.evicted {
		m.group.addTrial(x, success)
	}
}

// findReferenceGroup returns the narrowest group in which other origins have blocked an exit, or nil.
func (o *Origin) findReferenceGroup() *group {
	for _, g := range [...]*group{o.membership.group, &o.table.Groups.global} {
		if g != nil && g.blockCount > o.membership.blockCount {
			return g
		}
	}
	return nil
}
