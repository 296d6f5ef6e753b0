package ratelimit

import (
	"cmp"
	"maps"
	"strings"

	"github.com/exitvane/exitvane/internal/outcome"
)

// A routeTable maps a path template, a first path segment or the whole origin to what its responses announced.
type routeTable map[Key]*route

// A route holds the resource of the requests with one path template or prefix.
type route struct {
	// resource is 0 for responses without an announcement.
	resource Key
	limit    int
	// name is the resource that the origin last named. If that varies, it is a client's key, and is ignored.
	name          Key
	isNameVarying bool
	// For a prefix, sharedCount counts the templates under it that continued one count, and isMixed is set if any differed.
	sharedCount int
	isMixed     bool
}

const (
	// A prefix stands for its templates once minSharedRoutes have continued its count.
	minSharedRoutes = 3
	maxRouteCount   = 1024
)

func (r *route) isShared() bool { return r.sharedCount >= minSharedRoutes && !r.isMixed }

// getRouteKeys returns the keys of a target's template, of its first segment, and of the whole origin.
// In the template, a segment that looks like an identifier matches any other.
func getRouteKeys(target string) (keys [3]Key) {
	const maxSegmentCount, maxNameLength, prime = 4, 24, 1099511628211
	path, _, _ := strings.Cut(target, "?")
	keys[0], keys[1], keys[2] = 1, 2, 3
	if target == "" {
		return keys
	}
	index := 0
	for segment := range strings.SplitSeq(strings.Trim(path, "/"), "/") {
		isVersion := len(segment) <= 3 && (strings.HasPrefix(segment, "v") || index == 0)
		if !isVersion && strings.ContainsAny(segment, "0123456789") || len(segment) > maxNameLength {
			segment = "*"
		}
		if keys[0] = keys[0]*prime ^ HashName(segment); index == 0 {
			keys[1] = keys[0] * prime
		}
		if index++; index == maxSegmentCount {
			break
		}
	}
	return keys
}

func getRouteKey(credential Key, target string) Key { return credential ^ getRouteKeys(target)[0] }

// findResource returns a target's resource or 0, and whether the evidence is about its own template or section.
func (routes routeTable) findResource(target string) (resource Key, isCertain bool) {
	keys := getRouteKeys(target)
	// A request in a tunnel has no known route, so it is delayed only if all reports agree on one limit.
	if section := routes[keys[1]]; target == "" && section != nil && section.isMixed {
		return 0, false
	}
	for depth, key := range keys {
		if r := routes[key]; r != nil && (depth == 0 || r.isShared()) {
			return r.resource, depth < len(keys)-1
		}
	}
	return 0, false
}

// assignResource records which resource a target's response named, and returns it.
func (routes routeTable) assignResource(target string, announcement outcome.Announcement) (resource Key) {
	keys := getRouteKeys(target)
	isNew := routes[keys[0]] == nil
	if isNew && len(routes) >= maxRouteCount {
		if maps.DeleteFunc(routes, func(_ Key, r *route) bool { return r.sharedCount == 0 && !r.isMixed }); len(routes) >= maxRouteCount/2 {
			clear(routes)
		}
	}
	if isNew {
		routes[keys[0]] = &route{}
	}
	template, name := routes[keys[0]], announcement.Resource
	if name != 0 {
		template.isNameVarying = template.isNameVarying || cmp.Or(template.name, name) != name
		if template.name = name; template.isNameVarying {
			name, template.resource = 0, 0
		}
	}
	if announcement.Made {
		resource = cmp.Or(name, template.resource, keys[0])
	}
	isResolved := name != 0 || !announcement.Made
	for _, key := range keys[1:] {
		if routes[key] == nil {
			routes[key] = &route{resource: cmp.Or(name, key), limit: announcement.Limit}
		}
		prefix := routes[key]
		prefix.isMixed = prefix.isMixed || !announcement.Made || announcement.Limit != prefix.limit || name != 0 && name != prefix.resource
		// A counter of its own would be full at a route's first response.
		if isNew && (name != 0 || announcement.Remaining < announcement.Limit-1) {
			prefix.sharedCount++
		}
		if !isResolved && prefix.isShared() {
			resource, isResolved = prefix.resource, true
		} else if !isResolved && resource == prefix.resource {
			resource = keys[0]
		}
	}
	template.resource = resource
	return resource
}
