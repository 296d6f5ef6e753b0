package intercept

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const week = 7 * 24 * time.Hour

// pki has a root and a short-lived intermediate, as Caddy's does.
type pki struct {
	t       *testing.T
	root    Authority
	current Authority
	err     error
	asked   atomic.Int32
}

func newPKI(t *testing.T) *pki {
	p := &pki{t: t}
	p.root = p.signAuthority("root", 100*week)
	p.renewIntermediate()
	return p
}

func (p *pki) renewIntermediate() { p.current = p.signAuthority("intermediate", week) }

func (p *pki) signAuthority(name string, lifetime time.Duration) Authority {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	p.requireNoError(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now(), NotAfter: time.Now().Add(lifetime), IsCA: true, BasicConstraintsValid: true}
	signer := Authority{Chain: []*x509.Certificate{template}, Key: key}
	if p.root.Key != nil {
		signer = p.root
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Chain[0], key.Public(), signer.Key)
	p.requireNoError(err)
	cert, err := x509.ParseCertificate(der)
	p.requireNoError(err)
	return Authority{Root: signer.Chain[0], Chain: []*x509.Certificate{cert}, Key: key}
}

func (p *pki) issueAuthority() (Authority, error) {
	p.asked.Add(1)
	return p.current, p.err
}

func (p *pki) requireNoError(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// getVerifiedLeaf gets a certificate, and checks it as a client that has only the root would.
func (p *pki) getVerifiedLeaf(c *CertificateCache, host string) *tls.Certificate {
	p.t.Helper()
	cert, err := c.Get(host)
	p.requireNoError(err)
	options := x509.VerifyOptions{DNSName: host, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AddCert(p.root.Chain[0])
	link, err := x509.ParseCertificate(cert.Certificate[1])
	p.requireNoError(err)
	options.Intermediates.AddCert(link)
	_, err = cert.Leaf.Verify(options)
	p.requireNoError(err)
	return cert
}

func TestLeavesVerifyForNamesAndAddresses(t *testing.T) {
	p := newPKI(t)
	c := NewCertificateCache(p.issueAuthority)
	for _, host := range []string{"shop.example", "a_b.example", "203.0.113.7", "2001:db8::1", strings.Repeat("long.", 30) + "example"} {
		p.getVerifiedLeaf(c, host)
	}
	if p.getVerifiedLeaf(c, "Shop.Example.") != p.getVerifiedLeaf(c, "shop.example") {
		t.Error("two spellings of a host got two certificates")
	}
}

func TestRootPEMIsTheRoot(t *testing.T) {
	p := newPKI(t)
	pem, err := NewCertificateCache(p.issueAuthority).RootPEM()
	p.requireNoError(err)
	got, expected := x509.NewCertPool(), x509.NewCertPool()
	got.AppendCertsFromPEM(pem)
	expected.AddCert(p.root.Chain[0])
	if !got.Equal(expected) {
		t.Errorf("got %s", pem)
	}
}

func TestParallelHandshakesShareOneSignature(t *testing.T) {
	p := newPKI(t)
	c := NewCertificateCache(p.issueAuthority)
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if _, err := c.Get("shop.example"); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := p.asked.Load(); n != 1 {
		t.Errorf("signed %d times", n)
	}
}

func TestTheCacheIsBoundedAndKeepsTheBusyHost(t *testing.T) {
	p := newPKI(t)
	c := NewCertificateCache(p.issueAuthority)
	c.entries.Resize(4)
	busy := p.getVerifiedLeaf(c, "busy.example")
	for i := range 20 {
		p.getVerifiedLeaf(c, fmt.Sprintf("h%d.example", i))
		if p.getVerifiedLeaf(c, "busy.example") != busy || c.entries.Len() > 4 {
			t.Fatalf("after %d hosts: %d entries, or the busy host was signed again", i, c.entries.Len())
		}
	}
}

func TestLeavesStayValidWhileTheIntermediateRenews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPKI(t)
		c := NewCertificateCache(p.issueAuthority)
		for range 24 * 21 {
			if time.Until(p.current.Chain[0].NotAfter) <= 2*time.Hour {
				p.renewIntermediate()
			}
			p.getVerifiedLeaf(c, "shop.example")
			time.Sleep(time.Hour)
		}
		if n := p.asked.Load(); n > 3*21 {
			t.Errorf("signed %d times in three weeks", n)
		}
	})
}

func TestAFailingIssuerIsAnErrorOnlyOnceTheLeafHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPKI(t)
		c := NewCertificateCache(p.issueAuthority)
		p.getVerifiedLeaf(c, "shop.example")
		p.err = errors.New("no key")
		time.Sleep(leafLifetime - time.Minute)
		p.getVerifiedLeaf(c, "shop.example")
		time.Sleep(time.Hour)
		if _, err := c.Get("shop.example"); !errors.Is(err, p.err) {
			t.Errorf("got %v", err)
		}
		p.err = nil
		p.getVerifiedLeaf(c, "shop.example")
		time.Sleep(week)
		if _, err := c.Get("shop.example"); err == nil || !strings.Contains(err.Error(), "expired") {
			t.Errorf("with an expired intermediate: %v", err)
		}
	})
}
