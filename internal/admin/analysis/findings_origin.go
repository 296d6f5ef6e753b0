package analysis

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

func (l *findingList) addDiagnosis(o *api.Origin, getEjections func() (count int, advice string)) {
	f := Finding{Kind: KindOrigin, Origin: o.Name, Diagnosis: o.Diagnosis}
	level := api.Warn
	switch o.Diagnosis {
	case api.Down:
		level, f.Text = api.Error, o.Name+" is down: it fails on healthy exits too."
		f.Advice = "No exit is at fault. A few requests test it, and traffic resumes by itself."
	case api.Exhausted:
		level = api.Error
		f.Text, f.Advice = describeExhaustion(o, getEjections)
	case api.Refusing:
		f.Text = fmt.Sprintf("%s has refused every request so far, on %s.", o.Name, formatCount(o.Pairs, "exit"))
		f.Advice = "The request may be the cause: check its URL, headers and login."
	case api.RateLimited:
		f.Text, f.Advice = o.Name+" limits the rate of all exits together.", "More exits will not help: lower the client's rate."
		if o.Rate > 0 {
			f.Text = fmt.Sprintf("%s limits the rate of all exits together; it is paced at %s.", o.Name, formatRate(o.Rate))
		}
	case api.ExitLimited:
		level, f.Text = api.Info, o.Name+" limits each address, and bans none."
		f.Advice = "Each exit is kept within that limit, so more exits carry more."
	case api.Blocking:
		f.Text = fmt.Sprintf("%s blocks %d of %s tried; %d still work.", o.Name, o.Blocked, formatCount(o.Pairs, "exit"), o.Healthy)
		f.Advice = "Few are left: slow down, or add exits from other ranges."
		if o.Blocked <= o.Healthy {
			level, f.Advice = api.Info, "Traffic uses the other exits."
		}
	case api.Paused:
		level, f.Text = api.Info, fmt.Sprintf("%s is paused for another %s.", o.Name, api.FormatDuration(time.Until(o.Until)))
	default:
		return
	}
	l.addFinding(level, 300+scaleCount(o.LastHour.Requests), f)
}

// describeExhaustion names the origin as the cause only where it has cost more exits than their own failures have.
func describeExhaustion(o *api.Origin, getEjections func() (int, string)) (text, advice string) {
	switch ejectedCount, ejectionAdvice := getEjections(); {
	case ejectedCount > o.Blocked:
		return fmt.Sprintf("No exit is left for %s: it blocks %d, and %s cannot be used on any origin.", o.Name, o.Blocked, formatCount(ejectedCount, "exit")), ejectionAdvice
	case o.Blocked == 0:
		return fmt.Sprintf("No exit is left for %s, though it blocks none.", o.Name), "Check the pool: its exits may be disabled, or its budget spent."
	}
	return fmt.Sprintf("No exit is left for %s: %d of %d tried are blocked.", o.Name, o.Blocked, o.Pairs),
		"Slow down, or add exits from other ranges or a fallback pool."
}

func formatRate(rate float64) string {
	if rate < 1 {
		return "one request every " + humanize.FtoaWithDigits(1/rate, 1) + " s"
	}
	return humanize.FtoaWithDigits(rate, 1) + " requests a second"
}

// addBlockRules reports each inferred signature, since an operator can tell whether it is a real page, and a rule that no exit meets.
func (l *findingList) addBlockRules(o *api.Origin) {
	for _, signature := range o.Shapes {
		l.addFinding(api.Info, 300, Finding{
			Kind: KindInferredBlock, Origin: o.Name, Shape: signature.ID, Text: fmt.Sprintf("On %s, %s.", o.Name, signature.Describe()),
			Advice: fmt.Sprintf("If that is a real page, forget shape %s, or set infer_blocks off for this origin.", signature.ID),
		})
	}
	if o.Unmet.Rule != "" {
		l.addFinding(api.Warn, 650, Finding{Kind: KindUnmetRule, Origin: o.Name,
			Text:   fmt.Sprintf("No exit meets the rule %s on %s: the last %d responses have failed it.", o.Unmet.Rule, o.Name, o.Unmet.Responses),
			Advice: "No exit is penalized for that. Compare the rule with a real page; if it is right, the origin blocks every exit tried."})
	}
}

