package mocknet

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// conn is a client's connection to an exit, and then, through a tunnel, to a site.
type conn struct {
	// Conn is the socket, or TLS over it for an https exit.
	net.Conn
	socket *net.TCPConn
	// in reads what was buffered, and then Conn.
	in   io.Reader
	exit *Exit // nil for a visitor who came directly
	// ctx ends when the connection is closed on this side.
	ctx    context.Context
	cancel context.CancelFunc

	// These belong to whoever is serving the connection.
	requests int
	egress   *identity // a rotating gateway's choice for this connection
	site     *Site
	visit    Visit

	idle atomic.Bool
	// mu guards shape, which corrupts what is written to the client.
	mu    sync.Mutex
	shape Fault
}

type connKey struct{}

func (w *World) newConn(socket *net.TCPConn) *conn {
	c := &conn{Conn: socket, socket: socket, in: socket}
	c.ctx, c.cancel = context.WithCancel(w.ctx)
	context.AfterFunc(c.ctx, func() { socket.Close() })
	return c
}

func getConn(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

func unwrap(c net.Conn) *conn {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return c.(*conn)
}

func (c *conn) Read(p []byte) (int, error) { return c.in.Read(p) }

// pushBack puts bytes back in front of those still to be read.
func (c *conn) pushBack(p []byte) { c.in = io.MultiReader(bytes.NewReader(p), c.in) }

// hijack takes the connection from the HTTP server, with what that has read ahead.
func (c *conn) hijack(w http.ResponseWriter) bool {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err == nil {
		c.pushBack(readBuffered(buffered.Reader))
	}
	return err == nil
}

func readBuffered(r *bufio.Reader) []byte {
	p, _ := r.Peek(r.Buffered())
	return bytes.Clone(p)
}

func (c *conn) applyFault(f Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shape = f
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	f, allowed := c.shape, len(p)
	if f.kind == cut || f.kind == stall {
		head := 0
		if end := bytes.Index(p, []byte("\r\n\r\n")); end >= 0 && bytes.HasPrefix(p, []byte("HTTP/")) {
			head = end + 4
		}
		allowed = min(len(p), head+f.bytes)
		c.shape.bytes -= allowed - head
	}
	c.mu.Unlock()

	if f.kind == trickle {
		return c.writeSlowly(p, f.pause)
	}
	n, err := c.Conn.Write(p[:allowed])
	if allowed == len(p) || err != nil {
		return n, err
	}
	if f.kind == stall {
		_, _ = io.Copy(io.Discard, c.socket) // until either side closes
	}
	c.Close()
	return n, net.ErrClosed
}

func (c *conn) writeSlowly(p []byte, pause time.Duration) (int, error) {
	for i := range p {
		sleep(c.ctx, pause)
		if _, err := c.Conn.Write(p[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(p), nil
}

// send is for mock responses, whose loss the next read shows.
func (c *conn) send(text string) { _, _ = io.WriteString(c, text) }

// hang sends nothing until the client disconnects.
func (c *conn) hang() {
	_, _ = io.Copy(io.Discard, c)
	c.Close()
}

func (c *conn) reset() {
	_ = c.socket.SetLinger(0) // without it, this is an ordinary close
	c.socket.Close()
	c.Close()
}

func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func (c *conn) Close() error {
	defer c.cancel()
	return c.Conn.Close()
}

func sleep(ctx context.Context, d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
}
