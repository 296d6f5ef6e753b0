package container

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/exitvane/exitvane/internal/outcome"
)

func TestDequeAgreesWithASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var d Deque[int]
	var model []int
	for i := range 5000 {
		switch n := rng.IntN(100); {
		case n < 55 || len(model) == 0:
			d.Push(i)
			model = append(model, i)
		case n < 99:
			if got := d.Pop(); got != model[0] {
				t.Fatalf("popped %d, expected %d", got, model[0])
			}
			model = model[1:]
		default:
			d.Retain(func(n int) bool { return n%7 != 0 })
			model = slices.DeleteFunc(model, func(n int) bool { return n%7 == 0 })
		}
		if last := len(model) - 1; d.Len() != len(model) || last >= 0 && d.At(last) != model[last] {
			t.Fatalf("step %d: the deque has %d items, the slice %d", i, d.Len(), len(model))
		}
	}
}

func TestTimelineGivesEachItemOnceAtItsLatestTime(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	due := make([]outcome.Instant, 200)
	line := Timeline[int]{Due: func(i int) outcome.Instant { return due[i] }}
	for step := range 1000 {
		i := step % len(due)
		due[i] = outcome.Instant(1 + rng.IntN(500))
		line.Add(i)
	}
	expected := slices.Sorted(slices.Values(due))
	var got []outcome.Instant
	for now := range outcome.Instant(501) {
		for i, ok := line.PopDue(now); ok; i, ok = line.PopDue(now) {
			got, due[i] = append(got, now), 0
		}
	}
	if !slices.Equal(got, expected) || line.Next() != 0 {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestLRULosesItemsUsedOnceFirstAndPassesOverBusyOnes(t *testing.T) {
	l := NewLRU[int, int](10)
	for i := range 4 {
		l.Add(i, i)
	}
	l.Use(0)
	var lost []int
	for range 3 {
		key, _, _ := l.FindVictim(func(value int) bool { return value != 1 })
		l.Delete(key)
		lost = append(lost, key)
	}
	if _, _, ok := l.FindVictim(func(int) bool { return false }); ok || !slices.Equal(lost, []int{2, 3, 0}) {
		t.Errorf("lost %v", lost)
	}
}
