package admin

import (
	"cmp"
	"slices"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
)

// Heatmap is a page of rows by a page of origins.
type Heatmap struct {
	By      string           `json:"by"`
	Origins Page[api.Origin] `json:"origins"`
	Page[*analysis.HeatRow]
}

func showHeatmap(r *request) (any, error) {
	kind, isGrouped := r.parseGrouping()
	builder := analysis.NewHeatmapBuilder(r.Engine, listRequestedExits(r), kind, isGrouped)
	states, originStates := parseChoices(r, "state", analysis.PairStates), parseChoices(r, "origin_state", analysis.PairStates)
	rowRange, originRange, matchesSearch := parseHeatmapRowRange(r, builder), parseHeatmapOriginRange(r), r.parseSearch("origin_q")
	if r.err != nil {
		return nil, r.err
	}
	// A filter on states must find the same rows on any page of origins, so it
	// reads them all. Without one, only the page is read, which is far cheaper.
	readsAll := len(states)+len(originStates) > 0
	origins := filterSeq(listRequestedOrigins(r), func(o *api.Origin) bool {
		o.Minutes, o.Hours, o.Failures, o.FailureDomains = nil, nil, nil, nil
		return matchesSearch(o.Name) && (!readsAll || new(builder.CountOrigin(o.Name)).HasAny(originStates))
	})
	response := Heatmap{By: cmp.Or(r.getParam("by"), "exit")}
	response.Origins, _ = originRange.selectPage(r.Context(), origins)
	for _, origin := range response.Origins.Items {
		if !readsAll && r.Context().Err() == nil {
			builder.CountOrigin(origin.Name)
		}
	}
	rows := slices.DeleteFunc(builder.Rows, func(row *analysis.HeatRow) bool { return !row.States.HasAny(states) })
	response.Page, _ = rowRange.selectPage(r.Context(), slices.Values(rows))
	for _, origin := range response.Origins.Items {
		if r.Context().Err() == nil {
			builder.AppendColumn(origin.Name, response.Items)
		}
	}
	return response, r.Context().Err()
}

func parseHeatmapOriginRange(r *request) pageRange[api.Origin] {
	order := cmp.Or(parseChoice(r, "origin_sort", "busiest", "worst", "name"), "busiest")
	return pageRange[api.Origin]{
		limit: r.parseNumber("origin_limit", 50, 1, 200), offset: r.parseNumber("origin_offset", 0, 0, maxOffset), descending: true,
		getKey: func(o *api.Origin) sortKey {
			worst := float64(2*slices.Index(api.Diagnoses, o.Diagnosis)) + analysis.ComputeRatio(o.Blocked, o.Pairs)
			return newHeatmapKey(order, o.Name, float64(o.TwoDays.Requests), worst)
		},
	}
}

func parseHeatmapRowRange(r *request, builder *analysis.HeatmapBuilder) pageRange[*analysis.HeatRow] {
	order := cmp.Or(parseChoice(r, "sort", "worst", "busiest", "name"), "worst")
	return pageRange[*analysis.HeatRow]{
		limit: r.parseNumber("limit", 100, 1, 500), offset: r.parseNumber("offset", 0, 0, maxOffset), descending: true,
		getKey: func(row **analysis.HeatRow) sortKey {
			return newHeatmapKey(order, (*row).Name, float64((*row).Trials), builder.WeighFailures(*row))
		},
	}
}

func newHeatmapKey(order, name string, busiest, worst float64) sortKey {
	return sortKey{Number: map[string]float64{"busiest": busiest, "worst": worst}[order], ID: rowID{name}}
}
