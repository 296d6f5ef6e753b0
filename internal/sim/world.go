package sim

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Each kind of draw has a stream of its own, so that a world and its traffic do
// not depend on how many attempts a proxy makes.
const (
	layoutStream = iota + 1
	trafficStream
	siteStream
	speedStream
	postStream
)

// World is the exits and sites of a scenario, and the record of what happened
// in it. Its methods are safe for concurrent use, and take the time as seconds
// from the first request.
type World struct {
	*Scenario
	// Cheap is the main pool. Paid is its fallback, which may have no exits.
	Cheap, Paid *Pool

	exits  []*Exit
	sites  map[string]*site
	copies [][]*site // by config

	// mu guards everything below, and the sites and pools.
	mu                  sync.Mutex
	start               time.Time
	traffic, posts, rng *rand.Rand
	requestCount        int
	accounts            map[int]*account
	counters            counters
}

// New draws a world. The same seed returns the same one.
func New(s *Scenario, seed uint64) *World {
	stream := func(n uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, n)) }
	layout := stream(layoutStream)
	w := &World{
		Scenario: s, exits: drawExits(s.Exits, layout, stream(speedStream)), sites: map[string]*site{}, accounts: map[int]*account{},
		traffic: stream(trafficStream), posts: stream(postStream), rng: stream(siteStream),
		counters: counters{byOrigin: make([]deliveryCount, len(s.Origins))},
	}
	w.Cheap = &Pool{Gateway: s.Exits.Gateway, Exits: w.exits[:s.Exits.Count], world: w}
	w.Paid = &Pool{Gateway: s.Exits.PaidGateway, Exits: w.exits[s.Exits.Count:], world: w}
	for i := range s.Origins {
		config := &s.Origins[i]
		var copies []*site
		for _, host := range config.Hosts() {
			g := generateWAF(config, w.Cheap.Exits, layout, seed^uint64(hashString(host)))
			if config.SharedWAF && copies != nil {
				g = copies[0].waf
			}
			w.sites[host] = newSite(config, host, g)
			copies = append(copies, w.sites[host])
		}
		w.copies = append(w.copies, copies)
	}
	return w
}

// SetStartTime sets the time of the first request, for headers that hold a date.
func (w *World) SetStartTime(start time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start = start
}

// Hosts names the sites of the config.
func (p *OriginConfig) Hosts() []string {
	if p.Copies == 0 {
		return []string{p.Host}
	}
	hosts := make([]string, p.Copies)
	for i := range hosts {
		hosts[i] = fmt.Sprintf("site%08x.test", hashString(fmt.Sprint(i, p.Host)))
	}
	return hosts
}

// Duration converts seconds.
func Duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func fromMilliseconds(ms float64) time.Duration { return Duration(ms / 1000) }

func hashString(text string) uint32 { return crc32.ChecksumIEEE([]byte(text)) }

func scaleCount(share float64, n int) int { return int(share*float64(n) + 0.5) }

// drawFactor returns a number from 1 to most, log-uniformly.
func drawFactor(upper float64, rng *rand.Rand) float64 {
	if upper <= 1 {
		return 1
	}
	return math.Pow(upper, rng.Float64())
}
