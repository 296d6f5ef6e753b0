package admin

import (
	"cmp"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize/english"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
)

// Origin describes an origin, with the shares that follow from its counts, so that lists can be sorted by them.
type Origin struct {
	api.Origin
	LastHourDelivered float64 `json:"last_hour_delivered_share"`
	LastHourBlocked   float64 `json:"last_hour_blocked_share"`
	TwoDaysDelivered  float64 `json:"two_days_delivered_share"`
	TwoDaysBlocked    float64 `json:"two_days_blocked_share"`
}

func newOrigin(v api.Origin) Origin {
	delivered := func(c api.Counts) float64 { return analysis.ComputeRatio(c.Delivered, c.Requests) }
	blocked := func(c api.Counts) float64 { return analysis.ComputeRatio(c.Blocked, c.Attempts) }
	return Origin{v, delivered(v.LastHour), blocked(v.LastHour), delivered(v.TwoDays), blocked(v.TwoDays)}
}

func listOrigins(r *request) (any, error) {
	diagnoses, matchesSearch := parseChoices(r, "diagnosis", api.Diagnoses), r.parseSearch("q")
	rows := filterSeq(r.Engine.Origins(), func(o *api.Origin) bool { return diagnoses.matches(o.Diagnosis) && matchesSearch(o.Name) })
	return newTable("origins", "", func(o *Origin) rowID { return rowID{o.Name} }).serveRows(r, mapSeq(rows, newOrigin))
}

func showOrigin(r *request) (any, error) {
	view, err := r.Engine.Origin(r.getPathOrigin())
	return newOrigin(view), err
}

// listRequestedOrigins yields the origin that the filter names, or all, until the client leaves.
func listRequestedOrigins(r *request) iter.Seq[api.Origin] {
	return analysis.ListOrigins(r.Context(), r.Engine, r.getOriginParam())
}

// findOrigin lets any host of an origin block stand for it. A record under the
// host's own name, from before the block was written, comes first: lists show it.
func (r *request) findOrigin(host string) string {
	name := normalizeHost(host)
	if name == "" {
		return ""
	}
	if origin := r.ResolveOrigin(name); origin != name {
		if _, err := r.Engine.Origin(name); err != nil {
			return origin
		}
	}
	return name
}

// ControlledOrigin is an origin after a control.
type ControlledOrigin struct {
	Origin
	Effect
}

// describeControlledOrigin reads an origin after a control that returned err.
func (r *request) describeControlledOrigin(name string, effect Effect, err error) (any, error) {
	view, viewErr := r.Engine.Origin(name)
	return ControlledOrigin{newOrigin(view), effect}, cmp.Or(err, viewErr)
}

// resolveTrafficOrigin returns the origin that requests to the path's host have now, whatever records there are.
func (r *request) resolveTrafficOrigin() string {
	return r.findOrigin(r.ResolveOrigin(normalizeHost(r.PathValue("id"))))
}

func pauseOrigin(r *request) (any, error) {
	const maxHostLength, maxPause = 253, 30 * 24 * time.Hour
	// An origin need not be known to be paused, so a URL or host:port would be accepted without effect.
	name := r.resolveTrafficOrigin()
	if name == "" || len(name) > maxHostLength || strings.Count(name, ":") == 1 || strings.ContainsAny(name, "/?#@ ") || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, newBadRequestError("%.80q is not an origin; expected a host name without scheme or port, such as shop.example", name)
	}
	var body struct{ For string }
	if _, err := r.decodeBody(&body, `expected none, or {"for": "10m"}`); err != nil {
		return nil, err
	}
	text := cmp.Or(r.getParam("for"), body.For, "15m")
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 || duration > maxPause {
		return nil, newBadRequestError("parameter for is %q; expected a duration such as 90s, 10m or 2h, up to %.0fh", text, maxPause.Hours())
	}
	return r.describeControlledOrigin(name, Effect{true, name + " is paused for " + api.FormatDuration(duration) + "."}, r.Engine.PauseOrigin(name, duration))
}

func resumeOrigin(r *request) (any, error) {
	name := r.resolveTrafficOrigin()
	before, err := r.Engine.Origin(name)
	if before.Diagnosis == api.Paused {
		err = r.Engine.PauseOrigin(name, 0)
	}
	return r.describeControlledOrigin(name, chooseEffect(before.Diagnosis == api.Paused, name, "is resumed.", "was not paused."), err)
}

func releaseOrigin(r *request) (any, error) {
	name := r.getPathOrigin()
	before, beforeErr := r.Engine.Origin(name)
	released, err := r.Engine.ReleaseOrigin(name)
	after, afterErr := r.Engine.Origin(name)
	var ended []string
	if after.Rate != before.Rate || !released.Breaker && !after.Until.Equal(before.Until) {
		ended = append(ended, "its backoff after 429 responses")
	}
	effect := describeRelease(name, released, ended...)
	if after.Limit != nil {
		effect = effect.withNote("Its limit stays in force.")
	}
	if after.Diagnosis == api.Paused {
		effect = effect.withNote("It stays paused until it is resumed.")
	}
	return ControlledOrigin{newOrigin(after), effect}, cmp.Or(beforeErr, err, afterErr)
}

func forgetLimit(r *request) (any, error) {
	name := r.getPathOrigin()
	hasChanged, err := r.Engine.ForgetLimit(name)
	text := name + " has no learned limit. One that the config sets stays in force."
	if hasChanged {
		text = "The learned limits of " + name + " are forgotten. Exits may be banned until they are learned again."
	}
	return r.describeControlledOrigin(name, Effect{hasChanged, text}, err)
}

func forgetSignature(r *request) (any, error) {
	name, id := r.getPathOrigin(), r.PathValue("shape")
	releasedCount, err := r.Engine.ForgetSignature(name, id)
	text := fmt.Sprintf("Shape %s of %s is forgotten, which released %s.", id, name, english.Plural(releasedCount, "pair", ""))
	if releasedCount == 0 {
		text = fmt.Sprintf("Shape %s of %s is forgotten. No pair is recorded as ejected by it, so none was released.", id, name)
	}
	return r.describeControlledOrigin(name, Effect{true, text}, wrapWithStatus(http.StatusConflict, err))
}
