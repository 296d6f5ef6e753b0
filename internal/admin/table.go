package admin

import (
	"cmp"
	"encoding/csv"
	"iter"
	"mime"
	"reflect"
	"slices"
	"strings"
)

// exportBatchSize is how many rows an export holds at a time.
const exportBatchSize = 50_000

// table serves rows of one type as a sorted page of JSON, or as CSV.
type table[T any] struct {
	name string
	// Without a sort, rows come in the order of their ids.
	defaultSort string
	getID       func(*T) rowID
	columns     []column
}

func newTable[T any](name, defaultSort string, getID func(*T) rowID) table[T] {
	return table[T]{name, defaultSort, getID, listColumns(reflect.TypeFor[T](), "", nil)}
}

// serveRows returns the requested page, having read rows to the end. For format=csv it writes the response instead.
func (t table[T]) serveRows(r *request, rows iter.Seq[T]) (page Page[T], err error) {
	sort := cmp.Or(r.getParam("sort"), t.defaultSort)
	requested := t.parsePageRange(r, sort)
	if format := parseChoice(r, "format", "json", "csv"); r.err != nil {
		return page, r.err
	} else if format == "csv" {
		return page, t.writeCSV(r, listExportRows(r, requested, rows))
	}
	page, last := requested.selectPage(r.Context(), rows)
	if last != nil {
		page.Next = cursor{sort, *last}.String()
	}
	return page, r.Context().Err()
}

func (t table[T]) parsePageRange(r *request, sort string) pageRange[T] {
	p := pageRange[T]{limit: r.parseNumber("limit", defaultLimit, 1, maxLimit), offset: r.parseNumber("offset", 0, 0, maxOffset)}
	if text := r.getParam("after"); text != "" {
		c, ok := parseCursor(text)
		if p.after = &c.sortKey; !ok || c.Sort != sort {
			r.rejectParam("after", `the "next" of a page with the same sort`)
		}
	}
	name, descending := strings.CutPrefix(sort, "-")
	i := slices.Index(t.listColumnNames(), name)
	if sort != "" && i < 0 {
		r.rejectParam("sort", "one of "+joinWords(t.listColumnNames())+", with - before it to descend")
	}
	p.descending, p.getKey = descending, func(row *T) (key sortKey) {
		if i >= 0 {
			key = t.columns[i].getSortKey(row)
		}
		key.ID = t.getID(row)
		return key
	}
	return p
}

func (t table[T]) listColumnNames() []string {
	return slices.Collect(mapSeq(slices.Values(t.columns), func(c column) string { return c.name }))
}

func (t table[T]) writeCSV(r *request, rows iter.Seq[T]) error {
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": t.name + ".csv"}))
	out, record := csv.NewWriter(r.beginResponse("text/csv; charset=utf-8")), t.listColumnNames()
	defer out.Flush()
	_ = out.Write(record)
	var row T // declared once, as it escapes
	for row = range rows {
		for i, c := range t.columns {
			record[i] = c.formatCell(&row)
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	return nil
}

// listExportRows yields one page if a limit is given, and otherwise every row, sorted a batch at a time.
// Each batch costs a scan of all rows, so more than one batch is sorted only if an order is requested.
func listExportRows[T any](r *request, requested pageRange[T], rows iter.Seq[T]) iter.Seq[T] {
	if r.getParam("limit") != "" {
		page, _ := requested.selectPage(r.Context(), rows)
		return slices.Values(page.Items)
	}
	if r.getParam("sort") == "" && requested.after == nil && requested.offset == 0 {
		n := 0
		for range rows {
			if n++; n > exportBatchSize {
				return rows
			}
		}
	}
	return func(yield func(T) bool) {
		for requested.limit = exportBatchSize; r.Context().Err() == nil; requested.offset = 0 {
			var page Page[T]
			page, requested.after = requested.selectPage(r.Context(), rows)
			for _, row := range page.Items {
				if !yield(row) {
					return
				}
			}
			if requested.after == nil {
				return
			}
		}
	}
}
