// Package cluster shares state among nodes through a Valkey or Redis server.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

// syncInterval is the period of both sending and reading, so a change takes up to twice as long.
const syncInterval = 250 * time.Millisecond

type timeouts struct {
	// join is how long a start waits for the shared state; the rest is read while serving.
	join time.Duration
	// call bounds connecting and each call, and claim the wait of a session's first request.
	call, claim time.Duration
	// heartbeat is how long a silent node still counts.
	heartbeat time.Duration
}

var defaultTimeouts = timeouts{join: 15 * time.Second, call: 3 * time.Second, claim: 500 * time.Millisecond, heartbeat: 5 * time.Second}

// Backend shares state through a server. Each node appends its changes to one
// log and merges those of all others, so nothing stored is ever overwritten.
type Backend struct {
	address           Address
	environment, node string
	engine            *engine.Engine
	monitor           *monitor.Monitor
	timeouts          timeouts

	// claimServer is the server for Keep, and nil while it is known to be down.
	claimServer atomic.Pointer[server]
	// syncRequests takes channels, each of which is closed after the next sync.
	syncRequests chan chan struct{}
	markJoined   func()
	stop         context.CancelFunc
	closeResult  chan error

	// Only the sync goroutine uses the remaining fields.
	ticker *time.Ticker
	server *server
	outbox outbox
	reader *logReader
	// positions is the response to the last heartbeat.
	positions logPositions
	// isBusy is set if the next sync has work already, and isPublished if the last one sent all changes.
	isBusy, isPublished bool
	// nextExport and stopExport are set while this node republishes its state.
	nextExport func() ([][]byte, error, bool)
	stopExport func()
	// keepCountUntil stops the node count from dropping while nodes reconnect.
	keepCountUntil time.Time
}

// Open joins the environment's nodes, and returns once their state is in the
// engine, the server has failed, or the join timeout has passed.
func Open(address Address, environment string, e *engine.Engine, m *monitor.Monitor) *Backend {
	ctx, stop := context.WithCancel(context.Background())
	joined := make(chan struct{})
	b := &Backend{
		address: address, environment: environment, node: rand.Text()[:12], engine: e, monitor: m, timeouts: defaultTimeouts,
		syncRequests: make(chan chan struct{}), markJoined: sync.OnceFunc(func() { close(joined) }), stop: stop, closeResult: make(chan error),
		ticker: time.NewTicker(syncInterval), reader: newLogReader(e, m.Log), isBusy: true,
	}
	e.SetPinStore(b)
	go b.runSyncLoop(ctx, codec.HasState(e))
	select {
	case <-joined:
	case <-time.After(b.timeouts.join):
	}
	return b
}

func (b *Backend) runSyncLoop(ctx context.Context, hasState bool) {
	if hasState {
		b.startExport()
	}
	for ctx.Err() == nil {
		if b.runNextSync(ctx) && b.needsCompaction() {
			b.handleError(ctx, b.compactLog(ctx))
		}
	}
	err := b.leaveCluster()
	b.endExport()
	b.disconnect()
	b.closeResult <- err
}

// runNextSync waits until a sync is due, and runs it. It reports whether that succeeded and the server has this node's state.
func (b *Backend) runNextSync(ctx context.Context) bool {
	due, synced := b.ticker.C, make(chan struct{})
	if b.isBusy {
		due = time.After(0)
	}
	select {
	case <-due:
	case synced = <-b.syncRequests:
	case <-ctx.Done():
		return false
	}
	err := b.syncOnce(ctx)
	b.handleError(ctx, err)
	if close(synced); !b.isBusy || b.reader.cursor >= b.positions.head {
		b.markJoined()
	}
	return err == nil && b.nextExport == nil
}

