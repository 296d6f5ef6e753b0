package proxy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exitvane/exitvane/internal/classify/blockprobe"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

const (
	// maxProbedOrigins bounds the probe state, which takes a few KiB for each host and port.
	maxProbedOrigins = 4096
	// maxVerdictWait is how long one request of a tunnel whose responses have changed abruptly waits for the probes.
	maxVerdictWait = time.Second
)

func probesBlocks(p *policy.Policy) bool { return p.InferBlocks && p.BlockProbe != "" }

// prober makes package blockprobe safe for concurrent use, and lets requests wait for its verdicts.
type prober struct {
	budget  blockprobe.Budget
	origins *lru.Cache[string, *probedOrigin]
}

func newProber() *prober {
	origins, _ := lru.New[string, *probedOrigin](maxProbedOrigins)
	return &prober{origins: origins}
}

// probeProtocol is how a probe connects: in cleartext, or with a client's ClientHello.
type probeProtocol struct {
	tls   bool
	hello []byte
}

// probedOrigin is the probe state of one host and port.
type probedOrigin struct {
	// isSuspect is set during an investigation and after a confirmed block. Otherwise an exchange takes mu only to add its sample.
	isSuspect atomic.Bool
	// mu guards the fields below, and the histories of the origin's tunnels.
	mu    sync.Mutex
	state *blockprobe.Origin
	// protocol is that of the latest tunnel.
	protocol probeProtocol
	running  map[exit.ID]*investigation
}

// An investigation is a blockprobe.Investigation that is being run.
type investigation struct {
	*blockprobe.Investigation
	origin   *probedOrigin
	suspect  exit.ID
	protocol probeProtocol
	// history is the suspect tunnel's, and nil for a screening.
	history *blockprobe.Tunnel
	// done is closed once the engine has the verdict.
	done chan struct{}
}

func (p *prober) findOrAdd(address string) *probedOrigin {
	if origin, found := p.origins.Get(address); found {
		return origin
	}
	origin := &probedOrigin{state: blockprobe.NewOrigin(&p.budget), running: map[exit.ID]*investigation{}}
	previous, _, _ := p.origins.PeekOrAdd(address, origin)
	return cmp.Or(previous, origin)
}

// addSample extends a tunnel's history with a sample that can start no probe, and returns its streak.
// o is nil for a tunnel that has never been probed, whose history is not shared.
func (o *probedOrigin) addSample(history *blockprobe.Tunnel, s *blockprobe.Sample) (streak int) {
	if o != nil {
		o.mu.Lock()
		defer o.mu.Unlock()
	}
	history.AddSample(s)
	return history.Streak()
}

// addInvestigation needs the lock. It returns nil for nil.
func (o *probedOrigin) addInvestigation(i *blockprobe.Investigation, suspect exit.ID, history *blockprobe.Tunnel) *investigation {
	if i == nil {
		return nil
	}
	o.isSuspect.Store(true)
	o.running[suspect] = &investigation{i, o, suspect, o.protocol, history, make(chan struct{})}
	return o.running[suspect]
}

// observeSample returns the investigation that the caller must run, if any, and the tunnel's streak.
func (o *probedOrigin) observeSample(history *blockprobe.Tunnel, s blockprobe.Sample, protocol probeProtocol, cooldown time.Duration) (_ *investigation, streak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.state.Cooldown = cooldown; protocol.hello != nil || !protocol.tls || !o.protocol.tls {
		o.protocol = protocol
	}
	return o.addInvestigation(o.state.ObserveSample(history, s, time.Now()), s.Exit, history), history.Streak()
}

// beginScreening returns the investigation of id that a new tunnel must wait for, if any. With isNew, the caller must run it.
func (o *probedOrigin) beginScreening(id exit.ID) (_ *investigation, isNew bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if running := o.running[id]; running != nil && o.state.HasConfirmedBlock() {
		return running, false
	}
	run := o.addInvestigation(o.state.ScreenExit(id, time.Now()), id, nil)
	return run, run != nil
}

func (o *probedOrigin) isExitBlocked(id exit.ID) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.state.IsBlocked(id, time.Now())
}

func (o *probedOrigin) isTunnelBlocked(history *blockprobe.Tunnel) bool {
	if !o.isSuspect.Load() {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.state.IsTunnelBlocked(history, time.Now())
}

// admitRequest reports false if the tunnel through id must close with its next request unsent.
func (o *probedOrigin) admitRequest(ctx context.Context, history *blockprobe.Tunnel, id exit.ID) bool {
	if !o.isSuspect.Load() {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if running := o.running[id]; running != nil && history.ShouldAwaitVerdict() {
		o.mu.Unlock()
		running.awaitVerdict(ctx, maxVerdictWait)
		o.mu.Lock()
	}
	return o.state.AdmitRequest(history, time.Now())
}

func (i *investigation) awaitVerdict(ctx context.Context, timeout time.Duration) {
	select {
	case <-i.done:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
}
