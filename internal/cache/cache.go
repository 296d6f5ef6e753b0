// Package cache is a shared HTTP cache by RFC 9111. Entries are files, bodies
// stream, and concurrent misses of one resource share one fetch.
package cache

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.uber.org/zap"
)

const (
	// allocationUnit is the granularity in which a file counts towards the size limit. It also bounds the number of entries.
	allocationUnit = 4096
	// maxVariantCount bounds the entries of one URL in one partition.
	maxVariantCount = 64
	// Entries that were hit recently stay in memory, with their bodies up to maxMemoryBodySize.
	maxMemorySize     = 16 << 20
	maxMemoryBodySize = 256 << 10
	// maxLoadWait is how long after Open requests wait for the index. Later ones miss until it is complete.
	maxLoadWait = 2 * time.Second
	fileSuffix  = ".entry"
)

// Settings are one handler's settings of the cache. The zero value is no cache.
type Settings struct {
	MaxSize int64
	// StoreAll admits responses that are not assets.
	StoreAll bool
}

// Source describes the fetch of a response.
type Source struct {
	Origin, Pool, Exit string
	// Overhead is the traffic through the exit in both directions, apart from the response's body.
	Overhead   int64
	PricePerGB float64
}

// selector says which requests an entry serves.
type selector struct {
	URL, Partition, Variant Digest
	VaryNames               string
	IsAsset                 bool
}

// entry is the index's record of one file.
type entry struct {
	selector
	fileID       uint64
	origin, exit string
	// bodyID is equal for equal bodies.
	bodyID Digest
	// fileMu serializes loading and rewriting the metadata.
	fileMu sync.Mutex

	// Cache.mu guards these. revision counts the revalidations.
	diskSize int64
	revision int
}

func newEntry(fileID uint64, m *metadata, fileSize int64) *entry {
	return &entry{
		selector: m.Selector, fileID: fileID, diskSize: roundUpSize(fileSize), bodyID: computeDigest(fmt.Append(nil, m.Size, m.Checksums)),
		// The clones keep the index from retaining the request heads of which these strings are part.
		origin: strings.Clone(m.Source.Origin), exit: strings.Clone(m.Source.Exit),
	}
}

// Stats describes a cache. Its counts are since the cache was opened.
type Stats struct {
	Entries int   `json:"entries"`
	Size    int64 `json:"size"`
	MaxSize int64 `json:"max_size"`
	// Hits includes Revalidated and Collapsed.
	Hits        uint64 `json:"hits"`
	Revalidated uint64 `json:"revalidated"`
	Collapsed   uint64 `json:"collapsed"`
	Misses      uint64 `json:"misses"`
	Evicted     uint64 `json:"evicted"`
	Purged      uint64 `json:"purged"`
	Damaged     uint64 `json:"damaged"`
	WriteErrors uint64 `json:"write_errors"`
	// Error is that of the last write, unless it succeeded.
	Error string `json:"error,omitempty"`
}

// Cache stores responses in one directory.
type Cache struct {
	directory string
	log       *zap.Logger
	// writeFile is replaced in tests, to simulate a full disk.
	writeFile func(*os.File, []byte) (int, error)
	// loading ends when the index is complete, or after maxLoadWait.
	loading context.Context

	mu    sync.Mutex
	stats Stats
	// byURL lists entries from the oldest to the newest.
	byURL    map[Digest][]*entry
	byOrigin map[string]map[*entry]struct{}
	disk     *simplelru.LRU[*entry, struct{}]
	memory   *simplelru.LRU[*entry, *response]
	// indexedSize is the disk space of the entries, and reservedSize that of the unfinished files.
	memorySize, indexedSize, reservedSize int64
	// obsoleteFiles are removed by unlockAndCleanUp.
	obsoleteFiles []uint64
	// deferredPurges are repeated once the index is complete.
	deferredPurges []func() int
	isLoaded       bool

	// flights holds the fetches in progress, by URL.
	flights map[Digest][]*flight
	// uncacheable has the time until which requests for a resource do not wait for each other.
	uncacheable *simplelru.LRU[flightKey, time.Time]
}

