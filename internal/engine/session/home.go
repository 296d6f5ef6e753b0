package session

import "slices"

// homeSites ranks the sites of a session, and keeps the top maxHomeSites. The first is the home site.
type homeSites []siteCounts

const maxHomeSites = 4

type siteCounts struct {
	name   string
	counts [3]uint32
}

// The indexes in siteCounts.counts, in order of precedence. Successes count so that a site which only blocks does not become the home site.
const credentialedRequests, successes, allRequests = 0, 1, 2

// incrementCount adds one to a count of a site. Only a request adds an unknown site, which replaces the last.
func (sites *homeSites) incrementCount(name string, countIndex int) {
	i := slices.IndexFunc(*sites, func(s siteCounts) bool { return s.name == name })
	if i < 0 && countIndex != allRequests {
		return
	} else if i < 0 {
		i = min(len(*sites), maxHomeSites-1)
		*sites = append((*sites)[:i], siteCounts{name: name})
	}
	if (*sites)[i].counts[countIndex]++; i > 0 {
		slices.SortStableFunc(*sites, func(a, b siteCounts) int { return slices.Compare(b.counts[:], a.counts[:]) })
	}
}

// name is the home site, or "" before any request.
func (sites *homeSites) name() string {
	if len(*sites) == 0 {
		return ""
	}
	return (*sites)[0].name
}

// restoreName sets the home site from stored state, with counts that one request to another site cannot exceed.
func (sites *homeSites) restoreName(name string) {
	if name != "" && len(*sites) == 0 {
		*sites = homeSites{{name, [3]uint32{credentialedRequests: 2, allRequests: 2}}}
	}
}
