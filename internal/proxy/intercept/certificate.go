package intercept

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exitvane/exitvane/internal/netx"
)

const (
	// cacheSize is how many hosts' certificates are kept.
	cacheSize = 4096
	// leafLifetime is how long a leaf is valid, unless its signer expires sooner.
	leafLifetime = 24 * time.Hour
	// clockSkew is how far behind ours a client's clock may be.
	clockSkew = time.Hour
	// maxCommonName is X.509's bound. Clients go by the alternative name anyway.
	maxCommonName = 64
)

// Authority is a CA as it stands at one moment.
type Authority struct {
	// Root is what clients trust.
	Root *x509.Certificate
	// Chain is sent after each leaf. It begins with the certificate of Key.
	Chain []*x509.Certificate
	Key   crypto.Signer
}

// Issuer returns the current Authority. It is called for each signature, so that a renewed intermediate is used.
type Issuer func() (Authority, error)

// CertificateCache signs a leaf certificate for each host once, and keeps those used last. It is safe for concurrent use.
type CertificateCache struct {
	issuer  Issuer
	entries *lru.Cache[string, *cacheEntry]
	// key serves every leaf and never leaves memory.
	key *ecdsa.PrivateKey
}

type cacheEntry struct {
	// mu is held while signing, so that a host's parallel handshakes share one signature.
	mu          sync.Mutex
	certificate *tls.Certificate
	renewAt     time.Time
}

// NewCertificateCache does not call issuer.
func NewCertificateCache(issuer Issuer) *CertificateCache {
	// Neither can fail with these arguments.
	entries, _ := lru.New[string, *cacheEntry](cacheSize)
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return &CertificateCache{issuer, entries, key}
}

// Get returns the certificate for a host name, or an address without brackets.
func (c *CertificateCache) Get(host string) (*tls.Certificate, error) {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	e, ok := c.entries.Get(host)
	if !ok {
		e = new(cacheEntry)
		other, _, _ := c.entries.PeekOrAdd(host, e)
		e = cmp.Or(other, e)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	// Round drops the monotonic reading, which stands still while a laptop sleeps.
	now := time.Now().Round(0)
	if now.Before(e.renewAt) {
		return e.certificate, nil
	}
	certificate, err := c.signLeaf(host, now)
	if err == nil {
		e.certificate, e.renewAt = certificate, now.Add(certificate.Leaf.NotAfter.Sub(now)*2/3)
	} else if e.certificate == nil || !now.Before(e.certificate.Leaf.NotAfter) {
		return nil, fmt.Errorf("signing a certificate for %q: %w", host, err)
	}
	return e.certificate, nil
}

// RootPEM returns the certificate that clients must trust.
func (c *CertificateCache) RootPEM() ([]byte, error) {
	ca, err := c.loadAuthority()
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Root.Raw}), nil
}

func (c *CertificateCache) loadAuthority() (Authority, error) {
	ca, err := c.issuer()
	if err == nil && (ca.Root == nil || len(ca.Chain) == 0 || ca.Key == nil) {
		err = errors.New("the CA lacks its root, its signing certificate or its key")
	}
	return ca, err
}

func (c *CertificateCache) signLeaf(host string, now time.Time) (*tls.Certificate, error) {
	ca, err := c.loadAuthority()
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"exitvane"}}, NotBefore: now.Add(-clockSkew), NotAfter: now.Add(leafLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if len(host) <= maxCommonName {
		template.Subject.CommonName = host
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	certificate := &tls.Certificate{PrivateKey: c.key, Certificate: make([][]byte, 1, 1+len(ca.Chain))}
	for _, link := range ca.Chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
		template.NotAfter = netx.MinDeadline(template.NotAfter, link.NotAfter)
	}
	if !template.NotAfter.After(now) {
		return nil, fmt.Errorf("the CA's certificate expired at %s", template.NotAfter.Format(time.RFC3339))
	}
	if certificate.Certificate[0], err = x509.CreateCertificate(rand.Reader, template, ca.Chain[0], c.key.Public(), ca.Key); err != nil {
		return nil, err
	}
	// crypto/tls would otherwise parse it in each handshake.
	certificate.Leaf, err = x509.ParseCertificate(certificate.Certificate[0])
	return certificate, err
}
