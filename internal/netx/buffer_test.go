package netx

import "testing"

func TestGetBufferReturnsTheRequestedSizeWhateverWasRecycled(t *testing.T) {
	for _, capacity := range []int{0, 1, 3 << 10, 4 << 10, 12 << 10, 128 << 10, 1 << 20} {
		PutBuffer(make([]byte, capacity/2, capacity))
	}
	for size := 1; size <= 1<<20; size *= 2 {
		if b := GetBuffer(size); len(b) != size || cap(b) != size {
			t.Errorf("GetBuffer(%d) has length %d and capacity %d", size, len(b), cap(b))
		}
	}
}
