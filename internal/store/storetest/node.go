package storetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/store"
)

// Shop is the origin that a session asks for.
const Shop = "shop.example"

// RequireNoError ends the test on an error.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitUntil waits for a condition.
func WaitUntil(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Node is an engine with its store.
type Node struct {
	*store.Store
	Engine *engine.Engine
	T      testing.TB
	policy *policy.Policy
	Logs   *observer.ObservedLogs
}

// NewExit is one of the exits of NewEngine.
func NewExit(i int) exit.Exit {
	return exit.Exit{Scheme: exit.HTTP, Host: fmt.Sprintf("203.%d.%d.1", i>>8, i&255), Port: 8080}
}

// NewEngine has one pool, main, with the given number of exits.
func NewEngine(t testing.TB, config engine.Config, exits int) *engine.Engine {
	e := engine.New(config)
	t.Cleanup(e.Close)
	e.SetPools([]engine.Pool{{Name: "main", Policy: policy.Default(), Listed: true}})
	list := make([]exit.Exit, exits)
	for i := range list {
		list[i] = NewExit(i)
	}
	e.SetExits("main", list)
	return e
}

// AttachStore opens a store for an engine until the test ends.
func AttachStore(t testing.TB, e *engine.Engine, location, environment string) *Node {
	t.Helper()
	parsed, err := store.ParseLocation(location)
	RequireNoError(t, err)
	core, logs := observer.New(zap.InfoLevel)
	n := &Node{Engine: e, Store: store.Open(parsed, environment, e, zap.New(core)), T: t, policy: policy.Default(), Logs: logs}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// StartNode is a new engine with its store, in the environment "test".
func StartNode(t testing.TB, location string, exits int) *Node {
	t.Helper()
	return AttachStore(t, NewEngine(t, engine.Config{}, exits), location, "test")
}

// sendRequest makes one request, with its retries, and returns the last exit used.
func (n *Node) sendRequest(origin, session string, status func(exit.ID) int) exit.ID {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	call := &engine.Call{Request: engine.Request{
		Origin: origin, Site: origin, Target: fmt.Sprint("/", rand.Int()), Policy: n.policy, Pool: "main", Session: session, Replayable: true,
	}}
	defer n.Engine.FinishCall(call)
	for {
		lease, err := n.Engine.Pick(ctx, call)
		if err != nil {
			n.T.Errorf("no exit for %s: %v", origin, err)
			return ""
		}
		id := lease.ExitID()
		next := lease.Report(outcome.Outcome{Kind: outcome.Responded, Status: status(id), Sent: true, Latency: time.Millisecond})
		if lease.Release(100, 1000); !next.Retry {
			return id
		}
	}
}

func respondOK(exit.ID) int { return 200 }

// SendSuccesses makes requests that all work.
func (n *Node) SendSuccesses(origin string, times int) {
	for range times {
		n.sendRequest(origin, "", respondOK)
	}
}

// PinSession makes a request in a session, and returns its exit.
func (n *Node) PinSession(session string) exit.ID { return n.sendRequest(Shop, session, respondOK) }

// DemoteSession has the origin refuse a session on every exit until the session is demoted.
func (n *Node) DemoteSession(session string) {
	n.T.Helper()
	n.policy.MinHold, n.policy.Backoff = time.Millisecond, policy.Backoff{Base: time.Millisecond, Cap: time.Millisecond}
	WaitUntil(n.T, "the session is demoted", func() bool {
		n.sendRequest(Shop, session, func(exit.ID) int { return 403 })
		return n.IsDemoted(session)
	})
}

// IsDemoted reports whether the node knows a session as demoted.
func (n *Node) IsDemoted(session string) bool {
	view, _ := n.Engine.Session(api.SessionKey{Name: session})
	return view.Demoted
}

// FindPin is a session's exit as the node knows it, without making one.
func (n *Node) FindPin(session string) exit.ID {
	view, _ := n.Engine.Session(api.SessionKey{Name: session})
	return view.Exit
}

// BlockPair has an origin refuse one exit until that pair is ejected.
func (n *Node) BlockPair(origin string, blockedExit exit.ID) {
	n.T.Helper()
	WaitUntil(n.T, "the pair is ejected", func() bool {
		n.sendRequest(origin, "", func(id exit.ID) int {
			if id == blockedExit {
				return 403
			}
			return 200
		})
		return n.IsEjected(origin, blockedExit)
	})
}

// IsEjected reports whether a pair is out of use.
func (n *Node) IsEjected(origin string, id exit.ID) bool {
	for cell := range n.Engine.Cells(origin, id) {
		return cell.Until.After(time.Now()) && (cell.State == api.StateEjected || cell.State == api.StateQuarantined)
	}
	return false
}

// CountTrials adds up the evidence on an origin.
func (n *Node) CountTrials(origin string) (sum int) {
	for cell := range n.Engine.Cells(origin, "") {
		sum += cell.Trials
	}
	return sum
}

// CountRequests is the requests of all pools.
func (n *Node) CountRequests() (requests uint64) {
	for _, pool := range n.Engine.ReportUsage(usage.ByPool, usage.Filter{}) {
		requests += pool.Requests
	}
	return requests
}

// CountLogLines counts the log lines that have the snippet in their message.
func (n *Node) CountLogLines(snippet string) int { return n.Logs.FilterMessageSnippet(snippet).Len() }

// GeneratePairs is a matrix as varied as a real one, which compresses no better.
func GeneratePairs(exits, origins int) engine.Records {
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now()
	ago := func() time.Time { return now.Add(-time.Duration(random.Int64N(int64(time.Hour)))) }
	ids := make([]exit.ID, exits)
	for i := range ids {
		ids[i] = NewExit(i).ID()
	}
	r := engine.Records{Pairs: make([]engine.PairRecord, 0, exits*origins)}
	for o := range origins {
		origin := fmt.Sprintf("www.site-%d.example", o)
		r.Origins = append(r.Origins, engine.OriginRecord{Origin: origin, LastUsed: now, LastGood: now})
		for _, i := range random.Perm(exits) {
			trials := 2 + random.Uint32N(500)
			p := engine.PairRecord{Origin: origin, Exit: ids[i], Score: 1, Trials: trials, Good: trials, Seen: true, LastGood: ago()}
			if random.IntN(3) == 0 {
				p.Score, p.Good, p.Kind, p.Status, p.LastBad = random.Float32(), random.Uint32N(trials), outcome.Responded, 403, ago()
				p.Decided, p.Until = p.LastBad, p.LastBad.Add(5*time.Minute)
			}
			r.Pairs = append(r.Pairs, p)
		}
	}
	return r
}
