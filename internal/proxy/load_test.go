package proxy

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/semaphore"

	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestIdleTransfersReleaseTheirPermits(t *testing.T) {
	for name, request := range map[string]string{
		"an idle event stream":      "GET http://shop.test/events HTTP/1.1\r\nHost: shop.test\r\n\r\n",
		"a download that is unread": "GET http://shop.test/file HTTP/1.1\r\nHost: shop.test\r\n\r\n",
		"an upload that stalls":     "POST http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 9\r\n\r\nhalf",
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.MaxConcurrent = 1
			fx.AddSite("other.test", mocknet.Page)
			shop := fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, err := io.Copy(io.Discard, r.Body)
				for block := make([]byte, 1<<20); r.URL.Path == "/file" && err == nil; {
					_, err = w.Write(block)
				}
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			}))
			fx.startProxy(fx.startSOCKSExit())
			fx.dialProxy(request)
			fx.waitUntil("the transfer has begun", func() bool { return len(shop.Visits()) > 0 })
			fx.expectResponse(fx.getURL("http://other.test/"), http.StatusOK, "Welcome")
		})
	}
}

func TestPastTheirSharedBoundBodiesStreamAndAreNotSentAgain(t *testing.T) {
	const room = 4 * replayBlockSize
	for size, retried := range map[int]bool{replayBlockSize + room: true, 2 * (replayBlockSize + room): false} {
		fx := newFixture(t)
		fx.shared.replayBudget = semaphore.NewWeighted(room)
		fx.policy.RetryMethods = []string{http.MethodPut}
		fx.AddSite("shop.test", echoBody).BanIf(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.WriteHeader(http.StatusForbidden)
			_, _ = w.Write(body)
		}), matchFirstExit())
		fx.startProxy(fx.StartExits(2)...)
		body := strings.Repeat("0123456789abcdef", size/16)
		if r := fx.sendRequest(http.MethodPut, "http://shop.test/", body); r.body != body || (r.StatusCode == http.StatusOK) != retried {
			t.Errorf("%d bytes: got %d with %d bytes", size, r.StatusCode, len(r.body))
		}
		fx.waitUntil("the room is given back", func() bool { return fx.shared.replayBudget.TryAcquire(room) })
	}
}

func TestReplayBufferReturnsWhatWasAppendedInAnySizes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		body := make([]byte, 1+random.IntN(5*replayBlockSize))
		for i := range body {
			body[i] = byte(random.Uint32())
		}
		buffer := replayBuffer{budget: semaphore.NewWeighted(maxReplayBytes), length: []int64{-1, int64(len(body))}[random.IntN(2)]}
		for rest := body; len(rest) > 0; {
			n := buffer.reserveCapacity(1 + random.IntN(len(rest)))
			buffer.appendBytes(rest[:n])
			rest = rest[n:]
		}
		back := make([]byte, len(body))
		for at := 0; at < len(back); {
			at += buffer.copyAt(back[at:], int64(at))
		}
		if buffer.dropBlocks(); string(back) != string(body) || !buffer.budget.TryAcquire(maxReplayBytes) {
			t.Fatalf("a body of %d bytes changed, or kept its room", len(body))
		}
	}
}
