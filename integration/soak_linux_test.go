package integration_test

import (
	"crypto/x509"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

var soakFor = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")

const (
	// The flooded site takes floodedLatency for a page, is limited to floodedCapacity a second, and is asked for overload times that.
	floodedLatency  = 500 * time.Millisecond
	floodedCapacity = 10
	overload        = 10

	soakRound        = 2 * time.Second
	roundsPerReload  = 5
	soakClientsPause = 100 * time.Millisecond
	// soakDrainTime outlasts every timeout of the soak's config.
	soakDrainTime = 6 * time.Second
)

var soakFaults = []mocknet.Fault{
	mocknet.HangOnAccept, mocknet.CloseOnAccept, mocknet.HangOnRequest, mocknet.CloseOnRequest, mocknet.CloseOnReuse, mocknet.HangInTunnel,
	mocknet.ResetInTunnel, mocknet.Garbage, mocknet.Status000, mocknet.DenyLogin, mocknet.RefuseConnect, mocknet.TooManyThreads,
	mocknet.CutAfter(100), mocknet.StallAfter(100), mocknet.Trickle(time.Millisecond),
}

// BenchmarkSoak floods one site and sends mixed traffic to two others, while
// exits take turns at every fault, bans come and go, and reloads rename and
// remove things. It fails if the flooded site gets under nine tenths of its
// capacity, if the others suffer, or if the footprint grows in the second half.
func BenchmarkSoak(b *testing.B) {
	s := startSoak(b)
	for b.Loop() {
		s.runStage("first tenth", *soakFor/10)
		middle := s.runStage("first half", *soakFor*4/10)
		end := s.runStage("second half", *soakFor/2)
		// The pools of idle connections are fuller at one moment than at another.
		const tolerance, heapTolerance = 1.5, 1.15
		if end.heap > heapTolerance*middle.heap || end.goroutines > tolerance*middle.goroutines || end.descriptors > tolerance*middle.descriptors {
			b.Errorf("the footprint grew from %+v to %+v", middle, end)
		}
		b.Logf("%d reloads", s.reloads)
	}
}

type soak struct {
	b     *testing.B
	world *mocknet.World
	exits []*mocknet.Exit
	shop  *mocknet.Site
	caddy *harness.Caddy
	roots *x509.CertPool
	rng   *rand.Rand

	reloads int
	// urls numbers the pages, so that none is asked for twice.
	urls atomic.Int64
}

// A soakCount is what some clients have sent, and how much of it was delivered.
type soakCount struct{ sent, delivered atomic.Int64 }

func startSoak(b *testing.B) *soak {
	world := mocknettest.New(b)
	s := &soak{b: b, world: world, exits: world.StartExits(24), shop: world.AddSite("shop.test", mocknet.Page), rng: rand.New(rand.NewPCG(1, 1))}
	world.AddSite("news.test", mocknet.Page)
	world.AddSite("flooded.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(floodedLatency)
		mocknet.Page.ServeHTTP(w, r)
	}))
	s.caddy = harness.Start(b, s.formatConfig())
	s.roots = world.Roots().Clone()
	s.roots.AppendCertsFromPEM([]byte(s.caddy.Get("crawler:secret", "http://exitvane.internal/ca.pem").Body))
	return s
}

// formatConfig gives the pool and the policy new names at each reload. Every second
// one lacks four exits, the fallback pool, a user and an origin block.
func (s *soak) formatConfig() string {
	n, exits := s.reloads, s.exits[:20]
	var spare, fallback, extras string
	if n%2 == 0 {
		spare = fmt.Sprintf("pool spare%d {\nexits %s\n}", n, mocknettest.WriteListFile(s.b, s.exits[22:]...))
		exits, fallback = s.exits[:22], fmt.Sprint("fallback spare", n)
		extras = "basic_auth guest secret\norigin shop.test {\nblock_if body captcha\n}"
	}
	global := fmt.Sprintf(`pool main%[1]d {
			exits %[2]s
			%[3]s
		}
		%[4]s
		policy brisk%[1]d {
			retry_budget %[5]d
			request_timeout 5s
			connect_timeout 2s
			idle_timeout 3s
			cooldown 2s
			quarantine 5s
			max_quarantine 10s
			min_hold 5s
		}`, n, mocknettest.WriteListFile(s.b, exits...), fallback, spare, 1+n%2)
	return harness.FormatSite(global, fmt.Sprintf(`pool main%[1]d
		policy brisk%[1]d
		trust %[2]s
		inspect news.test
		basic_auth crawler secret
		origin flooded.test {
			policy {
				rate %[3]d/s
			}
		}
		%[4]s`, n, mocknettest.WriteCAFile(s.b, s.world), floodedCapacity, extras))
}

