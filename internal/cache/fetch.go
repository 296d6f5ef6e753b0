package cache

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
)

// fetchWriter receives the response to a leader's request. It passes it on to the client,
// stores it, or discards it in favor of the stored one.
type fetchWriter struct {
	// ResponseWriter is the client's, until WriteHead replaces it with a storingWriter or a discardWriter.
	h1.ResponseWriter
	transaction *transaction
	flight      *flight
	leaveFlight func()
	fetch       Fetch
	requested   time.Time
	// replaced is set if the stored response replaces this one, and update if that is because of a 304.
	replaced reuse
	update   *response
}

// leadFlight forwards the request, conditionally if a response is stored. It reports whether the request has been dealt with.
func (x *transaction) leadFlight(f *flight) (isDone bool) {
	w := &fetchWriter{
		ResponseWriter: x.client, transaction: x, flight: f, leaveFlight: f.watchClient(x.Context),
		fetch: Fetch{IsBackground: x.isBackground}, requested: time.Now(),
	}
	defer w.leaveFlight()
	if x.stored != nil && x.stored.computeTTL(x.now) > 0 {
		x.forwardReason = "request"
	}
	request := *x.Request.Request
	request.Context, request.Header = f.ctx, slices.Clone(x.Header)
	if x.isValidating() {
		for _, names := range [][2]string{{"ETag", "If-None-Match"}, {"Last-Modified", "If-Modified-Since"}} {
			if request.Header.Del(names[1]); x.stored.head.Header.Get(names[0]) != "" {
				request.Header.Add(names[1], x.stored.head.Header.Get(names[0]))
			}
		}
	}
	x.backend.Forward(w, &request, &w.fetch)
	if storing, isStoring := w.ResponseWriter.(*storingWriter); isStoring {
		storing.finishEntry()
		return true
	}
	stored := x.stored
	if w.update != nil {
		if stored = stored.mergeUpdate(w.update); stored != nil && stored.isStorable(x.now) && stored.listVaryNames() == x.entry.VaryNames {
			x.cache.updateEntry(x.entry, stored)
		} else {
			// This client still needs the entry's body.
			defer x.cache.discardEntry(x.entry, nil)
		}
	}
	f.endFetch(nil, 0, errFetchFailed)
	return w.replaced.forwardStatus == 0 || x.isBackground || stored != nil && x.sendStored(stored, w.replaced)
}

func (x *transaction) isValidating() bool {
	return x.stored != nil && x.stored.hasValidator() && x.Method == http.MethodGet
}

// WriteHead decides what becomes of the response.
func (w *fetchWriter) WriteHead(head *h1.Response) {
	x, f := w.transaction, w.flight
	if x.now = time.Now(); head.Status == http.StatusNotModified && x.isValidating() {
		w.update = newResponse(head, w.requested, x.now)
	}
	if w.update != nil || x.stored != nil && x.stored.mayReplaceError(head.Status, w.fetch.IsProxyError, x.directives, x.now) {
		w.ResponseWriter = discardWriter{}
		w.replaced = reuse{forwardStatus: head.Status, proxyFields: slices.DeleteFunc(slices.Clone(head.Header), func(f h1.Field) bool { return !isProxyField(f) })}
		return
	}
	// A failure says nothing about the resource: the entry stays, and a follower leads the next flight.
	isUsable := !w.fetch.IsFailure && !w.fetch.IsProxyError && x.Method == http.MethodGet
	if isUsable && x.entry != nil && head.Status < http.StatusInternalServerError && !slices.Contains(unstorableStatuses, head.Status) {
		x.cache.discardEntry(x.entry, nil)
	}
	status := "fwd=" + x.forwardReason
	if isUsable && f.createFile(newStorableResponse(&x.Request, head, &w.fetch, w.requested, x.now), w.fetch.Exit) {
		w.ResponseWriter = &storingWriter{parent: w, flight: f}
		status += "; stored"
	} else {
		f.endFetch(nil, 0, errFetchFailed)
	}
	f.updateState(func() { x.cache.stats.Misses++ })
	addCacheStatus(&head.Header, status)
	x.client.WriteHead(head)
}

