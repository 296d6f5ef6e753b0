package faketime

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

const (
	// minStepDelay is the least time that any step takes.
	minStepDelay = 500 * time.Microsecond
	// maxJitter is the most by which a step takes longer than its config says.
	maxJitter = 2 * time.Millisecond
)

// The hosts of the two pools' gateways.
const (
	cheapGateway = "gateway.test"
	paidGateway  = "paid-gateway.test"
)

// A network is what lies between the proxy and the sites. It replaces package upstream.
type network struct {
	*simulation
	rng *rand.Rand
}

func newNetwork(r *simulation) *network {
	return &network{simulation: r, rng: rand.New(r.newRandomSource(networkStream))}
}

// An exit's port tells which one it is, in a list and behind a gateway with ports.
func getPort(e *sim.Exit) uint16 { return uint16(1 + e.ID) }

func toListedExit(e *sim.Exit) exit.Exit {
	return exit.Exit{Scheme: exit.HTTP, Host: e.Host.String(), Port: getPort(e)}
}

func (n *network) buildGateway(p *sim.Pool) exit.Gateway {
	g := exit.Gateway{
		Template:   exit.Exit{Scheme: exit.HTTP, Host: cheapGateway, Port: getPort(p.Exits[0])},
		Identities: n.world.Exits.Identities,
	}
	if p == n.world.Paid {
		g.Template.Host = paidGateway
	}
	switch p.Gateway {
	case sim.Sticky:
		g.Template.User, g.Template.Password, g.Lifetime = "id-{id}", "x", sim.Duration(n.world.Exits.Lifetime)
	case sim.Ports:
		g.LastPort = getPort(p.Exits[len(p.Exits)-1])
	case sim.Rotating:
		g.Template.Rotating = true
	}
	return g
}

// resolveExit returns the exit that a new connection leads to, or nil if none can be made.
func (n *network) resolveExit(x *exit.Exit) *sim.Exit {
	pool, id := n.world.Cheap, int(x.Port)-1
	if id >= len(pool.Exits) {
		pool, id = n.world.Paid, id-len(pool.Exits)
	}
	switch {
	case n.isDown():
		return nil
	case pool.SharesPort():
		return pool.ChooseExit(x.User, n.getSeconds())
	case pool.Exits[id].Fault == sim.Dead:
		return nil
	}
	return pool.Exits[id]
}

func (n *network) isDown() bool { return n.world.Exits.Unreachable.Contains(n.getSeconds()) }

func (n *network) addJitter(d time.Duration) time.Duration {
	return max(d, minStepDelay) + time.Duration(n.rng.Int64N(int64(maxJitter)))
}

// The ways in which a step fails. They are never changed.
var (
	unreachable = &outcome.Outcome{Kind: outcome.ExitUnreachable}
	denied      = &outcome.Outcome{Kind: outcome.ExitDenied, Status: http.StatusProxyAuthRequired}
	timedOut    = &outcome.Outcome{Kind: outcome.NoResponse}
	resetUnsent = &outcome.Outcome{Kind: outcome.Reset}
	resetSent   = &outcome.Outcome{Kind: outcome.Reset, Sent: true}
)

// dial makes a connection that can carry a request or a hello to a host.
func (n *network) dial(x *exit.Exit, host string, done func(via *sim.Exit, failure *outcome.Outcome)) {
	via, took := n.resolveExit(x), minStepDelay
	var failure *outcome.Outcome
	switch {
	case via == nil:
		failure = unreachable
	case n.transport == forwarded:
	case via.Fault == sim.Stalled || via.Connect >= n.policy.ConnectTimeout:
		failure, took = timedOut, n.policy.ConnectTimeout
	case via.Fault == sim.BadAuth:
		failure = denied
	case n.world.DropsRequest(via):
		failure = resetUnsent
	case n.transport == inspected && n.world.ResetsConnection(host, via, n.getSeconds()):
		failure, took = resetUnsent, via.Connect
	default:
		took = via.Connect
	}
	n.pendingCount++
	n.scheduleAfter(min(n.addJitter(took), n.policy.ConnectTimeout), func() {
		n.pendingCount--
		done(via, failure)
	})
}

// sendHello sends the first bytes through a tunnel, and waits for the site's.
func (n *network) sendHello(via *sim.Exit, host string, done func(failure *outcome.Outcome)) {
	var failure *outcome.Outcome
	if n.world.ResetsConnection(host, via, n.getSeconds()) {
		failure = resetSent
	}
	n.scheduleAfter(n.addJitter(via.Connect), func() { done(failure) })
}

// sendRequest sends a request. Through a stalled exit it never calls done.
func (n *network) sendRequest(via *sim.Exit, hit sim.Hit, done func(got *sim.Response, failure *outcome.Outcome)) {
	fail := func(failure *outcome.Outcome) {
		n.scheduleAfter(n.addJitter(minStepDelay), func() { done(nil, failure) })
	}
	switch {
	case via.Fault == sim.Stalled:
	case via.Fault == sim.BadAuth:
		fail(denied)
	case n.isDown(), n.transport == forwarded && (n.world.DropsRequest(via) || n.world.ResetsConnection(hit.Host, via, n.getSeconds())):
		fail(resetSent)
	default:
		got := n.world.ServeHit(hit, via, n.getSeconds())
		n.scheduleAfter(n.addJitter(got.Latency), func() {
			n.world.EndHit(hit, via)
			done(&got, nil)
		})
	}
}
