package caddyshim

import (
	"fmt"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddypki"
)

// authorityID names the CA in Caddy's storage, under pki/authorities.
const authorityID = "exitvane"

// OpenAuthority loads the CA for inspect, or creates it, and renews its
// intermediate until ctx ends. The PKI is a private one, because Caddy's pki
// app would install a root in the system's trust store.
func OpenAuthority(ctx caddy.Context) (*caddypki.CA, error) {
	ca := &caddypki.CA{Name: "exitvane inspection CA", InstallTrust: new(false)}
	pki := &caddypki.PKI{CAs: map[string]*caddypki.CA{authorityID: ca}}
	if err := pki.Provision(ctx); err != nil {
		return nil, fmt.Errorf("opening the CA for inspect: %w", err)
	}
	return ca, pki.Start()
}
