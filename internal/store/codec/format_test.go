package codec

import (
	"math"
	"reflect"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

var fixtureTime = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSampleRecords() engine.Records {
	return engine.Records{
		Exits:    []engine.ExitRecord{{Exit: "a:1", Country: "de", Banned: fixtureTime}},
		Pairs:    []engine.PairRecord{{Origin: "shop.example", Exit: "a:1", Score: 1, Trials: 30, Good: 30, LastGood: fixtureTime}},
		Sessions: []engine.SessionRecord{{SessionKey: api.SessionKey{Name: "cart"}, Exit: "a:1", Generation: 2}},
	}
}

// replayChanges returns the live records of a log with one batch for each of the changes.
func replayChanges(t *testing.T, changes ...engine.Records) (all engine.Records) {
	var log [][]byte
	for _, r := range changes {
		batches, err := EncodeRecords(r)
		requireNoError(t, err)
		log = append(log, batches...)
	}
	_, _, err := ReplayLog(log, func(r engine.Records) { moveRecords(&all, &r, math.MaxInt) })
	requireNoError(t, err)
	return all
}

// A list that is added to engine.Records and not to listKinds is noticed here.
func TestEveryKindOfRecordIsStoredOnceAndCanBeRemoved(t *testing.T) {
	for field := range reflect.TypeFor[engine.Records]().Fields() {
		_, removable := field.Type.Elem().FieldByName("Removed")
		one := func(removal engine.Removal) (r engine.Records) {
			list := reflect.MakeSlice(field.Type, 1, 1)
			if removable {
				list.Index(0).FieldByName("Removed").Set(reflect.ValueOf(removal))
			}
			reflect.ValueOf(&r).Elem().FieldByIndex(field.Index).Set(list)
			return r
		}
		if got := replayChanges(t, one(0), one(0)); got.Len() != 1 {
			t.Errorf("%s: a record written twice came back %d times", field.Name, got.Len())
		}
		if !removable {
			continue
		}
		if got := replayChanges(t, one(0), one(engine.Forgotten)); got.Len() != 0 {
			t.Errorf("%s: a forgotten record came back", field.Name)
		}
		evicted := one(engine.Evicted)
		if DropEvictions(&evicted); evicted.Len() != 0 {
			t.Errorf("%s: an eviction would reach other nodes", field.Name)
		}
	}
}

// fillFields gives every field a value of its own, so that a field which is added to
// the record and not to the format is noticed.
func fillFields(t *testing.T, v reflect.Value, n *int64) {
	*n++
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(fixtureTime.Add(time.Duration(*n) * time.Millisecond)))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			fillFields(t, field, n)
		}
	case v.Kind() == reflect.String:
		v.SetString(string(rune('a' + *n)))
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(*n).Convert(v.Type()))
	default:
		t.Fatalf("the format has no place for a %s", v.Type())
	}
}

func TestEveryFieldOfAPairIsStored(t *testing.T) {
	expected := engine.Records{Pairs: make([]engine.PairRecord, 1)}
	fillFields(t, reflect.ValueOf(&expected.Pairs[0]).Elem(), new(int64))
	batches, err := EncodeRecords(expected)
	requireNoError(t, err)
	got, err := DecodeBatch(batches[0])
	requireNoError(t, err)
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got  %+v\nexpected %+v", got, expected)
	}
}

func TestFieldsOfLaterReleasesAreSkipped(t *testing.T) {
	expected := engine.Records{Pairs: newSampleRecords().Pairs[:1], Exits: []engine.ExitRecord{{Exit: "a:1"}}}
	pair := protowire.AppendVarint(protowire.AppendTag(appendPair(nil, &expected.Pairs[0], ""), 90, protowire.VarintType), 7)
	pair = appendBytesField(pair, 91, []byte("later"))
	pair = protowire.AppendFixed64(protowire.AppendTag(pair, 92, protowire.Fixed64Type), 7)
	message := appendBytesField(appendBytesField(nil, 90, []byte("later")), batchPair, pair)
	message = appendBytesField(message, batchJSON, []byte(`{"exits":[{"exit":"a:1","later":1}],"later":[{}]}`))
	if got, err := unmarshalBatch(message); err != nil || !reflect.DeepEqual(got, expected) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReplayKeepsTheLatestPin(t *testing.T) {
	pin := func(id exit.ID, generation uint32, created int64) engine.SessionRecord {
		return engine.SessionRecord{SessionKey: api.SessionKey{Name: "s"}, Exit: id, Generation: generation, Created: time.Unix(created, 0)}
	}
	deleted := engine.SessionRecord{SessionKey: api.SessionKey{Name: "s"}, Removed: engine.Forgotten}
	for name, log := range map[string][]engine.SessionRecord{
		"repinned":                  {pin("old", 0, 1), pin("new", 1, 1)},
		"old pin drained after new": {pin("new", 1, 1), pin("old", 0, 1)},
		"deleted and made again":    {pin("old", 5, 1), deleted, pin("new", 0, 2)},
		"expired and made again":    {pin("old", 5, 1), pin("new", 0, 2)},
	} {
		var changes []engine.Records
		for _, record := range log {
			changes = append(changes, engine.Records{Sessions: []engine.SessionRecord{record}})
		}
		if got := replayChanges(t, changes...); len(got.Sessions) != 1 || got.Sessions[0].Exit != "new" {
			t.Errorf("%s: got %+v", name, got.Sessions)
		}
	}
}

func TestReplayJoinsAnOriginsHours(t *testing.T) {
	hour := func(n int, requests uint64) api.Bucket {
		return api.Bucket{Start: fixtureTime.Add(time.Duration(n) * time.Hour), Counts: api.Counts{Requests: requests}}
	}
	var changes []engine.Records
	for _, o := range []engine.OriginRecord{
		{Hours: []api.Bucket{hour(0, 9)}},
		{Removed: engine.Evicted},
		{Hours: []api.Bucket{hour(1, 5), hour(2, 1)}},
		{Hours: []api.Bucket{hour(2, 6), hour(3, 1)}},
		{Hours: []api.Bucket{hour(3, 7), hour(4, 1)}},
	} {
		changes = append(changes, engine.Records{Origins: []engine.OriginRecord{o}})
	}
	got := replayChanges(t, changes...)
	expected := []engine.OriginRecord{{Hours: []api.Bucket{hour(1, 5), hour(2, 6), hour(3, 7), hour(4, 1)}}}
	if !reflect.DeepEqual(got.Origins, expected) {
		t.Errorf("got %+v", got.Origins)
	}
}

func FuzzBatch(f *testing.F) {
	message, err := marshalBatch(newSampleRecords())
	requireNoError(f, err)
	f.Add(message)
	f.Add(message[:60])
	f.Fuzz(func(t *testing.T, message []byte) {
		r, err := unmarshalBatch(message)
		if err != nil {
			return
		}
		again, err := marshalBatch(r)
		if err != nil {
			return // JSON reads some times that it will not write.
		}
		if r2, err := unmarshalBatch(again); err != nil || r2.Len() != r.Len() {
			t.Errorf("%d records came back as %d: %v", r.Len(), r2.Len(), err)
		}
	})
}
