package similarity

import (
	"math"

	"github.com/exitvane/exitvane/internal/outcome"
)

// maxEchoBytes is the most size difference that is allowed for a page that repeats its URL.
const maxEchoBytes = 128

// A fingerprint is a signature in the few bytes that comparison needs.
type fingerprint struct {
	textHash uint32
	status   uint16
	// ticketBytes is how much of size may be TLS session tickets.
	ticketBytes uint16
	// requestSize is 0 if it is unknown.
	size, requestSize int32
}

func newFingerprint(s outcome.Signature, ticketBytes, requestSize int) fingerprint {
	f := fingerprint{status: uint16(s.Status), ticketBytes: uint16(ticketBytes), size: int32(min(s.Size, math.MaxInt32)), requestSize: int32(requestSize)}
	if s.Redirect != "" {
		// A redirect's body only repeats the target, with the query.
		f.size, f.textHash = 0, hashText(s.Redirect, false)
	} else if !s.IsEncrypted() {
		// A block page's title may contain a request id or the exit's address.
		f.textHash = hashText(s.Type, false) ^ hashText(s.Title, true)
	}
	return f
}

// hashText is FNV-1a. hash/fnv would allocate for each response.
func hashText(text string, skipDigits bool) uint32 {
	const offset, prime = 2166136261, 16777619
	h := uint32(offset)
	for _, c := range []byte(text) {
		if !skipDigits || c < '0' || c > '9' {
			h = (h ^ uint32(c)) * prime
		}
	}
	return h
}

// isSimilar reports whether two responses could come from one template.
func (a fingerprint) isSimilar(b fingerprint) bool { return a.isWithin(b, a.sizeTolerance(b)) }

func (a fingerprint) sizeTolerance(b fingerprint) int64 {
	tolerance := outcome.SizeTolerance(int64(max(a.size, b.size)))
	if a.requestSize > 0 && b.requestSize > 0 {
		tolerance += min(absDiff(a.requestSize, b.requestSize), maxEchoBytes)
	}
	return tolerance
}

func (a fingerprint) isWithin(b fingerprint, tolerance int64) bool {
	if a.status != b.status || a.textHash != b.textHash {
		return false
	}
	netA, netB := a.size-int32(a.ticketBytes), b.size-int32(b.ticketBytes)
	return min(absDiff(a.size, b.size), absDiff(netA, b.size), absDiff(a.size, netB), absDiff(netA, netB)) <= tolerance
}

func absDiff(a, b int32) int64 { return max(int64(a)-int64(b), int64(b)-int64(a)) }

func (a fingerprint) isEncrypted() bool { return a.status == 0 }
func (a fingerprint) isSuccess() bool   { return a.status/100 == 2 }
func (a fingerprint) isError() bool     { return a.status >= 400 }

// mayBePage reports whether only a comparison can distinguish the response from a real page.
func (a fingerprint) mayBePage() bool { return a.isEncrypted() || a.isSuccess() }
