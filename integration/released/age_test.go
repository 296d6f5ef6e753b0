package released_test

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
)

// age is how old a fixture is. Cooldowns end and sessions expire, so each run moves
// the fixture's times forward by its age, and changes nothing else. This file
// knows format 1 by itself: the product's codec is what is under test.
type age struct {
	made  time.Time
	shift time.Duration
}

func recordTime(t *testing.T, fixture string) {
	time.Sleep(time.Second) // The time is cut to whole seconds, and must follow all in the fixture.
	record(t, fixture+".made", []byte(time.Now().UTC().Format(time.RFC3339)))
}

func computeFixtureAge(t *testing.T, fixture string) age {
	made, err := time.Parse(time.RFC3339, string(readTestdata(t, fixture+".made")))
	expectNoError(t, err)
	return age{made, time.Since(made).Truncate(time.Second)}
}

// describe writes a value of the admin API so that it reads the same in every run.
func (a age) describe(path string, leaf gjson.Result) string {
	if when, err := time.Parse(time.RFC3339Nano, leaf.Str); err == nil {
		return fmt.Sprintf("made%+dms", when.Add(-a.shift).Sub(a.made).Milliseconds())
	}
	if path == "score" || path == "rate" { // Their last digits drift as time passes.
		return fmt.Sprintf("about %.2g", leaf.Num)
	}
	return leaf.Raw
}

// The numbers of format 1's fields.
const (
	batchPair, batchJSON        = 1, 2
	firstPairTime, lastPairTime = 10, 13
)

func (a age) undoShift(t *testing.T, batch []byte) []byte {
	message, err := zstd.DecodeTo(nil, batch)
	expectNoError(t, err)
	var fresh []byte
	forEachField(t, message, func(number protowire.Number, raw []byte) {
		content, _ := protowire.ConsumeBytes(raw[protowire.SizeTag(number):])
		switch number {
		case batchPair:
			content = a.shiftPair(t, content)
		case batchJSON:
			content = jsonTime.ReplaceAllFunc(content, a.shiftJSON)
		}
		fresh = protowire.AppendBytes(protowire.AppendTag(fresh, number, protowire.BytesType), content)
	})
	return zstd.EncodeTo(nil, fresh)
}

func forEachField(t *testing.T, message []byte, visit func(number protowire.Number, raw []byte)) {
	for len(message) > 0 {
		number, _, n := protowire.ConsumeField(message)
		expectNoError(t, protowire.ParseError(n))
		visit(number, message[:n])
		message = message[n:]
	}
}

func (a age) shiftPair(t *testing.T, pair []byte) (fresh []byte) {
	forEachField(t, pair, func(number protowire.Number, raw []byte) {
		if number >= firstPairTime && number <= lastPairTime {
			milliseconds, _ := protowire.ConsumeVarint(raw[protowire.SizeTag(number):])
			raw = protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), milliseconds+uint64(a.shift.Milliseconds()))
		}
		fresh = append(fresh, raw...)
	})
	return fresh
}

var jsonTime = regexp.MustCompile(`"(\w+)":"(2\d{3}-\d\d-\d\dT[^"]+)"`)

func (a age) shiftJSON(member []byte) []byte {
	parts := jsonTime.FindSubmatch(member)
	name := string(parts[1])
	when, _ := time.Parse(time.RFC3339Nano, string(parts[2])) // Go wrote it.
	when = when.Add(a.shift).UTC()
	switch now := time.Now().UTC(); name {
	case "start": // of an hour's counts
		when = when.Truncate(time.Hour)
	case "period": // of a monthly budget
		when = time.Date(now.Year(), now.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	return fmt.Appendf(nil, "%q:%q", name, when.Format(time.RFC3339Nano))
}
