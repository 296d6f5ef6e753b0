package list

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/exitvane/exitvane/internal/exit"
)

// readWithoutHeader reads cells by what they look like: host, port, user, password
// in that order or with the credentials first, amid schemes, countries and notes.
func readWithoutHeader(cells []string, separator byte) (entry, error) {
	for i := range cells[:min(len(cells), 5)] {
		e, used, err := parseAddressAt(cells, i)
		if err != nil {
			return entry{}, err
		}
		if used == 0 {
			continue
		}
		before, after := cells[:i], cells[i+used:]
		switch unknown := slices.DeleteFunc(slices.Clone(before), isMarker); {
		case len(unknown) == 0:
			e.applyAnnotations(before, true)
		case separator == ' ':
			// Prose such as "cannot reach 10.0.0.1:5432" is no exit.
			return entry{}, errNoAddress
		case len(before) == 2 && e.layout == noCredentials && areCredentials(before[0], before[1]):
			if err := e.setCredentials(before[0], before[1]); err != nil {
				return entry{}, err
			}
		case len(before) > 2:
			return entry{}, errors.New("the columns before the host are unclear; add a header such as host,port,user,password")
		default:
			e.applyAnnotations(before, true)
		}
		if used == 1 || separator == ' ' {
			e.tail = separator
		}
		err = e.readTrailingCells(after, separator, used == 1)
		return e, err
	}
	return entry{}, errNoAddress
}

// parseAddressAt reads an address from one cell or two, and says how many it used.
func parseAddressAt(cells []string, i int) (e entry, used int, err error) {
	cell := trimPadding(cells[i])
	if strings.Contains(cell, ":") {
		if e, err = readAddress(cell); err == nil && (e.kind >= domainName || e.Scheme != "" || i == 0 && !isTitleCase(cell)) {
			return e, 1, nil
		}
	}
	scheme, cell, _ := cutScheme(cell)
	host, kind := parseHostCell(cell)
	named := scheme != "" || i > 0 && parseSchemeCell(cells[i-1]) != ""
	if kind == noHost || kind == bareName && !named || i+1 == len(cells) {
		return entry{}, 0, nil
	}
	port := trimPadding(cells[i+1])
	if first, last := parsePortCell(port); first != 0 {
		return entry{candidate: candidate{Exit: exit.Exit{Scheme: scheme, Host: host, Port: first}, lastPort: last, kind: kind}}, 2, nil
	} else if kind == ipAddress && port != ":" {
		return entry{}, 0, fmt.Errorf("%w; expected the host, then the port", newPortError(port, true))
	}
	return entry{}, 0, nil
}

// readTrailingCells reads the cells that follow the port.
func (e *entry) readTrailingCells(cells []string, separator byte, joinedPort bool) error {
	for len(cells) > 2 && isDetail(cells[0]) && parseUnlabelledCountry(cells[0]) == "" {
		e.applyAnnotations(cells[:1], true)
		cells = cells[1:]
	}
	if separator == ' ' {
		if country := parseUnlabelledCountry(strings.Join(cells, " ")); country != "" {
			e.Country = country
			return nil
		}
	}
	if e.User != "" || e.Password != "" || len(cells) < 2 || !areCredentials(cells[0], cells[1]) {
		e.applyAnnotations(cells, true)
		return nil
	}
	with := e.candidate
	if err := with.setCredentials(trimPadding(cells[0]), cells[1]); err != nil {
		return err
	}
	switch {
	case separator != ' ' || !joinedPort:
		e.candidate = with
		e.applyAnnotations(cells[2:], true)
	case len(cells) == 2 && e.ambiguity == nil:
		e.ambiguity = &ambiguity{about: ambiguousTrailingWords, other: with}
	default:
		e.applyAnnotations(cells, true)
	}
	return nil
}