// Open returns a cache of at most maxSize bytes, and indexes the files in directory in the background.
// It cannot fail: a directory that cannot be used makes every request a miss.
func Open(directory string, maxSize int64, log *zap.Logger) *Cache {
	c := &Cache{
		directory: directory, log: log, writeFile: (*os.File).Write, stats: Stats{MaxSize: maxSize},
		byURL: map[Digest][]*entry{}, byOrigin: map[string]map[*entry]struct{}{}, flights: map[Digest][]*flight{},
	}
	// NewLRU fails only for a size below 1.
	c.disk, _ = simplelru.NewLRU[*entry, struct{}](math.MaxInt, nil)
	c.memory, _ = simplelru.NewLRU(math.MaxInt, func(_ *entry, r *response) { c.memorySize -= r.estimateMemorySize() })
	c.uncacheable, _ = simplelru.NewLRU[flightKey, time.Time](maxUncacheableCount, nil)
	var endLoading context.CancelFunc
	c.loading, endLoading = context.WithTimeout(context.Background(), maxLoadWait)
	go func() {
		defer endLoading()
		c.loadIndex()
	}()
	return c
}

func (r *response) estimateMemorySize() int64 {
	size := 1024 + len(r.body) + 4*len(r.Checksums)
	for _, field := range r.head.Header {
		size += 64 + len(field.Name) + len(field.Value)
	}
	return int64(size)
}

// unlockAndCleanUp removes obsolete files after it has released mu, so that hits never wait for the disk.
func (c *Cache) unlockAndCleanUp() {
	obsolete := c.obsoleteFiles
	c.obsoleteFiles = nil
	c.mu.Unlock()
	for _, fileID := range obsolete {
		removeFile(c.formatPath(fileID))
	}
}

func (c *Cache) formatPath(fileID uint64) string {
	return filepath.Join(c.directory, fmt.Sprintf("%016x%s", fileID, fileSuffix))
}

// loadIndex indexes the valid entry files from the oldest on, and removes the others.
func (c *Cache) loadIndex() {
	var entries []*entry
	modified := map[*entry]time.Time{}
	files, _ := os.ReadDir(c.directory) // An unusable directory is reported by the first write.
	for _, listed := range files {
		name, isEntry := strings.CutSuffix(listed.Name(), fileSuffix)
		fileID, err := strconv.ParseUint(name, 16, 64)
		if !isEntry || err != nil {
			continue
		}
		file, _ := os.Open(c.formatPath(fileID)) // The methods of a nil File return errors.
		m, info, err := readMetadata(file)
		if _ = file.Close(); err != nil {
			removeFile(c.formatPath(fileID))
			continue
		}
		e := newEntry(fileID, &m, info.Size())
		entries, modified[e] = append(entries, e), info.ModTime()
	}
	slices.SortFunc(entries, func(a, b *entry) int { return modified[a].Compare(modified[b]) })
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	for _, e := range entries {
		c.insertEntry(e)
	}
	for _, purge := range c.deferredPurges {
		purge()
	}
	c.deferredPurges, c.isLoaded = nil, true
	c.evictDownTo(c.stats.MaxSize)
}

func roundUpSize(size int64) int64 {
	return (size + allocationUnit - 1) / allocationUnit * allocationUnit
}

// SetMaxSize changes the size limit, and evicts entries down to it.
func (c *Cache) SetMaxSize(maxSize int64) {
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	c.stats.MaxSize = maxSize
	c.evictDownTo(maxSize)
}

// Stats returns the present statistics.
func (c *Cache) Stats() Stats {
	<-c.loading.Done()
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	stats := c.stats
	stats.Entries, stats.Size = c.disk.Len(), c.indexedSize+c.reservedSize
	return stats
}

