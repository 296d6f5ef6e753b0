package mocknet

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"github.com/exitvane/exitvane/internal/proxy/intercept"
)

type authority struct {
	intercept.Authority
	leaves *intercept.CertificateCache
}

// NewIssuer makes a CA of its own, to stand in for Caddy's in a test of inspection.
func NewIssuer() intercept.Issuer {
	return newAuthority("exitvane mocknet inspection CA").issueCertificate
}

func newAuthority(name string) *authority {
	key := panicOnError(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	root := panicOnError(x509.ParseCertificate(panicOnError(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	a := &authority{Authority: intercept.Authority{Root: root, Chain: []*x509.Certificate{root}, Key: key}}
	a.leaves = intercept.NewCertificateCache(a.issueCertificate)
	return a
}

func (a *authority) issueCertificate() (intercept.Authority, error) { return a.Authority, nil }

// newTLSConfig serves the name that the client asks for, or else host.
func (a *authority) newTLSConfig(host string, protocols ...string) *tls.Config {
	return &tls.Config{NextProtos: protocols, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return a.leaves.Get(cmp.Or(hello.ServerName, host))
	}}
}
