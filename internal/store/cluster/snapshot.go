package cluster

import (
	"context"
	"time"

	"github.com/exitvane/exitvane/internal/store/codec"
)

const (
	// leaseLifetime is how long a node that dies during a compaction keeps others from starting one.
	leaseLifetime = 30 * time.Second
	// minDraftAge lets every live node read past the cut before the log is
	// trimmed there, or they would all have to read the snapshot.
	minDraftAge = 5 * time.Second
)

// needsCompaction reports whether the log has outgrown the snapshot, and this node has read all of it.
func (b *Backend) needsCompaction() bool {
	return b.positions.logBytes > b.positions.snapshotBytes+codec.SlackBytes && b.reader.cursor >= b.positions.head
}

// compactLog replaces the log by a snapshot, unless another node holds the lease. This node has merged the
// whole log, so its export is equivalent. It syncs between steps, and is abandoned if a sync fails.
func (b *Backend) compactLog(ctx context.Context) error {
	startedAt, cut, cutBytes := time.Now(), b.reader.cursor, b.positions.logBytes
	var chunkCount, size int64
	appendToDraft := func(batches [][]byte) (hasLease bool, err error) {
		return b.server.runScript(ctx, draftScript, nil, batches, leaseLifetime.Milliseconds(), chunkCount).AsBool()
	}
	if hasLease, err := appendToDraft(nil); !hasLease {
		return err
	}
	for batches, err := range codec.ExportState(b.engine) {
		if err != nil {
			return err
		}
		if hasLease, err := appendToDraft(batches); !hasLease {
			return err
		}
		chunkCount, size, b.isBusy = chunkCount+int64(len(batches)), size+int64(codec.SumSizes(batches)), true
		if !b.runNextSync(ctx) {
			return nil
		}
	}
	// overlap is set once every change that the export includes has reached the log.
	var overlap int64
	for {
		if overlap == 0 && b.isPublished {
			overlap = max(b.positions.head, b.reader.cursor)
		}
		if overlap != 0 && time.Since(startedAt) >= minDraftAge {
			return b.server.runScript(ctx, commitScript, nil, nil, cut, overlap, chunkCount, size, cutBytes).Error()
		}
		if !b.runNextSync(ctx) {
			return nil
		}
	}
}
