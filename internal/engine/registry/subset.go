package registry

import "slices"

// Subset is the exits available to rotating traffic: all of a pool's, or those in one country.
type Subset struct {
	Pool *Pool
	// Exits holds the members, usable or not, in random order, so that neighbours in a list are not tried together.
	Exits       []*Exit
	UsableCount int
	// Reached holds the members that have ever been reached.
	Reached []*Exit
	// Cursor is the index in Exits at which the next new origin or pin starts, so that hosts with one request rotate too. Picks advance it.
	Cursor int
	// Epoch changes when the members are replaced.
	Epoch uint32
	// ResumeAt is the earliest end of a busy member's ejection.
	ResumeAt instant

	country string
	// isStale is set if an exit's country has changed since builtAt. ExpediteEjected last ran at expeditedAt.
	isStale              bool
	builtAt, expeditedAt instant
}

// Contains reports whether an exit is among the members.
func (s *Subset) Contains(x *Exit) bool { return slices.Contains(x.subsets, s) }

// Matches reports whether x is a member and still in the subset's country.
func (s *Subset) Matches(x *Exit) bool {
	return s.Contains(x) && (s.country == "" || x.Country == s.country)
}

// rebuildMembers recomputes the members. Ephemeral exits remain as long as their gateway does.
func (s *Subset) rebuildMembers(now instant) {
	old := s.Exits
	s.Exits, s.Reached, s.UsableCount, s.isStale, s.builtAt = nil, nil, 0, false, now
	s.Epoch++
	for _, x := range old {
		x.subsets = deleteItem(x.subsets, s)
	}
	for _, x := range s.Pool.listed {
		if s.country == "" || x.Country == s.country {
			s.addExit(x)
		}
	}
	for _, g := range s.Pool.Gateways {
		g.fillSubset(s, old, now)
	}
	for _, x := range old {
		x.retireIfUnused()
	}
}

func (s *Subset) addExit(x *Exit) {
	s.Exits, x.subsets = append(s.Exits, x), append(x.subsets, s)
	if x.wasReached {
		s.Reached = append(s.Reached, x)
	}
	if x.isUsable {
		s.UsableCount++
	}
}

func (s *Subset) removeExit(x *Exit) {
	s.Exits, s.Reached, x.subsets = deleteItem(s.Exits, x), deleteItem(s.Reached, x), deleteItem(x.subsets, s)
	if x.isUsable {
		s.UsableCount--
	}
}
