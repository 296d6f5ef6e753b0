// Package workerpool runs tasks on goroutines that have run others. A new goroutine's stack
// is copied each time that it doubles, which is much of the cost of a dial or a short tunnel.
package workerpool

import (
	"slices"
	"sync"
	"time"
)

// sweepInterval is how long a goroutine waits for a task: at least one interval, and at most two.
const sweepInterval = 100 * time.Millisecond

var pool struct {
	sync.Mutex
	// idle has the inbox of each waiting goroutine. The last is used first, so the first unusedCount have waited since the last sweep.
	idle        []chan func()
	unusedCount int
	isSweepDue  bool
}

// Go is the go statement: it never waits, however many tasks are running.
func Go(task func()) {
	pool.Lock()
	last := len(pool.idle) - 1
	if last < 0 {
		pool.Unlock()
		go runTasks(task)
		return
	}
	inbox := pool.idle[last]
	pool.idle, pool.unusedCount = pool.idle[:last], min(pool.unusedCount, last)
	pool.Unlock()
	inbox <- task
}

func runTasks(task func()) {
	for inbox := make(chan func(), 1); task != nil; task = <-inbox {
		task()
		pool.Lock()
		if pool.idle = append(pool.idle, inbox); !pool.isSweepDue {
			pool.isSweepDue = true
			time.AfterFunc(sweepInterval, stopUnusedWorkers)
		}
		pool.Unlock()
	}
}

func stopUnusedWorkers() {
	pool.Lock()
	defer pool.Unlock()
	for _, inbox := range pool.idle[:pool.unusedCount] {
		close(inbox)
	}
	pool.idle = slices.Delete(pool.idle, 0, pool.unusedCount)
	pool.unusedCount = len(pool.idle)
	if pool.isSweepDue = len(pool.idle) > 0; pool.isSweepDue {
		time.AfterFunc(sweepInterval, stopUnusedWorkers)
	}
}
