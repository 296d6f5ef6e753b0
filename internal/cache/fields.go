package cache

import (
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// maxDelta caps every age and lifetime (RFC 9111 section 1.2.2). The sum of two still fits a Duration.
const maxDelta = (1 << 32) * time.Second

// splitList yields the non-empty members of the comma-separated lists in the fields called name.
// A comma in a quoted string separates nothing.
func splitList(header h1.Header, name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, field := range header {
			for rest := field.Value; rest != "" && field.Is(name); {
				end := 0
				for quoted := false; end < len(rest) && (quoted || rest[end] != ','); end++ {
					if rest[end] == '"' {
						quoted = !quoted
					} else if quoted && rest[end] == '\\' && end+1 < len(rest) {
						end++
					}
				}
				if member := strings.Trim(rest[:end], " \t"); member != "" && !yield(member) {
					return
				}
				rest = rest[min(end+1, len(rest)):]
			}
		}
	}
}

// directives holds the arguments of Cache-Control directives by lower-case name.
type directives map[string]string

// parseCacheControl keeps the first occurrence of a repeated directive.
func parseCacheControl(header h1.Header) (parsed directives) {
	for member := range splitList(header, "Cache-Control") {
		name, argument, _ := strings.Cut(member, "=")
		if parsed == nil {
			parsed = directives{}
		}
		if name = strings.ToLower(strings.TrimSpace(name)); !parsed.hasAny(name) {
			parsed[name] = strings.Trim(argument, `"`)
		}
	}
	return parsed
}

func (d directives) hasAny(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, found := d[name]
		return found
	})
}

// getDuration returns a directive's argument, which is 0 if it is absent or invalid.
func (d directives) getDuration(name string) (duration time.Duration, found bool) {
	argument, found := d[name]
	return parseDeltaSeconds(argument), found
}

// parseDeltaSeconds returns 0 unless text is a non-negative integer.
func parseDeltaSeconds(text string) time.Duration {
	if text == "" {
		return 0
	}
	seconds, _ := strconv.ParseUint(text, 10, 64) // It is the maximum if text is too large.
	return time.Duration(min(seconds, uint64(maxDelta/time.Second))) * time.Second
}

// parseDate reads an HTTP-date (RFC 9110 section 5.6.7) in any letter case.
func parseDate(text string) (date time.Time, valid bool) {
	if text == "" {
		return date, false
	}
	date, err := http.ParseTime(strings.ToUpper(text))
	// ParseTime puts two-digit years from 69 on in the 1900s. They mean the next century
	// if that is at most 50 years ahead, and the weekday confirms it: 01-Jan-70 is a common way to write "expired".
	if later := date.AddDate(100, 0, 0); later.Year() <= time.Now().Year()+50 && strings.HasPrefix(text, later.Weekday().String()) {
		date = later
	}
	// ParseTime also accepts other time zones, and other spacing or a one-digit hour in the preferred format, whose length is fixed.
	zone, _ := date.Zone()
	return date, err == nil && (zone == "UTC" || zone == "GMT") && (text[len("Mon")] != ',' || len(text) == len(http.TimeFormat))
}

// isWeakMatch compares two entity tags by RFC 9110 section 8.8.3.2.
func isWeakMatch(a, b string) bool { return strings.TrimPrefix(a, "W/") == strings.TrimPrefix(b, "W/") }

// parseRange reads a single satisfiable byte range of a body of that size. A server may ignore any other Range.
func parseRange(text string, size int64) (start, end int64, valid bool) {
	text, isBytes := strings.CutPrefix(text, "bytes=")
	firstText, lastText, hasHyphen := strings.Cut(text, "-")
	if !isBytes || !hasHyphen {
		return 0, 0, false
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 62)
	last, lastErr := strconv.ParseUint(lastText, 10, 62)
	switch {
	case firstText == "" && lastErr == nil:
		start, end = max(0, size-int64(last)), size
	case firstErr == nil && lastText == "":
		start, end = int64(first), size
	case firstErr == nil && lastErr == nil:
		start, end = int64(first), min(int64(last)+1, size)
	}
	return start, end, start < end
}

// parseContentLength returns -1 if the header declares no length.
func parseContentLength(header h1.Header) int64 {
	length, err := strconv.ParseUint(header.Get("Content-Length"), 10, 62)
	if err != nil {
		return -1
	}
	return int64(length)
}
