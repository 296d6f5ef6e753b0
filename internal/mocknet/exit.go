package mocknet

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

const loopback = "127.0.0.1"

// ExitConfig describes an exit. The zero value is an open HTTP proxy.
type ExitConfig struct {
	Scheme exit.Scheme
	// User and Password are demanded if either is set. SOCKS4 has only a user.
	User, Password string
	// Egress is the address that sites see. If it is not set, the exit gets one in a /24 of its own.
	Egress  netip.Addr
	Country string
	// Latency is added to each request and each tunnel's set-up.
	Latency time.Duration
}

// identity is how a client appears to sites.
type identity struct {
	egress  netip.Addr
	country string
	since   time.Time
}

// Exit is a mock upstream proxy on a loopback port.
type Exit struct {
	ExitConfig
	world *World
	// ports is one port, but for a gateway's range.
	ports []int
	// login checks credentials and says how their owner appears.
	login    func(c *conn, user, password string) (identity, bool)
	received record[Request]

	mu        sync.Mutex
	fault     Fault
	listeners []net.Listener
	conns     map[*conn]struct{}
	accepted  int
}

// StartExit starts an exit.
func (w *World) StartExit(config ExitConfig) *Exit {
	if !config.Egress.IsValid() {
		config.Egress = w.newEgress()
	}
	return w.startServing(config, 1, func(_ *conn, user, password string) (identity, bool) {
		open := config.User == "" && config.Password == ""
		return identity{egress: config.Egress, country: config.Country}, open || user == config.User && password == config.Password
	})
}

// StartExits starts n open HTTP exits.
func (w *World) StartExits(n int) []*Exit {
	exits := make([]*Exit, n)
	for i := range exits {
		exits[i] = w.StartExit(ExitConfig{})
	}
	return exits
}

// FormatList is a list of exits, one URL a line.
func FormatList(exits ...*Exit) string {
	var list strings.Builder
	for _, x := range exits {
		list.WriteString(x.URL() + "\n")
	}
	return list.String()
}

func (w *World) startServing(config ExitConfig, ports int, login func(*conn, string, string) (identity, bool)) *Exit {
	config.Scheme = cmp.Or(config.Scheme, exit.HTTP)
	x := &Exit{ExitConfig: config, world: w, login: login, conns: make(map[*conn]struct{})}
	x.listeners = panicOnError(listenOnPortRange(0, ports))
	for _, l := range x.listeners {
		x.ports = append(x.ports, l.Addr().(*net.TCPAddr).Port)
		w.acceptConns(l, x.serveConn)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.exits = append(w.exits, x)
	return x
}

// listenOnPortRange listens on n ports in a row, from first or from any free one.
// It tries again, since a port may be held for a moment by an outgoing connection.
func listenOnPortRange(first, n int) (run []net.Listener, err error) {
	for range 200 {
		for port := first; len(run) < n; port++ {
			var l net.Listener
			if l, err = net.Listen("tcp", fmt.Sprintf("%s:%d", loopback, port)); err != nil {
				break
			}
			run, port = append(run, l), l.Addr().(*net.TCPAddr).Port
		}
		if err == nil {
			return run, nil
		}
		for _, l := range run {
			l.Close()
		}
		run = nil
		time.Sleep(10 * time.Millisecond)
	}
	return nil, err
}

// Spec is the exit as a list with no labels would give it.
func (x *Exit) Spec() exit.Exit {
	return exit.Exit{Scheme: x.Scheme, Host: loopback, Port: uint16(x.ports[0]), User: x.User, Password: x.Password}
}

// ID is the id under which exitvane knows the exit.
func (x *Exit) ID() exit.ID { return x.Spec().ID() }

// Addr is the exit's host:port.
func (x *Exit) Addr() string { return x.Spec().Addr() }

// URL is the exit with its scheme and credentials.
func (x *Exit) URL() string {
	u := url.URL{Scheme: string(x.Scheme), Host: x.Addr()}
	if x.User != "" || x.Password != "" {
		u.User = url.UserPassword(x.User, x.Password)
	}
	return u.String()
}

// SetFault replaces the exit's fault.
func (x *Exit) SetFault(f Fault) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.fault = f
}

