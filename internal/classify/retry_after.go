package classify

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxRetryAfter caps every parsed wait, so that sums with it cannot overflow.
const MaxRetryAfter = 365 * 24 * time.Hour

// ParseRetryAfter returns the wait that a response asks for, or 0. h is an h1.Header or an http.Header.
func ParseRetryAfter[Header interface{ Get(name string) string }](h Header, now time.Time) time.Duration {
	wait, _ := ParseWait(h.Get("Retry-After"), h.Get("Date"), now)
	return wait
}

// ParseWait reads a wait in seconds or as a duration such as "1m30s", or the wait until a time: an HTTP
// or RFC 3339 date, or seconds or milliseconds since the epoch. A time in the past gives 0.
// date is the response's Date field, if any, since the origin's clock may differ from now.
func ParseWait(value, date string, now time.Time) (wait time.Duration, ok bool) {
	const (
		// Numbers from these on are times since the epoch; both are in 1973.
		firstEpochSecond, firstEpochMillisecond = 1e8, 1e11
		// Rounding and transit alone can put Date this far from now.
		dateTolerance = 2 * time.Second
	)
	if value = strings.TrimSpace(value); value == "" {
		return 0, false
	}
	if sent, err := http.ParseTime(date); err == nil && sent.Sub(now).Abs() > dateTolerance {
		now = sent
	}
	if number, _, _ := strings.Cut(value, ","); strings.Trim(number, "0123456789.") == "" {
		seconds, err := strconv.ParseFloat(number, 64) // +Inf if it is too large
		if seconds >= firstEpochMillisecond {
			seconds /= 1000
		}
		if seconds >= firstEpochSecond {
			return toWait(seconds - float64(now.UnixMilli())/1000).Round(time.Millisecond), true
		}
		return toWait(seconds), err == nil
	}
	if wait, err := time.ParseDuration(value); err == nil {
		return toWait(wait.Seconds()), wait >= 0
	}
	until, err := http.ParseTime(value)
	if err != nil {
		until, err = time.Parse(time.RFC3339, value)
	}
	return toWait(until.Sub(now).Seconds()), err == nil
}

func toWait(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, 0), MaxRetryAfter.Seconds()) * float64(time.Second))
}
