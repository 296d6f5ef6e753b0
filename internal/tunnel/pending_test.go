package tunnel

import (
	"bytes"
	"testing"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

func TestTicketsAndAcknowledgementsAreNoResponse(t *testing.T) {
	var tracker responseTracker
	tracker.encrypted.Store(true)
	tracker.pending.Store(true)
	for _, data := range [][]byte{bytes.Repeat(newDataRecord(282), 2), append(newDataRecord(282), newDataRecord(84)...), bytes.Repeat(newDataRecord(30), 9)} {
		if tracker.addServerData(data, int64(len(data))); !tracker.pending.Load() {
			t.Fatalf("%d bytes were taken for a response", len(data))
		}
	}
	if tracker.addServerData(newDataRecord(900), 905); tracker.pending.Load() {
		t.Error("a response was not noticed")
	}
}

func newDataRecord(payloadSize int) []byte {
	return append([]byte{tlswire.RecordApplicationData, 3, 3, byte(payloadSize >> 8), byte(payloadSize)}, make([]byte, payloadSize)...)
}
