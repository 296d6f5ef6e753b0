package policy

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// ParseFlag parses on, off or a synonym. With no word it is on.
func ParseFlag(words []string) (bool, error) {
	text := strings.Join(words, " ")
	isOn := len(words) == 0 || slices.Contains([]string{"on", "true", "yes"}, strings.ToLower(text))
	if !isOn && !slices.Contains([]string{"off", "false", "no"}, strings.ToLower(text)) {
		return false, NewValueError(text, "on or off")
	}
	return isOn, nil
}

var days = regexp.MustCompile(`(\d+\.?\d*|\.\d+)d`)

// ParseDuration accepts the same syntax as Caddy: Go's durations, and d for 24 hours.
func ParseDuration(text string) (time.Duration, error) {
	return time.ParseDuration(days.ReplaceAllStringFunc(text, func(match string) string {
		n, _ := strconv.ParseFloat(strings.TrimSuffix(match, "d"), 64)
		return formatDecimal(n*24) + "h"
	}))
}

func formatDuration(d time.Duration) string {
	text := d.String()
	if d != 0 && d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	if d != 0 && d%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// A comma is left out: humanize would read "1,5GB" as 15 GB.
var sizePattern = regexp.MustCompile(`^\d+(\.\d+)? ?[A-Za-z]*$`)

// ParseSize reads a size such as 50MB or 1.5 GiB.
func ParseSize(text string) (uint64, error) {
	n, err := humanize.ParseBytes(text)
	if err != nil || !sizePattern.MatchString(text) {
		return 0, fmt.Errorf("%q is not a size such as 500MB or 1.5GiB", text)
	}
	return n, nil
}

// formatSize uses a unit only where no byte is lost by it.
func formatSize(size int64) any {
	n := uint64(size)
	for _, text := range []string{humanize.Bytes(n), humanize.IBytes(n)} {
		if back, err := humanize.ParseBytes(text); err == nil && back == n {
			return strings.Replace(strings.ReplaceAll(text, " ", ""), ".0", "", 1)
		}
	}
	return strconv.FormatUint(n, 10) + "B"
}

func parseShare(word string) (float64, bool) {
	number, percent := strings.CutSuffix(word, "%")
	v, err := strconv.ParseFloat(number, 64)
	if percent {
		v /= 100
	}
	return v, err == nil && v >= 0 && v <= 1
}

func parsePositiveShare(word string) (float64, bool) {
	v, ok := parseShare(word)
	return v, ok && v > 0
}

var ratePeriods = map[string]string{
	"s": "1s", "sec": "1s", "second": "1s", "m": "1m", "min": "1m", "minute": "1m",
	"h": "1h", "hour": "1h", "d": "1d", "day": "1d",
}

const expectedRate = "a rate above 0, such as 5/s, 100/m or 1/10s"

// ParseRate parses a user's rate, such as 5/s. It returns 0 for "unlimited".
func ParseRate(text string) (Rate, error) {
	return newScalarCodec(expectedRate, parseRate, nil).withAlias(0, "unlimited").parse([]string{text})
}

// parseRate parses COUNT/PERIOD. A bare count is per second.
func parseRate(word string) (Rate, bool) {
	number, per, found := strings.Cut(word, "/")
	if !found {
		per = "s"
	}
	n, countErr := strconv.ParseFloat(number, 64)
	period, periodErr := ParseDuration(cmp.Or(ratePeriods[per], per))
	perSecond := n / period.Seconds()
	return Rate(perSecond), countErr == nil && periodErr == nil && n > 0 && perSecond >= 1/maxDuration.Seconds() && perSecond <= maxCount
}

func formatRate(r Rate) any { return r.String() }

// String uses the shortest period over which the count is whole.
func (r Rate) String() string {
	for _, unit := range []string{"s", "m", "h", "d"} {
		period, _ := ParseDuration("1" + unit)
		if n := math.Round(float64(r) * period.Seconds()); n/period.Seconds() == float64(r) {
			return formatDecimal(n) + "/" + unit
		}
	}
	return formatDecimal(float64(r)) + "/s"
}

func formatDecimal(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
