package admin

import (
	"strings"

	"github.com/exitvane/exitvane/internal/api"
)

const (
	ReplayLength  = replayLength
	ReaderBacklog = readerBacklog
	MaxReaders    = maxReaders
)

// RouteParams gives the query parameters of each "METHOD /path".
func RouteParams() map[string][]string {
	all := map[string][]string{}
	for _, r := range routes {
		all[r.method+" /"+r.path] = strings.Fields(r.params)
	}
	return all
}

func (f *EventBroadcaster) Publish(e api.Event) { f.publishEvent(e) }
