package session

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Resolution is an action with its reason.
type Resolution struct {
	Action api.Action
	Reason string
	// shouldDelay makes the session's next request to the origin wait for the backoff.
	shouldDelay bool
	// isBlockRepin marks a repin for soft blocks, whose cause the next response confirms or refutes.
	isBlockRepin bool
	// IsExitLost marks a repin that the exit's address did not cause, so another exit with that address is suitable.
	IsExitLost bool
	// isRoutine marks a repin that raises no event.
	isRoutine bool
}

// pinState is a session's history on one exit.
type pinState struct {
	// reviewedAt is when the pin last passed the max_hold review.
	since, reviewedAt instant
	// softBlocks counts the soft blocks on record. The first was at firstBlockAt.
	softBlocks   int
	firstBlockAt instant
	// repinnedForBlock is set from a repin for soft blocks until the first success after it.
	repinnedForBlock bool
	// mayUseUntried is set after a repin for soft blocks from a pin that had worked; a free exit is then taken even if it is
	// untried. Otherwise the repin tests the account, which needs an exit that is known to work.
	mayUseUntried bool
	// demoted is set while blocks are attributed to the account rather than the exit.
	demoted bool
	// accountFlagged is set once other traffic has succeeded on a pair that blocks this session.
	accountFlagged bool

	hasSucceeded                           bool
	blockedAt, throttledAt, throttledUntil instant
	// tunnelCount counts the successful tunnels since blockedAt.
	tunnelCount int
	// These are the starts of the current streaks of failures to reach the exit, and to reach the origin through it.
	unreachableSince, resetSince instant
}

const (
	// A second 429 within throttleWindow demotes a session.
	throttleWindow = time.Minute
	// After a block, successful tunnels are ignored for blockMemory, or until there are more than one page opens.
	blockMemory, maxTunnelsPerPage = 5 * time.Minute, 20
	// uncontrolledFaultTimeout is how long a fault must last to count against the pin when no other traffic is a control.
	uncontrolledFaultTimeout = 30 * time.Second
	// A success on another exit within controlWindow before a reset shows that the origin was up.
	controlWindow = 2 * time.Second
	// passwordUpdateTimeout is how long a pin waits for a new password in its list. It exceeds the default refresh.
	passwordUpdateTimeout = 15 * time.Minute
)

// decideAction applies the session rules to one signal.
func (p *pinState) decideAction(s Signal, in *Input, pol *policy.Policy, now instant) Resolution {
	if s != Unreachable && s != NoSignal {
		p.unreachableSince = 0
	}
	if in.isHome && s == ConnectionBlock {
		p.resetSince = cmp.Or(p.resetSince, now)
		if in.OthersSucceededAt < p.resetSince.Add(-controlWindow) && (now.Sub(p.resetSince) < uncontrolledFaultTimeout || p.repinnedForBlock) {
			s = Transient // The origin may be down.
		}
	} else if in.isHome && s != NoSignal && s != Transient {
		p.resetSince = 0
	}
	switch {
	case s == Unreachable:
		return p.decideUnreachable(in, pol, now)
	case s == Transient:
		return retrySame("server error or lost response")
	case !in.isHome && (s == Throttle || s == BlockResponse || s == ConnectionBlock):
		return Resolution{Action: api.RetrySame, Reason: "refused by a site that is not the home site", shouldDelay: s == Throttle}
	case s == Throttle:
		return p.decideThrottle(now)
	case s == BlockResponse:
		p.blockedAt, p.tunnelCount = now, 0
		return p.decideSoftBlock(in, pol, now)
	case s == ConnectionBlock:
		return p.decideSoftBlock(in, pol, now)
	case in.isHome && s == TunnelOpened && now.Sub(p.blockedAt) <= blockMemory && p.tunnelCount < maxTunnelsPerPage:
		p.tunnelCount++
	case in.isHome && (s == Success || s == TunnelOpened):
		p.softBlocks, p.repinnedForBlock, p.demoted, p.accountFlagged, p.hasSucceeded, p.blockedAt = max(0, p.softBlocks-1), false, false, false, true, 0
	}
	return Resolution{Action: api.Keep, Reason: "success"}
}

func retrySame(reason string) Resolution {
	return Resolution{Action: api.RetrySame, Reason: reason, shouldDelay: true}
}

func repinForBlock(reason string) Resolution {
	return Resolution{Action: api.Repin, Reason: reason, isBlockRepin: true}
}

