package classify

import (
	"bytes"
	"encoding/binary"
	"math"
)

const (
	gramSize     = 4
	gramHashBits = 13
)

// multiMatcher looks for several texts in one pass, and skips most of the page: a text
// of n bytes cannot fit between two four-byte samples that are n-3 bytes apart.
// bytes.Contains searches for a text's first byte, and is slow when that byte is common.
type multiMatcher struct {
	texts  [][]byte
	stride int
	// grams marks the hashes of the samples that a text can give.
	grams [1 << gramHashBits]bool
}

func newMultiMatcher(texts ...string) *multiMatcher {
	s := &multiMatcher{stride: math.MaxInt}
	for _, text := range texts {
		s.texts = append(s.texts, []byte(text))
		s.stride = min(s.stride, len(text)-gramSize+1)
	}
	for _, text := range s.texts {
		for i := range s.stride {
			s.grams[hashGram(text[i:])] = true
		}
	}
	return s
}

func hashGram(p []byte) uint32 {
	const golden = 0x9e3779b1
	return binary.LittleEndian.Uint32(p) * golden >> (32 - gramHashBits)
}

// matchesAny reports whether any of the texts is in the page.
func (s *multiMatcher) matchesAny(page []byte) bool {
	if s.stride < 1 {
		return s.startsBetween(page, 0, len(page))
	}
	for i := s.findNextGram(page, 0); i >= 0; i = s.findNextGram(page, i+s.stride) {
		if s.startsBetween(page, max(0, i-s.stride+1), i) {
			return true
		}
	}
	return false
}

// findNextGram returns the offset of the next sample that may be part of a text, or -1.
// It calls nothing, so that its loop stays in registers.
func (s *multiMatcher) findNextGram(page []byte, from int) int {
	for i, stride := from, s.stride; i <= len(page)-gramSize; i += stride {
		if s.grams[hashGram(page[i:i+gramSize:i+gramSize])] {
			return i
		}
	}
	return -1
}

// startsBetween reports whether a text begins at an offset from first to last.
func (s *multiMatcher) startsBetween(page []byte, first, last int) bool {
	for _, text := range s.texts {
		if bytes.Contains(page[first:min(len(page), last+len(text))], text) {
			return true
		}
	}
	return false
}
