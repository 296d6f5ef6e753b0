// Package webhook posts the engine's events to HTTP receivers: batched,
// deduplicated, and retried from a bounded queue that never blocks its producer.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/callback"
)

const (
	// batchInterval is the least time between two posts to one receiver. Chat tools accept about one a second.
	batchInterval = time.Second
	maxRetryDelay = time.Minute
	postTimeout   = 10 * time.Second
	// flushTimeout bounds the last post at shutdown.
	flushTimeout = 2 * time.Second
)

// Levels lists the levels of events in rising severity.
var Levels = []string{"info", "warn", "error"}

func rankLevel(level string) int { return slices.Index(Levels, level) }

// Receiver is the destination of one webhook. URL and Header are credentials.
type Receiver struct {
	URL      string
	Header   http.Header
	MinLevel string
}

// Dispatcher hands events to the sender of each configured receiver. It outlives reloads.
type Dispatcher struct {
	Environment string
	Log         *zap.Logger
	// Transport is nil for the default.
	Transport http.RoundTripper

	// mu guards senders and their queues.
	mu      sync.Mutex
	senders []*sender
	running sync.WaitGroup
}

// Dispatch queues an event for each receiver whose level it meets. It does no I/O.
func (d *Dispatcher) Dispatch(e api.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range d.senders {
		if rankLevel(string(e.Level)) >= rankLevel(s.MinLevel) {
			s.queue.pushEvent(e)
		}
	}
}

// SetReceivers replaces the receivers. An unchanged one keeps its queue.
func (d *Dispatcher) SetReceivers(receivers []Receiver) {
	d.mu.Lock()
	defer d.mu.Unlock()
	obsolete := d.senders
	d.senders = nil
	for _, receiver := range receivers {
		if i := slices.IndexFunc(obsolete, func(s *sender) bool { return reflect.DeepEqual(s.Receiver, receiver) }); i >= 0 {
			d.senders = append(d.senders, obsolete[i])
			obsolete = slices.Delete(obsolete, i, i+1)
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		s := &sender{Receiver: receiver, dispatcher: d, log: d.Log.With(zap.String("webhook", callback.HostOf(receiver.URL))), cancel: cancel, queue: newQueue()}
		d.senders = append(d.senders, s)
		d.running.Go(func() { s.postBatches(ctx) })
	}
	for _, s := range obsolete {
		s.cancel()
	}
}

// Close makes a last post to each receiver, and waits at most flushTimeout for them.
func (d *Dispatcher) Close() {
	d.SetReceivers(nil)
	d.running.Wait()
}

// sender posts to one receiver from a goroutine of its own.
type sender struct {
	Receiver
	dispatcher *Dispatcher
	log        *zap.Logger
	cancel     context.CancelFunc
	queue      *queue
	// unacknowledged is the body that is being retried. It belongs to the goroutine.
	unacknowledged []byte
}

func (s *sender) postBatches(ctx context.Context) {
	for delay, failing := batchInterval, false; ; {
		select {
		case <-ctx.Done():
			flushContext, cancel := context.WithTimeout(context.Background(), flushTimeout)
			defer cancel()
			_ = s.postBatch(flushContext) // The events are in the log too.
			return
		case <-time.After(delay):
		}
		err := s.postBatch(ctx)
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			s.log.Warn("cannot post to the webhook; retrying", zap.Error(err))
		case err == nil && failing:
			s.log.Info("posting to the webhook works again")
		}
		if failing = err != nil; failing {
			delay = min(max(2*delay, callback.RetryAfter(err)), maxRetryDelay)
		} else {
			delay = batchInterval
		}
	}
}

// postBatch posts the unacknowledged body, or else the next batch if there is one.
func (s *sender) postBatch(ctx context.Context) error {
	if s.unacknowledged == nil {
		s.dispatcher.mu.Lock()
		events, droppedCount := s.queue.takeBatch(time.Now())
		s.dispatcher.mu.Unlock()
		if len(events) == 0 {
			return nil
		}
		s.unacknowledged, _ = json.Marshal(newMessage(s.dispatcher.Environment, events, droppedCount)) // Every field can be marshalled.
	}
	header := http.Header{"Content-Type": {"application/json"}}
	maps.Copy(header, s.Header)
	err := callback.Send(ctx, callback.Request{
		Method: http.MethodPost, URL: s.URL, Header: header, Body: bytes.NewReader(s.unacknowledged), Timeout: postTimeout, Transport: s.dispatcher.Transport,
	})
	// These statuses concern the body itself, so retrying would block all later batches.
	if status, ok := errors.AsType[*callback.StatusError](err); ok &&
		slices.Contains([]int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}, status.Code) {
		s.log.Warn("the webhook rejected a batch of events, which is dropped", zap.Error(err))
		err = nil
	}
	if err == nil {
		s.unacknowledged = nil
	}
	return err
}
