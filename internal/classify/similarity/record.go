package similarity

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
)

// maxRecords is how many signatures an origin keeps. Past it, the least recently seen is evicted.
const maxRecords = 8

// A record is a learned signature, or its tombstone.
type record struct {
	api.Shape
	fingerprint fingerprint
}

func newRecord(s *streak, count frequency, proof api.Proof, now time.Time) *record {
	signature := *s.signature
	signature.Size = int64(s.size)
	return &record{fingerprint: s.fingerprint, Shape: api.Shape{
		ID: fmt.Sprintf("%08x", hashText(signature.String(), false)), Signature: signature, TicketBytes: int(s.ticketBytes), Proof: proof,
		StreakLength: s.responses, Compared: count.total, Similar: count.similar, InBaseline: count.similar > 0, Learned: now, LastSeen: now,
	}}
}

func (r *record) isActive() bool { return r.Forgotten.IsZero() }

// addExits keeps r.Exits sorted, distinct and bounded. It copies the slice, which ListStored has shared.
func (r *record) addExits(ids ...exit.ID) {
	exits := slices.Concat(r.Exits, ids)
	slices.Sort(exits)
	exits = slices.Compact(exits)
	r.Exits = exits[:min(len(exits), maxStreaks)]
}

func (d *Detector) findRecord(f fingerprint) *record {
	for _, r := range d.records {
		if r.isActive() && r.fingerprint.isSimilar(f) {
			return r
		}
	}
	return nil
}

func (d *Detector) storeRecord(r *record) {
	d.records = append(slices.DeleteFunc(d.records, func(old *record) bool { return old.fingerprint.isSimilar(r.fingerprint) }), r)
	if len(d.records) > maxRecords {
		slices.SortStableFunc(d.records, func(a, b *record) int { return b.LastSeen.Compare(a.LastSeen) })
		d.records = d.records[:maxRecords]
	}
}

// ListActive returns the shapes that are not forgotten, without their exits.
func (d *Detector) ListActive() (shapes []api.Shape) {
	for _, shape := range d.ListStored() {
		if shape.Exits = nil; shape.Forgotten.IsZero() {
			shapes = append(shapes, shape)
		}
	}
	return shapes
}

// ListStored returns what must be stored, tombstones included.
func (d *Detector) ListStored() (shapes []api.Shape) {
	for _, r := range d.records {
		shapes = append(shapes, r.Shape)
	}
	return shapes
}

// Merge adds shapes from a store or another node, and is idempotent. It returns
// the exits to release because their shape has been forgotten there.
func (d *Detector) Merge(shapes []api.Shape) (release []exit.ID) {
	for _, shape := range shapes {
		remote := &record{shape, newFingerprint(shape.Signature, shape.TicketBytes, 0)}
		i := slices.IndexFunc(d.records, func(r *record) bool { return r.fingerprint.isSimilar(remote.fingerprint) })
		if i < 0 {
			d.storeRecord(remote)
			continue
		}
		newer, older := d.records[i], remote
		if cmp.Or(remote.Forgotten, remote.Learned).After(cmp.Or(newer.Forgotten, newer.Learned)) {
			newer, older, d.records[i] = remote, newer, remote
		}
		if newer == remote && !newer.isActive() {
			release = append(release, d.forgetRecord(older, newer.Forgotten)...)
		} else if newer.isActive() && older.isActive() {
			newer.InBaseline, newer.Blocks = newer.InBaseline || older.InBaseline, max(newer.Blocks, older.Blocks)
			newer.LastSeen = slices.MaxFunc([]time.Time{newer.LastSeen, older.LastSeen}, time.Time.Compare)
			newer.addExits(older.Exits...)
		}
	}
	return release
}

// Forget turns a shape into a tombstone, and returns the exits that it had ejected.
func (d *Detector) Forget(id string, now time.Time) (release []exit.ID, found bool) {
	for _, r := range d.records {
		if r.ID == id && r.isActive() {
			return d.forgetRecord(r, now), true
		}
	}
	return nil, false
}

// ForgetAll deletes all streaks, and turns all shapes into tombstones.
func (d *Detector) ForgetAll(now time.Time) {
	*d = Detector{records: d.records}
	for _, r := range d.records {
		d.Forget(r.ID, now)
	}
}

func (d *Detector) forgetRecord(r *record, now time.Time) (release []exit.ID) {
	d.selectTable(r.fingerprint).deleteFunc(func(s *streak) bool { return s.isSimilar(r.fingerprint) })
	release, r.Exits, r.Forgotten = r.Exits, nil, now
	return release
}
