// Package analysis draws reports and findings from the engine's views. It
// changes nothing, and knows nothing of HTTP, paging or formats.
package analysis

import (
	"context"
	"iter"
	"math"

	"github.com/dustin/go-humanize/english"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

// ListOrigins yields the origin of that name, or all for "", until ctx ends.
func ListOrigins(ctx context.Context, e *engine.Engine, name string) iter.Seq[api.Origin] {
	return func(yield func(api.Origin) bool) {
		if name != "" {
			if view, err := e.Origin(name); err == nil {
				yield(view)
			}
			return
		}
		for view := range e.Origins() {
			if ctx.Err() != nil || !yield(view) {
				return
			}
		}
	}
}

// ComputeRatio is part/whole to four places, and 0 where there is no whole.
func ComputeRatio[T int | uint64 | float64](part, whole T) float64 {
	if whole == 0 {
		return 0
	}
	return roundRatio(float64(part) / float64(whole))
}

func roundRatio(x float64) float64 { return math.Round(x*1e4) / 1e4 }

func formatCount(n int, noun string) string { return english.Plural(n, noun, "") }
