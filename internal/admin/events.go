package admin

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

const (
	// replayLength is how many recent events a new reader gets.
	replayLength = 100
	// readerBacklog is how far a reader may fall behind before its stream is ended.
	readerBacklog = 1024
	maxReaders    = 64
	// heartbeatInterval keeps intermediaries from closing an idle stream.
	heartbeatInterval = 15 * time.Second
	// writeTimeout ends a stream whose reader has stopped reading.
	writeTimeout = 5 * time.Second
)

var eventKinds = []api.EventKind{
	api.ExitEjected, api.ExitReturned, api.ExitRotated, api.PairEjected, api.PairQuarantined, api.PairPaused, api.PairRecovered,
	api.RangeIsolated, api.OriginThrottled, api.LimitLearned, api.OriginDown, api.OriginRecovered, api.PoolExhausted,
	api.NetworkDown, api.NetworkUp, api.SessionRepinned, api.SessionDemoted, api.SessionRestored,
	api.BudgetWarning, api.BudgetExhausted, api.OpaqueTraffic, api.SignatureLearned, api.Manual,
}

// EventBroadcaster retains the engine's recent events for readers, and never waits for one.
type EventBroadcaster struct {
	startTime   time.Time
	readerSlots chan struct{}
	closed      chan struct{}

	mu sync.Mutex
	// recent ends with the event lastID. It is only appended to or resliced, so readers may keep a part.
	recent []api.Event
	lastID uint64
	// published is closed and replaced at each event.
	published chan struct{}
}

// NewEventBroadcaster subscribes to the events of e.
func NewEventBroadcaster(e *engine.Engine) *EventBroadcaster {
	b := &EventBroadcaster{startTime: time.Now(), readerSlots: make(chan struct{}, maxReaders), closed: make(chan struct{}), published: make(chan struct{})}
	// Ids start from the clock, so that one kept across a restart hides no new event.
	b.lastID = uint64(b.startTime.UnixMicro())
	e.Subscribe(b.publishEvent)
	return b
}

// Close ends every stream.
func (b *EventBroadcaster) Close() { close(b.closed) }

func (b *EventBroadcaster) publishEvent(event api.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recent = append(b.recent[max(0, len(b.recent)+1-readerBacklog):], event)
	b.lastID++
	close(b.published)
	b.published = make(chan struct{})
}

// listRecent returns the retained events after afterID, the id of the latest event, and a channel that is closed at the next.
func (b *EventBroadcaster) listRecent(afterID uint64) (events []api.Event, lastID uint64, published <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	count := min(b.lastID-min(afterID, b.lastID), uint64(len(b.recent)))
	return b.recent[len(b.recent)-int(count):], b.lastID, b.published
}

func streamEvents(r *request) (any, error) {
	kinds, levels := parseChoices(r, "kind", eventKinds), r.parseMinLevel()
	origin, exitID, session := r.getOriginParam(), r.getExitParam(), r.getParam("session")
	sentID, err := strconv.ParseUint(r.Header.Get("Last-Event-ID"), 10, 64)
	if parseChoice(r, "replay", "true", "false") == "false" && err != nil {
		sentID = math.MaxUint64
	}
	if r.err != nil {
		return nil, r.err
	}
	select {
	case r.Events.readerSlots <- struct{}{}:
		defer func() { <-r.Events.readerSlots }()
	default:
		return nil, newStatusError(http.StatusServiceUnavailable, "%d streams of events are open, which is the limit; close one", maxReaders)
	}
	replayed, lastID, _ := r.Events.listRecent(sentID)
	sentID = lastID - uint64(min(len(replayed), replayLength))
	shutdown, heartbeat := r.watchServerShutdown(), time.Tick(heartbeatInterval)
	r.beginResponse("text/event-stream")
	for isOpen := writeMessage(r.w, "retry: 1000\n\n") && r.Method != http.MethodHead; isOpen; {
		events, lastID, published := r.Events.listRecent(sentID)
		if lastID-sentID > readerBacklog {
			break
		}
		for _, e := range events {
			sentID++
			if kinds.matches(e.Kind) && levels.matches(e.Level) && matchesFilter(origin, e.Origin) && matchesFilter(exitID, e.Exit) && matchesFilter(session, e.Session) {
				data, err := json.Marshal(e)
				if err != nil || !writeMessage(r.w, fmt.Sprintf("id: %d\ndata: %s\n\n", sentID, data)) {
					return nil, err
				}
			}
		}
		select {
		case <-published:
		case <-heartbeat:
			isOpen = writeMessage(r.w, ":\n\n")
		case <-shutdown:
			isOpen = false
		case <-r.Events.closed:
			isOpen = false
		case <-r.Context().Done():
			isOpen = false
		}
	}
	return nil, nil
}

func writeMessage(w http.ResponseWriter, text string) bool {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	// Under HTTP/2 a deadline ends the stream even while nothing is being written.
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	_, err := w.Write([]byte(text))
	return err == nil && control.Flush() == nil
}

// watchServerShutdown returns a channel that is closed when the request's server shuts down.
// A server waits for its handlers, so an open dashboard would otherwise keep Caddy from exiting.
func (r *request) watchServerShutdown() <-chan struct{} {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	done, isKnown := r.shutdowns.LoadOrStore(server, make(chan struct{}))
	if !isKnown && server != nil {
		server.RegisterOnShutdown(sync.OnceFunc(func() { close(done.(chan struct{})) }))
	}
	return done.(chan struct{})
}
