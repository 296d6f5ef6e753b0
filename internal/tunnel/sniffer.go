package tunnel

import (
	"math"
	"sync"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

// A direction is one of a tunnel's two streams.
type direction uint8

const (
	toServer direction = iota
	toClient
)

// A parser finds the exchanges of one protocol in a tunnel's bytes, before they are forwarded.
type parser interface {
	// parseClientData returns how many requests begin in data.
	parseClientData(data []byte) (requests int)
	parseServerData(data []byte)
	// spliceableBytes is how many of the next bytes may bypass the parser. skipBytes accounts for them.
	spliceableBytes(direction) int64
	skipBytes(d direction, n int64)
	// isIdle reports whether the last response is known to be complete, and no other is pending.
	isIdle() bool
	// emitLastExchange emits the last exchange, if that is still open.
	emitLastExchange(serverClosed bool)
}

// A sniffer selects the parser for a tunnel, and serialises the calls of its two directions.
type sniffer struct {
	emit func(Exchange)
	// isBlocked is asked once a response is known to be complete.
	isBlocked   func() bool
	isHTTPSPort bool
	prefixSize  int

	mu sync.Mutex
	// parser stays nil for a protocol that cannot be parsed.
	parser   parser
	selected bool
	// closing is set once no further request may be forwarded.
	closing bool
}

// parseClientData reports false for bytes that crossed the tunnel's close. They
// must not reach the origin, because the client takes them for lost and may resend them.
func (s *sniffer) parseClientData(data []byte) (requests int, forward bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.selected:
	case tlswire.BeginsHandshake(data):
		s.parser = &tlsParser{emit: s.emit, isHTTPSPort: s.isHTTPSPort}
	case beginsRequest(data):
		s.parser = &cleartextParser{emit: s.emit, prefixSize: s.prefixSize}
	}
	if s.selected = true; s.closing || s.parser == nil {
		return 0, !s.closing
	}
	return s.parser.parseClientData(data), true
}

// parseServerData reports whether the tunnel must close after data. With nil it only asks that.
func (s *sniffer) parseServerData(data []byte) (last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.selected = s.selected || data != nil; s.parser == nil || s.closing {
		return false
	}
	s.parser.parseServerData(data)
	s.closing = s.parser.isIdle() && s.isBlocked()
	return s.closing
}

// stopRequests makes parseClientData refuse all further bytes, and reports whether responses may still be pending.
func (s *sniffer) stopRequests() (multiplexed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
	if p, isTLS := s.parser.(*tlsParser); isTLS {
		return p.multiplexed
	}
	return false
}

func (s *sniffer) spliceableBytes(d direction) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.parser == nil:
		return math.MaxInt64
	case s.closing:
		return 0
	}
	return s.parser.spliceableBytes(d)
}

func (s *sniffer) skipBytes(d direction, n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parser != nil {
		s.parser.skipBytes(d, n)
	}
}

func (s *sniffer) emitLastExchange(serverClosed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parser != nil {
		s.parser.emitLastExchange(serverClosed)
	}
}
