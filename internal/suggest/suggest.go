// Package suggest builds the error for an unknown name.
package suggest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// CheckName returns nil if name is one of valid, and otherwise the error of Unknown.
func CheckName[T ~string](kind string, name T, valid []T) error {
	if slices.Contains(valid, name) {
		return nil
	}
	names := make([]string, len(valid))
	for i := range valid {
		names[i] = string(valid[i])
	}
	return NewUnknownNameError(kind, string(name), names)
}

// NewUnknownNameError reports that name is not one of valid, which are of the given kind,
// and offers the nearest. Where none is near, it lists them all.
func NewUnknownNameError(kind, name string, valid []string) error {
	message := "unknown " + kind
	// A proxy line pasted in the wrong place must not be echoed: it may hold a password.
	if quotableName.MatchString(name) {
		message += fmt.Sprintf(" %q", name)
	}
	if len(valid) == 0 {
		return fmt.Errorf("%s; none is defined", message)
	}
	valid = slices.Sorted(slices.Values(valid))
	best, near := FindNearest(name, valid)
	if near {
		return fmt.Errorf("%s; did you mean %q?", message, best)
	}
	return fmt.Errorf("%s; expected one of: %s", message, strings.Join(valid, ", "))
}

var quotableName = regexp.MustCompile(`^[\pL\pN_.-]{0,64}$`)

// FindNearest returns the valid name that is fewest edits away, and whether it is
// near enough to be what was meant.
func FindNearest(name string, valid []string) (best string, near bool) {
	name = strings.ToLower(name[:min(len(name), 64)])
	bestDistance := 0
	for _, candidate := range valid {
		distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate))
		if best == "" || distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	if best != "" && bestDistance <= max(2, len(name)/3) {
		return best, true
	}
	for _, candidate := range valid {
		if len(name) >= 4 && len(candidate) >= 4 && (strings.Contains(candidate, name) || strings.Contains(name, candidate)) {
			return candidate, true
		}
	}
	return best, false
}
