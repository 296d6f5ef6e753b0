package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/exitvane/exitvane/internal/api"
)

// fakeReceiver records the messages that it accepts. Status 0 is a connection failure.
type fakeReceiver struct {
	mu        sync.Mutex
	status    int
	postCount int
	messages  []message
}

func (r *fakeReceiver) RoundTrip(request *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.postCount++
	if r.status == 0 {
		return nil, errors.New("no route to " + request.URL.String())
	}
	var m message
	if err := json.NewDecoder(request.Body).Decode(&m); err == nil && r.status == http.StatusOK {
		r.messages = append(r.messages, m)
	}
	return &http.Response{StatusCode: r.status, Body: http.NoBody}, nil
}

// advanceTime passes fake time with the receiver responding with status, and returns the messages accepted in it.
func (r *fakeReceiver) advanceTime(status int, duration time.Duration) []message {
	r.mu.Lock()
	r.status, r.messages = status, nil
	r.mu.Unlock()
	time.Sleep(duration)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.messages
}

var testReceivers = []Receiver{{URL: "https://chat.test/hook/s3cret", Header: http.Header{}, MinLevel: "warn"}}

func runWithDispatcher(t *testing.T, test func(*testing.T, *Dispatcher, *fakeReceiver, *observer.ObservedLogs)) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		receiver := &fakeReceiver{status: http.StatusOK}
		d := &Dispatcher{Environment: "test", Log: zap.New(core), Transport: receiver}
		d.SetReceivers(testReceivers)
		defer d.Close()
		test(t, d, receiver, logs)
	})
}

func newWarning(origin string) api.Event {
	return api.Event{Kind: api.OriginDown, Level: api.Warn, Origin: origin, Reason: "all exits fail"}
}

func TestEventsAreBatchedFilteredAndDeduplicated(t *testing.T) {
	runWithDispatcher(t, func(t *testing.T, d *Dispatcher, receiver *fakeReceiver, _ *observer.ObservedLogs) {
		for _, e := range []api.Event{newWarning("a.test"), newWarning("b.test"), newWarning("a.test"), {Kind: api.Manual, Level: api.Info}} {
			d.Dispatch(e)
		}
		const expected = "exitvane (test):\n[warn] origin_down, origin a.test: all exits fail (2 times)\n[warn] origin_down, origin b.test: all exits fail"
		if messages := receiver.advanceTime(http.StatusOK, time.Minute); len(messages) != 1 || messages[0].Text != expected {
			t.Fatalf("received %+v, expected one message with text %q", messages, expected)
		}
		for range 5 {
			d.Dispatch(newWarning("a.test"))
			if messages := receiver.advanceTime(http.StatusOK, time.Minute); len(messages) != 0 {
				t.Fatalf("a repeat was posted within repeatInterval: %+v", messages)
			}
		}
		if messages := receiver.advanceTime(http.StatusOK, repeatInterval); len(messages) != 1 || messages[0].Events[0].Count != 5 {
			t.Fatalf("received %+v, expected one event with count 5", messages)
		}
	})
}

func TestDeadReceiverHasABoundedQueueThatSurvivesAReload(t *testing.T) {
	runWithDispatcher(t, func(t *testing.T, d *Dispatcher, receiver *fakeReceiver, logs *observer.ObservedLogs) {
		const eventCount = 50 * maxQueued
		for i := range eventCount {
			d.Dispatch(newWarning(fmt.Sprint(i)))
		}
		receiver.advanceTime(0, time.Hour)
		if receiver.postCount > 70 {
			t.Errorf("%d posts in an hour, expected about one a minute", receiver.postCount)
		}
		d.SetReceivers(testReceivers)
		receivedCount, droppedCount := 0, 0
		for _, m := range receiver.advanceTime(http.StatusOK, 5*time.Minute) {
			receivedCount, droppedCount = receivedCount+len(m.Events), droppedCount+m.Dropped
		}
		if receivedCount != maxQueued || droppedCount != eventCount-maxQueued {
			t.Errorf("received %d and dropped %d of %d events, expected %d received", receivedCount, droppedCount, eventCount, maxQueued)
		}
		if text := fmt.Sprint(logs.AllUntimed()); logs.Len() != 2 || strings.Contains(text, "s3cret") {
			t.Errorf("expected one line for the failure and one for the recovery, without the token: %s", text)
		}
	})
}

func TestRejectedBatchDoesNotBlockLaterOnes(t *testing.T) {
	runWithDispatcher(t, func(t *testing.T, d *Dispatcher, receiver *fakeReceiver, _ *observer.ObservedLogs) {
		d.Dispatch(newWarning("a.test"))
		receiver.advanceTime(http.StatusBadRequest, time.Minute)
		d.Dispatch(newWarning("b.test"))
		if messages := receiver.advanceTime(http.StatusOK, time.Minute); len(messages) != 1 || messages[0].Events[0].Origin != "b.test" {
			t.Fatalf("received %+v, expected only b.test", messages)
		}
	})
}

func TestClientsTextCannotMentionOrLinkInAChat(t *testing.T) {
	text := newMessage("test", []countedEvent{{api.Event{Session: "<!channel>", Reason: "@here [a](http://b)\nc"}, 1}}, 0).Text
	for _, markup := range []string{"<!", "@here", "](", "\nc"} {
		if strings.Contains(text, markup) {
			t.Errorf("the text %q contains %q", text, markup)
		}
	}
}
