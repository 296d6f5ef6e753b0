// Package codec is the state format: records as batches of bytes, and a log of
// batches as its live records. The file and the cluster share it.
package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/exitvane/exitvane/internal/engine"
)

// Version rises only with a change that earlier releases cannot skip over.
const Version = 1

// NewVersionError explains why state of a later format version is not used.
func NewVersionError(version int) error {
	return fmt.Errorf("the state has format version %d, newer than this exitvane's %d, and is left untouched; upgrade, or name another location for state",
		version, Version)
}

// A batch is one zstd frame with a checksum, around a message in the protobuf
// wire format. Readers skip the fields and JSON names that they do not know,
// which is how the format grows without a new version. A number is never reused.
const (
	// batchPair is repeated. Pairs far outnumber all other records, so only they are binary.
	batchPair protowire.Number = 1
	// batchJSON is engine.Records as JSON, without the pairs.
	batchJSON protowire.Number = 2
)

const (
	// BatchRecords keeps a batch to some tens of kilobytes, so that it fits
	// bbolt's freed pages and no call occupies Valkey for long.
	BatchRecords = 2048
	// BatchesPerStep is how much of a long job is done at once. Changes and pins
	// are saved between steps, so a step should take milliseconds.
	BatchesPerStep = 8
	// SlackBytes keeps a small log from being rewritten all the time.
	SlackBytes = 1 << 20
	// maxBatchBytes bounds the allocation for a damaged frame.
	maxBatchBytes = 256 << 20
)

// Both constructors fail only for an invalid option.
var (
	getCompressor = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<10))
	})
	getDecompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBatchBytes))
	})
)

// EncodeRecords turns records into as many batches as they need.
func EncodeRecords(r engine.Records) (batches [][]byte, err error) {
	compressor, _ := getCompressor()
	for range (r.Len() + BatchRecords - 1) / BatchRecords {
		var batch engine.Records
		moveRecords(&batch, &r, BatchRecords)
		message, err := marshalBatch(batch)
		if err != nil {
			return nil, fmt.Errorf("encoding records: %w", err)
		}
		batches = append(batches, compressor.EncodeAll(message, nil))
	}
	return batches, nil
}

func marshalBatch(r engine.Records) ([]byte, error) {
	message := make([]byte, 0, 64*len(r.Pairs))
	var pair []byte
	var origin string
	for i := range r.Pairs {
		pair, origin = appendPair(pair[:0], &r.Pairs[i], origin), r.Pairs[i].Origin
		message = appendBytesField(message, batchPair, pair)
	}
	if r.Pairs = nil; r.Len() == 0 {
		return message, nil
	}
	others, err := json.Marshal(r)
	return appendBytesField(message, batchJSON, others), err
}

// DecodeBatch reads one batch, and fails if it is damaged.
func DecodeBatch(batch []byte) (engine.Records, error) {
	if len(batch) == 0 {
		return engine.Records{}, errors.New("the batch is empty")
	}
	decompressor, _ := getDecompressor()
	message, err := decompressor.DecodeAll(batch, nil)
	if err != nil {
		return engine.Records{}, err
	}
	return unmarshalBatch(message)
}

func unmarshalBatch(message []byte) (r engine.Records, err error) {
	var origin string
	pairs := make([]engine.PairRecord, 0, min(len(message)/32, BatchRecords))
	err = visitFields(message, func(number protowire.Number, _ uint64, value []byte) error {
		switch number {
		case batchPair:
			pair, err := unmarshalPair(value, origin)
			pairs, origin = append(pairs, pair), pair.Origin
			return err
		case batchJSON:
			return json.Unmarshal(value, &r)
		}
		return nil
	})
	if len(pairs) > 0 {
		r.Pairs = pairs
	}
	return r, err
}

func appendBytesField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// visitFields calls visit for each field of message. The wire type decides whether integer or value is set.
func visitFields(message []byte, visit func(number protowire.Number, integer uint64, value []byte) error) error {
	for len(message) > 0 {
		number, wireType, tagLength := protowire.ConsumeTag(message)
		if tagLength < 0 {
			return protowire.ParseError(tagLength)
		}
		message = message[tagLength:]
		var integer uint64
		var value []byte
		var length int
		switch wireType {
		case protowire.VarintType:
			integer, length = protowire.ConsumeVarint(message)
		case protowire.BytesType:
			value, length = protowire.ConsumeBytes(message)
		case protowire.Fixed32Type:
			bits, n := protowire.ConsumeFixed32(message)
			integer, length = uint64(bits), n
		default:
			length = protowire.ConsumeFieldValue(number, wireType, message)
		}
		if length < 0 {
			return protowire.ParseError(length)
		}
		message = message[length:]
		if err := visit(number, integer, value); err != nil {
			return err
		}
	}
	return nil
}

// SumSizes returns the number of bytes in batches.
func SumSizes(batches [][]byte) (size int) {
	for _, batch := range batches {
		size += len(batch)
	}
	return size
}

// EscapeName makes an environment's name safe in a file name or a key.
// Capitals are escaped too, as some file systems ignore case.
func EscapeName(environment string) string {
	var b strings.Builder
	for _, c := range []byte(environment) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}
