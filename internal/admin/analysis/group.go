package analysis

import (
	"cmp"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

// PairStates runs from the best to the worst, after the pairs with no evidence.
var PairStates = []api.PairState{api.StateUntried, api.StateHealthy, api.StatePaused, api.StateHalfOpen, api.StateEjected, api.StateQuarantined}

// StateCounts counts pairs by their state.
type StateCounts struct {
	Untried     int `json:"untried,omitempty"`
	Healthy     int `json:"proven,omitempty"`
	Throttled   int `json:"paced,omitempty"`
	HalfOpen    int `json:"doubtful,omitempty"`
	Ejected     int `json:"resting,omitempty"`
	Quarantined int `json:"burned,omitempty"`
}

// getCounter relies on the order of PairStates.
func (s *StateCounts) getCounter(state api.PairState) *int {
	return [...]*int{&s.Untried, &s.Healthy, &s.Throttled, &s.HalfOpen, &s.Ejected, &s.Quarantined}[max(0, slices.Index(PairStates, state))]
}

// HasAny reports whether a pair is in one of the states. With none given it always is.
func (s *StateCounts) HasAny(states []api.PairState) bool {
	return len(states) == 0 || slices.ContainsFunc(states, func(state api.PairState) bool { return *s.getCounter(state) > 0 })
}

// findMostCommon is the state of most pairs that have evidence; in a tie, the worse.
// The three ways of failing count together against the two of working.
func (s *StateCounts) findMostCommon() api.PairState {
	candidates := []api.PairState{api.StateHealthy, api.StatePaused}
	if s.HalfOpen+s.Ejected+s.Quarantined >= max(s.Healthy, s.Throttled) {
		candidates = []api.PairState{api.StateHalfOpen, api.StateEjected, api.StateQuarantined}
	}
	state, maxCount := api.StateUntried, 1
	for _, candidate := range candidates {
		if n := *s.getCounter(candidate); n >= maxCount {
			state, maxCount = candidate, n
		}
	}
	return state
}

// Summary describes some pairs as if they were one.
type Summary struct {
	// Score is the mean over the pairs with trials, or a gateway's stored score.
	Score      float64       `json:"score"`
	Trials     int           `json:"trials"`
	State      api.PairState `json:"state"`
	TunnelOnly bool          `json:"tunnel_only"`
	Pairs      int           `json:"pairs"`
	States     StateCounts   `json:"states"`
	// Tried omits the exits that only share their range's isolation. Blocked is a part of it.
	Tried   int `json:"tried"`
	Blocked int `json:"blocked"`
}

// group accumulates a Summary.
type group struct {
	Summary
	scoredCount, tunnelOnlyCount int
	scoreSum                     float64
	// firstBlocked is the least id among the blocked pairs.
	firstBlocked exit.ID
	// record is the origin's own record of the class, if it has one.
	record api.Domain
}

type groups map[string]*group

func (gs groups) getOrCreate(name string) *group {
	g := gs[name]
	if g == nil {
		g = &group{}
		gs[name] = g
	}
	return g
}

// attachRecords gives each group what an origin knows of its class beyond the pairs: the record of a gateway, whose
// identities come and go, or a range's isolation. shouldCreate, if not nil, selects the classes that get a group for that alone.
func (gs groups) attachRecords(e *engine.Engine, origin string, kind exit.DomainKind, shouldCreate func(name string) bool) {
	if kind != exit.ByGateway && kind != exit.ByRange {
		return
	}
	view, _ := e.Origin(origin) // One that has just been evicted has no records.
	for _, record := range view.FailureDomains {
		isRelevant := record.Kind == kind && (kind == exit.ByGateway && record.Trials > 0 || !record.Isolated.IsZero())
		if isRelevant && (gs[record.Name] != nil || shouldCreate != nil && shouldCreate(record.Name)) {
			gs.getOrCreate(record.Name).record = record
		}
	}
}

func (g *group) addCell(c *api.Cell) {
	g.Pairs++
	*g.States.getCounter(c.State)++
	if !c.IsTried {
		return
	}
	g.Tried++
	g.Trials += c.Trials
	if c.Trials > 0 {
		g.scoredCount++
		g.scoreSum += c.Score
	}
	if c.TunnelOnly && c.State == api.StateHealthy {
		g.tunnelOnlyCount++
	}
	if c.IsBlocked {
		g.Blocked++
		g.firstBlocked = min(c.Exit, cmp.Or(g.firstBlocked, c.Exit))
	}
}

var minHealthyScore = policy.Default().MinScore

func (g *group) buildSummary() Summary {
	s := g.Summary
	s.Score, s.State = ComputeRatio(g.scoreSum, float64(g.scoredCount)), s.States.findMostCommon()
	s.TunnelOnly = g.tunnelOnlyCount > 0 && g.tunnelOnlyCount == s.States.Healthy
	if g.record.Kind == exit.ByGateway && g.record.Trials > 0 {
		// Quarantined identities are replaced, so those that remain overstate a gateway's health.
		s.Score, s.Trials = roundRatio(g.record.Score), max(s.Trials, g.record.Trials)
		if s.State == api.StateUntried || s.State == api.StateHealthy {
			s.State = api.StateHealthy
			if s.Score < minHealthyScore {
				s.State = api.StateHalfOpen
			}
		}
	}
	if !g.record.Isolated.IsZero() && s.State != api.StateQuarantined {
		s.State = api.StateEjected
	}
	return s
}