func (p *pinState) decideUnreachable(in *Input, pol *policy.Policy, now instant) Resolution {
	deviceGone := in.onlyFailingExit && p.hasSucceeded && now.Sub(p.unreachableSince) >= uncontrolledFaultTimeout
	switch {
	case p.unreachableSince == 0:
		p.unreachableSince = now
		return Resolution{Action: api.RetrySame, Reason: "the exit cannot be reached"}
	case p.IsInGrace(pol, now):
		return Resolution{Action: api.RetrySame, Reason: "the exit cannot be reached, and pin_grace has not passed"}
	case in.passwordStale && p.hasSucceeded && now.Sub(p.unreachableSince) < passwordUpdateTimeout:
		return Resolution{Action: api.RetrySame, Reason: "the login is refused, and no other exit is known to accept it"}
	case in.HasNoAlternative, in.othersReachedAt < p.unreachableSince && !deviceGone:
		return Resolution{Action: api.RetrySame, Reason: "the exit cannot be reached, and no other is known to be"}
	}
	return Resolution{Action: api.Repin, Reason: "the exit cannot be reached while others can", IsExitLost: true}
}

// IsInGrace reports whether the exit is unreachable and pin_grace has not passed.
func (p *pinState) IsInGrace(pol *policy.Policy, now instant) bool {
	return p.unreachableSince != 0 && now.Sub(p.unreachableSince) < pol.PinGrace
}

func (p *pinState) decideThrottle(now instant) Resolution {
	isRepeated := now.Sub(p.throttledAt) <= throttleWindow
	p.throttledAt = now
	if isRepeated {
		return Resolution{Action: api.Demote, Reason: "a second 429 within a minute", shouldDelay: true}
	}
	return retrySame("429")
}

func (p *pinState) decideSoftBlock(in *Input, pol *policy.Policy, now instant) Resolution {
	if in.OriginDown && (!in.ProbeDue || in.Kind != outcome.Responded) {
		return retrySame("the origin fails for everyone")
	}
	if p.softBlocks == 0 {
		p.firstBlockAt = now
	}
	p.softBlocks = min(p.softBlocks+1, max(pol.MaxSoftBlocks, 1))
	switch {
	case in.HasNoAlternative:
		return retrySame("soft block, and there is no other exit")
	case in.OriginDown && p.repinnedForBlock:
		return repinForBlock("every pinned exit is refused, so this session tries another")
	case p.repinnedForBlock || p.demoted:
		previousWorks := in.PreviousSucceededAt > p.since
		p.accountFlagged = p.accountFlagged || previousWorks || in.PairSucceededAt > p.firstBlockAt
		if in.PairBlocked && !p.accountFlagged {
			return repinForBlock("other traffic shows the new pair burned too")
		}
		if p.mayUseUntried && !p.demoted && !previousWorks && in.PairUntried && in.OthersSucceededAt != 0 {
			if p.softBlocks < min(2, pol.MaxSoftBlocks) {
				return retrySame("soft block") // A single block may be spurious.
			}
			return repinForBlock("the free exit that it moved to was untried, and is refused too")
		}
		p.demoted = true
		return Resolution{Action: api.Demote, Reason: "the refusal followed the session to its new exit", shouldDelay: true}
	case p.softBlocks < pol.MaxSoftBlocks:
		return retrySame("soft block")
	case in.PairBlocked:
		return repinForBlock("soft blocks on a pair that other traffic shows burned")
	case now.Sub(p.since) < pol.MinHold:
		return retrySame("soft blocks, but min_hold has not passed")
	}
	return repinForBlock("max_soft_blocks reached")
}

// isDemoted reports whether the session is demoted for blocks or for repeated 429s.
func (p *pinState) isDemoted(now instant) bool { return p.demoted || now < p.throttledUntil }

// isReviewDue reports whether max_hold has passed since the last review.
func (p *pinState) isReviewDue(pol *policy.Policy, now instant) bool {
	return now.Sub(max(p.since, p.reviewedAt)) >= pol.MaxHold
}

// resetForRepin starts the history of a new exit. A demotion belongs to the account, and persists.
func (p *pinState) resetForRepin(isBlockRepin bool, now instant) {
	*p = pinState{
		since: now, repinnedForBlock: isBlockRepin, mayUseUntried: isBlockRepin && p.hasSucceeded, throttledAt: p.throttledAt, blockedAt: p.blockedAt,
		demoted: p.demoted && !isBlockRepin, accountFlagged: p.accountFlagged && !isBlockRepin,
	}
}
