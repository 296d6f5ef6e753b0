package balancer

import (
	"math"

	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// history is the part of a pair that settings refer to and that is stored. Only attributed results enter it.
type history struct {
	// LastSuccess is when the pair last worked, and lastBad when a failure last took it out of the rotation.
	LastSuccess, lastBad instant
	// score is an EWMA of the trials that starts at 1.
	score                 float32
	trialCount, goodCount uint32
	// status and kind describe the last failure.
	status uint16
	kind   outcome.Kind
	// streak counts the ejections since the last success.
	streak uint8
	// seen is set once a response, and not only a tunnel, was observed or reported.
	seen bool
}

func (h *history) isBelowMinScore(pol *policy.Policy) bool {
	return float64(h.score) < pol.MinScore && int(h.trialCount) >= pol.MinTrials
}

// addTrials adds trials to the score, the bad ones last.
func (h *history) addTrials(t Trials, alpha float64) {
	goodDecay, badDecay := 1-alpha, 1.0
	if t != (Trials{Good: 1}) { // The usual case needs no powers.
		goodDecay, badDecay = math.Pow(1-alpha, float64(t.Good)), math.Pow(1-alpha, float64(t.Bad))
	}
	h.score = float32((1 - (1-float64(h.score))*goodDecay) * badDecay)
	h.goodCount = addSaturating(h.goodCount, uint32(t.Good))
	h.trialCount = addSaturating(h.trialCount, uint32(t.Good)+uint32(t.Bad))
}

// addFailure enters a failure that is attributed to the pair.
func (h *history) addFailure(f *Failure, ejects bool) {
	h.addTrials(Trials{Bad: 1}, f.Policy.Alpha)
	h.kind, h.status, h.seen = f.Kind, uint16(f.Status), h.seen || f.Kind == outcome.Responded
	h.streak = addSaturating(h.streak, uint8(toCount(ejects)))
	if ejects || h.LastSuccess == 0 && f.Pair.Exit.KeepsAddress() {
		h.lastBad = max(f.Ended, h.LastSuccess)
	}
}

// effectiveHistory returns the history as it will be if the provisional failure stands. Views and records show this.
func (p *Pair) effectiveHistory() history {
	h := p.history
	if p.provisional != nil {
		h.addFailure(p.provisional, true)
	}
	return h
}

func addSaturating[N uint8 | uint16 | uint32](total, n N) N { return total + min(n, ^total) }
