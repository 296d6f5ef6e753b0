// Package store keeps what the engine has learned: in a bbolt file for one
// node, or in Valkey or Redis for several.
//
// Both hold a log of batches of records, which is compacted from time to time
// by writing the engine's whole state. The engine merges and ages evidence;
// this package only stores and transfers it. Memory is the authority, so no fault
// of a store stops traffic: it shows in Status and the log, and is retried.
//
// # Format 1
//
// Package codec describes a batch. The file is a bbolt database: its bucket meta
// has format and environment as text, and log has batches under 8-byte
// big-endian numbers. The last record for a key holds, and one marked removed
// deletes the key; [codec.ReplayLog] has the two exceptions. When the log passes
// twice the size of the state plus 1 MiB, the whole state is appended and the
// older batches are removed. In a file's or a key's name, the environment is
// percent-encoded but for a-z, 0-9, - and _.
//
// On a server, the keys begin with exitvane:{ENVIRONMENT}: and the first four
// expire 30 days after the last heartbeat:
//
//   - meta, a hash with format and the positions in the log (see common.lua)
//   - log, a stream of batches, each with its node and a serial
//   - snapshot, a list of batches that replaces the start of the log
//   - nodes, a sorted set of heartbeats
//   - draft and lease, for 30 s: the next snapshot, and the node that makes it
//   - claim:HASH, for 2 minutes: a new pin, until the log has delivered it to all nodes
package store

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/file"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

// Status says whether state is being saved.
type Status = monitor.Status

// Store keeps one engine's state. Its methods are safe for concurrent use.
type Store struct {
	engine  *engine.Engine
	monitor *monitor.Monitor
	close   func() error
	sync    func(context.Context)
}

// Open loads the environment's state into the engine, and saves the engine's changes from then on.
// Call it when the server starts, not when a config is validated. It cannot fail: see Status.
//
// An engine has one store at a time, so close the old one before opening another, which
// then receives the engine's state. Another environment needs another engine.
func Open(location Location, environment string, e *engine.Engine, log *zap.Logger) *Store {
	environment = cmp.Or(environment, "default")
	switch {
	case location.directory != "":
		path := file.JoinPath(location.directory, environment)
		m := monitor.New(monitor.Embedded, path, environment, log)
		backend := file.Open(path, environment, e, m)
		return &Store{e, m, sync.OnceValue(backend.Close), backend.Sync}
	case location != Location{}:
		m := monitor.New(monitor.Valkey, location.String(), environment, log)
		backend := cluster.Open(location.server, environment, e, m)
		return &Store{e, m, sync.OnceValue(backend.Close), backend.Sync}
	}
	return &Store{e, monitor.New(monitor.Off, "", environment, log), func() error { return nil }, func(context.Context) {}}
}

// Close saves the remaining changes, and fails if any state is unsaved. Call it before closing the engine.
func (s *Store) Close() error { return s.close() }

// Sync saves the engine's changes now, and in a cluster reads those of other nodes. It does not wait for a failing store.
func (s *Store) Sync(ctx context.Context) { s.sync(ctx) }

// Status never waits for the disk or the server.
func (s *Store) Status() Status { return s.monitor.Status() }

// WriteBackup writes a complete state file, made from memory, to w. It works with
// every kind of store. If the file cannot be made, nothing is written.
func (s *Store) WriteBackup(w io.Writer) error {
	if err := file.WriteBackup(w, s.Status().Environment, s.engine); err != nil {
		return fmt.Errorf("making a backup: %w", err)
	}
	return nil
}
