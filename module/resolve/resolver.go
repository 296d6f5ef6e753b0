// Package resolve validates the JSON config and turns it into the settings of the packages that do the work.
// The Check functions read neither the environment nor the disk, so a Caddyfile can be adapted on another machine.
package resolve

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/policy"
)

// Step is one level in the location of a setting.
type Step struct {
	Directive string
	// Number, counted from 1, selects among repeated directives whose arguments may hold a password.
	Number int
	// Arg selects among repeated directives by one of their arguments.
	Arg string
}

// Error is an invalid setting with its location, from which the Caddyfile adapter finds the line.
type Error struct {
	Path []Step
	Err  error
}

func (e *Error) Error() string {
	location, cause := "", e.Err.Error()
	for _, step := range e.Path {
		if step.Number > 0 {
			step.Arg = fmt.Sprint("number ", step.Number)
		}
		location += strings.TrimSpace(step.Directive+" "+step.Arg) + ": "
		cause = strings.TrimPrefix(cause, step.Directive+": ")
	}
	return location + cause
}

// resolver records the first error and continues, so its methods must tolerate zero values from one another.
type resolver struct {
	// isOffline leaves placeholders unexpanded and files unread.
	isOffline bool
	// isDeferred suppresses errors until the end of a step in which a placeholder was left unexpanded.
	isDeferred bool
	path       []Step
	err        error
	// currency is the first currency symbol among the prices of the current pool.
	currency string
}

// enterStep appends step to the location of errors, until leave is called.
func (r *resolver) enterStep(step Step) (leave func()) {
	path, isDeferred := r.path, r.isDeferred
	r.path = append(r.path, step)
	return func() { r.path, r.isDeferred = path, isDeferred }
}

// recordError keeps err, which may be nil, at the current location extended by steps.
func (r *resolver) recordError(err error, steps ...Step) {
	if setting, ok := errors.AsType[*policy.Error](err); ok {
		steps = append(steps, Step{Directive: setting.Field})
	}
	if err != nil && r.err == nil && !r.isDeferred {
		r.err = &Error{slices.Concat(r.path, steps), err}
	}
}

// rejectIf records an error with message if isInvalid is set.
func (r *resolver) rejectIf(isInvalid bool, message string) {
	if isInvalid {
		r.recordError(errors.New(message))
	}
}

// resolveText expands and parses the value of a directive. An empty template gives the zero value.
func resolveText[S ~string, T any](r *resolver, directive string, template S, parse func(string) (T, error)) (value T) {
	if template == "" {
		return value
	}
	defer r.enterStep(Step{Directive: directive})()
	value, err := parse(r.expandText(string(template)))
	r.recordError(err)
	return value
}

// resolveArgs expands and parses each argument of a directive that takes a list.
func resolveArgs[T any](r *resolver, directive string, templates []string, parse func(string) (T, error)) (values []T) {
	for _, template := range templates {
		leave := r.enterStep(Step{Directive: directive, Arg: template})
		value, err := parse(r.expandText(template))
		r.recordError(err)
		values = append(values, value)
		leave()
	}
	return values
}

// forEach calls resolve for each item of a repeated directive.
func forEach[T any](r *resolver, directive string, items []T, resolve func(T)) {
	for i, item := range items {
		leave := r.enterStep(Step{Directive: directive, Number: i + 1})
		resolve(item)
		leave()
	}
}

func acceptAny(text string) (string, error) { return text, nil }
