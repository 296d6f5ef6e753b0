package cluster

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
)

// claimsPerStep bounds the claims made or dropped in one sync.
const claimsPerStep = 512

// outbox holds what has left the engine and has not been acknowledged by the server. It is filled
// only when empty, so during an outage new evidence accumulates in the engine and no queue grows.
type outbox struct {
	// staleClaims are the keys of deleted sessions' claims.
	staleClaims     []string
	batches         [][]byte
	uncommittedPins []engine.SessionRecord
	// sentCount counts acknowledged batches. One that is sent again keeps its serial, by which readers skip it.
	sentCount int64
}

func (o *outbox) isEmpty() bool { return len(o.staleClaims)+len(o.batches)+len(o.uncommittedPins) == 0 }

// addBatches queues changes before exported, so that no total reaches a node before the New part that it includes.
func (o *outbox) addBatches(changes engine.Records, exported [][]byte) error {
	o.uncommittedPins = codec.TakeUncommitted(&changes)
	codec.DropEvictions(&changes)
	for _, pin := range changes.Sessions {
		if pin.Removed == engine.Forgotten {
			o.staleClaims = append(o.staleClaims, formatClaimKey(&pin))
		}
	}
	batches, err := codec.EncodeRecords(changes)
	o.batches = append(batches, exported...)
	return err
}

// logPositions is the state of the keys after a heartbeat; see common.lua.
type logPositions struct {
	previousHeartbeat, heartbeat, nodeCount                 int64
	head, cut, overlap, chunkCount, snapshotBytes, logBytes int64
}

// sendBatches sends a heartbeat with the front of the outbox: up to a step of an export, and as many batches of changes.
func (o *outbox) sendBatches(ctx context.Context, s *server) (logPositions, error) {
	claims, batches := o.staleClaims[:min(len(o.staleClaims), claimsPerStep)], o.batches[:min(len(o.batches), 2*codec.BatchesPerStep)]
	n, err := s.runScript(ctx, exchangeScript, claims, batches, s.timeouts.heartbeat.Milliseconds(), o.sentCount+1).AsIntSlice()
	if err != nil {
		return logPositions{}, err
	}
	if len(n) != 9 {
		return logPositions{}, fmt.Errorf("the response to a heartbeat has %d numbers, expected 9", len(n))
	}
	o.sentCount += int64(len(batches))
	o.staleClaims, o.batches = slices.Delete(o.staleClaims, 0, len(claims)), slices.Delete(o.batches, 0, len(batches))
	return logPositions{n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8]}, nil
}

// commitPins claims some of the uncommitted pins in one pipeline, and passes the winners to the engine. A claim can be repeated.
func (o *outbox) commitPins(ctx context.Context, s *server, e *engine.Engine) error {
	var claims errgroup.Group
	count := min(len(o.uncommittedPins), claimsPerStep)
	for _, pin := range o.uncommittedPins[:count] {
		claims.Go(func() error {
			winner, _, err := s.claimPin(ctx, pin)
			if err == nil {
				e.CommitPin(winner)
			}
			return err
		})
	}
	err := claims.Wait()
	if err == nil {
		o.uncommittedPins = o.uncommittedPins[count:]
	}
	return err
}
