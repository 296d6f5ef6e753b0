package blockprobe

import (
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Sample is what a tunnel shows of a finished HTTP exchange.
type Sample struct {
	Exit exit.ID
	// Rotating is whether each connection through the exit has another address.
	Rotating bool
	// Size is the bytes of the response with its head. TicketBytes of them may be TLS session tickets.
	Size, TicketBytes, RequestSize int64
	// Refused is set for a cleartext response whose status or a rule marks it as a block.
	Refused bool
	// Multiplexed means that Size is not that of one response, but about that of Requests responses.
	Multiplexed bool
	HTTP2       bool
	Requests    int
	// Last is whether the tunnel has ended, and MayBeUpgraded whether it could be carrying a WebSocket.
	Last, MayBeUpgraded bool
}

func (s *Sample) sizeWithoutTickets() int64 { return s.Size - s.TicketBytes }

func (s *Sample) hasSize(size int64) bool {
	return outcome.IsSimilarSize(s.Size, size) || outcome.IsSimilarSize(s.sizeWithoutTickets(), size)
}

// isEqualSize allows for the digits of a counter, and for the compression of a date.
func isEqualSize(a, b int64) bool { return max(a-b, b-a) <= 4 }

// Tunnel is the recent history of one tunnel. The zero value is a new one.
type Tunnel struct {
	// sizes are those of the latest responses, newest first.
	sizes             [8]int32
	responses, streak int32
	// The range of the request sizes so far, and whether the streak has a new response size for a request in that range.
	minRequest, maxRequest int32
	abrupt                 bool
	// The window that is being summed, and the mean size in the last complete one.
	windowRequests        int32
	windowBytes, meanSize int64
	last                  Sample
	// blockedRequests counts those admitted since the tunnel was found blocked.
	blockedRequests int32
}

// AddSample extends the history. Origin.ObserveSample calls it.
func (t *Tunnel) AddSample(s *Sample) (windowEnded bool) {
	t.windowRequests += int32(s.Requests)
	t.windowBytes += s.Size
	if windowEnded = t.windowRequests > 0 && (s.Last || int(t.windowRequests) >= params.windowRequests); windowEnded {
		t.meanSize, t.windowBytes, t.windowRequests = t.windowBytes/int64(t.windowRequests), 0, 0
	}
	t.last = *s
	// Two sizes may alternate, as when the client follows a block's redirect.
	age, request := slices.IndexFunc(t.sizes[:min(int(t.responses), len(t.sizes))], func(size int32) bool { return s.hasSize(int64(size)) }), int32(s.RequestSize)
	if age < 0 || age > 1 {
		const requestSlack = 16
		t.streak = 0
		t.abrupt = age < 0 && int(t.responses) >= params.minStreak && request >= t.minRequest-requestSlack && request <= t.maxRequest+requestSlack
	}
	if t.responses == 0 {
		t.minRequest = request
	}
	t.minRequest, t.maxRequest = min(t.minRequest, request), max(t.maxRequest, request)
	copy(t.sizes[1:], t.sizes[:])
	t.sizes[0] = int32(min(s.sizeWithoutTickets(), math.MaxInt32))
	t.responses, t.streak = t.responses+1, t.streak+1
	return windowEnded
}

// ShouldAwaitVerdict reports whether the tunnel's responses have changed so abruptly, or are
// refusals, that its next request should wait for an investigation of its exit, if one is running.
func (t *Tunnel) ShouldAwaitVerdict() bool {
	return t.last.Refused || t.abrupt && int(t.streak) == params.abruptStreak
}

// Streak is the number of similar responses with which the tunnel's history ends.
func (t *Tunnel) Streak() int { return int(t.streak) }

// ObserveSample adds a sample of t, and returns the investigation to run, or nil.
func (o *Origin) ObserveSample(t *Tunnel, s Sample, now time.Time) *Investigation {
	o.addRequests(s.Requests)
	windowEnded := t.AddSample(&s)
	repeated := t.responses == 1 && o.addFirstResponse(s)
	if t.responses == 1 && o.canResume(&s, now) {
		return o.resumeInvestigation()
	}
	key, minTokens, urgent := s.sizeWithoutTickets(), 1.0, false
	switch {
	case t.abrupt && t.Streak() >= params.abruptStreak:
		minTokens, urgent = 1-params.maxDebt, true
	case slices.ContainsFunc(o.blockSizes, s.hasSize):
		if s.Rotating {
			return nil
		}
		urgent = true
	case s.Refused || repeated || t.Streak() >= params.minStreak:
	case windowEnded && t.meanSize < params.smallResponse && o.requests > int64(params.minStreak):
		key, minTokens = -1-int64(bits.Len64(uint64(t.meanSize))), params.reservedTokens+1
		s.Size, s.TicketBytes = t.meanSize, 0
	default:
		return nil
	}
	b := o.findBackoff(key)
	mayProbe := s.Rotating || !o.isCoolingDown(s.Exit, now) || urgent && o.pairs[s.Exit].status == passed
	if !mayProbe || o.tokens < minTokens || b != nil && o.requests < b.until || !o.reservePair(s.Exit, now) || !o.budget.trySpend() {
		return nil
	}
	if b == nil {
		b = &backoff{key: key}
		o.backoffs = appendBounded(o.backoffs, b, params.maxSizes)
	}
	// Only one investigation of a size runs at a time.
	b.until = math.MaxInt64
	i := o.newInvestigation(s, b, now)
	// A new tunnel has no history, but its size may be one with which no tunnel has begun.
	isNewSize := len(o.firstResponses) >= params.minStreak && !slices.ContainsFunc(o.firstResponses, func(first Sample) bool { return first.hasSize(key) })
	i.urgent = urgent || (t.abrupt || isNewSize) && t.Streak() >= params.minStreak
	i.hasStreak = repeated || t.Streak() >= params.minStreak && (urgent || t.streak == t.responses)
	return i
}

// addFirstResponse reports whether recent tunnels began with the same size, which is all that short tunnels show.
func (o *Origin) addFirstResponse(s Sample) bool {
	const minEqual, minSimilar = 2, 4
	equal, similar := 0, 0
	for _, other := range o.firstResponses {
		if size := other.sizeWithoutTickets(); s.hasSize(size) {
			similar++
			if isEqualSize(s.sizeWithoutTickets(), size) {
				equal++
			}
		}
	}
	o.firstResponses = appendBounded(o.firstResponses, s, params.maxFirstResponses)
	return equal >= minEqual || similar >= minSimilar
}

func (o *Origin) findBackoff(key int64) *backoff {
	for _, b := range o.backoffs {
		if b.key == key || min(b.key, key) >= 0 && outcome.IsSimilarSize(b.key, key) {
			return b
		}
	}
	return nil
}

// IsTunnelBlocked reports whether a probe has confirmed a block of the tunnel's exit, and its responses look like that block's.
func (o *Origin) IsTunnelBlocked(t *Tunnel, now time.Time) bool {
	if o.refusal == nil || !t.last.Rotating && !o.IsBlocked(t.last.Exit, now) {
		return false
	}
	hasStreak := t.Streak() >= params.minStreak
	switch {
	case t.last.Rotating:
		// No probe shares the tunnel's address, so only the size connects the two.
		return hasStreak && slices.ContainsFunc(o.blockSizes, t.last.hasSize)
	case t.last.MayBeUpgraded:
		return o.refusal.matchesSample(&t.last)
	}
	return hasStreak || t.last.Refused || slices.ContainsFunc(o.blockSizes, func(block int64) bool {
		if t.last.Multiplexed {
			return t.meanSize > 0 && t.meanSize <= 2*block
		}
		size := t.last.sizeWithoutTickets()
		return size <= 2*block && block <= 2*size
	})
}

// AdmitRequest reports false if a blocked tunnel must close with the request unsent, because the end of
// its responses cannot be recognised: they are multiplexed, or the last two have passed without a close.
func (o *Origin) AdmitRequest(t *Tunnel, now time.Time) bool {
	const maxBlockedRequests = 2
	if !o.IsTunnelBlocked(t, now) {
		t.blockedRequests = 0
		return true
	}
	t.blockedRequests++
	return !t.last.Multiplexed && t.blockedRequests <= maxBlockedRequests
}
