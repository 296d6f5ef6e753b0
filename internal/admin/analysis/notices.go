package analysis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/store"
)

// ListNotices returns the findings that need no scan of the matrix, the most important first.
func ListNotices(e *engine.Engine, status *api.Status, sources []source.Status, state *store.Status) []Finding {
	l := findingList{}
	if status.NetworkDown {
		l.addFinding(api.Error, 900, Finding{Kind: KindNetworkDown,
			Text:   "Nearly all exits fail at once, which points to this machine's network or to a shared login.",
			Advice: "Check the network, DNS and the provider's account. Traffic returns by itself."})
	}
	for _, p := range status.Pools {
		l.addPoolHealth(e, p)
		l.addBudget(p)
	}
	for _, source := range sources {
		l.addSource(source)
	}
	if state.Problem != "" {
		l.addFinding(api.Warn, 800, Finding{Kind: KindState, Text: "State is not being saved: " + state.Problem,
			Advice: "Traffic goes on from memory, but a restart would lose what has been learned since."})
	}
	if state.SetAside != "" {
		l.addFinding(api.Info, 800, Finding{Kind: KindState, Text: "A damaged state file was set aside as " + state.SetAside + ".",
			Advice: "What it held has to be learned again, unless you restore a backup."})
	}
	if status.OpaqueOnly {
		l.addFinding(api.Warn, 700, Finding{Kind: KindOpaqueTraffic,
			Text:   "Only opaque HTTPS tunnels are seen, so blocks can only be inferred from the sizes of responses.",
			Advice: "To see statuses, turn on inspect, or have clients send feedback to http://exitvane.internal/feedback through the proxy."})
	}
	slices.SortStableFunc(l, func(a, b Finding) int { return cmp.Compare(b.Importance, a.Importance) })
	return l
}

func (l *findingList) addPoolHealth(e *engine.Engine, p api.Pool) {
	f := Finding{Kind: KindPoolDown, Pool: p.Name}
	ejected, disabled := p.States[api.ExitStateEjected], p.States[api.ExitDisabled]
	switch {
	case p.Exits == 0:
		f.Text, f.Advice = fmt.Sprintf("Pool %s has no exits.", p.Name), "Check its sources."
		l.addFinding(api.Error, 800, f)
	case ejected+disabled == p.Exits:
		f.Text = fmt.Sprintf("No exit of pool %s is usable: %d resting, %d disabled.", p.Name, ejected, disabled)
		_, f.Advice = summarizeEjections(e, p.Name)
		l.addFinding(api.Error, 800, f)
	case 2*ejected >= p.Exits:
		f.Kind, f.Text = KindExitsEjected, fmt.Sprintf("Pool %s is down to %d of %d exits.", p.Name, p.Exits-ejected-disabled, p.Exits)
		_, f.Advice = summarizeEjections(e, p.Name)
		l.addFinding(api.Warn, 750, f)
	}
}

func (l *findingList) addBudget(p api.Pool) {
	b := p.Budget
	if b == nil || float64(b.Used) < usage.WarningShare*float64(b.Bytes) {
		return
	}
	f := Finding{Kind: KindBudget, Pool: p.Name, Advice: "Raise the budget and reload, or wait until it renews in " + api.FormatDuration(time.Until(b.Renews)) + "."}
	if b.IsExhausted() {
		f.Text = fmt.Sprintf("Pool %s has spent its budget of %s, and carries no traffic.", p.Name, b)
		l.addFinding(api.Error, 850, f)
		return
	}
	f.Text = fmt.Sprintf("Pool %s has used %d%% of its budget of %s.", p.Name, int(100*float64(b.Used)/float64(b.Bytes)), b)
	l.addFinding(api.Warn, 850, f)
}

func (l *findingList) addSource(source source.Status) {
	f := Finding{Kind: KindStaleSource, Pool: source.Pool}
	switch {
	case source.Error != "":
		f.Text, f.Advice = fmt.Sprintf("The list %s cannot be read: %s", source.Source, source.Error), "It gives no exits until it can."
		if !source.Loaded.IsZero() {
			f.Advice = fmt.Sprintf("Its last good copy, with %s, read %s ago, stays in use.", formatCount(source.Exits, "exit"), api.FormatDuration(time.Since(source.Loaded)))
		}
		l.addFinding(api.Warn, 780, f)
	case source.Skipped > 0:
		f.Kind, f.Text = KindSkippedLines, fmt.Sprintf("The list %s has %s that cannot be read.", source.Source, formatCount(source.Skipped, "line"))
		f.Advice = "The log names them, as does caddy exitvane check --dry-run."
		l.addFinding(api.Info, 500, f)
	}
}

// summarizeEjections counts the exits of a pool, or for "" of all, that are ejected on all origins. advice names the most common reason.
func summarizeEjections(e *engine.Engine, pool string) (count int, advice string) {
	countByReason, top := map[string]int{}, ""
	for x := range e.Exits() {
		if x.State == api.ExitStateEjected && (pool == "" || slices.Contains(x.Pools, pool)) {
			count++
			countByReason[x.Reason]++
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(countByReason)) {
		if countByReason[reason] > countByReason[top] {
			top = reason
		}
	}
	switch advice = "The list of exits gives the reason for each."; len(countByReason) {
	case 0:
		return count, advice
	case 1:
		return count, fmt.Sprintf("The cause: %s.", top)
	}
	return count, fmt.Sprintf("The commonest cause, on %s: %s. %s", formatCount(countByReason[top], "exit"), top, advice)
}

// ListCacheFindings reports a cache that cannot write, and what a cache would save where there is none.
func ListCacheFindings(status cache.Status) []Finding {
	const minPotentialSaving = 100 * humanize.KByte
	var l findingList
	if status.Enabled && status.Error != "" {
		l.addFinding(api.Warn, 400, Finding{
			Kind: KindCacheError, Text: "The cache cannot store responses: " + status.Error,
			Advice: "Requests are forwarded without it. Free some disk space, or lower max_size.",
		})
	}
	if saving := status.PotentialSaving; saving.Bytes >= minPotentialSaving {
		cost := ""
		if saving.Cost > 0 {
			cost = fmt.Sprintf(", which cost %s at your prices,", humanize.FtoaWithDigits(max(saving.Cost, 1e-6), 6))
		}
		l.addFinding(api.Info, 600, Finding{
			Kind: KindCacheOff,
			Text: fmt.Sprintf("A cache would have saved %s%s in the last %s: %s fetched an asset again that was still fresh or unchanged.",
				humanize.Bytes(saving.Bytes), cost, api.FormatDuration(time.Since(saving.Since)), formatCount(int(saving.Requests), "request")),
			Advice: "Add `cache` to the exitvane handler, or run serve with --cache.",
		})
	}
	return l
}
