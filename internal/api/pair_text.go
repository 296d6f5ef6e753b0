package api

import (
	"fmt"
	"math"
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// StateReason is the rule that gives a pair its state.
type StateReason uint8

// The reasons. ByDefault is that of a healthy or an untried pair.
const (
	ByDefault StateReason = iota
	ByRateLimit
	ByFailure
	ByRelease
	ByLowScore
	ByIsolation
)

// IsBlock reports whether the state is due to a failure that no rate limit explains.
func (r StateReason) IsBlock() bool { return r != ByDefault && r != ByRateLimit }

// Describe returns the Reason of a Cell with the given last failure and score.
func (r StateReason) Describe(failure string, score float64, pol *policy.Policy) string {
	if r == ByLowScore && pol.MinScore < 1 {
		successCount := max(1, math.Ceil(math.Log((1-pol.MinScore)/(1-score))/math.Log(1-pol.Alpha)))
		return fmt.Sprintf("its score is below min_score; it returns after %.0f good trials in a row", successCount)
	}
	return [...]string{
		ByRateLimit: "status 429",
		ByFailure:   failure,
		ByRelease:   failure + "; released, so its next trial decides",
		ByLowScore:  "its score is below min_score",
		ByIsolation: "its range is isolated",
	}[r]
}

// Basis is the evidence that an exit's estimate on an origin comes from.
type Basis struct {
	IsTried    bool
	TrialCount int
	// GroupName narrows UsesOtherOrigins to one WAF group. HasExitRecord is whether those origins have tried the exit.
	UsesOtherOrigins, HasExitRecord, HasPoolRecord bool
	GroupName                                      string
}

func (b Basis) String() string {
	scope := "other origins"
	if b.GroupName != "" {
		scope += " behind " + b.GroupName
	}
	switch {
	case b.IsTried:
		return fmt.Sprintf("its %d trials, and how the other pairs of this origin fare", b.TrialCount)
	case b.HasExitRecord:
		return "its record on " + scope
	case b.UsesOtherOrigins:
		return "how exits with no record fare on " + scope
	case b.HasPoolRecord:
		return "how untried exits of its pool and its classes have fared on this origin"
	}
	return "the setting prior, as nothing is known"
}

// DescribeIsolation returns the reason of a RangeIsolated event.
func DescribeIsolation(name string, blockedCount, triedCount int) string {
	return fmt.Sprintf("%s is isolated: %d of its %d exits tried were blocked", name, blockedCount, triedCount)
}

// DescribeOutage returns the reason of an OriginDown event.
func DescribeOutage(failureCount int, last *outcome.Outcome) string {
	return fmt.Sprintf("%d attempts in a row failed on exits that had worked (%s); requests wait while a few test it", failureCount, last.Describe())
}

// DescribeRecovery returns the reason of an OriginRecovered event.
func DescribeRecovery(outage time.Duration) string {
	return "it works again after " + FormatDuration(outage)
}
