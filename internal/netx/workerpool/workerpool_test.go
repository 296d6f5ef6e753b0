package workerpool

import (
	"sync"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTasksRunConcurrentlyOnNewAndReusedWorkers(t *testing.T) {
	const taskCount = 100
	for range 3 {
		var started sync.WaitGroup
		started.Add(taskCount)
		results := make(chan int)
		for i := range taskCount {
			Go(func() {
				started.Done()
				started.Wait()
				results <- i
			})
		}
		seen := map[int]bool{}
		for range taskCount {
			seen[<-results] = true
		}
		if len(seen) != taskCount {
			t.Fatalf("%d of %d tasks ran", len(seen), taskCount)
		}
	}
}

// useStack takes about 200 bytes of stack for each level.
func useStack(depth int) byte {
	var frame [160]byte
	if frame[depth] = 1; depth > 0 {
		return useStack(depth-1) + frame[depth/2]
	}
	return frame[0]
}

// BenchmarkTask runs a task whose stack is as deep as a dial's.
func BenchmarkTask(b *testing.B) {
	for name, start := range map[string]func(func()){"go": func(task func()) { go task() }, "workerpool": Go} {
		b.Run(name, func(b *testing.B) {
			done := make(chan byte)
			for b.Loop() {
				start(func() { done <- useStack(30) })
				<-done
			}
		})
	}
}
