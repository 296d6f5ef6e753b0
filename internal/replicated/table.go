// Package replicated holds last-writer-wins registers that are saved with the
// engine's state, and so outlast a restart and reach a cluster's other nodes.
package replicated

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// tombstoneLifetime equals the expiry of a cluster's keys. A node that was
// offline for less cannot restore a deleted register.
const tombstoneLifetime = 30 * 24 * time.Hour

// Record is one register. An empty Value is a tombstone. The JSON names are part of the state format.
type Record struct {
	Key     string    `json:"key"`
	Value   []byte    `json:"value,omitempty"`
	Written time.Time `json:"written"`
}

// supersedes orders the writes to one key identically on every node.
func (r Record) supersedes(other Record) bool {
	return cmp.Or(r.Written.Compare(other.Written), bytes.Compare(r.Value, other.Value)) > 0
}

// Table is a set of registers. Its zero value is ready to use, and it is safe for concurrent use.
type Table struct {
	mu      sync.Mutex
	records map[string]Record
	unsaved map[string]Record
	// changed is closed by the next change, and nil while nobody waits for one.
	changed chan struct{}
}

// Write sets the register key to value, or deletes it if value is empty.
func (t *Table) Write(key string, value []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	record := Record{Key: key, Value: value, Written: time.Now().UTC()}
	// A write supersedes what this node has seen, even if another node's clock is ahead.
	if previous := t.records[key].Written; !record.Written.After(previous) {
		record.Written = previous.Add(time.Nanosecond)
	}
	t.storeRecord(record)
	if t.unsaved == nil {
		t.unsaved = map[string]Record{}
	}
	t.unsaved[key] = record
}

func (t *Table) storeRecord(record Record) {
	if t.records == nil {
		t.records = map[string]Record{}
	}
	t.records[record.Key] = record
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// Read returns the register key. Its Value is empty if there is none.
func (t *Table) Read(key string) Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.records[key]
}

// ListByPrefix returns the registers whose keys begin with prefix, sorted by key and without tombstones.
func (t *Table) ListByPrefix(prefix string) []Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	var matches []Record
	for key, record := range t.records {
		if len(record.Value) > 0 && strings.HasPrefix(key, prefix) {
			matches = append(matches, record)
		}
	}
	slices.SortFunc(matches, func(a, b Record) int { return strings.Compare(a.Key, b.Key) })
	return matches
}

// NextChange returns a channel that is closed by the next Write, or by a MergeRecords that changes a register.
func (t *Table) NextChange() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	return t.changed
}

// DrainChanges returns the records written on this node since the last call.
func (t *Table) DrainChanges() []Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	records := slices.Collect(maps.Values(t.unsaved))
	t.unsaved = nil
	return records
}

// ExportRecords deletes expired tombstones and returns all other records.
func (t *Table) ExportRecords() []Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.records, func(_ string, r Record) bool { return len(r.Value) == 0 && time.Since(r.Written) > tombstoneLifetime })
	return slices.Collect(maps.Values(t.records))
}

// MergeRecords joins records from a store or another node. It is idempotent and commutative.
func (t *Table) MergeRecords(records []Record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, record := range records {
		if record.supersedes(t.records[record.Key]) {
			t.storeRecord(record)
		}
	}
}
