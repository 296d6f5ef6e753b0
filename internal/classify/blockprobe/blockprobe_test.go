package blockprobe

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

var seedCount = flag.Uint64("seeds", 10, "how many seeds each case runs with")

const headSize = 150

var (
	forbidden = Result{Status: 403, Refused: true, MediaType: "text/html", HeadSize: headSize, BodySize: 153}
	notFound  = Result{Status: 404, MediaType: "text/html", HeadSize: headSize, BodySize: 153}
	robots    = Result{Status: 200, MediaType: "text/plain", HeadSize: headSize, BodySize: 40}
	blockPage = Result{Status: 200, MediaType: "text/html", HeadSize: headSize, BodySize: 1500}
)

// A simulation is one origin and one client, whose investigations take no time.
type simulation struct {
	*Origin
	*rand.Rand
	now       time.Time
	exits     []exit.ID
	nextIndex int
	banned    map[exit.ID]bool
	ejected   map[exit.ID]bool
	// pageSize, normal and refusal are the origin's responses: to the client, to a probe, and to both from a banned exit.
	pageSize        func() int64
	normal, refusal Result
	// sample holds the fields that all samples share, and extraSize what the client's refusals have beyond the probe's.
	sample                Sample
	extraSize             func() int64
	requestsPerConnection int

	tunnel             *Tunnel
	exit               exit.ID
	remaining          int
	probes, closeCount int
}

func forEachSeed(t *testing.T, run func(s *simulation)) {
	t.Helper()
	for seed := range *seedCount {
		s := &simulation{
			Origin: NewOrigin(new(Budget)), Rand: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1e9, 0), banned: map[exit.ID]bool{}, ejected: map[exit.ID]bool{},
			normal: notFound, refusal: forbidden, sample: Sample{RequestSize: 100, Requests: 1}, extraSize: func() int64 { return 0 }, requestsPerConnection: 1 << 30,
		}
		s.Cooldown, s.pageSize = 30*time.Second, func() int64 { return 3000 + s.Int64N(40000) }
		for i := range 20 {
			s.exits = append(s.exits, exit.ID(fmt.Sprint("exit", i)))
		}
		if run(s); t.Failed() {
			t.Fatalf("with seed %d", seed)
		}
		for id := range s.ejected {
			if !s.banned[id] {
				t.Fatalf("with seed %d, the working %s was ejected", seed, id)
			}
		}
	}
}

func (s *simulation) banExits(count int) {
	for _, i := range s.Perm(len(s.exits))[:count] {
		s.banned[s.exits[i]] = true
	}
}

func (s *simulation) pickExit(exclude []exit.ID) exit.ID {
	for range s.exits {
		s.nextIndex++
		if id := s.exits[s.nextIndex%len(s.exits)]; !s.ejected[id] && !slices.Contains(exclude, id) {
			return id
		}
	}
	return ""
}

func (s *simulation) runInvestigation(i *Investigation) {
	if i == nil {
		return
	}
	for probe, ok := i.NextProbe(s.now); ok; probe, ok = i.NextProbe(s.now) {
		if probe.Exit == "" {
			probe.Exit = s.pickExit(probe.Exclude)
		}
		result := s.normal
		if s.banned[probe.Exit] {
			result = s.refusal
		}
		if result.Exit = probe.Exit; probe.Exit != "" {
			s.probes++
		}
		i.AddResult(result, s.now)
	}
	for _, result := range i.Finish(s.now).Blocked {
		s.ejected[result.Exit] = true
	}
}

// sendRequests returns how many of count requests were refused or lost.
func (s *simulation) sendRequests(count int, interval time.Duration) (failed int) {
	for range count {
		s.now = s.now.Add(interval)
		for s.remaining == 0 {
			s.tunnel, s.exit = new(Tunnel), s.pickExit(nil)
			if s.runInvestigation(s.ScreenExit(s.exit, s.now)); !s.IsBlocked(s.exit, s.now) {
				s.remaining = s.requestsPerConnection
			}
		}
		if !s.AdmitRequest(s.tunnel, s.now) {
			s.remaining, s.closeCount, failed = 0, s.closeCount+1, failed+1
			continue
		}
		s.remaining--
		sample := s.sample
		if sample.Exit, sample.Size, sample.Last = s.exit, s.pageSize(), s.remaining == 0; s.banned[s.exit] {
			sample.Size = s.refusal.HeadSize + s.refusal.BodySize + s.extraSize()
			failed++
		}
		s.runInvestigation(s.ObserveSample(s.tunnel, sample, s.now))
	}
	return failed
}

func TestHealthyOriginGetsFewProbesAndNoClose(t *testing.T) {
	sizeRanges := [][2]int64{{200, 200}, {100, 400}, {5000, 5200}, {3000, 40000}}
	for _, normal := range []Result{robots, notFound, forbidden, {Status: 500}, {Reset: true}, {Status: 200, MediaType: "text/html", HeadSize: headSize, BodySize: 50}} {
		for _, sizes := range sizeRanges {
			for _, requestsPerConnection := range []int{1, 30, 1 << 30} {
				forEachSeed(t, func(s *simulation) {
					s.normal, s.requestsPerConnection, s.sample.HTTP2 = normal, requestsPerConnection, s.IntN(2) == 0
					s.pageSize = func() int64 { return sizes[0] + s.Int64N(sizes[1]-sizes[0]+1) }
					interval := []time.Duration{time.Millisecond, time.Second, time.Minute}[s.IntN(3)]
					for thousands := 1; thousands <= 2; thousands++ {
						if s.sendRequests(1000, interval); s.probes >= 10*thousands || s.closeCount > 0 {
							t.Errorf("status %d, sizes %v, %d a connection: %d probes and %d closes in %d,000 requests", normal.Status, sizes, requestsPerConnection, s.probes, s.closeCount, thousands)
						}
					}
				})
			}
		}
	}
}

