package cluster

import (
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

// UseLongTimeouts keeps a slow machine from looking like a failing server.
func UseLongTimeouts() {
	defaultTimeouts = timeouts{join: time.Minute, call: time.Minute, claim: time.Minute, heartbeat: time.Minute}
}

// RunWithShortTimeouts applies short timeouts to the nodes that open opens. Call it before t.Parallel.
func RunWithShortTimeouts(open func()) {
	defer func(previous timeouts) { defaultTimeouts = previous }(defaultTimeouts)
	defaultTimeouts = timeouts{join: time.Minute, call: 2 * time.Second, claim: 100 * time.Millisecond, heartbeat: time.Second}
	open()
}

// ManualNode is a node without a sync loop.
type ManualNode struct {
	t       testing.TB
	backend *Backend
}

func NewManualNode(t testing.TB, e *engine.Engine, url, name string) ManualNode {
	m := ManualNode{t, &Backend{engine: e, monitor: monitor.New(monitor.Valkey, url, "test", zap.NewNop()), reader: newLogReader(e, zap.NewNop())}}
	address, err := ParseAddress(url)
	m.requireNoError(err)
	m.backend.server, err = connectServer(address, "test", name, defaultTimeouts)
	m.requireNoError(err)
	t.Cleanup(m.backend.disconnect)
	e.SetPinStore(m.backend)
	return m
}

func (m ManualNode) requireNoError(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// SendChanges publishes the engine's changes.
func (m ManualNode) SendChanges() { m.requireNoError(m.backend.publishOutbox(m.t.Context())) }

// ReceiveChanges reads what others have sent, and returns the size of the log.
func (m ManualNode) ReceiveChanges() (logBytes int64) {
	m.SendChanges()
	_, err := m.backend.reader.readNext(m.t.Context(), m.backend.server, m.backend.positions)
	m.requireNoError(err)
	return m.backend.positions.logBytes
}

// AppendBatch appends any bytes to the log.
func (m ManualNode) AppendBatch(batch []byte) {
	m.backend.outbox.batches = [][]byte{batch}
	m.SendChanges()
}