// addLimits reports an origin's limits. One that the user set is reported only while it delays requests.
func (l *findingList) addLimits(e *engine.Engine, o *api.Origin) {
	for limit := range e.Limits(o.Name) {
		f, level := Finding{Kind: KindLimit, Origin: o.Name, Diagnosis: o.Diagnosis, Text: limit.Text}, api.Warn
		switch {
		case limit.Banned > 0 && limit.Banned >= limit.Allowances:
			level, f.Advice = api.Error, "Every exit is banned for sending too much. It is no outage: traffic resumes within the quota when the bans end."
		case !limit.Pressed && limit.Source == api.SourceSet:
			continue
		case !limit.Pressed:
			level, f.Advice = api.Info, "Traffic is kept within that."
		case limit.Scope == api.ByAccount:
			f.Advice = "More exits will not help: slow the client, or get a larger quota for the account."
		case limit.Scope == api.ByRange:
			f.Advice = "Slow the client, or add exits from other ranges."
		default:
			f.Advice = "Slow the client, or add exits: each address brings an allowance of its own."
		}
		l.addFinding(level, 310+scaleCount(o.LastHour.Requests), f)
	}
}

// isOutlier reports whether a class is blocked far more than the other exits are.
func (c *Cluster) isOutlier() bool {
	const (
		minBlocked = 3   // exits; two can fail together by chance
		minShare   = 0.6 // of those tried, so that clearly most of the class is blocked
		minMargin  = 0.3 // over the other exits' share, or the origin simply blocks many
	)
	return c.Blocked >= minBlocked && c.triedElsewhere > 0 && c.Share >= minShare && c.Share-c.Elsewhere >= minMargin
}

// addBlockedDomains omits a class whose blocked exits are just those of a narrower one.
func (l *findingList) addBlockedDomains(clusters []Cluster) {
	type members struct {
		first exit.ID
		count int
	}
	reported := map[members]bool{}
	for _, c := range clusters {
		key := members{c.firstBlocked, c.Blocked}
		switch {
		case reported[key]:
		case c.isOutlier():
			reported[key] = true
			l.addBlockedDomain(&c)
		case !c.Isolated.IsZero():
			l.addFinding(api.Info, 500+scaleCount(c.Blocked), Finding{
				Kind: KindRangeIsolated, Origin: c.Origin, By: c.By, Class: c.Class,
				Text:   fmt.Sprintf("%s is in a cooldown on %s after several blocks; %d of its %d exits are blocked now.", c.Class, c.Origin, c.Blocked, c.Exits),
				Advice: "Its exits that work stay in use, and the others are tried again later.",
			})
		}
	}
}

func (l *findingList) addBlockedDomain(c *Cluster) {
	name := c.Class
	if c.By == exit.ByCohort.String() || c.By == exit.ByGateway.String() {
		name = "The " + c.By + " " + c.Class
	}
	f := Finding{Kind: KindDomainBlocked, Origin: c.Origin, By: c.By, Class: c.Class,
		Text:   fmt.Sprintf("%s is blocked on %s: %d of %s.", name, c.Origin, c.Blocked, formatCount(c.Exits, "exit")),
		Advice: fmt.Sprintf("More exits from this %s will not help on this origin.", strings.Replace(c.By, "asn", "ASN", 1))}
	if c.Tried < c.Exits {
		f.Text = fmt.Sprintf("%s is blocked on %s: %d of the %d tried among its %d exits.", name, c.Origin, c.Blocked, c.Tried, c.Exits)
	}
	l.addFinding(api.Warn, 500+scaleCount(c.Blocked), f)
}
