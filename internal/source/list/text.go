package list

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
)

const (
	// maxCellLines bounds how many lines a quoted cell may span.
	maxCellLines = 20
	// maxPreambleLines is how far down a header is looked for in comments.
	maxPreambleLines = 200
)

// textReader reads lines, as rows of a table from the moment that it meets a header.
type textReader struct {
	*builder
	rest string
	line int
	// separators narrows to one after a sep= line.
	separators string
	header     *header
	// section is the scheme that the last heading such as "SOCKS5:" named.
	section exit.Scheme
}

var (
	separatorLine = regexp.MustCompile(`(?i)^"?sep=(.)"?[,;\t]*$`)
	// proxychains is the rest of a proxychains.conf.
	proxychains = regexp.MustCompile(`^(\[\w+\]$|\w+_chain$|(chain_len|quiet_mode|proxy_dns\w*|remote_dns_subnet|tcp_\w+_time_out|localnet|dnat)\b)`)
)

func (b *builder) readText(text string) {
	b.entries = make([]entry, 0, min(strings.Count(text, "\n"), len(text)/16, maxExits)+1)
	t := textReader{builder: b, rest: text, separators: separators}
	for t.rest != "" && !t.isPastLimit() {
		var raw string
		raw, t.rest, _ = strings.Cut(t.rest, "\n")
		t.line++
		switch line := trimPadding(raw); {
		case len(line) > maxLineSize:
			t.invalidBytes += len(line)
			t.skipLine(t.line, errTooLong)
		// A row may begin with a password that begins with #.
		case isComment(line) && (t.header == nil || t.header.columns[0] != passwordField || strings.HasPrefix(line, "# ")):
			t.readCommentedHeading(line)
			t.readCommentedHeader(line)
		case strings.ContainsFunc(line, isAlphanumeric):
			t.readLineOrRow(raw, line)
		}
	}
}

// readCommentedHeader finds a header whose first column is "#", or that is commented out.
func (t *textReader) readCommentedHeader(line string) {
	if t.header != nil || len(t.entries) > 0 || t.line > maxPreambleLines {
		return
	}
	next, _, _ := strings.Cut(stripPreamble(t.rest[:min(len(t.rest), maxLineSize)]), "\n")
	if h := findHeader(line, t.separators); h != nil && h.separator != ' ' && h.known > 1 {
		if cells, _ := splitCells(next, h.separator); len(cells) >= len(h.columns) {
			t.header = h
		}
	}
}

func (t *textReader) readLineOrRow(raw, line string) {
	start := t.line
	var e entry
	var err error
	if t.header != nil {
		e, err = t.readRow(raw, line)
	} else if several := splitSeveralExits(line); several != nil {
		for _, e := range several {
			t.addEntry(start, e, nil)
		}
		return
	} else if len(t.separators) == 1 && strings.Contains(line, t.separators) {
		cells, _ := splitCells(line, t.separators[0])
		e, err = readWithoutHeader(cells, t.separators[0])
	} else {
		e, err = readLine(line)
	}
	e.Scheme = cmp.Or(e.Scheme, t.section)
	if e.ambiguity != nil {
		e.ambiguity.other.Scheme = cmp.Or(e.ambiguity.other.Scheme, t.section)
	}
	if err == nil {
		t.addEntry(start, e, nil)
		return
	}
	t.invalidBytes += len(line)
	if t.readStructure(raw, line) {
		t.invalidLines++
	} else {
		t.skipLine(start, t.refineError(line, err))
	}
}

func (t *textReader) readRow(raw, line string) (entry, error) {
	cells, open := splitCells(raw, t.header.separator)
	if open {
		cells = t.joinLines(raw, cells)
	}
	if len(cells) == 1 {
		// A spreadsheet that took the whole row for one cell has put it in quotes.
		cells, _ = splitCells(stripQuotes(line), t.header.separator)
	}
	e, err := t.header.readCells(cells)
	// Lines added below a table, or a title that was taken for a header.
	if err != nil && (len(cells) == 1 || t.header.known == 1) {
		return readLine(line)
	}
	return e, err
}

// joinLines takes in the following lines if they close an open quote.
func (t *textReader) joinLines(row string, cells []string) []string {
	rest := t.rest
	for joined := 1; joined <= maxCellLines && rest != "" && len(row) <= maxLineSize; joined++ {
		var next string
		next, rest, _ = strings.Cut(rest, "\n")
		row += "\n" + next[:min(len(next), maxLineSize)]
		if longer, open := splitCells(row, t.header.separator); !open {
			if !slices.ContainsFunc(longer, func(cell string) bool { return strings.Contains(cell, "\n") && cell[0] != '"' }) || len(longer) > len(t.header.columns)+1 {
				break
			}
			t.rest, t.line = rest, t.line+joined
			return longer
		}
	}
	return cells
}

// readStructure reports whether a line that is no exit tells how the others are written.
func (t *textReader) readStructure(raw, line string) bool {
	if match := separatorLine.FindStringSubmatch(line); match != nil && len(match[1]) == 1 {
		t.separators = match[1]
		return true
	}
	if t.readHeading(line) {
		return true
	}
	// A tab at the start is an empty column, not padding.
	if h := findHeader(stripQuotes(raw), t.separators); h != nil {
		t.header = h
	} else if order, ok := parseLegend(stripQuotes(line)); ok {
		t.formatStats.layouts[order]++
	} else {
		return proxychains.MatchString(line)
	}
	if len(t.entries) == 0 {
		t.list.Skipped, t.list.Problems = 0, nil // They were the title.
	}
	return true
}

// parseLegend reads a heading such as "proxy" or "user:pass@ip:port".
func parseLegend(line string) (layout, bool) {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ':' || r == '@' })
	if len(words) == 0 || slices.ContainsFunc(words, func(word string) bool { return lookupField(word) == unknownField }) {
		return 0, false
	}
	switch hostFirst, at := lookupField(words[0]).isAddress(), strings.Contains(line, "@"); {
	case len(words) < 4:
		return noCredentials, hostFirst
	case hostFirst && at:
		return hostAtUser, true
	case hostFirst:
		return hostColonUser, true
	case at:
		return userAtHost, true
	}
	return userColonHost, true
}
