package usage

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/environment"
	"github.com/exitvane/exitvane/internal/outcome"
)

var testTime = outcome.At(time.Date(2027, 1, 8, 12, 0, 0, 0, time.UTC))

func TestEvictedOriginsStayInTheSum(t *testing.T) {
	table := NewTable(&environment.Environment{})
	table.AddUsage(table.OpenHandle(Key{Pool: "main", Origin: "large.example"}), &api.Usage{Requests: 1, BytesSent: 1e6}, testTime)
	for i := range 2 * maxOrigins {
		table.AddUsage(table.OpenHandle(Key{Pool: "main", Origin: strconv.Itoa(i)}), &api.Usage{Requests: 1, BytesSent: 1}, testTime)
	}
	rows := table.ReportUsage(ByOrigin, Filter{})
	if sum := sumRows(rows); len(rows) != maxOrigins+1 || sum != table.sumCounters(ByPool, "") {
		t.Errorf("%d rows with the sum %+v", len(rows), sum)
	}
	if table.counters[ByOrigin]["large.example"] == nil {
		t.Error("the largest origin was evicted")
	}
}

func BenchmarkAdd(b *testing.B) {
	table, exits := NewTable(&environment.Environment{Saving: true}), make([]string, 100)
	for i := range exits {
		exits[i] = "198.51.100." + strconv.Itoa(i) + ":8080"
	}
	for i := 0; b.Loop(); i++ {
		table.AddUsage(table.OpenHandle(Key{Pool: "main", Origin: "shop.example", Exit: exits[i%len(exits)]}), &api.Usage{Requests: 1, BytesSent: 1000}, testTime)
	}
}

func TestMergedDayCountersCountTowardsTheDailyLimit(t *testing.T) {
	table := NewTable(&environment.Environment{})
	for i := range maxOriginsPerDay {
		table.MergeRecord(&Record{By: ByDay, Name: dayKey{"2027-01-08", "main", strconv.Itoa(i), ""}.String(), Total: api.Usage{Requests: 1}}, testTime)
	}
	table.AddUsage(table.OpenHandle(Key{Pool: "main", Origin: "late.example"}), &api.Usage{Requests: 7}, testTime)
	if rows := table.ReportUsage(ByOrigin, Filter{Since: "2027-01-08"}); !slices.Contains(rows, View{Other, api.Usage{Requests: 7}}) {
		t.Errorf("none of the %d rows has the 7 requests past the limit", len(rows))
	}
}

func TestBufferedTrafficStaysInItsDayAndBudgetPeriod(t *testing.T) {
	table, tomorrow := NewTable(&environment.Environment{}), testTime.Add(24*time.Hour)
	handle := table.OpenHandle(Key{Pool: "main", Origin: "shop.example"})
	table.AddUsage(handle, &api.Usage{BytesSent: 100}, testTime)
	table.AddUsage(handle, &api.Usage{BytesSent: 5}, tomorrow)
	if budgets := table.CheckPool(nil, "main", Budgets{Day: 1000, Month: 1000}, tomorrow); budgets[0].Used != 5 || budgets[1].Used != 105 {
		t.Errorf("the day has used %d bytes and the month %d; expected 5 and 105", budgets[0].Used, budgets[1].Used)
	}
	if rows := table.ReportUsage(ByDay, Filter{Until: "2027-01-08"}); !slices.Equal(rows, []View{{"2027-01-08", api.Usage{BytesSent: 100}}}) {
		t.Errorf("the first day has the rows %+v", rows)
	}
}

func TestRetractionSpansTheStartOfAnHour(t *testing.T) {
	var history History
	history.AddCounts(api.Counts{Delivered: 3}, testTime.Add(-time.Minute))
	history.AddCounts(api.Counts{Delivered: 1}, testTime)
	retracted, hours := history.RetractCounts(api.Counts{Delivered: 2}, testTime), history.Hours(testTime)
	if retracted.Delivered != 2 || len(hours) != 2 || hours[0].Delivered != 2 || hours[1].Delivered != 0 {
		t.Errorf("retracted %+v, which leaves %+v", retracted, hours)
	}
}
