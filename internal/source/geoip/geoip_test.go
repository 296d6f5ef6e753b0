package geoip

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	mmdb "github.com/maxmind/mmdbwriter/mmdbtype"

	"github.com/exitvane/exitvane/internal/source/geoip/geoiptest"
	"github.com/exitvane/exitvane/internal/source/list"
)

func TestLookupReadsEachVendorsLayoutAndJoinsFiles(t *testing.T) {
	db, err := Open(geoiptest.WriteFile(t, map[string]mmdb.Map{
		"192.0.2.1/32":  geoiptest.MaxMind("DE", 64501),
		"192.0.2.2/32":  {"country": mmdb.String("FR"), "asn": mmdb.String("AS64502")},
		"192.0.2.3/32":  {"country": mmdb.String("Japan"), "country_code": mmdb.String("JP")},
		"2001:db8::/32": {"registered_country": mmdb.Map{"iso_code": mmdb.String("NL")}},
	}), geoiptest.WriteFile(t, map[string]mmdb.Map{"192.0.2.0/24": {"autonomous_system_number": mmdb.Uint32(64999)}}))
	if err != nil {
		t.Fatal(err)
	}
	for addr, expected := range map[string]string{
		"192.0.2.1": "de 64501", "::ffff:192.0.2.2": "fr 64502", "192.0.2.3": "jp 64999", "2001:db8::1": "nl 0", "198.51.100.1": " 0",
	} {
		if country, asn := db.LookupAddress(netip.MustParseAddr(addr)); fmt.Sprint(country, " ", asn) != expected {
			t.Errorf("%s: got %s %d, expected %s", addr, country, asn, expected)
		}
	}
}

func TestLocateFillsGapsButNeverJudgesByAnEntryPoint(t *testing.T) {
	db, _ := Open(geoiptest.WriteFile(t, map[string]mmdb.Map{"192.0.2.0/24": geoiptest.MaxMind("DE", 1), "198.51.100.0/24": geoiptest.MaxMind("FR", 2)}))
	l, _ := list.Parse([]byte("192.0.2.1:1\n192.0.2.2:1 US\n192.0.2.3:1\n192.0.2.3:2 # egress=198.51.100.1\ngate.example:1"))
	exits := l.Exits(list.Defaults{})
	db.LocateExits(exits)
	for i, expected := range []string{"country=de asn=1", "country=us asn=1", "", "country=fr asn=2 egress=198.51.100.1", ""} {
		if got := list.FormatLabels(exits[i]); got != expected {
			t.Errorf("%s: got %q, expected %q", exits[i], got, expected)
		}
	}
}

func TestOpenNamesAFileThatIsNoMMDB(t *testing.T) {
	if _, err := Open("geoip.go"); err == nil || !strings.Contains(err.Error(), "geoip.go is not an MMDB file") {
		t.Error(err)
	}
}
