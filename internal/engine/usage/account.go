package usage

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/policy"
)

const (
	// graceShare of a budget is allowed on top of it, for transfers that have begun. unsavedShare is the most that all nodes together
	// have not saved, which a crash can lose or another node can miss. Their sum is below the 2% by which a budget may be exceeded.
	graceShare, unsavedShare = 0.005, 0.005
	// syncTimeout bounds the wait for a store, whose faults must not stop traffic.
	syncTimeout = time.Second
	// sizeDecay averages the size over about 256 requests, as they end in bursts.
	sizeDecay = 1 - 1.0/256
	// More refusals than tarpitBurst at once, and then tarpitRate a second, come from clients in a retry loop.
	tarpitBurst, tarpitRate, tarpitDelay = 100, 20, 500 * time.Millisecond
)

// Limits are a user's rate and budgets. The zero value is unlimited.
type Limits struct {
	Rate    policy.Rate
	Budgets Budgets
}

// Store persists users' spending and shares it between nodes.
type Store interface {
	// Charge adds bytes, which may be 0, to each of a user's budgets, and returns their state.
	Charge(user string, budgets Budgets, bytes uint64) []api.Budget
	// Sync saves what has been charged, and reads what other nodes have saved.
	Sync(context.Context)
	Nodes() int
}

// Refusal is the error for a user who is past a limit. Reason is a sentence for the client.
type Refusal struct {
	Reason     string
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return r.Reason }

// Accounts holds the accounts of all users. It outlives reloads, so the limits come with each call.
type Accounts struct {
	Store  Store
	byUser sync.Map
}

// Account returns a user's account. Accounts are never dropped, so user must be in the config, or "" for no login.
func (all *Accounts) Account(user string) *Account {
	account, exists := all.byUser.Load(user)
	if !exists {
		account, _ = all.byUser.LoadOrStore(user, &Account{
			user: user, store: all.Store, tarpit: rate.NewLimiter(tarpitRate, tarpitBurst),
			limiters: map[policy.Rate]*rate.Limiter{}, requestEnded: make(chan struct{}),
		})
	}
	return account.(*Account)
}

// Account enforces one user's limits. It is safe for concurrent use, and waits
// outside the engine, so that a user past a limit occupies none of its queues.
type Account struct {
	// RefusalCount counts the requests that this node has refused since it started.
	RefusalCount atomic.Uint64

	user   string
	store  Store
	tarpit *rate.Limiter

	// spendMutex guards unsavedBytes. It is held during a sync, which therefore blocks all of the user's transfers.
	spendMutex   sync.Mutex
	unsavedBytes uint64

	mu sync.Mutex
	// limiters has one limiter for each rate: handlers may give the user different ones.
	limiters map[policy.Rate]*rate.Limiter
	// requestEnded is closed and replaced when one of the requests in flight ends.
	inFlight     int
	requestEnded chan struct{}
	// recentBytes and recentRequests decay as requests end.
	recentBytes, recentRequests float64
}

// AdmitRequest waits until the user's rate allows a request, for maxWait at most. Its error is a *Refusal or the context's.
func (a *Account) AdmitRequest(ctx context.Context, limits Limits, maxWait time.Duration) error {
	if err := a.refuseIfExhausted(ctx, limits.Budgets); err != nil || limits.Rate == 0 {
		return err
	}
	switch wait := a.reserveToken(limits.Rate, maxWait); {
	case wait > maxWait:
		return a.refuseRequest(ctx, &Refusal{fmt.Sprintf("The user %q asks for more than their rate of %s.", a.user, limits.Rate), wait - maxWait})
	case wait == 0:
		return nil
	default:
		if err := sleepContext(ctx, wait); err != nil {
			return err
		}
	}
	return a.refuseIfExhausted(ctx, limits.Budgets)
}

// reserveToken returns the delay until the next token, and reserves it if that is within maxWait. Nodes get equal parts of userRate.
func (a *Account) reserveToken(userRate policy.Rate, maxWait time.Duration) time.Duration {
	nodeRate := rate.Limit(userRate) / rate.Limit(a.store.Nodes())
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.limiters[userRate] == nil {
		a.limiters[userRate] = rate.NewLimiter(nodeRate, 1)
	}
	now := time.Now()
	a.limiters[userRate].SetLimitAt(now, nodeRate)
	reservation := a.limiters[userRate].ReserveN(now, 1)
	if reservation.DelayFrom(now) > maxWait {
		reservation.CancelAt(now)
	}
	return reservation.DelayFrom(now)
}

