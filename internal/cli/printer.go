package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/dustin/go-humanize/english"
)

// printer builds output in which no text from a client can act as a terminal control sequence.
type printer struct{ bytes.Buffer }

func (p *printer) printLine(format string, args ...any) {
	p.WriteString(sanitizeForTerminal(fmt.Sprintf(format, args...)) + "\n")
}

// printParagraph is printLine after a blank line, unless the output is empty.
func (p *printer) printParagraph(format string, args ...any) {
	if p.Len() > 0 {
		p.printLine("")
	}
	p.printLine(format, args...)
}

// printField prints a label and its value, unless that is empty.
func (p *printer) printField(label, value string) {
	if value != "" {
		p.printLine("%s %s", label, value)
	}
}

// printTable prints a paragraph with an aligned row for each item, or nothing if there are none.
func printTable[T any](p *printer, header string, items []T, listCells func(T) []any) {
	if len(items) == 0 {
		return
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprint(w, strings.ReplaceAll(header, " ", "\t"))
	for _, item := range items {
		separator := "\n"
		for _, cell := range listCells(item) {
			fmt.Fprint(w, separator+sanitizeForTerminal(fmt.Sprint(cell)))
			separator = "\t"
		}
	}
	_ = w.Flush()
	printRow := p.printParagraph
	for line := range strings.Lines(aligned.String()) {
		printRow("%s", strings.TrimRight(line, " \n"))
		printRow = p.printLine
	}
}

// printJSON prints valid JSON, indented, and escapes the controls that JSON allows as they are.
func (p *printer) printJSON(body []byte) {
	var indented bytes.Buffer
	_ = json.Indent(&indented, body, "", "  ")
	for _, r := range indented.String() + "\n" {
		if r == '\n' || unicode.IsGraphic(r) {
			p.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(p, `\u%04x`, unit)
		}
	}
}

// sanitizeForTerminal writes control characters, changes of direction among them, as Go escapes.
func sanitizeForTerminal(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

func formatCount[T int | uint64](n T, noun string) string { return english.Plural(int(n), noun, "") }

func formatPercent(part, whole uint64) string {
	if whole == 0 {
		return "-"
	}
	// Rounded down, so that 100.0% means all.
	return fmt.Sprintf("%.1f%%", float64(1000*part/whole)/10)
}

func formatTimeLeft(until time.Time) string {
	if left := time.Until(until); left > 0 {
		return max(time.Second, left.Round(time.Second)).String()
	}
	return "-"
}
