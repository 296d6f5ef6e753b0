// Package tunnel relays bytes between a client and an exit, and enforces the tunnel's timeouts.
// It shows an Observer the HTTP exchanges that pass, and never changes, inserts or reorders a byte.
package tunnel

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
)

// IdleAfter is the silence after which a tunnel stops counting towards max_concurrent.
const IdleAfter = time.Second

// Client is a client's connection, hijacked from the HTTP server.
type Client struct {
	Conn net.Conn
	// BufferedInput is what has been read from Conn already.
	BufferedInput []byte
	// IsSpliceable is whether writes to Conn go to a socket unchanged, so that they can be spliced.
	IsSpliceable bool
	// HoldsHandler is whether the HTTP handler must last as long as the tunnel.
	HoldsHandler bool
}

// Config holds what a tunnel needs besides its two connections.
type Config struct {
	// IdleTimeout is the silence that ends the tunnel, and OutdatedAfter the same once the observer says IsOutdated.
	IdleTimeout, OutdatedAfter time.Duration
	// Port is the target's.
	Port int
	// BodyPrefixSize limits Cleartext.BodyPrefix.
	BodyPrefixSize int
	// Done is called when both directions have ended and the observer is released.
	Done func(*Tunnel)
}

// Tunnel joins a client to an exit.
type Tunnel struct {
	config Config
	client *Client
	began  time.Time

	// lastActive is when bytes last passed, as time since began.
	lastActive atomic.Int64
	isIdle     atomic.Bool
	// shuttingDown makes the end of the exit's connection look like the server's close.
	shuttingDown atomic.Bool
	responses    responseTracker
	sniffer      sniffer
	// ctx ends with Close, under mu.
	ctx    context.Context
	cancel context.CancelFunc
	// sent and received have not been given to the observer yet.
	sent, received atomic.Int64
	openDirections atomic.Int32

	// mu may be taken under the sniffer's lock, never the reverse.
	mu sync.Mutex
	// exit and observer are nil between DetachExit and AttachExit.
	exit      net.Conn
	observer  Observer
	timer     *time.Timer
	keepAlive bool
}

// New starts the tunnel's timeouts. RelayBytes starts its bytes.
func New(client *Client, exit net.Conn, observer Observer, config Config) *Tunnel {
	t := &Tunnel{config: config, client: client, exit: exit, observer: observer, began: time.Now()}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.sniffer.isHTTPSPort, t.sniffer.prefixSize = config.Port == 443, config.BodyPrefixSize
	t.sniffer.emit = func(x Exchange) { t.flushToObserver().ObserveExchange(x) }
	t.sniffer.isBlocked = func() bool { return t.flushToObserver().IsBlocked() }
	t.openDirections.Store(2)
	t.mu.Lock()
	t.timer = time.AfterFunc(min(IdleAfter, config.IdleTimeout), t.handleTimer)
	t.mu.Unlock()
	return t
}

func (t *Tunnel) idleTime() time.Duration {
	return time.Since(t.began) - time.Duration(t.lastActive.Load())
}

func (t *Tunnel) markActive() {
	t.lastActive.Store(int64(time.Since(t.began)))
	if !t.isIdle.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isIdle.Swap(false) && !t.IsClosed() && t.observer != nil {
		t.observer.SetIdle(false)
		t.timer.Reset(min(IdleAfter, t.config.IdleTimeout))
	}
}

// handleTimer runs each second while bytes pass, and seldom once they have stopped.
func (t *Tunnel) handleTimer() {
	if t.checkTimeouts() {
		t.Close()
	} else if t.isIdle.Load() && t.sniffer.parseServerData(nil) {
		// The block was confirmed after the last response had passed.
		t.shutDown()
	}
}

