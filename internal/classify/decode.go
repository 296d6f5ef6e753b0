package classify

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/bits"
	"runtime"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/exitvane/exitvane/internal/h1"
)

const (
	// MaxPrefix is how much of a body, as it comes over the wire, is looked at.
	MaxPrefix = 32 << 10
	// MaxDecoded is how much of a compressed prefix is decompressed.
	MaxDecoded = 64 << 10
	// MaxPage is the largest body, compressed or not, that block_unless searches to its end.
	MaxPage = 2 << 20
	// maxDecoders is how many bodies are decompressed at once. A site can make each decoder take about 16 MiB.
	maxDecoders = 8
	// maxZstdWindow is the most that RFC 9659 lets an HTTP server ask for.
	maxZstdWindow = 8 << 20
)

// parseCoding returns the name of a response's content coding, or "" if that cannot be decoded.
func parseCoding(h h1.Header) string {
	i := h.Index("Content-Encoding")
	if i < 0 {
		return "identity"
	}
	coding := cmp.Or(strings.ToLower(strings.TrimSpace(h[i].Value)), "identity")
	if h[i+1:].Has("Content-Encoding") || !slices.Contains([]string{"identity", "gzip", "x-gzip", "deflate", "br", "zstd"}, coding) {
		return ""
	}
	return coding
}

// decoder keeps the decompressors, whose tables cost more to make than to use.
type decoder struct {
	source bytes.Reader
	page   []byte
	gzip   gzip.Reader
	flate  io.ReadCloser
	brotli brotli.Reader
	zstd   *zstd.Decoder
}

// decoders holds those that are free. Decompression waits for nothing but a processor, so more than one for each gains nothing.
var decoders = func() chan *decoder {
	free := make(chan *decoder, min(runtime.GOMAXPROCS(0), maxDecoders))
	for range cap(free) {
		free <- new(decoder)
	}
	return free
}()

// decodeBody passes use the first limit bytes that a body decompresses to, and whether those
// are all. The body may be cut anywhere. The page is valid only during the call.
func decodeBody(h h1.Header, body []byte, limit int, use func(page []byte, isWhole bool)) {
	coding := parseCoding(h)
	if coding == "identity" || len(body) == 0 {
		use(body[:min(len(body), limit)], len(body) <= limit)
		return
	}
	d := <-decoders
	defer func() { decoders <- d }()
	defer d.source.Reset(nil)
	d.page = slices.Grow(d.page[:0], limit)[:limit]
	r, err := d.openReader(coding, body)
	size := 0
	// io.ReadFull would report a complete body like a truncated one.
	for err == nil && size < limit {
		var n int
		n, err = r.Read(d.page[size:])
		size += n
	}
	use(d.page[:size], errors.Is(err, io.EOF))
}

func (d *decoder) openReader(coding string, prefix []byte) (r io.Reader, err error) {
	d.source.Reset(prefix)
	switch coding {
	case "gzip", "x-gzip":
		return &d.gzip, d.gzip.Reset(&d.source)
	case "deflate":
		// "deflate" means zlib, but some servers leave out its two-byte header.
		if len(prefix) >= 2 && prefix[0]&0x0f == 8 && (int(prefix[0])<<8|int(prefix[1]))%31 == 0 {
			d.source.Reset(prefix[2:])
		}
		if d.flate == nil {
			d.flate = flate.NewReader(nil)
		}
		return d.flate, d.flate.(flate.Resetter).Reset(&d.source, nil)
	case "br":
		d.source.Reset(prefix[1:])
		header := bytes.NewReader([]byte{narrowWindow(prefix[0], len(d.page))})
		return &d.brotli, d.brotli.Reset(io.MultiReader(header, &d.source))
	case "zstd":
		if d.zstd == nil {
			// With a concurrency of one it starts no goroutine, and so needs no Close.
			d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return nil, err
			}
		}
		return d.zstd, d.zstd.Reset(&d.source)
	}
	return nil, errors.ErrUnsupported
}

// narrowWindow rewrites the first byte of a brotli stream to ask for a window just larger than
// limit. The decoder fills its whole window, of up to 16 MiB, before it gives out anything;
// and output that fits in the window does not depend on the window's size (RFC 7932, section 4).
func narrowWindow(header byte, limit int) byte {
	// Section 9.1: if the lowest bit is set, the next three, unless zero, are the window's bits less 17.
	const fieldMask, fieldBase = 0b1110, 17
	asked, enough := int(header&fieldMask)>>1, max(1, bits.Len(uint(limit))-fieldBase)
	if header&1 == 0 || asked <= enough {
		return header
	}
	return header&^fieldMask | byte(enough<<1)
}
