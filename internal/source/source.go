package source

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/source/list"
)

// DefaultRefresh is how often a URL is fetched.
const DefaultRefresh = 10 * time.Minute

// Source is a file or a URL that holds a list.
type Source struct {
	// Location is a path, or a URL that begins with http:// or https://.
	Location string
	// Refresh is the time between fetches of a URL; 0 means DefaultRefresh.
	Refresh time.Duration
	// Header goes with requests to the URL's own host.
	Header   http.Header
	Defaults list.Defaults
}

// Status describes the last read of a source.
type Status struct {
	Pool string `json:"pool"`
	// Source is the path, or the URL without its secrets.
	Source string `json:"source"`
	Exits  int    `json:"exits"`
	// Skipped counts the bad lines, and Problems describes the first of them.
	Skipped  int            `json:"skipped"`
	Problems []list.Problem `json:"problems,omitempty"`
	// Loaded is when the list in use was last read.
	Loaded time.Time `json:"loaded,omitzero"`
	// Error is why the latest read failed. The last good list stays in use.
	Error        string    `json:"error,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
}

// IsURL reports whether the source is fetched, not read from disk.
func (s Source) IsURL() bool {
	scheme, _, ok := strings.Cut(s.Location, "://")
	return ok && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// Name is the path, or the URL without its secrets.
func (s Source) Name() string {
	if !strings.Contains(s.Location, "://") {
		return s.Location
	}
	return redactURL(s.Location)
}

// ReadList reads a file or fetches a URL, once. Its error names the source.
func ReadList(ctx context.Context, s Source) (l *list.List, err error) {
	if err := s.validateLocation(); err != nil {
		return nil, err
	}
	if s.IsURL() {
		l, _, err = fetchList(ctx, s, zap.NewNop())
	} else {
		data, snapshot := readFile(s.Location)
		l, err = snapshot.parseList(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name(), err)
	}
	return l, nil
}

// validateLocation refuses what no retry could fix.
func (s Source) validateLocation() error {
	if s.IsURL() {
		if _, err := newFetcher(s); err != nil {
			return fmt.Errorf("%s: %w", s.Name(), err)
		}
		return nil
	}
	if _, err := os.Stat(s.Location); err == nil {
		return nil
	}
	if strings.Contains(s.Location, "://") {
		return fmt.Errorf("%s: a list is a file or an http or https URL; for one proxy use `exit`, not `exits`", s.Name())
	}
	if exits, err := list.ParseLine(s.Location, list.Defaults{}); err == nil {
		return fmt.Errorf("%s is a proxy, not the name of a list; use `exit`, not `exits`", exits[0])
	}
	return nil
}
