//go:build linux

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/sim"
)

// siteHandler handles a request that arrived through an exit.
type siteHandler interface {
	serveRequest(w http.ResponseWriter, r *http.Request, via *sim.Exit)
	resetsConnection(host string, via *sim.Exit) bool
}

// exitServers is a world's exits as HTTP proxies. They dial nothing: the sites respond in-process.
type exitServers struct {
	world       *sim.World
	web         siteHandler
	clock       *clock
	cheap, paid poolListing
	tls         *tls.Config
	caPEM       []byte
	tunnels     *connQueue
	servers     []*http.Server
}

type exitKey struct{}

func startExitServers(world *sim.World, web siteHandler, clock *clock, hosts []string) (*exitServers, error) {
	f := &exitServers{world: world, web: web, clock: clock, tunnels: newConnQueue()}
	var err error
	hosts = append(hosts, strings.Fields("health.test "+os.Getenv("ARENA_PROBE_HOSTS"))...)
	if f.tls, f.caPEM, err = newCertificates(hosts); err != nil {
		return nil, err
	}
	inner := f.newServer(func(w http.ResponseWriter, r *http.Request) {
		f.web.serveRequest(w, r, r.Context().Value(exitKey{}).(*sim.Exit))
	})
	inner.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		if secure, ok := c.(*tls.Conn); ok {
			c = secure.NetConn()
		}
		return context.WithValue(ctx, exitKey{}, c.(*tunnel).via)
	}
	go runServer(inner, f.tunnels)

	if err := f.openListeners(); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *exitServers) newServer(handler http.HandlerFunc) *http.Server {
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	f.servers = append(f.servers, server)
	return server
}

func (f *exitServers) handleProxyRequest(w http.ResponseWriter, r *http.Request, e *sim.Exit) {
	switch {
	case e.Fault == sim.Stalled:
		select {
		case <-r.Context().Done():
		case <-time.After(time.Minute):
		}
		panic(http.ErrAbortHandler)
	case e.Fault == sim.BadAuth:
		w.Header().Set("Proxy-Authenticate", `Basic realm="exit"`)
		w.WriteHeader(http.StatusProxyAuthRequired)
	case f.world.DropsRequest(e):
		panic(http.ErrAbortHandler)
	case r.Method == http.MethodConnect:
		f.openTunnel(w, r, e)
	case f.web.resetsConnection(getHostname(r.Host), e):
		panic(http.ErrAbortHandler)
	default:
		f.web.serveRequest(w, r, e)
	}
}

func (f *exitServers) openTunnel(w http.ResponseWriter, r *http.Request, e *sim.Exit) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	time.Sleep(e.Connect)
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	time.Sleep(e.Connect) // The client's hello has as far to go.
	if f.web.resetsConnection(getHostname(r.Host), e) {
		_ = conn.SetReadDeadline(time.Now().Add(5 * time.Second))
		_, _ = buffered.ReadByte() // the site hangs up on the client's first bytes
		conn.Close()
		return
	}
	var c net.Conn = &tunnel{Conn: conn, reader: buffered.Reader, via: e}
	if strings.HasSuffix(r.Host, ":443") {
		c = tls.Server(c, f.tls)
	}
	f.tunnels.pushConn(c)
}

func (f *exitServers) close() {
	for _, server := range f.servers {
		server.Close()
	}
}

func getHostname(hostport string) string {
	host, _, _ := strings.Cut(hostport, ":")
	return host
}

type tunnel struct {
	net.Conn
	reader *bufio.Reader
	via    *sim.Exit
}

func (t *tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }

// connQueue is a listener fed by hand.
type connQueue struct {
	conns chan net.Conn
	done  chan struct{}
}

func newConnQueue() *connQueue {
	return &connQueue{conns: make(chan net.Conn), done: make(chan struct{})}
}

func (q *connQueue) pushConn(c net.Conn) {
	select {
	case q.conns <- c:
	case <-q.done:
		c.Close()
	}
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case c := <-q.conns:
		return c, nil
	case <-q.done:
		return nil, net.ErrClosed
	}
}

func (q *connQueue) Close() error   { close(q.done); return nil }
func (q *connQueue) Addr() net.Addr { return &net.TCPAddr{} }

// runServer runs a server until exitServers closes it, which is the only way that it ends.
func runServer(server *http.Server, listener net.Listener) { _ = server.Serve(listener) }
