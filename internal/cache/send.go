package cache

import (
	"errors"
	"hash/crc32"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// reuse says how a stored response came to be used.
type reuse struct {
	isCollapsed bool
	// forwardStatus is that of the response that the stored one replaces, and proxyFields the proxy's fields of it.
	forwardStatus int
	proxyFields   h1.Header
}

// sendStored is sendResponse for the request's entry. It removes the entry if that is unreadable.
func (x *transaction) sendStored(r *response, use reuse) (isDone bool) {
	if r.body != nil {
		return x.sendResponse(r, use, func(w *bodyWriter, start, end int64) error {
			_, err := w.Write(r.body[start:end])
			return err
		})
	}
	file, err := os.Open(x.cache.formatPath(x.entry.fileID))
	if err == nil {
		defer file.Close()
		isDone = x.sendResponse(r, use, func(w *bodyWriter, start, end int64) error { return r.copyVerified(w, file, start, end) })
	}
	if !isDone {
		x.cache.discardEntry(x.entry, errDamaged)
	}
	return isDone
}

// notModifiedFields are those that a 304 repeats (RFC 9110 section 15.4.5).
var notModifiedFields = []string{"Cache-Control", "Content-Location", "Date", "ETag", "Expires", "Last-Modified", "Vary", "Cache-Status", "Set-Cookie"}

// sendResponse sends r, or the 304 or 206 that the request asks for. If copyBody cannot read
// its source, the result is false and x.client resumes the body from the next response.
func (x *transaction) sendResponse(r *response, use reuse, copyBody func(w *bodyWriter, start, end int64) error) (isDone bool) {
	head := h1.Response{Status: r.head.Status, Reason: r.head.Reason, Header: append(make(h1.Header, 0, len(r.head.Header)+8), r.head.Header...)}
	start, end, isPartial := r.selectRange(x.Header)
	if r.isNotModified(x.Header) {
		head.Status, head.Reason = http.StatusNotModified, ""
		head.Header = slices.DeleteFunc(head.Header, func(f h1.Field) bool { return !slices.ContainsFunc(notModifiedFields, f.Is) })
	} else if isPartial && x.Method == http.MethodGet {
		head.Status, head.Reason = http.StatusPartialContent, ""
		head.Header.Set("Content-Range", formatContentRange(start, end, r.Size))
		head.Header.Set("Content-Length", strconv.FormatInt(end-start, 10))
	} else if r.Size >= 0 && head.HasBody(http.MethodGet) && !head.Header.Has("Content-Length") {
		head.Header.Add("Content-Length", strconv.FormatInt(r.Size, 10))
	}
	x.addReuseHeaders(&head.Header, r, use)
	w := x.newBodyWriter()
	x.client.WriteHead(&head)
	var err error
	if head.HasBody(x.Method) {
		err = copyBody(w, start, end)
	}
	if err != nil && w.err == nil && x.Context.Err() == nil {
		x.client = &resumeWriter{ResponseWriter: x.client, sentHead: &head, remaining: w.length, sentChecksum: w.checksum}
		return false
	}
	if x.recordHit(r, use, w.length); err != nil {
		x.client.Abort()
	} else {
		_ = x.client.Finish(nil)
	}
	return true
}

func (x *transaction) addReuseHeaders(header *h1.Header, r *response, use reuse) {
	header.Add("Age", strconv.FormatInt(int64(max(0, x.now.Sub(r.Generated))/time.Second), 10))
	status := "hit"
	if use.forwardStatus != 0 {
		status = "fwd=" + x.forwardReason + "; fwd-status=" + strconv.Itoa(use.forwardStatus)
	} else if use.isCollapsed {
		status = "fwd=miss; collapsed"
	}
	addCacheStatus(header, status+"; ttl="+strconv.FormatInt(int64(r.computeTTL(x.now)/time.Second), 10))
	if *header = append(*header, use.proxyFields...); use.forwardStatus == 0 {
		x.backend.AddHitHeaders(header)
	}
}

// addCacheStatus appends this cache to the list of RFC 9211.
func addCacheStatus(header *h1.Header, parameters string) {
	header.Add("Cache-Status", "exitvane; "+parameters)
}

// recordHit counts the body bytes that were sent as saved and, unless the origin was asked, the overhead of the original fetch too.
func (x *transaction) recordHit(r *response, use reuse, savedBytes int64) {
	if use.forwardStatus == 0 {
		savedBytes += r.Source.Overhead
	}
	x.backend.RecordHit(r.Source, savedBytes)
	x.cache.mu.Lock()
	defer x.cache.unlockAndCleanUp()
	if x.cache.stats.Hits++; use.forwardStatus == http.StatusNotModified {
		x.cache.stats.Revalidated++
	} else if use.isCollapsed {
		x.cache.stats.Collapsed++
	}
}

// bodyWriter writes a body to a client with a timeout for each write, and records what was sent.
type bodyWriter struct {
	client   h1.ResponseWriter
	timeout  time.Duration
	length   int64
	checksum uint32
	err      error
}

func (x *transaction) newBodyWriter() *bodyWriter {
	return &bodyWriter{client: x.client, timeout: x.WriteTimeout}
}

func (w *bodyWriter) Write(data []byte) (int, error) {
	_ = w.client.SetWriteDeadline(time.Now().Add(w.timeout))
	var length int
	length, w.err = w.client.Write(data)
	w.length, w.checksum = w.length+int64(length), crc32.Update(w.checksum, crcTable, data[:length])
	return length, w.err
}

func (w *bodyWriter) Flush() error {
	_ = w.client.SetWriteDeadline(time.Now().Add(w.timeout))
	w.err = w.client.Flush()
	return w.err
}

var errResponseChanged = errors.New("the response differs from the one that the client has partly received")

// resumeWriter completes a response whose source failed, from a second response to the same request. It
// skips the bytes that the client already has, and aborts unless they and the head are the same.
type resumeWriter struct {
	h1.ResponseWriter
	sentHead *h1.Response
	// remaining is the length that is still to be skipped.
	remaining              int64
	sentChecksum, checksum uint32
	isChanged              bool
}

func (w *resumeWriter) WriteHead(head *h1.Response) {
	w.isChanged = head.Status != w.sentHead.Status
	for _, name := range []string{"Content-Length", "Content-Range", "Content-Type", "Content-Encoding", "ETag"} {
		if sent, actual := w.sentHead.Header.Get(name), head.Header.Get(name); sent != actual && (name != "Content-Length" || sent != "" && actual != "") {
			w.isChanged = true
		}
	}
}

func (w *resumeWriter) Write(data []byte) (int, error) {
	skipped := int(min(w.remaining, int64(len(data))))
	w.remaining, w.checksum = w.remaining-int64(skipped), crc32.Update(w.checksum, crcTable, data[:skipped])
	if w.isChanged = w.isChanged || w.remaining == 0 && w.checksum != w.sentChecksum; w.isChanged {
		return 0, errResponseChanged
	}
	length, err := w.ResponseWriter.Write(data[skipped:])
	return skipped + length, err
}

func (w *resumeWriter) Finish(trailer h1.Header) error {
	if w.isChanged || w.remaining > 0 {
		w.Abort()
		return errResponseChanged
	}
	return w.ResponseWriter.Finish(trailer)
}
