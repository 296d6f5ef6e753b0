package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestConcurrentPOSTsAllSucceedOnceUnderALowStreamLimit(t *testing.T) {
	const requestCount = 64
	for _, streamLimit := range []int{1, 4} {
		t.Run(fmt.Sprint(streamLimit), func(t *testing.T) {
			fx := newInspectingFixture(t)
			fx.policy.MaxConcurrent = requestCount
			var receivedCount atomic.Int32
			origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				receivedCount.Add(1)
				time.Sleep(20 * time.Millisecond)
				echoBody(w, r)
			}))
			origin.EnableHTTP2, origin.Config.HTTP2 = true, &http.HTTP2Config{MaxConcurrentStreams: streamLimit}
			fx.addTLSSite(origin)
			fx.startProxy(fx.StartExits(1)...)
			client := fx.newClient("")
			var requests sync.WaitGroup
			for i := range requestCount {
				body := fmt.Sprint("order ", i)
				requests.Go(func() {
					if r := fx.doRequest(client, http.MethodPost, "https://example.com/", strings.NewReader(body)); r.body != body {
						t.Errorf("got %d %q, expected %q", r.StatusCode, r.body, body)
					}
				})
			}
			requests.Wait()
			if fx.expectNoFailures(); receivedCount.Load() != requestCount {
				t.Errorf("the origin received %d requests", receivedCount.Load())
			}
		})
	}
}

func TestHeaderOverTheOriginsLimitGets431AndChargesNoExit(t *testing.T) {
	for limit, cookieSize := range map[int]int{8 << 10: 9 << 10, 1 << 10: 3 << 10} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			fx := newInspectingFixture(t)
			origin := httptest.NewUnstartedServer(mocknet.Status(http.StatusOK))
			origin.EnableHTTP2, origin.Config.MaxHeaderBytes = true, limit
			fx.addTLSSite(origin)
			fx.startProxy(fx.StartExits(2)...)
			// The first requests find new connections, and the later ones connections that know the limit.
			for range 4 {
				fx.expectResponse(fx.getURL("https://example.com/", "Cookie", "a="+strings.Repeat("c", cookieSize)), http.StatusRequestHeaderFieldsTooLarge, "")
				fx.expectResponse(fx.getURL("https://example.com/"), http.StatusOK, "")
			}
			fx.expectNoFailures()
		})
	}
}

func TestInspectedEventsArriveOneByOneAndACancellationReachesTheOrigin(t *testing.T) {
	fx := newInspectingFixture(t)
	next, cancelled := make(chan int), make(chan struct{})
	fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer close(cancelled)
		w.Header().Set("Content-Type", "text/event-stream")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case id := <-next:
				fmt.Fprintf(w, "id: %d\n\n", id)
			case <-r.Context().Done():
				return
			}
		}
	}))
	fx.startProxy(fx.StartExits(1)...)
	response, err := fx.newClient("").Get("https://shop.test/")
	fx.mustSucceed(err)
	for id := range 3 {
		next <- id
		fx.expectInput(response.Body, fmt.Sprintf("id: %d\n\n", id))
	}
	response.Body.Close()
	<-cancelled
}

func TestInspectedRequestTrailerReachesTheOrigin(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Proto, " ", string(body), " ", r.Trailer.Get("Sum"))
	}))
	fx.startProxy(fx.StartExits(1)...)
	request, err := http.NewRequest(http.MethodPost, "https://shop.test/", bufio.NewReader(strings.NewReader("body")))
	fx.mustSucceed(err)
	request.Trailer = http.Header{"Sum": {"7"}}
	response, err := fx.newClient("").Do(request)
	fx.mustSucceed(err)
	fx.expectResponse(fx.readFullResponse(response), http.StatusOK, "HTTP/2.0 body 7")
}

func TestClientsWithDifferentFingerprintsShareNoConnection(t *testing.T) {
	fx := newInspectingFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	x := fx.StartExit(mocknet.ExitConfig{})
	fx.startProxy(x)
	for _, windowSize := range []int{1 << 20, 2 << 20, 1 << 20} {
		client := fx.newClient("")
		client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: windowSize}
		fx.expectResponse(fx.doRequest(client, http.MethodGet, "https://shop.test/", nil), http.StatusOK, "Welcome")
		fx.waitUntil("the request has ended", func() bool { return fx.countActive() == 0 })
	}
	if x.AcceptedCount() != 2 {
		t.Errorf("%d connections for two fingerprints", x.AcceptedCount())
	}
}
