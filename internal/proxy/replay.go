package proxy

import (
	"github.com/exitvane/exitvane/internal/netx"
	"golang.org/x/sync/semaphore"
)

// MaxReplayBody is the largest request body that can be sent again.
const MaxReplayBody = 1 << 20

const (
	// maxReplayBytes is how many bytes all replay buffers together may take, beyond the first block of each.
	maxReplayBytes = 64 << 20
	// replayBlockSize is the step in which a buffer grows. The first block is free, so that large bodies cannot cost a form its retry.
	replayBlockSize = 16 << 10
)

// replayBuffer holds as much of a request's body as has been read, for as long as the budget allows.
type replayBuffer struct {
	// budget is what is left of maxReplayBytes, and length the declared size or -1.
	budget *semaphore.Weighted
	length int64

	blocks [][]byte
	// total counts the bytes that have been read, stored or not. borrowed counts those taken from budget.
	total, borrowed int64
	dropped         bool
}

// reserveCapacity returns how many of size bytes may be appended next, or 0 if the buffer must be dropped first.
func (b *replayBuffer) reserveCapacity(size int) int {
	if b.dropped || b.total == b.length {
		return size
	}
	// A body of exactly the limit needs one more read to show its end.
	limit := int64(MaxReplayBody + 1)
	if b.length > 0 {
		limit = min(limit, b.length)
	}
	// A client that is slow to send gets no more in advance than it has sent.
	end := min(b.total+int64(size), limit, max(2*b.total, replayBlockSize))
	for replayBlockSize+b.borrowed < end && b.budget.TryAcquire(replayBlockSize) {
		b.borrowed += replayBlockSize
	}
	return int(min(end, replayBlockSize+b.borrowed) - b.total)
}

func (b *replayBuffer) appendBytes(data []byte) {
	for len(data) > 0 && !b.dropped {
		offset := b.total % replayBlockSize
		if offset == 0 {
			b.blocks = append(b.blocks, netx.GetBuffer(replayBlockSize))
		}
		n := copy(b.blocks[len(b.blocks)-1][offset:], data)
		b.total, data = b.total+int64(n), data[n:]
	}
	b.total += int64(len(data))
}

func (b *replayBuffer) copyAt(p []byte, offset int64) int {
	return copy(p[:min(int64(len(p)), b.total-offset)], b.blocks[offset/replayBlockSize][offset%replayBlockSize:])
}

func (b *replayBuffer) dropBlocks() {
	for _, block := range b.blocks {
		netx.PutBuffer(block)
	}
	b.budget.Release(b.borrowed)
	b.blocks, b.borrowed, b.dropped = nil, 0, true
}
