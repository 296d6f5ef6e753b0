// Package call has the values that describe one request on its way through the
// engine: what it asks for, how far it has come, and why it has to wait.
package call

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Request is what the engine needs to know about a client's request or tunnel.
type Request struct {
	// Origin is the host in lower case, or the name of its origin block.
	Origin string
	// Target tells URLs of one origin apart: the path and query of a request,
	// host:port of a tunnel. Only a hash of it is kept.
	Target string
	Policy *policy.Policy

	// Pool is the pool to draw from, and Country narrows it. With PoolBound the
	// client chose the pool, so its fallback is not used.
	Pool      string
	PoolBound bool
	Country   string
	// Pools holds the pools that the client may choose; nil is any. A session's earlier choice binds only within them.
	Pools []string
	// Confined keeps fallbacks within Pools too.
	Confined bool
	// Routed says that the origin's own setting chose Pool. A session has a pin of its own there.
	Routed bool

	// Handler names the handler that took the request. Each has a rate of its own.
	Handler string
	// User is the authenticated user, to whom Session and Slot are private.
	User    string
	Session string
	Slot    string
	// Site is the origin's registrable domain. Only sessions need it.
	Site string
	// HasCredentials is whether the request carries Cookie or Authorization.
	HasCredentials bool

	// Credential is a hash of the request's credentials, or 0. Announced rate limits are kept by it.
	Credential uint64
	// Inspected marks a request inside TLS that the proxy terminates: the handshake has shown that the exit works.
	Inspected bool
	// Replayable is whether the request may be sent again once it has been sent.
	// It is set for a new tunnel, since a TLS hello can be replayed.
	Replayable bool
	// Tunnel marks a CONNECT whose contents cannot be seen.
	Tunnel bool
	// Deadline is the latest start of an attempt; zero means none.
	Deadline time.Time
	// Probe is set for a block probe, which has no Session or Slot.
	Probe *Probe
}

// Probe restricts the exit of a block probe. Its lease is reported as Abandoned, and Engine.ReportProbe records the verdict.
type Probe struct {
	// Exit, if set, is the only exit to use. It may be ejected, and needs no free max_concurrent permit.
	Exit exit.ID
	// Exclude are the exits to avoid otherwise.
	Exclude []exit.ID
}

// Progress is how far a request has come. Only the engine changes it.
type Progress struct {
	*Request
	URL outcome.Target
	// DueAt is the deadline, and WaitingSince the start of the current Pick.
	ArrivedAt, DueAt, WaitingSince outcome.Instant
	// SpentRetries counts the attempts against retry_budget, and FailoverCount those that were free because no origin saw them.
	SpentRetries, FailoverCount int
	// Excluded holds the exits that the request may not use again.
	Excluded []*registry.Exit
}

// IsExcluded reports whether the request may not use an exit again.
func (p *Progress) IsExcluded(x *registry.Exit) bool {
	return len(p.Excluded) > 0 && slices.Contains(p.Excluded, x)
}

// CanRetry reports whether another attempt could follow the next.
func (p *Progress) CanRetry() bool { return p.Replayable && p.SpentRetries < p.Policy.RetryBudget }
