package upstream

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/exitvane/exitvane/internal/h2"
	"github.com/exitvane/exitvane/internal/netx"
)

const (
	maxIdleConns         = 1024
	maxIdleConnsPerRoute = 64
	maxIdleTime          = time.Minute
	// recentIdleTime is how long a connection can be idle without risk that the peer's keep-alive timer has closed it.
	recentIdleTime = time.Second
	// closeDelay is how long an exit may take to close after a response. Some, such as tinyproxy, always close, without announcing it.
	closeDelay         = 100 * time.Millisecond
	maxProtocolEntries = 4096
)

// Pool keeps idle connections for reuse, and shares those that speak HTTP/2.
type Pool struct {
	h2Budget h2.Budget

	mu        sync.Mutex
	routes    map[Route]*routeConns
	protocols *simplelru.LRU[protocolKey, *originProtocol]
	idleCount int
	// sweeper runs while routes is not empty.
	sweeper *time.Timer
	closed  bool
}

// routeConns holds the connections of one pool key.
type routeConns struct {
	// idle has the newest last.
	idle []*Conn
	// active holds the HTTP/2 connections that have streams.
	active []*transport
	// dial is the latest dial, while it runs, whose connection may turn out to speak HTTP/2.
	dial *pendingDial
}

func (r *routeConns) isEmpty() bool { return len(r.idle)+len(r.active) == 0 && r.dial == nil }

// NewPool starts nothing.
func NewPool() *Pool {
	protocols, _ := simplelru.NewLRU[protocolKey, *originProtocol](maxProtocolEntries, nil) // It fails only for a size of 0.
	return &Pool{protocols: protocols}
}

// toPoolKey lets requests to any origin share a connection on which the exit forwards them.
func (r Route) toPoolKey() Route {
	if r.isForwarded() {
		r.Target, r.ServerName, r.Owner = "", "", ""
	}
	if r.Client != nil {
		r.Client, r.fingerprint = nil, r.Client.poolKey
	}
	return r
}

// findOrAddRoute needs the lock.
func (p *Pool) findOrAddRoute(route Route) *routeConns {
	if p.routes == nil {
		p.routes = map[Route]*routeConns{}
		p.sweeper = time.AfterFunc(maxIdleTime/4, func() { p.CloseIdle(maxIdleTime) })
	}
	conns := p.routes[route.toPoolKey()]
	if conns == nil {
		conns = new(routeConns)
		p.routes[route.toPoolKey()] = conns
	}
	return conns
}

// Take returns a connection along route that needs no dial, or nil. A request that
// cannot be sent twice asks for a validated one: recently used, not about to be closed, and seen to be open.
func (p *Pool) Take(route Route, validated bool) *Conn {
	for {
		c, isReady := p.takeCandidate(route, validated)
		if c == nil || isReady || !c.IsHTTP2() && !netx.IsReadable(c.wire.Conn) {
			return c
		}
		c.Close()
	}
}

// takeCandidate returns a new stream or an idle connection. Without isReady, that may be unusable.
func (p *Pool) takeCandidate(route Route, validated bool) (_ *Conn, isReady bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conns := p.routes[route.toPoolKey()]
	if conns == nil {
		return nil, false
	}
	for _, shared := range conns.active {
		if c := p.openStream(shared); c != nil {
			return c, true
		}
	}
	for i, c := range slices.Backward(conns.idle) {
		age := time.Since(c.idleSince)
		if validated && (age >= recentIdleTime || c.IsForwarded && c.responseCount == 1 && age < closeDelay) {
			continue
		}
		conns.idle = slices.Delete(conns.idle, i, i+1)
		p.idleCount--
		if !c.IsHTTP2() {
			return c, !validated && age < recentIdleTime
		}
		stream := p.openStream(c.transport)
		return cmp.Or(stream, c), stream != nil
	}
	return nil, false
}

// openStream returns nil if shared can take no further request. It needs the lock.
func (p *Pool) openStream(shared *transport) *Conn {
	if p.findProtocol(shared.route).needsHTTP1 {
		return nil
	}
	stream := shared.h2.NewStream()
	if stream == nil {
		return nil
	}
	p.countStream(shared)
	return &Conn{transport: shared, stream: stream, idleSince: time.Now()}
}

// countStream needs the lock.
func (p *Pool) countStream(shared *transport) {
	if shared.streamCount++; shared.streamCount == 1 && shared.route.isShareable() {
		conns := p.findOrAddRoute(shared.route)
		conns.active = append(conns.active, shared)
	}
}

// releaseStream ends c's stream, and reports whether it was its connection's last.
func (p *Pool) releaseStream(c *Conn) (wasLast bool) {
	c.stream.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.needsHTTP1 {
		p.findProtocol(c.route).needsHTTP1 = true
	}
	if c.streamCount--; c.streamCount == 0 && c.route.isShareable() {
		conns := p.findOrAddRoute(c.route)
		conns.active = slices.DeleteFunc(conns.active, func(other *transport) bool { return other == c.transport })
	}
	return c.streamCount == 0
}

// Put takes over c. It is closed unless it can carry another request.
func (p *Pool) Put(c *Conn) {
	if c.IsHTTP2() && !p.releaseStream(c) {
		return
	}
	surplus := c
	if c.isReusable() {
		c.in.Release()
		c.wire.received.Store(0)
		c.idleSince = time.Now()
		surplus = p.pushIdle(c)
	}
	if surplus != nil {
		surplus.Close()
	}
}

func (p *Pool) pushIdle(c *Conn) (surplus *Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return c
	}
	conns := p.findOrAddRoute(c.route)
	if len(conns.idle) >= maxIdleConnsPerRoute {
		return c
	}
	conns.idle = append(conns.idle, c)
	if p.idleCount++; p.idleCount <= maxIdleConns {
		return nil
	}
	// The oldest connection of a route is evicted. The map's iteration order chooses the route.
	for key, conns := range p.routes {
		if len(conns.idle) > 0 {
			surplus = conns.idle[0]
			conns.idle = slices.Delete(conns.idle, 0, 1)
			p.idleCount--
			break
		} else if conns.isEmpty() {
			delete(p.routes, key)
		}
	}
	return surplus
}

// CloseIdle closes the connections that have been idle for age or longer.
func (p *Pool) CloseIdle(age time.Duration) {
	var expired []*Conn
	p.mu.Lock()
	for key, conns := range p.routes {
		for len(conns.idle) > 0 && time.Since(conns.idle[0].idleSince) >= age {
			expired = append(expired, conns.idle[0])
			conns.idle = slices.Delete(conns.idle, 0, 1)
		}
		if conns.isEmpty() {
			delete(p.routes, key)
		}
	}
	if p.idleCount -= len(expired); len(p.routes) > 0 {
		p.sweeper.Reset(maxIdleTime / 4)
	} else if p.routes != nil {
		p.sweeper.Stop()
		p.routes = nil
	}
	p.mu.Unlock()
	for _, c := range expired {
		c.Close()
	}
}

// Close closes all idle connections, and those that are put later.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.CloseIdle(0)
}
