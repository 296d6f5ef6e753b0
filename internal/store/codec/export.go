package codec

import (
	"iter"
	"math"

	"github.com/exitvane/exitvane/internal/engine"
)

// ExportState yields the engine's whole state, about BatchesPerStep batches at a time. It
// omits uncommitted pins, which may yet lose to another node's and are saved once committed.
func ExportState(e *engine.Engine) iter.Seq2[[][]byte, error] {
	return func(yield func([][]byte, error) bool) {
		var step engine.Records
		for r := range e.ExportRecords() {
			TakeUncommitted(&r)
			if moveRecords(&step, &r, math.MaxInt); step.Len() < BatchesPerStep*BatchRecords {
				continue
			}
			if !yield(EncodeRecords(step)) {
				return
			}
			step = engine.Records{}
		}
		yield(EncodeRecords(step))
	}
}

// DrainChanges returns the engine's changes. An origin has only its current and previous hour:
// the earlier ones are in the log already, and would be most of every batch.
func DrainChanges(e *engine.Engine) engine.Records {
	const recentHours = 2
	r := e.DrainChanges()
	for i, o := range r.Origins {
		r.Origins[i].Hours = o.Hours[max(0, len(o.Hours)-recentHours):]
	}
	return r
}

// HasState reports whether the engine has already served, under another store or none.
func HasState(e *engine.Engine) bool {
	s := e.Status()
	return s.Origins+s.Sessions+len(e.Registers().ExportRecords()) > 0
}
