package list

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"unicode"
)

// separators part the cells of a row, in the order in which they are tried.
const separators = "\t,;| "

var (
	errOpenQuote = errors.New("the quote before the password is not closed on this line; close it, or write the exit as a URL")
	errLabel     = errors.New("this looks like a label and a number; if it is an exit, put http:// before it")
)

// readLine reads a line that no header explains.
func readLine(line string) (entry, error) {
	line = stripQuotes(line)
	if !strings.ContainsFunc(line, isSeparator) {
		e, err := readAddress(line)
		if err == nil && e.kind == bareName && e.layout == noCredentials && e.Scheme == "" && isLabel(line[:max(strings.IndexByte(line, ':'), 0)]) {
			return entry{}, errLabel
		}
		return e, err
	}
	body, comment := cutComment(line)
	// An odd quote before the # shows that the # is inside a cell.
	if body == line || strings.Count(body, `"`)%2 == 1 && strings.Contains(comment, `"`) {
		return readSeparatedLine(line)
	}
	e, err := readLine(body)
	e.applyAnnotations(strings.Fields(comment), false)
	return e, err
}

func isSeparator(r rune) bool { return r == ',' || r == ';' || r == '|' || unicode.IsSpace(r) }

// isLabel distinguishes the "Total" of a last row from a host such as squid or Proxy1.
func isLabel(word string) bool {
	return isTitleCase(word) && !strings.ContainsFunc(word, unicode.IsDigit) || strings.EqualFold(word, "total")
}

func isTitleCase(s string) bool {
	return len(s) > 1 && unicode.IsUpper(rune(s[0])) && unicode.IsLower(rune(s[1]))
}

// cutComment cuts at a # or // that follows white space. Without the space it is part of a password.
func cutComment(line string) (body, comment string) {
	spaced := false
	for i, r := range line {
		if spaced && isComment(line[i:]) {
			return trimPadding(line[:i]), strings.TrimLeft(line[i:], "#/")
		}
		spaced = unicode.IsSpace(r)
	}
	return line, ""
}

var spacedColon = regexp.MustCompile(`[\s\p{Z}]*:[\s\p{Z}]*`)

// readSeparatedLine reads a line with separators, which are either inside its credentials or between cells.
func readSeparatedLine(line string) (entry, error) {
	// With no room for credentials, the separators can only be between cells.
	if strings.Count(line, ":") < 2 && !strings.Contains(line, "@") {
		if e, err := readCells(line); err == nil {
			return e, nil
		}
	}
	whole, err := readAddress(line)
	if err == nil && !whole.layout.endsInPassword() && whole.layout != noCredentials {
		return whole, nil
	}
	cut, cutErr := readCells(line)
	switch {
	case err == nil && whole.layout.endsInPassword():
		return findPasswordEnd(whole, cut, cutErr == nil), nil
	case err == nil && whole.Country != "":
		return whole, nil
	case cutErr == nil:
		return cut, nil
	}
	if tight := spacedColon.ReplaceAllString(line, ":"); tight != line && !strings.ContainsFunc(tight, isSeparator) {
		if e, err := readAddress(tight); err == nil && e.kind >= domainName {
			return e, nil
		}
	}
	if errors.Is(cutErr, errNoAddress) {
		return entry{}, cmp.Or(err, cutErr)
	}
	return entry{}, cutErr
}

// findPasswordEnd decides whether a separator in the last part of a line belongs to the password.
func findPasswordEnd(whole, cut entry, canCut bool) entry {
	if !canCut || cut.ambiguity != nil || whole.ambiguity != nil || cut.User != whole.User || cut.Password == whole.Password {
		return whole
	}
	rest := strings.TrimPrefix(whole.Password, cut.Password)
	// Lower-case letters are no sign of a country here: "ab,cd" is a password.
	described := cut.Country != "" && rest != strings.ToLower(rest) || cut.Scheme != whole.Scheme || cut.ASN != 0
	if cut.tail == ' ' && (described || noteStart.MatchString(rest)) {
		return cut
	}
	emptyColumns := len(rest) > 1 && strings.Trim(rest, string(cut.tail)) == ""
	whole.ambiguity = &ambiguity{about: ambiguousPasswordEnd, other: cut.candidate, separator: cut.tail, likely: described || emptyColumns}
	return whole
}

var noteStart = regexp.MustCompile(`^[\s\p{Z}]([\s\p{Z}]|[(\[]|[-–|] )`)

// readCells tries each separator, and reports the most telling failure.
func readCells(line string) (entry, error) {
	problem := errNoAddress
	for _, separator := range []byte(separators) {
		if separator != ' ' && strings.IndexByte(line, separator) < 0 {
			continue
		}
		cells, open := splitCells(line, separator)
		if len(cells) < 2 {
			continue
		}
		e, err := readWithoutHeader(cells, separator)
		if err == nil && open && strings.HasPrefix(e.Password, `"`) {
			err = errOpenQuote
		}
		// A later separator may be the real one if this one left it in the password.
		if err == nil && (separator == ' ' || !strings.ContainsFunc(e.Password, unicode.IsSpace) || !e.layout.endsInPassword()) {
			return e, nil
		}
		if err != nil && errors.Is(problem, errNoAddress) {
			problem = err
		}
	}
	return entry{}, problem
}

// splitSeveralExits splits a line such as "a:1, b:2" in which every cell is an exit.
func splitSeveralExits(line string) []entry {
	if strings.Count(line, ":") < 2 || !strings.ContainsFunc(line, isSeparator) {
		return nil
	}
	if strings.HasPrefix(line, "['") { // As Python prints a list.
		line = strings.TrimSuffix(line[1:], "]")
	}
	var entries []entry
	for cell := range strings.FieldsFuncSeq(line, isSeparator) {
		e, err := readAddress(stripQuotes(cell))
		if err != nil || e.kind < domainName && e.Scheme == "" {
			return nil
		}
		entries = append(entries, e)
	}
	if len(entries) < 2 {
		return nil
	}
	return entries
}
