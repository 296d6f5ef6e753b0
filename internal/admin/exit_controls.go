package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/source/added"
	"github.com/exitvane/exitvane/internal/source/list"
)

// ControlledExit is an exit after a control.
type ControlledExit struct {
	Exit
	Effect
}

// describeControlledExit reads the path's exit after a control that returned err. If it should
// now take traffic, the effect gets a note on whatever still prevents that.
func (r *request) describeControlledExit(effect Effect, expectsTraffic bool, err error) (any, error) {
	view, viewErr := r.Engine.Exit(r.getPathExit())
	if expectsTraffic {
		effect = effect.withNote(describeUnavailability(&view))
	}
	return ControlledExit{newExit(view), effect}, cmp.Or(err, viewErr)
}

// describeUnavailability says what keeps an exit out of use on all origins, or returns "".
func describeUnavailability(x *api.Exit) string {
	switch x.State {
	case api.ExitDisabled:
		return "The exit is disabled, and takes no traffic until it is enabled."
	case api.ExitStateEjected:
		return fmt.Sprintf("The exit is in a cooldown on all origins (%s), and takes no traffic until that ends or it is released.", x.Reason)
	}
	return ""
}

func releaseExit(r *request) (any, error) {
	released, err := r.Engine.ReleaseExit(r.getPathExit())
	return r.describeControlledExit(describeRelease(r.PathValue("id"), released), true, err)
}

func disableExit(r *request) (any, error) {
	hasChanged, err := r.Engine.SetDisabled(r.getPathExit(), true)
	return r.describeControlledExit(chooseEffect(hasChanged, r.getPathExit(), "is disabled.", "was disabled already."), false, err)
}

func enableExit(r *request) (any, error) {
	hasChanged, err := r.Engine.SetDisabled(r.getPathExit(), false)
	return r.describeControlledExit(chooseEffect(hasChanged, r.getPathExit(), "is enabled.", "was not disabled."), true, err)
}

// Probe is the result of a health check, and the exit after it.
type Probe struct {
	Passed bool   `json:"passed"`
	Detail string `json:"detail,omitempty"`
	Exit   Exit   `json:"exit"`
}

func probeExit(r *request) (any, error) {
	// A gateway's identity may be retired by the check, so its view is taken first too.
	view, err := r.Engine.Exit(r.getPathExit())
	if err != nil {
		return nil, err
	}
	result, err := r.ProbeExit(r.Context(), r.getPathExit())
	if err != nil {
		return nil, wrapWithStatus(http.StatusConflict, err)
	}
	if result.Health == outcome.Undetermined {
		return nil, newStatusError(http.StatusServiceUnavailable, "the check could not be run, so it says nothing about the exit: %s", result.Detail)
	}
	if after, err := r.Engine.Exit(r.getPathExit()); err == nil {
		view = after
	}
	return Probe{Passed: result.Health == outcome.Up, Detail: result.Detail, Exit: newExit(view)}, nil
}

// ControlledExits is the result of a control on several exits.
type ControlledExits struct {
	// Exits lists those that changed.
	Exits []exit.ID `json:"exits"`
	Effect
}

func disableExits(r *request) (any, error) { return setExitsDisabled(r, true, "Disabled") }

func enableExits(r *request) (any, error) { return setExitsDisabled(r, false, "Enabled") }

func setExitsDisabled(r *request, isDisabled bool, verb string) (any, error) {
	ids, err := selectExits(r)
	if err := cmp.Or(r.err, err); err != nil {
		return nil, err
	}
	changed, unchangedCount := []exit.ID{}, 0
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		// The error is for an exit that has left its list meanwhile.
		if hasChanged, err := r.Engine.SetDisabled(id, isDisabled); hasChanged {
			changed = append(changed, id)
		} else if err == nil {
			unchangedCount++
		}
	}
	effect := Effect{len(changed) > 0, fmt.Sprintf("%s %s.", verb, english.Plural(len(changed), "exit", ""))}
	if len(ids) == 0 {
		effect.Text = "No exit matches."
	} else if unchangedCount > 0 {
		effect = effect.withNote(english.Plural(unchangedCount, "exit was", "exits were") + " in that state already.")
	}
	return ControlledExits{changed, effect}, nil
}

// selectExits returns the exits that the body names, or else those that match the query. One unknown id fails the whole selection.
func selectExits(r *request) ([]exit.ID, error) {
	const expected = `expected {"ids": ["HOST:PORT", …]}, or filters in the query string and no body`
	var body struct{ IDs []exit.ID }
	switch hasBody, err := r.decodeBody(&body, expected); {
	case err != nil:
		return nil, err
	case !hasBody && len(r.values) > 0:
		return slices.Collect(mapSeq(filterExits(r), func(x Exit) exit.ID { return x.ID })), nil
	case len(body.IDs) == 0 || len(r.values) > 0:
		return nil, newBadRequestError(expected)
	}
	ids := slices.Collect(mapSeq(slices.Values(body.IDs), r.newExitIDResolver()))
	for _, id := range ids {
		if _, err := r.Engine.Exit(id); err != nil {
			return nil, fmt.Errorf("%w; no exit was changed", err)
		}
	}
	return ids, nil
}

// AddedExits is the response to a request that adds exits.
type AddedExits struct {
	Pool string `json:"pool"`
	// Exits has the id of each exit in the body, and Added counts those that had not been added before.
	Exits    []exit.ID      `json:"exits"`
	Added    int            `json:"added"`
	Skipped  int            `json:"skipped"`
	Problems []list.Problem `json:"problems"`
	// Stored is false if the change would not survive a restart now: state is off or failing.
	Stored bool `json:"stored"`
}

// RemovedExit is the response to a request that removes an added exit.
type RemovedExit struct {
	Pool   string  `json:"pool"`
	Exit   exit.ID `json:"exit"`
	Stored bool    `json:"stored"`
}

func addPoolExits(r *request) (any, error) {
	defaults := list.Defaults{Cohort: r.getParam("cohort")}
	if err := defaults.ParseOptions(r.getParam("scheme"), r.getParam("country"), ""); err != nil {
		return nil, wrapWithStatus(http.StatusBadRequest, err)
	}
	body, err := r.readBody(32 << 20)
	if err != nil {
		return nil, err
	}
	parsed, err := list.Parse(body)
	if err != nil {
		return nil, wrapWithStatus(http.StatusBadRequest, err)
	}
	exits := parsed.Exits(defaults)
	response := AddedExits{Pool: r.PathValue("name"), Skipped: parsed.Skipped, Problems: ensureNonNil(parsed.Problems)}
	err = r.EditAddedExits(r.Context(), response.Pool, func(store added.Store) error {
		newIDs, err := store.AddExits(r.Context(), response.Pool, exits)
		response.Added = len(newIDs)
		return err
	})
	if errors.Is(err, added.ErrTooMany) {
		err = wrapWithStatus(http.StatusRequestEntityTooLarge, err)
	}
	response.Exits, response.Stored = slices.Collect(mapSeq(slices.Values(exits), func(x exit.Exit) exit.ID { return x.ID() })), r.Store().IsSaving()
	return response, err
}

func removePoolExit(r *request) (any, error) {
	pool, id := r.PathValue("name"), r.getPathExit()
	err := r.EditAddedExits(r.Context(), pool, func(store added.Store) error {
		if !store.RemoveExit(pool, id) {
			return newStatusError(http.StatusNotFound, "no exit %q was added to pool %s; one from a list or the config is removed there, or disabled", id, pool)
		}
		return nil
	})
	return RemovedExit{pool, id, r.Store().IsSaving()}, err
}
