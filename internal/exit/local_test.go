package exit

import (
	"net/netip"
	"strings"
	"testing"
)

func TestALocalExitIsAnAddressAPrefixOrTheSystemsChoice(t *testing.T) {
	for line, expected := range map[string]string{
		"local://":                   "invalid Prefix",
		"LOCAL://203.0.113.7/":       "203.0.113.7/32",
		"local://[2001:db8::7]":      "2001:db8::7/128",
		"local://2001:db8:1::5/64":   "2001:db8:1::/64",
		"local://[2001:db8:1::]/48":  "2001:db8:1::/48",
		"local://203.0.113.7:8080":   "no name, port or login",
		"local://ann:secret@1.2.3.4": "no name, port or login",
		"local://fe80::1%eth0":       "no name, port or login",
		"local://0.0.0.0":            "write local://",
		"local://ff02::1":            "cannot be the source",
	} {
		prefix, err := ParseLocal(line)
		got := prefix.String()
		if err != nil {
			got = err.Error()
		}
		if !IsLocalURL(line) || !strings.Contains(got, expected) || strings.Contains(got, "secret") {
			t.Errorf("%s: got %q, expected %q", line, got, expected)
		}
	}
}

func TestASmallPrefixHandsOutEachUsableAddressOnce(t *testing.T) {
	for prefix, expected := range map[string]string{
		"203.0.113.8/30": "local:203.0.113.9 local:203.0.113.10",
		"203.0.113.8/31": "local:203.0.113.8 local:203.0.113.9",
		"2001:db8::/126": "local:2001:db8::1 local:2001:db8::2 local:2001:db8::3",
	} {
		g := Gateway{Prefix: netip.MustParsePrefix(prefix)}
		var ids []string
		for token := range uint32(g.Ports()) {
			ids = append(ids, g.GenerateExit(token, "").String())
		}
		if got := strings.Join(ids, " "); got != expected {
			t.Errorf("%s: got %s", prefix, got)
		}
	}
}

func TestTheAddressesOfALargePrefixAreSpreadOverItsSubnets(t *testing.T) {
	g := Gateway{Prefix: netip.MustParsePrefix("2001:db8:1::/48")}
	subnets := map[netip.Prefix]bool{}
	for token := range uint32(100) {
		subnets[netip.PrefixFrom(g.GenerateExit(FirstToken+token, "").Egress, 64).Masked()] = true
	}
	if len(subnets) < 99 {
		t.Errorf("100 addresses lie in %d subnets", len(subnets))
	}
}

func FuzzAPrefixGeneratesOnlyItsOwnAddresses(f *testing.F) {
	for _, text := range []string{"2001:db8::/61", "10.0.0.0/9", "203.0.113.0/24", "[::1]", ""} {
		f.Add(text, uint32(LastToken))
	}
	f.Fuzz(func(t *testing.T, text string, token uint32) {
		prefix, err := ParseLocal(localURL + text)
		if err != nil || !prefix.IsValid() {
			return
		}
		if generated := (Gateway{Prefix: prefix}).GenerateExit(token, ""); !prefix.Contains(generated.Source()) {
			t.Errorf("%s generated %s", prefix, generated)
		}
	})
}
