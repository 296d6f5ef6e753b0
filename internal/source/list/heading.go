package list

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
)

const schemeWord = `(https?|socks[45][ah]?)`

var (
	schemeWords = regexp.MustCompile(`(?i)\b` + schemeWord + `\b(://)?`)
	// A heading is "SOCKS5:" or begins "SOCKS5 proxies". A title may have other words first.
	heading = regexp.MustCompile(`(?i)^\W*` + schemeWord + `(\W*$|\s+(prox(y|ies)|list)\b)`)
	title   = regexp.MustCompile(`(?i)\b` + schemeWord + `\s+(prox(y|ies)|list)\b`)

	errAmbiguousScheme = errors.New("this line mentions SOCKS, but is not taken for the scheme of the others; " +
		"if they are SOCKS exits and do not say so, give --scheme, or `scheme` in the source's block")
)

// findHeadingScheme gives the scheme of a line that has a form and names only one.
func findHeadingScheme(line string, form *regexp.Regexp) exit.Scheme {
	match := form.FindStringSubmatch(line)
	if match == nil {
		return ""
	}
	// HTTP and HTTPS are one scheme here, as "HTTP/HTTPS proxies" shows.
	family := func(word string) exit.Scheme { return parseSchemeCell(strings.TrimRight(word, "sS")) }
	for _, other := range schemeWords.FindAllStringSubmatch(line, -1) {
		if isLink := other[2] != ""; !isLink && family(other[1]) != family(match[1]) {
			return ""
		}
	}
	if scheme := parseSchemeCell(match[1]); scheme != exit.HTTPS {
		return scheme
	}
	return labelledHTTPS
}

// readHeading reports whether a line that is no exit gives its scheme to those below it.
func (t *textReader) readHeading(line string) bool {
	scheme := findHeadingScheme(line, heading)
	if scheme == "" && len(t.entries) == 0 {
		scheme = findHeadingScheme(line, title)
	}
	t.section = cmp.Or(scheme, t.section)
	return scheme != ""
}

// readCommentedHeading is stricter: "# HTTP" only ends a section, and leaves
// the scheme to the source.
func (t *textReader) readCommentedHeading(line string) {
	switch scheme := findHeadingScheme(line, heading); scheme {
	case "":
	case exit.HTTP, labelledHTTPS:
		t.section = ""
	default:
		t.section = scheme
	}
}

// refineError gives a likelier cause, if there is one, why a line is no exit.
func (t *textReader) refineError(line string, err error) error {
	switch {
	case hasInvalidEncoding(line) && !errors.Is(err, errLoginEncoding):
		return fmt.Errorf("%w; also, %w", err, errNotUTF8)
	case len(t.entries) == 0 && errors.Is(err, errNoAddress) && strings.Contains(strings.ToLower(line), "socks"):
		return errAmbiguousScheme
	}
	return err
}
