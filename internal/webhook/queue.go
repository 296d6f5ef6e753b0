package webhook

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/exitvane/exitvane/internal/api"
)

const (
	// maxQueued bounds the distinct events that wait for one receiver. Past it the oldest is dropped.
	maxQueued = 1000
	// maxBatch bounds the events in one request.
	maxBatch = 100
	// repeatInterval is the least time between two posts of the same event. Repeats within it are counted.
	repeatInterval = 10 * time.Minute
)

// subject identifies events that are repeats of each other.
type subject struct {
	kind                              api.EventKind
	pool, exit, origin, user, session string
}

// countedEvent is the latest of Count repeats.
type countedEvent struct {
	api.Event
	Count int `json:"count"`
}

// queue deduplicates events and bounds their number. It is not safe for concurrent use.
type queue struct {
	// events is in the order of arrival, since it is read only by Peek.
	events       *simplelru.LRU[subject, *countedEvent]
	postedAt     *simplelru.LRU[subject, time.Time]
	droppedCount int
}

func newQueue() *queue {
	// NewLRU fails only for a size below 1.
	events, _ := simplelru.NewLRU[subject, *countedEvent](maxQueued, nil)
	postedAt, _ := simplelru.NewLRU[subject, time.Time](10*maxQueued, nil)
	return &queue{events: events, postedAt: postedAt}
}

func (q *queue) pushEvent(e api.Event) {
	key := subject{e.Kind, e.Pool, string(e.Exit), e.Origin, e.User, e.Session}
	if queued, found := q.events.Peek(key); found {
		queued.Event, queued.Count = e, queued.Count+1
		return
	}
	if _, oldest, _ := q.events.GetOldest(); q.events.Add(key, &countedEvent{e, 1}) {
		q.droppedCount += oldest.Count
	}
}

// takeBatch removes up to maxBatch events whose subjects were not posted within repeatInterval.
func (q *queue) takeBatch(now time.Time) (events []countedEvent, droppedCount int) {
	for _, key := range q.events.Keys() {
		if postedAt, _ := q.postedAt.Peek(key); len(events) < maxBatch && now.Sub(postedAt) >= repeatInterval {
			queued, _ := q.events.Peek(key)
			events = append(events, *queued)
			q.events.Remove(key)
			q.postedAt.Add(key, now)
		}
	}
	if len(events) > 0 {
		droppedCount, q.droppedCount = q.droppedCount, 0
	}
	return events, droppedCount
}
