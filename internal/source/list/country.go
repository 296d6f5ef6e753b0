package list

import (
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/exitvane/exitvane/internal/country"
)

// countries maps each folded code and name to the two-letter code.
var countries = sync.OnceValue(func() map[string]string {
	codes := map[string]string{}
	for code, names := range country.NamesByCode() {
		for _, name := range names {
			codes[foldCountry(name)] = code
		}
	}
	return codes
})

var countrySpellings = strings.NewReplacer("&", "and", "saint ", "st ", "the ", "")

func foldCountry(s string) string { return foldName(countrySpellings.Replace(strings.ToLower(s))) }

// LookupCountry returns the lower-case two-letter code for a country's code or English name, or "".
func LookupCountry(s string) string {
	switch {
	case len(s) == 2:
		return countries()[strings.ToLower(s)]
	case s == "" || len(s) > 80 || isBlank(s): // N/A would fold to Namibia's code.
		return ""
	}
	folded := foldCountry(s)
	// A code is one word: BR-N is Brazil and a grade, not Brunei's BRN.
	if len(folded) <= 3 && strings.ContainsAny(strings.Trim(s, " -_/"), "-_/") {
		return ""
	}
	return countries()[folded]
}

// findCountry also finds the country in "Berlin, Germany" and "Germany (DE)".
// Among several parts only a name counts, since "Los Angeles, CA" is not in Canada.
func findCountry(s string) string {
	code := LookupCountry(s)
	if code != "" || s == "" {
		return code
	}
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune(",()/-", r) }) {
		if part = trimPadding(part); len(part) > 3 && LookupCountry(part) != "" {
			code = LookupCountry(part)
		}
	}
	return code
}

// parseUnlabelledCountry is for a word that no header explains. It must be written as
// countries are, DE or Germany, since "no" and "jordan" may be anything.
func parseUnlabelledCountry(s string) string {
	s = strings.TrimSuffix(s, ".")
	first, _ := utf8.DecodeRuneInString(s)
	if !unicode.IsUpper(first) || len(s) <= 3 && s != strings.ToUpper(s) || len(s) == 3 && s != "USA" ||
		strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsLetter(r) && !strings.ContainsRune(" .,'’&-", r) }) {
		return ""
	}
	return LookupCountry(s)
}