// runStage is one stage. It gives the footprint after it, with the clients stopped.
func (s *soak) runStage(name string, length time.Duration) footprint {
	end := time.Now().Add(length)
	var clients sync.WaitGroup
	var mixed, guest soakCount
	var flooded atomic.Int64
	for i := range 16 {
		login := []string{"crawler", "crawler", "crawler", fmt.Sprint("crawler-session-", i)}[i/4]
		target := []string{"http://shop.test/", "https://shop.test/", "https://news.test/", "http://news.test/"}[i%4]
		client := s.caddy.NewClient(login+":secret", s.roots)
		client.Transport.(*http.Transport).DisableKeepAlives = i/4 == 0
		clients.Go(func() { s.sendMixedTraffic(client, target, end, &mixed) })
	}
	guestClient, floodClient := s.caddy.NewClient("guest:secret", s.roots), s.caddy.NewClient("crawler:secret", nil)
	clients.Go(func() { s.sendMixedTraffic(guestClient, "https://news.test/", end, &guest) })
	clients.Go(func() { s.floodSite(floodClient, end, &flooded) })
	for round := 0; time.Now().Before(end); round++ {
		s.injectFaults(round%roundsPerReload == 0)
	}
	clients.Wait()
	time.Sleep(soakDrainTime)

	f, pace := readFootprint(s.b, s.caddy), float64(flooded.Load())/length.Seconds()
	s.b.Logf("%s: flood %.2f pages/s; others %d of %d; the user who comes and goes %d of %d; %.1f MB resident, %.1f MB of heap, %.0f goroutines, %.0f descriptors",
		name, pace, mixed.delivered.Load(), mixed.sent.Load(), guest.delivered.Load(), guest.sent.Load(), f.resident/1e6, f.heap/1e6, f.goroutines, f.descriptors)
	if pace < 0.9*floodedCapacity {
		s.b.Errorf("%s: the flooded site delivered %.2f pages a second of %d", name, pace, floodedCapacity)
	}
	// Sessions stay on a faulty exit for a while, and a page that breaks off cannot be retried.
	if 100*mixed.delivered.Load() < 99*mixed.sent.Load() {
		s.b.Errorf("%s: the other sites lost more than one request in a hundred", name)
	}
	var status struct{ Active, Queued int }
	s.caddy.GetAdminJSON("/exitvane/status", &status)
	if status.Active+status.Queued != 0 {
		s.b.Errorf("%s: with no client left, the status is %+v", name, status)
	}
	return f
}

// injectFaults gives two exits a fault and bans another for one round.
func (s *soak) injectFaults(reload bool) {
	anyExit := func() *mocknet.Exit { return s.exits[s.rng.IntN(len(s.exits))] }
	faulty := []*mocknet.Exit{anyExit(), anyExit()}
	for _, x := range faulty {
		x.SetFault(soakFaults[s.rng.IntN(len(soakFaults))])
	}
	lift := s.shop.Ban(mocknet.Reset, anyExit())
	time.Sleep(soakRound)
	if reload {
		s.reloads++
		mustReload(s.b, s.caddy, s.formatConfig())
	}
	lift()
	for _, x := range faulty {
		x.SetFault(mocknet.Healthy)
	}
	s.world.ClearRecords()
}

func (s *soak) fetchPage(client *http.Client, site string) bool {
	actual, err := harness.Get(client, fmt.Sprint(site, s.urls.Add(1)))
	return err == nil && actual.Status == http.StatusOK
}

func (s *soak) sendMixedTraffic(client *http.Client, site string, end time.Time, count *soakCount) {
	defer client.CloseIdleConnections()
	for ; time.Now().Before(end); time.Sleep(soakClientsPause) {
		count.sent.Add(1)
		if s.fetchPage(client, site) {
			count.delivered.Add(1)
		}
	}
}

// floodSite sends whether or not earlier requests have ended. Pages that come after the end do not count.
func (s *soak) floodSite(client *http.Client, end time.Time, delivered *atomic.Int64) {
	defer client.CloseIdleConnections()
	var fetches sync.WaitGroup
	defer fetches.Wait()
	for next := time.Now(); next.Before(end); next = next.Add(time.Second / (overload * floodedCapacity)) {
		time.Sleep(time.Until(next))
		fetches.Go(func() {
			if s.fetchPage(client, "http://flooded.test/") && time.Now().Before(end) {
				delivered.Add(1)
			}
		})
	}
}
