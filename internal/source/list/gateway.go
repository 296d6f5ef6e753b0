package list

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
)

var (
	placeholders = []string{"{id}", "{country}", "{COUNTRY}"}
	// Only a word in braces counts, so that a password such as k{9!x} stays one.
	anyPlaceholder = regexp.MustCompile(`\{[A-Za-z][A-Za-z_.-]*\}`)
)

func hasPlaceholder(s string) bool {
	return strings.Contains(s, "{") && slices.ContainsFunc(placeholders, func(p string) bool { return strings.Contains(s, p) })
}

// ParseGateway reads a gateway. The caller sets Identities and Lifetime.
// {id}, {country} and {COUNTRY} must still be in the line.
func ParseGateway(line string, d Defaults, rotating bool) (exit.Gateway, error) {
	found, err := readSingleLine(line)
	if err != nil && hasPlaceholder(line[strings.LastIndexByte(line, '@')+1:]) {
		return exit.Gateway{}, fmt.Errorf("%w (placeholders may stand only in the user and the password)", err)
	}
	if err := cmp.Or(err, checkPlaceholders(line, found)); err != nil {
		return exit.Gateway{}, err
	}
	g := exit.Gateway{Template: d.applyTo(found.Exit), LastPort: found.lastPort}
	g.Template.Rotating = rotating
	switch {
	case rotating && g.HasID():
		return exit.Gateway{}, errors.New("a gateway with {id} keeps its address for each id, so it is not rotating; drop one of the two")
	case !rotating && !g.HasID() && g.LastPort == 0:
		return exit.Gateway{}, errors.New("nothing tells this gateway's exits apart; put {id} in its user or password, " +
			"give a port range such as :10001-10100, or add `rotating` if it changes address on every connection")
	}
	return g, nil
}

// checkPlaceholders looks at the line as written, so that %7B gives a literal brace.
func checkPlaceholders(line string, found candidate) error {
	for _, word := range anyPlaceholder.FindAllString(line, -1) {
		switch {
		case slices.Contains(placeholders, word):
		case strings.Contains(found.Password, word):
			return errors.New("the password holds an unknown placeholder; expected {id}, {country} or {COUNTRY}, or %7B for a brace in a URL")
		case strings.Contains(found.User, word):
			return fmt.Errorf("placeholder %s is unknown; expected {id}, {country} or {COUNTRY}", word)
		}
	}
	return nil
}