// syncOnce does one step of sending and one of reading, so that a long job delays neither changes nor the heartbeat.
func (b *Backend) syncOnce(ctx context.Context) error {
	if err := b.publishOutbox(ctx); err != nil {
		return err
	}
	b.updateNodeCount(int(b.positions.nodeCount))
	b.claimServer.Store(b.server)
	hasMore, err := b.reader.readNext(ctx, b.server, b.positions)
	if err == nil {
		b.isBusy = hasMore || !b.isPublished || b.nextExport != nil
		b.monitor.RecordRecovery()
	}
	return err
}

// publishOutbox sends a heartbeat with the front of the outbox, which it refills if it is empty.
func (b *Backend) publishOutbox(ctx context.Context) (err error) {
	if b.server == nil {
		if b.server, err = connectServer(b.address, b.environment, b.node, b.timeouts); err != nil {
			return err
		}
	}
	wasEmpty := b.outbox.isEmpty()
	if wasEmpty {
		if err := b.fillOutbox(); err != nil {
			return err
		}
	}
	hasBatches := len(b.outbox.batches) > 0
	positions, err := b.outbox.sendBatches(ctx, b.server)
	if err != nil {
		return err
	}
	if hasBatches {
		b.monitor.RecordSave()
	}
	if positions.previousHeartbeat < b.positions.heartbeat || positions.head < b.reader.cursor {
		b.monitor.Log.Warn("the server has lost shared state; publishing it again from memory", zap.Stringer("place", b.address))
		b.reader.logOffset, b.keepCountUntil = logOffset{}, time.Now().Add(b.timeouts.heartbeat)
		b.startExport()
	}
	err = b.outbox.commitPins(ctx, b.server, b.engine)
	b.positions, b.isPublished = positions, wasEmpty && b.outbox.isEmpty()
	return err
}

func (b *Backend) fillOutbox() (err error) {
	var exported [][]byte
	if b.nextExport != nil {
		var hasMore bool
		if exported, err, hasMore = b.nextExport(); !hasMore {
			b.endExport()
		}
	}
	return errors.Join(err, b.outbox.addBatches(codec.DrainChanges(b.engine), exported))
}

func (b *Backend) startExport() {
	b.endExport()
	b.nextExport, b.stopExport = iter.Pull2(codec.ExportState(b.engine))
}

func (b *Backend) endExport() {
	if b.nextExport != nil {
		b.stopExport()
		b.nextExport = nil
	}
}

func (b *Backend) updateNodeCount(nodeCount int) {
	known := b.monitor.Status().Nodes
	if nodeCount == known || nodeCount < known && time.Now().Before(b.keepCountUntil) {
		return
	}
	b.engine.SetNodes(nodeCount)
	b.monitor.UpdateStatus(func(s *monitor.Status) { s.Nodes = nodeCount })
	b.monitor.Log.Info("the number of live nodes changed", zap.Int("nodes", nodeCount))
}

// handleError makes the next sync use a new connection, which finds a server that has moved. err may be nil.
func (b *Backend) handleError(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		b.disconnect()
		b.monitor.RecordFailure(b.address.describeError(err))
		b.isBusy, b.keepCountUntil = false, time.Now().Add(b.timeouts.heartbeat)
	}
}

func (b *Backend) disconnect() {
	if b.claimServer.Store(nil); b.server != nil {
		b.server.client.Close()
		b.server = nil
	}
}

// Close sends the remaining changes and leaves the cluster. It fails if any state is unsaved.
func (b *Backend) Close() error {
	b.stop()
	err := <-b.closeResult
	b.engine.SetPinStore(nil)
	b.engine.SetNodes(1)
	if err != nil {
		return fmt.Errorf("state was not saved: %w", b.address.describeError(err))
	}
	return nil
}

// leaveCluster sends all unsent state, for as long as the server accepts it, and removes this node from the count.
func (b *Backend) leaveCluster() error {
	b.claimServer.Store(nil)
	for isDrained := false; !isDrained || !b.outbox.isEmpty() || b.nextExport != nil; {
		isDrained = isDrained || b.outbox.isEmpty()
		if err := b.publishOutbox(context.Background()); err != nil {
			return err
		}
	}
	return b.server.runScript(context.Background(), leaveScript, nil, nil).Error()
}
