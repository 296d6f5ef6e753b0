package exit

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestIDDistinguishesCredentialsWithoutShowingThem(t *testing.T) {
	plain := Exit{Host: "2001:db8::1", Port: 8080}
	if plain.ID() != "[2001:db8::1]:8080" {
		t.Errorf("got %s", plain.ID())
	}
	// Ids are stored, so the hash may never change.
	e := Exit{Host: "gate.example", Port: 80, User: "user", Password: "s3cret"}
	if e.ID() != "gate.example:80~c1a01bae" {
		t.Errorf("got %s", e.ID())
	}
	if shifted := (Exit{Host: e.Host, Port: e.Port, User: "users", Password: "3cret"}); shifted.ID() == e.ID() {
		t.Error("two logins have one id")
	}
	encoded, err := json.Marshal(e)
	if printed := fmt.Sprintf("%v %+v %#v %s", e, &e, e, encoded); err != nil || strings.Contains(printed, "s3cret") {
		t.Errorf("%s, %v", printed, err)
	}
}

func TestRangeIsA24OrA48(t *testing.T) {
	for addr, expected := range map[string]string{"203.0.113.9": "203.0.113.0/24", "::ffff:203.0.113.9": "203.0.113.0/24", "2001:db8:1:2::3": "2001:db8:1::/48"} {
		if got := Range(netip.MustParseAddr(addr)).String(); got != expected {
			t.Errorf("%s: got %s, expected %s", addr, got, expected)
		}
	}
}

func TestGenerateExitFillsPlaceholdersAndDropsAnUnusedCountry(t *testing.T) {
	for _, c := range []struct{ template, inGermany, anywhere string }{
		{"customer-U-cc-{COUNTRY}-sessid-{id}", "customer-U-cc-DE-sessid-12345678", "customer-U-sessid-12345678"},
		{"U-{country}-{id}", "U-de-12345678", "U-12345678"},
		{"P_session-{id}_country-{country}", "P_session-12345678_country-de", "P_session-12345678"},
		{"U__cr.{country};sessid.{id}", "U__cr.de;sessid.12345678", "U__sessid.12345678"},
		{"acc-{country}-{id}", "acc-de-12345678", "acc-12345678"},
	} {
		g := Gateway{Template: Exit{User: c.template, Password: c.template}}
		for country, expected := range map[string]string{"de": c.inGermany, "": c.anywhere} {
			if got := g.GenerateExit(12345678, country); got.User != expected || got.Password != expected || got.Country != country {
				t.Errorf("%s in %q: got %s, expected %s", c.template, country, got.User, expected)
			}
		}
	}
}

func TestTokenChoosesAPortOfTheRange(t *testing.T) {
	g := Gateway{Template: Exit{Host: "gate.example", Port: 10001}, LastPort: 10003}
	for token, expected := range []uint16{10001, 10002, 10003, 10001} {
		if got := g.GenerateExit(uint32(token), ""); got.Port != expected || got.Gateway != "gate.example:10001-10003" {
			t.Errorf("token %d: got port %d of %s", token, got.Port, got.Gateway)
		}
	}
}
