package analysis

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// NoDomain is the row of the exits that have no class of the kind requested.
const NoDomain = "(none)"

// DomainKindCount runs from the narrowest to the widest.
var DomainKindCount = []exit.DomainKind{exit.ByRange, exit.ByASN, exit.ByGateway, exit.ByCohort}

func getDomainName(classes *exit.FailureDomains, kind exit.DomainKind) string {
	return cmp.Or(classes[kind], NoDomain)
}

// DomainFilter holds the required class of each kind.
type DomainFilter exit.FailureDomains

// Matches reports whether an exit is in every class that is required.
func (f *DomainFilter) Matches(classes *exit.FailureDomains) bool {
	for kind, requested := range f {
		if requested != "" && requested != getDomainName(classes, exit.DomainKind(kind)) {
			return false
		}
	}
	return true
}

// DomainCell is the pairs of one class on one origin, taken together.
type DomainCell struct {
	By     string `json:"by"`
	Class  string `json:"class"`
	Origin string `json:"origin"`
	Summary
	Isolated time.Time `json:"isolated_until,omitzero"`
}

// ListDomainCells groups the pairs of an origin, or of one exit on it, by one kind of class.
func ListDomainCells(e *engine.Engine, origin string, id exit.ID, kind exit.DomainKind, classes DomainFilter) (cells []DomainCell) {
	groups := groups{}
	for cell := range e.Cells(origin, id) {
		if classes.Matches(&cell.FailureDomains) {
			groups.getOrCreate(getDomainName(&cell.FailureDomains, kind)).addCell(&cell)
		}
	}
	// A stored record is of the whole class, so it makes no row where only some members are requested.
	requested := classes[kind]
	classes[kind] = ""
	isWholeDomain := id == "" && classes == DomainFilter{}
	groups.attachRecords(e, origin, kind, func(name string) bool { return isWholeDomain && cmp.Or(requested, name) == name })
	for class, g := range groups {
		cells = append(cells, DomainCell{kind.String(), class, origin, g.buildSummary(), g.record.Isolated})
	}
	return cells
}

// Cluster is the blocked pairs of one class on one origin.
type Cluster struct {
	By     string `json:"by"`
	Class  string `json:"class"`
	Origin string `json:"origin"`
	// Exits is the size of the class. Tried counts its pairs with evidence,
	// Blocked those whose last was a failure, and Burned those that keep failing.
	Exits       int `json:"exits"`
	Tried       int `json:"tried"`
	Blocked     int `json:"blocked"`
	Quarantined int `json:"burned"`
	// Share is Blocked over Tried, and Elsewhere the same for all other exits.
	Share     float64   `json:"share"`
	Elsewhere float64   `json:"share_elsewhere"`
	Isolated  time.Time `json:"isolated_until,omitzero"`

	triedElsewhere int
	firstBlocked   exit.ID
}

// ClusterFinder finds the clusters of one origin at a time.
type ClusterFinder struct {
	engine     *engine.Engine
	classSizes [exit.DomainKindCount]map[string]int
}

// NewClusterFinder counts the exits of each class.
func NewClusterFinder(e *engine.Engine) ClusterFinder {
	f := ClusterFinder{e, [exit.DomainKindCount]map[string]int{{}, {}, {}, {}}}
	for view := range e.Exits() {
		for kind, name := range view.FailureDomains {
			f.classSizes[kind][name]++
		}
	}
	return f
}

// ListClusters returns the classes that have a blocked pair on o, the narrowest kinds first.
// It also adds each pair to summaries, unless that is nil.
func (f ClusterFinder) ListClusters(o *api.Origin, summaries ExitSummaries) (clusters []Cluster) {
	total, byKind := group{}, [exit.DomainKindCount]groups{{}, {}, {}, {}}
	for cell := range f.engine.Cells(o.Name, "") {
		total.addCell(&cell)
		summaries.addCell(o, &cell)
		for kind, name := range &cell.FailureDomains {
			if name != "" {
				byKind[kind].getOrCreate(name).addCell(&cell)
			}
		}
	}
	if total.Blocked > 0 {
		byKind[exit.ByRange].attachRecords(f.engine, o.Name, exit.ByRange, nil)
	}
	for _, kind := range DomainKindCount {
		for name, g := range byKind[kind] {
			if g.Blocked > 0 {
				clusters = append(clusters, Cluster{
					By: kind.String(), Class: name, Origin: o.Name,
					Exits: max(g.Pairs, f.classSizes[kind][name]), Tried: g.Tried, Blocked: g.Blocked, Quarantined: g.States.Quarantined,
					Share: ComputeRatio(g.Blocked, g.Tried), Elsewhere: ComputeRatio(total.Blocked-g.Blocked, total.Tried-g.Tried), Isolated: g.record.Isolated,
					triedElsewhere: total.Tried - g.Tried, firstBlocked: g.firstBlocked,
				})
			}
		}
	}
	return clusters
}
