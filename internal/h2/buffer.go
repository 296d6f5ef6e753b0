package h2

import (
	"slices"
	"sync/atomic"

	"github.com/exitvane/exitvane/internal/netx"
)

const (
	chunkSize = 16 << 10
	// maxBufferedBytes is the memory of all streams that share a Budget, beyond which each may hold only one chunk.
	maxBufferedBytes = 32 << 20
	// maxReadAheadBytes replaces maxBufferedBytes for a client's only stream, which is cheaper to pause.
	maxReadAheadBytes = 8 << 20
	// maxLargeWindows is how many clients' connections get largeWindowSize at a time.
	maxLargeWindows = 32
)

// Budget bounds the memory that a group of connections holds for data that has been received and not yet read.
// The zero value is ready to use.
type Budget struct {
	bufferedBytes, largeWindows atomic.Int64
}

func (b *Budget) isExhausted() bool { return b.bufferedBytes.Load() >= maxBufferedBytes }

func (b *Budget) acquireLargeWindow() bool {
	if b.largeWindows.Add(1) > maxLargeWindows {
		b.largeWindows.Add(-1)
		return false
	}
	return true
}

// receiveBuffer is a queue of pooled chunks. It holds none while it is empty.
type receiveBuffer struct {
	budget *Budget
	chunks [][]byte
	// offset is how much of the first chunk has been read, and size how much of all has not.
	offset, size int
}

// appendChunk takes ownership of chunk.
func (b *receiveBuffer) appendChunk(chunk []byte) {
	b.size += len(chunk)
	if last := len(b.chunks) - 1; last >= 0 && len(b.chunks[last])+len(chunk) <= chunkSize {
		b.chunks[last] = append(b.chunks[last], chunk...)
		netx.PutBuffer(chunk)
		return
	}
	b.chunks = append(b.chunks, chunk)
	b.budget.bufferedBytes.Add(chunkSize)
}

func (b *receiveBuffer) readInto(p []byte) (total int) {
	for b.size > 0 && total < len(p) {
		n := copy(p[total:], b.chunks[0][b.offset:])
		total, b.size, b.offset = total+n, b.size-n, b.offset+n
		if b.offset == len(b.chunks[0]) {
			b.removeFirst()
		}
	}
	return total
}

func (b *receiveBuffer) removeFirst() {
	netx.PutBuffer(b.chunks[0])
	b.size -= len(b.chunks[0]) - b.offset
	b.chunks, b.offset = slices.Delete(b.chunks, 0, 1), 0
	b.budget.bufferedBytes.Add(-chunkSize)
}

// receiveWindow is the receiver's side of a flow-control window.
type receiveWindow struct {
	// available is what the peer may still send, and consumed what has been read but not yet granted again.
	available, consumed int64
}

// recordConsumed records n more consumed bytes, and returns the WINDOW_UPDATE increment that is due, or 0.
// While nothing is buffered, one is due when half of the window is used.
func (w *receiveWindow) recordConsumed(n int) (increment uint32) {
	if w.consumed += int64(n); w.consumed < w.available {
		return 0
	}
	increment = uint32(w.consumed)
	w.available, w.consumed = w.available+w.consumed, 0
	return increment
}
