package admin

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"iter"
	"slices"
	"strings"
)

const (
	defaultLimit = 1000
	maxLimit     = 10_000
	// maxOffset bounds memory: an offset keeps all that it skips, a cursor nothing.
	maxOffset = 100_000
)

// Page is the response of a list.
type Page[T any] struct {
	Items []T `json:"items"`
	// Total counts the rows that match, on all pages.
	Total  int `json:"total"`
	Offset int `json:"offset"`
	Limit  int `json:"limit"`
	// Skipped counts the rows up to the cursor "after".
	Skipped int `json:"skipped,omitempty"`
	// Next is the value of "after" for the next page, if there is one.
	Next string `json:"next,omitempty"`
}

// rowID identifies a row within its table.
type rowID [3]string

// sortKey is a row's position in an order: by a number or a text, then by id.
type sortKey struct {
	Number float64 `json:"n,omitempty"`
	Text   string  `json:"t,omitempty"`
	ID     rowID   `json:"i"`
}

func (k *sortKey) compare(other *sortKey, descending bool) int {
	order := cmp.Or(cmp.Compare(k.Number, other.Number), strings.Compare(k.Text, other.Text))
	switch {
	case order == 0:
		return slices.Compare(k.ID[:], other.ID[:])
	case descending:
		return -order
	}
	return order
}

// cursor is the last row seen. Unlike an offset, it stays valid while rows come and go.
type cursor struct {
	Sort string `json:"s"`
	sortKey
}

func (c cursor) String() string {
	text, _ := json.Marshal(c)
	return base64.RawURLEncoding.EncodeToString(text)
}

func parseCursor(text string) (c cursor, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	ok = err == nil && json.Unmarshal(raw, &c) == nil
	return c, ok
}

// pageRange is the part of an order that is requested.
type pageRange[T any] struct {
	getKey        func(*T) sortKey
	descending    bool
	after         *sortKey
	offset, limit int
}

type keyedRow[T any] struct {
	sortKey
	row T
}

// selectPage reads all rows, and holds at most twice offset+limit of them at a time.
// last is the position of the page's last row, if others follow it.
func (p pageRange[T]) selectPage(ctx context.Context, rows iter.Seq[T]) (page Page[T], last *sortKey) {
	page = Page[T]{Items: []T{}, Offset: p.offset, Limit: p.limit}
	var (
		neededCount      = p.offset + p.limit
		candidates       []*keyedRow[T]
		cutoff           *sortKey    // no row after it can be on the page
		afterCursorCount int         // rows after the cursor
		current          keyedRow[T] // declared once, as it escapes
	)
	trim := func() {
		slices.SortFunc(candidates, func(a, b *keyedRow[T]) int { return a.compare(&b.sortKey, p.descending) })
		if len(candidates) >= neededCount {
			candidates = slices.Delete(candidates, neededCount, len(candidates))
			cutoff = &candidates[neededCount-1].sortKey
		}
	}
	for current.row = range rows {
		if page.Total++; page.Total%1024 == 0 && ctx.Err() != nil {
			break
		}
		current.sortKey = p.getKey(&current.row)
		if p.after != nil && current.compare(p.after, p.descending) <= 0 {
			continue
		}
		afterCursorCount++
		if cutoff != nil && current.compare(cutoff, p.descending) > 0 {
			continue
		}
		if candidates = append(candidates, new(current)); len(candidates) >= 2*neededCount {
			trim()
		}
	}
	trim()
	for _, candidate := range candidates[min(p.offset, len(candidates)):] {
		page.Items = append(page.Items, candidate.row)
	}
	page.Skipped = page.Total - afterCursorCount
	if afterCursorCount > neededCount {
		last = cutoff
	}
	return page, last
}

// filterSeq yields the rows for which keep is true.
func filterSeq[T any](rows iter.Seq[T], keep func(*T) bool) iter.Seq[T] {
	return func(yield func(T) bool) {
		var row T
		for row = range rows {
			if keep(&row) && !yield(row) {
				return
			}
		}
	}
}

// mapSeq yields what convert makes of each rop.
func mapSeq[T, U any](rows iter.Seq[T], convert func(T) U) iter.Seq[U] {
	return func(yield func(U) bool) {
		for row := range rows {
			if !yield(convert(row)) {
				return
			}
		}
	}
}

// flatMapSeq yields all that expand makes of each rop.
func flatMapSeq[T, U any](rows iter.Seq[T], expand func(T) []U) iter.Seq[U] {
	return func(yield func(U) bool) {
		for row := range rows {
			for _, part := range expand(row) {
				if !yield(part) {
					return
				}
			}
		}
	}
}
