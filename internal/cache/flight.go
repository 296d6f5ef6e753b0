package cache

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// maxReadAhead is how far a fetch may get ahead of its fastest client, so that an abandoned download is not paid for in full.
	maxReadAhead = 512 << 10
	// Requests for a resource whose last response could not be shared do not wait for each other for uncacheableTTL.
	uncacheableTTL      = 2 * time.Minute
	maxUncacheableCount = 4096
)

var errFetchFailed = errors.New("the shared fetch ended before the body was complete")

// flightKey is equal for requests that are expected to get the same response.
type flightKey struct{ url, partition, variant Digest }

// A flight is one fetch. The request that began it is the leader, and those that wait for it are followers.
// All of them read the body from the entry's file as it grows, so a slow client delays no other.
type flight struct {
	cache      *Cache
	key        flightKey
	origin     string
	isJoinable bool
	// ctx ends when the last client has left.
	ctx    context.Context
	cancel context.CancelFunc

	// started is closed when the body can be read, or the flight has ended. response, fileID and file are then immutable.
	started     chan struct{}
	signalStart func()
	response    *response
	fileID      uint64
	file        *os.File

	// Cache.mu guards these.
	changed                   sync.Cond
	exit                      string
	isDiscarded, hasFollowers bool
	clientCount               int
	// reservedSize is the file's part of the size limit.
	reservedSize int64
	// available is the length of the body that may be read, and consumed the most that any client has read.
	available, consumed int64
	// result is io.EOF for a complete body, and nil until the flight has ended.
	result error
}

// joinFlight makes x a follower of a flight for its resource if mayFollow, and otherwise the leader of a new one.
// It returns nil if the entry that x has found is no longer current.
func (c *Cache) joinFlight(x *transaction, mayFollow bool) (f *flight, isLeader bool) {
	c.mu.Lock()
	defer c.unlockAndCleanUp()
	if e := c.findEntry(x); e != x.entry || e != nil && e.revision != x.revision {
		return nil, false
	}
	key := flightKey{x.URL, x.Partition, computeVariant(x.varyNames, x.Header)}
	i := slices.IndexFunc(c.flights[x.URL], func(f *flight) bool { return f.key == key && f.isJoinable && !f.isDiscarded && f.clientCount > 0 })
	if until, _ := c.uncacheable.Get(key); i >= 0 && mayFollow && (x.now.After(until) || x.isBackground) {
		f = c.flights[x.URL][i]
		f.hasFollowers, f.clientCount = true, f.clientCount+1
		return f, false
	}
	f = &flight{cache: c, key: key, origin: x.Origin, isJoinable: x.isUnconditional(), started: make(chan struct{}), clientCount: 1}
	f.ctx, f.cancel = context.WithCancel(context.WithoutCancel(x.Context))
	f.changed.L, f.signalStart = &c.mu, sync.OnceFunc(func() { close(f.started) })
	c.flights[x.URL] = append(c.flights[x.URL], f)
	return f, true
}

// updateState calls change with the lock held, and then wakes all waiters.
func (f *flight) updateState(change func()) {
	f.cache.mu.Lock()
	change()
	f.changed.Broadcast()
	hasClients, hasEnded := f.clientCount > 0, f.result != nil
	f.cache.unlockAndCleanUp()
	if !hasClients {
		if f.cancel(); hasEnded && f.file != nil {
			_ = f.file.Close()
		}
	}
}

func (f *flight) removeClient() { f.updateState(func() { f.clientCount-- }) }

// watchClient removes a client when ctx ends, or when the returned function is called.
func (f *flight) watchClient(ctx context.Context) (leaveFlight func()) {
	removeClient := sync.OnceFunc(f.removeClient)
	stop := context.AfterFunc(ctx, removeClient)
	return func() {
		stop()
		removeClient()
	}
}

// endFetch ends the flight with a body of that size. It indexes e, or if that is nil removes the file. Later calls do nothing.
func (f *flight) endFetch(e *entry, bodySize int64, result error) {
	c := f.cache
	defer f.signalStart()
	f.updateState(func() {
		if f.result != nil {
			return
		}
		f.available, f.result = bodySize, result
		removeFromList(c.flights, f.key.url, f)
		c.reservedSize -= f.reservedSize
		if e != nil && !f.isDiscarded {
			c.insertEntry(e)
			c.stats.Error = ""
		} else if f.file != nil {
			c.obsoleteFiles = append(c.obsoleteFiles, f.fileID)
		}
	})
}

