package cache

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// An entry's file holds the body, then its metadata as JSON, then a footer with the metadata's
// length and CRC. The metadata has a CRC for each block of the body, and no byte is served before
// its block is verified. So files need no fsync and no rename: an incomplete one fails the checks.
const (
	blockSize       = 64 << 10
	rangeBufferSize = 4 * blockSize
	footerSize      = 8
	maxMetadataSize = 16 << 20
	// maxPreverifiedSize is how much of a body is verified when its entry is loaded into memory.
	maxPreverifiedSize = 16 << 20
	// formatVersion seeds the metadata's CRC, so that a file in another format is discarded.
	formatVersion = 1
)

var (
	crcTable     = crc32.MakeTable(crc32.Castagnoli)
	blockBuffers = sync.Pool{New: func() any { return new([blockSize]byte) }}
	rangeBuffers = sync.Pool{New: func() any { return new([rangeBufferSize]byte) }}
	errDamaged   = errors.New("the cache entry is damaged")
)

// metadata is the part of a response that is stored as JSON.
type metadata struct {
	Selector selector
	Source   Source
	// Generated is the time at which the response's age was 0.
	Generated time.Time
	// Head is set only in a file. It is in HTTP/1 syntax, because field values need not be UTF-8.
	Head []byte
	// Size is -1 while a body of undeclared length is being received.
	Size      int64
	Checksums []uint32
}

// encodeMetadata returns all that follows the body in the file.
func (r *response) encodeMetadata() []byte {
	m := r.metadata
	m.Head = r.head.AppendHead(nil)
	encoded, _ := json.Marshal(m) // A failure makes a damaged entry.
	checksum := crc32.Update(formatVersion, crcTable, encoded)
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(encoded, uint32(len(encoded))), checksum)
}

func readMetadata(file *os.File) (m metadata, info fs.FileInfo, err error) {
	if info, err = file.Stat(); err != nil {
		return m, nil, err
	}
	var footer [footerSize]byte
	_, err = file.ReadAt(footer[:], info.Size()-footerSize)
	length := int64(binary.BigEndian.Uint32(footer[:]))
	if err != nil || length > maxMetadataSize {
		return m, nil, errDamaged
	}
	encoded, offset := make([]byte, length), info.Size()-footerSize-length
	if _, err := file.ReadAt(encoded, offset); err != nil || crc32.Update(formatVersion, crcTable, encoded) != binary.BigEndian.Uint32(footer[4:]) ||
		json.Unmarshal(encoded, &m) != nil || m.Size != offset || int64(len(m.Checksums)) != (m.Size+blockSize-1)/blockSize {
		return m, nil, errDamaged
	}
	return m, info, nil
}

// readResponse loads the response in a file, with its body if that is at most maxMemoryBodySize.
func readResponse(path string, expected selector) (*response, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, _, err := readMetadata(file)
	head, headErr := h1.ParseResponse(string(m.Head))
	if err != nil || headErr != nil || m.Selector != expected {
		return nil, errDamaged
	}
	m.Head = nil
	r := &response{metadata: m, head: *head}
	r.computeLifetime()
	if r.Size > maxMemoryBodySize {
		// Damage that is found before the head is sent is a plain miss. Later damage needs a resumeWriter.
		return r, r.copyVerified(io.Discard, file, 0, min(r.Size, maxPreverifiedSize))
	}
	body := bytes.NewBuffer(make([]byte, 0, r.Size))
	err = r.copyVerified(body, file, 0, r.Size)
	r.body = body.Bytes()
	return r, err
}

// copyVerified copies the body from start to end out of a complete entry's file.
func (r *response) copyVerified(w io.Writer, file *os.File, start, end int64) error {
	buffer := rangeBuffers.Get().(*[rangeBufferSize]byte)
	defer rangeBuffers.Put(buffer)
	for offset := start - start%blockSize; offset < end; offset += rangeBufferSize {
		data := buffer[:min(rangeBufferSize, r.Size-offset)]
		_, err := file.ReadAt(data, offset)
		if actual := appendChecksums(nil, 0, data); err != nil || !slices.Equal(actual, r.Checksums[offset/blockSize:][:len(actual)]) {
			return errDamaged
		}
		if _, err := w.Write(data[max(0, start-offset):min(int64(len(data)), end-offset)]); err != nil {
			return err
		}
	}
	return nil
}

// appendChecksums extends the block CRCs of a body of that size by data.
func appendChecksums(checksums []uint32, size int64, data []byte) []uint32 {
	for offset := int(size % blockSize); len(data) > 0; offset = 0 {
		if offset == 0 {
			checksums = append(checksums, 0)
		}
		last, length := &checksums[len(checksums)-1], min(len(data), blockSize-offset)
		*last, data = crc32.Update(*last, crcTable, data[:length]), data[length:]
	}
	return checksums
}

// rewriteMetadata replaces all that follows the body, and returns the file's new size.
func (r *response) rewriteMetadata(path string) (fileSize int64, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	length, err := file.WriteAt(r.encodeMetadata(), r.Size)
	fileSize = r.Size + int64(length)
	return fileSize, errors.Join(err, file.Truncate(fileSize), file.Close())
}

func removeFile(path string) {
	if os.Remove(path) != nil {
		// Windows removes no open file. An empty one is removed at the next start.
		_ = os.Truncate(path, 0)
	}
}
