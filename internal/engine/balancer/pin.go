package balancer

import (
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/policy"
)

// Placement holds the constraints on a session's next exit.
type Placement struct {
	// Previous is the exit that the session has left, or nil. Blocked is set if it left for
	// soft blocks, and Lost if the exit failed while its address is as good as before.
	Previous      *registry.Exit
	Blocked, Lost bool
	// NeedsHealthy is set if only an exit that is known to work will do, shared or not.
	NeedsHealthy bool
	// Own has the exit of each of the session's other pins.
	Own     []*registry.Exit
	Country string
}

// The costs of an exit for a pin. Each other pin at its address costs 1, and each large cost outweighs all smaller ones.
const (
	costUntried = 0.2
	// A healthy pair costs 1 for each hour since its last success, up to costStale.
	costStale = 0.4
	// Under affinity timer a healthy pair costs nearly a pin, and a little more if it was just used.
	costHadTurn, costJustUsed = 0.9, 0.09
	costOtherASN              = 2
	costUntriedAfterBlock     = 100
	costShared                = 200
	costUnlikely              = 400
	costPendingFailure        = 410
	costOtherCountry          = 1000
	costHalfOpen              = 10_000
	costEjected               = 20_000
	costDown                  = 40_000
)

// A pinSearch finds the exit that costs a session least. A choice's score is its negated cost.
type pinSearch struct {
	search
	Placement
	best Choice
	// The session should stay in the country and the ASN of its previous exit, where those are known.
	previousCountry string
	previousASN     uint32
}

// PickPin chooses a session's next exit.
func (o *Origin) PickPin(q *Query, placement Placement, now instant) Choice {
	s := pinSearch{search: search{Query: *q, origin: o, now: now}, Placement: placement}
	if s.Previous != nil {
		s.previousCountry, s.previousASN = s.Previous.Country, s.Previous.ASN
	}
	// Origins do not notice a move to another exit with the same address.
	for i := 0; s.Previous != nil && s.Lost && i < len(q.Sets); i++ {
		for _, x := range s.Previous.ExitsWithSameAddress() {
			if x != s.Previous && x.IsUsable() && s.isAllowed(q.Sets[i], x) {
				return Choice{Exit: x, Set: q.Sets[i], Reason: api.PickSameAddress}
			}
		}
	}
	for _, set := range q.Sets {
		if s.sampleExits(set); s.best.Set != nil && -s.best.score < costHalfOpen {
			break
		}
	}
	s.best.Reason = api.PickNewPin
	return s.best
}

func (s *pinSearch) isAllowed(set *CandidateSet, x *registry.Exit) bool {
	return !x.IsEphemeral() && !x.IsExcluded() && set.Subset.Matches(x) && (!s.Policy.ExclusivePins || x.CountForeignPins(s.Own) == 0)
}

// considerExit reports whether x is usable, unshared and not known to be blocked.
func (s *pinSearch) considerExit(set *CandidateSet, x *registry.Exit) bool {
	if !s.isAllowed(set, x) {
		return false
	}
	cost := s.pairCost(x) + s.sharingCost(x)
	distance := costOtherCountry*toCount(s.previousCountry != "" && x.Country != s.previousCountry) + costOtherASN*toCount(s.previousASN != 0 && x.ASN != s.previousASN)
	s.best.keepBetter(Choice{Exit: x, Set: set, score: -cost - float64(distance)}, 0)
	return cost < costShared
}

// sampleExits compares some healthy pairs of a set, some exits of any kind, and its gateways.
func (s *pinSearch) sampleExits(set *CandidateSet) {
	const sampleSize, maxSteps, gatewayJitter = 12, 768, 0.1
	pool, next := set.Subset.Pool, set.Subset.Cursor
	for _, x := range s.Own {
		s.considerExit(set, x)
	}
	for p := range set.scanRotation {
		s.considerExit(set, p.Exit)
	}
	for _, q := range set.rotation {
		set.rotateQueue(q, min(sampleSize, q.Len()))
	}
	lists := [][]*registry.Exit{set.Subset.Exits}
	if pool.HasManyDeadExits(s.now) {
		lists = append(lists, set.Subset.Reached)
	}
	if s.previousCountry != "" && s.Country == "" {
		lists = append(lists, pool.Subset(s.previousCountry, s.now).Exits)
	}
	for _, exits := range lists {
		// Under exclusive_pins a miss is a rejection, so the scan has no bound until it finds an exit.
		for step, goodCount := 0, 0; step < len(exits) && goodCount < sampleSize && (step < maxSteps || s.Policy.ExclusivePins && s.best.Set == nil); step++ {
			goodCount += toCount(s.considerExit(set, exits[next%len(exits)]))
			next++
		}
	}
	set.advanceSubset(next)
	for _, g := range pool.Gateways {
		if g.ServesCountry(s.Country) && g.KeepsAddress() {
			cost := s.untriedCost(s.origin.estimateDomain(g.DomainKey, s.Policy.Prior)) + gatewayJitter*set.randomFloat()
			penalty := costDown*toCount(g.IsFailing()) + costOtherCountry*toCount(!g.ServesCountry(s.previousCountry))
			s.best.keepBetter(Choice{Gateway: g, Set: set, score: -cost - float64(penalty)}, 0)
		}
	}
}

func (s *pinSearch) sharingCost(x *registry.Exit) float64 {
	switch otherPins := float64(x.CountForeignPins(s.Own)); {
	case otherPins > 0 && s.NeedsHealthy:
		return otherPins
	case otherPins > 0:
		return costShared + otherPins
	case s.Policy.ExclusivePins && x.PinCount > 0:
		return -1 // The session already has this address, which leaves one more for others.
	}
	return float64(x.PinCount)
}

func (s *pinSearch) pairCost(x *registry.Exit) float64 {
	p := s.origin.pairs[x]
	untried := p == nil || p.IsUntried()
	switch {
	case !x.IsUsable():
		return costDown + float64(x.CheckFailures)
	case x.SharesAddress(s.Previous), p != nil && p.IsEjected(s.now), untried && s.origin.IsolatedUntil(x, s.now) != 0:
		return costEjected
	case untried:
		return s.untriedCost(s.origin.estimateUntried(x) * x.EstimateReachability(s.now))
	case !p.IsHealthy() || p.hasLowScore():
		return costHalfOpen
	case p.LastSuccess <= p.LastFailure:
		return costPendingFailure
	case s.Policy.Affinity == policy.ByTimer:
		return costHadTurn + costJustUsed/(1+s.now.Sub(p.LastPick).Seconds())
	}
	return min(s.now.Sub(p.LastSuccess).Hours(), costStale)
}

// untriedCost grows fast as the success probability falls.
func (s *pinSearch) untriedCost(probability float64) float64 {
	penalty := costUntriedAfterBlock*toCount(s.Blocked) + costUnlikely*toCount(probability < 0.5)
	return costUntried + 2*(1-probability)/max(probability*probability, 0.05) + float64(penalty)
}
