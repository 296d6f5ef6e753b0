package proxy

import (
	"errors"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/tunnel"
	"github.com/exitvane/exitvane/internal/upstream"
)

// helloTimeout is how long a client that has just had its 200 gets to finish its
// hello after the exit has closed, so that the hello can be replayed on another.
const helloTimeout = time.Second

// tunnelHandshake implements tunnel.Handshake. It covers a tunnel from its 200 to the first byte
// that comes back: until then nothing is known of the pair, and the exit can still be replaced.
type tunnelHandshake struct {
	tunnel   *tunnel.Tunnel
	observer *tunnelObserver
	strategy *tunnelRequest
	attempt  *upstreamAttempt
	began    time.Time
	// classified is closed when it is known whether the client's first bytes can be replayed.
	classified chan struct{}

	mu    sync.Mutex
	hello []byte
	// helloErr is nil if hello can be replayed, and tlswire.ErrIncomplete until that is known.
	helloErr     error
	lastSent     time.Time
	clientClosed bool
	// done ends the recording. replayed is then nil, or is closed when the replay ends.
	done     bool
	replayed chan struct{}
}

// startRelay joins the client to a's exit.
func (req *tunnelRequest) startRelay(client *tunnel.Client, a *upstreamAttempt) {
	req.ctx = nil
	h := &tunnelHandshake{observer: req.newObserver(a), strategy: req, attempt: a, helloErr: tlswire.ErrIncomplete, began: time.Now(), classified: make(chan struct{})}
	h.tunnel = req.newTunnel(client, a.tunnelConn, h.observer)
	h.tunnel.RelayBytes(h)
}

// RecordClientData waits until a replay has ended.
func (h *tunnelHandshake) RecordClientData(data []byte) (done bool) {
	h.mu.Lock()
	done, replayed := h.done, h.replayed
	if !done {
		h.appendHello(data)
	}
	h.mu.Unlock()
	if replayed == nil {
		return done
	}
	select {
	case <-replayed:
	default:
		if data == nil {
			// A client that has stopped sending cannot finish a handshake.
			h.tunnel.Close()
		}
		<-replayed
	}
	return true
}

// appendHello also sets the read deadline that wakes AwaitServerData when the exit has been silent for too long.
func (h *tunnelHandshake) appendHello(data []byte) {
	if h.clientClosed = data == nil; !h.clientClosed {
		h.lastSent = time.Now()
	}
	wasIncomplete := errors.Is(h.helloErr, tlswire.ErrIncomplete)
	if h.helloErr = tlswire.ErrNoHello; wasIncomplete && !h.clientClosed {
		h.hello = append(h.hello, data...)
		h.helloErr = tlswire.CheckReplayable(h.hello)
	}
	if errors.Is(h.helloErr, tlswire.ErrIncomplete) {
		return
	}
	if wasIncomplete {
		close(h.classified)
	}
	deadline := netx.ComputeDeadline(h.strategy.Policy.RequestTimeout)
	if h.helloErr == nil {
		h.observer.hello.Store(new(h.hello))
		_, hedgeDelay := h.attempt.lease.HedgeDelays()
		deadline = netx.MinDeadline(deadline, netx.ComputeDeadline(inlineTimeout), netx.ComputeDeadline(hedgeDelay))
	} else if h.clientClosed {
		deadline = time.Time{}
	}
	_ = h.attempt.tunnelConn.SetReadDeadline(deadline)
}

// AwaitServerData reports the attempt's outcome to the engine.
func (h *tunnelHandshake) AwaitServerData(source *netx.Source) (first []byte, err error) {
	req, a := h.strategy, h.attempt
	defer func() {
		req.finishRequest()
		// The tunnel retains h and req for as long as it lasts, but needs only the attempt's lease.
		h.attempt, req.last = nil, nil
	}()
	for {
		first, err = source.Read()
		if err != nil && !netx.IsTimeout(err) && time.Since(h.began) < 2*helloTimeout && !h.tunnel.IsClosed() {
			select {
			case <-h.classified:
			case <-time.After(helloTimeout):
			}
		}
		if h.stopRecording(err) {
			break
		}
	}
	if h.replayed != nil {
		return h.replayHello(source)
	}
	req.loop.ReportOutcome(a, new(h.classifyRead(err)))
	req.describeAttempts(a)
	req.logHandshake(a, nil)
	if netx.IsTimeout(err) {
		// The failure has been recorded, but the client may yet get its response.
		first, err = source.Read()
	}
	return first, err
}

// stopRecording reports false if err is a deadline that the client's next bytes have since extended.
func (h *tunnelHandshake) stopRecording(err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if netx.IsTimeout(err) && h.helloErr != nil && (h.clientClosed || time.Since(h.lastSent) < h.strategy.Policy.RequestTimeout) {
		return false
	}
	h.done = true
	if err != nil && h.helloErr == nil {
		if ctx, ok := h.tunnel.DetachExit(); ok {
			h.strategy.ctx, h.replayed = ctx, make(chan struct{})
		}
	}
	_ = h.attempt.tunnelConn.SetReadDeadline(time.Time{})
	return true
}

func (h *tunnelHandshake) classifyRead(err error) outcome.Outcome {
	switch {
	case err == nil:
		return newTunnelOutcome(h.lastSent)
	case h.lastSent.IsZero() || h.clientClosed || h.tunnel.IsClosed():
		return outcome.Outcome{Sent: !h.lastSent.IsZero(), Final: true}
	}
	outcome := upstream.WrapIOError("waiting for the tunnel's first bytes", err).Outcome()
	outcome.Sent, outcome.Final = true, true
	return outcome
}

// replayHello continues to wait for the first attempt, now with hedges and retries.
func (h *tunnelHandshake) replayHello(source *netx.Source) ([]byte, error) {
	defer close(h.replayed)
	req, a := h.strategy, h.attempt
	req.hello, req.timeoutAt = h.hello, h.lastSent.Add(req.Policy.RequestTimeout)
	req.renewDeadline()
	a.isEstablished, a.isWritten, a.sentAt = false, true, h.lastSent
	req.loop.ResumeAttempt(a, a.sentAt)
	winner, err := req.runAttempts()
	req.describeAttempts(winner)
	req.logHandshake(winner, err)
	if err != nil {
		h.tunnel.Close()
		return nil, err
	}
	if winner != a && req.attemptID != "" {
		req.proxy.shared.ids.replayedExits.Add(req.attemptID, winner.lease.ExitID())
	}
	_ = winner.tunnelConn.SetReadDeadline(time.Time{})
	observer := req.newObserver(winner)
	observer.hello.Store(new(h.hello))
	h.tunnel.AttachExit(winner.tunnelConn, observer)
	first := winner.firstBytes
	source.Conn, winner.firstBytes = winner.tunnelConn, nil
	return first, nil
}
