package country

import (
	"testing"
)

func TestCountriesAreThoseOfISO3166AndKosovo(t *testing.T) {
	if all := NamesByCode(); len(all) != 249+1 {
		t.Errorf("%d countries: %v", len(all), all)
	}
	for text, expected := range map[string]string{"XK": "xk", "De": "de", "aq": "aq", "su": "", "eu": "", "ic": "", "uk": "", "deu": ""} {
		if actual, ok := ParseCode(text); actual != expected || ok != (expected != "") {
			t.Errorf("Code(%q) = %q, %v; expected %q", text, actual, ok, expected)
		}
	}
}