func TestBlockedExitsAreLeft(t *testing.T) {
	for name, configure := range map[string]func(*simulation){
		"keep-alive":                 func(*simulation) {},
		"nearly all exits banned":    func(s *simulation) { s.banExits(15); delete(s.banned, s.exits[7]) },
		"a tunnel for each request":  func(s *simulation) { s.requestsPerConnection = 1 },
		"30 requests on each tunnel": func(s *simulation) { s.requestsPerConnection = 30 },
		"multiplexed": func(s *simulation) {
			s.sample.Multiplexed, s.sample.HTTP2, s.requestsPerConnection, s.extraSize = true, true, 30, func() int64 { return s.Int64N(600) - 300 }
		},
		"a padded refusal":          func(s *simulation) { s.requestsPerConnection, s.extraSize = 1, func() int64 { return 400 } },
		"a refusal of varying size": func(s *simulation) { s.requestsPerConnection, s.extraSize = 30, func() int64 { return s.Int64N(3000) } },
		"a block with status 200":   func(s *simulation) { s.refusal, s.normal, s.requestsPerConnection = blockPage, robots, 10 },
		"the same, and a page as the probe's path": func(s *simulation) {
			s.refusal, s.normal, s.requestsPerConnection = blockPage, blockPage, 10
			s.normal.BodySize = 9000
		},
		"pages of one size": func(s *simulation) { s.pageSize, s.requestsPerConnection = func() int64 { return 900 }, 10 },
	} {
		t.Run(name, func(t *testing.T) {
			failed := 0
			forEachSeed(t, func(s *simulation) {
				s.banExits(10)
				configure(s)
				s.sendRequests(150, 10*time.Millisecond)
				failed += s.sendRequests(500, 10*time.Millisecond)
			})
			if share := float64(failed) / float64(500**seedCount); share > 0.03 {
				t.Errorf("%.1f%% of the requests failed after the first 150", 100*share)
			}
		})
	}
}

func TestBanOfABusyTunnelIsConfirmedWithinTenRequests(t *testing.T) {
	for _, sizes := range [][2]int64{{200, 200}, {500, 900}, {5000, 5200}, {3000, 40000}} {
		for _, before := range []int{5, 50, 500, 5000} {
			forEachSeed(t, func(s *simulation) {
				s.pageSize = func() int64 { return sizes[0] + s.Int64N(sizes[1]-sizes[0]+1) }
				s.sendRequests(before, time.Millisecond)
				s.banned[s.exit] = true
				if failed := s.sendRequests(100, time.Millisecond); failed >= 10 {
					t.Errorf("sizes %v, banned after %d requests: %d failed", sizes, before, failed)
				}
			})
		}
	}
}

func TestBanThatResetsNewConnectionsIsConfirmed(t *testing.T) {
	forEachSeed(t, func(s *simulation) {
		s.sendRequests(50, time.Millisecond)
		s.banned[s.exit], s.refusal, s.extraSize = true, Result{Reset: true}, func() int64 { return 300 }
		if failed := s.sendRequests(100, time.Millisecond); failed >= 10 {
			t.Errorf("%d requests failed", failed)
		}
	})
}

func TestBanOfAllExitsConfirmsNothing(t *testing.T) {
	forEachSeed(t, func(s *simulation) {
		s.sendRequests(100, time.Second)
		s.banExits(len(s.exits))
		if s.sendRequests(2000, time.Second); len(s.ejected) > 0 || s.closeCount > 0 || s.probes > 5*len(s.exits) {
			t.Errorf("%d ejections, %d closes and %d probes", len(s.ejected), s.closeCount, s.probes)
		}
	})
}

func TestBroadCrawlSharesOneProbeBudget(t *testing.T) {
	const originCount, requestsPerOrigin = 5000, 10
	var budget Budget
	probes := 0
	for range originCount {
		origin, tunnel := NewOrigin(&budget), new(Tunnel)
		for range requestsPerOrigin {
			if origin.ObserveSample(tunnel, Sample{Exit: "exit", Size: 300, Requests: 1}, time.Time{}) != nil {
				probes++
			}
		}
	}
	if probes == 0 || probes*100 >= originCount*requestsPerOrigin {
		t.Errorf("%d probes", probes)
	}
}

func TestRotatingGatewayTunnelIsClosedByTheSizeOfAConfirmedRefusal(t *testing.T) {
	origin, tunnel, now := NewOrigin(new(Budget)), new(Tunnel), time.Unix(1e9, 0)
	var i *Investigation
	for i == nil {
		i = origin.ObserveSample(tunnel, Sample{Exit: "gateway", Rotating: true, Size: forbidden.HeadSize + forbidden.BodySize, Requests: 1}, now)
	}
	for _, result := range []Result{robots, robots, forbidden} {
		if probe, ok := i.NextProbe(now); !ok || probe.Exit != "gateway" {
			t.Fatalf("got %+v, %t", probe, ok)
		}
		result.Exit = "gateway"
		i.AddResult(result, now)
	}
	_, more := i.NextProbe(now)
	if verdict := i.Finish(now); more || len(verdict.Blocked) > 0 || !origin.IsTunnelBlocked(tunnel, now) {
		t.Errorf("more probes: %t; verdict %+v", more, verdict)
	}
}

func BenchmarkObserve(b *testing.B) {
	origin, tunnel, sizes := NewOrigin(new(Budget)), new(Tunnel), rand.New(rand.NewPCG(1, 1))
	for b.Loop() {
		origin.ObserveSample(tunnel, Sample{Exit: "exit", Size: 9000 + sizes.Int64N(30000), Requests: 1}, time.Time{})
	}
}
