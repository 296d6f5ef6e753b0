package similarity

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// A page is a site's response to one request, and how large that request is.
type page struct {
	outcome.Signature
	requestSize int
	url         uint64
}

// A workload gives a client's nth request the response that an exit that works would get.
type workload func(w *simulation, n int, by exit.ID) page

// A simulation is one origin, with exits that take turns and clients that act on the detector's results.
type simulation struct {
	Detector
	*rand.Rand
	now       time.Time
	exits     []exit.ID
	nextIndex int
	banned    map[exit.ID]bool
	refusal   func(*simulation) outcome.Signature

	// encrypted hides all but sizes.
	encrypted             bool
	requestsPerConnection int
	clients               []*client
	requests              int

	ejected       map[exit.ID]bool
	lost, retries int
}

type client struct {
	workload workload
	exit     exit.ID
	// remaining counts the requests that its connection will yet carry.
	remaining int
}

var seeds = flag.Uint64("seeds", 5, "how many seeds each simulation runs with")

func forEachSeed(t *testing.T, run func(t *testing.T, w *simulation)) {
	for seed := range *seeds {
		w := &simulation{Rand: rand.New(rand.NewPCG(seed, 12)), now: time.Unix(1e9, 0), banned: map[exit.ID]bool{}, ejected: map[exit.ID]bool{}}
		for i := range 20 {
			w.exits = append(w.exits, exit.ID(fmt.Sprint("exit", i)))
		}
		if run(t, w); t.Failed() {
			t.Fatalf("with seed %d; known: %+v", seed, w.ListActive())
		}
	}
}

func (w *simulation) banExits(n int, refusal outcome.Signature) {
	for _, i := range w.Perm(len(w.exits))[:n] {
		w.banned[w.exits[i]] = true
	}
	w.refusal = func(w *simulation) outcome.Signature {
		s := refusal
		s.Size += w.Int64N(8)
		return s
	}
}

func (w *simulation) addClients(n int, j workload) {
	for range n {
		w.clients = append(w.clients, &client{workload: j})
	}
}

func (w *simulation) pickExit(fits func(exit.ID) bool) exit.ID {
	for range w.exits {
		w.nextIndex++
		if id := w.exits[w.nextIndex%len(w.exits)]; !w.ejected[id] && fits(id) {
			return id
		}
	}
	return ""
}

// sendRequests makes n requests, and returns how many of them got a refusal.
func (w *simulation) sendRequests(n int) (lost int) {
	w.lost = 0
	for range n {
		w.requests++
		w.now = w.now.Add(time.Second)
		w.sendRequest(w.clients[w.IntN(len(w.clients))])
	}
	return w.lost
}

func (w *simulation) sendRequest(c *client) {
	reused := c.remaining > 0 && !w.ejected[c.exit]
	if !reused {
		c.exit, c.remaining = w.pickExit(func(exit.ID) bool { return true }), w.requestsPerConnection
	}
	c.remaining--
	by, sample := c.exit, w.newSample(c, c.exit)
	sample.Reused = reused
	if suspicion := w.observeSample(sample).Suspicion; suspicion != nil {
		if by = w.pickExit(func(id exit.ID) bool { return w.CanVerify(id, suspicion) }); by == "" {
			by = w.pickExit(func(id exit.ID) bool { return id != c.exit })
		}
		w.retries++
		retry := w.newSample(c, by)
		retry.Verifies = suspicion
		w.observeSample(retry)
	}
	if w.banned[by] {
		w.lost++
	}
}

func (w *simulation) newSample(c *client, by exit.ID) Sample {
	p := c.workload(w, w.requests, by)
	if w.banned[by] {
		p.Signature = w.refusal(w)
	}
	if w.encrypted {
		const head = 150
		return Sample{Exit: by, Signature: outcome.Signature{Size: p.Size + head}, RequestSize: p.requestSize}
	}
	return Sample{Exit: by, Signature: p.Signature, URLHash: p.url, Retriable: true}
}

func (w *simulation) observeSample(a Sample) Result {
	result := w.Observe(a, w.now)
	for _, c := range result.Detections {
		w.ejected[c.Exit] = true
	}
	return result
}

func (w *simulation) expectOnlyBannedEjected(t *testing.T) {
	t.Helper()
	for id := range w.ejected {
		if !w.banned[id] {
			t.Errorf("%s works, and was ejected", id)
		}
	}
}

var (
	missing = outcome.Signature{Status: 404, Size: 700}
	moved   = outcome.Signature{Status: 302, Redirect: "/"}
)

// newURLRand gives the same numbers for the same URL.
func newURLRand(n int) *rand.Rand { return rand.New(rand.NewPCG(uint64(n), 1)) }

// newSite has pages of sizes between minSize and maxSize, and a share of missing ones.
func newSite(minSize, maxSize int64, missingShare float64) workload {
	return func(w *simulation, n int, _ exit.ID) page {
		d := newURLRand(n + int(w.now.Unix()))
		p := page{outcome.Signature{Status: 200, Size: minSize + d.Int64N(maxSize-minSize+1)}, 100, uint64(n)}
		switch point := d.Float64(); {
		case point < missingShare:
			p.Signature = missing
		case point < missingShare+0.02:
			p.Signature = moved
		}
		return p
	}
}

var shop = newSite(3000, 40000, 0.05)

// newPoller is one URL, whose request has a size of its own or that of the shop's.
func newPoller(s outcome.Signature, requestSize int) workload {
	return func(*simulation, int, exit.ID) page { return page{s, requestSize, 1 << 40} }
}

// transports are the kinds of traffic that a case runs with.
var transports = map[string]func(*simulation){
	"cleartext":     func(*simulation) {},
	"a tunnel each": func(w *simulation) { w.encrypted = true },
	"short tunnels": func(w *simulation) { w.encrypted, w.requestsPerConnection = true, 3 },
}

func forEachTransport(t *testing.T, run func(t *testing.T, w *simulation)) {
	for name, set := range transports {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, func(t *testing.T, w *simulation) {
				set(w)
				run(t, w)
			})
		})
	}
}
