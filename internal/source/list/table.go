package list

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

var (
	errNoUserColumn = errors.New("the header names a password but no user; call that column user, or add an empty one")
	errExtraCells   = errors.New("more cells than the header has; put a password that holds the separator in quotes")
)

// header says what each column of a table holds.
type header struct {
	separator byte
	columns   []field
	known     int
	// hasInvalidName marks a header with a name that could not be decoded.
	hasInvalidName bool
}

// parseHeaderRow gives nil unless the cells name a host column.
func parseHeaderRow(cells []string, separator byte) *header {
	h := &header{separator: separator}
	for i, cell := range cells {
		f := lookupField(cell)
		if cell != "" {
			h.columns = append(h.columns, make([]field, i+1-len(h.columns))...)
			h.columns[i] = f
		}
		if f != unknownField {
			h.known++
		}
		h.hasInvalidName = h.hasInvalidName || f == unknownField && hasInvalidEncoding(cell)
		if parseAddressCell(cell).IsValid() {
			return nil
		}
	}
	// Without separators to set them off, names must be most of the line, or it is prose.
	if !slices.ContainsFunc(h.columns, field.isAddress) || separator == ' ' && (h.known < 2 || h.known < len(cells)-1) {
		return nil
	}
	return h
}

func (h *header) readCells(cells []string) (entry, error) {
	var r record
	singleQuoted := strings.HasPrefix(cells[0], "'") && stripQuotes(cells[0]) != cells[0]
	for i, cell := range cells {
		if singleQuoted {
			cell = stripQuotes(cell)
		}
		if i < len(h.columns) {
			r.setField(h.columns[i], cell)
		} else if cell != "" && r[passwordField] != "" && !isComment(cell) {
			return entry{}, errExtraCells
		} else if cell != "" {
			break
		}
	}
	// Half a login means that the other half's column has a name that is not known here.
	switch {
	case h.hasInvalidName && r[userField] != "" && !slices.Contains(h.columns, passwordField):
		return entry{}, fmt.Errorf("the header names no password, and %w", errNotUTF8)
	case !isBlank(trimPadding(r[passwordField])) && !slices.Contains(h.columns, userField) && !slices.Contains(h.columns, authField) && !strings.Contains(r[hostField], "@"):
		return entry{}, errNoUserColumn
	}
	return r.toEntry()
}

// findHeader returns the best parse of line as a header with one of the separators, or nil.
func findHeader(line, separators string) (best *header) {
	for _, separator := range []byte(separators) {
		// Spaces come last, and part names only where nothing else does.
		if separator != ' ' && strings.IndexByte(line, separator) < 0 || separator == ' ' && best != nil {
			continue
		}
		cells, _ := splitCells(line, separator)
		if h := parseHeaderRow(cells, separator); h != nil && (best == nil || h.known > best.known) {
			best = h
		}
	}
	return best
}

// splitCells cuts a row into cells; the separator ' ' stands for any run of white
// space. encoding/csv will not do, as it takes no padding around quotes and
// lets one stray quote swallow the rest of the file. Here a quote counts only
// if its partner ends the cell. open reports one that has no partner yet.
func splitCells(row string, separator byte) (cells []string, open bool) {
	isEnd := func(r rune) bool { return r == rune(separator) || separator == ' ' && unicode.IsSpace(r) }
	isPad := func(r rune) bool { return isPadding(r) && (separator == ' ' || r != rune(separator)) }
	cells = make([]string, 0, 8)
	for {
		row = strings.TrimLeftFunc(row, isPad)
		cell, rest, quoted := cutQuoted(row)
		if after := strings.TrimLeftFunc(rest, isPad); quoted && (after == "" || after[0] == separator || separator == ' ' && after != rest) {
			row = after
		} else {
			open = open || !quoted && strings.HasPrefix(row, `"`)
			end := strings.IndexFunc(row, isEnd)
			if end < 0 {
				end = len(row)
			}
			cell, row = trimPadding(row[:end]), row[end:]
		}
		cells = append(cells, cell)
		if row == "" {
			return cells, open
		}
		if row[0] == separator {
			row = row[1:]
		}
	}
}

// cutQuoted reads a leading "…", in which "" is one quote.
func cutQuoted(s string) (content, rest string, ok bool) {
	if !strings.HasPrefix(s, `"`) {
		return "", s, false
	}
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] != '"':
		case strings.HasPrefix(s[i:], `""`):
			i++
		default:
			return strings.ReplaceAll(s[1:i], `""`, `"`), s[i+1:], true
		}
	}
	return "", s, false
}

// stripQuotes takes off quotes that enclose all of s, as a spreadsheet, a word
// processor or a list in a program puts them.
func stripQuotes(s string) string {
	if content, rest, ok := cutQuoted(s); ok && strings.Trim(rest, ",; ") == "" {
		return trimPadding(content)
	}
	for _, pair := range [...][2]string{{"'", "'"}, {"“", "”"}, {"‘", "’"}, {"`", "`"}} {
		if inner, ok := strings.CutPrefix(s, pair[0]); ok {
			if inner, ok = strings.CutSuffix(strings.TrimRight(inner, ",; "), pair[1]); ok && !strings.Contains(inner, pair[1]) {
				return trimPadding(inner)
			}
		}
	}
	return s
}
