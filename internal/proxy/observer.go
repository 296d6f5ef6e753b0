package proxy

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/tunnel"
)

// tunnelObserver implements tunnel.Observer: it passes a tunnel's exchanges to the engine and to the prober.
type tunnelObserver struct {
	engine.Tunnel
	call *requestState
	// hello is the client's ClientHello. An idle tunnel drops it, and the origin's latest serves instead.
	hello atomic.Pointer[[]byte]
	// origin is set by the first sample that may start a probe, and from then on its lock guards history.
	// probed is origin while the tunnel may be probed, and else nil.
	origin  *probedOrigin
	probed  atomic.Pointer[probedOrigin]
	history blockprobe.Tunnel
	// looksRefused is whether the last response was a block, or inside TLS a repeat.
	looksRefused atomic.Bool
}

func (c *requestState) newObserver(a *upstreamAttempt) *tunnelObserver {
	return &tunnelObserver{Tunnel: engine.Tunnel{Lease: a.lease}, call: c}
}

// newTunnel returns a tunnel that is registered for Drain and Close until it ends.
func (c *requestState) newTunnel(client *tunnel.Client, exit net.Conn, observer *tunnelObserver) *tunnel.Tunnel {
	s := c.proxy.shared
	t := tunnel.New(client, exit, observer, tunnel.Config{
		IdleTimeout: c.Policy.IdleTimeout, OutdatedAfter: s.outdatedAfter, Port: int(c.target.port),
		BodyPrefixSize: classify.MaxPrefix, Done: func(t *tunnel.Tunnel) { s.unregisterTunnel(t) },
	})
	s.registerTunnel(t, &c.admission)
	return t
}

// activeSettings are those of the current config, because a busy tunnel outlasts reloads.
func (o *tunnelObserver) activeSettings() *originSettings {
	p, _ := o.call.proxy.findActive()
	return p.origins.findSettings(o.call.target.host)
}

func (o *tunnelObserver) SetIdle(isIdle bool) {
	o.hello.Store(nil)
	o.Lease.SetIdle(isIdle)
}

var errBlocked = errors.New("the tunnel's exit is blocked")

func (o *tunnelObserver) AdmitRequest(ctx context.Context) error {
	if origin := o.probed.Load(); origin != nil && !origin.admitRequest(ctx, &o.history, o.ExitID()) {
		return errBlocked
	}
	policy := o.activeSettings().Policy
	if err := o.call.proxy.admitExchange(ctx, o.call.User, policy); err != nil {
		return err
	}
	return o.Tunnel.AdmitRequest(ctx, policy)
}

func (o *tunnelObserver) IsBlocked() bool {
	origin := o.probed.Load()
	return origin != nil && origin.isTunnelBlocked(&o.history) || o.looksRefused.Load() && o.Tunnel.IsBlocked()
}

func (o *tunnelObserver) ObserveExchange(x tunnel.Exchange) {
	settings := o.activeSettings()
	var exchange engine.Exchange
	if c := x.Cleartext; c != nil {
		exchange = classifyCleartext(c, settings.detector, !x.Inexact)
	} else {
		exchange.Outcome = outcome.Outcome{Kind: outcome.Tunneled, Signature: &outcome.Signature{Size: x.ResponseSize}, Sent: true}
		exchange.RequestSize, exchange.TicketBytes = int(x.RequestSize), int(x.TicketBytes)
	}
	if x.Inexact || x.MayBeUpgraded {
		exchange.Signature = nil
	}
	refused := o.ReportExchange(exchange).IsRefusal()
	if x.Truncated {
		o.ReportTruncation()
	}
	if o.call.Session == "" {
		repeated := o.sampleExchange(&x, refused, settings)
		refused = refused || repeated && x.IsHTTP && x.Cleartext == nil && !x.MayBeUpgraded
	}
	o.looksRefused.Store(refused)
}

// sampleExchange starts an investigation if x raises a suspicion, and reports whether its response repeats the last.
func (o *tunnelObserver) sampleExchange(x *tunnel.Exchange, refused bool, settings *originSettings) (repeated bool) {
	sample := blockprobe.Sample{
		Exit: o.ExitID(), Rotating: !o.KeepsAddress(), Size: x.ResponseSize, TicketBytes: x.TicketBytes, RequestSize: x.RequestSize,
		HTTP2: x.IsHTTP2, Multiplexed: x.Inexact, Requests: x.Requests, Last: x.Last, MayBeUpgraded: x.MayBeUpgraded, Refused: refused,
	}
	probes := probesBlocks(settings.Policy)
	if !probes {
		o.probed.Store(nil)
	}
	// An exchange that may not be HTTP starts no probe, but a later one is compared with it.
	if !probes || !x.IsHTTP {
		return o.origin.addSample(&o.history, &sample) > 1
	}
	if o.origin == nil {
		o.origin = o.call.proxy.shared.prober.findOrAdd(o.call.target.hostPort())
	}
	o.probed.Store(o.origin)
	var hello []byte
	if stored := o.hello.Load(); stored != nil {
		hello = *stored
	}
	run, streak := o.origin.observeSample(&o.history, sample, probeProtocol{x.Cleartext == nil, hello}, settings.Policy.Cooldown)
	if run != nil {
		go o.call.newProbeSender(run).runInvestigation()
	}
	return streak > 1
}

func classifyCleartext(c *tunnel.Cleartext, detector *classify.Detector, complete bool) engine.Exchange {
	path := c.Request.Target
	if !strings.HasPrefix(path, "/") {
		_, _, path = h1.SplitURL(path)
	}
	head := classify.Response{Method: c.Request.Method, Path: path, Status: c.Response.Status, Header: c.Response.Header}
	result, title := classifyResponse(detector, head, staticBody{c.BodyPrefix, complete && c.BodySize == int64(len(c.BodyPrefix))}, time.Now())
	result.Signature = head.Signature(c.BodySize, title)
	// The path is copied, so that whoever keeps it does not keep the head with its cookies.
	return engine.Exchange{
		Outcome: result, Target: strings.Clone(path), Credential: classify.HashCredential(c.Request.Header, path),
		HasCredentials: c.Request.Header.Has("Cookie") || c.Request.Header.Has("Authorization"),
	}
}
