package list

import (
	"fmt"
	"strings"
)

// entry is what one line, row or object says.
type entry struct {
	candidate
	line int
	// tail is the separator after which more text certainly followed the exit, or 0.
	tail byte
	// ambiguity is set if the line has a second candidate parse.
	ambiguity *ambiguity
}

// ambiguityKind is what two candidate parses differ in.
type ambiguityKind uint8

const (
	// ambiguousOrder: which end of the line is the host?
	ambiguousOrder ambiguityKind = iota
	// ambiguousPasswordEnd: is a separator part of the password, or (the other candidate) does it end it?
	ambiguousPasswordEnd
	// ambiguousTrailingWords: are two words after host:port a note, or (the other candidate) credentials?
	ambiguousTrailingWords
)

type ambiguity struct {
	about     ambiguityKind
	other     candidate
	separator byte
	// likely marks text after the separator that looks like more columns.
	likely bool
}

// formatStats counts how the lines of one file are written, to resolve the ambiguous among them.
type formatStats struct {
	lines    int
	layouts  [layoutCount]int
	twoWords int
	// tails counts the lines by the separator that follows the exit, which is 0 if none does.
	tails [128]int
	// Different passwords that all end in one separator show that it ends the line.
	dangling        int
	danglingExample string
	danglingDiffer  bool
}

func (stats *formatStats) recordEntry(e *entry) {
	stats.lines++
	switch {
	case e.ambiguity == nil:
		stats.layouts[e.layout]++
		stats.tails[e.tail]++
	case e.ambiguity.likely:
		stats.tails[e.ambiguity.separator]++
	case e.ambiguity.about == ambiguousTrailingWords:
		stats.twoWords++
	case e.ambiguity.about == ambiguousPasswordEnd && e.Password == e.ambiguity.other.Password+string(e.ambiguity.separator):
		stats.danglingDiffer = stats.danglingDiffer || stats.dangling > 0 && e.Password != stats.danglingExample
		stats.danglingExample = e.Password
		stats.dangling++
	}
}

func (e *entry) resolveAmbiguity(stats *formatStats) (candidate, error) {
	a := e.ambiguity
	if a == nil {
		return e.candidate, nil
	}
	var first, other bool
	switch a.about {
	case ambiguousOrder:
		if first, other = stats.layouts[e.layout] > 0, stats.layouts[a.other.layout] > 0; first == other {
			return candidate{}, fmt.Errorf("can be read in two ways: as %s, or as %s; write it as http://user:password@host:port",
				formatMasked(e.candidate, a.other), formatMasked(a.other, e.candidate))
		}
	case ambiguousPasswordEnd:
		first, other = stats.tails[0] > 0, stats.tails[a.separator] > 0 || stats.danglingDiffer && stats.dangling == stats.lines
		if first == other && (a.separator == ' ' || a.likely) {
			return candidate{}, fmt.Errorf("can be read in two ways: with %q in the password (****%[1]c****), or with the password ending before it (****); "+
				"write the exit as http://user:password@host:port, and put # before a note", a.separator)
		}
	case ambiguousTrailingWords:
		other = stats.twoWords > stats.tails[0]+stats.tails[' '] || stats.twoWords > 0 && stats.layouts[noCredentials] == 0
	}
	if other && !first {
		return a.other, nil
	}
	return e.candidate, nil
}

// formatMasked shows a candidate without anything that is a password in it or in the alternative.
func formatMasked(r, alternative candidate) string {
	hide := func(part string) string {
		if secret := strings.ToLower(alternative.Password); strings.Contains(secret, strings.ToLower(part)) || secret != "" && strings.Contains(strings.ToLower(part), secret) {
			return "****"
		}
		return part
	}
	return fmt.Sprintf("%s (host %s, user %s, password ****)", r.layout, hide(r.Host), hide(r.User))
}