// Kill ends the exit's connections and closes its port.
func (x *Exit) Kill() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, l := range x.listeners {
		l.Close()
	}
	x.listeners = nil
	for c := range x.conns {
		c.socket.Close()
		c.cancel()
	}
}

// Revive opens the port of a killed exit again.
func (x *Exit) Revive() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.listeners == nil {
		x.listeners = panicOnError(listenOnPortRange(x.ports[0], len(x.ports)))
		for _, l := range x.listeners {
			x.world.acceptConns(l, x.serveConn)
		}
	}
}

// CloseIdle closes the connections that are waiting for another HTTP request.
func (x *Exit) CloseIdle() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for c := range x.conns {
		if c.idle.Load() {
			c.socket.Close()
		}
	}
}

// ReceivedRequests lists the exit's recent requests, oldest first, the refused ones included.
func (x *Exit) ReceivedRequests() []Request { return x.received.all() }

// AcceptedCount is how many connections the exit has had.
func (x *Exit) AcceptedCount() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.accepted
}

// OpenCount is how many connections the exit has now.
func (x *Exit) OpenCount() int {
	x.mu.Lock()
	defer x.mu.Unlock()
	return len(x.conns)
}

func (x *Exit) currentFault() Fault {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.fault
}

func (x *Exit) serveConn(socket *net.TCPConn) {
	c := x.world.newConn(socket)
	c.exit = x
	if x.Scheme == exit.HTTPS {
		c.Conn = tls.Server(socket, x.world.ca.newTLSConfig(loopback))
		c.in = c.Conn
	}
	alive, fault := x.trackConn(c), x.currentFault()
	switch {
	case !alive, fault.kind == closeOnAccept:
		c.Close()
	case fault.kind == hangOnAccept:
		c.in = socket
		c.hang()
	case x.Scheme == exit.HTTP, x.Scheme == exit.HTTPS:
		x.world.exitServer.serve(c)
	case x.Scheme == exit.SOCKS4, x.Scheme == exit.SOCKS4A:
		x.serveSOCKS4(c)
	default:
		x.serveSOCKS5(c)
	}
}

// trackConn reports false for a connection that was accepted just before Kill.
func (x *Exit) trackConn(c *conn) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.accepted++
	x.conns[c] = struct{}{}
	context.AfterFunc(c.ctx, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		delete(x.conns, c)
	})
	return x.listeners != nil
}

// admitRequest records a request, and sets the connection's site and visit. It returns
// the fault that meets the request: the one that is set, or the exit's own refusal.
func (x *Exit) admitRequest(c *conn, r Request, port int) Fault {
	r.Reused = c.requests > 0
	c.requests++
	x.received.add(r)
	who, ok := x.login(c, r.User, r.Password)
	if !ok {
		return DenyLogin
	}
	fault := x.currentFault().selectForRequest(r)
	sleep(c.ctx, x.Latency)
	if fault.kind == delay {
		sleep(c.ctx, fault.pause)
	}
	c.applyFault(fault)
	c.site = x.world.findSite(r.Host)
	c.visit = Visit{Exit: x, Egress: who.egress, Country: who.country, Host: r.Host, Port: port}
	if c.site == nil && fault.kind != response && !fault.endsConnection() {
		return noSuchHost
	}
	return fault
}

// grantTunnel grants a tunnel in the exit's protocol, and hands it to the site.
func (x *Exit) grantTunnel(c *conn, fault Fault, granted string) {
	if fault.endsConnection() && fault.kind != hangInTunnel && fault.kind != resetInTunnel {
		fault.endConnection(c)
		return
	}
	if fault.kind != trickle {
		c.applyFault(Healthy)
	}
	c.send(granted)
	c.applyFault(fault)
	switch fault.kind {
	case hangInTunnel:
		c.hang()
	case resetInTunnel:
		_, _ = c.Read(make([]byte, 1)) // waits for the first bytes, if any come
		c.reset()
	case falseCertificate:
		c.site.serveConn(c, x.world.falseCA)
	default:
		c.site.serveConn(c, x.world.ca)
	}
}
