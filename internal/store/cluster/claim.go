package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
)

// claimLifetime need only cover the time in which a pin reaches every node through the
// log. The number of claims is thus bounded by their rate, not by the number of sessions.
const claimLifetime = 2 * time.Minute

var errSlowClaim = errors.New("the server is slow to respond to a claim")

// formatClaimKey uses a hash, since names come from clients and may be long.
func formatClaimKey(pin *engine.SessionRecord) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", pin.User, pin.Name, pin.Origin))
	return fmt.Sprintf("claim:%x", sum[:16])
}

// claimPin returns the pin that is valid on all nodes. That is pin itself unless an earlier claim exists and can be read.
func (s *server) claimPin(ctx context.Context, pin engine.SessionRecord) (winner engine.SessionRecord, hasLost bool, err error) {
	batches, err := codec.EncodeRecords(engine.Records{Sessions: []engine.SessionRecord{pin}})
	if err != nil {
		return pin, false, err
	}
	lifetime := max(min(claimLifetime, cmp.Or(pin.Idle, claimLifetime)).Milliseconds(), 1)
	batch, err := s.runScript(ctx, claimScript, []string{formatClaimKey(&pin)}, batches, int64(pin.Generation), lifetime).AsBytes()
	if err != nil || bytes.Equal(batch, batches[0]) {
		return pin, false, err
	}
	if r, err := codec.DecodeBatch(batch); err == nil && len(r.Sessions) == 1 {
		pin = r.Sessions[0]
	}
	return pin, true, nil
}

// CommitPin claims a pin for all nodes. A pin that is used unclaimed reaches the
// others with the next changes, and they all converge on the oldest.
func (b *Backend) CommitPin(ctx context.Context, pin engine.SessionRecord) engine.SessionRecord {
	pin.Unsettled = false
	s := b.claimServer.Load()
	if s == nil {
		return pin
	}
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeouts.claim, errSlowClaim)
	defer cancel()
	winner, hasLost, err := s.claimPin(ctx, pin)
	if err != nil && (ctx.Err() == nil || errors.Is(context.Cause(ctx), errSlowClaim)) {
		b.claimServer.CompareAndSwap(s, nil) // No other request waits until a sync has succeeded.
	}
	// The claim may be that of a session which this node has just deleted. The next sync drops it.
	if hasLost && b.waitForSync(ctx) {
		if second, _, err := s.claimPin(ctx, pin); err == nil {
			return second
		}
	}
	return winner
}

// Sync sends this node's changes and reads the others', unless the server is known to be down.
func (b *Backend) Sync(ctx context.Context) {
	if b.claimServer.Load() != nil {
		b.waitForSync(ctx)
	}
}

// waitForSync waits for a sync that begins after the call, and reports whether it ended before ctx.
func (b *Backend) waitForSync(ctx context.Context) bool {
	synced := make(chan struct{})
	for queue := b.syncRequests; ; queue = nil {
		select {
		case queue <- synced:
		case <-synced:
			return true
		case <-ctx.Done():
			return false
		}
	}
}
