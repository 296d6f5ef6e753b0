package analysis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// FindingKind says what a finding is about.
type FindingKind string

// The kinds of finding. One about an origin as a whole is KindOrigin, and has its diagnosis.
const (
	KindNetworkDown     FindingKind = "network_down"
	KindPoolDown        FindingKind = "pool_down"
	KindExitsEjected    FindingKind = "exits_resting"
	KindBudget          FindingKind = "budget"
	KindStaleSource     FindingKind = "stale_source"
	KindSkippedLines    FindingKind = "skipped_lines"
	KindState           FindingKind = "state"
	KindOpaqueTraffic   FindingKind = "opaque_traffic"
	KindInferredBlock   FindingKind = "inferred_block"
	KindOrigin          FindingKind = "origin"
	KindLimit           FindingKind = "limit"
	KindDomainBlocked   FindingKind = "class_blocked"
	KindRangeIsolated   FindingKind = "range_isolated"
	KindFailingExits    FindingKind = "useless_exits"
	KindWAF             FindingKind = "guard"
	KindUnmetRule       FindingKind = "unmet_rule"
	KindDemotedSessions FindingKind = "demoted_sessions"
	KindCacheOff        FindingKind = "cache_off"
	KindCacheError      FindingKind = "cache_error"
)

// Levels runs from the least to the most important.
var Levels = []api.Level{api.Info, api.Warn, api.Error}

// maxNamedCount bounds the exits or sessions that one finding names.
const maxNamedCount = 50

// Finding is something that an operator should know, in plain words.
type Finding struct {
	Kind  FindingKind `json:"kind"`
	Level api.Level   `json:"level"`
	// Importance orders findings: the level counts in thousands.
	Importance float64 `json:"importance"`
	Text       string  `json:"text"`
	Advice     string  `json:"advice,omitempty"`

	Pool      string           `json:"pool,omitempty"`
	Origin    string           `json:"origin,omitempty"`
	Diagnosis api.Diagnosis    `json:"diagnosis,omitempty"`
	By        string           `json:"by,omitempty"`
	Class     string           `json:"class,omitempty"`
	WAF       string           `json:"guard,omitempty"`
	Shape     string           `json:"shape,omitempty"`
	Exits     []exit.ID        `json:"exits,omitempty"`
	Sessions  []api.SessionKey `json:"sessions,omitempty"`
}

type findingList []Finding

// addFinding appends f with its level, and an importance from the level and a weight below 1000.
func (l *findingList) addFinding(level api.Level, weight float64, f Finding) {
	f.Level, f.Importance = level, roundRatio(1000*float64(slices.Index(Levels, level))+weight)
	*l = append(*l, f)
}

// scaleCount maps a count onto 0 to 100, so that it orders findings of one kind only.
func scaleCount[T int | uint64](n T) float64 { return 100 * float64(n) / (float64(n) + 100) }

// ListFindings returns the findings about one origin, or for "" all that need a scan
// of the matrix. It scans once, for the classes and the exits alike.
func ListFindings(ctx context.Context, e *engine.Engine, origin string) []Finding {
	var l findingList
	finder, summaries := NewClusterFinder(e), ExitSummaries{}
	getEjections := sync.OnceValues(func() (int, string) { return summarizeEjections(e, "") })
	for o := range ListOrigins(ctx, e, origin) {
		l.addDiagnosis(&o, getEjections)
		l.addBlockRules(&o)
		l.addLimits(e, &o)
		l.addBlockedDomains(finder.ListClusters(&o, summaries))
	}
	if origin == "" {
		l.addFailingExits(summaries.ListFailingExits(e))
		l.addWAFBans(e)
		l.addDemotedSessions(e)
	}
	return l
}

func (l *findingList) addFailingExits(failing []FailingExit) {
	if len(failing) == 0 {
		return
	}
	f := Finding{Kind: KindFailingExits, Text: fmt.Sprintf("These %d exits fail everywhere: drop them.", len(failing)),
		Advice: "/exitvane/reports/drop gives the reason for each."}
	if len(failing) == 1 {
		f.Text, f.Advice = fmt.Sprintf("%s fails everywhere: drop it.", failing[0].Exit), "Reason: "+failing[0].Reason
	}
	for _, u := range failing[:min(len(failing), maxNamedCount)] {
		f.Exits = append(f.Exits, u.Exit)
	}
	level := api.Warn
	if !slices.ContainsFunc(failing, func(u FailingExit) bool { return !u.Disabled }) {
		level, f.Text = api.Info, fmt.Sprintf("Disabled, and failing everywhere: %s.", formatCount(len(failing), "exit"))
	}
	l.addFinding(level, 450, f)
}

func (l *findingList) addDemotedSessions(e *engine.Engine) {
	var demoted []api.SessionKey
	for s := range e.Sessions() {
		if s.Demoted {
			demoted = append(demoted, s.SessionKey)
		}
	}
	if len(demoted) == 0 {
		return
	}
	slices.SortFunc(demoted, func(a, b api.SessionKey) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Name, b.Name))
	})
	f := Finding{Kind: KindDemotedSessions, Sessions: demoted[:min(len(demoted), maxNamedCount)],
		Text:   fmt.Sprintf("%d sessions are demoted: the origin refuses the account, whatever the exit.", len(demoted)),
		Advice: "Read the session's decisions, fix or pause the account, then restore the session."}
	if len(demoted) == 1 {
		f.Text = fmt.Sprintf("Session %q is demoted: the origin refuses the account, whatever the exit.", demoted[0].Name)
	}
	l.addFinding(api.Warn, 420, f)
}

// addWAFBans names the WAFs that ban the same exits on many origins.
func (l *findingList) addWAFBans(e *engine.Engine) {
	const minOrigins, minBanned = 5, 2
	for _, g := range e.WAFGroups() {
		if g.Origins < minOrigins || len(g.Banned) < minBanned {
			continue
		}
		subject := fmt.Sprintf("%s, which protects %d sites,", g.Name, g.Origins)
		if g.Name == "" {
			subject = "An unidentified bot filter"
		}
		l.addFinding(api.Info, float64(len(g.Banned))/float64(g.Tried)*100, Finding{
			Kind: KindWAF, WAF: g.Name, Exits: g.Banned[:min(len(g.Banned), maxNamedCount)],
			Text:   fmt.Sprintf("%s bans the same %d of the %d exits tried on many sites.", subject, len(g.Banned), g.Tried),
			Advice: "New sites get the other exits first. If these are of no use elsewhere, ask your provider to replace them.",
		})
	}
}