// insertEntry replaces the entry with the same selector, if any. The caller holds mu.
func (c *Cache) insertEntry(e *entry) {
	variants := slices.DeleteFunc(slices.Clone(c.byURL[e.URL]), func(other *entry) bool { return other.Partition != e.Partition })
	if i := slices.IndexFunc(variants, func(other *entry) bool { return other.selector == e.selector }); i >= 0 || len(variants) >= maxVariantCount {
		c.removeEntry(variants[max(i, 0)])
	}
	if c.byOrigin[e.origin] == nil {
		c.byOrigin[e.origin] = map[*entry]struct{}{}
	}
	c.byURL[e.URL], c.byOrigin[e.origin][e] = append(c.byURL[e.URL], e), struct{}{}
	c.disk.Add(e, struct{}{})
	c.indexedSize += e.diskSize
}

// removeEntry reports whether e was in the index. The caller holds mu.
func (c *Cache) removeEntry(e *entry) bool {
	if !c.disk.Remove(e) {
		return false
	}
	c.memory.Remove(e)
	removeFromList(c.byURL, e.URL, e)
	if delete(c.byOrigin[e.origin], e); len(c.byOrigin[e.origin]) == 0 {
		delete(c.byOrigin, e.origin)
	}
	c.indexedSize -= e.diskSize
	c.obsoleteFiles = append(c.obsoleteFiles, e.fileID)
	return true
}

func removeFromList[T comparable](lists map[Digest][]T, url Digest, item T) {
	if lists[url] = slices.DeleteFunc(lists[url], func(other T) bool { return other == item }); len(lists[url]) == 0 {
		delete(lists, url)
	}
}

// evictDownTo removes the least recently used entries. The caller holds mu.
func (c *Cache) evictDownTo(size int64) {
	for c.indexedSize+c.reservedSize > size && c.disk.Len() > 0 {
		oldest, _, _ := c.disk.GetOldest()
		c.removeEntry(oldest)
		c.stats.Evicted++
	}
}

// discardEntry removes an entry that is obsolete or, if err is set, unreadable.
func (c *Cache) discardEntry(e *entry, err error) {
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	if c.removeEntry(e) && err != nil {
		c.stats.Damaged++
	}
}

// loadResponse reads an entry's file into memory. It returns nil, and removes the entry, if the file is unreadable.
func (c *Cache) loadResponse(e *entry) *response {
	e.fileMu.Lock()
	defer e.fileMu.Unlock()
	c.mu.Lock()
	r, isLoaded := c.memory.Peek(e)
	c.unlockAndCleanUp()
	if isLoaded {
		return r
	}
	r, err := readResponse(c.formatPath(e.fileID), e.selector)
	if err != nil {
		c.discardEntry(e, err)
		return nil
	}
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	c.keepInMemory(e, r)
	return r
}

// keepInMemory does nothing if e has been removed. The caller holds mu.
func (c *Cache) keepInMemory(e *entry, r *response) {
	if c.memory.Remove(e); c.disk.Contains(e) {
		c.memory.Add(e, r)
		c.memorySize += r.estimateMemorySize()
	}
	for c.memorySize > maxMemorySize {
		c.memory.RemoveOldest()
	}
}

// updateEntry stores the result of a revalidation.
func (c *Cache) updateEntry(e *entry, r *response) {
	e.fileMu.Lock()
	defer e.fileMu.Unlock()
	fileSize, err := r.rewriteMetadata(c.formatPath(e.fileID))
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	if err != nil || !c.disk.Contains(e) {
		c.removeEntry(e)
		return
	}
	c.indexedSize += roundUpSize(fileSize) - e.diskSize
	e.diskSize = roundUpSize(fileSize)
	e.revision++
	c.keepInMemory(e, r)
	c.evictDownTo(c.stats.MaxSize)
}
