package codec

import (
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/replicated"
)

// recordKey is equal for two records if the later replaces the earlier. Its first element is the kind.
type recordKey [4]string

// listKinds has one entry for each list in r. A new kind of record needs only
// an entry: it is encoded as JSON, which releases that do not know it skip.
func listKinds(r *engine.Records) []recordList {
	return []recordList{
		newList(&r.Exits, func(x *engine.ExitRecord) (recordKey, engine.Removal) {
			return recordKey{"exit", string(x.Exit)}, x.Removed
		}),
		newList(&r.Origins, func(o *engine.OriginRecord) (recordKey, engine.Removal) {
			return recordKey{"origin", o.Origin}, o.Removed
		}),
		newList(&r.Pairs, func(p *engine.PairRecord) (recordKey, engine.Removal) {
			return recordKey{"pair", p.Origin, string(p.Exit)}, p.Removed
		}),
		newList(&r.Sessions, identifyPin),
		newList(&r.Usage, func(u *engine.UsageRecord) (recordKey, engine.Removal) {
			return recordKey{"usage", string(u.By), u.Name}, u.Removed
		}),
		newList(&r.Registers, func(r *replicated.Record) (recordKey, engine.Removal) {
			return recordKey{"register", r.Key}, 0 // A tombstone is a live record.
		}),
	}
}

func identifyPin(s *engine.SessionRecord) (recordKey, engine.Removal) {
	return recordKey{"pin", s.User, s.Name, s.Origin}, s.Removed
}

// recordList is a typedList of any record type.
type recordList interface {
	// moveFrom appends up to limit records from the front of source, which has the same type.
	moveFrom(source recordList, limit int)
	// retainBackward filters the list in place, from the last record to the first.
	retainBackward(keep func(recordKey, engine.Removal) bool)
}

type typedList[R any] struct {
	records  *[]R
	identify func(*R) (recordKey, engine.Removal)
}

func newList[R any](records *[]R, identify func(*R) (recordKey, engine.Removal)) recordList {
	return typedList[R]{records, identify}
}

func (l typedList[R]) moveFrom(source recordList, limit int) {
	from := source.(typedList[R]).records
	count := min(len(*from), limit)
	*l.records, *from = append(*l.records, (*from)[:count]...), (*from)[count:]
}

func (l typedList[R]) retainBackward(keep func(recordKey, engine.Removal) bool) {
	records, first := *l.records, len(*l.records)
	for i := len(records) - 1; i >= 0; i-- {
		if keep(l.identify(&records[i])) {
			first--
			records[first] = records[i]
		}
	}
	*l.records = records[first:]
}

// moveRecords moves records from the front of from, until to has maxLength.
func moveRecords(to, from *engine.Records, maxLength int) {
	sources := listKinds(from)
	for i, list := range listKinds(to) {
		list.moveFrom(sources[i], maxLength-to.Len())
	}
}

func retainRecords(r *engine.Records, keep func(recordKey, engine.Removal) bool) {
	for _, list := range listKinds(r) {
		list.retainBackward(keep)
	}
}

// DropEvictions removes the records that only report an eviction from this node's memory.
func DropEvictions(r *engine.Records) {
	retainRecords(r, func(_ recordKey, removal engine.Removal) bool { return removal != engine.Evicted })
}

// ClearDeltas clears the New parts, which Merge would add a second time.
func ClearDeltas(r *engine.Records) {
	for i := range r.Pairs {
		r.Pairs[i].New = engine.Trials{}
	}
	for i := range r.Usage {
		r.Usage[i].New = api.Usage{}
	}
}

// TakeUncommitted removes and returns the pins that a backend has yet to commit.
func TakeUncommitted(r *engine.Records) (pins []engine.SessionRecord) {
	r.Sessions = slices.DeleteFunc(r.Sessions, func(pin engine.SessionRecord) bool {
		if !pin.Unsettled {
			return false
		}
		pin.Unsettled = false
		pins = append(pins, pin)
		return true
	})
	return pins
}
