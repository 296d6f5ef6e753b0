// Package list reads proxy lists in the forms that sellers, spreadsheets and
// people write them. No error or problem that it reports holds a password.
package list

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/exitvane/exitvane/internal/exit"
)

// The limits of one list.
const (
	MaxBytes = 128 << 20
	maxExits = 1_000_000
	// maxLineSize bounds a line of text or a row of a table, in bytes.
	maxLineSize = 8192
	// maxRangeSize bounds the ports in one range of a list. A gateway's range has no bound.
	maxRangeSize = 20_000
	// maxInvalidLines and maxInvalidBytes bound the unusable part of a list that is
	// mostly unusable. Trying every layout on a bad line is slow.
	maxInvalidLines = 20_000
	maxInvalidBytes = 2 << 20
	// maxProblems is how many skipped lines are described; all are counted.
	maxProblems = 100
)

// Defaults fill in what a line leaves unsaid. The zero value means HTTP and nothing else.
type Defaults struct {
	Scheme  exit.Scheme
	Cohort  string
	Country string
	ASN     uint32
	Price   exit.Price
	Via     unique.Handle[exit.Exit]
}

// ParseOptions sets the scheme, the country and the ASN from a source's options, and leaves the field of an empty one unchanged.
func (d *Defaults) ParseOptions(scheme, country, asn string) error {
	parsed := Defaults{Scheme: exit.Scheme(strings.ToLower(scheme)), Country: LookupCountry(country), ASN: ParseASN(asn)}
	d.Scheme, d.Country, d.ASN = cmp.Or(parsed.Scheme, d.Scheme), cmp.Or(parsed.Country, d.Country), cmp.Or(parsed.ASN, d.ASN)
	switch {
	case scheme != "" && !slices.Contains(exit.Schemes, parsed.Scheme):
		return fmt.Errorf("scheme %q is unknown; %s", scheme, schemeHint)
	case country != "" && parsed.Country == "":
		return fmt.Errorf("country %q is unknown; expected a two-letter code such as de", country)
	case asn != "" && parsed.ASN == 0:
		return fmt.Errorf("ASN %q is not a number; expected 64500 or AS64500", asn)
	}
	return nil
}

// labelledHTTPS is the scheme of an exit that a list calls HTTPS outside a URL.
// Public lists mean an HTTP exit that can tunnel, so it speaks TLS only if the
// source's own scheme says so.
const labelledHTTPS exit.Scheme = "labelled https"

func (d Defaults) applyTo(e exit.Exit) exit.Exit {
	if e.Scheme == labelledHTTPS {
		e.Scheme = exit.HTTP
		if d.Scheme == exit.HTTPS {
			e.Scheme = exit.HTTPS
		}
	}
	e.Scheme = cmp.Or(e.Scheme, d.Scheme, exit.HTTP)
	e.Cohort = cmp.Or(e.Cohort, d.Cohort)
	e.Country = cmp.Or(e.Country, d.Country)
	e.ASN = cmp.Or(e.ASN, d.ASN)
	e.Price, e.Via = d.Price, d.Via
	return e
}

// Problem is why a line was skipped, and how to fix it.
type Problem struct {
	// Page is set from the second page of a paged list on.
	Page   int    `json:"page,omitempty"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
}

func (p Problem) String() string {
	if p.Page > 0 {
		return fmt.Sprintf("page %d line %d: %s", p.Page, p.Line, p.Reason)
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Reason)
}

// List is what was read.
type List struct {
	// Skipped counts the bad lines, and Problems describes the first maxProblems.
	Skipped  int
	Problems []Problem
	// Duplicates counts the lines that repeat an earlier exit.
	Duplicates int
	// Paging is what a JSON response says of its other pages.
	Paging Paging

	// exits have no scheme where the list names none.
	exits []exit.Exit
	// seen indexes exits while they are being added.
	seen map[identity]struct{}
}

// identity is what an exit's id is made of.
type identity struct {
	host, user, password string
	port                 uint16
}

func getIdentity(e exit.Exit) identity { return identity{e.Host, e.User, e.Password, e.Port} }

func (l *List) addExit(e exit.Exit) {
	if l.seen == nil {
		l.seen = l.buildIndex()
	}
	if _, known := l.seen[getIdentity(e)]; known {
		l.Duplicates++
		return
	}
	l.seen[getIdentity(e)] = struct{}{}
	l.exits = append(l.exits, e)
}

// Len is the number of exits.
func (l *List) Len() int { return len(l.exits) }

// Exits returns the exits in the list's order, each once, completed by d.
func (l *List) Exits(d Defaults) []exit.Exit {
	exits := make([]exit.Exit, len(l.exits))
	for i, e := range l.exits {
		exits[i] = d.applyTo(e)
	}
	return exits
}

// AddProblem counts a problem, and keeps it if there is room.
func (l *List) AddProblem(p Problem) {
	l.Skipped++
	if len(l.Problems) < maxProblems {
		l.Problems = append(l.Problems, p)
	}
}

// Equal reports whether two lists have the same exits in the same order.
func (l *List) Equal(other *List) bool { return slices.Equal(l.exits, other.exits) }

// ContainsAll reports whether l has every exit of other.
func (l *List) ContainsAll(other *List) bool {
	index := l.buildIndex()
	return !slices.ContainsFunc(other.exits, func(e exit.Exit) bool {
		_, has := index[getIdentity(e)]
		return !has
	})
}

func (l *List) buildIndex() map[identity]struct{} {
	index := make(map[identity]struct{}, len(l.exits))
	for _, e := range l.exits {
		index[getIdentity(e)] = struct{}{}
	}
	return index
}

// AppendPage adds a later page of the same list.
func (l *List) AppendPage(page *List, number int) error {
	if l.Len()+page.Len() > maxExits {
		return errTooMany
	}
	for _, e := range page.exits {
		l.addExit(e)
	}
	for _, p := range page.Problems[:min(len(page.Problems), maxProblems-len(l.Problems))] {
		p.Page = number
		l.Problems = append(l.Problems, p)
	}
	l.Skipped += page.Skipped
	l.Duplicates += page.Duplicates
	l.Paging = page.Paging
	return nil
}