func (a *Account) refuseIfExhausted(ctx context.Context, budgets Budgets) error {
	if refusal := a.checkBudgets(budgets, 0); refusal != nil {
		return a.refuseRequest(ctx, refusal)
	}
	return nil
}

func (a *Account) refuseRequest(ctx context.Context, refusal *Refusal) error {
	a.RefusalCount.Add(1)
	a.DelayRefusal(ctx)
	return refusal
}

// DelayRefusal sleeps if the user's refusals, for any reason, exceed tarpitRate.
// Clients that retry at once would otherwise take the CPU that other users need.
func (a *Account) DelayRefusal(ctx context.Context) {
	if !a.tarpit.Allow() {
		_ = sleepContext(ctx, tarpitDelay) // The request is refused in either case.
	}
}

func sleepContext(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ReadBudgets returns the state of each of the user's budgets.
func (a *Account) ReadBudgets(budgets Budgets) []api.Budget {
	if budgets == (Budgets{}) {
		return nil
	}
	return a.store.Charge(a.user, budgets, 0)
}

// checkBudgets refuses if a budget is exceeded by at least the share grace, and names the one that renews last.
func (a *Account) checkBudgets(budgets Budgets, grace float64) *Refusal {
	exceeded := api.FindBindingBudget(slices.DeleteFunc(a.ReadBudgets(budgets), func(b api.Budget) bool {
		return b.Used < b.Bytes+uint64(grace*float64(b.Bytes))
	}))
	if exceeded == nil {
		return nil
	}
	return &Refusal{fmt.Sprintf("The user %q has spent their budget of %s.", a.user, exceeded), time.Until(exceeded.Renews)}
}

// SpendBytes charges bytes that are about to be forwarded. If it returns an error, a *Refusal, they must not be.
func (a *Account) SpendBytes(budgets Budgets, bytes int) error {
	if budgets == (Budgets{}) || bytes == 0 {
		return nil
	}
	a.spendMutex.Lock()
	defer a.spendMutex.Unlock()
	if refusal := a.checkBudgets(budgets, graceShare); refusal != nil {
		return refusal
	}
	views := a.store.Charge(a.user, budgets, uint64(bytes))
	a.mu.Lock()
	a.recentBytes += float64(bytes)
	a.mu.Unlock()

	a.unsavedBytes += uint64(bytes)
	unsavedOnAllNodes := float64(a.unsavedBytes) * float64(a.store.Nodes())
	if slices.ContainsFunc(views, func(b api.Budget) bool { return unsavedOnAllNodes >= unsavedShare*float64(b.Bytes) }) {
		ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
		defer cancel()
		a.store.Sync(ctx)
		a.unsavedBytes = 0
	}
	return nil
}

// ReserveBudget waits, for maxWait at most, until the rest of each budget covers one more request beside those in flight.
// The last requests are therefore sequential, and none is fetched only to be cut off. Call done when the request has ended.
func (a *Account) ReserveBudget(ctx context.Context, budgets Budgets, maxWait time.Duration) (done func(), err error) {
	if budgets == (Budgets{}) {
		return func() {}, nil
	}
	for timeout, timedOut := time.After(maxWait), false; ; {
		if err := a.refuseIfExhausted(ctx, budgets); err != nil {
			return nil, err
		}
		requestEnded := a.startRequest(budgets, timedOut)
		if requestEnded == nil {
			return a.endRequest, nil
		}
		select {
		case <-requestEnded:
		case <-timeout:
			timedOut = true
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// startRequest counts a request as in flight, or else returns a channel that is closed when another ends.
func (a *Account) startRequest(budgets Budgets, force bool) <-chan struct{} {
	views, nodes := a.ReadBudgets(budgets), a.store.Nodes()
	a.mu.Lock()
	defer a.mu.Unlock()
	// Requests in flight count as half done.
	meanSize := a.recentBytes / max(a.recentRequests+float64(a.inFlight)/2, 1)
	needed := float64((a.inFlight+1)*nodes) * meanSize
	if a.inFlight > 0 && !force && slices.ContainsFunc(views, func(b api.Budget) bool { return float64(b.Used)+needed > float64(b.Bytes) }) {
		return a.requestEnded
	}
	a.inFlight++
	return nil
}

func (a *Account) endRequest() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inFlight--
	a.recentBytes, a.recentRequests = sizeDecay*a.recentBytes, sizeDecay*a.recentRequests+1
	close(a.requestEnded)
	a.requestEnded = make(chan struct{})
}
