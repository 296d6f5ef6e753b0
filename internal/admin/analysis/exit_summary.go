package analysis

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// Wasted is a pair that works, on an exit that another origin blocks. A rotator
// with one score for each exit would have taken it out of use.
type Wasted struct {
	Exit   exit.ID `json:"exit"`
	Origin string  `json:"origin"`
	Score  float64 `json:"score"`
	Trials int     `json:"trials"`
	// BlockedOn counts the origins that block the exit; BlockedBy is the first by name.
	BlockedOn int    `json:"blocked_on"`
	BlockedBy string `json:"blocked_by"`
}

// FailingExit is an exit that fails everywhere.
type FailingExit struct {
	Exit     exit.ID  `json:"exit"`
	Pools    []string `json:"pools"`
	Reason   string   `json:"reason"`
	Disabled bool     `json:"disabled"`
}

// exitSummary is the state of an exit on the origins where some exit works. An origin
// that blocks them all says nothing about any one.
type exitSummary struct {
	workingCount, blockedCount int
	blockedBy                  string
}

// ExitSummaries holds the summary of each exit that has one.
type ExitSummaries map[exit.ID]*exitSummary

// SummarizeExits scans the whole matrix.
func SummarizeExits(ctx context.Context, e *engine.Engine) ExitSummaries {
	all := ExitSummaries{}
	for origin := range ListOrigins(ctx, e, "") {
		for cell := range e.Cells(origin.Name, "") {
			all.addCell(&origin, &cell)
		}
	}
	return all
}

func (all ExitSummaries) addCell(origin *api.Origin, cell *api.Cell) {
	if all == nil || origin.Healthy == 0 {
		return
	}
	s := all[cell.Exit]
	if s == nil {
		s = &exitSummary{}
		all[cell.Exit] = s
	}
	if cell.IsBlocked {
		s.blockedCount++
		s.blockedBy = min(origin.Name, cmp.Or(s.blockedBy, origin.Name))
	}
	// One failure after successes is no reason to give up on an exit.
	if cell.Good > 0 && cell.State != api.StateQuarantined {
		s.workingCount++
	}
}

// FindWasted returns the row for a healthy pair if another origin blocks its exit, and otherwise nil.
func (all ExitSummaries) FindWasted(healthy *api.Cell) []Wasted {
	if s := all[healthy.Exit]; s != nil && s.blockedCount > 0 {
		return []Wasted{{healthy.Exit, healthy.Origin, healthy.Score, healthy.Trials, s.blockedCount, s.blockedBy}}
	}
	return nil
}

// ListFailingExits lists, by id, the exits that fail everywhere while others work. It
// omits gateways' identities, which no list holds. Disabling an exit changes nothing here.
func (all ExitSummaries) ListFailingExits(e *engine.Engine) []FailingExit {
	failing := []FailingExit{}
	if len(all) == 0 || e.Status().NetworkDown {
		return failing
	}
	for view := range e.Exits() {
		if view.FailureDomains[exit.ByGateway] != "" {
			continue
		}
		if reason := all[view.ID].describeFailure(&view); reason != "" {
			failing = append(failing, FailingExit{view.ID, view.Pools, reason, view.State == api.ExitDisabled})
		}
	}
	slices.SortFunc(failing, func(a, b FailingExit) int { return cmp.Compare(a.Exit, b.Exit) })
	return failing
}

// describeFailure says why an exit with this summary, which may be nil, fails everywhere, or returns "".
func (s *exitSummary) describeFailure(x *api.Exit) string {
	// One origin may block a good exit.
	const minOrigins = 2
	switch {
	case s != nil && s.workingCount > 0:
	case s != nil && s.blockedCount >= minOrigins:
		return fmt.Sprintf("blocked on all %d origins tried", s.blockedCount)
	case x.Fault != "" && x.Good == 0:
		return "has never worked: " + x.Fault
	}
	return ""
}
