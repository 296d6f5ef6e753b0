package netx

import (
	"math/bits"
	"sync"
	"unsafe"
)

// CopyBufferSize suits a bulk copy between two connections.
const CopyBufferSize = 64 << 10

// bufferPools holds buffers of 1<<i bytes at index i. Each is stored as a pointer to its first byte, since storing a slice would allocate.
var bufferPools [18]sync.Pool

// GetBuffer returns size bytes with arbitrary contents. size must be a power of two. Sizes up to 128 KiB are pooled.
func GetBuffer(size int) []byte {
	if i := bits.TrailingZeros(uint(size)); i < len(bufferPools) {
		if first, ok := bufferPools[i].Get().(*byte); ok {
			return unsafe.Slice(first, size)
		}
	}
	return make([]byte, size)
}

// PutBuffer recycles all of b's capacity. It ignores nil, and any capacity that GetBuffer does not return.
func PutBuffer(b []byte) {
	if i := bits.TrailingZeros(uint(cap(b))); i < len(bufferPools) && cap(b) == 1<<i {
		bufferPools[i].Put(unsafe.SliceData(b))
	}
}