func (t *Tunnel) checkTimeouts() (expired bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.IsClosed() {
		return false
	}
	if t.observer == nil {
		t.timer.Reset(IdleAfter)
		return false
	}
	t.flushCounts()
	// The flag is set before the clock is read, so that markActive cannot run unnoticed between the two.
	wasIdle := t.isIdle.Swap(true)
	idle, outdatedAfter := t.idleTime(), t.config.OutdatedAfter
	if idle >= t.config.IdleTimeout || idle >= outdatedAfter && !t.responses.pending.Load() && t.observer.IsOutdated() {
		return true
	}
	next := IdleAfter - idle
	if next <= 0 {
		next = max(outdatedAfter-idle, outdatedAfter/6)
		if !wasIdle {
			t.markIdle()
		}
	} else if !wasIdle {
		t.isIdle.Store(false)
	}
	t.timer.Reset(min(next, t.config.IdleTimeout-idle))
	return false
}

func (t *Tunnel) markIdle() {
	t.observer.SetIdle(true)
	if tcp := netx.FindTCPConn(t.exit); tcp != nil && !t.keepAlive {
		t.keepAlive = true
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true})
	}
}

// flushCounts needs t.mu and an observer.
func (t *Tunnel) flushCounts() {
	if sent, received := t.sent.Swap(0), t.received.Swap(0); sent+received > 0 {
		t.observer.AddBytes(sent, received)
	}
}

// flushToObserver returns the observer after giving it all bytes so far, so that a budget binds
// from the next request. It is nil during a replay, and so never once the server has sent bytes.
func (t *Tunnel) flushToObserver() Observer {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.observer != nil {
		t.flushCounts()
	}
	return t.observer
}

// DetachExit hands the exit's connection and the observer over to a replay, unless the tunnel is closed.
// The context ends if the tunnel closes meanwhile.
func (t *Tunnel) DetachExit() (ctx context.Context, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.IsClosed() {
		return nil, false
	}
	t.flushCounts()
	if t.isIdle.Swap(false) {
		t.observer.SetIdle(false)
	}
	t.exit, t.observer = nil, nil
	return t.ctx, true
}

// AttachExit ends a replay with the exit that responded.
func (t *Tunnel) AttachExit(exit net.Conn, observer Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.exit, t.observer, t.keepAlive = exit, observer, false
	if t.IsClosed() {
		netx.Abort(exit)
	}
}

// exitConn is nil during a replay, and after one that failed.
func (t *Tunnel) exitConn() net.Conn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exit
}

// IsClosed reports whether Close has been called.
func (t *Tunnel) IsClosed() bool { return t.ctx.Err() != nil }

// CloseIfIdle closes the tunnel unless that could lose a response.
func (t *Tunnel) CloseIfIdle() {
	if t.idleTime() >= IdleAfter && !t.responses.pending.Load() {
		t.Close()
	}
}

// lingerTimeout is how long a client gets to close its side after shutDown. Closing
// a socket with unread bytes would reset the connection, and could lose the last response.
const lingerTimeout = 5 * time.Second

// shutDown ends the tunnel as if the server had closed it.
func (t *Tunnel) shutDown() {
	t.shuttingDown.Store(true)
	netx.Abort(t.exitConn())
	_ = t.client.Conn.SetReadDeadline(time.Now().Add(lingerTimeout))
}

// Close ends both directions at once.
func (t *Tunnel) Close() {
	t.mu.Lock()
	exit, wasClosed := t.exit, t.IsClosed()
	t.cancel()
	t.timer.Stop()
	t.mu.Unlock()
	if !wasClosed {
		netx.Abort(exit)
		netx.Abort(t.client.Conn)
	}
}

// endDirection releases the tunnel if the other direction has ended too, and reports whether it has.
func (t *Tunnel) endDirection() (last bool) {
	if t.openDirections.Add(-1) > 0 {
		return false
	}
	t.Close()
	if t.observer != nil {
		t.observer.Release(t.sent.Load(), t.received.Load())
	}
	t.config.Done(t)
	return true
}
