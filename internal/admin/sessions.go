package admin

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strconv"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
)

func withNonNilLists(s api.Session) api.Session {
	s.Pins, s.Decisions = ensureNonNil(s.Pins), ensureNonNil(s.Decisions)
	return s
}

func listSessions(r *request) (any, error) {
	user, id, demoted, matchesSearch := r.getParam("user"), r.getExitParam(), parseChoice(r, "demoted", "true", "false"), r.parseSearch("q")
	rows := filterSeq(r.Engine.Sessions(), func(s *api.Session) bool {
		return matchesFilter(user, s.User) && matchesFilter(demoted, strconv.FormatBool(s.Demoted)) && matchesSearch(s.Name) &&
			(id == "" || slices.ContainsFunc(s.Pins, func(pin api.Pin) bool { return pin.Exit == id }))
	})
	return newTable("sessions", "", func(s *api.Session) rowID { return rowID{s.User, s.Name} }).serveRows(r, mapSeq(rows, withNonNilLists))
}

func (r *request) getSessionKey() api.SessionKey {
	return api.SessionKey{User: r.getParam("user"), Name: r.PathValue("name")}
}

// withUserHint names the usual reason why a session is not found.
func withUserHint(r *request, err error) error {
	if errors.Is(err, engine.ErrNotFound) && r.getParam("user") == "" {
		return fmt.Errorf("%w; for a session of a basic_auth user, add ?user=NAME", err)
	}
	return err
}

func showSession(r *request) (any, error) {
	view, err := r.Engine.Session(r.getSessionKey())
	return withNonNilLists(view), withUserHint(r, err)
}

func deleteSession(r *request) (any, error) {
	return Deleted{1}, withUserHint(r, r.Engine.DeleteSession(r.getSessionKey()))
}

// ControlledSession is a session after a control.
type ControlledSession struct {
	api.Session
	Effect
}

// controlSession runs control, and returns the session before and after it.
func controlSession(r *request, control func(api.SessionKey) error) (before, after api.Session, err error) {
	if before, err = r.Engine.Session(r.getSessionKey()); err != nil {
		return before, after, withUserHint(r, err)
	}
	controlErr := wrapWithStatus(http.StatusConflict, control(before.SessionKey))
	after, err = r.Engine.Session(before.SessionKey)
	return before, withNonNilLists(after), cmp.Or(controlErr, err)
}

func repinSession(r *request) (any, error) {
	before, after, err := controlSession(r, r.Engine.RepinSession)
	text := fmt.Sprintf("%s is repinned from %s to %s.", after.Name, before.Exit, after.Exit)
	if before.Exit == "" || before.Exit == after.Exit {
		text = fmt.Sprintf("%s is repinned; it is on %s.", after.Name, after.Exit)
	}
	return ControlledSession{after, Effect{true, text}}, err
}

func restoreSession(r *request) (any, error) {
	before, after, err := controlSession(r, r.Engine.RestoreSession)
	wasDelayed := slices.ContainsFunc(before.Pins, func(pin api.Pin) bool { return !pin.HeldUntil.IsZero() })
	hasChanged := before.Demoted || wasDelayed || before.SoftBlocks != after.SoftBlocks
	return ControlledSession{after, chooseEffect(hasChanged, after.Name, "is restored.", "was neither demoted nor held.")}, err
}

func acceptFeedback(r *request) (any, error) {
	if media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); media != "application/json" {
		return nil, newStatusError(http.StatusUnsupportedMediaType, "feedback needs Content-Type: application/json")
	}
	body, err := r.readBody(16 << 10)
	if err != nil {
		return nil, err
	}
	receipt, err := r.SubmitFeedback(r.getParam("user"), body)
	return receipt, wrapWithStatus(http.StatusBadRequest, err)
}
