package session

import (
	"github.com/exitvane/exitvane/internal/engine/call"
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// Signal is an outcome as the session rules classify it.
type Signal uint8

// The signals.
const (
	NoSignal Signal = iota
	Success
	// TunnelOpened is a tunnel that carried bytes. It says nothing about the page.
	TunnelOpened
	// Transient is a 5xx, a timeout or a lost response.
	Transient
	Throttle
	// BlockResponse is a soft block in a response, and ConnectionBlock one before any response.
	BlockResponse
	ConnectionBlock
	Unreachable
)

// IsFailure reports whether the signal is any kind of failure.
func (s Signal) IsFailure() bool { return s >= Transient }

// Input is a session's observation, with the evidence from other traffic.
type Input struct {
	outcome.Sample
	Call   *call.Progress
	Exit   *registry.Exit
	Origin string
	// PairBlocked is whether other traffic is blocked on this pair too. PairUntried is whether pages have been seen, but none through it.
	PairBlocked, PairUntried bool
	// OriginDown is whether the origin's breaker is open, which may be a ban of the
	// pinned exits if sessions are its only traffic. With ProbeDue, one session may try another exit.
	OriginDown, ProbeDue bool
	// The last successes of this pair, of the pair that the session left, and of any other pair unless one has failed since.
	PairSucceededAt, PreviousSucceededAt, OthersSucceededAt instant
	// HasNoAlternative is whether the session has no other exit available.
	HasNoAlternative bool

	// isHome is whether the origin is the session's home site.
	isHome bool
	// onlyFailingExit is whether the exit is ephemeral, and its gateway is reachable with no other recent failure.
	onlyFailingExit bool
	// passwordStale is whether the exit has rejected its login, and its credential group may do so too.
	passwordStale bool
	// othersReachedAt is when an exit that is a control for this one was last reached.
	othersReachedAt instant
}

// IsSoftBlock reports whether the input's signal counts against the pin.
func (s *Input) IsSoftBlock(signal Signal) bool {
	return s.isHome && (signal == BlockResponse || signal == ConnectionBlock)
}

// ClassifyOutcome completes s with what depends on the pin, and returns its signal. It counts a stalled connection as a failover.
func (p *Pin) ClassifyOutcome(s *Input, now instant) Signal {
	s.isHome, s.othersReachedAt = p.isHomeRequest(s.Call.Request), s.Exit.OthersReachedAt(s.Kind)
	s.onlyFailingExit = s.Verdict != outcome.ExitFailed && s.Exit.IsOnlyFailingExit(now)
	s.passwordStale = s.Kind == outcome.ExitDenied && s.Exit.MayHaveStalePassword(p.unreachableSince)
	if s.isHome && !s.Sent && (s.IsCutOff() || s.Kind == outcome.TargetRefused && s.Exit.IsEphemeral()) {
		// The exit accepted the connection, and failed before the request was sent. An origin that
		// is down looks the same, so the pin must have worked before, or the origin through another exit.
		if s.Exit.RecordStall(s.Began); p.hasSucceeded || p.previous == nil || s.OthersSucceededAt > p.since {
			s.Call.FailoverCount++
			return Unreachable
		}
	}
	isCutOff := s.Kind == outcome.Reset || s.Kind == outcome.TargetRefused || s.Kind == outcome.FalseCertificate
	switch {
	case s.Verdict == outcome.ExitFailed && s.Kind != outcome.ExitBusy:
		return Unreachable
	case s.Kind == outcome.Tunneled:
		return TunnelOpened
	case s.Verdict == outcome.Good:
		return Success
	case s.Kind == outcome.ExitBusy, s.Status == outcome.TooManyRequests && !s.Blocked:
		return Throttle
	case s.Verdict == outcome.Blocked, s.Status == outcome.Unauthorized && s.Call.HasCredentials:
		return BlockResponse
	case isCutOff && s.Call.SpentRetries == 0: // One request is one soft block, however often it is tried.
		return ConnectionBlock
	case s.Verdict == outcome.Failed, s.Status >= outcome.FirstServerError:
		return Transient
	}
	return NoSignal
}

// Fingerprint distinguishes this session from others if one more soft block would be evidence against its pair. Otherwise it is 0.
func (p *Pin) Fingerprint(pol *policy.Policy) uint16 {
	if !p.hasSucceeded || p.demoted || p.softBlocks+1 < pol.MaxSoftBlocks {
		return 0
	}
	return uint16(p.Seed()) | 1
}
