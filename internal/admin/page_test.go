package admin

import (
	"cmp"
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"
)

func TestSelectPageMatchesFullSort(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 7))
	for range 500 {
		rows := random.Perm(random.IntN(60))
		w := pageRange[int]{offset: random.IntN(20), limit: 1 + random.IntN(10), descending: random.IntN(2) == 0, getKey: func(n *int) sortKey {
			return sortKey{Number: float64(*n % 5), ID: rowID{strconv.Itoa(100 + *n)}}
		}}
		sorted := slices.SortedFunc(slices.Values(rows), func(a, b int) int {
			if w.descending {
				return cmp.Or(b%5-a%5, a-b)
			}
			return cmp.Or(a%5-b%5, a-b)
		})
		page, last := w.selectPage(t.Context(), slices.Values(rows))
		expected := sorted[min(len(rows), w.offset):min(len(rows), w.offset+w.limit)]
		if more := len(rows) > w.offset+w.limit; !slices.Equal(page.Items, expected) || page.Total != len(rows) || (last != nil) != more {
			t.Fatalf("%+v of %v gives %+v and last %v, expected %v", w, rows, page, last, expected)
		}
	}
}

func TestSelectPageBoundsMemory(t *testing.T) {
	type row struct {
		n int
		_ [1000]byte
	}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	w := pageRange[row]{limit: 10, descending: true, getKey: func(r *row) sortKey { return sortKey{Number: float64(r.n)} }}
	w.selectPage(t.Context(), func(yield func(row) bool) {
		for n := range 50_000 { // each is the best so far
			yield(row{n: n})
		}
		if held := heap() - before; held > 5e6 {
			t.Errorf("%d bytes are held of 50 MB read", held)
		}
	})
}

func TestSelectPageStopsOnCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	page, _ := pageRange[int]{limit: 1, getKey: func(*int) sortKey { return sortKey{} }}.selectPage(ctx, slices.Values(make([]int, 100_000)))
	if page.Total > 2000 {
		t.Errorf("%d rows were read", page.Total)
	}
}

func FuzzCursor(f *testing.F) {
	f.Add(cursor{"-score", sortKey{0.25, "é", rowID{"shop.example", "[::1]:80~ab"}}}.String())
	f.Add("e30")
	f.Add("%")
	f.Fuzz(func(t *testing.T, text string) {
		if c, ok := parseCursor(text); ok {
			if again, ok := parseCursor(c.String()); !ok || again != c {
				t.Errorf("%+v comes back as %+v", c, again)
			}
		}
	})
}
