package admin_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

var message = regexp.MustCompile(`(?m)^id: (\d+)\ndata: (.*)\n\n`)

// openEventStream opens a stream, and returns what ends it and gives each message's id and data.
func (s *server) openEventStream(query, lastID string) (end func() (ids, data []string)) {
	ctx, cancel := context.WithCancel(s.t.Context())
	r, response := httptest.NewRequestWithContext(ctx, "GET", admin.Prefix+"events?"+query, nil), httptest.NewRecorder()
	r.Header.Set("Last-Event-ID", lastID)
	go s.api.ServeHTTP(response, r)
	synctest.Wait()
	return func() (ids, data []string) {
		synctest.Wait()
		cancel()
		synctest.Wait()
		assertMatchesSpec(s.t, r, response)
		for _, m := range message.FindAllStringSubmatch(response.Body.String(), -1) {
			assertMatchesSchema(s.t, "an event", getSpec(s.t).Components.Schemas["Event"].Value, []byte(m[2]))
			ids, data = append(ids, m[1]), append(data, m[2])
		}
		return ids, data
	}
}

func (s *server) publishEvents(n int) {
	for i := range n {
		s.Events.Publish(api.Event{Kind: api.Manual, Level: api.Info, Reason: fmt.Sprintf("number %d\n\ndata: forged", i)})
	}
}

func TestEventsArriveAsTheyHappenAndCanBeFiltered(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		onShop, onNews, errors := s.openEventStream("origin="+shop, ""), s.openEventStream("origin="+news, ""), s.openEventStream("level=error", "")
		s.Crawl(shop, 100, time.Second, admintest.BlockExits(good))
		_, data := onShop()
		assertEqual(s, "the blocked exit is named", strings.Contains(strings.Join(data, ""), good), true)
		_, data = onNews()
		assertEqual(s, "events on another origin", len(data), 0)
		_, data = errors()
		assertEqual(s, "errors", len(data), 0)
	})
}

func TestRecentEventsAreReplayedAfterLastEventID(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.publishEvents(admin.ReplayLength + 5)
		ids, data := s.openEventStream("", "")()
		assertEqual(s, "events replayed", len(ids), admin.ReplayLength)
		assertEqual(s, "the first is the sixth", strings.Contains(data[0], `number 5\n`), true)
		rest, _ := s.openEventStream("", ids[len(ids)-3])()
		assertEqual(s, "events after the last seen", fmt.Sprint(rest), fmt.Sprint(ids[len(ids)-2:]))
		end := s.openEventStream("replay=false", "")
		s.publishEvents(1)
		ids, _ = end()
		assertEqual(s, "events without replay", len(ids), 1)
	})
}

type stalledWriter struct {
	*httptest.ResponseRecorder
	resume chan struct{}
}

func (w stalledWriter) Write(p []byte) (int, error) {
	<-w.resume
	return w.ResponseRecorder.Write(p)
}

func TestSlowReaderIsDroppedWithoutBlockingOthers(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		slow, ended := stalledWriter{httptest.NewRecorder(), make(chan struct{})}, make(chan struct{})
		go func() {
			s.api.ServeHTTP(slow, httptest.NewRequest(http.MethodGet, admin.Prefix+"events", nil))
			close(ended)
		}()
		quick := s.openEventStream("", "")
		for range 3 {
			s.publishEvents(admin.ReaderBacklog / 2)
			synctest.Wait()
		}
		ids, _ := quick()
		assertEqual(s, "events that the quick reader got", len(ids), 3*admin.ReaderBacklog/2)
		close(slow.resume)
		select {
		case <-ended:
		case <-time.After(time.Minute):
			s.t.Error("the slow reader's stream is still open")
		}
	})
}

func TestReadersAreBounded(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		for range admin.MaxReaders - 1 {
			s.openEventStream("", "")
		}
		last := s.openEventStream("", "")
		s.assertError("GET", "events", "", 503, "limit")
		last()
		s.openEventStream("", "")()
	})
}

func TestOpenStreamDoesNotKeepItsServerFromStopping(t *testing.T) {
	site := httptest.NewServer(admin.New(admintest.New(t, engine.Pool{}, nil).Backend))
	defer site.Close()
	response, err := http.Get(site.URL + admin.Prefix + "events")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if err := site.Config.Shutdown(ctx); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(response.Body); err != nil {
		t.Errorf("the stream did not end cleanly: %v", err)
	}
}
