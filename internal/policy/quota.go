package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Quota allows at most Count requests in any Window.
type Quota struct {
	Count  int
	Window time.Duration
}

func (q Quota) String() string { return strconv.Itoa(q.Count) + "/" + formatDuration(q.Window) }

// Quotas is the value of exit_quota. The zero value leaves the quota to be learned.
type Quotas struct {
	// Set holds the quotas that the user wrote, the shortest window first.
	Set []Quota
	Off bool
}

// IsLearned reports whether the quota is left to be learned.
func (q Quotas) IsLearned() bool { return !q.Off && len(q.Set) == 0 }

// Learned is the value of exit_concurrent that leaves the cap to be learned.
const Learned = 0

// maxQuotas bounds the work of each pick. Sites count in two or three windows at most.
const maxQuotas = 8

func parseQuotas(words []string) (Quotas, error) {
	words = splitItems(words)
	switch text := strings.ToLower(strings.Join(words, " ")); {
	case text == "learned":
		return Quotas{}, nil
	case text == "off", text == "false", text == "unlimited":
		return Quotas{Off: true}, nil
	case len(words) > maxQuotas:
		return Quotas{}, fmt.Errorf("takes at most %d quotas, not %d", maxQuotas, len(words))
	}
	var set []Quota
	for _, word := range words {
		number, per, _ := strings.Cut(word, "/")
		count, countErr := strconv.Atoi(number)
		window, windowErr := ParseDuration(cmp.Or(ratePeriods[per], per))
		if countErr != nil || windowErr != nil || count < 1 || count > maxCount || window < time.Millisecond || window > maxDuration {
			return Quotas{}, NewValueError(word, `COUNT/WINDOW, such as 30/10s or 60/h, or "learned" or "off"`)
		}
		set = append(set, Quota{count, window})
	}
	slices.SortStableFunc(set, func(a, b Quota) int { return cmp.Compare(a.Window, b.Window) })
	return Quotas{Set: set}, nil
}

func formatQuotas(q Quotas) any {
	switch {
	case q.Off:
		return "off"
	case q.IsLearned():
		return "learned"
	}
	words := make([]string, len(q.Set))
	for i, quota := range q.Set {
		words[i] = quota.String()
	}
	return words
}
