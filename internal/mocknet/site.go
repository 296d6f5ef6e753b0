package mocknet

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Site is a host in the World. It responds on every port, with HTTP or with TLS
// (HTTP/1.1 and HTTP/2), whichever the client begins.
type Site struct {
	Host    string
	world   *World
	handler http.Handler
	raw     func(net.Conn, Visit)
	visits  record[Visit]

	mu     sync.Mutex
	bans   []*ban
	listen string
}

type ban struct {
	how    http.Handler
	covers func(Visit) bool
}

// AddSite adds an HTTP site under a name, "*.name" or an address, in place of any
// that had it. A nil handler is Echo. The handler can call VisitOf.
func (w *World) AddSite(host string, handler http.Handler) *Site {
	if handler == nil {
		handler = Echo
	}
	return w.registerSite(&Site{Host: host, world: w, handler: handler})
}

// AddRawSite adds a site that speaks for itself over TCP, and may speak first. Its
// connection has CloseWrite, and is closed when serve returns. A plain HTTP
// request reaches it as bytes. Any ban resets it, but for Silence.
func (w *World) AddRawSite(host string, serve func(net.Conn, Visit)) *Site {
	return w.registerSite(&Site{Host: host, world: w, raw: serve})
}

func (w *World) registerSite(s *Site) *Site {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sites[strings.ToLower(s.Host)] = s
	return s
}

// Listen opens the site on a loopback port too, for real proxies and direct
// visitors, and returns host:port. Its certificate there is good for 127.0.0.1.
func (s *Site) Listen() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listen == "" {
		l := panicOnError(listenOnPortRange(0, 1))[0]
		s.listen = l.Addr().String()
		s.world.acceptConns(l, func(socket *net.TCPConn) {
			c := s.world.newConn(socket)
			c.site = s
			c.visit = Visit{Egress: socket.RemoteAddr().(*net.TCPAddr).AddrPort().Addr(), Host: loopback, Port: l.Addr().(*net.TCPAddr).Port}
			s.serveConn(c, s.world.ca)
		})
	}
	return s.listen
}

// Visits lists the site's recent visits, oldest first.
func (s *Site) Visits() []Visit { return s.visits.all() }

// Ban gives some exits another response, such as Status(403), Challenge or Reset, until lift is called.
func (s *Site) Ban(how http.Handler, exits ...*Exit) (lift func()) {
	return s.BanIf(how, func(v Visit) bool { return slices.Contains(exits, v.Exit) })
}

// BanRange bans the egress addresses in a range.
func (s *Site) BanRange(how http.Handler, prefix netip.Prefix) (lift func()) {
	return s.BanIf(how, func(v Visit) bool { return prefix.Contains(v.Egress) })
}

// StartOutage gives everyone another response.
func (s *Site) StartOutage(how http.Handler) (end func()) {
	return s.BanIf(how, func(Visit) bool { return true })
}

// BanIf bans the visits that covers picks. The newest ban that covers a visit is applied.
func (s *Site) BanIf(how http.Handler, covers func(Visit) bool) (lift func()) {
	b := &ban{how, covers}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bans = append([]*ban{b}, s.bans...)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.bans = slices.DeleteFunc(slices.Clone(s.bans), func(other *ban) bool { return other == b })
	}
}

func (s *Site) findBanHandler(v Visit) http.Handler {
	s.mu.Lock()
	bans := s.bans // never changed in place
	s.mu.Unlock()
	for _, b := range bans {
		if b.covers(v) {
			return b.how
		}
	}
	return nil
}

func (s *Site) serveHTTP(w http.ResponseWriter, r *http.Request, v Visit) {
	v.Method, v.URI, v.Proto, v.Header = r.Method, r.RequestURI, r.Proto, r.Header.Clone()
	handler := s.findBanHandler(v)
	if v.Refused = handler != nil; !v.Refused {
		handler = s.handler
	}
	s.visits.add(v)
	r = r.WithContext(context.WithValue(r.Context(), visitKey{}, v))
	r.RemoteAddr = netip.AddrPortFrom(v.Egress, 49152).String()
	handler.ServeHTTP(w, r)
}

// serveConn takes over a tunnel.
func (s *Site) serveConn(c *conn, ca *authority) {
	const tlsHandshake = 0x16
	first := make([]byte, 1)
	if s.raw == nil {
		if _, err := io.ReadFull(c, first); err != nil {
			c.Close()
			return
		}
		c.pushBack(first)
	}
	refusal := s.findBanHandler(c.visit)
	drop, dropped := refusal.(drop)
	if dropped || s.raw != nil {
		c.visit.Refused = refusal != nil
		s.visits.add(c.visit)
	}
	switch {
	case dropped && drop.silently:
		c.hang()
	case c.visit.Refused:
		c.reset()
	case s.raw != nil:
		defer c.Close()
		s.raw(c, c.visit)
	case first[0] == tlsHandshake:
		s.world.siteServer.serve(tls.Server(c, ca.newTLSConfig(c.visit.Host, "h2", "http/1.1")))
	default:
		s.world.siteServer.serve(c)
	}
}
