package faketime

import (
	"maps"
	"slices"

	"github.com/exitvane/exitvane/internal/sim"
)

// maxIdleTunnels is how many a client keeps to one host, as Go's does.
const maxIdleTunnels = 2

// A proxy is what clients send to. It calls each done once, on the loop, and never synchronously.
type proxy interface {
	// forward returns the site's response, or nil if it has none. cancel tells it that the client has disconnected.
	forward(r request, done func(*sim.Response)) (cancel func())
	// connect returns a tunnel that is through its handshake, or nil.
	connect(r request, done func(tunnel)) (cancel func())
	// pollChecks runs after each step of the loop.
	pollChecks()
	// stop returns the metrics that only the proxy knows.
	stop() sim.Metrics
}

// A tunnel carries one request at a time.
type tunnel interface {
	// exchange returns nil if the tunnel breaks.
	exchange(r request, done func(*sim.Response))
	// sendFeedback is the client's feedback on a response that came through it.
	sendFeedback(r request, got *sim.Response, blocked bool)
	isOpen() bool
	close()
}

// A request is a page, and the names under which it is asked for.
type request struct {
	sim.Request
	session, slot string
}

// A client is one of the scenario's workers, or the source of all its open-loop traffic.
type client struct {
	*simulation
	proxy proxy
	index int
	idle  map[string][]tunnel
	// inFlight counts the requests in flight, and isDone is set once no more will come.
	inFlight int
	isDone   bool
}

func (r *simulation) startClients(p proxy) {
	loops := r.world.WorkerCount()
	for number := range max(loops, 1) {
		c := &client{simulation: r, proxy: p, index: number, idle: map[string][]tunnel{}}
		r.pendingCount++
		if loops == 0 {
			c.sendOpenLoop(0)
		} else {
			at, _ := r.world.GetArrivalTime(number)
			r.scheduleAt(at, c.sendClosedLoop)
		}
	}
}

func (c *client) sendOpenLoop(n int) {
	at, ok := c.world.GetArrivalTime(n)
	if !ok {
		c.markDone()
		return
	}
	c.scheduleAt(at, func() {
		c.startFetch(func(bool) {})
		c.sendOpenLoop(n + 1)
	})
}

func (c *client) sendClosedLoop() {
	if c.getSeconds() >= c.world.Seconds {
		c.markDone()
		return
	}
	c.startFetch(func(delivered bool) { c.scheduleAfter(c.world.GetThinkTime(delivered), c.sendClosedLoop) })
}

func (c *client) markDone() {
	c.isDone = true
	c.closeIfDone()
}

func (c *client) closeIfDone() {
	if !c.isDone || c.inFlight > 0 {
		return
	}
	for _, host := range slices.Sorted(maps.Keys(c.idle)) {
		for _, t := range c.idle[host] {
			t.close()
		}
	}
	c.pendingCount--
}

// A fetch is one request, from its sending until it has a response or the client times out.
type fetch struct {
	*client
	request  request
	sent     float64
	timeout  *event
	onFinish func(delivered bool)
	// cancel interrupts whatever the fetch waits for.
	cancel func()
	ended  bool
}

func (c *client) startFetch(then func(delivered bool)) {
	r := request{c.world.NextRequest(c.index), c.world.GetSessionName(c.index), c.world.GetSlotName(c.index)}
	f := &fetch{client: c, request: r, sent: c.getSeconds(), onFinish: then, cancel: func() {}}
	c.inFlight++
	f.timeout = c.scheduleAfter(c.world.Timeout(), func() {
		f.finish(nil)
		f.cancel()
	})
	if c.transport != opaque {
		f.cancel = c.proxy.forward(r, f.finish)
	} else if t := c.takeIdle(r.Host); t != nil {
		f.useTunnel(t)
	} else {
		f.cancel = c.proxy.connect(r, f.useTunnel)
	}
}

func (c *client) takeIdle(host string) tunnel {
	for idle := c.idle[host]; len(idle) > 0; idle = c.idle[host] {
		t := idle[len(idle)-1]
		c.idle[host] = idle[:len(idle)-1]
		if t.isOpen() {
			return t
		}
	}
	return nil
}

func (f *fetch) useTunnel(t tunnel) {
	switch {
	case t == nil:
		f.finish(nil)
	case f.ended:
		t.close()
	default:
		f.cancel = t.close
		t.exchange(f.request, func(got *sim.Response) { f.handleResponse(t, got) })
	}
}

func (f *fetch) handleResponse(t tunnel, got *sim.Response) {
	if f.ended {
		return
	}
	report, sends := f.world.BuildReport(f.request.Request, got)
	if sends {
		t.sendFeedback(f.request, got, report.Blocked)
	}
	if host := f.request.Host; got != nil && !report.Refused && f.world.KeepAlive && len(f.idle[host]) < maxIdleTunnels {
		f.idle[host] = append(f.idle[host], t)
	} else {
		t.close()
	}
	f.finish(got)
}

func (f *fetch) finish(got *sim.Response) {
	if f.ended {
		return
	}
	f.ended = true
	f.timeout.cancel()
	delivered := f.world.RecordResponse(f.request.Request, got, f.sent, f.getSeconds())
	if f.LogEvents && !delivered {
		status := 0
		if got != nil {
			status = got.Status
		}
		f.log("lost %s%s, sent at %.3f: status %d", f.request.Host, f.request.Path, f.sent, status)
	}
	f.inFlight--
	f.closeIfDone()
	f.onFinish(delivered)
}