// storingWriter writes a body to its flight's file, from which only copyToClient passes it to the leader's client.
type storingWriter struct {
	// discardWriter leaves Abort to finishEntry, and deadlines to each client's bodyWriter.
	discardWriter
	parent     *fetchWriter
	flight     *flight
	size       int64
	checksums  []uint32
	isComplete bool
	trailer    h1.Header
	// copied has the result of copyToClient, once that runs in a goroutine of its own.
	copied chan error
}

// Write appends to the file. If that fails, the leader's client gets the rest directly, and the followers resume.
func (w *storingWriter) Write(data []byte) (int, error) {
	if err := w.flight.waitForDemand(); err != nil {
		return 0, err
	}
	if w.flight.appendToFile(w.size, data) {
		w.checksums, w.size = appendChecksums(w.checksums, w.size, data), w.size+int64(len(data))
		return len(data), nil
	}
	if err := w.stopStoring(nil, errFetchFailed); err != nil {
		return 0, err
	}
	return w.parent.transaction.newBodyWriter().Write(data)
}

// Flush publishes what has been written, unless that completes the body: a client that has all of it must find the entry.
func (w *storingWriter) Flush() error {
	if w.size == w.flight.response.Size {
		return nil
	}
	if w.copied == nil {
		w.copied = make(chan error, 1)
		go func() {
			_ = w.parent.transaction.newBodyWriter().Flush() // The next write fails too.
			w.copied <- w.copyToClient()
		}()
	}
	w.flight.updateState(func() { w.flight.available = w.size })
	w.flight.signalStart()
	return nil
}

func (w *storingWriter) Finish(trailer h1.Header) error {
	w.isComplete, w.trailer = true, trailer
	return nil
}

// copyToClient returns nil if the client has got all that the flight has published.
func (w *storingWriter) copyToClient() error {
	x := w.parent.transaction
	if err := w.flight.copyBody(x.Context, x.newBodyWriter()); err != nil && !errors.Is(err, errFetchFailed) {
		w.parent.leaveFlight()
		return err
	}
	return nil
}

// stopStoring ends the flight, and waits until the leader's client has got the body so far.
func (w *storingWriter) stopStoring(e *entry, result error) error {
	w.flight.endFetch(e, w.size, result)
	if w.parent.ResponseWriter = w.parent.transaction.client; w.copied != nil {
		return <-w.copied
	}
	return w.copyToClient()
}

func (w *storingWriter) finishEntry() {
	f, r, client := w.flight, *w.flight.response, w.parent.transaction.client
	if !w.isComplete || r.Size >= 0 && w.size != r.Size && r.head.HasBody(http.MethodGet) {
		_ = w.stopStoring(nil, errFetchFailed)
		client.Abort()
		return
	}
	var e *entry
	if r.Size, r.Checksums = w.size, w.checksums; len(w.trailer) == 0 && f.appendToFile(w.size, r.encodeMetadata()) {
		e = newEntry(f.fileID, &r.metadata, f.reservedSize)
	}
	if w.stopStoring(e, io.EOF) != nil {
		client.Abort()
	} else {
		_ = client.Finish(w.trailer)
	}
}

// discardWriter drops a response. Its request has no body and no Upgrade, so the embedded nil's methods are never called.
type discardWriter struct{ h1.ResponseWriter }

func (discardWriter) WriteHead(*h1.Response)           {}
func (discardWriter) Write(data []byte) (int, error)   { return len(data), nil }
func (discardWriter) Flush() error                     { return nil }
func (discardWriter) Finish(h1.Header) error           { return nil }
func (discardWriter) Abort()                           {}
func (discardWriter) DisableKeepAlive()                {}
func (discardWriter) SetWriteDeadline(time.Time) error { return nil }
