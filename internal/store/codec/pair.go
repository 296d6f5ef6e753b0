package codec

import (
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// The fields of a pair that are not varints. An absent field is zero, but
// an absent origin is that of the previous pair in the batch.
const (
	pairOrigin protowire.Number = 1
	pairExit   protowire.Number = 2
	pairScore  protowire.Number = 3
)

// pairIntegers holds a pair's integer fields, indexed by field number.
type pairIntegers [18]uint64

// copyFields maps each varint field to its number. It writes to p if toRecord is set, and otherwise to v.
func (v *pairIntegers) copyFields(p *engine.PairRecord, toRecord bool) {
	copyInteger(&v[4], &p.Trials, toRecord)
	copyInteger(&v[5], &p.Good, toRecord)
	copyInteger(&v[6], &p.Streak, toRecord)
	copyInteger(&v[7], &p.Kind, toRecord)
	copyInteger(&v[8], &p.Status, toRecord)
	copyBool(&v[9], &p.Seen, toRecord)
	copyTime(&v[10], &p.LastGood, toRecord)
	copyTime(&v[11], &p.LastBad, toRecord)
	copyTime(&v[12], &p.Until, toRecord)
	copyTime(&v[13], &p.Decided, toRecord)
	copyInteger(&v[14], &p.Gap, toRecord)
	copyInteger(&v[15], &p.Removed, toRecord)
	copyInteger(&v[16], &p.New.Good, toRecord)
	copyInteger(&v[17], &p.New.Bad, toRecord)
}

func copyInteger[T ~uint8 | ~uint16 | ~uint32 | ~int64](stored *uint64, field *T, toRecord bool) {
	if toRecord {
		*field = T(*stored)
	} else {
		*stored = uint64(*field)
	}
}

func copyBool(stored *uint64, field *bool, toRecord bool) {
	if toRecord {
		*field = *stored != 0
	} else {
		*stored = protowire.EncodeBool(*field)
	}
}

// copyTime stores Unix milliseconds, and 0 for the zero time.
func copyTime(stored *uint64, field *time.Time, toRecord bool) {
	if toRecord && *stored != 0 {
		*field = time.UnixMilli(int64(*stored)).UTC()
	} else if !toRecord && !field.IsZero() {
		*stored = uint64(field.UnixMilli())
	}
}

func appendPair(b []byte, p *engine.PairRecord, previousOrigin string) []byte {
	if p.Origin != previousOrigin {
		b = appendBytesField(b, pairOrigin, []byte(p.Origin))
	}
	b = appendBytesField(b, pairExit, []byte(p.Exit))
	b = protowire.AppendFixed32(protowire.AppendTag(b, pairScore, protowire.Fixed32Type), math.Float32bits(p.Score))
	var integers pairIntegers
	integers.copyFields(p, false)
	for number, integer := range integers {
		if integer != 0 {
			b = protowire.AppendVarint(protowire.AppendTag(b, protowire.Number(number), protowire.VarintType), integer)
		}
	}
	return b
}

func unmarshalPair(message []byte, previousOrigin string) (engine.PairRecord, error) {
	p := engine.PairRecord{Origin: previousOrigin}
	var integers pairIntegers
	err := visitFields(message, func(number protowire.Number, integer uint64, value []byte) error {
		switch {
		case number == pairOrigin:
			p.Origin = string(value)
		case number == pairExit:
			p.Exit = exit.ID(value)
		case int(number) < len(integers):
			integers[number] = integer
		}
		return nil
	})
	p.Score = math.Float32frombits(uint32(integers[pairScore]))
	integers.copyFields(&p, true)
	return p, err
}
