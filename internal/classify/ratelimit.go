package classify

import (
	"cmp"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
)

// maxAnnouncedCount keeps sums far from overflow.
const maxAnnouncedCount = 1e9

// suffixWindows holds the windows that a field name can end in, as in X-RateLimit-Remaining-Minute.
var suffixWindows = map[string]time.Duration{"second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour}

// ParseRateLimit reads what a response says of a quota on requests: the RateLimit
// fields of the IETF drafts, and any X-RateLimit-Remaining with its siblings. Of
// several quotas it returns the one with least left. A malformed field counts as absent.
func ParseRateLimit(h h1.Header, now time.Time) (least outcome.Announcement) {
	if isCached(h) {
		return outcome.Announcement{IsCached: true}
	}
	if fields := h.Values("RateLimit"); fields != nil {
		if least = parseStructuredLimit(fields, h.Values("RateLimit-Policy")); least.Made {
			return least
		}
	}
	for _, field := range h {
		if containsAnyFold(field.Name, "remaining") {
			least = chooseStricter(least, parseRemainingField(field, h, now))
		}
	}
	if name := cmp.Or(h.Get("X-RateLimit-Resource"), h.Get("X-RateLimit-Bucket")); least.Made && name != "" {
		least.Resource = hashStrings(name)
	}
	return least
}

// isCached reports whether a response was served by a cache.
func isCached(h h1.Header) bool {
	return slices.ContainsFunc(h, func(f h1.Field) bool {
		if f.Is("Age") {
			age, _ := parseLeadingNumber(f.Value)
			return age > 0
		}
		return (f.Is("X-Cache") || f.Is("CF-Cache-Status")) && containsAnyFold(f.Value, "hit") ||
			f.Is("Cache-Status") && strings.Contains(strings.ReplaceAll(f.Value, " ", ""), ";hit")
	})
}

func hashStrings(parts ...string) uint64 {
	hash := fnv.New64a()
	for _, part := range parts {
		hash.Write([]byte(part))
	}
	return hash.Sum64()
}

func chooseStricter(a, b outcome.Announcement) outcome.Announcement {
	if b.Made && (!a.Made || cmp.Or(cmp.Compare(b.Remaining, a.Remaining), cmp.Compare(a.Reset, b.Reset)) < 0) {
		return b
	}
	return a
}

// parseRemainingField reads a field such as X-RateLimit-Remaining-Requests, and those that have Limit and Reset in place of Remaining.
func parseRemainingField(field h1.Field, h h1.Header, now time.Time) outcome.Announcement {
	prefix, suffix, _ := strings.Cut(strings.ToLower(field.Name), "remaining")
	remaining, ok := parseLeadingNumber(field.Value)
	if !ok || !containsAnyFold(prefix, "ratelimit", "rate-limit") || containsAnyFold(field.Name, "token", "byte", "complexity") {
		return outcome.Announcement{}
	}
	limitName := prefix + "limit" + suffix
	limit, _ := parseLeadingNumber(h.Get(limitName))
	announcement := outcome.Announcement{Made: true, Remaining: toCount(remaining), Limit: toCount(limit)}
	if wait, ok := ParseWait(cmp.Or(h.Get(prefix+"reset-after"+suffix), h.Get(prefix+"reset"+suffix)), h.Get("Date"), now); ok {
		announcement.Reset = toReset(wait.Seconds(), true)
	}
	// Docker Hub and the early drafts give the window with the limit, as in "100;w=21600".
	announcement.Window = cmp.Or(findWindow(announcement.Limit, h.Values("RateLimit-Policy")), findWindow(announcement.Limit, h.Values(limitName)), suffixWindows[strings.TrimPrefix(suffix, "-")])
	return announcement
}

// parseStructuredLimit reads `"name";r=5;t=30`, which later drafts write with a and w, and the older `limit=10, remaining=5, reset=30`.
func parseStructuredLimit(field, policies []string) (least outcome.Announcement) {
	for _, item := range parseItems(field) {
		remaining, ok := getNumber(item.Params, "r", "a")
		if !ok {
			continue
		}
		announcement := outcome.Announcement{Made: true, Remaining: toCount(remaining), Reset: toReset(getNumber(item.Params, "t", "w"))}
		countsRequests := true
		for _, policy := range parseItems(policies) {
			if name := getText(item.Value); name != "" && name == getText(policy.Value) {
				limit, _ := getNumber(policy.Params, "q")
				window, _ := getNumber(policy.Params, "w")
				unit, hasUnit := policy.Params.Get("qu")
				announcement.Limit, announcement.Window = toCount(limit), toWait(window)
				countsRequests = !hasUnit || unit == "requests"
			}
		}
		partition, _ := item.Params.Get("pk")
		if key, ok := partition.([]byte); ok {
			announcement.Resource = hashStrings(getText(item.Value), string(key))
		}
		if countsRequests {
			least = chooseStricter(least, announcement)
		}
	}
	if least.Made {
		return least
	}
	members, err := httpsfv.UnmarshalDictionary(field)
	if err != nil {
		return least
	}
	values := httpsfv.NewParams()
	for _, name := range members.Names() {
		member, _ := members.Get(name)
		if item, ok := member.(httpsfv.Item); ok {
			values.Add(name, item.Value)
		}
	}
	remaining, made := getNumber(values, "remaining")
	if !made {
		return least
	}
	limit, _ := getNumber(values, "limit")
	return outcome.Announcement{
		Made: true, Remaining: toCount(remaining), Reset: toReset(getNumber(values, "reset")),
		Limit: toCount(limit), Window: findWindow(toCount(limit), policies),
	}
}

// findWindow finds a limit's window in a list such as `10;w=1, 100;w=60`.
func findWindow(limit int, policies []string) time.Duration {
	for _, policy := range parseItems(policies) {
		count, named := getNumber(policy.Params, "q")
		if window, ok := getNumber(policy.Params, "w", "window"); ok && (policy.Value == int64(limit) || named && toCount(count) == limit) {
			return toWait(window)
		}
	}
	return 0
}

func parseItems(field []string) (items []httpsfv.Item) {
	if len(field) == 0 {
		return nil
	}
	list, _ := httpsfv.UnmarshalList(field) // A field that is no list has no items.
	for _, member := range list {
		if item, ok := member.(httpsfv.Item); ok {
			items = append(items, item)
		}
	}
	return items
}

// getText returns a string or a token, and "" for any other value.
func getText(value any) string {
	if token, isToken := value.(httpsfv.Token); isToken {
		return string(token)
	}
	text, _ := value.(string)
	return text
}

// getNumber returns the first of the named parameters that is a number.
func getNumber(params *httpsfv.Params, names ...string) (float64, bool) {
	for _, name := range names {
		switch value, _ := params.Get(name); n := value.(type) {
		case int64:
			return float64(n), n >= 0
		case float64:
			return n, n >= 0
		}
	}
	return 0, false
}

// parseLeadingNumber reads the number before any parameter or further value. Some sites mean "no limit" by -1.
func parseLeadingNumber(value string) (float64, bool) {
	if value == "" {
		return 0, false
	}
	if end := strings.IndexAny(value, ";,"); end >= 0 {
		value = value[:end]
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
	return n, err == nil && n >= 0 && !math.IsInf(n, 0)
}

func toCount(n float64) int {
	if n >= 0 {
		return int(min(n, maxAnnouncedCount))
	}
	return 0
}

// toReset makes a second of a reset that is due: sites round down, and 0 would mean that none was given.
func toReset(seconds float64, given bool) time.Duration {
	if !given {
		return 0
	}
	return cmp.Or(toWait(seconds), time.Second)
}
