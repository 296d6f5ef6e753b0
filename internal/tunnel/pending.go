package tunnel

import (
	"sync/atomic"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

// responseTracker follows which side sent last, in any protocol, and so whether the client may be waiting for a response.
type responseTracker struct {
	pending, encrypted atomic.Bool
	// serverBytes is used only by addServerData.
	serverBytes int64
}

// A TLS server also sends records that are no response, and they may cross a request on the wire.
// Only their sizes identify them. A mistake keeps a tunnel open for longer, which does no harm.
const (
	// HTTP/2's settings, acknowledgements and window updates come in smaller records.
	minResponseRecord = 100
	// Session tickets come within the first ticketWindow bytes.
	minTicketRecord, maxTicketRecord, ticketWindow = 200, 400, 16 << 10
)

// addServerData takes nil for n bytes that were spliced.
func (t *responseTracker) addServerData(data []byte, n int64) {
	if data == nil || !t.encrypted.Load() || containsResponse(data, t.serverBytes < ticketWindow) {
		t.pending.Store(false)
	}
	t.serverBytes += n
}

// containsResponse takes incomplete records for a part of a large response.
func containsResponse(data []byte, mayHaveTickets bool) bool {
	for len(data) > 0 {
		payload, rest, ok := tlswire.CutRecord(data)
		if !ok {
			return true
		}
		ticket := mayHaveTickets && len(payload) >= minTicketRecord && len(payload) <= maxTicketRecord
		if data[0] == tlswire.RecordApplicationData && len(payload) >= minResponseRecord && !ticket {
			return true
		}
		data = rest
	}
	return false
}