func areCredentials(user, password string) bool {
	if !strings.ContainsFunc(user, isAlphanumeric) || strings.ContainsAny(user, " ()") || user[0] == '-' || parseUnlabelledCountry(password) != "" {
		return false
	}
	// "me" is a user before a password, and Montenegro before a city or nothing.
	isCity := isTitleCase(password) && !strings.ContainsFunc(password, func(r rune) bool { return r != ' ' && !unicode.IsLetter(r) })
	if len(user) == 2 && LookupCountry(user) != "" && (password == "" || isCity || isDetail(password)) {
		return false
	}
	return !isDetail(user)
}

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

var measurement = regexp.MustCompile(`^(\d+(\.\d+)?\s?(ms|s|%)|\d{4}-\d\d-\d\d.*)$`)

// isRating recognises what public lists say of an exit: its anonymity, its speed, when it was seen.
func isRating(cell string) bool {
	return equalsAnyFold(cell, "elite", "elite proxy", "anonymous", "transparent", "high", "unknown", "yes", "no", "true", "false") ||
		isGrade(cell) || cell != "" && isDigits(cell[:1]) && measurement.MatchString(cell)
}

// isGrade recognises a country, anonymity and TLS support in one word, such as AR-N-S!.
func isGrade(cell string) bool {
	cell = strings.TrimSuffix(strings.TrimSuffix(cell, "!"), "-S")
	return len(cell) == 4 && cell[2] == '-' && strings.Contains("NAH", cell[3:]) && parseUnlabelledCountry(cell[:2]) != ""
}

// isDetail reports whether a cell evidently describes the exit, and so is no user name.
func isDetail(cell string) bool {
	cell = trimPadding(cell)
	key, _, isLabelled := strings.Cut(cell, "=")
	return parseSchemeCell(cell) != "" || parseUnlabelledCountry(cell) != "" || parseUnlabelledASN(cell) != 0 || isRating(cell) ||
		isLabelled && slices.Contains([]string{"country", "asn", "egress", "cohort"}, key)
}

// isMarker reports whether a cell may stand before the host: a detail, a row number or a bullet.
func isMarker(cell string) bool {
	return !strings.ContainsFunc(cell, unicode.IsLetter) && len(cell) <= 8 || len(cell) == 2 && LookupCountry(cell) != "" || isDetail(cell)
}

func parseUnlabelledASN(cell string) uint32 {
	if strings.HasPrefix(cell, "AS") {
		return ParseASN(cell)
	}
	return 0
}

// applyAnnotations takes what cells say about the exit: key=value always, and with
// guess also what evidently is a scheme, a country or an ASN.
func (e *entry) applyAnnotations(cells []string, guess bool) {
	e.candidate.applyAnnotations(cells, guess)
	if e.ambiguity != nil {
		e.ambiguity.other.applyAnnotations(cells, guess)
	}
}

func (c *candidate) applyAnnotations(cells []string, guess bool) {
	for i, cell := range cells {
		cell = trimPadding(cell)
		switch key, value, _ := strings.Cut(cell, "="); {
		case key == "country":
			c.Country = LookupCountry(value)
		case key == "asn":
			c.ASN = ParseASN(value)
		case key == "egress":
			c.Egress = parseAddressCell(value)
		case key == "cohort":
			c.Cohort = unescapeCredential(value)
		case guess:
			// In public lists HTTPS beside an exit means that it can tunnel, so it is not guessed at.
			if scheme := parseSchemeCell(cell); scheme != "https" {
				c.Scheme = cmp.Or(c.Scheme, scheme)
			}
			c.Country = cmp.Or(c.Country, guessCountry(cell, i == 0))
			c.ASN = cmp.Or(c.ASN, parseUnlabelledASN(cell))
		}
	}
}

func guessCountry(cell string, first bool) string {
	switch {
	case first && len(cell) == 2 && cell != "no":
		return LookupCountry(cell)
	case isGrade(cell):
		return parseUnlabelledCountry(cell[:2])
	}
	return parseUnlabelledCountry(strings.Trim(cell, "[]()"))
}
