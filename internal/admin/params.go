package admin

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
)

func (r *request) getParam(name string) string { return r.values.Get(name) }

func (r *request) getOriginParam() string { return r.findOrigin(r.getParam("origin")) }

func (r *request) getExitParam() exit.ID { return exit.ID(r.getParam("exit")) }

func (r *request) getPathOrigin() string { return r.findOrigin(r.PathValue("id")) }

func (r *request) getPathExit() exit.ID { return exit.ID(r.PathValue("id")) }

func (r *request) rejectParam(name, expected string) {
	r.err = cmp.Or(r.err, newBadRequestError("parameter %s is %q; expected %s", name, r.getParam(name), expected))
}

func (r *request) parseNumber(name string, fallback, minimum, maximum int) int {
	n, err := strconv.Atoi(cmp.Or(r.getParam(name), strconv.Itoa(fallback)))
	if err != nil || n < minimum || n > maximum {
		r.rejectParam(name, fmt.Sprintf("a whole number from %d to %d", minimum, maximum))
		return fallback
	}
	return n
}

// normalizeHost returns a host as the engine spells it.
func normalizeHost(host string) string {
	return strings.TrimSuffix(strings.Trim(strings.ToLower(host), "[]"), ".")
}

// parseSearch returns a test for names that contain the parameter, in any letter case.
func (r *request) parseSearch(name string) func(string) bool { return newMatcher(r.getParam(name)) }

// newMatcher returns a test for texts that contain part, in any letter case.
func newMatcher(part string) func(string) bool {
	part = strings.ToLower(strings.TrimSpace(part))
	return func(s string) bool { return part == "" || strings.Contains(strings.ToLower(s), part) }
}

// parseChoice reads one of the options, or returns "" if it is absent.
func parseChoice[T ~string](r *request, name string, options ...T) T {
	value := T(r.getParam(name))
	if value != "" && !slices.Contains(options, value) {
		r.rejectParam(name, "one of "+joinWords(options))
		return ""
	}
	return value
}

// anyOf is a filter on one field. An empty one admits every value.
type anyOf[T comparable] []T

func (f anyOf[T]) matches(value T) bool { return len(f) == 0 || slices.Contains(f, value) }

// parseChoices reads options that are separated by commas.
func parseChoices[T ~string](r *request, name string, options []T) (chosen anyOf[T]) {
	for word := range strings.FieldsFuncSeq(r.getParam(name), func(r rune) bool { return r == ',' }) {
		value := T(strings.TrimSpace(word))
		if !slices.Contains(options, value) {
			r.rejectParam(name, "some of "+joinWords(options))
		}
		chosen = append(chosen, value)
	}
	return chosen
}

// matchesFilter reports whether a filter is absent or equal to the value.
func matchesFilter[T ~string](filter, value T) bool { return filter == "" || filter == value }

func joinWords[T ~string](words []T) string {
	return strings.Join(slices.Collect(mapSeq(slices.Values(words), func(word T) string { return string(word) })), ", ")
}

func (r *request) parsePoolParam() string {
	if r.getParam("pool") == "" {
		return ""
	}
	var names []string
	for _, pool := range r.Engine.Status().Pools {
		names = append(names, pool.Name)
	}
	return parseChoice(r, "pool", names...)
}

// parseMinLevel returns the levels from the parameter "level" up.
func (r *request) parseMinLevel() anyOf[api.Level] {
	return analysis.Levels[max(0, slices.Index(analysis.Levels, parseChoice(r, "level", analysis.Levels...))):]
}

// classKindNames are the names of analysis.ClassKinds.
var classKindNames = slices.Collect(mapSeq(slices.Values(analysis.DomainKindCount), exit.DomainKind.String))

// parseGrouping reads "by". isGrouped is false if it is "exit" or absent.
func (r *request) parseGrouping() (kind exit.DomainKind, isGrouped bool) {
	i := slices.Index(classKindNames, parseChoice(r, "by", slices.Concat([]string{"exit"}, classKindNames)...))
	return analysis.DomainKindCount[max(0, i)], i >= 0
}

func (r *request) parseDomainFilter() (f analysis.DomainFilter) {
	for _, kind := range analysis.DomainKindCount {
		f[kind] = r.getParam(kind.String())
	}
	if asn := f[exit.ByASN]; asn != "" && asn != analysis.NoDomain {
		n, err := strconv.ParseUint(strings.TrimPrefix(strings.ToUpper(asn), "AS"), 10, 32)
		if err != nil {
			r.rejectParam("asn", "a number such as 64500 or AS64500")
		}
		f[exit.ByASN] = "AS" + strconv.FormatUint(n, 10)
	}
	if text := f[exit.ByRange]; text != "" && text != analysis.NoDomain {
		address, bits, hasBits := strings.Cut(text, "/")
		addr, err := netip.ParseAddr(address)
		if err != nil || hasBits && bits != strconv.Itoa(exit.Range(addr).Bits()) {
			r.rejectParam("range", "a /24, a /48 or an address in one, such as 203.0.113.0/24")
			return f
		}
		f[exit.ByRange] = exit.Range(addr).String()
	}
	return f
}
