package api

import (
	"time"

	"github.com/dustin/go-humanize"
)

// FormatDuration writes a duration for a sentence, as in "45 s", "1.5 h" or "7 days".
func FormatDuration(d time.Duration) string {
	unit, symbol := 24*time.Hour, " days"
	switch {
	case d < time.Second:
		unit, symbol = time.Millisecond, " ms"
	case d < time.Minute:
		unit, symbol = time.Second, " s"
	case d < time.Hour:
		unit, symbol = time.Minute, " min"
	case d < 48*time.Hour:
		unit, symbol = time.Hour, " h"
	}
	return humanize.Ftoa(float64(max(d, 0).Round(unit/10))/float64(unit)) + symbol
}
