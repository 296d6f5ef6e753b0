package proxy

import (
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/upstream"
)

const (
	// How long the scan waits for the start of a body. A body of unknown length may be a stream, which must not be delayed.
	scanTime       = time.Second
	streamScanTime = 250 * time.Millisecond
	// maxScanBytes is how many bytes all bodies together may take while block_unless waits for their ends.
	maxScanBytes = 64 << 20
	// smallBufferSize holds a short response, so that many concurrent ones do not take a large buffer each.
	smallBufferSize = 4 << 10
)

// pendingResponse is the origin's response before any of it has been sent to the client. It is a bodyScanner.
type pendingResponse struct {
	*h1.Response
	conn *upstream.Conn
	// buffered is the body so far, and err how it ended: io.EOF if well, nil if it has not.
	buffered []byte
	err      error
	// borrowed is what buffered has taken from memory, beyond netx.CopyBufferSize.
	memory   *semaphore.Weighted
	borrowed int64
}

func (r *pendingResponse) isComplete() bool  { return errors.Is(r.err, io.EOF) }
func (r *pendingResponse) isTruncated() bool { return r.err != nil && !r.isComplete() }

// growBuffer does nothing if the buffer holds size bytes already.
func (r *pendingResponse) growBuffer(size int) {
	if smaller := r.buffered; cap(smaller) < size {
		r.buffered = append(netx.GetBuffer(size)[:0], smaller...)
		netx.PutBuffer(smaller)
	}
}

func (r *pendingResponse) releaseBuffer() {
	if netx.PutBuffer(r.buffered); r.borrowed > 0 {
		r.memory.Release(r.borrowed)
	}
}

// readAt replaces the buffered bytes from offset on with the next of the body. A slow stream stays in the small buffer.
func (r *pendingResponse) readAt(offset int, deadline time.Time) error {
	if len(r.buffered) == cap(r.buffered) {
		r.growBuffer(netx.CopyBufferSize)
	}
	n, err := r.conn.ReadBody(r.buffered[offset:cap(r.buffered)], deadline)
	r.buffered = r.buffered[:offset+n]
	return err
}

// fillBuffer reads until size bytes are buffered, the body has ended, or the deadline has passed.
func (r *pendingResponse) fillBuffer(size int, deadline time.Time) {
	for r.err == nil && len(r.buffered) < size {
		err := r.readAt(len(r.buffered), deadline)
		if netx.IsTimeout(err) {
			return
		}
		r.err = err
	}
}

func (r *pendingResponse) readPrefix(wait bool) ([]byte, bool) {
	deadline := netx.PastDeadline
	if wait && r.Header.Has("Content-Length") {
		deadline = time.Now().Add(scanTime)
	} else if wait {
		deadline = time.Now().Add(streamScanTime)
	}
	r.growBuffer(smallBufferSize)
	r.fillBuffer(classify.MaxPrefix, deadline)
	return r.buffered, r.isComplete()
}

func (r *pendingResponse) readAll() ([]byte, bool) {
	deadline := time.Now().Add(scanTime)
	for size := netx.CopyBufferSize; ; size *= 2 {
		r.growBuffer(size)
		r.fillBuffer(size, deadline)
		if r.err != nil || len(r.buffered) < size || size >= classify.MaxPage || !r.memory.TryAcquire(int64(size)) {
			return r.buffered, r.isComplete()
		}
		r.borrowed += int64(size)
	}
}

// A bodyScanner gives classifyResponse as much of a body as it asks for.
type bodyScanner interface {
	// readPrefix returns up to classify.MaxPrefix bytes or more, as sent. Without wait it takes only what has arrived.
	readPrefix(wait bool) (prefix []byte, complete bool)
	// readAll returns the whole body, or false if that is unavailable within the limits.
	readAll() (body []byte, ok bool)
}

// staticBody is a body, or its prefix, that has passed already.
type staticBody struct {
	prefix   []byte
	complete bool
}

func (b staticBody) readPrefix(bool) ([]byte, bool) { return b.prefix, b.complete }
func (b staticBody) readAll() ([]byte, bool)        { return b.prefix, b.complete }

// classifyResponse is the one classifier of an origin's responses: plain, inspected, in a
// cleartext tunnel or to a probe. The caller adds the timing and, with title, the signature.
func classifyResponse(detector *classify.Detector, head classify.Response, body bodyScanner, now time.Time) (_ outcome.Outcome, title string) {
	o := outcome.Outcome{Kind: outcome.Responded, Status: head.Status, Sent: true, WAF: classify.IdentifyWAF(head.Header), RateLimit: classify.ParseRateLimit(head.Header, now)}
	if head.Status >= http.StatusBadRequest {
		o.RetryAfter = classify.ParseRetryAfter(head.Header, now)
	}
	required, requiresBody := detector.HasRequirements(head)
	result := classify.ScanResult{Rule: detector.MatchHead(head), Undecided: requiresBody}
	scan := result.Rule == "" && detector.NeedsBody(head)
	if prefix, complete := body.readPrefix(scan); scan {
		result = detector.ScanBody(head, prefix, complete)
	}
	if scan && result.Undecided {
		if whole, ok := body.readAll(); ok {
			result.Rule, result.Undecided = detector.ScanCompleteBody(head, whole)
		}
	}
	switch o.Detail, o.Blocked = result.Rule, result.Rule != ""; {
	case blockrule.BlockUnless.OwnsRule(result.Rule):
		o.Requirement = outcome.Missed
	case !o.Blocked && required && !result.Undecided:
		o.Requirement = outcome.Met
	}
	return o, result.Title
}
