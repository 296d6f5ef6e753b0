package mocknet

import (
	"net/http"
	"net/netip"
	"slices"
	"sync"
)

// Request is what an exit received.
type Request struct {
	// Method is CONNECT for SOCKS too.
	Method string
	// Target is as it was sent: a URL, or host:port.
	Target string
	// Host is the target's, without port or brackets.
	Host           string
	User, Password string
	// Header is nil for SOCKS.
	Header http.Header
	// Reused is whether the connection had carried a request before.
	Reused bool
}

// Visit is what a site saw: an HTTP request, or a connection to a raw site.
type Visit struct {
	// Exit is nil for a visitor who came directly.
	Exit    *Exit
	Egress  netip.Addr
	Country string
	// Host and Port are what the exit was asked for.
	Host string
	Port int

	Method, URI, Proto string
	Header             http.Header
	// Refused is whether a ban or an outage met the visit.
	Refused bool
}

type visitKey struct{}

// GetVisit tells a site's handler how a request came.
func GetVisit(r *http.Request) Visit {
	v, _ := r.Context().Value(visitKey{}).(Visit)
	return v
}

// recordSize is the least number of recent entries that a record keeps.
const recordSize = 10_000

type record[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (r *record[T]) add(entry T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entries) == 2*recordSize {
		r.entries = slices.Delete(r.entries, 0, recordSize)
	}
	r.entries = append(r.entries, entry)
}

func (r *record[T]) all() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries)
}

func (r *record[T]) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = nil
}
