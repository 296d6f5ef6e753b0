package session

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Package engine tests complete session histories. These tests cover the decisions that need rare conditions.

const now = instant(1_700_000_000 * time.Second)

func getPastTime(d time.Duration) instant { return now.Add(-d) }

func TestDecisionsDependOnOtherTraffic(t *testing.T) {
	pol := policy.Default()
	atItsLimit := pinState{since: getPastTime(time.Hour), softBlocks: pol.MaxSoftBlocks - 1, hasSucceeded: true}
	justMoved := pinState{since: getPastTime(time.Minute), softBlocks: 1, firstBlockAt: getPastTime(time.Second), repinnedForBlock: true}
	response := outcome.Sample{Outcome: outcome.Outcome{Kind: outcome.Responded}}
	flagged, demoted, onUntried := justMoved, justMoved, justMoved
	onUntried.mayUseUntried = true
	flagged.accountFlagged = true
	demoted.repinnedForBlock, demoted.demoted = false, true
	for name, c := range map[string]struct {
		before   pinState
		signal   Signal
		input    Input
		expected api.Action
	}{
		"a last soft block":                      {atItsLimit, BlockResponse, Input{isHome: true}, api.Repin},
		"in an outage":                           {atItsLimit, BlockResponse, Input{isHome: true, OriginDown: true}, api.RetrySame},
		"in an outage, with a probe due":         {justMoved, BlockResponse, Input{isHome: true, OriginDown: true, ProbeDue: true, Sample: response}, api.Repin},
		"a reset while others are served":        {atItsLimit, ConnectionBlock, Input{isHome: true, OthersSucceededAt: now}, api.Repin},
		"a reset by a third party":               {atItsLimit, ConnectionBlock, Input{OthersSucceededAt: now}, api.RetrySame},
		"a second 429":                           {pinState{throttledAt: getPastTime(time.Second)}, Throttle, Input{isHome: true}, api.Demote},
		"a second 429, by a third party":         {pinState{throttledAt: getPastTime(time.Second)}, Throttle, Input{}, api.RetrySame},
		"unreachable while others are reached":   {pinState{unreachableSince: getPastTime(time.Second)}, Unreachable, Input{othersReachedAt: now}, api.Repin},
		"unreachable, with nowhere to go":        {pinState{unreachableSince: getPastTime(time.Second)}, Unreachable, Input{othersReachedAt: now, HasNoAlternative: true}, api.RetrySame},
		"refused on a blocked pair after a move": {justMoved, BlockResponse, Input{isHome: true, PairBlocked: true}, api.Repin},
		"but others work on the pair it left":    {justMoved, BlockResponse, Input{isHome: true, PairBlocked: true, PreviousSucceededAt: now}, api.Demote},
		"but others have worked on this one":     {justMoved, BlockResponse, Input{isHome: true, PairBlocked: true, PairSucceededAt: now}, api.Demote},
		"but that was found out earlier":         {flagged, BlockResponse, Input{isHome: true, PairBlocked: true}, api.Demote},
		"refused twice on an untried exit":       {onUntried, BlockResponse, Input{isHome: true, PairUntried: true, OthersSucceededAt: now}, api.Repin},
		"refused twice on a working exit":        {onUntried, BlockResponse, Input{isHome: true, OthersSucceededAt: now}, api.Demote},
		"refused again while demoted":            {demoted, BlockResponse, Input{isHome: true}, api.Demote},
	} {
		if got := c.before.decideAction(c.signal, &c.input, pol, now); got.Action != c.expected {
			t.Errorf("%s: %s (%s), expected %s", name, got.Action, got.Reason, c.expected)
		}
	}
}

func TestTunnelClearsSoftBlockAfterBlockMemory(t *testing.T) {
	for age, expected := range map[time.Duration]int{time.Minute: 1, time.Hour: 0} {
		p := pinState{softBlocks: 1, blockedAt: getPastTime(age)}
		p.decideAction(TunnelOpened, &Input{isHome: true}, policy.Default(), now)
		if p.softBlocks != expected {
			t.Errorf("%v after a refusal, %d soft blocks are left; expected %d", age, p.softBlocks, expected)
		}
	}
}

func TestManyUnreportedTunnelsClearSoftBlock(t *testing.T) {
	for tunnels, expected := range map[int]int{maxTunnelsPerPage: 1, maxTunnelsPerPage + 1: 0} {
		p := pinState{tunnelCount: maxTunnelsPerPage} // Those before the block do not count.
		p.decideAction(BlockResponse, &Input{isHome: true}, policy.Default(), now)
		for range tunnels {
			p.decideAction(TunnelOpened, &Input{isHome: true}, policy.Default(), now)
		}
		if p.softBlocks != expected {
			t.Errorf("after %d tunnels, %d soft blocks are left; expected %d", tunnels, p.softBlocks, expected)
		}
	}
}
