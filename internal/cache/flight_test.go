package cache

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// delayResponses makes each response take a second to begin.
func (f *fixture) delayResponses() {
	respond := f.respond
	f.respond = func(r *h1.Request) mockResponse {
		time.Sleep(time.Second)
		return respond(r)
	}
}

// getConcurrently sends clientCount requests at once. Each has one of two values of Accept.
func (f *fixture) getConcurrently(clientCount int) []*recordingClient {
	clients := make([]*recordingClient, clientCount)
	var group sync.WaitGroup
	for i := range clients {
		group.Go(func() { clients[i] = f.sendRequest(http.MethodGet, "/a.png", fmt.Sprint("Accept: type", i%2)) })
	}
	group.Wait()
	return clients
}

func TestConcurrentMissesCauseOneFetch(t *testing.T) {
	for _, response := range []mockResponse{
		{fields: freshImage, body: generateBody(100)},
		{fields: freshImage, body: generateBody(50_000), chunkDelay: time.Minute},
		{fields: freshImage, body: generateBody(50_000), chunkDelay: time.Second, isChunked: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, megabyte, response)
			f.delayResponses()
			for _, client := range f.getConcurrently(1000) {
				f.expectBody(client, response.body)
			}
			if f.expectFetchCount(1); f.Stats().Collapsed != 999 {
				t.Errorf("%+v, expected 999 collapsed requests", f.Stats())
			}
		})
	}
}

func TestConcurrentMissesCauseOneFetchForEachVariant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, megabyte, mockResponse{})
		f.respond = func(r *h1.Request) mockResponse {
			return mockResponse{fields: freshImage + " | Vary: Accept", body: []byte(strings.Repeat(r.Header.Get("Accept"), 9000)), chunkDelay: time.Second}
		}
		f.delayResponses()
		for i, client := range f.getConcurrently(20) {
			f.expectBody(client, []byte(strings.Repeat(fmt.Sprint("type", i%2), 9000)))
		}
		f.expectFetchCount(2)
	})
}

func TestPrivateResponsesAreNeitherSharedNorSerialized(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, megabyte, mockResponse{fields: freshImage + ", private"})
		f.delayResponses()
		for _, expected := range []time.Duration{2 * time.Second, time.Second} {
			start := time.Now()
			if f.getConcurrently(50); time.Since(start) != expected {
				t.Errorf("50 requests took %v, expected %v", time.Since(start), expected)
			}
		}
		f.expectFetchCount(100)
	})
}

func TestLongPollDelaysOneFollowerByAtMostFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, start := newFixture(t, megabyte, mockResponse{}), time.Now()
		arrivals := make(chan time.Duration, 3)
		f.respond = func(*h1.Request) mockResponse {
			arrivals <- time.Since(start)
			time.Sleep(time.Minute)
			return mockResponse{}
		}
		for _, delay := range []time.Duration{0, time.Second, 10 * time.Second} {
			time.AfterFunc(delay, func() { f.sendRequest(http.MethodGet, "/poll", "") })
		}
		time.Sleep(2 * time.Minute)
		if actual := fmt.Sprint(<-arrivals, <-arrivals, <-arrivals); actual != "0s 6s 10s" {
			t.Errorf("the requests reached the origin after %s, expected 0s 6s 10s", actual)
		}
	})
}

func TestFailedFetchAffectsOnlyItsLeader(t *testing.T) {
	good := mockResponse{fields: freshImage, body: generateBody(100_000), chunkDelay: time.Second}
	truncated, block := good, good
	truncated.truncateAt, block.fetch.IsFailure, block.body = 50_000, true, []byte("blocked")
	for _, failure := range []mockResponse{truncated, block} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, megabyte, good)
			f.respond = func(*h1.Request) mockResponse {
				if f.fetchCount.Load() == 1 {
					return failure
				}
				return good
			}
			f.delayResponses()
			failedCount := 0
			for _, client := range f.getConcurrently(20) {
				if client.isAborted || client.body.String() == "blocked" {
					failedCount++
				} else {
					f.expectBody(client, good.body)
				}
			}
			if f.expectFetchCount(2); failedCount != 1 {
				t.Errorf("%d clients got the failure, expected 1", failedCount)
			}
		})
	}
}

func TestFollowerNeverGetsMixOfTwoBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, megabyte, mockResponse{})
		f.respond = func(*h1.Request) mockResponse {
			if f.fetchCount.Load() == 1 {
				return mockResponse{fields: freshImage, body: make([]byte, 100_000), truncateAt: 50_000, chunkDelay: time.Second}
			}
			return mockResponse{fields: freshImage, body: generateBody(100_000)}
		}
		f.delayResponses()
		for _, client := range f.getConcurrently(5) {
			if client.isFinished || !client.isAborted {
				t.Errorf("a client that had part of the first body finished with %d bytes", client.body.Len())
			}
		}
	})
}

func TestStalledOrDisconnectedLeaderDelaysNoFollower(t *testing.T) {
	for _, disconnectAfter := range []time.Duration{time.Millisecond, 1100 * time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			response := mockResponse{fields: freshImage, body: generateBody(2 * megabyte), chunkDelay: 10 * time.Millisecond}
			f := newFixture(t, 10*megabyte, response)
			f.delayResponses()
			ctx, cancel := context.WithTimeout(t.Context(), disconnectAfter)
			defer cancel()
			leader := &recordingClient{beforeWrite: func() error {
				<-ctx.Done()
				return io.ErrClosedPipe
			}}
			go f.Serve(leader, f.newRequest(ctx, http.MethodGet, "/a.png", ""), f)
			synctest.Wait()
			start := time.Now()
			f.expectBody(f.expectGet("/a.png", "", "fwd=miss; collapsed"), response.body)
			if f.expectFetchCount(1); time.Since(start) > 3*time.Second {
				t.Errorf("the follower took %v", time.Since(start))
			}
		})
	}
}

func TestFetchStopsNearWhereItsLastClientStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, 100*megabyte, mockResponse{fields: freshImage, body: generateBody(10 * megabyte)})
		client := &recordingClient{beforeWrite: func() error {
			time.Sleep(time.Minute)
			return io.ErrClosedPipe
		}}
		f.Serve(client, f.newRequest(t.Context(), http.MethodGet, "/a.png", ""), f)
		if paths, _ := f.listFiles(); f.fetchedBytes.Load() > megabyte || len(paths) > 0 || f.Stats().Size != 0 {
			t.Errorf("fetched %d bytes, and left the files %v and %+v", f.fetchedBytes.Load(), paths, f.Stats())
		}
	})
}

func TestPurgeAlsoDiscardsFetchInProgress(t *testing.T) {
	for name, purge := range map[string]func(*Cache){
		"origin": func(c *Cache) { c.PurgeOrigin("shop.example") },
		"pair":   func(c *Cache) { c.PurgePair("shop.example", "exit-1") },
		"block":  func(c *Cache) { c.PurgeBlock(HashParts("/a.png")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			response := mockResponse{fields: freshImage, body: generateBody(50_000), chunkDelay: time.Second}
			f := newFixture(t, megabyte, response)
			time.AfterFunc(time.Second/2, func() { purge(f.Cache) })
			f.expectBody(f.expectGet("/a.png", "", "fwd=uri-miss"), response.body)
			if stats := f.Stats(); stats.Entries != 0 || stats.Size != 0 {
				t.Errorf("purge by %s left %+v", name, stats)
			}
		})
	}
}
