// Package geoiptest writes MMDB files for tests.
package geoiptest

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"
)

// MaxMind is a record in MaxMind's and DB-IP's layout.
func MaxMind(country string, asn uint32) mmdbtype.Map {
	return mmdbtype.Map{"country": mmdbtype.Map{"iso_code": mmdbtype.String(country)}, "autonomous_system_number": mmdbtype.Uint32(asn)}
}

// WriteFile writes records by CIDR, and gives the file's path.
func WriteFile(t testing.TB, records map[string]mmdbtype.Map) string {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "test", IncludeReservedNetworks: true})
	check(err)
	for cidr, record := range records {
		_, network, err := net.ParseCIDR(cidr)
		check(err)
		check(tree.Insert(network, record))
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "test.mmdb"))
	check(err)
	_, err = tree.WriteTo(file)
	check(err)
	check(file.Close())
	return file.Name()
}
