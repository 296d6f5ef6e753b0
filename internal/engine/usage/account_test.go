package usage

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/api"
)

// fakeStore is a Store that learns of other nodes only when it syncs, and loses the rest in a crash.
type fakeStore struct {
	saved *atomic.Uint64
	nodes int

	mu             sync.Mutex
	known, unsaved uint64
}

func (n *fakeStore) Charge(_ string, _ Budgets, bytes uint64) []api.Budget {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.unsaved += bytes
	used, renews := n.known+n.unsaved, time.Now().Add(time.Hour)
	return []api.Budget{{Bytes: budget.Day, Used: used, Renews: renews}, {Bytes: budget.Month, Used: used, Renews: renews}}
}

func (n *fakeStore) Sync(context.Context) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.known, n.unsaved = n.saved.Add(n.unsaved), 0
}

func (n *fakeStore) Nodes() int { return n.nodes }

func startNode(saved *atomic.Uint64, nodes int) *Account {
	return (&Accounts{Store: &fakeStore{saved: saved, nodes: nodes, known: saved.Load()}}).Account("ann")
}

var budget = Budgets{Day: 50e6, Month: 10e9}

// fetchUntilRefused has 64 clients on each node fetch pages until they are refused, or ctx ends.
func fetchUntilRefused(ctx context.Context, pageBytes int, nodes ...*Account) (passed int64, cut int) {
	const chunk = 20_000
	var bytes, cuts atomic.Int64
	var clients sync.WaitGroup
	for i := range 64 * len(nodes) {
		a := nodes[i%len(nodes)]
		clients.Go(func() {
			for ctx.Err() == nil {
				done, err := a.ReserveBudget(ctx, budget, time.Minute)
				if err != nil {
					return
				}
				for range pageBytes / chunk {
					time.Sleep(time.Duration(100+i) * 10 * time.Microsecond)
					if a.SpendBytes(budget, chunk) != nil {
						cuts.Add(1)
						break
					}
					bytes.Add(chunk)
				}
				done()
			}
		})
	}
	clients.Wait()
	return bytes.Load(), int(cuts.Load())
}

func expectWithinBudget(t *testing.T, passed int64) {
	t.Helper()
	if off := float64(passed)/float64(budget.Day) - 1; math.Abs(off) > 0.02 {
		t.Errorf("%d bytes passed, %+.1f%% from the budget", passed, 100*off)
	}
}

func TestTheLastPagesOfABudgetArriveWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := new(atomic.Uint64)
		passed, cut := fetchUntilRefused(t.Context(), 100_000, startNode(saved, 2), startNode(saved, 2))
		expectWithinBudget(t, passed)
		if cut > 0 {
			t.Errorf("%d pages were cut", cut)
		}
	})
}

func TestEndlessDownloadsOnManyNodesAreCutAtTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := new(atomic.Uint64)
		passed, _ := fetchUntilRefused(t.Context(), 1e9, startNode(saved, 3), startNode(saved, 3), startNode(saved, 3))
		expectWithinBudget(t, passed)
	})
}

func TestCrashLosesLittleSpending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := new(atomic.Uint64)
		ctx, crash := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer crash()
		before, _ := fetchUntilRefused(ctx, 100_000, startNode(saved, 1))
		after, _ := fetchUntilRefused(t.Context(), 100_000, startNode(saved, 1))
		if before == 0 || after == 0 {
			t.Fatalf("%d bytes before the crash, %d after", before, after)
		}
		expectWithinBudget(t, before+after)
	})
}

func TestExcessRequestsAreServedAtTheRateOrRefusedWithDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved := new(atomic.Uint64)
		nodes := []*Account{startNode(saved, 2), startNode(saved, 2)}
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		var served atomic.Int64
		var clients sync.WaitGroup
		for i := range 200 {
			clients.Go(func() {
				for ctx.Err() == nil {
					err := nodes[i%2].AdmitRequest(ctx, Limits{Rate: 20}, 2*time.Second)
					if refusal, refused := errors.AsType[*Refusal](err); refused && refusal.RetryAfter <= 0 {
						t.Errorf("%v, without RetryAfter", err)
					} else if err == nil {
						served.Add(1)
					}
				}
			})
		}
		clients.Wait()
		if n := served.Load(); n < 1195 || n > 1205 {
			t.Errorf("%d were served in a minute at 20/s", n)
		}
		if n := nodes[0].RefusalCount.Load(); n == 0 || n > 60*250 {
			t.Errorf("100 clients were refused %d times in a minute", n)
		}
	})
}
