// Package country knows the countries that lists may name and clients may ask for: those of ISO 3166, and Kosovo.
package country

import (
	"strings"
	"sync"

	"golang.org/x/text/language"
	"golang.org/x/text/language/display"
)

// aliases are names in use that differ from the Unicode CLDR's.
var aliases = map[string]string{
	"gb": "UK, Great Britain, England, United Kingdom of Great Britain and Northern Ireland",
	"us": "United States of America", "ru": "Russian Federation", "tr": "Turkey, Türkiye",
	"kr": "Korea, Republic of Korea, Korea Republic of", "cz": "Czech Republic", "vn": "Viet Nam",
	"nl": "Holland", "hk": "Hong Kong", "mo": "Macao, Macau", "ae": "UAE", "de": "Deutschland",
	"ir": "Iran Islamic Republic of", "md": "Republic of Moldova, Moldova Republic of",
	"tw": "Taiwan Province of China", "mk": "North Macedonia", "sz": "Eswatini", "mm": "Myanmar, Burma",
	"ci": "Ivory Coast", "ps": "Palestine", "sy": "Syrian Arab Republic", "cv": "Cabo Verde",
	"cd": "DR Congo, Democratic Republic of the Congo", "cg": "Congo, Republic of the Congo",
	"tz": "Tanzania United Republic of", "ve": "Venezuela Bolivarian Republic of",
	"bo": "Bolivia Plurinational State of", "la": "Lao People's Democratic Republic", "bn": "Brunei Darussalam",
}

// NamesByCode maps each lower-case two-letter code to that code, the three-letter code and the English names. The result is shared.
var NamesByCode = sync.OnceValue(func() map[string][]string {
	countries := map[string][]string{}
	for i := range byte(26) {
		for j := range byte(26) {
			code := string([]byte{'a' + i, 'a' + j})
			region, err := language.ParseRegion(code)
			// A code that is only reserved has no number, and one that was withdrawn has no name.
			if name := display.English.Regions().Name(region); err == nil && region.IsCountry() && region.Canonicalize() == region && name != "" && region.M49() != 0 {
				countries[code] = append([]string{code, region.ISO3(), name}, strings.FieldsFunc(aliases[code], func(r rune) bool { return r == ',' })...)
			}
		}
	}
	return countries
})

// ParseCode checks a two-letter code in any letter case, and returns it in lower case. The result shares no memory with text.
func ParseCode(text string) (code string, ok bool) {
	if names := NamesByCode()[strings.ToLower(text)]; names != nil {
		return names[0], true
	}
	return "", false
}
