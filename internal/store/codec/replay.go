package codec

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

// ReplayLog passes the live records of a log to merge, and returns the numbers of live and of all records.
// One engine wrote the log, so its last version of each record is authoritative: the batches are read
// from the newest back. A batch that cannot be decoded is reported after all others have been merged.
func ReplayLog(batches [][]byte, merge func(engine.Records)) (liveCount, totalCount int, damage error) {
	// A set of a million keys would be slow, and a collision among their hashes has a probability below 1e-7.
	seed, seenHashes := maphash.MakeSeed(), map[uint64]struct{}{}
	isLive := func(key recordKey, removal engine.Removal) bool {
		seenCount := len(seenHashes)
		seenHashes[maphash.Comparable(seed, key)] = struct{}{}
		return len(seenHashes) > seenCount && removal == 0
	}
	origins, pins := latestOrigins{}, latestPins{}
	for i, batch := range slices.Backward(batches) {
		r, err := DecodeBatch(batch)
		if err != nil {
			damage = fmt.Errorf("batch %d of %d cannot be read: %w", i+1, len(batches), err)
			continue
		}
		totalCount += r.Len()
		origins.addEarlier(r.Origins)
		pins.addEarlier(r.Sessions)
		r.Origins, r.Sessions = nil, nil
		retainRecords(&r, isLive)
		liveCount += r.Len()
		merge(r)
	}
	var assembled engine.Records
	for _, origin := range origins {
		assembled.Origins = append(assembled.Origins, origin.OriginRecord)
	}
	// In this order, an engine at its limit evicts the least recently used sessions.
	assembled.Sessions = slices.SortedFunc(maps.Values(pins), func(a, b engine.SessionRecord) int { return a.LastUsed.Compare(b.LastUsed) })
	retainRecords(&assembled, func(_ recordKey, removal engine.Removal) bool { return removal == 0 })
	merge(assembled)
	return liveCount + assembled.Len(), totalCount, damage
}

// latestPins holds each pin's last record, with one exception. A new pin is written before
// the engine adopts it, so the one that it replaces may follow it in the log.
type latestPins map[recordKey]engine.SessionRecord

func (pins latestPins) addEarlier(records []engine.SessionRecord) {
	for _, pin := range slices.Backward(records) {
		key, removal := identifyPin(&pin)
		later, seen := pins[key]
		if !seen || later.Removed == 0 && removal == 0 && pin.Created.Equal(later.Created) && pin.Generation > later.Generation {
			pins[key] = pin
		}
	}
}

// latestOrigins holds each origin's last record, with the earlier hours of those before it.
type latestOrigins map[string]*assembledOrigin

type assembledOrigin struct {
	engine.OriginRecord
	// isComplete is set on reaching a removal, which voids all earlier records.
	isComplete bool
}

func (origins latestOrigins) addEarlier(records []engine.OriginRecord) {
	for _, o := range slices.Backward(records) {
		switch later := origins[o.Origin]; {
		case later == nil:
			origins[o.Origin] = &assembledOrigin{o, o.Removed != 0}
		case later.isComplete || o.Removed != 0:
			later.isComplete = true
		case len(later.Hours) > 0:
			earlier := slices.DeleteFunc(o.Hours, func(h api.Bucket) bool { return !h.Start.Before(later.Hours[0].Start) })
			later.Hours = append(earlier, later.Hours...)
		}
	}
}
