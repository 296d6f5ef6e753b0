package faketime

import (
	"net/http"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

const (
	cheapPool = "main"
	paidPool  = "paid"
	// paidPrice is for a GB, as in the arena's launcher.
	paidPrice = 4
	// requestBytes is about the size of a request, and headBytes of a response's head.
	requestBytes = 100
	headBytes    = 120
)

// eventMetrics says which metric counts which of the engine's events.
var eventMetrics = map[api.EventKind]sim.Metric{
	api.OriginDown:      sim.CalledDown,
	api.OriginThrottled: sim.OriginsPaced,
	api.PairEjected:     sim.PairsRested,
	api.PairQuarantined: sim.PairsRested,
	api.RangeIsolated:   sim.RangesIsolated,
}

// An engineProxy is exitvane: the real engine and attempt loop, over the simulated network.
type engineProxy struct {
	*network
	engine  *engine.Engine
	checker *healthChecker
	// idle holds the connections that can be used again.
	idle   map[route][]*sim.Exit
	events sim.Metrics
	// probers is keyed by host.
	probers     map[string]*prober
	probeBudget blockprobe.Budget
}

// A route is what connections must have in common to be interchangeable.
type route struct {
	exit exit.ID
	// host is empty for a connection that forwards to any.
	host, session string
}

func newEngineProxy(n *network) *engineProxy {
	v := &engineProxy{network: n, idle: map[route][]*sim.Exit{}, events: sim.Metrics{}, probers: map[string]*prober{}}
	v.engine = engine.New(engine.Config{Clock: n.loop, Rand: n.newRandomSource(engineStream)})
	for _, name := range eventMetrics {
		if n.world.HasBound(name) {
			v.events[name] = 0
		}
	}
	v.engine.Subscribe(v.countEvent)
	v.setPools()
	if v.Before != nil {
		v.Before(v.engine)
	}
	v.checker = startChecker(v)
	for _, config := range n.world.Origins {
		if config.ForgetAt > 0 {
			v.scheduleAt(config.ForgetAt, func() { v.engine.ForgetPairs(config.Host, "") })
		}
	}
	return v
}

func (v *engineProxy) setPools() {
	pools, configs := []*sim.Pool{v.world.Cheap}, []engine.Pool{{Name: cheapPool}}
	if len(v.world.Paid.Exits) > 0 {
		pools, configs = append(pools, v.world.Paid), append(configs, engine.Pool{Name: paidPool, PricePerGB: paidPrice})
		configs[0].Fallback = paidPool
	}
	for i, p := range pools {
		configs[i].Policy, configs[i].Listed = v.policy, p.Gateway == sim.Listed
		if !configs[i].Listed {
			configs[i].Gateways = []exit.Gateway{v.buildGateway(p)}
		}
	}
	v.engine.SetPools(configs)
	for i, p := range pools {
		if !configs[i].Listed {
			continue
		}
		exits := make([]exit.Exit, len(p.Exits))
		for j, e := range p.Exits {
			exits[j] = toListedExit(e)
		}
		v.engine.SetExits(configs[i].Name, exits)
	}
}

func (v *engineProxy) countEvent(e api.Event) {
	name := eventMetrics[e.Kind]
	if _, bounded := v.events[name]; bounded {
		v.events[name]++
	}
	if v.LogEvents {
		v.log("%s %s %s %s: %s", e.Kind, e.Origin, e.Exit, e.Session, e.Reason)
	}
}

func (v *engineProxy) pollChecks() {
	select {
	case <-v.engine.CheckWakeup():
		v.checker.startDueChecks()
	default:
	}
}

func (v *engineProxy) stop() sim.Metrics {
	if status := v.engine.Status(); status.Active != 0 || status.Queued != 0 {
		v.t.Errorf("with no request under way, %d leases are active and %d calls wait", status.Active, status.Queued)
	}
	if v.After != nil {
		v.After(v.engine)
	}
	v.engine.Close()
	return v.events
}

// buildRequest describes a request for the engine.
func (v *engineProxy) buildRequest(r request) engine.Request {
	described := engine.Request{Origin: r.Host, Target: r.Path, Policy: v.policy, Pool: cheapPool, Session: r.session, Slot: r.slot}
	described.Inspected = v.transport == inspected
	if r.session != "" {
		described.Site = r.Host
	}
	return described
}

// classifyResponse returns the outcome that a response stands for, as package proxy does when it can read one.
func (v *engineProxy) classifyResponse(got *sim.Response, latency time.Duration) outcome.Outcome {
	o := outcome.Outcome{Kind: outcome.Responded, Status: got.Status, Blocked: got.IsChallenge(), Sent: true, Latency: latency}
	o.Signature = classify.Response{Status: got.Status, Header: h1.FromHTTP(got.Header)}.Signature(int64(got.Size()), "")
	if got.Header != nil {
		o.RetryAfter, o.WAF = classify.ParseRetryAfter(got.Header, v.Now()), classify.IdentifyWAF(h1.FromHTTP(got.Header))
		o.RateLimit = classify.ParseRateLimit(h1.FromHTTP(got.Header), v.Now())
	}
	return o
}

func (v *engineProxy) forward(r request, done func(*sim.Response)) (cancel func()) {
	c := v.newCall(r)
	c.Replayable = !r.Post || slices.Contains(v.policy.RetryMethods, http.MethodPost)
	c.run(func(winner *simulatedAttempt) {
		if winner == nil {
			done(nil)
			return
		}
		c.Release(winner)
		c.Discard(winner)
		done(winner.response)
	})
	return c.disconnect
}

func (v *engineProxy) connect(r request, done func(tunnel)) (cancel func()) {
	c := v.newCall(r)
	c.Tunnel, c.Replayable, c.Target = true, true, r.Host+":443"
	c.run(func(winner *simulatedAttempt) {
		if winner == nil {
			done(nil)
			return
		}
		done(c.newTunnel(winner))
	})
	return c.disconnect
}
