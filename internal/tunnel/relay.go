package tunnel

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/netx/workerpool"
)

const (
	// minSplice is the size of a read from which splicing is cheaper than copying.
	minSplice = 16 << 10
	// maxSplice is the size of the pipes that the standard library splices through.
	maxSplice = 1 << 20
)

// Handshake follows a tunnel up to the first byte that comes back, and may replace its exit until then.
type Handshake interface {
	// RecordClientData takes the client's bytes, or nil for their end, before they are forwarded.
	// It reports whether the handshake is over.
	RecordClientData(data []byte) (done bool)
	// AwaitServerData returns the exit's first bytes. If it replaces the exit, it sets source.Conn.
	AwaitServerData(source *netx.Source) ([]byte, error)
}

// RelayBytes copies bytes both ways. With Client.HoldsHandler it returns when they have ended, and otherwise at
// once, which lets the HTTP server free the handler's stack and buffers. h is nil for an upgrade.
func (t *Tunnel) RelayBytes(h Handshake) {
	exit := t.exitConn()
	// What follows an upgrade is not HTTP, whatever it looks like.
	t.sniffer.selected = h == nil
	if !t.client.HoldsHandler {
		workerpool.Go(func() { t.copyToExit(exit, h) })
		workerpool.Go(func() { t.copyToClient(exit, h) })
		return
	}
	done := make(chan struct{})
	workerpool.Go(func() {
		defer close(done)
		t.copyToClient(exit, h)
	})
	t.copyToExit(exit, h)
	<-done
}

func (t *Tunnel) copyToExit(exit net.Conn, h Handshake) {
	source := &netx.Source{Conn: t.client.Conn}
	defer source.Release()
	data, err := t.client.BufferedInput, error(nil)
	if t.client.BufferedInput = nil; len(data) == 0 {
		data, err = source.Read()
	}
	t.responses.encrypted.Store(h != nil && tlswire.BeginsHandshake(data))
	for ; err == nil; data, err = source.Read() {
		t.responses.pending.Store(true)
		t.markActive()
		requests, forward := t.sniffer.parseClientData(data)
		if !forward || !t.admitRequests(requests) {
			continue
		}
		t.sent.Add(int64(len(data)))
		if h != nil && h.RecordClientData(data) {
			h, exit = nil, t.exitConn()
		}
		if exit == nil {
			break
		}
		// During the handshake a failed write is not the end: the hello may go to another exit.
		if _, err := exit.Write(data); err != nil && h == nil {
			break
		}
		if h == nil && len(data) >= minSplice && !t.spliceBacklog(exit, source, toServer) {
			break
		}
	}
	t.endCopyToExit(exit, h, err)
}

// admitRequests waits until count requests may be forwarded. If they may not, it ends the tunnel and reports false.
func (t *Tunnel) admitRequests(count int) bool {
	for range count {
		observer := t.flushToObserver()
		if observer != nil && observer.AdmitRequest(t.ctx) == nil {
			continue
		}
		multiplexed := t.sniffer.stopRequests()
		if observer == nil || t.exitConn() == nil {
			t.Close()
			return false
		}
		// The responses to earlier requests are complete once the server is silent.
		for multiplexed && t.idleTime() < IdleAfter && t.ctx.Err() == nil {
			select {
			case <-time.After(IdleAfter - t.idleTime()):
			case <-t.ctx.Done():
			}
		}
		t.shutDown()
		return false
	}
	return true
}

// endCopyToExit takes nil for a write that failed. What the exit sent before that is still delivered.
func (t *Tunnel) endCopyToExit(exit net.Conn, h Handshake, err error) {
	if err != nil && h != nil && h.RecordClientData(nil) {
		exit = t.exitConn()
	}
	if t.endDirection() || err == nil {
		return
	}
	t.responses.pending.Store(true)
	if !errors.Is(err, io.EOF) || errors.Is(netx.CloseWrite(exit), errors.ErrUnsupported) {
		t.Close()
	}
}

func (t *Tunnel) copyToClient(exit net.Conn, h Handshake) {
	source := &netx.Source{Conn: exit}
	var data []byte
	var err error
	if h != nil {
		data, err = h.AwaitServerData(source)
	} else {
		data, err = source.Read()
	}
	for ; err == nil; data, err = source.Read() {
		t.responses.addServerData(data, int64(len(data)))
		t.markActive()
		t.received.Add(int64(len(data)))
		if t.sniffer.parseServerData(data) {
			t.shutDown()
			// The FIN travels with the last bytes, so that a client finds it before it reuses the connection.
			netx.Cork(t.client.Conn)
		}
		if _, err := t.client.Conn.Write(data); err != nil {
			break
		}
		if t.client.IsSpliceable && len(data) >= minSplice && !t.spliceBacklog(t.client.Conn, source, toClient) {
			break
		}
	}
	source.Release()
	// A server may well stop within a response once its client has left.
	t.sniffer.emitLastExchange(netx.IsClosedByPeer(err) && !t.shuttingDown.Load() && !t.IsClosed() && t.openDirections.Load() > 1)

	orderly := errors.Is(err, io.EOF) || err != nil && t.shuttingDown.Load()
	if !orderly || t.openDirections.Load() > 1 && netx.CloseWrite(t.client.Conn) != nil {
		t.Close()
	}
	t.endDirection()
}

// spliceBacklog moves bytes within the kernel for as long as they come in bulk, and reports
// false after an error. It asks only for bytes that have arrived, so that no pipe is held during a wait.
func (t *Tunnel) spliceBacklog(conn net.Conn, source *netx.Source, d direction) (ok bool) {
	destination, spliceable := conn.(io.ReaderFrom)
	ready, isReady := source.Conn.(netx.ReadyReader)
	if !spliceable || !isReady || t.sniffer.spliceableBytes(d) < minSplice {
		return true
	}
	source.Release()
	limited := &io.LimitedReader{R: ready.Unwrap()}
	for {
		// The sniffer is asked after the wait, during which the next exchange may have begun.
		backlog := int64(ready.WaitForBytes())
		limited.N = min(backlog, maxSplice, t.sniffer.spliceableBytes(d))
		if limited.N < minSplice {
			return true
		}
		t.markActive()
		// The sniffer is told first, because the other side may respond before ReadFrom returns.
		t.sniffer.skipBytes(d, limited.N)
		n, err := destination.ReadFrom(limited)
		if d == toServer {
			t.responses.pending.Store(true)
			t.sent.Add(n)
		} else {
			t.responses.addServerData(nil, n)
			t.received.Add(n)
		}
		if err != nil {
			return false
		}
	}
}
