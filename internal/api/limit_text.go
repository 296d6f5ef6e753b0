package api

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// DelayReason is why the rate limiter delays a request.
type DelayReason uint8

// The reasons.
const (
	AtRate DelayReason = iota
	PauseRequested
	AtQuota
	BucketSpent
	AccountSpent
)

// Describe returns a clause whose subject is the origin. rate is the origin's cap in requests a second, or 0.
func (r DelayReason) Describe(rate float64) string {
	if r == AtRate && rate > 0 {
		return fmt.Sprintf("is paced at %.3g requests a second", rate)
	}
	return [...]string{
		AtRate: "is paced", PauseRequested: "asked for a pause", AtQuota: "has had all that its quota allows from each address for now",
		BucketSpent: "says that the quota for this request is spent", AccountSpent: "says that the quota of all exits together is spent",
	}[r]
}

// ThrottleLifted is the reason of the OriginThrottled event that drops a learned rate.
const ThrottleLifted = "its 429s go on at any pace, so its pace is lifted"

// DescribeThrottle returns the reason of an OriginThrottled event. hold is the clause of a DelayReason, or empty.
func DescribeThrottle(hold string) string {
	return "429 on exits that were idle: it " + cmp.Or(hold, "is watched")
}

// DescribeChange returns the reason of a LimitLearned event.
func (v *Limit) DescribeChange() string { return cmp.Or(v.describe("it"), "it has no quota after all") }

// describe returns a sentence about subject's limits without its full stop, or "" if none is known.
func (v *Limit) describe(subject string) string {
	var clauses []string
	if len(v.Quotas) > 0 {
		clauses = append(clauses, v.describeQuotas())
	}
	if requests := formatCount(v.Concurrent, "request"); v.Concurrent > 0 && v.IsConcurrencySet {
		clauses = append(clauses, "gets at most "+requests+" at a time from an address, by exit_concurrent")
	} else if v.Concurrent > 0 {
		clauses = append(clauses, "takes "+requests+" at a time from an address")
	}
	// A block that is over by the first probe is no ban.
	if v.BanAbove >= 1 && v.BanSeconds == 0 {
		clauses = append(clauses, "bans for more than "+formatSeconds(v.BanAbove))
	} else if v.BanAbove >= 1 {
		clauses = append(clauses, "bans for up to "+formatSeconds(v.BanSeconds))
	}
	if len(clauses) == 0 {
		return ""
	}
	return subject + " " + strings.Join(clauses, ", and ")
}

func (v *Limit) describeQuotas() (text string) {
	for i, quota := range v.Quotas {
		if i == 0 {
			text = formatCount(quota.Count, "request") + " from " + map[LimitScope]string{ByAddress: "an address", ByRange: "a range", ByAccount: "all exits together"}[v.Scope]
		} else {
			text += " and " + humanize.Comma(int64(quota.Count))
		}
		if quota.Window == 0 {
			text += " in a window that is not known yet"
		} else {
			text += " in " + formatSeconds(quota.Window)
		}
	}
	switch {
	case v.Source == SourceSet:
		return "gets at most " + text + ", by exit_quota"
	case v.Source == SourceAnnounced:
		return "says that it takes " + text
	case !v.Settled && v.Rate > 0:
		return "takes about " + text + " (a faster pace is being tested)"
	}
	return "takes about " + text
}

// describeCapacity compares capacity and demand in a sentence with a leading space, or returns "" if the capacity is unknown.
func (v *Limit) describeCapacity() string {
	if v.PagesPerHour == 0 {
		return ""
	}
	exits, capacity, demand := formatCount(v.Exits, "exit"), formatEstimate(v.PagesPerHour), formatEstimate(v.AskedPerHour)
	text := fmt.Sprintf(" Your %s can carry %s pages an hour", exits, capacity)
	if v.Scope == ByAccount {
		text = fmt.Sprintf(" That is %s pages an hour, however many exits you have", capacity)
	} else if v.Allowances < v.Exits {
		text = fmt.Sprintf(" Your %s share %s, and can carry %s pages an hour", exits, formatCount(v.Allowances, "allowance"), capacity)
	}
	switch isShort := v.AskedPerHour > v.PagesPerHour && demand != capacity; {
	case isShort && v.ExitsToAdd > 0:
		return fmt.Sprintf("%s; you ask for more, %s, which takes %s.", text, demand, formatCount(v.ExitsToAdd, "more exit"))
	case isShort:
		return text + "; you ask for more, " + demand + "."
	case v.AskedPerHour >= 1 && v.Pressed:
		return text + "; you ask for " + demand + ", and some have had to wait."
	case v.AskedPerHour >= 1:
		return text + "; you ask for " + demand + "."
	}
	return text + "."
}

func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(count)) + " " + noun
}

// formatEstimate keeps two significant digits.
func formatEstimate(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 2, 64), 64) // It parses its own output.
	return humanize.Commaf(rounded)
}

// formatSeconds gives a duration in the largest unit that it nearly fills, as a whole number if one is within 5%.
func formatSeconds(seconds float64) string {
	const tolerance = 0.05
	value, plural := seconds, "s"
	for _, unit := range []struct {
		seconds     float64
		one, plural string
	}{{60, "a minute", "minutes"}, {3600, "an hour", "hours"}, {86400, "a day", "days"}} {
		if count := seconds / unit.seconds; math.Abs(count-1) <= tolerance {
			return unit.one
		} else if count > 1 {
			value, plural = count, unit.plural
		}
	}
	if whole := math.Round(value); math.Abs(value-whole) <= tolerance*value {
		return humanize.Comma(int64(whole)) + " " + plural
	}
	return fmt.Sprintf("%.2g %s", value, plural)
}
