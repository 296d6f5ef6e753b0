package cluster

import (
	"context"
	"strconv"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
)

const (
	// entriesPerStep covers one sync by a hundred nodes.
	entriesPerStep = 128
	// maxWriters bounds the nodes, past and present, whose serials are remembered.
	maxWriters = 10_000
)

// logReader merges the snapshot and the log into the engine, in order.
type logReader struct {
	logOffset
	engine *engine.Engine
	log    *zap.Logger
	// serials holds the serial of each node's last batch, so that none is added twice.
	serials       *simplelru.LRU[string, int64]
	damageWarning sync.Once
}

// logOffset is how far a node has read.
type logOffset struct {
	// cursor is the number of the last entry read.
	cursor int64
	// snapshotCut identifies the snapshot being read, and nextChunk is an index in it.
	snapshotCut, nextChunk int64
	// overlap is the last entry whose New parts a snapshot included.
	overlap int64
}

func newLogReader(e *engine.Engine, log *zap.Logger) *logReader {
	serials, _ := simplelru.NewLRU[string, int64](maxWriters, nil) // fails only for a size below 1
	return &logReader{engine: e, log: log, serials: serials}
}

// readNext reads a part of what positions show to be unread, and reports whether more can be read at once.
func (r *logReader) readNext(ctx context.Context, s *server, positions logPositions) (hasMore bool, err error) {
	before := r.logOffset
	if r.cursor < positions.cut {
		err = r.readSnapshot(ctx, s, positions)
	} else if r.cursor < positions.head {
		err = r.readLog(ctx, s)
	}
	return r.cursor < positions.head && r.logOffset != before, err
}

// readSnapshot merges the evidence of the seconds in which a snapshot was made as totals, not as
// increments, so those counts can be slightly low. It may get chunks of a snapshot that has just
// replaced this one. They are harmless, and the next heartbeat's cut restarts the reading.
func (r *logReader) readSnapshot(ctx context.Context, s *server, positions logPositions) error {
	if r.snapshotCut != positions.cut {
		r.snapshotCut, r.nextChunk = positions.cut, 0
	}
	command := s.client.B().Lrange().Key(s.prefix + "snapshot").Start(r.nextChunk).Stop(r.nextChunk + codec.BatchesPerStep - 1)
	chunks, err := s.runCommand(ctx, command.Build()).AsStrSlice()
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		r.engine.MergeRecords(r.decodeBatch(chunk))
	}
	if r.nextChunk += codec.BatchesPerStep; r.nextChunk >= positions.chunkCount {
		r.cursor, r.overlap = positions.cut, positions.overlap
	}
	return nil
}

func (r *logReader) readLog(ctx context.Context, s *server) error {
	formatNextID := func() string { return strconv.FormatInt(r.cursor+1, 10) + "-0" }
	command := s.client.B().Xrange().Key(s.prefix + "log").Start(formatNextID()).End("+").Count(entriesPerStep)
	entries, err := s.runCommand(ctx, command.Build()).AsXRange()
	for _, entry := range entries {
		if entry.ID != formatNextID() {
			break // The log has been trimmed since the heartbeat; the next one will show it.
		}
		r.cursor++
		// The serial of a claimed pin is 0.
		node := entry.FieldValues["node"]
		serial, _ := strconv.ParseInt(entry.FieldValues["serial"], 10, 64)
		lastSerial, _ := r.serials.Get(node)
		if node == s.node || serial != 0 && serial <= lastSerial {
			continue
		}
		r.serials.Add(node, max(serial, lastSerial))
		records := r.decodeBatch(entry.FieldValues["batch"])
		if r.cursor <= r.overlap {
			codec.ClearDeltas(&records)
		}
		r.engine.MergeRecords(records)
	}
	return err
}

// decodeBatch skips a damaged batch: the next snapshot drops it, and the totals in later batches replace it.
func (r *logReader) decodeBatch(batch string) engine.Records {
	records, err := codec.DecodeBatch([]byte(batch))
	if err != nil {
		r.damageWarning.Do(func() { r.log.Warn("skipping shared state that cannot be read", zap.Error(err)) })
		return engine.Records{}
	}
	return records
}