// createFile reports whether r, which may be nil, is going to be stored. If it cannot be shared, later requests do not wait for one like it.
func (f *flight) createFile(r *response, exit string) (isCreated bool) {
	c, fits := f.cache, false
	f.updateState(func() {
		// loadIndex would take a new file for a damaged one.
		f.exit, fits = exit, r != nil && c.isLoaded && r.Size <= c.stats.MaxSize/2
	})
	if fits {
		f.fileID = rand.Uint64()
		err := os.MkdirAll(c.directory, 0o700)
		if err == nil {
			f.file, err = os.OpenFile(c.formatPath(f.fileID), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		}
		if isCreated = f.checkWrite(err); isCreated {
			f.response = r
		}
	}
	f.updateState(func() {
		if isCreated && r.computeTTL(time.Now()) > 0 {
			c.uncacheable.Remove(f.key)
		} else if f.hasFollowers || c.uncacheable.Contains(f.key) {
			f.markUncacheable()
		}
	})
	return isCreated
}

// markUncacheable keeps later requests from waiting for flights like f, until one has a response that can be shared. The caller holds the lock.
func (f *flight) markUncacheable() { f.cache.uncacheable.Add(f.key, time.Now().Add(uncacheableTTL)) }

// appendToFile reports whether data was written to the file, which has that size. It evicts
// other entries as the file grows, so that an abandoned download displaces no more than it fetched.
func (f *flight) appendToFile(size int64, data []byte) bool {
	c := f.cache
	c.mu.Lock()
	growth := roundUpSize(size+int64(len(data))) - f.reservedSize
	fits := size <= c.stats.MaxSize/2 && c.reservedSize+growth <= c.stats.MaxSize
	if fits {
		f.reservedSize += growth
		c.reservedSize += growth
		c.evictDownTo(c.stats.MaxSize)
	}
	c.unlockAndCleanUp()
	if !fits {
		return false
	}
	_, err := c.writeFile(f.file, data)
	return f.checkWrite(err)
}

// checkWrite reports whether err is nil. If not, it evicts as much as f has needed, so that a cache on a full disk keeps admitting new entries.
func (f *flight) checkWrite(err error) bool {
	if c := f.cache; err != nil {
		f.updateState(func() {
			if c.stats.WriteErrors++; c.stats.WriteErrors == 1 || c.stats.WriteErrors%1000 == 0 {
				c.log.Warn("the cache cannot store responses; they are forwarded without it", zap.Error(err), zap.Uint64("write_errors", c.stats.WriteErrors))
			}
			c.stats.Error = err.Error()
			c.evictDownTo(c.indexedSize + c.reservedSize - f.reservedSize)
		})
	}
	return err == nil
}

// waitForDemand blocks until a client is within maxReadAhead of the body's end. It fails if no client is left.
func (f *flight) waitForDemand() error {
	f.cache.mu.Lock()
	defer f.cache.unlockAndCleanUp()
	for f.available-f.consumed > maxReadAhead && f.clientCount > 0 {
		f.changed.Wait()
	}
	if f.clientCount == 0 {
		return context.Canceled
	}
	return nil
}

// waitForBytes blocks until the body is longer than offset. At its end it returns the flight's result.
func (f *flight) waitForBytes(ctx context.Context, offset int64) (available int64, err error) {
	f.cache.mu.Lock()
	defer f.cache.unlockAndCleanUp()
	if offset > f.consumed {
		f.consumed = offset
		f.changed.Broadcast()
	}
	for f.available <= offset {
		if err := cmp.Or(f.result, ctx.Err()); err != nil {
			return 0, err
		}
		f.changed.Wait()
	}
	return f.available, nil
}

// copyBody sends the body as it arrives. The caller must leave the flight when ctx ends, which wakes this up.
func (f *flight) copyBody(ctx context.Context, w *bodyWriter) error {
	for offset := int64(0); ; {
		available, err := f.waitForBytes(ctx, offset)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		buffer := blockBuffers.Get().(*[blockSize]byte)
		length, err := f.file.ReadAt(buffer[:min(blockSize, available-offset)], offset)
		if err == nil {
			_, err = w.Write(buffer[:length])
		}
		blockBuffers.Put(buffer)
		if offset += int64(length); err == nil && offset == available && offset != f.response.Size {
			err = w.Flush()
		}
		if err != nil {
			return err
		}
	}
}
