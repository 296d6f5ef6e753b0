package admin

import (
	"cmp"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
)

func listCells(r *request) (any, error) {
	states, classes := parseChoices(r, "state", analysis.PairStates), r.parseDomainFilter()
	kind, isGrouped := r.parseGrouping()
	if !isGrouped {
		rows := filterSeq(r.Engine.Cells(r.getOriginParam(), r.getExitParam()), func(c *api.Cell) bool { return states.matches(c.State) && classes.Matches(&c.FailureDomains) })
		return newTable("matrix", "", func(c *api.Cell) rowID { return rowID{c.Origin, string(c.Exit)} }).serveRows(r, rows)
	}
	// One origin is grouped at a time, which bounds memory by the number of classes.
	cells := flatMapSeq(listRequestedOrigins(r), func(o api.Origin) []analysis.DomainCell {
		return analysis.ListDomainCells(r.Engine, o.Name, r.getExitParam(), kind, classes)
	})
	rows := filterSeq(cells, func(c *analysis.DomainCell) bool { return states.matches(c.State) })
	return newTable("matrix", "", func(c *analysis.DomainCell) rowID { return rowID{c.Origin, c.Class} }).serveRows(r, rows)
}

func forgetCells(r *request) (any, error) {
	return Deleted{r.Engine.ForgetPairs(r.getOriginParam(), r.getExitParam())}, nil
}

// ControlledPair is a pair's state after a control.
type ControlledPair struct {
	State api.PairState `json:"state"`
	Effect
}

func releasePair(r *request) (any, error) {
	origin, id := r.getOriginParam(), r.getExitParam()
	if origin == "" || id == "" {
		return nil, newBadRequestError("a pair needs both origin and exit; origins/{id}/release and exits/{id}/release free all pairs of one")
	}
	hasChanged, err := r.Engine.ReleasePair(origin, id)
	view, viewErr := r.Engine.Exit(id)
	effect := chooseEffect(hasChanged, string(id)+" on "+origin, "is released.", "has no cooldown to end.")
	response := ControlledPair{api.StateUntried, effect.withNote(describeUnavailability(&view))}
	for cell := range r.Engine.Cells(origin, id) {
		response.State = cell.State
	}
	return response, cmp.Or(err, viewErr)
}
