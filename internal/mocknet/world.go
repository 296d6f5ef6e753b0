// Package mocknet is a small internet for the demo and the tests: mock exits
// and gateways on loopback ports, and the sites that can be reached through them.
//
//	w := mocknet.New() // in a test: mocknettest.New(t)
//	shop := w.Site("shop.test", nil)
//	a, b := w.Exit(mocknet.ExitConfig{}), w.Exit(mocknet.ExitConfig{Scheme: exit.SOCKS5})
//	shop.Ban(mocknet.Status(403), a)
//	b.Set(mocknet.HangInTunnel.For("shop.test"))
//
// An exit hands its client straight to the site. It resolves no name and dials
// nothing, so a host that is not a site of its World cannot be reached.
//
// As in net/http/httptest, what cannot get a loopback port or a key panics.
package mocknet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
)

// World holds exits and sites. All its methods, and theirs, are safe for concurrent use.
type World struct {
	ca, falseCA *authority
	// ctx ends when the World is closed.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// exitServer speaks HTTP for all exits, and siteServer for all sites.
	exitServer, siteServer *server

	mu        sync.Mutex
	sites     map[string]*Site
	exits     []*Exit
	generated uint32
}

// New makes an empty World. Close it when done.
func New() *World {
	w := &World{ca: newAuthority("exitvane mocknet CA"), falseCA: newAuthority("false CA"), sites: make(map[string]*Site)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	w.exitServer = w.newServer(func(rw http.ResponseWriter, r *http.Request) { getConn(r).exit.serveHTTP(rw, r) })
	w.siteServer = w.newServer(func(rw http.ResponseWriter, r *http.Request) {
		c := getConn(r)
		c.site.serveHTTP(rw, r, c.visit)
	})
	return w
}

// Close stops every exit and site, and ends their connections.
func (w *World) Close() {
	w.cancel()
	w.mu.Lock()
	exits := w.exits
	w.mu.Unlock()
	for _, x := range exits {
		x.Kill()
	}
	w.exitServer.http.Close()
	w.siteServer.http.Close()
	w.tasks.Wait()
}

// ClearRecords empties the records of all exits and sites.
func (w *World) ClearRecords() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, x := range w.exits {
		x.received.clear()
	}
	for _, s := range w.sites {
		s.visits.clear()
	}
}

// CAPEM is the certificate that signs those of the sites and of https exits.
func (w *World) CAPEM() []byte { return panicOnError(w.ca.leaves.RootPEM()) }

// Roots is a new pool that holds the World's CA.
func (w *World) Roots() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(w.ca.Root)
	return pool
}

// NewClient goes through the proxy at a URL, trusts the World's CA and any others
// given as PEM, follows no redirect and asks for no compression.
func (w *World) NewClient(proxyURL string, alsoTrust ...[]byte) *http.Client {
	roots := w.Roots()
	for _, pem := range alsoTrust {
		roots.AppendCertsFromPEM(pem)
	}
	transport := &http.Transport{
		Proxy:               http.ProxyURL(panicOnError(url.Parse(proxyURL))),
		TLSClientConfig:     &tls.Config{RootCAs: roots},
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 64,
	}
	context.AfterFunc(w.ctx, transport.CloseIdleConnections)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// findSite finds a host's own site, or else the nearest "*.host" above it.
func (w *World) findSite(host string) *Site {
	w.mu.Lock()
	defer w.mu.Unlock()
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	s := w.sites[host]
	for more := true; s == nil && more; {
		if _, host, more = strings.Cut(host, "."); more {
			s = w.sites["*."+host]
		}
	}
	return s
}

// newEgress hands out addresses from 198.18.0.0/15, each in another /24 than the 511 before it.
func (w *World) newEgress() netip.Addr {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := w.generated
	w.generated++
	return netip.AddrFrom4([4]byte{198, 18 + byte(n>>8&1), byte(n), byte(1 + n>>9%254)})
}

// acceptConns serves a listener until it or the World is closed.
func (w *World) acceptConns(l net.Listener, serve func(*net.TCPConn)) {
	stop := context.AfterFunc(w.ctx, func() { l.Close() })
	w.tasks.Go(func() {
		defer stop()
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			w.tasks.Go(func() { serve(c.(*net.TCPConn)) })
		}
	})
}

// server is an HTTP server that is handed its connections one by one.
type server struct {
	http  http.Server
	conns chan net.Conn
	ctx   context.Context
}

func (w *World) newServer(handler http.HandlerFunc) *server {
	s := &server{conns: make(chan net.Conn), ctx: w.ctx}
	s.http.Handler = handler
	s.http.ErrorLog = log.New(io.Discard, "", 0)
	s.http.BaseContext = func(net.Listener) context.Context { return w.ctx }
	s.http.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, unwrap(c))
	}
	s.http.ConnState = func(c net.Conn, state http.ConnState) { unwrap(c).idle.Store(state == http.StateIdle) }
	w.tasks.Go(func() { _ = s.http.Serve(s) }) // ends only with the World
	return s
}

func (s *server) serve(c net.Conn) {
	select {
	case s.conns <- c:
	case <-s.ctx.Done():
		c.Close()
	}
}

func (s *server) Accept() (net.Conn, error) {
	select {
	case c := <-s.conns:
		return c, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (s *server) Close() error   { return nil }
func (s *server) Addr() net.Addr { return &net.TCPAddr{} }

func panicOnError[T any](value T, err error) T {
	if err != nil {
		panic("mocknet: " + err.Error())
	}
	return value
}
