// Package blockprobe decides when to probe for a block that TLS hides, and what the probes prove.
//
// Response sizes only raise a suspicion. An Investigation then fetches one path through the suspect
// exit and through control exits; a refusal on the first and a normal response on another confirm
// the block. After one confirmed block, the origin's other exits are screened before they get a tunnel.
//
// The package does no I/O and reads no clock. Only Budget is safe for concurrent use.
package blockprobe

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
)

var params = struct {
	// Each probe takes a token from its origin's bucket. Requests refill it up to maxTokens, and a confirmed block adds blockReward.
	initialTokens, maxTokens, tokensPerRequest, blockReward float64
	// reservedTokens are kept from screening and weak suspicions. Controls and abrupt changes may borrow maxDebt.
	reservedTokens, maxDebt float64
	// All origins together get one investigation in globalCost requests, in bursts of globalBurst.
	globalBurst, globalCost int64

	// minStreak similar responses raise a suspicion, and abruptStreak of a new size an urgent one.
	minStreak, abruptStreak int
	// A tunnel is weakly suspect if windowRequests requests average under smallResponse bytes.
	windowRequests int
	smallResponse  int64
	// A size that was probed without a finding is ignored for this many requests for each probe, and four times as many after each repeat.
	sizeBackoff, weakBackoff int64

	// The most control probes after a refusal that has exactly the size of the client's responses, after any other, and after a response that only may be one.
	controlsIfMatched, controlsIfRefused, controlsIfAmbiguous int
	// controlTTL is how long a normal response serves as the control for later probes.
	controlTTL time.Duration
	// These bound an origin's memory.
	maxPairs, maxSizes, maxFirstResponses, maxRecentExits int
}{
	initialTokens: 4, maxTokens: 8, tokensPerRequest: 1.0 / 400, blockReward: 16, reservedTokens: 2, maxDebt: 3,
	globalBurst: 64, globalCost: 200,
	minStreak: 3, abruptStreak: 5, windowRequests: 8, smallResponse: 8 << 10, sizeBackoff: 400, weakBackoff: 32,
	controlsIfMatched: 24, controlsIfRefused: 6, controlsIfAmbiguous: 3, controlTTL: 10 * time.Second,
	maxPairs: 16384, maxSizes: 16, maxFirstResponses: 32, maxRecentExits: 64,
}

// Budget limits the investigations of all origins, so that a broad crawl is not probed once for each. The zero value is full.
type Budget struct {
	// debt is the number of requests after which the budget is full again.
	debt atomic.Int64
}

// trySpend reports whether the budget had room for one investigation.
func (b *Budget) trySpend() bool {
	if b.debt.Add(params.globalCost) <= params.globalBurst*params.globalCost {
		return true
	}
	b.debt.Add(-params.globalCost)
	return false
}

// repayDebt writes nothing while the budget is full, so that origins do not contend for it.
func (b *Budget) repayDebt(requests int64) {
	if debt := b.debt.Load(); debt > 0 {
		b.debt.Add(-min(requests, debt))
	}
}

// Origin is the probe state of one host and port.
type Origin struct {
	// Cooldown is the least time between two probes of a pair, unless its responses change abruptly.
	Cooldown time.Duration

	budget   *Budget
	tokens   float64
	requests int64
	pairs    map[exit.ID]pairState
	sweptAt  time.Time
	// recentExits are those probed last, and firstResponses the latest tunnels' first; both oldest first.
	recentExits    []exit.ID
	firstResponses []Sample
	backoffs       []*backoff
	// blockSizes are the client's response sizes on confirmed blocks, and refusal is the probe's response on the last.
	blockSizes []int64
	refusal    *Result
	// unresolved is the last investigation that ran out of controls, and ended when.
	unresolved   *Investigation
	unresolvedAt time.Time
	// control is the last normal response to a probe.
	control     Result
	controlTime time.Time
}

// NewOrigin returns the state of an origin that has never been probed.
func NewOrigin(budget *Budget) *Origin { return &Origin{budget: budget, tokens: params.initialTokens} }

// HasConfirmedBlock reports whether probes have ever confirmed a block on the origin.
func (o *Origin) HasConfirmedBlock() bool { return o.refusal != nil }

type pairStatus uint8

const (
	inconclusive pairStatus = iota
	probing
	passed
	confirmed
)

type pairState struct {
	status   pairStatus
	probedAt time.Time
}

// A backoff suspends suspicion of one response size until the origin's request count reaches until.
type backoff struct {
	// key is a size in bytes, or for a weak suspicion the negated bit length of a mean size.
	key, until int64
	repeats    int
}

func (o *Origin) addRequests(count int) {
	o.requests += int64(count)
	o.tokens = max(o.tokens, min(o.tokens+float64(count)*params.tokensPerRequest, params.maxTokens))
	o.budget.repayDebt(int64(count))
}

func (o *Origin) isCoolingDown(id exit.ID, now time.Time) bool {
	pair, found := o.pairs[id]
	return found && (pair.status == probing || now.Sub(pair.probedAt) < o.Cooldown)
}

// reservePair reports whether the pair table has room for id, which it makes at most once in a cooldown.
func (o *Origin) reservePair(id exit.ID, now time.Time) bool {
	if len(o.pairs) >= params.maxPairs && now.Sub(o.sweptAt) >= o.Cooldown {
		o.sweptAt = now
		maps.DeleteFunc(o.pairs, func(id exit.ID, _ pairState) bool { return !o.isCoolingDown(id, now) })
	}
	_, found := o.pairs[id]
	return found || len(o.pairs) < params.maxPairs
}

func (o *Origin) setPair(id exit.ID, status pairStatus, now time.Time) {
	if o.pairs == nil {
		o.pairs = map[exit.ID]pairState{}
	}
	o.pairs[id] = pairState{status, now}
	if !slices.Contains(o.recentExits, id) {
		o.recentExits = appendBounded(o.recentExits, id, params.maxRecentExits)
	}
}

// IsBlocked reports whether a probe has confirmed a block of the exit within the cooldown.
func (o *Origin) IsBlocked(id exit.ID, now time.Time) bool {
	return o.pairs[id].status == confirmed && o.isCoolingDown(id, now)
}

// ScreenExit returns the investigation to run before the exit gets a tunnel, or nil. The exit must keep its address.
func (o *Origin) ScreenExit(id exit.ID, now time.Time) *Investigation {
	status := o.pairs[id].status
	if o.refusal == nil || status == passed || o.isCoolingDown(id, now) {
		return nil
	}
	if status != confirmed && o.tokens < params.reservedTokens+1 || !o.reservePair(id, now) {
		return nil
	}
	return o.newInvestigation(Sample{Exit: id}, nil, now)
}

// appendBounded drops the oldest elements so that the result has at most limit.
func appendBounded[T any](list []T, element T, limit int) []T {
	return append(slices.Delete(list, 0, max(0, len(list)+1-limit)), element)
}
