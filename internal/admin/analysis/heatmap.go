package analysis

import (
	"iter"
	"net/netip"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// HeatRow is an exit or a class, with a cell for each origin of its page.
type HeatRow struct {
	Name string `json:"name"`
	// Exits counts the row's exits, and Out those that are ejected or are disabled.
	Exits int `json:"exits"`
	Out   int `json:"out"`
	// ExitState and Egress are set where the row is one exit.
	ExitState api.ExitState `json:"exit_state,omitempty"`
	Egress    netip.Addr    `json:"egress,omitzero"`
	States    StateCounts   `json:"states"`
	// Cells has one entry for each origin, nil where nothing is known.
	Cells  []*Summary `json:"cells"`
	Trials int        `json:"-"`
}

// HeatmapBuilder makes a heat map in two passes, so that memory does not grow with
// the number of pairs: CountOrigin ranks all rows, and AppendColumn fills a page of them.
type HeatmapBuilder struct {
	Rows []*HeatRow

	engine      *engine.Engine
	kind        exit.DomainKind
	isGrouped   bool
	originCount int
	rowByExit   map[exit.ID]*HeatRow
}

// NewHeatmapBuilder makes a row for each exit, or if isGrouped for each of their classes of one kind.
func NewHeatmapBuilder(e *engine.Engine, exits iter.Seq[api.Exit], kind exit.DomainKind, isGrouped bool) *HeatmapBuilder {
	h := &HeatmapBuilder{engine: e, kind: kind, isGrouped: isGrouped, rowByExit: map[exit.ID]*HeatRow{}}
	byName := map[string]*HeatRow{}
	for v := range exits {
		name := string(v.ID)
		if h.isGrouped {
			name = getDomainName(&v.FailureDomains, h.kind)
		}
		row := byName[name]
		if row == nil {
			row = &HeatRow{Name: name, Cells: []*Summary{}}
			byName[name], h.Rows = row, append(h.Rows, row)
		}
		h.rowByExit[v.ID] = row
		row.Exits++
		if v.State == api.ExitStateEjected || v.State == api.ExitDisabled {
			row.Out++
		}
		if !h.isGrouped {
			row.ExitState, row.Egress = v.State, v.Egress
		}
	}
	return h
}

// CountOrigin counts an origin's pairs into the rows, and returns their sum.
func (h *HeatmapBuilder) CountOrigin(origin string) (column StateCounts) {
	for cell := range h.engine.Cells(origin, "") {
		if row := h.rowByExit[cell.Exit]; row != nil {
			*row.States.getCounter(cell.State)++
			*column.getCounter(cell.State)++
			row.Trials += cell.Trials
		}
	}
	h.originCount++
	return column
}

// WeighFailures weighs a row's failures. An ejected or disabled exit counts for every origin.
func (h *HeatmapBuilder) WeighFailures(t *HeatRow) float64 {
	s := t.States
	return float64(s.Quarantined) + 0.75*float64(s.Ejected) + 0.5*float64(s.HalfOpen) + 0.25*float64(s.Throttled) + 0.5*float64(t.Out*max(1, h.originCount))
}

// AppendColumn appends the cell of one origin to each row of page.
func (h *HeatmapBuilder) AppendColumn(origin string, page []*HeatRow) {
	groups := groups{}
	for _, row := range page {
		if g := groups.getOrCreate(row.Name); !h.isGrouped {
			for cell := range h.engine.Cells(origin, exit.ID(row.Name)) {
				g.addCell(&cell)
			}
		}
	}
	if h.isGrouped {
		for cell := range h.engine.Cells(origin, "") {
			if row := h.rowByExit[cell.Exit]; row != nil && groups[row.Name] != nil {
				groups[row.Name].addCell(&cell)
			}
		}
		groups.attachRecords(h.engine, origin, h.kind, nil)
	}
	for _, row := range page {
		var cell *Summary
		if g := groups[row.Name]; *g != (group{}) {
			cell = new(g.buildSummary())
		}
		row.Cells = append(row.Cells, cell)
	}
}
