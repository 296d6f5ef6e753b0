// Package geoip finds an address's country and ASN in MMDB files.
package geoip

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/oschwald/maxminddb-golang/v2"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/source/list"
)

// Where the layouts keep their values: MaxMind and DB-IP first, then IPinfo.
// IPinfo Lite has the code under country_code and the name under country.
var (
	countryPaths = [][]any{{"country", "iso_code"}, {"country_code"}, {"country"}, {"registered_country", "iso_code"}}
	asnPaths     = [][]any{{"autonomous_system_number"}, {"traits", "autonomous_system_number"}, {"asn"}}
)

// DB is a set of MMDB files. A nil DB knows nothing. It needs no closing.
type DB struct{ readers []*maxminddb.Reader }

// Open reads the files; where they disagree, the first wins. With none it returns nil.
func Open(paths ...string) (*DB, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	db := &DB{}
	for _, path := range paths {
		// A mapped file would crash the process when an update overwrites it in place.
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("geoip: %w", err)
		}
		reader, err := maxminddb.OpenBytes(data)
		if err != nil {
			return nil, fmt.Errorf("geoip: %s is not an MMDB file (unpack it if it is an archive): %w", path, err)
		}
		db.readers = append(db.readers, reader)
	}
	return db, nil
}

// LookupAddress returns the lower-case country code and the ASN, each zero if unknown.
func (db *DB) LookupAddress(addr netip.Addr) (country string, asn uint32) {
	if db == nil || !addr.IsValid() {
		return "", 0
	}
	for _, reader := range db.readers {
		if record := reader.Lookup(addr.Unmap()); record.Found() {
			country, asn = cmp.Or(country, decodeCountry(record)), cmp.Or(asn, decodeASN(record))
		}
	}
	return country, asn
}

// LocateExits fills in the countries and ASNs that the exits lack, from their egress
// addresses. A dial address stands in only if it carries a single exit: with
// more it is an entry point, which may be far from where the traffic comes out.
func (db *DB) LocateExits(exits []exit.Exit) {
	if db == nil {
		return
	}
	exitCountByHost := make(map[string]int, len(exits))
	for i := range exits {
		exitCountByHost[exits[i].Host]++
	}
	for i := range exits {
		e := &exits[i]
		addr := e.Egress
		if !addr.IsValid() && exitCountByHost[e.Host] == 1 {
			addr, _ = netip.ParseAddr(e.Host)
		}
		country, asn := db.LookupAddress(addr)
		e.Country, e.ASN = cmp.Or(e.Country, country), cmp.Or(e.ASN, asn)
	}
}

func decodeCountry(record maxminddb.Result) string {
	for _, path := range countryPaths {
		var code string
		if record.DecodePath(&code, path...) == nil && len(code) == 2 {
			return strings.ToLower(code)
		}
	}
	return ""
}

func decodeASN(record maxminddb.Result) (asn uint32) {
	for _, path := range asnPaths {
		var value any // a number, or text such as "AS64500"
		if asn == 0 && record.DecodePath(&value, path...) == nil && value != nil {
			asn = list.ParseASN(fmt.Sprint(value))
		}
	}
	return asn
}
