package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

// statusError is an error with the status of its response.
type statusError struct {
	error
	status int
}

func newStatusError(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

func newBadRequestError(format string, args ...any) error {
	return newStatusError(http.StatusBadRequest, format, args...)
}

// wrapWithStatus gives a status to err, which may be nil. One that wraps engine.ErrNotFound keeps its 404.
func wrapWithStatus(status int, err error) error {
	if err == nil || errors.Is(err, engine.ErrNotFound) {
		return err
	}
	return statusError{err, status}
}

// writeJSON sends response, or err in the format of Caddy's admin endpoint: {"error": "…"}.
func writeJSON(w http.ResponseWriter, response any, err error) {
	w.Header().Set("Content-Type", "application/json")
	body, marshalErr := json.Marshal(response)
	if err = cmp.Or(err, marshalErr); err == nil {
		_, _ = w.Write(append(body, '\n'))
		return
	}
	status := http.StatusInternalServerError
	if withStatus, ok := errors.AsType[statusError](err); ok {
		status = withStatus.status
	} else if errors.Is(err, engine.ErrNotFound) {
		status = http.StatusNotFound
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": err.Error()})
}

// ensureNonNil keeps a list from being null in JSON.
func ensureNonNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// Deleted counts the sessions or cells that a DELETE removed.
type Deleted struct {
	Deleted int `json:"deleted"`
}

// Effect says what a control changed, or why it changed nothing.
type Effect struct {
	Changed bool   `json:"changed"`
	Text    string `json:"effect"`
}

// chooseEffect returns an effect whose text is subject followed by ifChanged or ifUnchanged.
func chooseEffect[S ~string](hasChanged bool, subject S, ifChanged, ifUnchanged string) Effect {
	if hasChanged {
		return Effect{true, string(subject) + " " + ifChanged}
	}
	return Effect{false, string(subject) + " " + ifUnchanged}
}

// withNote appends a sentence on what the operator might expect to have changed too.
func (e Effect) withNote(note string) Effect {
	e.Text = strings.TrimSpace(e.Text + " " + note)
	return e
}

// describeRelease lists what a release has ended. ended holds what the engine does not count.
func describeRelease(subject string, released api.Released, ended ...string) Effect {
	if released.Exit {
		ended = append(ended, "its cooldown on all origins")
	}
	if released.Pairs > 0 {
		ended = append(ended, "the cooldown of "+english.Plural(released.Pairs, "pair", ""))
	}
	if released.Ranges > 0 {
		ended = append(ended, "the isolation of "+english.Plural(released.Ranges, "range", ""))
	}
	if released.Breaker {
		ended = append(ended, "the wait for it to recover from an outage")
	}
	return chooseEffect(len(ended) > 0, subject, "is released, which ended "+english.WordSeries(ended, "and")+".", "has no cooldown to end.")
}
