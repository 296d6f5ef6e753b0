package eventlog

import (
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/exitvane/exitvane/internal/api"
)

func TestBurstOfEventsIsSampledAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		r := New("test", zap.New(core))
		ejected := api.Event{Kind: api.ExitEjected, Level: api.Warn, Exit: "a:1", Reason: "refused"}
		for range unsampledLines + 5000 {
			r.LogEvent(ejected)
		}
		for range 2 * unsampledLines {
			r.LogEvent(api.Event{Kind: api.SessionRepinned, Exit: "b:1", Session: "cart"})
		}
		r.LogEvent(api.Event{Kind: api.ExitReturned, Exit: "b:1"})
		time.Sleep(samplingWindow + time.Second)
		r.LogEvent(ejected)
		if summaries := logs.FilterField(zap.Int64("count", 5000)).FilterField(zap.String("event", "exit_rested")); summaries.Len() != 1 {
			t.Errorf("%d lines count the 5000 dropped events, expected 1", summaries.Len())
		}
		for message, expected := range map[string]int{"exit rested": unsampledLines + 1, "session repinned": 2 * unsampledLines, "exit returned": 1} {
			if actual := logs.FilterMessage(message).Len(); actual != expected {
				t.Errorf("%d lines say %q, expected %d", actual, message, expected)
			}
		}
	})
}
