package list

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/exitvane/exitvane/internal/exit"
)

var (
	// ErrEmpty is the error of a list that holds nothing, good or bad.
	ErrEmpty = errors.New("the list is empty; expected one exit a line, such as host:port:user:password")
	// ErrTooLarge is the error of a list past MaxBytes.
	ErrTooLarge = fmt.Errorf("the list is larger than the limit of %s; split it", humanize.IBytes(MaxBytes))

	errTooMany       = fmt.Errorf("the list has more than the limit of %s exits; split it", humanize.Comma(maxExits))
	errMostlyInvalid = fmt.Errorf("the list is mostly lines that are no exits, more than the limit of %s lines or %s of them; check that it is the right file",
		humanize.Comma(maxInvalidLines), humanize.IBytes(maxInvalidBytes))
	errTooLong  = fmt.Errorf("longer than the limit of %d bytes; put each exit on a line of its own", maxLineSize)
	errTooWide  = fmt.Errorf("the range has more than the limit of %d ports; configure it as a gateway", maxRangeSize)
	errTemplate = errors.New("{id} and {country} are filled in only for a gateway; configure this line as one")
)

// ReadAll reads a list's bytes, and stops at MaxBytes with an error.
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if len(data) > MaxBytes {
		return nil, ErrTooLarge
	}
	return data, err
}

// Parse reads a list, telling its format from its content. A list with no
// usable line is an error that names the cause.
func Parse(data []byte) (*List, error) {
	if len(data) > MaxBytes {
		return nil, ErrTooLarge
	}
	text, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	if err := rejectForeignConfig(text); err != nil {
		return nil, err
	}
	var b builder
	switch body := stripTitle(stripPreamble(text)); {
	case strings.HasPrefix(body, "<"):
		err = newMarkupError(body)
	case isJSON(body):
		err = b.readJSON(body, 1+strings.Count(text[:len(text)-len(body)], "\n"))
	default:
		b.readText(text)
	}
	if err != nil {
		return nil, err
	}
	return b.buildList(text)
}

// ParseLine reads one inline exit. A port range gives several.
func ParseLine(line string, d Defaults) ([]exit.Exit, error) {
	var l List
	found, err := readSingleLine(line)
	if err == nil {
		err = l.addPortRange(found)
	}
	return l.Exits(d), err
}

// readSingleLine reads a line that has no others to resolve an ambiguity.
func readSingleLine(line string) (candidate, error) {
	if len(line) > maxLineSize {
		return candidate{}, errTooLong
	}
	e, err := readLine(trimPadding(line))
	if err != nil {
		return candidate{}, err
	}
	return e.resolveAmbiguity(&formatStats{})
}

// builder gathers entries, and resolves the ambiguous ones once it has seen all.
type builder struct {
	entries     []entry
	formatStats formatStats
	list        List
	// ports counts the exits that the entries will make, duplicates too, so that
	// too many are refused before any is made.
	ports int
	// invalidLines and invalidBytes measure what was read and gave no exit.
	invalidLines, invalidBytes int
	// message is what a JSON response says of itself.
	message string
}

// checkLimits says why reading must stop, if it must.
func (b *builder) checkLimits() error {
	switch {
	case b.ports > maxExits:
		return errTooMany
	case b.invalidLines > len(b.entries) && (b.invalidLines > maxInvalidLines || b.invalidBytes > maxInvalidBytes):
		return errMostlyInvalid
	}
	return nil
}

func (b *builder) isPastLimit() bool { return b.checkLimits() != nil }

func (b *builder) addEntry(line int, e entry, err error) {
	if err != nil {
		b.skipLine(line, err)
		return
	}
	e.line = line
	b.formatStats.recordEntry(&e)
	b.ports++
	if e.countPorts() <= maxRangeSize {
		b.ports += e.countPorts() - 1
	}
	b.entries = append(b.entries, e)
}

func (b *builder) skipLine(line int, err error) {
	b.invalidLines++
	b.list.AddProblem(Problem{Line: line, Reason: err.Error()})
}

func (l *List) addPortRange(c candidate) error {
	switch {
	case c.template:
		return errTemplate
	case c.countPorts() > maxRangeSize:
		return errTooWide
	}
	for range c.countPorts() {
		l.addExit(c.Exit)
		c.Port++
	}
	return nil
}

func (b *builder) buildList(text string) (*List, error) {
	if err := b.checkLimits(); err != nil {
		return nil, err
	}
	b.list.exits = make([]exit.Exit, 0, len(b.entries))
	b.list.seen = make(map[identity]struct{}, len(b.entries))
	for i := range b.entries {
		found, err := b.entries[i].resolveAmbiguity(&b.formatStats)
		if err == nil {
			err = b.list.addPortRange(found)
		}
		if err != nil {
			b.skipLine(b.entries[i].line, err)
		}
		// The other candidate of an ambiguous line may have more ports than were counted.
		if b.list.Len()+b.list.Duplicates > maxExits {
			return nil, errTooMany
		}
	}
	slices.SortStableFunc(b.list.Problems, func(p, q Problem) int { return p.Line - q.Line })
	if b.list.Len() == 0 {
		return nil, b.describeEmptyList(text)
	}
	// A copy, so that the entries and the index are not kept alive with it.
	l := b.list
	l.seen = nil
	return &l, nil
}

func (b *builder) describeEmptyList(text string) error {
	switch {
	case b.message != "":
		return fmt.Errorf("the list is a JSON response with no exits, which says: %s", b.message)
	case b.list.Skipped == 0:
		return ErrEmpty
	case htmlTag.MatchString(text[:min(len(text), 4*sniffBytes)]):
		return newMarkupError(text)
	}
	if message := extractSentence(text); message != "" {
		return fmt.Errorf("the list has no exit, only the words %q on line %d", message, b.list.Problems[0].Line)
	}
	var causes []string
	for _, p := range b.list.Problems[:min(len(b.list.Problems), 3)] {
		causes = append(causes, p.String())
	}
	if more := b.list.Skipped - len(causes); more > 0 {
		causes = append(causes, fmt.Sprintf("and %d more", more))
	}
	return errors.New("the list has no usable line: " + strings.Join(causes, ". "))
}
