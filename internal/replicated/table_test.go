package replicated

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestConcurrentWritesConvergeOnBothNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first, second Table
		first.Write("key", []byte("a"))
		second.Write("key", []byte("b"))
		fromFirst, fromSecond := first.DrainChanges(), second.DrainChanges()
		first.MergeRecords(fromSecond)
		second.MergeRecords(fromFirst)
		if a, b := string(first.Read("key").Value), string(second.Read("key").Value); a != "b" || b != "b" {
			t.Fatalf("the nodes hold %q and %q, expected b on both", a, b)
		}
		if repeated := first.DrainChanges(); len(repeated) != 0 {
			t.Fatalf("merged records were drained again: %v", repeated)
		}
	})
}

func TestDeletionSupersedesAWriteFromAClockThatIsAhead(t *testing.T) {
	var table Table
	remote := []Record{{Key: "key", Value: []byte("a"), Written: time.Now().Add(time.Hour)}}
	table.MergeRecords(remote)
	table.Write("key", nil)
	table.MergeRecords(remote)
	if records := table.ListByPrefix(""); len(records) != 0 {
		t.Fatalf("the deleted register was restored: %v", records)
	}
}

func TestOnlyTombstonesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		table.Write("live", []byte("a"))
		table.Write("deleted", nil)
		if count := len(table.ExportRecords()); count != 2 {
			t.Fatalf("exported %d records, expected 2", count)
		}
		time.Sleep(tombstoneLifetime + time.Second)
		if records := table.ExportRecords(); len(records) != 1 || records[0].Key != "live" {
			t.Fatalf("exported %v, expected only the live register", records)
		}
	})
}
