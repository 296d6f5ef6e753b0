// Package admintest drives a real engine with made-up traffic, for the tests
// of the routes, the metrics and the commands that read them.
package admintest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/store"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// The bytes of each attempt.
const (
	Sent     = 1000
	Received = 9000
)

// World is an engine with one pool, "main", and a backend whose other parts a test sets.
type World struct {
	admin.Backend
	Policy *policy.Policy
	// Lists, State and Check are what the backend returns.
	Lists []source.Status
	State store.Status
	Check outcome.CheckResult

	sent int
}

// New makes a world that ends with the test. It names the pool and gives it the default policy.
func New(t testing.TB, main engine.Pool, exits []exit.Exit) *World {
	e := engine.New(engine.Config{Rand: rand.NewPCG(1, 2)})
	w := &World{Policy: policy.Default(), State: store.Status{Kind: "off", Environment: "test", OK: true, Nodes: 1}}
	w.Backend = admin.Backend{
		Engine: e, Events: admin.NewEventBroadcaster(e), Requests: requestlog.New(), Cache: new(cache.Manager),
		Sources:        func() []source.Status { return w.Lists },
		RefreshSources: func(context.Context) {},
		Handlers:       func() []admin.Handler { return []admin.Handler{{Ports: []uint16{8080}}} },
		Store:          func() store.Status { return w.State },
		WriteBackup:    func(out io.Writer) error { _, err := io.WriteString(out, "state"); return err },
		ResolveOrigin:  func(host string) string { return host },
		ProbeExit:      w.probeExit, ResolveRequest: w.resolveRequest, SubmitFeedback: w.submitFeedback,
		Users: func() []admin.User {
			budget := &api.Budget{Bytes: 10e9, Used: 9e9, Period: api.Monthly, Renews: time.Now().Add(time.Hour)}
			return []admin.User{{Name: "ann", Handler: "the handler on :8080", Pools: []string{"main"}, Rate: 20, Budget: budget, Budgets: []api.Budget{*budget}}}
		},
		Policies: func() []admin.Policy {
			return []admin.Policy{{Name: "balanced", Aliases: []string{"usual"}, BuiltIn: true, UsedBy: []string{}, Settings: json.RawMessage(`{"alpha":0.15}`)}}
		},
	}
	main.Name, main.Policy, main.Listed = "main", w.Policy, len(main.Gateways) == 0
	e.SetPools([]engine.Pool{main})
	e.SetExits("main", exits)
	t.Cleanup(e.Close)
	t.Cleanup(w.Events.Close)
	return w
}

// AcceptPins is a pin store that accepts every pin.
type AcceptPins struct{}

// CommitPin returns pin unchanged.
func (AcceptPins) CommitPin(_ context.Context, pin engine.SessionRecord) engine.SessionRecord {
	return pin
}

// NewExitRange makes n exits from the first address on, in one ASN.
func NewExitRange(first string, n int, asn uint32) []exit.Exit {
	exits := make([]exit.Exit, n)
	addr := netip.MustParseAddr(first)
	for i := range exits {
		exits[i] = exit.Exit{Scheme: exit.HTTP, Host: addr.String(), Port: 8080, Egress: addr, ASN: asn}
		addr = addr.Next()
	}
	return exits
}

// Site says how an origin responds to an exit.
type Site func(*exit.Exit) outcome.Outcome

// RespondWith is a site that gives every exit one status.
func RespondWith(status int) Site {
	return func(*exit.Exit) outcome.Outcome {
		return outcome.Outcome{Kind: outcome.Responded, Status: status, Sent: true, Latency: 20 * time.Millisecond}
	}
}

// OpenTunnel is a site that shows only an open tunnel.
func OpenTunnel(*exit.Exit) outcome.Outcome {
	return outcome.Outcome{Kind: outcome.Tunneled, Sent: true}
}

// BlockExits is a site that returns 403 to exits whose ids begin with a prefix, and 200 to others.
func BlockExits(prefixes ...string) Site {
	return func(x *exit.Exit) outcome.Outcome {
		for _, prefix := range prefixes {
			if strings.HasPrefix(string(x.ID()), prefix) {
				return RespondWith(403)(x)
			}
		}
		return RespondWith(200)(x)
	}
}

// Request is a GET of a page that has not been asked for before.
func (w *World) Request(origin string) engine.Request {
	w.sent++
	return engine.Request{Origin: origin, Site: origin, Target: "/" + strconv.Itoa(w.sent), Policy: w.Policy, Pool: "main", Replayable: true}
}

// Send takes a request through its attempts. Its error is that of a refused first pick.
func (w *World) Send(r engine.Request, site Site) error {
	r.Deadline = time.Now().Add(r.Policy.RequestTimeout)
	call := &engine.Call{Request: r}
	defer w.Engine.FinishCall(call)
	for {
		lease, err := w.Engine.Pick(context.Background(), call)
		if err != nil && call.Attempts() == 0 {
			return err
		} else if err != nil {
			return nil
		}
		next := lease.Report(site(lease.Exit()))
		lease.Release(Sent, Received)
		if !next.Retry {
			return nil
		}
	}
}

// Crawl sends n requests with a gap after each. Call it in fake time.
func (w *World) Crawl(origin string, n int, gap time.Duration, site Site) {
	for range n {
		_ = w.Send(w.Request(origin), site)
		time.Sleep(gap)
	}
}

// SetQuota sends an origin one request under a policy with this exit_quota.
func (w *World) SetQuota(origin string, count int, window time.Duration) {
	r, limited := w.Request(origin), *w.Policy
	limited.ExitQuota.Set = []policy.Quota{{Count: count, Window: window}}
	r.Policy = &limited
	_ = w.Send(r, RespondWith(200))
}

// Isolate has an origin keep a range away for an hour, as if another node had found it blocked.
func (w *World) Isolate(origin, prefix string) {
	now := time.Now()
	class := engine.DomainRecord{Kind: exit.ByRange, Name: prefix, Isolated: now, Until: now.Add(time.Hour)}
	w.Engine.MergeRecords(engine.Records{Origins: []engine.OriginRecord{{Origin: origin, LastUsed: now, FailureDomains: []engine.DomainRecord{class}}}})
}

func (w *World) probeExit(_ context.Context, id exit.ID) (outcome.CheckResult, error) {
	check, err := w.Engine.CheckNow(id)
	if err == nil {
		w.Engine.ReportCheck(check, w.Check)
	}
	return w.Check, err
}

func (w *World) resolveRequest(target string, q access.Client) (engine.Request, error) {
	u, err := url.Parse(target)
	if err != nil || u.User != nil {
		return engine.Request{}, errors.New("the URL still holds a user")
	}
	r := w.Request(u.Hostname())
	r.User, r.Session, r.Slot, r.Country = q.User, q.Session, q.Slot, q.Country
	return r, nil
}

// submitFeedback knows only sessions, on shop.example.
func (w *World) submitFeedback(user string, body []byte) (api.Receipt, error) {
	var report struct {
		Session string
		Status  int
	}
	if err := json.Unmarshal(body, &report); err != nil {
		return api.Receipt{}, err
	}
	r := w.Request("shop.example")
	r.User, r.Session = user, report.Session
	return w.Engine.ReportFeedback(engine.Feedback{Request: r, Status: report.Status})
}

// HasNoLogin reports every request to a dashboard as unauthenticated.
func HasNoLogin(*http.Request) bool { return false }
