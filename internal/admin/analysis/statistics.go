package analysis

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// Entropy says how evenly an origin's successes spread over exits.
type Entropy struct {
	Origin    string `json:"origin"`
	Successes int    `json:"successes"`
	// Exits counts those with a success, and Pairs all with a record.
	Exits int     `json:"exits"`
	Pairs int     `json:"pairs"`
	Bits  float64 `json:"entropy_bits"`
	// Evenness is Bits over the maximum that Exits allows; 0 with fewer than two.
	Evenness float64 `json:"evenness"`
	// Effective is how many equally used exits would give the same Bits.
	Effective float64 `json:"effective_exits"`
	TopExit   exit.ID `json:"top_exit,omitempty"`
	TopShare  float64 `json:"top_share"`
}

// ComputeEntropy needs one pass, as H = log2(N) − Σ n·log2(n) / N.
func ComputeEntropy(cells iter.Seq[api.Cell], origin string) Entropy {
	e := Entropy{Origin: origin}
	var sum float64
	var topCount int
	for cell := range cells {
		if cell.IsTried {
			e.Pairs++
		}
		if cell.Good == 0 {
			continue
		}
		e.Exits++
		e.Successes += cell.Good
		sum += float64(cell.Good) * math.Log2(float64(cell.Good))
		if cell.Good > topCount || cell.Good == topCount && cell.Exit < e.TopExit {
			topCount, e.TopExit = cell.Good, cell.Exit
		}
	}
	if e.Successes > 0 {
		bits := max(0, math.Log2(float64(e.Successes))-sum/float64(e.Successes))
		e.Bits, e.Effective = roundRatio(bits), roundRatio(math.Exp2(bits))
		e.Evenness, e.TopShare = ComputeRatio(bits, math.Log2(float64(e.Exits))), ComputeRatio(topCount, e.Successes)
	}
	return e
}

// Recovery is a pair that was blocked and then worked again.
type Recovery struct {
	api.Recovery
	Seconds float64 `json:"after_seconds"`
}

// ListRecoveries returns the latest recoveries of an origin, of an exit, or of both, with their
// median and longest duration in seconds. An empty filter matches all.
func ListRecoveries(e *engine.Engine, origin string, id exit.ID) (rows []Recovery, median, longest float64) {
	for _, r := range e.Recoveries() {
		if (origin == "" || origin == r.Origin) && (id == "" || id == r.Exit) {
			rows = append(rows, Recovery{r, roundRatio(r.Recovered.Sub(r.Blocked).Seconds())})
		}
	}
	slices.SortFunc(rows, func(a, b Recovery) int { return cmp.Compare(a.Seconds, b.Seconds) })
	if n := len(rows); n > 0 {
		median, longest = (rows[(n-1)/2].Seconds+rows[n/2].Seconds)/2, rows[n-1].Seconds
	}
	return rows, median, longest
}
