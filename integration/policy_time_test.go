package integration_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

// expectConnectionClosed checks that something ends at a limit. The upper bound leaves
// room for a loaded machine, and is still below every timeout's default.
func (s *fixture) expectConnectionClosed(limit time.Duration, run func()) {
	s.Helper()
	began := time.Now()
	run()
	if took := time.Since(began); took < limit || took > 10*time.Second {
		s.Fatalf("expected an end after %s, got one after %s", limit, took)
	}
}

// sendBurst sends n requests to the first site at once, and returns how long they took to succeed.
func (s *fixture) sendBurst(login string, n int) time.Duration {
	client, began := s.newClient(login), time.Now()
	var requests sync.WaitGroup
	for range n {
		page := s.newPageURL("http", s.site)
		requests.Go(func() {
			if response, err := harness.Get(client, page); err != nil || response.Status != http.StatusOK {
				s.Errorf("%s: %d %q, %v", page, response.Status, response.Body, err)
			}
		})
	}
	requests.Wait()
	return time.Since(began)
}

func TestTimeoutsEndAWait(t *testing.T) {
	runCases(t,
		testCase{name: "request_timeout", exits: 2, policy: "request_timeout 700ms", run: func(s *fixture) {
			s.site.StartOutage(mocknet.Silence)
			s.expectConnectionClosed(700*time.Millisecond, func() {
				s.expectStatus(s.get("", s.newPageURL("http", s.site)), http.StatusGatewayTimeout, "request_timeout (700ms)", "sent")
			})
		}},
		testCase{name: "connect_timeout", exits: 1, policy: "connect_timeout 300ms", run: func(s *fixture) {
			s.exits[0].SetFault(mocknet.HangOnRequest)
			s.expectConnectionClosed(300*time.Millisecond, func() {
				if _, response := s.openTunnel(s.site.Host + ":443"); response.Status < http.StatusBadGateway {
					s.Fatalf("CONNECT got status %d", response.Status)
				}
			})
		}},
		testCase{name: "idle_timeout in a body", exits: 1, policy: "idle_timeout 500ms", run: func(s *fixture) {
			s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, "the beginning")
				_ = http.NewResponseController(w).Flush()
				<-r.Context().Done()
			})
			s.expectConnectionClosed(500*time.Millisecond, func() {
				if response, err := harness.Get(s.newClient(""), s.newPageURL("http", s.site)); err == nil || response.Body != "the beginning" {
					s.Fatalf("expected the beginning and then an error, got %q and %v", response.Body, err)
				}
			})
		}},
		testCase{name: "idle_timeout in a tunnel", exits: 1, policy: "idle_timeout 500ms", run: func(s *fixture) {
			s.world.AddRawSite(s.site.Host, mocknet.EchoBytes)
			s.expectConnectionClosed(500*time.Millisecond, func() {
				tunnel, _ := s.openTunnel(s.site.Host + ":443")
				fmt.Fprint(tunnel, "ping")
				if echo, _ := io.ReadAll(tunnel); string(echo) != "ping" {
					s.Fatalf("the tunnel gave back %q", echo)
				}
			})
		}},
		testCase{name: "neither cuts a body that keeps coming", exits: 1, policy: "request_timeout 2s\nidle_timeout 2s", run: func(s *fixture) {
			s.setSiteHandler(func(w http.ResponseWriter, _ *http.Request) {
				for range 25 {
					fmt.Fprint(w, "x")
					_ = http.NewResponseController(w).Flush()
					time.Sleep(100 * time.Millisecond)
				}
			})
			s.expectStatus(s.get("", s.newPageURL("http", s.site)), http.StatusOK, strings.Repeat("x", 25))
		}},
	)
}

// sendConcurrently makes the first site hold its requests until the expected number are in flight, and a
// moment longer, so that any beyond them show. It returns the most that it had.
func (s *fixture) sendConcurrently(expected int) (most func() int) {
	var mu sync.Mutex
	var inside, peak int
	var full atomic.Bool
	enter := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		inside += n
		peak = max(peak, inside)
		return peak
	}
	s.setSiteHandler(func(_ http.ResponseWriter, r *http.Request) {
		defer enter(-1)
		if enter(1) >= expected {
			full.Store(true)
		}
		for !full.Load() && r.Context().Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		time.Sleep(100 * time.Millisecond)
	})
	return func() int { return enter(0) }
}

func TestConcurrencyLimitsDelayRequestsAndLoseNone(t *testing.T) {
	atOnce := func(login string, expected int) func(*fixture) {
		return func(s *fixture) {
			most := s.sendConcurrently(expected)
			if s.sendBurst(login, 8); most() != expected {
				s.Fatalf("the exit carried %d requests at once, expected %d", most(), expected)
			}
		}
	}
	runCases(t,
		testCase{name: "max_concurrent 2", exits: 1, policy: "max_concurrent 2", run: atOnce("", 2)},
		testCase{name: "max_concurrent 6", exits: 1, policy: "max_concurrent 6", run: atOnce("", 6)},
		testCase{name: "max_concurrent never holds a session", exits: 1, policy: "max_concurrent 2", run: atOnce("session-busy", 8)},
		testCase{name: "rate", exits: 4, policy: "rate 10/s", run: func(s *fixture) {
			if took := s.sendBurst("", 16); took < 1200*time.Millisecond {
				s.Fatalf("16 requests at 10/s took %s", took)
			}
		}},
		testCase{name: "exit_rate", exits: 2, policy: "exit_rate 5/s", run: func(s *fixture) {
			if took := s.sendBurst("", 14); took < time.Second {
				s.Fatalf("14 requests on two exits at 5/s each took %s", took)
			}
			for _, x := range s.exits {
				if n := len(x.ReceivedRequests()); n < 3 {
					s.Errorf("%s carried only %d of 14", x.ID(), n)
				}
			}
		}},
	)
}
